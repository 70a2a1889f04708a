/*
 * SRD's flows. An SRD QP sends nothing itself. Each pair of QPs has, for each direction, a flow at
 * either end: a hidden endpoint that is made on first use, and that runs the requester or the
 * responder exactly as an RC QP does. Its completions go to the QP that owns it.
 *
 * There is no handshake. The sender picks a flow's identity, every packet carries it, and every
 * flow starts at PSN 0. A request that fails keeps its PSNs, and a skip takes its place, so the
 * flow and the QP both go on.
 */
#pragma once

#include "transport/internal.h"

/* SRD has no atomics. A skip borrows this opcode for its RETH: `total` PSNs are given up. */
#define BURST_SKIP BURST_ATOMIC_WRITE

/* A skip's `rkey`. */
enum {
	SKIP_FAILED,    /* go on after it */
	SKIP_WITHDRAWN, /* refuse it for good, unless it has been accepted */
};

/* The answers to a request that belongs to no flow. */
enum {
	NAK_NO_SUCH_QP = SYNDROME_NAK | 4,
	NAK_NO_SUCH_FLOW = SYNDROME_NAK | 5,
};

/* How a flow is looked up. Each way has its own `tag`. */
enum flow_use {
	FLOW_TO_SEND,    /* outbound, by Q_Key */
	FLOW_TO_CONFIRM, /* outbound, by identity */
	FLOW_TO_RECEIVE, /* inbound, by identity */
	FLOW_USE_COUNT,
};

struct flow {
	struct qp_record record; /* on no board */
	struct table_node node;  /* by peer */
	bool is_inbound;
	uint32_t identity;
	uint32_t watched_psn; /* where it was when it last began to wait for the rest of a SEND */
	uint64_t swept_at;    /* its PSN at the latest sweep */
	uint64_t opening_psn; /* those before it were sent before the peer had the flow */
	struct endpoint endpoint; /* last: room for a receive follows */
};

struct flows {
	struct endpoint *owner;
	struct table table;
	struct flow *latest[FLOW_USE_COUNT];
	size_t bytes;
	struct alarm sweep;

	/* The newest request may be held back, for the next one to overtake. */
	struct list holding; /* on the transport's list */
	struct alarm release;
};

static inline struct flow *to_flow(struct endpoint *endpoint)
{
	return container_of(endpoint, struct flow, endpoint);
}

/* An identity has 24 bits: in the P_Key's place, and above the 16 bits of a QP number. */
enum {
	SRD_QP_MASK = 0xffff,
	IDENTITY_HIGH_BITS = 0xff0000
};

static inline uint32_t burst_identity(const struct burst *burst)
{
	return burst->pkey | (burst->source_qp & IDENTITY_HIGH_BITS);
}

static inline bool flow_matches(const struct flow *flow, enum flow_use use,
				const union ibv_gid *gid, uint32_t qp, uint32_t tag)
{
	const struct qp *end = &flow->endpoint.qp;

	return (use == FLOW_TO_SEND ? end->attr.qkey : flow->identity) == tag &&
	       end->attr.dest_qp_num == qp && gid_equal(&end->route.dgid, gid) &&
	       flow->is_inbound == (use == FLOW_TO_RECEIVE);
}

struct flow *flows_search(struct flows *flows, enum flow_use use, const union ibv_gid *gid,
			  uint32_t qp, uint32_t tag);

static inline struct flow *flows_find(struct flows *flows, enum flow_use use,
				      const union ibv_gid *gid, uint32_t qp, uint32_t tag)
{
	struct flow *flow = flows->latest[use];

	return likely(flow && flow_matches(flow, use, gid, qp, tag))
		       ? flow
		       : flows_search(flows, use, gid, qp, tag);
}

/* Each of these two returns NULL or false, with device->reason set, for want of memory. */
struct flow *flow_create(struct flows *flows, bool is_inbound, const struct route *route,
			 uint32_t qp);
bool flow_grow_queue(struct flow *flow);
void flow_set_identity(struct flow *flow, uint32_t identity);

/* Completes all of an outbound flow's requests. */
void flow_fail_all(struct flow *flow, enum ibv_wc_status status);

/* srd_requester.c */

void srd_release_alarm(struct alarm *alarm);
void srd_take_response(struct endpoint *owner, const struct burst *burst, const void *payload,
		       const struct route *origin);
