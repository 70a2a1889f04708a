#include "lnet/command/area.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include "util/random.h"

#define PAGE 4096U
#define WORD 8U
#define GUARD_BYTES 13U
#define GUARD_VALUE 0xa5
#define INTACT UINT32_MAX

static uint8_t *address_of(const struct area *area, uint32_t at)
{
	uint32_t place = area->pieces - 1 - at / area->piece;

	return area->memory + PAGE + area->plan->offset + place * (area->piece + GUARD_BYTES) +
	       at % area->piece;
}

static uint32_t piece_length(const struct area *area, uint32_t piece)
{
	return min_u64(area->piece, area->plan->size - piece * area->piece);
}

static bool create(struct area *area, struct lnet_node *node)
{
	const struct plan *plan = area->plan;
	struct iovec fragments[LNET_MAX_FRAGMENTS];
	size_t size;

	area->piece = max_u64(1, (plan->size + plan->fragments - 1) / plan->fragments);
	area->pieces = (plan->size + area->piece - 1) / area->piece;
	size = round_up(PAGE + plan->offset + area->pieces * (area->piece + GUARD_BYTES), PAGE);
	area->memory = aligned_alloc(PAGE, size);
	if (!area->memory)
		return false;
	memset(area->memory, GUARD_VALUE, size);
	for (uint32_t i = 0; i < area->pieces; i++)
		fragments[i] =
			(struct iovec){ address_of(area, i * area->piece), piece_length(area, i) };
	area->buffer = lnet_buffer_create(node, fragments, area->pieces);
	return area->buffer;
}

struct area *areas_create(struct lnet_node *node, const struct plan *plan)
{
	/* One more, which has no plan, marks the end. */
	struct area *areas = calloc(plan->concurrency + 1, sizeof(*areas));

	for (uint32_t i = 0; areas && i < plan->concurrency; i++) {
		areas[i] = (struct area){ .plan = plan, .index = i };
		if (!create(&areas[i], node)) {
			areas_destroy(areas);
			return NULL;
		}
	}
	return areas;
}

void areas_destroy(struct area *areas)
{
	for (struct area *area = areas; area && area->plan; area++) {
		if (area->buffer)
			lnet_buffer_destroy(area->buffer);
		free(area->memory);
	}
	free(areas);
}

/*
 * Writes or compares the pattern from `start`, a multiple of WORD, for at most a page. Returns the
 * first byte that differs, or INTACT.
 */
static uint32_t visit(struct area *area, uint64_t seed, uint32_t start, uint32_t end, bool writes)
{
	uint64_t words[PAGE / WORD];

	for (uint32_t i = 0; i * WORD < end - start; i++)
		words[i] = htole64(random_mix((seed << 20) + start + i * WORD + 1));
	for (uint32_t at = start, part; at < end; at += part) {
		const uint8_t *wanted = (const uint8_t *)words + (at - start);
		uint8_t *bytes = address_of(area, at);

		part = min_u64(end - at, area->piece - at % area->piece);
		if (writes) {
			memcpy(bytes, wanted, part);
		} else if (memcmp(bytes, wanted, part) != 0) {
			while (memcmp(bytes++, wanted++, 1) == 0)
				at++;
			return at;
		}
	}
	return INTACT;
}

/* A simple check covers the first and the last word of each page. */
static uint32_t visit_all(struct area *area, uint64_t seed, bool writes)
{
	const struct plan *plan = area->plan;
	uint32_t damage = INTACT;

	if (plan->check == CHECK_NONE)
		return INTACT;
	for (uint32_t start = 0; start < plan->size && damage == INTACT; start += PAGE) {
		uint32_t end = min_u64(start + PAGE, plan->size);

		if (plan->check == CHECK_FULL)
			damage = visit(area, seed, start, end, writes);
		else
			damage = min_u64(
				visit(area, seed, start, min_u64(start + WORD, end), writes),
				visit(area, seed, (end - 1) / WORD * WORD, end, writes));
	}
	return damage;
}

void area_fill(struct area *area, uint64_t seed)
{
	visit_all(area, seed, true);
}

void area_fill_source(struct area *area, uint64_t seed)
{
	area_fill(area, seed);
	if (area->index == 0 && area->plan->corrupt != NO_CORRUPTION)
		*address_of(area, area->plan->corrupt) ^= 1;
}

static bool guards_are_intact(const struct area *area)
{
	for (uint32_t piece = 0; piece < area->pieces; piece++) {
		const uint8_t *start = address_of(area, piece * area->piece);

		if (start[-1] != GUARD_VALUE || start[piece_length(area, piece)] != GUARD_VALUE)
			return false;
	}
	return true;
}

bool area_check(struct area *area, uint64_t seed, bool loudly)
{
	uint32_t damage = visit_all(area, seed, false);
	bool overran = area->plan->check == CHECK_FULL && !guards_are_intact(area);

	if (loudly && damage != INTACT)
		fprintf(stderr, "anyverbs-lnet: byte %u of buffer %u is corrupt\n", damage,
			area->index);
	if (loudly && overran)
		fprintf(stderr, "anyverbs-lnet: bytes beside buffer %u are corrupt\n", area->index);
	return damage == INTACT && !overran;
}
