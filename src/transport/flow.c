/* The life of SRD's flows, and the bounds on their memory. */
#include "transport/flow.h"

#include <stdlib.h>

enum {
	/* A QP whose flows take more than this sweeps out the idle ones. */
	KEPT_BYTES = 1 << 20,
	/* Past this it ignores new senders, who try again. */
	MOST_BYTES = 64 << 20,
	FIRST_QUEUE_SLOTS = 4,

	/* SRD has no attributes for these: 8 tries of half a second, and RNR waits of 0.64 ms. */
	FLOW_TIMEOUT = 17,
	FLOW_RETRIES = 7,
	FLOW_RNR_TIMER = 12,
};

/* Far longer than a sender goes on repeating, so no repeat can find its flow forgotten. */
#define SWEEP_PERIOD (60 * SECOND)

static uint64_t peer_key(const union ibv_gid *gid, uint32_t qp)
{
	return table_hash(gid, sizeof(*gid)) ^ qp;
}

struct flow *flows_search(struct flows *flows, enum flow_use use, const union ibv_gid *gid,
			  uint32_t qp, uint32_t tag)
{
	for (struct table_node *node = table_find(&flows->table, peer_key(gid, qp)); node;
	     node = table_find_next(node)) {
		struct flow *flow = container_of(node, struct flow, node);

		if (flow_matches(flow, use, gid, qp, tag))
			return flows->latest[use] = flow;
	}
	return NULL;
}

static size_t flow_size(const struct flows *flows)
{
	return round_up(sizeof(struct flow) + receive_size(flows->owner->qp.receives->max_sge),
			alignof(struct flow));
}

static uint32_t queue_slots(const struct send_queue *queue)
{
	return queue->entries ? queue->mask + 1 : 0;
}

static void watch_size(struct flows *flows)
{
	if (flows->bytes > KEPT_BYTES && !alarm_is_set(&flows->sweep))
		alarm_set(flows->owner->transport, &flows->sweep, SWEEP_PERIOD);
}

/* The part of a QP that the reliable transport reads. */
static struct qp connection_for(const struct qp *owner, const struct route *route, uint32_t peer)
{
	return (struct qp){
		.object.device = owner->object.device,
		.number = owner->number,
		.domain = owner->domain,
		.type = IBV_QPT_RC,
		.state = IBV_QPS_RTS,
		.mtu_shift = owner->mtu_shift,
		.sends.stride = owner->sends.stride - sizeof(struct route),
		.receive_cq = owner->receive_cq,
		.receives = owner->receives,
		.route = *route,
		.attr = { .dest_qp_num = peer,
			  .qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
			  .max_rd_atomic = DEVICE_MAX_RD_ATOMIC,
			  .max_dest_rd_atomic = DEVICE_MAX_RD_ATOMIC,
			  .min_rnr_timer = FLOW_RNR_TIMER,
			  .timeout = FLOW_TIMEOUT,
			  .retry_cnt = FLOW_RETRIES,
			  .rnr_retry = owner->attr.rnr_retry },
	};
}

NOINLINE struct flow *flow_create(struct flows *flows, bool is_inbound, const struct route *route,
				  uint32_t qp)
{
	struct endpoint *owner = flows->owner;
	struct flow *flow = is_inbound && flows->bytes > MOST_BYTES
				    ? NULL
				    : aligned_alloc(alignof(struct flow), flow_size(flows));

	if (!flow) {
		device_record_reason(device_of(owner), "found no memory for another peer of QP %#x",
				     owner->qp.number);
		return NULL;
	}
	*flow = (struct flow){ .is_inbound = is_inbound, .swept_at = UINT64_MAX };
	flow->endpoint.qp = connection_for(&owner->qp, route, qp);
	flow->endpoint.qp.record = &flow->record;
	endpoint_init(&flow->endpoint, owner, owner->transport, SERVICE_SRD);
	table_insert(&flows->table, &flow->node, peer_key(&route->dgid, qp));
	flows->bytes += flow_size(flows);
	watch_size(flows);
	return flow;
}

void flow_set_identity(struct flow *flow, uint32_t identity)
{
	struct endpoint *endpoint = &flow->endpoint;

	flow->identity = identity & (IDENTITY_HIGH_BITS | UINT16_MAX);
	endpoint->qp.pkey = (uint16_t)identity;
	endpoint->source_qp = endpoint->qp.number | (identity & IDENTITY_HIGH_BITS);
}

bool flow_grow_queue(struct flow *flow)
{
	struct qp *qp = &flow->endpoint.qp;
	struct send_queue *queue = &qp->sends;
	struct flows *flows = flow->endpoint.owner->flows;
	size_t slots = max_u64(UINT64_C(2) * queue_slots(queue), FIRST_QUEUE_SLOTS);
	char *entries = malloc(slots * queue->stride);

	if (!entries)
		return device_fault(qp->object.device, "found no memory to wait in");
	for (uint32_t index = queue->head; index != queue->tail; index++)
		memcpy(entries + index % slots * queue->stride, request_at(qp, index),
		       queue->stride);
	flows->bytes += (slots - queue_slots(queue)) * queue->stride;
	free(queue->entries);
	queue->entries = entries;
	queue->mask = slots - 1;
	watch_size(flows);
	return true;
}

void flow_fail_all(struct flow *flow, enum ibv_wc_status status)
{
	struct qp *qp = &flow->endpoint.qp;

	for (; qp->sends.head != qp->sends.tail; qp->sends.head++)
		if (!(request_at(qp, qp->sends.head)->flags & REQUEST_FAILED))
			report_send(&flow->endpoint, request_at(qp, qp->sends.head), status);
}

static void flow_destroy(struct flows *flows, struct flow *flow)
{
	struct endpoint *endpoint = &flow->endpoint;
	struct send_queue *queue = &endpoint->qp.sends;

	requester_stop(endpoint);
	responder_stop(endpoint);
	list_remove(&endpoint->user);
	table_remove(&flows->table, &flow->node);
	memset(flows->latest, 0, sizeof(flows->latest));
	flows->bytes -= flow_size(flows) + (size_t)queue_slots(queue) * queue->stride;
	free(queue->entries);
	free(endpoint->responder.answers);
	free(flow);
}

static void sweep(struct alarm *alarm)
{
	struct flows *flows = container_of(alarm, struct flows, sweep);

	table_for_each(node, &flows->table) {
		struct flow *flow = container_of(node, struct flow, node);
		const struct endpoint *endpoint = &flow->endpoint;
		uint64_t psn = flow->is_inbound ? flow->record.expected_psn
						: endpoint->requester.fresh_psn;
		bool has_work = endpoint->qp.sends.head != endpoint->qp.sends.tail ||
				flow->record.owes || endpoint->responder.receive;

		if (psn == flow->swept_at && !has_work)
			flow_destroy(flows, flow);
		else
			flow->swept_at = psn;
	}
	watch_size(flows);
}

size_t flows_size(void)
{
	return sizeof(struct flows);
}

void flows_init(struct endpoint *owner, void *memory)
{
	struct flows *flows = owner->flows = memory;

	flows->owner = owner;
	list_init(&flows->holding);
	alarm_init(&flows->sweep, sweep);
	alarm_init(&flows->release, srd_release_alarm);
}

void flows_close(struct flows *flows, bool flushes)
{
	struct transport *transport = flows->owner->transport;
	struct inbox inbox;

	table_for_each(node, &flows->table) {
		struct flow *flow = container_of(node, struct flow, node);

		if (flushes)
			flow_fail_all(flow, IBV_WC_WR_FLUSH_ERR);
		if (flushes && flow->endpoint.responder.receive &&
		    inbox_find(&flow->endpoint, 0, &inbox))
			fail_receive(&flow->endpoint, &inbox, IBV_WC_WR_FLUSH_ERR);
		flow_destroy(flows, flow);
	}
	table_clear(&flows->table);
	list_remove(&flows->holding);
	alarm_cancel(transport, &flows->sweep);
	alarm_cancel(transport, &flows->release);
}
