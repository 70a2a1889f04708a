/* Routes and SLs on a torus, and the search for credit loops. */
#include <stdlib.h>
#include <string.h>

#include "subnet/cycle.h"
#include "support/unit.h"
#include "util/random.h"

struct flow {
	uint16_t slid, dlid;
	uint8_t sl;
};

static bool all_to_all_has_cycle(const struct torus *torus, bool use_path_sl)
{
	struct dependencies *graph = dependencies_create(torus);
	uint16_t size = (uint16_t)torus_size(torus);
	const struct cycle_step *steps;

	for (uint16_t slid = 1; slid <= size; slid++)
		for (uint16_t dlid = 1; dlid <= size; dlid++)
			dependencies_add(graph, slid, dlid,
					 use_path_sl ? torus_sl(torus, slid, dlid) : 0, 0);

	bool has_cycle = dependencies_next_cycle(graph, &steps);

	dependencies_destroy(graph);
	return has_cycle;
}

TEST(no_torus_up_to_8x8x8_has_a_cycle_with_the_sls_of_its_paths)
{
	for (uint16_t x = 1; x <= 8; x++)
		for (uint16_t y = 1; y <= 8; y++)
			for (uint16_t z = 1; z <= 8; z++)
				assert_false(
					all_to_all_has_cycle(&(struct torus){ { x, y, z } }, true));
}

/* On a shorter ring, a path that crosses the dateline takes only that one link. */
TEST(sl_0_everywhere_gives_a_cycle_once_a_ring_has_five_nodes)
{
	for (int dimension = 0; dimension < TORUS_DIMENSIONS; dimension++) {
		for (uint16_t radix = 1; radix <= 8; radix++) {
			struct torus torus = { { 2, 3, 2 } };

			torus.radix[dimension] = radix;
			assert_int_equal(all_to_all_has_cycle(&torus, false), radix >= 5);
		}
	}
}

static unsigned distance(const struct torus *torus, int from, int to)
{
	unsigned hops = 0;

	for (int dimension = 0; dimension < TORUS_DIMENSIONS; dimension++) {
		int radix = torus->radix[dimension], apart = abs(from % radix - to % radix);

		hops += min_u64(apart, radix - apart);
		from /= radix;
		to /= radix;
	}
	return hops;
}

TEST(routes_are_shortest_and_have_one_sl_both_ways)
{
	const struct torus torus = { { 6, 5, 2 } };

	for (uint16_t one = 1; one <= 60; one++) {
		for (uint16_t other = 1; other <= 60; other++) {
			struct torus_walk walk = torus_walk(&torus, one, other, 0);
			unsigned hops = 0, at = one;

			for (uint32_t number; torus_step(&walk, &number); hops++) {
				struct torus_channel channel = torus_channel(&torus, number);

				assert_int_equal(channel.from, at);
				assert_int_equal(distance(&torus, channel.from - 1, channel.to - 1),
						 1);
				at = channel.to;
			}
			assert_int_equal(at, other);
			assert_int_equal(hops, distance(&torus, one - 1, other - 1));
			assert_int_equal(torus_sl(&torus, one, other),
					 torus_sl(&torus, other, one));
		}
	}
}

enum {
	MAX_CHANNELS = 16 * TORUS_EXITS,
	MAX_FLOWS = 200
};

static bool waits[MAX_CHANNELS][MAX_CHANNELS];

/* Notes the flow's dependencies in `waits`, and returns whether `held` on `wanted` is one. */
static bool trace(const struct torus *torus, struct flow flow, uint32_t held, uint32_t wanted)
{
	struct torus_walk walk = torus_walk(torus, flow.slid, flow.dlid, flow.sl);
	bool is_found = false;

	for (uint32_t last = UINT32_MAX, next; torus_step(&walk, &next); last = next) {
		if (last != UINT32_MAX)
			waits[last][next] = true;
		is_found |= last == held && next == wanted;
	}
	return is_found;
}

/* By transitive closure, which has nothing in common with the search. */
static bool waits_have_cycle(void)
{
	for (int middle = 0; middle < MAX_CHANNELS; middle++)
		for (int from = 0; from < MAX_CHANNELS; from++)
			for (int to = 0; waits[from][middle] && to < MAX_CHANNELS; to++)
				waits[from][to] |= waits[middle][to];
	for (int channel = 0; channel < MAX_CHANNELS; channel++)
		if (waits[channel][channel])
			return true;
	return false;
}

static size_t check_cycles(const struct torus *torus, const struct flow *flows, uint32_t count)
{
	struct dependencies *graph = dependencies_create(torus);
	bool is_in_cycle[MAX_CHANNELS] = { false };
	const struct cycle_step *steps;
	size_t cycles = 0;

	memset(waits, 0, sizeof(waits));
	for (uint32_t i = 0; i < count; i++) {
		dependencies_add(graph, flows[i].slid, flows[i].dlid, flows[i].sl, i);
		trace(torus, flows[i], 0, 0);
	}
	for (size_t length; (length = dependencies_next_cycle(graph, &steps)); cycles++) {
		for (size_t i = 0; i < length; i++) {
			assert_true(trace(torus, flows[steps[i].flow], steps[i].channel,
					  steps[(i + 1) % length].channel));
			assert_false(is_in_cycle[steps[i].channel]);
			is_in_cycle[steps[i].channel] = true;
		}
	}
	dependencies_destroy(graph);
	/* What the reported cycles leave has no other. */
	for (int channel = 0; channel < MAX_CHANNELS; channel++)
		if (is_in_cycle[channel])
			memset(waits[channel], 0, sizeof(waits[channel]));
	assert_false(waits_have_cycle());
	return cycles;
}

TEST(in_random_traffic_every_cycle_is_found_and_every_one_found_is_real)
{
	uint64_t seed = 1, with_cycle = 0;

	for (int round = 0; round < 500; round++) {
		struct torus torus = { { 1 + random_below(&seed, 2), 1, 1 } };
		uint32_t count = random_below(&seed, MAX_FLOWS);
		struct flow flows[MAX_FLOWS];

		torus.radix[round % TORUS_DIMENSIONS] = 5 + random_below(&seed, 4);
		for (uint32_t i = 0; i < count; i++)
			flows[i] = (struct flow){ 1 + random_below(&seed, torus_size(&torus)),
						  1 + random_below(&seed, torus_size(&torus)),
						  random_below(&seed, 16) };
		with_cycle += check_cycles(&torus, flows, count) > 0;
	}
	assert_in_range(with_cycle, 100, 450);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(no_torus_up_to_8x8x8_has_a_cycle_with_the_sls_of_its_paths),
		cmocka_unit_test(sl_0_everywhere_gives_a_cycle_once_a_ring_has_five_nodes),
		cmocka_unit_test(routes_are_shortest_and_have_one_sl_both_ways),
		cmocka_unit_test(
			in_random_traffic_every_cycle_is_found_and_every_one_found_is_real),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
