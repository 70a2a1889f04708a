/*
 * The memory of one test transfer, and the patterns that check it. Its fragments lie in reverse
 * order with guard bytes around them, so that no mistake about addresses goes unseen.
 */
#pragma once

#include "lnet/command/plan.h"

struct area {
	const struct plan *plan;
	uint32_t index;
	uint8_t *memory;
	uint32_t piece, pieces; /* every fragment but the last has `piece` bytes */
	struct lnet_buffer *buffer;
	uint64_t started; /* the client's: when its transfer was submitted */
};

/* One for each concurrent transfer of the plan, which must outlive them. NULL without memory. */
struct area *areas_create(struct lnet_node *node, const struct plan *plan);
/* No event for them is still to come. */
void areas_destroy(struct area *areas);

/* Writes the pattern of `seed` to the bytes that the plan checks. */
void area_fill(struct area *area, uint64_t seed);
/* The same for a source, which also does the plan's corruption. */
void area_fill_source(struct area *area, uint64_t seed);
/* Returns whether the bytes have the pattern of `seed`. If not, and `loudly`, it says where. */
bool area_check(struct area *area, uint64_t seed, bool loudly);
