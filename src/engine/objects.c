/* Making QPs, and ending objects of every kind. */
#include <stdlib.h>

#include "engine/engine.h"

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
	return &endpoint->qp.ibv;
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
	[OBJECT_QP] = { finish_qp, "multicast groups" },
	[OBJECT_WINDOW] = { window_finish, NULL },
	[OBJECT_REGION] = { region_finish, "bound memory windows" },
	[OBJECT_AH] = { ah_finish, NULL },
	[OBJECT_SRQ] = { finish_srq, "QPs" },
	[OBJECT_CQ] = { cq_finish, "QP or SRQ queues" },
	[OBJECT_CHANNEL] = { channel_finish, "CQs" },
	[OBJECT_XRCD] = { xrcd_finish, "QPs or SRQs" },
	[OBJECT_PD] = { pd_finish, "QPs, regions, address handles or other objects" },
	[OBJECT_THREAD_DOMAIN] = { NULL, "parent domains" },
};

static void finish(struct object *object)
{
	if (endings[object->kind].finish)
		endings[object->kind].finish(object);
	object_retire(object);
}

int engine_destroy(struct object *object)
{
	if (object->users)
		return refuse(EBUSY, "the %s is still used by %u %s: release those first",
			      object_kind_name(object->kind), object->users,
			      endings[object->kind].users);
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
	for (int kind = 0; kind < OBJECT_KIND_COUNT; kind++) {
		while (!list_is_empty(&context->objects[kind])) {
			struct object *object =
				container_of(context->objects[kind].previous, struct object, link);

			finish(object);
			free(object);
		}
	}
}
