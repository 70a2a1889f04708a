/* An rdma_cm_id, and all that a restarted service must be told about it. */
#pragma once

#include "control/cm.h"
#include "rdmacm/session.h"
#include "util/list.h"
#include "wire/cm.h"

enum id_stage {
	ID_IDLE,
	ID_BOUND,
	ID_LISTENING,
	ID_RESOLVING,
	ID_HAS_ADDRESS,
	ID_HAS_ROUTE,
	ID_CONNECTION, /* `state` says more */
	ID_DEAD,       /* its channel is gone, or it belongs to the parent of this process */
};

struct id {
	struct rdma_cm_id rdma;
	enum id_stage stage;
	unsigned generation;
	bool is_synchronous; /* its channel is its own, and its calls wait for their events */

	struct list on_channel;
	struct list events; /* queued */
	unsigned unacknowledged;

	struct table_node node; /* in session.ids, while the binding has an endpoint */
	struct cm_binding binding;
	int family_only; /* the option, or -1 */
	int ack_timeout; /* likewise */
	uint8_t type_of_service;

	struct list resolving; /* on the session's list while its next hop has yet to answer */
	uint64_t resolves_by, probes_at;

	struct cm_peer peer;
	uint64_t peer_token; /* how services know the program at the other end, on this host */
	struct ibv_sa_path_rec path;
	enum cm_state state;
	struct cm_message request, reply;
	uint32_t psn;
	bool is_passive;
	bool was_disconnected; /* a DREQ has gone or come */
	bool is_silent; /* it gets no events: not accepted yet, or told of a failure already */
	bool wants_to_finish; /* disconnected before the RTU came */

	struct list groups;               /* that it has joined */
	struct ibv_qp_init_attr *qp_attr; /* for rdma_get_request() */
	struct lookup *lookup;            /* of rdma_resolve_addrinfo() */
};

static inline struct id *to_id(struct rdma_cm_id *id)
{
	return container_of(id, struct id, rdma);
}

static inline bool id_is_datagram(const struct id *id)
{
	return id->rdma.qp_type == IBV_QPT_UD;
}

/* Makes an id that is on no channel yet, or returns NULL after a refusal. */
struct id *id_allocate(void *context, enum rdma_port_space space, enum ibv_qp_type type);
/* A NULL channel makes it synchronous. Returns 0 or a refusal. */
int id_create(struct id **id, struct rdma_event_channel *channel, void *context,
	      enum rdma_port_space space, enum ibv_qp_type type);
/* Lets go of its endpoint, which rejects or disconnects, and drops its queued events. */
void id_retire(struct id *id);
/* May drop the lock, to wait until its events are acknowledged. */
void id_destroy(struct id *id);

/* Takes the endpoint that the service has given it. */
void id_register(struct id *id, uint32_t endpoint);
struct id *id_find(uint32_t endpoint);
void id_attach_device(struct id *id);

#define STAGE(stage) (1u << (stage))
#define ANY_LIVE_STAGE (STAGE(ID_DEAD) - 1)

/* Returns 0 if the id is in one of these stages, or else a refusal that ends with `advice`. */
int id_require(const struct id *id, unsigned stages, const char *advice);
