#include "engine/xrc.h"

#include <fcntl.h>

#include "control/xrc.h"
#include "engine/engine.h"

static int tell_service(const struct xrcd *xrcd, uint16_t type, int flags)
{
	struct xrc_file file = { xrcd->filesystem, xrcd->inode, !!(flags & O_CREAT),
				 !!(flags & O_EXCL) };

	return control_ask(&engine_of(&xrcd->object)->service, type, &file, sizeof(file), NULL, 0);
}

/* A process has one engine at a time. */
static struct engine *holder;

static void restate(UNUSED struct control_user *user)
{
	list_for_each(struct context, context, &holder->device.contexts, link)
		list_for_each(struct xrcd, xrcd, &context->objects[OBJECT_XRCD], object.link)
			if (xrcd->is_held)
				tell_service(xrcd, XRC_HOLD, O_CREAT);
}

struct ibv_xrcd *xrc_open_domain(struct context *context, const struct ibv_xrcd_init_attr *attr)
{
	static struct control_user user = { .family = FAMILY_XRC, .restate = restate };
	struct ibv_xrcd *opened = xrcd_open(context, attr);

	if (!opened || attr->fd == -1)
		return opened;

	struct xrcd *xrcd = to_xrcd(opened);

	holder = context_engine(context);
	control_add_user(&holder->service, &user);
	xrcd->is_held = !tell_service(xrcd, XRC_HOLD, attr->oflags);
	if (xrcd->is_held)
		return opened;
	xrcd_finish(&xrcd->object);
	return object_abandon(&xrcd->object);
}

void xrc_finish_domain(struct object *object)
{
	struct xrcd *xrcd = container_of(object, struct xrcd, object);

	if (xrcd->is_held) {
		xrcd->is_held = false;
		tell_service(xrcd, XRC_RELEASE, 0);
	}
	xrcd_finish(object);
}

struct ibv_qp *xrc_add_handle(struct qp *shared, struct xrcd *xrcd, void *qp_context)
{
	/* The verbs that post take it for an endpoint, and refuse it for having no queues. */
	struct qp *handle =
		object_create(xrcd->object.context, OBJECT_QP_HANDLE, sizeof(struct endpoint));

	if (!handle)
		return NULL;
	handle->shared = shared;
	list_append(&shared->handles, &handle->handles);
	handle->number = shared->number;
	handle->type = shared->type;
	handle->xrcd = xrcd;
	xrcd->object.users++;
	handle->ibv = (struct ibv_qp){ .context = xrcd->ibv.context,
				       .qp_context = qp_context,
				       .handle = handle->object.handle,
				       .qp_num = shared->number,
				       .state = shared->state,
				       .qp_type = shared->type };
	return &handle->ibv;
}

struct ibv_qp *xrc_open_qp(struct context *context, const struct ibv_qp_open_attr *attr)
{
	uint32_t needed = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;

	if ((attr->comp_mask & ~IBV_QP_OPEN_ATTR_CONTEXT) != needed || !attr->xrcd)
		return refuse_null(EINVAL, "comp_mask must name qp_num, xrcd and qp_type");
	if (attr->qp_type != IBV_QPT_XRC_RECV)
		return refuse_null(EINVAL, "qp_type is %d, but only IBV_QPT_XRC_RECV can be opened",
				   attr->qp_type);

	struct xrcd *xrcd = to_xrcd(attr->xrcd);
	struct endpoint *found =
		attr->qp_num > QP_NUMBER_MASK
			? NULL
			: transport_find(&context_engine(context)->transport, attr->qp_num);

	if (object_check_context(&xrcd->object, context, "xrcd"))
		return NULL;
	if (!found && xrcd->is_held)
		return refuse_null(EOPNOTSUPP,
				   "this process has no QP %#x, and another process's cannot be "
				   "opened: make a receive QP in each",
				   attr->qp_num);
	if (!found || !found->qp.xrcd || found->qp.xrcd->domain != xrcd->domain)
		return refuse_null(EINVAL, "the XRC domain has no receive QP %#x", attr->qp_num);
	return xrc_add_handle(&found->qp, xrcd,
			      attr->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT ? attr->qp_context : NULL);
}

/* The context and the domain that the QP was made through may now be closed. */
static void move_in_with(struct qp *shared, const struct qp *handle)
{
	shared->xrcd->object.users--;
	shared->xrcd = handle->xrcd;
	shared->xrcd->object.users++;
	shared->object.context = handle->object.context;
	shared->ibv.context = handle->ibv.context;
	list_remove(&shared->object.link);
	list_append(&handle->object.context->objects[OBJECT_QP], &shared->object.link);
}

struct qp *xrc_finish_handle(struct qp *handle)
{
	struct qp *shared = handle->shared;

	handle->xrcd->object.users--;
	list_remove(&handle->handles);
	if (list_is_empty(&shared->handles))
		return shared;
	move_in_with(shared, container_of(shared->handles.next, struct qp, handles));
	return NULL;
}
