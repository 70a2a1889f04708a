#include "device/region.h"

#include <inttypes.h>
#include <unistd.h>

#include "device/memory.h"

enum {
	RIGHTS = IBV_ACCESS_LOCAL_WRITE | ACCESS_REMOTE | IBV_ACCESS_MW_BIND,
	KNOWN_ACCESS = RIGHTS | IBV_ACCESS_ZERO_BASED | IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB |
		       IBV_ACCESS_OPTIONAL_RANGE,
	REMOTE_CHANGE = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
	/* IBV_ACCESS_FLUSH_GLOBAL and IBV_ACCESS_FLUSH_PERSISTENT, which older headers lack. */
	FLUSH_ACCESS = 3 << 8,
};

static int check_on_demand(const struct model *model, const struct extent *extent)
{
	bool implicit = !extent->host && extent->length == SIZE_MAX;
	uint64_t needed = implicit ? IBV_ODP_SUPPORT_IMPLICIT : IBV_ODP_SUPPORT;

	if (!(model->attr.odp_caps.general_caps & needed))
		return refuse(EOPNOTSUPP, "%s has no %son-demand paging", model->name,
			      implicit ? "implicit " : "");
	if (implicit && extent->access & IBV_ACCESS_HUGETLB)
		return refuse(EINVAL,
			      "an implicit on-demand region cannot have IBV_ACCESS_HUGETLB");
	return memory_check_kernel_copies();
}

int region_check_access(uint32_t access, uint32_t known)
{
	if (access & FLUSH_ACCESS)
		return refuse(EOPNOTSUPP,
			      "access has IBV_ACCESS_FLUSH_*, but the device cannot FLUSH");
	if (access & ~known)
		return refuse(EINVAL, "access has the unknown bits %#x", access & ~known);
	if (access & REMOTE_CHANGE && !(access & IBV_ACCESS_LOCAL_WRITE))
		return refuse(EINVAL,
			      "remote write or atomic access also needs IBV_ACCESS_LOCAL_WRITE");
	return 0;
}

int region_check_extent(const struct model *model, const struct extent *extent)
{
	if (model_is_efa(model) && extent->access & (IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND))
		return refuse(EOPNOTSUPP, "access is %#x, but EFA has neither atomics nor windows",
			      extent->access);
	if (extent->length > model->attr.orig_attr.max_mr_size)
		return refuse(EINVAL,
			      "length is %" PRIu64 ", but the device's max_mr_size is %" PRIu64,
			      extent->length, model->attr.orig_attr.max_mr_size);
	if (extent->host + extent->length < extent->host ||
	    (extent->length && extent->iova + extent->length - 1 < extent->iova))
		return refuse(EINVAL,
			      "%" PRIu64 " bytes at %#" PRIx64 " pass the end of the address space",
			      extent->length, max_u64(extent->host, extent->iova));
	if (!(extent->access & IBV_ACCESS_ZERO_BASED) &&
	    (extent->host ^ extent->iova) % getpagesize())
		return refuse(EINVAL,
			      "iova is %#" PRIx64 ", but must lie %#" PRIx64
			      " bytes into a page, as the memory does",
			      extent->iova, extent->host % getpagesize());
	return 0;
}

int region_prepare(const struct model *model, const struct extent *extent)
{
	uint32_t access = extent->access;
	bool writable = region_needs_writing(access);
	int error = region_check_access(access, KNOWN_ACCESS);

	if (!error)
		error = region_check_extent(model, extent);
	if (error)
		return error;
	if (access & IBV_ACCESS_ON_DEMAND)
		return check_on_demand(model, extent);
	if (!extent->length && extent->host % getpagesize() == 0)
		return refuse(EINVAL, "length is 0, but a region must cover part of a page");
	if (!memory_populate(extent->host, extent->length, writable))
		return 0;
	error = memory_check_populating();
	if (error)
		return error;
	return refuse(EFAULT, "the %" PRIu64 " bytes at %#" PRIx64 " are not all mapped for %s",
		      extent->length, extent->host, writable ? "writing" : "reading");
}

static enum key_backing backing_of(const struct extent *extent)
{
	if (extent->access & IBV_ACCESS_ON_DEMAND)
		return BACKING_ON_DEMAND;
	return settings()->strict ? BACKING_GUARDED : BACKING_PLAIN;
}

/* Points the region at `extent`, and returns the entry that describes it. */
static struct key_entry describe(struct region *region, struct pd *pd, const struct extent *extent)
{
	region->pd = pd;
	pd->object.users++;
	region->access = extent->access;
	region->ibv.pd = &pd->ibv;
	region->ibv.addr = to_pointer(extent->host);
	region->ibv.length = extent->length;
	return (struct key_entry){
		.key = region->ibv.lkey,
		.domain = pd->domain,
		.rights = (extent->access & RIGHTS) | ACCESS_LOCAL_READ,
		.kind = KEY_REGION,
		.backing = backing_of(extent),
		.iova = extent->access & IBV_ACCESS_ZERO_BASED ? 0 : extent->iova,
		.length = extent->length,
		.host = extent->host,
		.owner = region,
	};
}

struct region *region_create(struct pd *pd, const struct extent *extent)
{
	struct region *region = object_create(pd->object.context, OBJECT_REGION, sizeof(*region));

	if (!region)
		return NULL;
	region->ibv.context = pd->ibv.context;
	region->ibv.handle = region->object.handle;
	region->ibv.lkey = key_add(region->object.device, describe(region, pd, extent));
	region->ibv.rkey = region->ibv.lkey;
	return region;
}

struct region *region_create_null(struct pd *pd)
{
	struct extent everything = { .length = SIZE_MAX, .access = IBV_ACCESS_LOCAL_WRITE };
	struct region *region = region_create(pd, &everything);

	if (!region)
		return NULL;

	struct key_entry entry = *key_find(region->object.device, region->ibv.lkey);

	region->is_fixed = true;
	entry.backing = BACKING_NULL;
	key_replace(region->object.device, entry);
	return region;
}

struct extent region_extent(const struct region *region)
{
	const struct key_entry *entry = key_find(region->object.device, region->ibv.lkey);

	return (struct extent){ entry->host, entry->length, entry->iova, region->access };
}

int region_change(struct region *region, struct pd *pd, const struct extent *extent)
{
	int error = object_check_context(&pd->object, region->object.context, "pd");

	if (error)
		return error;
	if (region->is_fast)
		return refuse(EINVAL, "mr is from ibv_alloc_mr: change it with IBV_WR_REG_MR");
	if (region->object.users)
		return refuse(EBUSY, "%u windows are bound to the region: unbind them first",
			      region->object.users);
	region->pd->object.users--;
	key_replace(region->object.device, describe(region, pd, extent));
	return 0;
}

int region_find_on_demand(struct pd *pd, const struct ibv_sge *sge, bool writable, uint64_t *host)
{
	const struct key_entry *entry = key_find(pd->object.context->device, sge->lkey);

	if (!entry || entry->key != sge->lkey)
		return refuse(ENOENT, "lkey %#x is not registered", sge->lkey);
	if (entry->kind != KEY_REGION || entry->backing != BACKING_ON_DEMAND)
		return refuse(EINVAL, "lkey %#x needs a region with IBV_ACCESS_ON_DEMAND",
			      sge->lkey);
	if (entry->domain != pd->domain)
		return refuse(EPERM, "lkey %#x is in another protection domain", sge->lkey);
	if (writable && !(entry->rights & IBV_ACCESS_LOCAL_WRITE))
		return refuse(EPERM, "lkey %#x lacks IBV_ACCESS_LOCAL_WRITE", sge->lkey);
	if (!key_covers(entry, sge->addr, sge->length))
		return refuse(EFAULT,
			      "the %u bytes at %#" PRIx64 " pass the region's %" PRIu64
			      " at %#" PRIx64,
			      sge->length, sge->addr, entry->length, entry->iova);
	*host = key_host_address(entry, sge->addr);
	return 0;
}

void region_finish(struct object *object)
{
	struct region *region = container_of(object, struct region, object);

	key_remove(object->device, region->ibv.lkey);
	region->pd->object.users--;
}
