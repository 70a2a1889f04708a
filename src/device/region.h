/* Memory regions. */
#pragma once

#include <sys/uio.h>

#include "device/domain.h"
#include "device/keys.h"

struct region {
	struct object object; /* its users are the windows bound to it */
	struct pd *pd;
	uint32_t access; /* as the program gave it */
	bool is_fast;    /* see fast.h */
	bool is_fixed;   /* it is not over the program's memory, so it cannot be registered again */
	struct iovec mapping;  /* see mapped.h */
	struct object *lender; /* of that memory, or NULL */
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

/* A window may give the right to write, so binding needs it too. */
static inline bool region_needs_writing(uint32_t access)
{
	return access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
}

/* Refuses access flags that are not among `known`, or that contradict each other. */
int region_check_access(uint32_t access, uint32_t known);
int region_check_extent(const struct model *model, const struct extent *extent);
/* Checks an extent and faults its pages in. That can take long, so it needs no lock. */
int region_prepare(const struct model *model, const struct extent *extent);

/* Both take a prepared extent. */
struct region *region_create(struct pd *pd, const struct extent *extent);
int region_change(struct region *region, struct pd *pd, const struct extent *extent);

struct region *region_create_null(struct pd *pd);
struct extent region_extent(const struct region *region);
/* Finds the memory that `sge` names in an on-demand region, for ibv_advise_mr(). */
int region_find_on_demand(struct pd *pd, const struct ibv_sge *sge, bool writable, uint64_t *host);
void region_finish(struct object *object);
