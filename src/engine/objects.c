/* Making QPs, and ending objects of every kind. */
#include <poll.h>
#include <stdlib.h>

#include "device/mapped.h"
#include "engine/engine.h"
#include "engine/xrc.h"

/* A receiver that takes nothing in is given up on sooner: this bounds one that only trickles. */
#define LONGEST_SEND_OFF (2 * SECOND)

static void discard(struct object *object);

struct ibv_qp *engine_create_qp(struct context *context, struct ibv_qp_init_attr_ex *attr)
{
	struct engine *engine = context_engine(context);
	uint32_t number = leases_offer(&engine->leases);

	if (!number || (engine->network.is_open && network_steer(engine)))
		return NULL;

	struct qp_record *record = (struct qp_record *)board_find_qp(engine->device.board, number);
	struct endpoint *endpoint =
		endpoint_create(&engine->transport, context, attr, number, record);

	if (!endpoint)
		return NULL;
	leases_take(&engine->leases);
	if (!endpoint->qp.xrcd)
		return &endpoint->qp.ibv;

	struct ibv_qp *handle = xrc_add_handle(&endpoint->qp, endpoint->qp.xrcd, attr->qp_context);

	if (!handle)
		discard(&endpoint->qp.object);
	return handle;
}

static void finish_handle(struct object *object)
{
	struct qp *unused = xrc_finish_handle(container_of(object, struct qp, object));

	if (unused)
		discard(&unused->object);
}

static void finish_region(struct object *object)
{
	struct region *region = container_of(object, struct region, object);

	region_finish(object);
	if (!region->mapping.iov_base)
		return;
	/* Or a direct write could land in whatever is mapped there next. */
	rings_await_direct_writes(&engine_of(object)->rings);
	mapped_region_finish(region);
}

static void finish_qp(struct object *object)
{
	struct endpoint *endpoint = container_of(object, struct endpoint, qp.object);

	multicast_detach_all(&endpoint->qp);
	endpoint_finish(endpoint);
	engine_hurry(engine_of(object));
	leases_give_back(&engine_of(object)->leases, endpoint->qp.number);
}

static void finish_srq(struct object *object)
{
	receive_queue_dismiss(&container_of(object, struct srq, object)->queue);
	srq_finish(object);
}

static const struct {
	void (*finish)(struct object *object);
	const char *users;
} endings[OBJECT_KIND_COUNT] = {
	[OBJECT_QP_HANDLE] = { finish_handle, NULL },
	[OBJECT_QP] = { finish_qp, "multicast groups" },
	[OBJECT_WINDOW] = { window_finish, NULL },
	[OBJECT_REGION] = { finish_region, "bound memory windows" },
	[OBJECT_DEVICE_MEMORY] = { device_memory_finish, "regions" },
	[OBJECT_AH] = { ah_finish, NULL },
	[OBJECT_SRQ] = { finish_srq, "QPs" },
	[OBJECT_CQ] = { cq_finish, "QP or SRQ queues" },
	[OBJECT_TALLY] = { NULL, "attachments to QPs" },
	[OBJECT_CHANNEL] = { channel_finish, "CQs" },
	[OBJECT_XRCD] = { xrc_finish_domain, "QPs or SRQs" },
	[OBJECT_PD] = { pd_finish, "QPs, regions, address handles or other objects" },
	[OBJECT_THREAD_DOMAIN] = { NULL, "parent domains" },
};

static void finish(struct object *object)
{
	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses that retiring unlinks an object. */
	if (endings[object->kind].finish)
		endings[object->kind].finish(object);
	object_retire(object);
}

/* For an object whose events nobody will acknowledge. */
static void discard(struct object *object)
{
	finish(object);
	free(object);
}

/*
 * A card sends a datagram at once, so programs post some and leave without asking for completions.
 * Here they may be waiting for room in a ring. This may drop the lock.
 */
static void send_off_datagrams(struct object *object)
{
	const struct endpoint *endpoint = container_of(object, struct endpoint, qp.object);
	struct engine *engine = engine_of(object);
	uint64_t deadline = clock_now() + LONGEST_SEND_OFF;

	while (endpoint->service == SERVICE_UD && endpoint->qp.state == IBV_QPS_RTS &&
	       endpoint->requester.next != endpoint->qp.sends.tail && clock_now() < deadline) {
		engine_hand_over(engine);
		engine_unlock(engine);
		poll(NULL, 0, 1);
		engine_lock(engine);
	}
}

int engine_destroy(struct object *object)
{
	if (object->users)
		return refuse(EBUSY, "the %s is still used by %u %s: release those first",
			      object_kind_name(object->kind), object->users,
			      endings[object->kind].users);
	if (object->kind == OBJECT_QP)
		send_off_datagrams(object);
	if (object->kind == OBJECT_REGION && engine_of(object)->debugging.is_strict)
		strict_see_deregistration(container_of(object, struct region, object));
	finish(object);
	return 0;
}

void engine_free(struct object *object)
{
	events_await_acknowledgement(object);
	free(object);
}

/* As the kernel does when a process closes the device. */
void engine_destroy_all(struct context *context)
{
	list_for_each(struct object, object, &context->objects[OBJECT_QP], link)
		send_off_datagrams(object);
	context->is_closing = true;
	for (int kind = 0; kind < OBJECT_KIND_COUNT; kind++)
		while (!list_is_empty(&context->objects[kind]))
			discard(container_of(context->objects[kind].previous, struct object, link));
}
