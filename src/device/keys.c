#include "device/keys.h"

#include <inttypes.h>

/* A sequence lock, which lets a peer see that what it copied from the table was whole. */
static void begin_change(struct board *board)
{
	uint32_t version = atomic_load_explicit(&board->key_version, memory_order_relaxed);

	atomic_store_explicit(&board->key_version, version + 1, memory_order_relaxed);
	/* Orders the odd version before the change. */
	atomic_thread_fence(memory_order_release);
}

static void end_change(struct board *board)
{
	uint32_t version = atomic_load_explicit(&board->key_version, memory_order_relaxed);

	atomic_store_explicit(&board->key_version, version + 1, memory_order_release);
}

/* Keys in different slots stay in different slots when the table doubles. */
static void double_table(struct board *board)
{
	uint32_t size = board->key_mask + 1;

	for (uint32_t slot = 0; slot < size; slot++) {
		if (board->keys[slot].key >> 8 & size) {
			board->keys[slot + size] = board->keys[slot];
			board->keys[slot] = (struct key_entry){ 0 };
		}
	}
	board->key_mask += size;
}

uint32_t key_add(struct device *device, struct key_entry entry)
{
	struct board *board = device->board;

	begin_change(board);
	if (2 * device->key_count++ > board->key_mask && board->key_mask < BOARD_KEY_SLOTS - 1)
		double_table(board);
	/* Programs use 0 and ~0 for "no key". */
	do
		entry.key = random_draw(&device->random);
	while (entry.key >> 8 == 0 || ~entry.key >> 8 == 0 ||
	       key_slot(device, entry.key)->kind != KEY_FREE);
	*key_slot(device, entry.key) = entry;
	end_change(board);
	return entry.key;
}

static void overwrite(struct device *device, struct key_entry *slot, struct key_entry entry)
{
	if (slot->rights & IBV_ACCESS_REMOTE_WRITE)
		device->revoked = true;
	begin_change(device->board);
	*slot = entry;
	end_change(device->board);
}

void key_replace(struct device *device, struct key_entry entry)
{
	overwrite(device, key_slot(device, entry.key), entry);
}

void key_remove(struct device *device, uint32_t key)
{
	overwrite(device, key_slot(device, key), (struct key_entry){ 0 });
	device->key_count--;
}

const struct key_entry *key_find(const struct device *device, uint32_t key)
{
	const struct key_entry *entry = key_slot(device, key);

	return entry->kind != KEY_FREE && entry->key >> 8 == key >> 8 ? entry : NULL;
}

const char *access_right_name(uint32_t right)
{
	switch (right) {
	case IBV_ACCESS_LOCAL_WRITE:
		return "IBV_ACCESS_LOCAL_WRITE";
	case IBV_ACCESS_REMOTE_WRITE:
		return "IBV_ACCESS_REMOTE_WRITE";
	case IBV_ACCESS_REMOTE_READ:
		return "IBV_ACCESS_REMOTE_READ";
	case IBV_ACCESS_REMOTE_ATOMIC:
		return "IBV_ACCESS_REMOTE_ATOMIC";
	case IBV_ACCESS_MW_BIND:
		return "IBV_ACCESS_MW_BIND";
	default:
		return "local access";
	}
}

static void explain_range(struct device *device, const struct key_entry *entry,
			  const struct access *access, const char *what, const char *key)
{
	uint64_t offset = access->address - entry->iova;
	const char *where = "ends";
	const char *side = "past";
	uint64_t distance = offset + access->length - entry->length;

	if (access->address < entry->iova) {
		where = "starts";
		side = "before";
		distance = -offset;
	}
	device_record_reason(
		device,
		"%s %" PRIu64 " bytes %s the %s with %s %#x (%" PRIu64 " bytes at %#" PRIx64 ")",
		where, distance, side, what, key, access->key, entry->length, entry->iova);
}

/* Each reason continues a sentence whose subject is the request: "WRITE of 8 bytes ...". */
void key_explain(struct device *device, uint32_t value, uint32_t domain, uint32_t qp,
		 uint32_t right, uint64_t address, uint64_t length)
{
	struct access access = { value, domain, qp, right, address, length };
	const struct key_entry *entry = key_find(device, access.key);
	const char *key = access.right & ACCESS_REMOTE ? "rkey" : "lkey";
	const char *what = entry && entry->kind == KEY_WINDOW ? "window" : "region";

	if (!entry)
		device_record_reason(device, "uses %s %#x, which is not registered", key,
				     access.key);
	else if (entry->key != access.key)
		device_record_reason(device, "uses the stale %s %#x: that %s's key is now %#x", key,
				     access.key, what, entry->key);
	else if (!entry->rights)
		device_record_reason(device, "uses %s %#x, whose %s is unbound or invalidated", key,
				     access.key, what);
	else if (entry->domain != access.domain)
		device_record_reason(device,
				     "uses %s %#x, whose %s is in another protection domain", key,
				     access.key, what);
	else if (!(entry->rights & access.right))
		device_record_reason(device, "needs %s, which the %s with %s %#x lacks",
				     access_right_name(access.right), what, key, access.key);
	else if (entry->qp && entry->qp != access.qp)
		device_record_reason(device, "uses %s %#x, whose window is bound to QP %#x", key,
				     access.key, entry->qp);
	else
		explain_range(device, entry, &access, what, key);
}
