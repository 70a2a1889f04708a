#include "device/device.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "device/keys.h"

#define LIMIT(field) #field, offsetof(struct ibv_device_attr, field)

static const struct {
	const char *name;
	const char *limit_name; /* NULL if only memory limits it */
	size_t limit_offset;
} object_kinds[OBJECT_KIND_COUNT] = {
	[OBJECT_QP_HANDLE] = { .name = "QP" },
	[OBJECT_QP] = { "QP", LIMIT(max_qp) },
	[OBJECT_WINDOW] = { "memory window", LIMIT(max_mw) },
	[OBJECT_REGION] = { "memory region", LIMIT(max_mr) },
	[OBJECT_DEVICE_MEMORY] = { .name = "device memory" },
	[OBJECT_AH] = { "address handle", LIMIT(max_ah) },
	[OBJECT_SRQ] = { "SRQ", LIMIT(max_srq) },
	[OBJECT_CQ] = { "CQ", LIMIT(max_cq) },
	[OBJECT_TALLY] = { "completion counter", LIMIT(max_cq) },
	[OBJECT_CHANNEL] = { .name = "completion channel" },
	[OBJECT_XRCD] = { .name = "XRC domain" },
	[OBJECT_PD] = { "protection domain", LIMIT(max_pd) },
	[OBJECT_THREAD_DOMAIN] = { .name = "thread domain" },
};

int device_init(struct device *device, const struct model *model, struct board *board)
{
	*device = (struct device){ .board = board, .model = *model };
	list_init(&device->unannounced);
	list_init(&device->contexts);

	int error = port_init(&device->port, model);

	device->model.attr.orig_attr.node_guid = device->port.guid;
	device->model.attr.orig_attr.sys_image_guid = device->port.guid;
	random_fill(&board->nonce, sizeof(board->nonce));
	board->address = (uintptr_t)&board->nonce;
	snprintf(board->program, sizeof(board->program), "%s", program_invocation_short_name);
	board->lid = device->port.attr.lid;
	board->block_size = model->qp_block_size;
	board->key_mask = KEY_FIRST_SLOTS - 1;
	return error;
}

void device_finish(struct device *device)
{
	table_clear(&device->xrc_srqs);
	peers_finish(&device->peers);
}

void device_record_reason(struct device *device, const char *reason, ...)
{
	char text[sizeof(device->reason)]; /* the arguments may include the earlier reason */
	va_list arguments;

	va_start(arguments, reason);
	vsnprintf(text, sizeof(text), reason, arguments);
	va_end(arguments);
	memcpy(device->reason, text, strlen(text) + 1);
}

void device_leave_note(struct device *device, uint32_t qp)
{
	board_leave_note(device->board, qp, device->reason);
}

int context_attach(struct context *context, struct device *device)
{
	int inherited = context->device ? context->events.descriptor : -1;
	int error = event_queue_init(&context->events);

	if (error)
		return error;
	/* A forked child keeps the descriptor's number and mode, but not its parent's events. */
	if (inherited >= 0) {
		fcntl(context->events.descriptor, F_SETFL, fcntl(inherited, F_GETFL));
		dup3(context->events.descriptor, inherited, O_CLOEXEC);
		close(context->events.descriptor);
		context->events.descriptor = inherited;
	}
	context->device = device;
	context->verbs.context.async_fd = context->events.descriptor;
	/* It takes no commands, but programs duplicate it before they learn that they cannot
	 * import. */
	context->verbs.context.cmd_fd = context->events.descriptor;
	for (int kind = 0; kind < OBJECT_KIND_COUNT; kind++)
		list_init(&context->objects[kind]);
	list_append(&device->contexts, &context->link);
	return 0;
}

void context_detach(struct context *context)
{
	event_queue_finish(&context->events);
	list_remove(&context->link);
}

const char *object_kind_name(enum object_kind kind)
{
	return object_kinds[kind].name;
}

static int check_limit(const struct device *device, enum object_kind kind)
{
	const char *attr = (const char *)&device->model.attr.orig_attr;
	uint32_t limit;

	if (!object_kinds[kind].limit_name)
		return 0;
	memcpy(&limit, attr + object_kinds[kind].limit_offset, sizeof(limit));
	if (!limit)
		return refuse(EOPNOTSUPP, "%s supports no %s: its %s is 0", device->model.name,
			      object_kinds[kind].name, object_kinds[kind].limit_name);
	if (device->object_counts[kind] >= limit)
		return refuse(ENOMEM, "one more %s would pass the device's %s of %u: destroy some",
			      object_kinds[kind].name, object_kinds[kind].limit_name, limit);
	return 0;
}

void *object_create(struct context *context, enum object_kind kind, size_t size)
{
	/* Outlives the device, because a forked child may go on using its parent's PDs. */
	static uint32_t last_handle;
	struct device *device = context->device;

	if (check_limit(device, kind))
		return NULL;

	struct object *object = calloc(1, size);

	if (!object)
		return refuse_null(ENOMEM, "out of memory for a %s", object_kinds[kind].name);
	object->device = device;
	object->context = context;
	object->kind = kind;
	object->handle = ++last_handle;
	list_append(&context->objects[kind], &object->link);
	device->object_counts[kind]++;
	return object;
}

int object_check_context(const struct object *object, const struct context *context,
			 const char *name)
{
	if (object->context != context)
		return refuse(EINVAL, "%s belongs to another context: make it on this one", name);
	if (object->device->inherited && object->kind != OBJECT_PD)
		return refuse(EINVAL, "%s was made before fork(): make another in the child", name);
	return 0;
}

void object_retire(struct object *object)
{
	event_queue_forget(&object->context->events, object);
	list_remove(&object->link);
	object->device->object_counts[object->kind]--;
}

void *object_abandon(struct object *object)
{
	int saved = errno;

	object_retire(object);
	free(object);
	errno = saved;
	return NULL;
}
