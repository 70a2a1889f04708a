/* Domains, memory regions and memory windows. */
#include "engine/xrc.h"
#include "verbs/verb.h"

EXPORT struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	if (verb_enter(context, __func__))
		return NULL;
	return verb_leave_with(context, pd_create(to_context(context)));
}

EXPORT int ibv_dealloc_pd(struct ibv_pd *pd)
{
	return verb_destroy(&to_pd(pd)->object, __func__);
}

static struct ibv_pd *alloc_parent_domain(struct ibv_context *context,
					  struct ibv_parent_domain_init_attr *attr)
{
	if (verb_enter(context, "ibv_alloc_parent_domain"))
		return NULL;
	return verb_leave_with(context, pd_create_parent(to_context(context), attr));
}

static struct ibv_td *alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr)
{
	if (verb_enter(context, "ibv_alloc_td"))
		return NULL;
	return verb_leave_with(context, thread_domain_create(to_context(context), attr));
}

static int dealloc_td(struct ibv_td *td)
{
	return verb_destroy(&to_thread_domain(td)->object, "ibv_dealloc_td");
}

static struct ibv_xrcd *open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *attr)
{
	if (verb_enter(context, "ibv_open_xrcd"))
		return NULL;
	return verb_leave_with(context, xrc_open_domain(to_context(context), attr));
}

static int close_xrcd(struct ibv_xrcd *xrcd)
{
	return verb_destroy(&to_xrcd(xrcd)->object, "ibv_close_xrcd");
}

/* Faulting pages in can take seconds, during which traffic must go on. */
static int prepare_unlocked(struct ibv_context *context, const struct extent *extent)
{
	struct engine *engine = context_engine(to_context(context));

	engine_unlock(engine);

	int error = region_prepare(&engine->device.model, extent);

	engine_lock(engine);
	return error ? error : debugging_check_locked_memory(engine, extent);
}

EXPORT struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				       unsigned int access)
{
	struct extent extent = { (uintptr_t)addr, length, iova, access };

	if (verb_enter(pd->context, "ibv_reg_mr"))
		return NULL;

	int error = prepare_unlocked(pd->context, &extent);

	if (!error)
		return verb_leave_with_region(pd->context, region_create(to_pd(pd), &extent));
	verb_leave(pd->context, error);
	return NULL;
}

EXPORT struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				      int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, iova, access);
}

EXPORT struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, access);
}

static struct ibv_mr *alloc_null_mr(struct ibv_pd *pd)
{
	if (verb_enter(pd->context, "ibv_alloc_null_mr"))
		return NULL;
	return verb_leave_with_region(pd->context, region_create_null(to_pd(pd)));
}

static int reregister(struct region *region, int flags, struct ibv_pd *pd, struct extent wanted)
{
	struct extent extent = region_extent(region);

	if (region->is_fixed)
		return refuse(EINVAL, "a null, dma-buf or device memory region cannot be changed");
	if (flags & ~IBV_REREG_MR_FLAGS_SUPPORTED || !flags)
		return refuse(EINVAL, "flags is %#x, but must be made of IBV_REREG_MR_CHANGE_*",
			      flags);
	if (flags & IBV_REREG_MR_CHANGE_TRANSLATION && (!wanted.host || !wanted.length))
		return refuse(EINVAL, "IBV_REREG_MR_CHANGE_TRANSLATION needs addr and length");
	if (flags & IBV_REREG_MR_CHANGE_PD && !pd)
		return refuse(EINVAL, "IBV_REREG_MR_CHANGE_PD needs pd");
	if (!(flags & IBV_REREG_MR_CHANGE_ACCESS) && wanted.access)
		return refuse(EINVAL,
			      "access is given, but flags lacks IBV_REREG_MR_CHANGE_ACCESS");
	if (flags & IBV_REREG_MR_CHANGE_TRANSLATION)
		extent = (struct extent){ wanted.host, wanted.length, wanted.iova, extent.access };
	if (flags & IBV_REREG_MR_CHANGE_ACCESS)
		extent.access = wanted.access;

	int error = prepare_unlocked(region->ibv.context, &extent);

	return error ? error
		     : region_change(region,
				     flags & IBV_REREG_MR_CHANGE_PD ? to_pd(pd) : region->pd,
				     &extent);
}

/* A failure always leaves the old region as it was, which is what IBV_REREG_MR_ERR_INPUT says. */
EXPORT int ibv_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr, size_t length,
			int access)
{
	struct extent wanted = { (uintptr_t)addr, length, (uintptr_t)addr, access };

	if (verb_enter_object(&to_region(mr)->object, __func__) ||
	    verb_leave(mr->context, reregister(to_region(mr), flags, pd, wanted)))
		return IBV_REREG_MR_ERR_INPUT;
	return 0;
}

EXPORT int ibv_dereg_mr(struct ibv_mr *mr)
{
	return verb_destroy(&to_region(mr)->object, __func__);
}

static int prefetch(struct pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
		    const struct ibv_sge *sge)
{
	struct engine *engine = context_engine(pd->object.context);
	bool writable = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
	uint64_t host;
	int error = region_find_on_demand(pd, sge, writable, &host);

	/* The device sees a page as soon as the program has it. */
	if (error || advice == IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
		return error;
	engine_unlock(engine);
	error = memory_populate(host, sge->length, writable);
	engine_lock(engine);
	/* Without the flag a card prefetches later, and cannot tell of a failure. */
	if (error && flags & IBV_ADVISE_MR_FLAG_FLUSH)
		return refuse(EFAULT, "the %u bytes at %p are not all mapped for %s", sge->length,
			      to_pointer(host), writable ? "writing" : "reading");
	return 0;
}

static int advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
		     struct ibv_sge *sges, uint32_t count)
{
	int error = verb_enter(pd->context, "ibv_advise_mr");

	if (error)
		return error;
	if (advice > IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
		error = refuse(EOPNOTSUPP, "advice is %u, which the device does not know", advice);
	else if (flags & ~IBV_ADVISE_MR_FLAG_FLUSH || !count)
		error = refuse(EINVAL, "flags may have only IBV_ADVISE_MR_FLAG_FLUSH, and num_sge "
				       "must be at least 1");
	for (uint32_t i = 0; i < count && !error; i++)
		error = prefetch(to_pd(pd), advice, flags, &sges[i]);
	return verb_leave(pd->context, error);
}

static struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	if (verb_enter(pd->context, "ibv_alloc_mw"))
		return NULL;
	return verb_leave_with(pd->context, window_create(to_pd(pd), type));
}

static int dealloc_mw(struct ibv_mw *mw)
{
	return verb_destroy(&to_window(mw)->object, "ibv_dealloc_mw");
}

void memory_set_operations(struct verbs_context *verbs)
{
	verbs->alloc_parent_domain = alloc_parent_domain;
	verbs->alloc_td = alloc_td;
	verbs->dealloc_td = dealloc_td;
	verbs->open_xrcd = open_xrcd;
	verbs->close_xrcd = close_xrcd;
	verbs->advise_mr = advise_mr;
	verbs->alloc_null_mr = alloc_null_mr;
	verbs->context.ops.alloc_mw = alloc_mw;
	verbs->context.ops.dealloc_mw = dealloc_mw;
}
