/*
 * Posting receives, and what waits for them. A sender here can outrun a receiver that would keep up
 * with a card, since both compete for the same cores. So a reliable peer is told at once when its
 * RNR wait may end, and an unreliable burst may stay on the ring for a while instead of being lost.
 */
#include "transport/internal.h"

/* Longer than a busy machine keeps a runnable program off the CPU. */
#define PATIENCE (100 * MILLISECOND)

void starvation_begin(struct endpoint *endpoint, struct receive_queue *queue)
{
	list_remove(&endpoint->responder.starved);
	list_append(&queue->starved, &endpoint->responder.starved);
}

bool starvation_should_wait(struct sink *sink, const struct burst *burst)
{
	struct transport *transport = container_of(sink, struct transport, sink);
	struct endpoint *endpoint = transport_find(transport, burst->dest_qp);

	if (!endpoint || !endpoint->qp.receives ||
	    likely(receive_queue_count(endpoint->qp.receives)))
		return false;

	bool needs_receive = burst->operation == BURST_SEND ? burst->flags & BURST_FIRST
							    : burst->flags & BURST_IMMEDIATE;

	/* A queue that has never been used, or has been waited for in vain, is not about to be
	 * filled. */
	if (!needs_receive || !endpoint->qp.receives->in_use || endpoint->responder.receive ||
	    endpoint->qp.state == IBV_QPS_ERR || service_is_reliable(endpoint->service))
		return false;
	if (!alarm_is_set(&endpoint->responder.patience)) {
		starvation_begin(endpoint, endpoint->qp.receives);
		alarm_set(transport, &endpoint->responder.patience, PATIENCE);
	}
	return true;
}

void starvation_alarm(struct alarm *alarm)
{
	struct endpoint *endpoint = container_of(alarm, struct endpoint, responder.patience);

	endpoint->qp.receives->in_use = false;
	endpoint->transport->wait_ended = true;
	list_remove(&endpoint->responder.starved);
}

static NOINLINE void feed(struct endpoint *endpoint)
{
	struct responder *responder = &endpoint->responder;

	if (!service_is_reliable(endpoint->service)) {
		alarm_cancel(endpoint->transport, &responder->patience);
		endpoint->transport->wait_ended = true;
	} else if (endpoint->path->is_local && responder->has_naked && !responder->is_failing) {
		if (!responder->owes_ack)
			answers_owe_ack(endpoint, ACK_UNLIMITED);
		responder->ack_flags = BURST_RESUME;
	}
}

static int post(struct receive_queue *queue, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	int error = receive_queue_post(queue, wr, bad);

	for (uint32_t spare = receive_queue_count(queue);
	     unlikely(!list_is_empty(&queue->starved)) && spare; spare--)
		feed(container_of(list_pop(&queue->starved), struct endpoint, responder.starved));
	return error;
}

int srq_post_receives(struct srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	return post(&srq->queue, wr, bad);
}

static COLD int refuse_receives(const struct qp *qp)
{
	if (qp->srq)
		return refuse(EINVAL,
			      "QP %#x takes its receives from an SRQ: use ibv_post_srq_recv",
			      qp->number);
	if (!qp->receives)
		return refuse(EINVAL, "QP %#x is an XRC QP: post receives to an XRC SRQ",
			      qp->number);
	return refuse(EINVAL, "QP %#x is in RESET: move it to INIT before posting receives",
		      qp->number);
}

int endpoint_post_receives(struct endpoint *endpoint, struct ibv_recv_wr *wr,
			   struct ibv_recv_wr **bad)
{
	struct qp *qp = &endpoint->qp;

	if (unlikely(qp->receives != &qp->own_receives || qp->state == IBV_QPS_RESET)) {
		*bad = wr;
		return refuse_receives(qp);
	}

	int error = post(qp->receives, wr, bad);

	if (unlikely(qp->state == IBV_QPS_ERR))
		flush_receives(endpoint);
	return error;
}

void receive_queue_dismiss(struct receive_queue *queue)
{
	while (!list_is_empty(&queue->starved))
		list_pop(&queue->starved);
}
