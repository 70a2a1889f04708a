/*
 * Memory that the device maps for itself: a region over a descriptor, such as a dma-buf, and device
 * memory, which is a sealed file whose regions are made the same way.
 */
#pragma once

#include "device/region.h"

struct device_memory {
	struct object object; /* its users are regions */
	int file;
	uint8_t *bytes; /* not mapped in a forked child */
	size_t length;
	struct ibv_dm ibv;
};

static inline struct device_memory *to_device_memory(struct ibv_dm *dm)
{
	return container_of(dm, struct device_memory, ibv);
}

/* `extent.host` is the offset in the file. The region outlasts the descriptor. */
struct region *mapped_region_create(struct pd *pd, int file, struct extent extent);
/* Follows region_finish(), once no direct write can be in flight. */
void mapped_region_finish(struct region *region);

struct device_memory *device_memory_create(struct context *context,
					   const struct ibv_alloc_dm_attr *attr);
struct region *device_memory_register(struct device_memory *memory, struct pd *pd,
				      struct extent extent);
/* Refuses a range that lies outside the memory. Needs no lock. */
int device_memory_check_range(const struct device_memory *memory, uint64_t offset, size_t length);
void device_memory_finish(struct object *object);
