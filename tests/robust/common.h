/* What these tests share: their two lengths, their seed, and a look at what a process holds. */
#pragma once

#include "support/fixture.h"

/* `long_form` under `make soak`, which sets SOAK. */
uint64_t quick_or_long(uint64_t quick, uint64_t long_form);
/* SEED from the environment, or 1. */
uint64_t test_seed(void);

/* Runs `body` in a child, which has no device open yet and may change its limits for good. */
void in_child(void (*body)(struct process parent, void *argument), void *argument);
/* Its QP gives up on a silent peer within some milliseconds. */
struct side *impatient_side(void);
/* A child's body: connects an RC side, and serves it until the parent next calls meet(). */
void stand_by(struct process parent, void *argument);
/* A WRITE and a READ to a peer that stands by, which must both work. */
void write_and_read_back(struct side *side);

unsigned count_descriptors(pid_t pid);
/* The number after `field` in a file such as /proc/self/status. */
uint64_t read_field(const char *file, const char *field);

/* Repeats `condition` until it holds, for what raises no event. */
#define await_that(condition)                                                                      \
	for (unsigned waited = 0; !(condition); pause_or_fail(&waited, #condition))                \
	continue
void pause_or_fail(unsigned *waited, const char *condition);
