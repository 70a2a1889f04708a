/*
 * Fast registration: a region that is made empty, given a scatter list, and put into effect by a
 * work request. It keeps two lists, so that mapping the next use never disturbs the present one.
 */
#pragma once

#include <sys/uio.h>

#include "device/region.h"

enum {
	FAST_MAX_FRAGMENTS = 65536
};

/* A register request. It names the region by key, since the region may go while it is queued. */
struct registration {
	uint32_t key, access;
	uint32_t mapping; /* which of the region's mappings it was posted for */
};

struct region *fast_create(struct pd *pd, uint32_t capacity);
int fast_map(struct region *region, const struct iovec *fragments, uint32_t count);

/* Checks a register request as it is posted. */
int fast_prepare(struct registration *registration, struct ibv_mr *mr, uint32_t key,
		 uint32_t access);
/* Runs it, for a QP in `domain`. A failure changes nothing and sets device->reason. */
bool fast_register(struct device *device, uint32_t domain, const struct registration *registration);
/* Takes all rights from a fast region's present key. */
void fast_invalidate(struct region *region, uint32_t key);

/*
 * Where a checked address of a BACKING_SCATTERED key lies. It shortens `*length` to what is
 * contiguous there.
 */
void *fast_locate(const struct key_entry *entry, uint64_t address, uint32_t *length);
