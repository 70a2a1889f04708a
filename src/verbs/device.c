/* Finding, opening and closing the device, and its asynchronous events. */
#include <stdio.h>
#include <stdlib.h>

#include "verbs/verb.h"

enum {
	COMPLETION_VECTORS = 64
};

static struct {
	struct ibv_device ibv;
	/* Vendors' libraries look here for their own operations. */
	const void *provider[8];
} the_device;

static void describe_device(void)
{
	struct ibv_device *device = &the_device.ibv;
	struct model model;

	model_init(&model, settings()->device);
	device->node_type = model.node_type;
	device->transport_type = model.transport_type;
	snprintf(device->name, sizeof(device->name), "%s", model.name);
	snprintf(device->dev_name, sizeof(device->dev_name), "uverbs0");
	snprintf(device->dev_path, sizeof(device->dev_path), "/sys/class/infiniband_verbs/uverbs0");
	snprintf(device->ibdev_path, sizeof(device->ibdev_path), "/sys/class/infiniband/%s",
		 model.name);
}

static int list_devices(struct ibv_device ***list)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	if (settings()->problem[0])
		return refuse(EINVAL, "%s", settings()->problem);
	pthread_once(&once, describe_device);
	*list = calloc(2, sizeof(struct ibv_device *));
	if (!*list)
		return refuse(ENOMEM, "out of memory for the list");
	**list = &the_device.ibv;
	return 0;
}

EXPORT struct ibv_device **ibv_get_device_list(int *num_devices)
{
	struct ibv_device **list = NULL;

	if (!call_begin(__func__))
		call_end(list_devices(&list));
	if (num_devices)
		*num_devices = list ? 1 : 0;
	return list;
}

EXPORT void ibv_free_device_list(struct ibv_device **list)
{
	free(list);
}

EXPORT const char *ibv_get_device_name(struct ibv_device *device)
{
	return device->name;
}

/* The kernel does not know this device, so it has no index for netlink. */
EXPORT int ibv_get_device_index(UNUSED struct ibv_device *device)
{
	return -1;
}

EXPORT __be64 ibv_get_device_guid(UNUSED struct ibv_device *device)
{
	struct model model;
	struct port port;

	model_init(&model, settings()->device);
	return engine_foresee_port(&port, &model) ? 0 : port.guid;
}

static int open_context(struct ibv_device *device, struct context **opened)
{
	if (device != &the_device.ibv)
		return refuse(ENODEV, "device must come from ibv_get_device_list");

	struct context *context = calloc(1, sizeof(*context));

	if (!context)
		return refuse(ENOMEM, "out of memory for a context");

	struct verbs_context *verbs = &context->verbs;

	verbs->sz = sizeof(*verbs);
	verbs->context.device = device;
	verbs->context.num_comp_vectors = COMPLETION_VECTORS;
	verbs->context.abi_compat = __VERBS_ABI_IS_EXTENDED; /* NOLINT(performance-no-int-to-ptr) */
	query_set_operations(verbs);
	memory_set_operations(verbs);
	mapped_set_operations(verbs);
	unsupported_set_operations(verbs);
	cq_set_operations(verbs);
	srq_set_operations(verbs);
	qp_set_operations(verbs);
	post_set_operations(verbs);
	extension_set_operations(verbs);

	int error = engine_attach(context);

	if (error)
		free(context);
	else
		*opened = context;
	return error;
}

EXPORT struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct context *context = NULL;

	if (!call_begin(__func__))
		call_end(open_context(device, &context));
	return context ? &context->verbs.context : NULL;
}

EXPORT int ibv_close_device(struct ibv_context *context)
{
	if (call_begin(__func__))
		return -1;
	if (call_end(engine_detach(to_context(context))))
		return -1;
	free(to_context(context));
	return 0;
}

EXPORT int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	struct context *ours = to_context(context);
	struct event taken;

	if (ours->device->inherited && engine_attach(ours))
		return -1;
	if (engine_wait_for_event(context_engine(ours), &ours->events, false, &taken))
		return -1;
	*event = taken.async;
	return 0;
}

EXPORT void ibv_ack_async_event(struct ibv_async_event *event)
{
	switch (event->event_type) {
	case IBV_EVENT_CQ_ERR:
		events_acknowledge(&to_cq(event->element.cq)->object, 1);
		break;
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_COMM_EST:
	case IBV_EVENT_SQ_DRAINED:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		events_acknowledge(&to_qp(event->element.qp)->object, 1);
		break;
	case IBV_EVENT_SRQ_ERR:
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		events_acknowledge(&to_srq(event->element.srq)->object, 1);
		break;
	default:
		break;
	}
}

/* Nothing is pinned, so fork() needs no preparation. */

EXPORT int ibv_fork_init(void)
{
	return 0;
}

EXPORT enum ibv_fork_status ibv_is_fork_initialized(void)
{
	return IBV_FORK_UNNEEDED;
}
