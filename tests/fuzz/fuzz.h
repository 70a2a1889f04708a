/*
 * What the fuzz targets share. A target defines fuzz_run() and fuzz_seeds(), and is linked with
 * libfuzzer.c in a fuzzing build, or else with replay.c, which runs the seeds as a test.
 *
 * Every target runs in a network namespace of its own, which leads nowhere.
 */
#pragma once

#include <string.h>

#include "util/compiler.h"

/* Runs one input, and returns how many things in it the product accepted. */
unsigned fuzz_run(const uint8_t *bytes, size_t length);
/* Makes the corpus with the seed_*() calls. An input that once found a fault stays here. */
void fuzz_seeds(void);

#define require(promise) ((promise) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #promise))
_Noreturn void fuzz_fail(const char *file, int line, const char *promise);

/* The input of a target that has state is a series of steps. */
struct step {
	uint8_t action, subject;
	uint16_t length;
	const uint8_t *bytes; /* aligned, and alone on the heap, so that a read past them is seen */
};

void steps_run(const uint8_t *bytes, size_t length, void (*run)(struct step step));
/* Moves the step's first `size` bytes to `to`. Zeroes make up for those that it lacks. */
void step_take(struct step *step, void *to, size_t size);

void seed_bytes(const void *bytes, size_t length);
void seed_step(uint8_t action, uint8_t subject, const void *bytes, size_t length);
#define SEED_STEP(action, subject, ...)                                                            \
	seed_step(action, subject, &(__VA_ARGS__), sizeof(__VA_ARGS__))
/* The product must accept at least this many things in the seed, or the target has lost its reach.
 */
void seed_end(unsigned accepted);

/* For the two drivers: each defines the second. */
void fuzz_isolate(void);
void fuzz_take_seed(const uint8_t *bytes, size_t length, unsigned accepted);
/* Runs an input, with the same "random" keys each time. */
unsigned fuzz_run_repeatably(const uint8_t *bytes, size_t length);
