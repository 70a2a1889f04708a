/* The synchronous short cuts. They are made of the other public calls, and hold no lock. */
#include <stdlib.h>

#include "rdmacm/channel.h"

#define RESOLVE_TIMEOUT_MS 2000

static int prepare_passive(struct rdma_cm_id *id, const struct rdma_addrinfo *info,
			   struct ibv_pd *pd, const struct ibv_qp_init_attr *attr)
{
	if (rdma_bind_addr(id, info->ai_src_addr))
		return -1;
	if (pd)
		id->pd = pd;
	if (!attr)
		return 0;

	struct ibv_qp_init_attr *copy = malloc(sizeof(*copy));

	if (!copy)
		return rdma_seterrno(refuse(ENOMEM, "rdma_create_ep: no memory for qp_init_attr"));
	*copy = *attr;
	copy->qp_type = info->ai_qp_type;
	to_id(id)->qp_attr = copy;
	return 0;
}

static int prepare_active(struct rdma_cm_id *id, const struct rdma_addrinfo *info,
			  struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	if (rdma_resolve_addr(id, info->ai_src_addr, info->ai_dst_addr, RESOLVE_TIMEOUT_MS))
		return -1;
	if (info->ai_route_len
		    ? channel_complete(id, rdma_set_option(id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH,
							   info->ai_route, info->ai_route_len))
		    : rdma_resolve_route(id, RESOLVE_TIMEOUT_MS))
		return -1;
	if (!attr)
		return 0;
	attr->qp_type = info->ai_qp_type;
	return rdma_create_qp(id, pd, attr);
}

EXPORT int rdma_create_ep(struct rdma_cm_id **id, struct rdma_addrinfo *res, struct ibv_pd *pd,
			  struct ibv_qp_init_attr *qp_init_attr)
{
	struct id *created;

	if (SESSION_CALL(id_create(&created, NULL, NULL, res->ai_port_space, res->ai_qp_type)))
		return -1;
	if (res->ai_flags & RAI_PASSIVE ? prepare_passive(&created->rdma, res, pd, qp_init_attr)
					: prepare_active(&created->rdma, res, pd, qp_init_attr)) {
		int error = errno;

		rdma_destroy_ep(&created->rdma);
		return rdma_seterrno(error);
	}
	*id = &created->rdma;
	return 0;
}

EXPORT void rdma_destroy_ep(struct rdma_cm_id *id)
{
	if (id->qp)
		rdma_destroy_qp(id);
	if (id->srq)
		rdma_destroy_srq(id);
	rdma_destroy_id(id);
}

static int check_listener(const struct id *id)
{
	if (!id->is_synchronous)
		return refuse(EINVAL, "the id has an event channel; take its requests from there");
	return id_require(id, STAGE(ID_LISTENING), "call rdma_listen first");
}

EXPORT int rdma_get_request(struct rdma_cm_id *listen, struct rdma_cm_id **id)
{
	struct ibv_qp_init_attr *template = to_id(listen)->qp_attr;

	if (channel_complete(listen, SESSION_CALL(check_listener(to_id(listen)))))
		return -1;
	if (listen->event->event != RDMA_CM_EVENT_CONNECT_REQUEST)
		return rdma_seterrno(refuse(EINVAL, "rdma_get_request: the next event is %s",
					    rdma_event_str(listen->event->event)));

	/* The new id keeps the event, so the listener need not wait for it to be acknowledged. */
	struct rdma_cm_id *child = listen->event->id;
	struct ibv_qp_init_attr attr = template ? *template : (struct ibv_qp_init_attr){ 0 };

	channel_hand_over_kept_event(to_id(listen), to_id(child));
	if (template && rdma_create_qp(child, listen->pd, &attr)) {
		int error = errno;

		rdma_destroy_id(child);
		return rdma_seterrno(error);
	}
	*id = child;
	return 0;
}
