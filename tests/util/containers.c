/* The timer heap and the hash table, each against a plain array. */
#include "support/unit.h"
#include "util/random.h"
#include "util/table.h"
#include "util/timer.h"

enum {
	ITEMS = 300,
	STEPS = 100000
};

TEST(timers_fire_in_order_through_any_starts_and_stops)
{
	static struct timer timer[ITEMS];
	struct timers timers = { 0 };
	uint64_t deadline[ITEMS], seed = 1;

	for (int i = 0; i < ITEMS; i++)
		deadline[i] = NEVER;
	for (int step = 0; step < STEPS; step++) {
		uint64_t i = random_below(&seed, ITEMS), earliest = NEVER;

		if (random_chance(&seed, 0.7)) {
			deadline[i] = 1 + random_below(&seed, 1000);
			timer_start(&timers, &timer[i], deadline[i]);
		} else {
			deadline[i] = NEVER;
			timer_stop(&timers, &timer[i]);
		}
		for (int j = 0; j < ITEMS; j++)
			earliest = min_u64(earliest, deadline[j]);
		assert_int_equal(timers_next(&timers), earliest);
		assert_null(timers_pop(&timers, earliest - 1));
		if (earliest != NEVER && random_chance(&seed, 0.2)) {
			struct timer *due = timers_pop(&timers, earliest);

			assert_int_equal(deadline[due - timer], earliest);
			assert_false(timer_is_running(due));
			deadline[due - timer] = NEVER;
		}
	}
}

TEST(a_table_holds_exactly_what_was_put_in_even_under_repeated_keys)
{
	static struct table_node nodes[ITEMS];
	bool present[ITEMS] = { 0 };
	struct table table = { 0 };
	uint64_t seed = 2;

	for (int step = 0; step < STEPS; step++) {
		uint64_t i = random_below(&seed, ITEMS), key = i / 2;
		int found = 0;

		if (present[i])
			table_remove(&table, &nodes[i]);
		else
			table_insert(&table, &nodes[i], key);
		present[i] = !present[i];
		for (struct table_node *n = table_find(&table, key); n; n = table_find_next(n))
			found++;
		assert_int_equal(found, present[2 * key] + present[2 * key + 1]);
	}
	table_for_each(node, &table) {
		assert_true(present[node - nodes]);
		table_remove(&table, node);
	}
	assert_int_equal(table.count, 0);
	table_clear(&table);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(timers_fire_in_order_through_any_starts_and_stops),
		cmocka_unit_test(a_table_holds_exactly_what_was_put_in_even_under_repeated_keys),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
