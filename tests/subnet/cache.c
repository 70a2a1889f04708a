/* The cache of the SA's answers, on a virtual clock. */
#include <pthread.h>

#include "subnet/cache.h"
#include "support/unit.h"

static struct path_cache cache;
static const struct path_query query = { .slid = 1, .dlid = 6 };

static int start_afresh(UNUSED void **state)
{
	memset(&cache, 0, sizeof(cache));
	return 0;
}

static struct ibv_path_record record_of(uint8_t byte)
{
	struct ibv_path_record record;

	memset(&record, byte, sizeof(record));
	return record;
}

static void store(struct path_query key, uint64_t now, uint8_t byte)
{
	struct ibv_path_record record = record_of(byte);

	path_cache_store(&cache, &key, now, &record);
}

/* The byte that was stored, or -1. */
static int find(struct path_query key, uint64_t oldest)
{
	struct ibv_path_record record;

	if (!path_cache_find(&cache, &key, oldest, &record))
		return -1;

	struct ibv_path_record whole = record_of(record.tclass);

	assert_memory_equal(&record, &whole, sizeof(record));
	return record.tclass;
}

TEST(an_answer_serves_only_those_who_accept_its_age)
{
	assert_int_equal(find((struct path_query){ 0 }, 0), -1);
	store(query, 100, 7);
	assert_int_equal(find(query, 100), 7);
	assert_int_equal(find(query, 101), -1);
	store(query, 200, 8);
	assert_int_equal(find(query, 0), 8);
	assert_int_equal(cache.hits, 2);
}

TEST(emptying_voids_every_answer)
{
	store(query, 100, 7);
	path_cache_empty(&cache);
	assert_int_equal(find(query, 0), -1);
	store(query, 101, 8);
	assert_int_equal(find(query, 0), 8);
}

TEST(an_overfull_cache_keeps_recent_answers_and_gives_no_wrong_one)
{
	enum {
		COUNT = 4 * PATH_CACHE_SETS * PATH_CACHE_WAYS
	};

	for (int pass = 0; pass < 2; pass++) {
		for (uint32_t i = 0; i < COUNT; i++) {
			struct path_query key = { .slid = i & 0xff,
						  .dlid = i >> 8 & 0xff,
						  .dgid.raw[15] = i >> 16 & 1,
						  .pkey = i >> 17 };
			int found = pass ? find(key, 0) : -1;

			if (!pass)
				store(key, i + 1, i % 251);
			else if (found >= 0 || i >= COUNT - 10000)
				assert_int_equal(found, i % 251);
		}
	}
}

static atomic_bool is_done;

static void *keep_storing(UNUSED void *argument)
{
	for (uint64_t now = 1; !is_done; now++)
		store(query, now, (uint8_t)now);
	return NULL;
}

TEST(a_reader_never_sees_half_of_an_answer)
{
	pthread_t writer;

	assert_int_equal(pthread_create(&writer, NULL, keep_storing, NULL), 0);
	for (int found = 0; found < 20000;)
		found += find(query, 0) >= 0;
	is_done = true;
	pthread_join(writer, NULL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(an_answer_serves_only_those_who_accept_its_age,
				       start_afresh),
		cmocka_unit_test_setup(emptying_voids_every_answer, start_afresh),
		cmocka_unit_test_setup(
			an_overfull_cache_keeps_recent_answers_and_gives_no_wrong_one,
			start_afresh),
		cmocka_unit_test_setup(a_reader_never_sees_half_of_an_answer, start_afresh),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
