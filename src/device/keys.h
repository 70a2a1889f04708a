/*
 * The key table, and the one access check that guards all memory. A key is 24 random bits, which
 * also choose its slot on the board, and a low byte that a window's owner may vary.
 */
#pragma once

#include "device/device.h"

enum {
	KEY_FIRST_SLOTS = 64,
	KEY_TAG_MASK = 0xff
};

#define ACCESS_REMOTE (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)

/* What someone wants to do with memory. */
struct access {
	uint32_t key, domain, qp;
	uint32_t right; /* one bit */
	uint64_t address, length;
};

static inline struct key_entry *key_slot(const struct device *device, uint32_t key)
{
	return &device->board->keys[key >> 8 & device->board->key_mask];
}

static inline bool key_covers(const struct key_entry *entry, uint64_t address, uint64_t length)
{
	uint64_t offset = address - entry->iova;

	return offset <= entry->length && length <= entry->length - offset;
}

static ALWAYS_INLINE bool key_permits(const struct key_entry *entry, const struct access *access)
{
	/* Two plain comparisons get merged into one wide load of narrow stores, which stalls. */
	uint32_t difference = (entry->key ^ access->key) | (entry->domain ^ access->domain);

	return !difference && entry->rights & access->right &&
	       (!entry->qp || entry->qp == access->qp) &&
	       key_covers(entry, access->address, access->length);
}

static inline uint64_t key_host_address(const struct key_entry *entry, uint64_t address)
{
	return entry->host + (address - entry->iova);
}

/* It takes the fields singly: to pass the structure, every check would first copy it, and stall. */
COLD void key_explain(struct device *device, uint32_t value, uint32_t domain, uint32_t qp,
		      uint32_t right, uint64_t address, uint64_t length);

/* Returns the entry that permits `access`, or NULL with device->reason set. */
static ALWAYS_INLINE const struct key_entry *key_check(struct device *device, struct access access)
{
	const struct key_entry *entry = key_slot(device, access.key);

	if (likely(key_permits(entry, &access)))
		return entry;
	key_explain(device, access.key, access.domain, access.qp, access.right, access.address,
		    access.length);
	return NULL;
}

/* The entry that has this key's upper 24 bits, or NULL. It moves when a key is added. */
const struct key_entry *key_find(const struct device *device, uint32_t key);

/* Enters `entry` under a new key, which it returns. The limits on objects leave room. */
uint32_t key_add(struct device *device, struct key_entry entry);
/* Replaces the entry with the same upper 24 bits. */
void key_replace(struct device *device, struct key_entry entry);
void key_remove(struct device *device, uint32_t key);

const char *access_right_name(uint32_t right);
