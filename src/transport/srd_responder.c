/*
 * The receiving side of an SRD QP: it finds each burst's flow. A flow that has refused a request
 * for good takes nothing more until the sender, having failed that request, skips it.
 */
#include "transport/flow.h"

/* Longer than a sender goes on trying. */
#define MESSAGE_PATIENCE (10 * SECOND)

static struct route way_back(const struct route *origin)
{
	return (struct route){ .sgid = origin->dgid, .dgid = origin->sgid, .is_global = true };
}

/* Nothing remembers that this is owed. If there is no room, a repeat of the request gets it. */
static COLD void turn_away(struct transport *transport, const struct burst *request,
			   const struct route *origin, uint8_t syndrome)
{
	struct route route = way_back(origin);
	struct burst nak = { .operation = BURST_ACK,
			     .flags = BURST_FIRST | BURST_LAST,
			     .service = SERVICE_SRD,
			     .pkey = request->pkey,
			     .dest_qp = request->source_qp & SRD_QP_MASK,
			     .psn = request->psn,
			     .source_qp = (request->dest_qp & SRD_QP_MASK) |
					  (request->source_qp & IDENTITY_HIGH_BITS),
			     .syndrome = syndrome };
	struct path *path = transport->find_path(transport, &route, nak.dest_qp);

	if (path)
		path->ops->send(path, &route, &nak, NULL);
}

/* A SEND will never end, so its receive goes back to the front of the queue, for any sender. */
static void return_receive(struct endpoint *endpoint)
{
	struct receive *receive = endpoint->responder.receive;
	struct inbox inbox;

	if (!receive || !inbox_find(endpoint, 0, &inbox))
		return;
	if (receive_queue_count(inbox.queue) == inbox.queue->capacity) {
		device_record_reason(device_of(endpoint), "was abandoned by its sender");
		fail_receive(endpoint, &inbox, IBV_WC_REM_ABORT_ERR);
		return;
	}
	memcpy(receive_at(inbox.queue, --inbox.queue->head), receive,
	       receive_size(receive->sge_count));
	*inbox.queue->shown = receive_queue_count(inbox.queue);
	endpoint->responder.receive = NULL;
}

static void watch_message(struct flow *flow)
{
	flow->watched_psn = flow->record.expected_psn;
	alarm_set(flow->endpoint.transport, &flow->endpoint.responder.patience, MESSAGE_PATIENCE);
}

static void on_patience(struct alarm *alarm)
{
	struct endpoint *endpoint = container_of(alarm, struct endpoint, responder.patience);
	struct flow *flow = to_flow(endpoint);

	if (!endpoint->responder.receive)
		return;
	if (flow->watched_psn != flow->record.expected_psn) {
		watch_message(flow);
		return;
	}
	return_receive(endpoint);
	device_record_reason(device_of(endpoint), "stopped halfway");
	responder_fail(endpoint, NAK_REMOTE_OPERATION, false);
}

static COLD struct flow *open_flow(struct endpoint *owner, const struct burst *burst,
				   const struct route *origin)
{
	struct route route = way_back(origin);

	if (burst->psn & PSN_MASK) {
		turn_away(owner->transport, burst, origin, NAK_NO_SUCH_FLOW);
		return NULL;
	}

	struct flow *flow = flow_create(owner->flows, true, &route, burst->source_qp & SRD_QP_MASK);

	if (!flow) {
		responder_drop(owner);
		return NULL;
	}
	flow_set_identity(flow, burst_identity(burst));
	alarm_init(&flow->endpoint.responder.patience, on_patience);
	return flow;
}

static void acknowledge_again(struct endpoint *endpoint)
{
	const struct responder *responder = &endpoint->responder;

	answers_owe_ack(endpoint, responder->is_failing ? responder->syndrome : ACK_UNLIMITED);
}

static COLD void take_skip(struct endpoint *endpoint, const struct burst *burst)
{
	struct responder *responder = &endpoint->responder;
	uint32_t *expected = &endpoint->qp.record->expected_psn;
	uint32_t end = (burst->psn + burst->total) & PSN_MASK;

	if (psn_distance(end, *expected) <= 0) {
		acknowledge_again(endpoint);
	} else if (burst->rkey == SKIP_WITHDRAWN) {
		device_record_reason(device_of(endpoint), "was withdrawn");
		responder_fail(endpoint, NAK_REMOTE_OPERATION, false);
	} else {
		return_receive(endpoint);
		*expected = end;
		responder->message = NO_MESSAGE;
		responder->is_failing = responder->has_naked = false;
		answers_owe_ack(endpoint, ACK_UNLIMITED);
	}
}

/* The NAK may have been lost, and so may the responses before it. */
static COLD void take_while_failing(struct endpoint *endpoint, const struct burst *burst)
{
	if (burst->operation == BURST_READ &&
	    psn_distance(burst->psn, endpoint->qp.record->expected_psn) < 0)
		answers_repeat(endpoint, burst);
	acknowledge_again(endpoint);
}

static inline void take_request(struct endpoint *owner, const struct burst *burst,
				const void *payload, const struct route *origin)
{
	struct flow *flow = flows_find(owner->flows, FLOW_TO_RECEIVE, &origin->sgid,
				       burst->source_qp & SRD_QP_MASK, burst_identity(burst));

	if (unlikely(!flow) && !(flow = open_flow(owner, burst, origin)))
		return;

	struct endpoint *endpoint = &flow->endpoint;

	/* A sender that is waiting for a receive makes no progress, but is not idle. */
	flow->swept_at = UINT64_MAX;
	if (unlikely(endpoint_is_cut_off(endpoint)))
		endpoint_reconnect(endpoint);
	if (unlikely(burst->operation == BURST_SKIP))
		take_skip(endpoint, burst);
	else if (unlikely(endpoint->responder.is_failing))
		take_while_failing(endpoint, burst);
	else
		responder_receive(endpoint, burst, payload);
	if (unlikely(endpoint->responder.receive) && !alarm_is_set(&endpoint->responder.patience))
		watch_message(flow);
}

FLAT_APART void srd_receive(struct transport *transport, struct endpoint *owner,
			    const struct burst *burst, const void *payload,
			    const struct route *origin)
{
	bool is_open = owner && owner->flows && owner->qp.state >= IBV_QPS_RTR &&
		       owner->qp.state != IBV_QPS_ERR;

	if (unlikely(!origin || !model_is_efa(&transport->device->model) ||
		     burst->flags & BURST_INVALIDATE))
		return;
	if (burst_is_response(burst)) {
		if (likely(is_open))
			srd_take_response(owner, burst, payload, origin);
	} else if (likely(is_open && burst->qkey == owner->qp.attr.qkey)) {
		take_request(owner, burst, payload, origin);
	} else {
		transport->device->port.attr.qkey_viol_cntr += is_open;
		turn_away(transport, burst, origin, NAK_NO_SUCH_QP);
	}
}
