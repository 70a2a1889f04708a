/* Every work request ends here: in success, in error, or flushed. */
#include "transport/internal.h"

/* What a ConnectX card puts in a RoCE completion's `sl`, and what UCX reads from it. */
enum {
	ROCE_V2_IPV6 = 1,
	ROCE_V2_IPV4 = 2
};

static inline struct completion *reserve(struct endpoint *endpoint, struct cq *cq)
{
	struct completion *completion = cq_reserve(cq);

	/* The QP cannot fail in the middle of whatever it is doing. */
	if (unlikely(!completion) && cq->overrun && endpoint->qp.state != IBV_QPS_ERR &&
	    !list_is_linked(&endpoint->doomed))
		list_append(&endpoint->transport->doomed, &endpoint->doomed);
	return completion;
}

static COLD uint32_t vendor_error(const struct endpoint *endpoint, enum ibv_wc_status status)
{
	const uint8_t *errors = device_of(endpoint)->model.vendor_errors;

	return errors ? errors[status] : 0;
}

static inline void report_own_send(struct endpoint *endpoint, const struct request *request,
				   enum ibv_wc_opcode opcode, enum ibv_wc_status status)
{
	struct qp *qp = &endpoint->qp;
	struct completion *completion = reserve(endpoint, qp->send_cq);

	if (unlikely(!completion)) {
		reap_sends(&qp->reaping, qp->sends.head);
		return;
	}
	*completion = (struct completion){
		.wc = { .wr_id = request->wr_id,
			.status = status,
			.opcode = opcode,
			.byte_len = request->length,
			.qp_num = qp->number },
		.reaping = &qp->reaping,
		.reaps = qp->sends.head,
		.is_send = true,
	};
	if (unlikely(status))
		completion->wc.vendor_err = vendor_error(endpoint, status);
	cq_commit(qp->send_cq, completion, false);
}

void report_shared_send(struct endpoint *owner, const struct request *request,
			enum ibv_wc_status status)
{
	enum ibv_wc_opcode opcode = opcodes[request->opcode].completes_as;

	owner->qp.record->sends = owner->qp.sends.tail - ++owner->qp.sends.head;
	counters_of(owner)->errors += status && status != IBV_WC_WR_FLUSH_ERR;
	/* EFA reports a READ as a SEND, and libfabric 1.17 understands nothing else. */
	report_own_send(owner, request, opcode == IBV_WC_RDMA_READ ? IBV_WC_SEND : opcode, status);
	requester_check_drained(owner);
}

FLAT_APART void report_send(struct endpoint *endpoint, const struct request *request,
			    enum ibv_wc_status status)
{
	if (endpoint_is_flow(endpoint))
		report_shared_send(endpoint->owner, request, status);
	else
		report_own_send(endpoint, request, opcodes[request->opcode].completes_as, status);
}

static inline void count_send(struct qp_counters *counters, const struct request *request,
			      enum ibv_wc_status status)
{
	if (unlikely(status != IBV_WC_SUCCESS)) {
		counters->errors += status != IBV_WC_WR_FLUSH_ERR;
		return;
	}
	if (unlikely(request->flags & REQUEST_FAILED))
		return;
	counters->sent_messages++;
	if (request->opcode == IBV_WR_RDMA_READ)
		counters->received_bytes += request->length;
	else
		counters->sent_bytes += request->length;
}

void complete_send(struct endpoint *endpoint, enum ibv_wc_status status)
{
	struct qp *qp = &endpoint->qp;
	struct request *request = request_at(qp, qp->sends.head++);

	if (unlikely(endpoint->transport->completing) && status == IBV_WC_SUCCESS)
		endpoint->transport->completing(endpoint, request);
	qp->record->sends = qp->sends.tail - qp->sends.head;
	count_send(counters_of(endpoint), request, status);
	if (unlikely(qp->tallies))
		tally_request(qp, request->opcode, request->length, status);
	if (request->flags & IBV_SEND_SIGNALED || status != IBV_WC_SUCCESS)
		report_send(endpoint, request, status);
}

static inline struct completion *begin_receive(struct endpoint *endpoint, const struct inbox *inbox)
{
	uint64_t wr_id = endpoint->responder.receive->wr_id;
	struct completion *completion = reserve(endpoint->owner, inbox->cq);

	endpoint->responder.receive = NULL;
	if (likely(completion))
		*completion = (struct completion){
			.wc = { .wr_id = wr_id,
				.opcode = IBV_WC_RECV,
				.qp_num = endpoint->qp.number },
			.reaping = inbox->reaping,
		};
	return completion;
}

static void describe_origin(struct endpoint *endpoint, struct ibv_wc *wc, const struct burst *burst,
			    const struct route *origin)
{
	wc->src_qp = burst->source_qp & QP_NUMBER_MASK;
	wc->slid = origin->slid;
	wc->sl = origin->sl;
	if (origin->is_global)
		wc->wc_flags |= IBV_WC_GRH;
	if (port_is_ethernet(&device_of(endpoint)->port))
		wc->sl = gid_is_ipv4(&origin->sgid) ? ROCE_V2_IPV4 : ROCE_V2_IPV6;
}

/* EFA names a sender by the number of the receiver's own handle to it, or else by its GID. */
static void describe_efa_origin(struct endpoint *endpoint, struct cq *cq,
				struct completion *completion, const union ibv_gid *gid)
{
	completion->wc.slid = peers_number(&device_of(endpoint)->peers, endpoint->qp.domain, gid);
	completion->wc.wc_flags &= ~IBV_WC_GRH;
	if (cq->extras)
		cq->extras[completion - cq->entries].source = *gid;
}

void complete_receive(struct endpoint *endpoint, const struct inbox *inbox,
		      const struct burst *burst, uint32_t length, const struct route *origin)
{
	const struct qp *qp = &endpoint->qp;
	struct completion *completion = begin_receive(endpoint, inbox);

	if (unlikely(qp->tallies))
		tally_receive(qp, length, false);
	if (unlikely(!completion))
		return;

	struct ibv_wc *wc = &completion->wc;

	wc->byte_len = length;
	wc->pkey_index = qp->attr.pkey_index;
	if (burst->operation == BURST_WRITE)
		wc->opcode = IBV_WC_RECV_RDMA_WITH_IMM;
	if (burst->flags & (BURST_IMMEDIATE | BURST_INVALIDATE)) {
		wc->wc_flags = burst->flags & BURST_IMMEDIATE ? IBV_WC_WITH_IMM : IBV_WC_WITH_INV;
		wc->imm_data = burst->immediate;
	}
	if (origin) {
		describe_origin(endpoint, wc, burst, origin);
	} else {
		wc->src_qp = qp->attr.dest_qp_num;
		wc->slid = qp->route.dlid;
		wc->sl = qp->route.sl;
	}
	if (unlikely(service_is_datagram(endpoint->service)) &&
	    model_is_efa(&device_of(endpoint)->model))
		describe_efa_origin(endpoint, inbox->cq, completion,
				    origin ? &origin->sgid : &qp->route.dgid);
	cq_commit(inbox->cq, completion, burst->flags & BURST_SOLICITED);
}

void fail_receive(struct endpoint *endpoint, const struct inbox *inbox, enum ibv_wc_status status)
{
	struct completion *completion = begin_receive(endpoint, inbox);

	if (endpoint->qp.tallies)
		tally_receive(&endpoint->qp, 0, true);
	counters_of(endpoint)->errors += status != IBV_WC_WR_FLUSH_ERR;
	if (status != IBV_WC_WR_FLUSH_ERR)
		explain("QP %#x: a receive failed: the arriving message %s", endpoint->qp.number,
			device_of(endpoint)->reason);
	if (!completion)
		return;
	completion->wc.status = status;
	completion->wc.vendor_err = vendor_error(endpoint, status);
	cq_commit(inbox->cq, completion, false);
}

NOINLINE void flush_sends(struct endpoint *endpoint)
{
	struct send_queue *queue = &endpoint->qp.sends;

	while (queue->head != queue->tail)
		complete_send(endpoint, IBV_WC_WR_FLUSH_ERR);
	endpoint->requester.next = endpoint->requester.fresh = queue->tail;
}

NOINLINE void flush_receives(struct endpoint *endpoint)
{
	struct receive_queue *own = &endpoint->qp.own_receives;
	struct inbox inbox;

	if (!inbox_find(endpoint, endpoint->responder.srq, &inbox))
		return;
	if (endpoint->responder.receive)
		fail_receive(endpoint, &inbox, IBV_WC_WR_FLUSH_ERR);
	while (receive_queue_count(own)) {
		endpoint->responder.receive = receive_queue_take(own);
		fail_receive(endpoint, &inbox, IBV_WC_WR_FLUSH_ERR);
	}
}

bool inbox_find_xrc(struct endpoint *endpoint, uint32_t number, struct inbox *inbox)
{
	struct device *device = device_of(endpoint);
	const struct xrcd *xrcd = endpoint->qp.xrcd;
	struct srq *srq = srq_find(device, number);

	if (!xrcd)
		return device_fault(device, "went to an XRC send QP, which takes no requests");
	if (!srq)
		return device_fault(device,
				    "names SRQ %#x, which the receive QP's process does not have; "
				    "another process's SRQ cannot be used",
				    number);
	if (srq->xrcd->domain != xrcd->domain)
		return device_fault(device, "names SRQ %#x, which is in another XRC domain",
				    number);
	*inbox = (struct inbox){ &srq->queue, srq->cq, &srq->reaping, srq->queue.domain };
	return true;
}
