/* Descriptors in an epoll set, each with its handler. The owner serialises calls. */
#pragma once

#include <sys/epoll.h>

#include "util/compiler.h"

struct watch {
	int descriptor;
	/* Level-triggered. It may end and free any watch, its own included. */
	void (*ready)(struct watch *watch, uint32_t events);
};

/* Starts watching for input. Returns 0, or an errno value after closing the descriptor. */
int watch_start(int epoll, struct watch *watch);
/* Waits for these events instead. */
void watch_change(int epoll, struct watch *watch, uint32_t events);
/* Closes the descriptor and sets it to -1. Harmless if it is -1 already. */
void watch_end(int epoll, struct watch *watch);
/* Runs the handler of one ready descriptor, without waiting. Returns false if none is ready. */
bool watch_dispatch(int epoll);

/* Starts watching a new timer, which is not set. Returns 0 or an errno value. */
int watch_start_timer(int epoll, struct watch *watch);
/* The timer is ready from `deadline`, which may be NEVER, until it is set again. */
void watch_set_timer(struct watch *watch, uint64_t deadline);
