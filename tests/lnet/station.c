#include "lnet/station.h"

#include <stdlib.h>
#include <string.h>

#include "util/clock.h"
#include "util/random.h"

enum {
	MAX_STATIONS = 8,
	MAX_EVENTS = 1 << 15,
	GAP = 3
};

#define PATIENCE (30 * SECOND)

static struct station stations[MAX_STATIONS];
static size_t station_count;
static struct block *blocks;

struct station *station_open(const char *nid, struct lnet_options options)
{
	assert_true(station_count < MAX_STATIONS);

	struct station *station = &stations[station_count++];

	assert_int_equal(lnet_nid_parse(nid, &options.nid), 0);
	*station = (struct station){ .node = lnet_open(&options),
				     .id = { options.nid, LNET_PID_LUSTRE },
				     .events = malloc(MAX_EVENTS * sizeof(struct lnet_event)) };
	assert_non_null(station->node);
	return station;
}

void station_close(struct station *station)
{
	lnet_close(station->node);
	station->node = NULL;
}

int stations_teardown(UNUSED void **state)
{
	for (; station_count; station_count--) {
		station_close(&stations[station_count - 1]);
		free(stations[station_count - 1].events);
	}
	for (struct block *next; blocks; blocks = next) {
		next = blocks->next;
		free(blocks->memory);
		free(blocks);
	}
	return 0;
}

void stations_step(void)
{
	for (struct station *station = stations; station < stations + station_count; station++) {
		if (!station->node || station->is_frozen)
			continue;
		station->count += lnet_poll(station->node, station->events + station->count,
					    MAX_EVENTS - station->count, 0);
		assert_true(station->count < MAX_EVENTS);
	}
}

struct lnet_event next_event(struct station *station)
{
	for (uint64_t start = clock_now(); station->taken == station->count; stations_step())
		assert_true(clock_now() - start < PATIENCE);
	return station->events[station->taken++];
}

struct lnet_event expect_end(struct station *station, enum lnet_event_type type, int status)
{
	struct lnet_event event = next_event(station);

	assert_int_equal(event.type, type);
	assert_int_equal(event.status, status);
	return event;
}

static uint8_t pattern(unsigned seed, uint32_t at)
{
	return (uint8_t)((at * 2654435761U + seed * 0x9e3779b9U) >> 24);
}

static uint8_t *byte_at(const struct block *block, uint32_t at)
{
	uint32_t place = block->pieces - 1 - at / block->piece;

	return block->memory + GAP + place * (block->piece + GAP) + at % block->piece;
}

static uint32_t piece_length(const struct block *block, uint32_t piece)
{
	return min_u64(block->piece, block->length - piece * block->piece);
}

struct block *block_create(struct station *station, uint32_t length, uint32_t fragments,
			   unsigned seed)
{
	struct block *block = malloc(sizeof(*block));
	struct iovec list[LNET_MAX_FRAGMENTS];
	uint32_t piece = max_u64(1, (length + fragments - 1) / fragments);
	size_t size = GAP + (size_t)fragments * (piece + GAP);

	*block = (struct block){ .length = length,
				 .piece = piece,
				 .pieces = (length + piece - 1) / piece,
				 .memory = memset(malloc(size), UNTOUCHED, size),
				 .next = blocks };
	blocks = block;
	for (uint32_t i = 0; i < block->pieces; i++) {
		list[i] = (struct iovec){ byte_at(block, i * piece), piece_length(block, i) };
		for (uint32_t at = 0; at < list[i].iov_len; at++)
			((uint8_t *)list[i].iov_base)[at] = pattern(seed, i * piece + at);
	}
	block->buffer = lnet_buffer_create(station->node, list, block->pieces);
	assert_non_null(block->buffer);
	return block;
}

struct block *block_attach(struct block *block, uint64_t match_bits, uint32_t more_options)
{
	struct lnet_match match = { .portal = TEST_PORTAL,
				    .options = LNET_MATCH_PUT | LNET_MATCH_GET | more_options,
				    .match_bits = match_bits,
				    .context = block };

	assert_int_equal(lnet_buffer_attach(block->buffer, &match), 0);
	return block;
}

bool block_holds(const struct block *block, uint32_t offset, uint32_t length, unsigned seed,
		 uint32_t origin)
{
	for (uint32_t done = 0; done < length;) {
		const uint8_t *bytes = byte_at(block, offset + done);
		uint32_t end =
			min_u64(length, done + block->piece - (offset + done) % block->piece);

		while (done < end)
			if (*bytes++ != pattern(seed, origin + done++))
				return false;
	}
	return true;
}

bool block_gaps_are_untouched(const struct block *block)
{
	for (uint32_t i = 0; i < block->pieces; i++) {
		const uint8_t *start = byte_at(block, i * block->piece);

		if (start[-1] != UNTOUCHED || start[piece_length(block, i)] != UNTOUCHED)
			return false;
	}
	return true;
}

struct lnet_request request_for(struct block *block, const struct station *target,
				uint64_t match_bits)
{
	return (struct lnet_request){ .target = target->id,
				      .portal = TEST_PORTAL,
				      .match_bits = match_bits,
				      .acknowledge = true,
				      .buffer = block->buffer,
				      .length = block->length,
				      .context = block };
}

/* Transfer `number` has its own pair of blocks, and the number is its match bits and its seed. */
static void submit_one(struct station *from, struct station *to, uint32_t number, uint64_t *seed)
{
	uint32_t length = random_below(seed, random_chance(seed, 0.5) ? 4000 : 12000);
	bool is_put = random_chance(seed, 0.5);
	struct block *ours =
		block_create(from, length, 1 + random_below(seed, 4), is_put ? number : ~0U);
	struct block *theirs =
		block_create(to, length, 1 + random_below(seed, 4), is_put ? ~0U : number);
	struct lnet_request request = request_for(ours, to, number);

	block_attach(theirs, number, LNET_MATCH_ONCE);
	request.acknowledge = random_chance(seed, 0.7);
	assert_int_equal(is_put ? lnet_put(from->node, &request) : lnet_get(from->node, &request),
			 0);
}

void flood_each_other(struct station *a, struct station *b, uint32_t count, uint64_t seed)
{
	for (uint32_t i = 0; i < count; i++) {
		submit_one(a, b, 2 * i, &seed);
		submit_one(b, a, 2 * i + 1, &seed);
	}
	/* Each transfer has an event at each end. */
	for (uint32_t i = 0; i < 4 * count; i++) {
		struct lnet_event event = next_event(i % 2 ? a : b);
		struct block *block = event.context;

		assert_int_equal(event.status, 0);
		assert_non_null(block->buffer);
		assert_int_equal(event.length, block->length);
		assert_true(block_holds(block, 0, block->length, event.match_bits, 0));
		assert_int_equal(lnet_buffer_destroy(block->buffer), 0);
		block->buffer = NULL;
	}
}
