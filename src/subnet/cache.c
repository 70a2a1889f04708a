#include "subnet/cache.h"

#include <assert.h>
#include <string.h>

#include "util/table.h"

static_assert(sizeof(struct path_query) % sizeof(uint64_t) == 0 &&
		      sizeof(struct ibv_path_record) % sizeof(uint64_t) == 0,
	      "an entry holds them as whole words");

static void load_words(void *to, const _Atomic uint64_t *from, size_t size)
{
	for (size_t i = 0; i < size / sizeof(*from); i++) {
		uint64_t word = atomic_load_explicit(&from[i], memory_order_relaxed);

		memcpy((char *)to + i * sizeof(word), &word, sizeof(word));
	}
}

static void store_words(_Atomic uint64_t *to, const void *from, size_t size)
{
	for (size_t i = 0; i < size / sizeof(*to); i++) {
		uint64_t word;

		memcpy(&word, (const char *)from + i * sizeof(word), sizeof(word));
		atomic_store_explicit(&to[i], word, memory_order_relaxed);
	}
}

static struct path_cache_entry *set_of(struct path_cache *cache, const struct path_query *query)
{
	return cache->sets[table_hash(query, sizeof(*query)) % PATH_CACHE_SETS];
}

static bool holds(const struct path_cache_entry *entry, const struct path_query *query)
{
	struct path_query held;

	load_words(&held, entry->query, sizeof(held));
	return entry->answered && held.dlid == query->dlid && held.slid == query->slid &&
	       held.pkey == query->pkey && gid_equal(&held.dgid, &query->dgid) &&
	       gid_equal(&held.sgid, &query->sgid);
}

bool path_cache_find(struct path_cache *cache, const struct path_query *query, uint64_t oldest,
		     struct ibv_path_record *record)
{
	struct path_cache_entry *set = set_of(cache, query);
	uint32_t epoch = atomic_load(&cache->epoch);

	for (struct path_cache_entry *entry = set; entry < set + PATH_CACHE_WAYS; entry++) {
		uint32_t version = atomic_load_explicit(&entry->version, memory_order_acquire);

		if (version & 1 || entry->epoch != epoch || entry->answered < oldest ||
		    !holds(entry, query))
			continue;
		load_words(record, entry->record, sizeof(*record));
		/* Orders the reads of the entry before the second read of its version. */
		atomic_thread_fence(memory_order_acquire);
		if (atomic_load_explicit(&entry->version, memory_order_relaxed) != version)
			return false;
		atomic_fetch_add_explicit(&cache->hits, 1, memory_order_relaxed);
		return true;
	}
	return false;
}

/* The query's own entry, or else the oldest. */
static struct path_cache_entry *choose_entry(struct path_cache_entry *set,
					     const struct path_query *query)
{
	struct path_cache_entry *oldest = set;

	for (struct path_cache_entry *entry = set; entry < set + PATH_CACHE_WAYS; entry++) {
		if (holds(entry, query))
			return entry;
		if (entry->answered < oldest->answered)
			oldest = entry;
	}
	return oldest;
}

void path_cache_store(struct path_cache *cache, const struct path_query *query, uint64_t now,
		      const struct ibv_path_record *record)
{
	struct path_cache_entry *entry = choose_entry(set_of(cache, query), query);

	atomic_fetch_add_explicit(&entry->version, 1, memory_order_relaxed);
	/* Orders the odd version before the changes that it warns of. */
	atomic_thread_fence(memory_order_release);
	entry->epoch = atomic_load(&cache->epoch);
	entry->answered = now;
	store_words(entry->query, query, sizeof(*query));
	store_words(entry->record, record, sizeof(*record));
	atomic_fetch_add_explicit(&entry->version, 1, memory_order_release);
}

void path_cache_empty(struct path_cache *cache)
{
	atomic_fetch_add(&cache->epoch, 1);
}
