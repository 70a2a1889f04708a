#include "device/domain.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "util/local.h"

/* A newer header's flag for a confidential guest, whose devices cannot reach ordinary memory. */
#define PARENT_ALLOWS_UNPROTECTED (1 << 2)

struct ibv_pd *pd_create(struct context *context)
{
	struct pd *pd = object_create(context, OBJECT_PD, sizeof(*pd));

	if (!pd)
		return NULL;
	pd->domain = pd->object.handle;
	pd->ibv = (struct ibv_pd){ &context->verbs.context, pd->object.handle };
	return &pd->ibv;
}

struct ibv_pd *pd_create_parent(struct context *context,
				const struct ibv_parent_domain_init_attr *attr)
{
	uint32_t known = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS |
			 IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT | PARENT_ALLOWS_UNPROTECTED;
	bool allocates = attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS;

	if (attr->comp_mask & ~known)
		return refuse_null(EINVAL, "comp_mask has the unknown bits %#x",
				   attr->comp_mask & ~known);
	if (!attr->pd)
		return refuse_null(EINVAL, "pd is NULL, but a parent domain extends one");
	if (allocates && (!attr->alloc || !attr->free))
		return refuse_null(EINVAL,
				   "IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS needs alloc and free");

	struct pd *inner = to_pd(attr->pd);
	struct thread_domain *thread = attr->td ? to_thread_domain(attr->td) : NULL;

	if (object_check_context(&inner->object, context, "pd") ||
	    (thread && object_check_context(&thread->object, context, "td")))
		return NULL;

	struct ibv_pd *created = pd_create(context);

	if (!created)
		return NULL;

	struct pd *pd = to_pd(created);

	if (allocates) {
		pd->allocators.alloc = attr->alloc;
		pd->allocators.free = attr->free;
	}
	if (attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT)
		pd->allocators.pd_context = attr->pd_context;
	pd->domain = inner->domain;
	pd->inner = inner;
	inner->object.users++;
	pd->thread = thread;
	if (thread)
		thread->object.users++;
	return created;
}

void pd_finish(struct object *object)
{
	struct pd *pd = container_of(object, struct pd, object);

	if (pd->inner)
		pd->inner->object.users--;
	if (pd->thread)
		pd->thread->object.users--;
}

/* Comes before the bytes, and says who takes them back. */
struct storage {
	alignas(max_align_t) struct pd *lender;
	enum storage_use use;
};

void *storage_allocate(struct pd *pd, size_t size, enum storage_use use)
{
	void *declined = IBV_ALLOCATOR_USE_DEFAULT; /* NOLINT(performance-no-int-to-ptr) */
	struct storage *storage = declined;

	size += sizeof(*storage);
	if (pd && pd->allocators.alloc)
		storage = pd->allocators.alloc(&pd->ibv, pd->allocators.pd_context, size,
					       CACHE_LINE, use);
	if (storage == declined) {
		pd = NULL;
		storage = malloc(size);
	}
	if (!storage)
		return NULL;
	*storage = (struct storage){ pd, use };
	return storage + 1;
}

void storage_free(void *bytes)
{
	if (!bytes)
		return;

	struct storage *storage = (struct storage *)bytes - 1;
	struct pd *pd = storage->lender;

	/* Closing a context makes no callback in rdma-core, so a program does not expect one. */
	if (!pd)
		free(storage);
	else if (!pd->object.context->is_closing)
		pd->allocators.free(&pd->ibv, pd->allocators.pd_context, storage, storage->use);
}

struct ibv_td *thread_domain_create(struct context *context, const struct ibv_td_init_attr *attr)
{
	if (attr->comp_mask)
		return refuse_null(EINVAL, "comp_mask is %#x, but must be 0", attr->comp_mask);

	struct thread_domain *thread =
		object_create(context, OBJECT_THREAD_DOMAIN, sizeof(*thread));

	if (!thread)
		return NULL;
	thread->ibv.context = &context->verbs.context;
	return &thread->ibv;
}

static const struct xrcd *find_by_file(const struct xrcd *wanted)
{
	list_for_each(struct context, context, &wanted->object.device->contexts, link)
		list_for_each(struct xrcd, xrcd, &context->objects[OBJECT_XRCD], object.link)
			if (xrcd != wanted && xrcd->file >= 0 && xrcd->inode == wanted->inode &&
			    xrcd->filesystem == wanted->filesystem)
				return xrcd;
	return NULL;
}

static int tie_to_file(struct xrcd *xrcd, int file)
{
	struct stat status;

	if (fstat(file, &status))
		return refuse(EBADF, "fd %d is not an open file", file);
	xrcd->filesystem = status.st_dev;
	xrcd->inode = status.st_ino;

	const struct xrcd *existing = find_by_file(xrcd);

	if (existing)
		xrcd->domain = existing->domain;
	xrcd->file = fcntl(file, F_DUPFD_CLOEXEC, 0);
	return xrcd->file < 0 ? refuse(errno, "cannot keep the file open: %s", strerror(errno)) : 0;
}

struct ibv_xrcd *xrcd_open(struct context *context, const struct ibv_xrcd_init_attr *attr)
{
	if (!(context->device->model.attr.orig_attr.device_cap_flags & IBV_DEVICE_XRC))
		return refuse_null(EOPNOTSUPP, "%s has no XRC", context->device->model.name);
	if (attr->comp_mask != (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS))
		return refuse_null(EINVAL,
				   "comp_mask is %#x, but must be IBV_XRCD_INIT_ATTR_FD | "
				   "IBV_XRCD_INIT_ATTR_OFLAGS",
				   attr->comp_mask);

	struct xrcd *xrcd = object_create(context, OBJECT_XRCD, sizeof(*xrcd));

	if (!xrcd)
		return NULL;
	xrcd->domain = xrcd->object.handle;
	xrcd->file = -1;
	xrcd->ibv.context = &context->verbs.context;
	if (attr->fd != -1 && tie_to_file(xrcd, attr->fd))
		return object_abandon(&xrcd->object);
	return &xrcd->ibv;
}

void xrcd_finish(struct object *object)
{
	close_descriptor(&container_of(object, struct xrcd, object)->file);
}
