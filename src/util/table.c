#include "util/table.h"

#include <stdlib.h>
#include <string.h>

#include "util/random.h"

uint64_t table_hash(const void *bytes, size_t length)
{
	uint64_t hash = length;

	for (size_t at = 0; at < length; at += sizeof(hash)) {
		uint64_t word = 0;

		memcpy(&word, (const char *)bytes + at, min_u64(sizeof(word), length - at));
		hash = random_mix(hash ^ word);
	}
	return hash;
}

static size_t index_of(const struct table *table, uint64_t key)
{
	return random_mix(key) & table->mask;
}

static struct table_node *chain_at(const struct table *table, size_t index)
{
	return table->buckets ? table->buckets[index] : table->only;
}

static struct table_node **bucket_of(struct table *table, uint64_t key)
{
	return table->buckets ? &table->buckets[index_of(table, key)] : &table->only;
}

static void link_node(struct table *table, struct table_node *node)
{
	struct table_node **bucket = bucket_of(table, node->key);

	node->next = *bucket;
	*bucket = node;
}

/* Without the memory to grow, the chains just get longer. */
static void grow(struct table *table)
{
	size_t size = 4 * (table->mask + 1);
	struct table larger = { .mask = size - 1, .count = table->count };

	larger.buckets = calloc(size, sizeof(struct table_node *));
	if (!larger.buckets)
		return;
	table_for_each(node, table)
		link_node(&larger, node);
	free(table->buckets);
	*table = larger;
}

void table_insert(struct table *table, struct table_node *node, uint64_t key)
{
	if (table->count > table->mask)
		grow(table);
	node->key = key;
	link_node(table, node);
	table->count++;
}

void table_remove(struct table *table, struct table_node *node)
{
	struct table_node **link = bucket_of(table, node->key);

	while (*link != node)
		link = &(*link)->next;
	*link = node->next;
	table->count--;
}

static struct table_node *first_with(struct table_node *node, uint64_t key)
{
	while (node && node->key != key)
		node = node->next;
	return node;
}

struct table_node *table_find(const struct table *table, uint64_t key)
{
	return first_with(chain_at(table, index_of(table, key)), key);
}

struct table_node *table_find_next(const struct table_node *node)
{
	return first_with(node->next, node->key);
}

struct table_node *table_step(const struct table *table, const struct table_node *node)
{
	if (node && node->next)
		return node->next;
	for (size_t index = node ? index_of(table, node->key) + 1 : 0; index <= table->mask;
	     index++)
		if (chain_at(table, index))
			return chain_at(table, index);
	return NULL;
}

void table_clear(struct table *table)
{
	free(table->buckets);
	*table = (struct table){ 0 };
}
