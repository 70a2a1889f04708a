/*
 * The SA's recent answers, in memory that the service shares with every program, so that a hit
 * costs no system call. Only the service stores and empties; any thread of any process may find.
 *
 * Each look-up says how old an answer it accepts. One that accepts nothing older than itself always
 * gets a current answer, and yet shares a query that is answered while it waits.
 */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>

#include "subnet/subnet.h"

enum {
	PATH_CACHE_SETS = 1 << 14,
	PATH_CACHE_WAYS = 8
};

/* A sequence lock. Readers overlap the writer, so even the query and record are atomic words. */
struct path_cache_entry {
	alignas(CACHE_LINE) _Atomic uint32_t version; /* odd while the entry changes */
	_Atomic uint32_t epoch;
	_Atomic uint64_t answered; /* the time; 0 if the entry was never used */
	_Atomic uint64_t query[sizeof(struct path_query) / sizeof(uint64_t)];
	/* Zeroed if there is no such path. */
	_Atomic uint64_t record[sizeof(struct ibv_path_record) / sizeof(uint64_t)];
};

/* Zeroed memory is an empty cache. */
struct path_cache {
	_Atomic uint32_t epoch; /* entries of any other are void */
	alignas(CACHE_LINE) _Atomic uint64_t hits;
	struct path_cache_entry sets[PATH_CACHE_SETS][PATH_CACHE_WAYS];
};

/* Gives an answer from the time `oldest` or later and counts a hit, or returns false. */
bool path_cache_find(struct path_cache *cache, const struct path_query *query, uint64_t oldest,
		     struct ibv_path_record *record);
void path_cache_store(struct path_cache *cache, const struct path_query *query, uint64_t now,
		      const struct ibv_path_record *record);
void path_cache_empty(struct path_cache *cache);
