/*
 * The tap sits between the transport and every link, where it captures packets and does to them
 * what the fault rules say. It takes the place of a path's operations and of the sink's, so it
 * costs nothing until there is one, and it can be put into a running program. Once there, it stays.
 * Every call holds the engine lock.
 */
#pragma once

#include "link/capture.h"
#include "link/rings.h"

struct tap;

/* `capture` may be NULL, and stays the caller's. Returns NULL, with errno set, on failure. */
struct tap *tap_create(struct rings *rings, struct capture *capture);
/* Comes after the links have freed their paths. */
void tap_destroy(struct tap *tap);
/* In a forked child: closes the descriptor. */
void tap_drop(struct tap *tap);

/* Harmless on a path that is tapped already. Returns false without memory. */
bool tap_path(struct tap *tap, struct path *path);

/* Sends what is being delayed: packets on their way outlive the program that sent them. */
void tap_flush(struct tap *tap);
