/*
 * Timers in a pairing heap: nothing is allocated, and the owner supplies the time. Zeroed memory is
 * an empty heap or a stopped timer. The owner serialises calls.
 */
#pragma once

#include "util/clock.h"
#include "util/compiler.h"

struct timer {
	uint64_t deadline;
	struct timer *child, *sibling;
	struct timer **link; /* what points here; NULL while stopped */
};

struct timers {
	struct timer *earliest;
};

static inline bool timer_is_running(const struct timer *timer)
{
	return timer->link;
}

static inline uint64_t timers_next(const struct timers *timers)
{
	return timers->earliest ? timers->earliest->deadline : NEVER;
}

/* Starts the timer, or moves it if it is running. */
void timer_start(struct timers *timers, struct timer *timer, uint64_t deadline);
/* Harmless on a stopped timer. */
void timer_stop(struct timers *timers, struct timer *timer);
/* Stops and returns the earliest timer that is due at `now`, or returns NULL. */
struct timer *timers_pop(struct timers *timers, uint64_t now);
