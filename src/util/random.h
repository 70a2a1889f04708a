/* Unpredictable numbers for keys and identifiers, and repeatable ones for seeded decisions. */
#pragma once

#include "util/compiler.h"

/* Fills `bytes` from the kernel's generator; if that is out of reach, from the clock, and says so.
 */
void random_fill(void *bytes, size_t length);

/* Draws unpredictable numbers in bulk, so that few cost a system call. Zeroed memory is empty. */
struct random_pool {
	uint32_t left;
	uint32_t numbers[63];
};

uint32_t random_draw(struct random_pool *pool);

/* Spreads every bit of `value` over the result (the SplitMix64 finaliser). */
static inline uint64_t random_mix(uint64_t value)
{
	value = (value ^ (value >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
	value = (value ^ (value >> 27)) * UINT64_C(0x94d049bb133111eb);
	return value ^ (value >> 31);
}

/* The next number of the repeatable sequence that began with `*state` as its seed. */
static inline uint64_t random_next(uint64_t *state)
{
	return random_mix(*state += UINT64_C(0x9e3779b97f4a7c15));
}

static inline uint64_t random_below(uint64_t *state, uint64_t bound)
{
	return random_next(state) % bound;
}

static inline bool random_chance(uint64_t *state, double probability)
{
	return (double)(random_next(state) >> 11) * 0x1p-53 < probability;
}
