/* Memory windows, and the invalidation of keys. */
#pragma once

#include "device/region.h"

struct window {
	struct object object;
	struct pd *pd;
	struct region *region; /* what it is bound to */
	uint32_t first_key;    /* finds its entry, whatever the program does to ibv.rkey */
	struct ibv_mw ibv;
};

/* A bind request. It names both objects by key, since either may go while it is queued. */
struct binding {
	uint64_t address, length;
	uint32_t key; /* the window's new one */
	uint32_t region_key;
	uint32_t access;
};

static inline struct window *to_window(struct ibv_mw *mw)
{
	return container_of(mw, struct window, ibv);
}

struct ibv_mw *window_create(struct pd *pd, enum ibv_mw_type type);
void window_finish(struct object *object);

/*
 * These act for the QP `qp` in `domain`; a local invalidation may come from any QP, and gives 0.
 * A failure changes nothing and sets device->reason.
 */
bool window_bind(struct device *device, uint32_t domain, uint32_t qp,
		 const struct binding *binding);
bool key_can_invalidate(struct device *device, uint32_t domain, uint32_t qp, uint32_t key);

/* `key` has passed key_can_invalidate(). */
void key_invalidate(struct device *device, uint32_t key);
