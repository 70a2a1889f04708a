/* An endpoint's life: creation, the effect of each change of state, and its end. */
#include <stdlib.h>

#include "transport/internal.h"

static uint8_t service_of(enum ibv_qp_type type)
{
	switch (type) {
	case IBV_QPT_RC:
		return SERVICE_RC;
	case IBV_QPT_UC:
		return SERVICE_UC;
	case IBV_QPT_UD:
		return SERVICE_UD;
	case IBV_QPT_DRIVER:
		return SERVICE_SRD;
	default:
		return SERVICE_XRC;
	}
}

/* An XRC endpoint may take a receive from any SRQ. */
static uint32_t most_receive_sges(const struct ibv_qp_init_attr_ex *attr)
{
	if (attr->qp_type == IBV_QPT_XRC_RECV)
		return DEVICE_MAX_SGE;
	if (attr->srq && attr->qp_type != IBV_QPT_XRC_SEND)
		return to_srq(attr->srq)->queue.max_sge;
	return min_u64(max_u64(attr->cap.max_recv_sge, 1), DEVICE_MAX_SGE);
}

void endpoint_init(struct endpoint *endpoint, struct endpoint *owner, struct transport *transport,
		   uint8_t service)
{
	endpoint->transport = transport;
	endpoint->service = service;
	endpoint->owner = owner;
	endpoint->source_qp = endpoint->qp.number;
	endpoint->path = &transport->nowhere;
	endpoint->responder.message = NO_MESSAGE;
	endpoint->responder.held = (struct receive *)(endpoint + 1);
	list_init(&endpoint->user);
	list_init(&endpoint->doomed);
	list_init(&endpoint->requester.turn);
	list_init(&endpoint->responder.turn);
	list_init(&endpoint->responder.starved);
	alarm_init(&endpoint->requester.alarm, recovery_alarm);
	alarm_init(&endpoint->responder.patience, starvation_alarm);
}

struct endpoint *endpoint_create(struct transport *transport, struct context *context,
				 struct ibv_qp_init_attr_ex *attr, uint32_t number,
				 struct qp_record *record)
{
	struct endpoint ***block = &transport->directory[number >> DIRECTORY_BITS];

	if (!*block)
		*block = calloc(DIRECTORY_SIZE, sizeof(struct endpoint *));
	if (!*block)
		return refuse_null(ENOMEM, "out of memory for a QP");

	uint8_t service = service_of(attr->qp_type);
	size_t size = sizeof(struct endpoint) + receive_size(most_receive_sges(attr));
	struct qp *qp =
		qp_create(context, attr, size + (service == SERVICE_SRD ? flows_size() : 0));

	if (!qp)
		return NULL;

	struct endpoint *endpoint = container_of(qp, struct endpoint, qp);

	qp_set_number(qp, number, record);
	(*block)[number % DIRECTORY_SIZE] = endpoint;
	endpoint_init(endpoint, endpoint, transport, service);
	if (service == SERVICE_SRD)
		flows_init(endpoint, (char *)endpoint + size);
	return endpoint;
}

static void stop(struct endpoint *endpoint, enum ibv_qp_state state)
{
	qp_set_state(&endpoint->qp, state);
	requester_stop(endpoint);
	responder_stop(endpoint);
	list_remove(&endpoint->doomed);
	if (endpoint->flows)
		flows_close(endpoint->flows, state == IBV_QPS_ERR);
}

NOINLINE void endpoint_fail(struct endpoint *endpoint)
{
	struct qp *qp = &endpoint->qp;

	if (qp->state == IBV_QPS_ERR)
		return;
	stop(endpoint, IBV_QPS_ERR);
	flush_sends(endpoint);
	flush_receives(endpoint);
	if (qp->srq)
		qp_raise(qp, IBV_EVENT_QP_LAST_WQE_REACHED);
}

static void reset(struct endpoint *endpoint)
{
	stop(endpoint, IBV_QPS_RESET);
	endpoint_set_path(endpoint, &endpoint->transport->nowhere);
	endpoint->responder.receive = NULL;
	endpoint->responder.is_failing = endpoint->responder.has_heard = false;
	endpoint->responder.msn = endpoint->qp.record->expected_psn = 0;
	requester_start(endpoint, 0);
	qp_reset(&endpoint->qp);
}

void endpoint_finish(struct endpoint *endpoint)
{
	uint32_t number = endpoint->qp.number;

	reset(endpoint);
	list_remove(&endpoint->user);
	endpoint->transport->directory[number >> DIRECTORY_BITS][number % DIRECTORY_SIZE] = NULL;
	free(endpoint->responder.answers);
	qp_finish(&endpoint->qp);
}

static void enter(struct endpoint *endpoint, enum ibv_qp_state state, int mask)
{
	struct qp *qp = &endpoint->qp;
	bool begins_draining = state == IBV_QPS_SQD && qp->state == IBV_QPS_RTS;

	if (mask & IBV_QP_AV)
		endpoint_reconnect(endpoint);
	if (mask & IBV_QP_RQ_PSN)
		qp->record->expected_psn = qp->attr.rq_psn;
	if (mask & IBV_QP_SQ_PSN)
		requester_start(endpoint, qp->attr.sq_psn);
	if (endpoint->flows)
		srd_release(endpoint->flows);
	qp_set_state(qp, state);
	endpoint->requester.is_draining = begins_draining;
	requester_check_drained(endpoint);
	if (endpoint->flows)
		srd_send(endpoint);
	else
		requester_schedule(endpoint);
}

int endpoint_modify(struct endpoint *endpoint, const struct ibv_qp_attr *attr, int mask)
{
	struct qp *qp = &endpoint->qp;
	enum ibv_qp_state state;

	if (endpoint->requester.is_draining &&
	    (!(mask & IBV_QP_STATE) || attr->qp_state == IBV_QPS_SQD))
		return refuse(EBUSY, "QP %#x is still draining: wait for IBV_EVENT_SQ_DRAINED",
			      qp->number);

	int error = qp_modify(qp, attr, mask, &state);

	if (error)
		return error;
	if (state == IBV_QPS_RESET)
		reset(endpoint);
	else if (state == IBV_QPS_ERR)
		endpoint_fail(endpoint);
	else
		enter(endpoint, state, mask);
	qp->ibv.state = state;
	return 0;
}

void endpoint_query(struct endpoint *endpoint, struct ibv_qp_attr *attr)
{
	struct qp *qp = &endpoint->qp;

	*attr = qp->attr;
	attr->qp_state = attr->cur_qp_state = qp->ibv.state = qp->state;
	attr->cap = qp->cap;
	attr->sq_psn = endpoint->requester.fresh_psn & PSN_MASK;
	attr->rq_psn = qp->record->expected_psn;
	attr->sq_draining = endpoint->requester.is_draining;
}
