/*
 * Explanations that wait to see whether the program recovers. What its thread does next decides.
 *
 * A program may also crash or hang, and a library may catch no signal and start no timer. So each
 * text waits in a pipe whose reading end the service has too, with the program's standard error.
 * The service reads it when the pipe closes or a second has passed. Whoever reads the text owns it,
 * so it is never printed twice. These functions are thread-safe, and may change errno.
 */
#pragma once

#include <stdatomic.h>

#include "util/compiler.h"

/* Where the service takes the pipe and the standard error, in that order, in one message. */
#define PENDING_WITNESS_NAME "witness/1"

enum pending_kind {
	/* Only the same call, succeeding next, shows recovery. */
	PENDING_MISTAKE,
	/* Something may have been asked for just to see: going on with any work shows recovery. */
	PENDING_LIMIT,
	/* The same, and so does an exit with status 0. */
	PENDING_QUESTION,
	/* An object was released too early: any success shows that the program does not mind. */
	PENDING_RELEASE,
};

/* How many wait, in all threads. */
extern _Atomic unsigned pending_count;

/* `call` lasts for ever, and is "" outside any. */
void pending_add(enum pending_kind kind, const char *call, const char *text);

struct outcome {
	const char *call;
	bool succeeded, releases;
};

/* This thread has made another call. Returns a bit for each kind from which it has recovered. */
unsigned pending_review(struct outcome outcome);
