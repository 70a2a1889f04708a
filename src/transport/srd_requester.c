/*
 * The sending side of an SRD QP: it deals requests out to flows, not always in order, and lets a
 * flow go on after one of them has failed.
 *
 * Of the QP's own send queue, requests before requester.fresh have been copied to flows, and `head`
 * only counts completions, which come in any order.
 */
#include "transport/flow.h"

/* For a program that neither posts nor polls again. Shorter would let a busy CPU alter the order.
 */
#define LONGEST_HOLD (50 * MILLISECOND)

/* Starts over as a flow that the peer has never seen. */
static NOINLINE void restart(struct flow *flow)
{
	struct endpoint *endpoint = &flow->endpoint;
	struct requester *requester = &endpoint->requester;
	struct send_queue *queue = &endpoint->qp.sends;

	if (queue->head != queue->tail &&
	    request_at(&endpoint->qp, queue->head)->flags & REQUEST_FAILED)
		queue->head++;
	requester_stop(endpoint);
	requester_start(endpoint, 0);
	requester->next = requester->fresh = queue->head;
	flow_set_identity(flow, endpoint->transport->srd_identity++);
	requester_schedule(endpoint);
}

/* The peer is gone, because of device->reason. */
static COLD void give_up(struct flow *flow, enum ibv_wc_status status)
{
	struct qp *qp = &flow->endpoint.qp;

	requester_explain(qp, request_at(qp, qp->sends.head));
	flow_fail_all(flow, status);
	restart(flow);
}

static struct flow *flow_for(struct endpoint *owner, const struct request *request)
{
	const struct route *route = request_route(&owner->qp, request);
	uint32_t qkey = request_qkey(&owner->qp, request), peer = request->dest_qp & SRD_QP_MASK;
	struct flow *flow = flows_find(owner->flows, FLOW_TO_SEND, &route->dgid, peer, qkey);

	if (likely(flow))
		return flow;
	flow = flow_create(owner->flows, false, route, peer);
	if (flow) {
		flow->endpoint.qp.attr.qkey = qkey;
		restart(flow);
	}
	return flow;
}

static inline bool has_room(struct flow *flow)
{
	const struct send_queue *queue = &flow->endpoint.qp.sends;

	return likely(queue->entries && queue->tail - queue->head <= queue->mask) ||
	       flow_grow_queue(flow);
}

/* Looks for a path. Only on this host can it tell at once that there will be none. */
static COLD bool peer_is_gone(struct endpoint *endpoint)
{
	errno = 0;
	return !endpoint_reconnect(endpoint) && errno == ECONNREFUSED;
}

static inline void deal(struct endpoint *owner, uint32_t index)
{
	const struct request *request = request_at(&owner->qp, index);
	struct flow *flow = flow_for(owner, request);

	owner->requester.fresh++;
	if (unlikely(!flow || !has_room(flow))) {
		requester_explain(&owner->qp, request);
		report_shared_send(owner, request, IBV_WC_LOC_QP_OP_ERR);
		return;
	}

	struct endpoint *endpoint = &flow->endpoint;
	struct request *copy = request_at(&endpoint->qp, endpoint->qp.sends.tail++);

	memcpy(copy, request, endpoint->qp.sends.stride);
	copy->qkey = endpoint->qp.attr.qkey;
	/* A READ can fail late, and all that follows it is then repeated. Only READs can bear that.
	 */
	if (copy->opcode != IBV_WR_RDMA_READ)
		copy->flags |= IBV_SEND_FENCE;
	if (unlikely(endpoint_is_cut_off(endpoint)) && peer_is_gone(endpoint))
		give_up(flow, IBV_WC_REM_INV_RD_REQ_ERR);
	else
		requester_send(endpoint);
}

/* It depends on the seed and the request's place in the queue, and on nothing else. */
static inline bool is_overtaken(const struct transport *transport, uint32_t index)
{
	return (uint32_t)random_mix(transport->srd_seed + index) < transport->srd_overtaking;
}

static void stop_holding(struct flows *flows)
{
	list_remove(&flows->holding);
	alarm_cancel(flows->owner->transport, &flows->release);
}

FLAT_APART void srd_send(struct endpoint *owner)
{
	struct transport *transport = owner->transport;
	struct flows *flows = owner->flows;
	const struct qp *qp = &owner->qp;

	if (unlikely(list_is_linked(&flows->holding)))
		stop_holding(flows);
	while (qp->state == IBV_QPS_RTS && owner->requester.fresh != qp->sends.tail) {
		uint32_t index = owner->requester.fresh;

		if (unlikely(is_overtaken(transport, index))) {
			if (index + 1 != qp->sends.tail) {
				deal(owner, index + 1);
			} else if (index != atomic_load(&qp->reaping.sends)) {
				/* A lone request is never held: none is likely to follow. */
				list_append(&transport->holding, &flows->holding);
				alarm_set(transport, &flows->release, LONGEST_HOLD);
				return;
			}
		}
		deal(owner, index);
	}
}

void srd_release(struct flows *flows)
{
	if (!list_is_linked(&flows->holding))
		return;
	stop_holding(flows);
	deal(flows->owner, flows->owner->requester.fresh);
}

void srd_release_alarm(struct alarm *alarm)
{
	srd_release(container_of(alarm, struct flows, release));
}

NOINLINE void transport_release_all(struct transport *transport)
{
	while (!list_is_empty(&transport->holding))
		srd_release(container_of(transport->holding.next, struct flows, holding));
}

/* A repeat of the request may be on its way, and may yet find a receive. So the peer decides. */
void srd_withdraw(struct endpoint *endpoint)
{
	request_at(&endpoint->qp, endpoint->qp.sends.head)->flags |= REQUEST_WITHDRAWN;
	recovery_go_back(endpoint);
}

void srd_fail(struct endpoint *endpoint, enum ibv_wc_status status)
{
	struct requester *requester = &endpoint->requester;
	struct qp *qp = &endpoint->qp;
	struct request *request = request_at(qp, qp->sends.head);

	if (status == IBV_WC_RETRY_EXC_ERR) {
		if (!endpoint_is_cut_off(endpoint))
			device_record_reason(
				device_of(endpoint),
				"got no answer from QP %#x at %s: check that it is running, and "
				"that both hosts use --network",
				qp->attr.dest_qp_num, gid_format(&qp->route.dgid).text);
		give_up(to_flow(endpoint), IBV_WC_RESP_TIMEOUT_ERR);
		return;
	}
	if (request->flags & REQUEST_FAILED)
		return;
	if (request->flags & REQUEST_WITHDRAWN) {
		recovery_blame_rnr(endpoint);
		status = IBV_WC_RNR_RETRY_EXC_ERR;
	}
	/* The QP goes on, and programs such as libfabric use this failure as their flow control. */
	if (status != IBV_WC_RNR_RETRY_EXC_ERR || settings()->verbosity == VERBOSITY_VERBOSE)
		requester_explain(qp, request);
	report_send(endpoint, request, status == IBV_WC_REM_OP_ERR ? IBV_WC_BAD_RESP_ERR : status);
	if (qp->sends.head == requester->fresh) {
		/* It never had PSNs. */
		requester->next = requester->fresh = ++qp->sends.head;
		requester_schedule(endpoint);
		return;
	}
	/* What is left awaits a plain ACK, and completes in silence. */
	request->opcode = IBV_WR_SEND;
	request->flags = REQUEST_FAILED;
	recovery_on_resume(endpoint);
	recovery_go_back(endpoint);
}

void srd_describe_skip(struct burst *burst, const struct request *request, uint32_t packets)
{
	burst->operation = BURST_SKIP;
	burst->flags = BURST_FIRST | BURST_LAST | BURST_ACK_REQUEST;
	burst->address = 0;
	burst->rkey = request->flags & REQUEST_FAILED ? SKIP_FAILED : SKIP_WITHDRAWN;
	burst->total = packets;
}

static COLD void take_stray_nak(struct flow *flow, const struct burst *burst)
{
	struct endpoint *endpoint = &flow->endpoint;
	const struct requester *requester = &endpoint->requester;
	int32_t ahead = psn_distance(burst->psn, requester->acked);

	if (ahead < 0 || requester->acked + ahead >= requester->sent)
		return;
	if (burst->syndrome == NAK_NO_SUCH_QP) {
		device_record_reason(device_of(endpoint),
				     "went to QP %#x, which is not an SRD QP in RTR or RTS with "
				     "the Q_Key %#x",
				     endpoint->qp.attr.dest_qp_num, endpoint->qp.attr.qkey);
		give_up(flow, IBV_WC_REM_INV_RD_REQ_ERR);
	} else if (!requester->acked) {
		recovery_on_gap(endpoint); /* the first packet is lost */
	} else if (requester->acked + ahead >= flow->opening_psn) {
		restart(flow); /* the peer has swept it out, or has been reset */
	}
}

void srd_take_response(struct endpoint *owner, const struct burst *burst, const void *payload,
		       const struct route *origin)
{
	struct flow *flow = flows_find(owner->flows, FLOW_TO_CONFIRM, &origin->sgid,
				       burst->source_qp & SRD_QP_MASK, burst_identity(burst));

	if (unlikely(!flow))
		return;
	if (unlikely(!flow->endpoint.requester.acked))
		flow->opening_psn = flow->endpoint.requester.sent;
	if (unlikely(burst->syndrome == NAK_NO_SUCH_QP || burst->syndrome == NAK_NO_SUCH_FLOW) &&
	    burst->operation == BURST_ACK)
		take_stray_nak(flow, burst);
	else
		completer_receive(&flow->endpoint, burst, payload);
}
