/* Memory regions. */
#pragma once

#include "device/domain.h"
#include "device/keys.h"

struct region {
	struct object object; /* its users are the windows bound to it */
	struct pd *pd;
	uint32_t access; /* as the program gave it */
	bool is_fast;    /* see fast.h */
	struct ibv_mr ibv;
};

/* What to register. */
struct extent {
	uint64_t host, length, iova;
	uint32_t access;
};

static inline struct region *to_region(struct ibv_mr *mr)
{
	return container_of(mr, struct region, ibv);
}

/* Refuses access flags that are not among `known`, or that contradict each other. */
int region_check_access(uint32_t access, uint32_t known);
/* Checks an extent and faults its pages in. That can take long, so it needs no lock. */
int region_prepare(const struct model *model, const struct extent *extent);

/* Both take a prepared extent. */
struct region *region_create(struct pd *pd, const struct extent *extent);
int region_change(struct region *region, struct pd *pd, const struct extent *extent);

struct region *region_create_null(struct pd *pd);
struct extent region_extent(const struct region *region);
void region_finish(struct object *object);
