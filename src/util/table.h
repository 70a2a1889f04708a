/*
 * An intrusive hash table with 64-bit keys. Keys may repeat: a longer key goes in as its
 * table_hash(), and the caller compares the candidates. Zeroed memory is an empty table, insertion
 * cannot fail, and the owner serialises calls.
 */
#pragma once

#include "util/compiler.h"

struct table_node {
	struct table_node *next;
	uint64_t key;
};

struct table {
	struct table_node **buckets; /* NULL while `only` is the one bucket */
	struct table_node *only;
	size_t mask, count;
};

uint64_t table_hash(const void *bytes, size_t length);

void table_insert(struct table *table, struct table_node *node, uint64_t key);
/* `node` is in the table. */
void table_remove(struct table *table, struct table_node *node);
struct table_node *table_find(const struct table *table, uint64_t key);
/* The next node with the same key. */
struct table_node *table_find_next(const struct table_node *node);
/* The node after `node` in no special order, or the first if `node` is NULL. */
struct table_node *table_step(const struct table *table, const struct table_node *node);
/* Empties the table; the nodes remain the caller's. */
void table_clear(struct table *table);

/* The body may remove or free `node`, but no other, and may not insert. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a declared name cannot take them. */
#define table_for_each(node, table)                                                                \
	for (struct table_node *node = table_step(table, NULL), *node##_next;                      \
	     node && (node##_next = table_step(table, node), true); node = node##_next)
/* NOLINTEND(bugprone-macro-parentheses) */
