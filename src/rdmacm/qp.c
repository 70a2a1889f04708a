#include "rdmacm/qp.h"

#include <fcntl.h>

#include "rdmacm/path.h"

static const struct cm_message *peer_message(const struct id *id)
{
	return id->is_passive ? &id->request : &id->reply;
}

/* The reply settles both depths. Until there is one, the request's stand. */
static uint8_t responder_resources(const struct id *id)
{
	if (!id->reply.kind)
		return id->is_passive ? id->request.initiator_depth
				      : id->request.responder_resources;
	return id->is_passive ? id->reply.responder_resources : id->reply.initiator_depth;
}

static uint8_t initiator_depth(const struct id *id)
{
	if (!id->reply.kind)
		return id->request.responder_resources;
	return id->is_passive ? id->reply.initiator_depth : id->reply.responder_resources;
}

static int describe_init(const struct id *id, struct ibv_qp_attr *attr)
{
	int index = ibv_get_pkey_index(session.context, SESSION_PORT,
				       id->rdma.route.addr.addr.ibaddr.pkey);
	int mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;

	attr->pkey_index = index < 0 ? 0 : (uint16_t)index;
	attr->port_num = SESSION_PORT;
	if (id_is_datagram(id)) {
		attr->qkey = RDMA_UDP_QKEY;
		return mask | IBV_QP_QKEY;
	}
	if (id->stage == ID_CONNECTION)
		attr->qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
	if (id->stage == ID_CONNECTION && responder_resources(id))
		attr->qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
	return mask | IBV_QP_ACCESS_FLAGS;
}

static int describe_rtr(const struct id *id, enum ibv_qp_type type, struct ibv_qp_attr *attr)
{
	const struct cm_message *peer = peer_message(id);
	int mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;

	attr->ah_attr = path_ah_attr(&id->path);
	attr->path_mtu = id->path.mtu;
	attr->dest_qp_num = peer->qp ? peer->qp : peer->xrc_qp;
	attr->rq_psn = id->psn;
	if (type != IBV_QPT_RC && type != IBV_QPT_XRC_RECV)
		return mask;
	attr->max_dest_rd_atomic = responder_resources(id);
	return mask | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
}

static int describe_rts(const struct id *id, enum ibv_qp_type type, struct ibv_qp_attr *attr)
{
	int mask = IBV_QP_STATE | IBV_QP_SQ_PSN;

	attr->sq_psn = peer_message(id)->psn;
	if (type == IBV_QPT_UC)
		return mask;
	attr->timeout = id->ack_timeout < 0 ? id->request.ack_timeout : id->ack_timeout;
	if (type == IBV_QPT_XRC_RECV)
		return mask | IBV_QP_TIMEOUT;
	attr->retry_cnt = id->request.retry_count;
	attr->rnr_retry = peer_message(id)->rnr_retry_count;
	attr->max_rd_atomic = initiator_depth(id);
	return mask | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
	       IBV_QP_MAX_QP_RD_ATOMIC;
}

static int require_device(struct rdma_cm_id *id)
{
	int error = id_require(to_id(id), ANY_LIVE_STAGE, "");

	if (!error && !id->verbs)
		return refuse(EINVAL,
			      "the id has no device yet; bind it to an address, or resolve one");
	return error;
}

/* Fills in what takes a QP of this type to attr->qp_state. */
static int describe(const struct id *id, enum ibv_qp_type type, struct ibv_qp_attr *attr, int *mask)
{
	enum ibv_qp_state state = attr->qp_state;
	bool is_over = id->state == CM_TIMEWAIT || id->state == CM_CLOSED;

	*attr = (struct ibv_qp_attr){ .qp_state = state };
	if (state == IBV_QPS_INIT || id_is_datagram(id))
		*mask = describe_init(id, attr);
	else if (state != IBV_QPS_RTR && state != IBV_QPS_RTS)
		return refuse(EINVAL, "qp_state is %d, but must be INIT, RTR or RTS", state);
	else if (!peer_message(id)->kind || is_over)
		return refuse(EINVAL, "the id has no peer: wait for its request or its response");
	else
		*mask = state == IBV_QPS_RTR ? describe_rtr(id, type, attr)
					     : describe_rts(id, type, attr);
	return 0;
}

static int init_qp_attr(struct id *id, struct ibv_qp_attr *attr, int *mask)
{
	int error = require_device(&id->rdma);

	return error ? error : describe(id, id->rdma.qp_type, attr, mask);
}

EXPORT int rdma_init_qp_attr(struct rdma_cm_id *id, struct ibv_qp_attr *qp_attr, int *qp_attr_mask)
{
	return SESSION_CALL(init_qp_attr(to_id(id), qp_attr, qp_attr_mask));
}

static int move(const struct id *id, struct ibv_qp *qp, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .qp_state = state };
	int mask, error = describe(id, qp->qp_type, &attr, &mask);

	if (id_is_datagram(id) && state != IBV_QPS_INIT)
		mask = state == IBV_QPS_RTR ? IBV_QP_STATE : IBV_QP_STATE | IBV_QP_SQ_PSN;
	return error ? error : ibv_modify_qp(qp, &attr, mask);
}

static int move_to_rts(const struct id *id, struct ibv_qp *qp)
{
	int error = 0;

	for (int state = IBV_QPS_INIT; state <= IBV_QPS_RTS && !error; state++)
		error = move(id, qp, state);
	return error;
}

int qp_connect(struct id *id)
{
	return id->rdma.qp ? move_to_rts(id, id->rdma.qp) : 0;
}

int qp_fail(struct id *id)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };

	return id->rdma.qp ? ibv_modify_qp(id->rdma.qp, &attr, IBV_QP_STATE) : 0;
}

/* An id that is given no CQ makes its own, each with a channel. */
static int make_cq(struct rdma_cm_id *id, uint32_t size, struct ibv_comp_channel **channel,
		   struct ibv_cq **cq)
{
	if (*cq || !size)
		return 0;
	*channel = ibv_create_comp_channel(id->verbs);
	*cq = *channel ? ibv_create_cq(id->verbs, (int)size, id, *channel, 0) : NULL;
	return *cq ? 0 : errno;
}

static void destroy_cq(struct ibv_comp_channel **channel, struct ibv_cq **cq)
{
	if (*cq)
		ibv_destroy_cq(*cq);
	if (*channel)
		ibv_destroy_comp_channel(*channel);
	*cq = NULL;
	*channel = NULL;
}

/* Some programs keep one CQ of their own in both places. */
static void destroy_cqs(struct rdma_cm_id *id)
{
	if (id->qp_type == IBV_QPT_XRC_RECV && id->srq)
		return;
	if (id->send_cq == id->recv_cq)
		id->send_cq = NULL;
	if (id->send_cq_channel == id->recv_cq_channel)
		id->send_cq_channel = NULL;
	destroy_cq(&id->recv_cq_channel, &id->recv_cq);
	destroy_cq(&id->send_cq_channel, &id->send_cq);
}

static int use_shared_xrcd(struct ibv_xrcd **xrcd)
{
	struct ibv_xrcd_init_attr attr = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1,
					   O_CREAT };

	if (!session.xrcd)
		session.xrcd = ibv_open_xrcd(session.context, &attr);
	*xrcd = session.xrcd;
	return *xrcd ? 0 : errno;
}

static int check_qp_attr(const struct rdma_cm_id *id, const struct ibv_qp_init_attr_ex *attr)
{
	if (id->qp)
		return refuse(EINVAL, "the id has QP %#x already", id->qp->qp_num);
	if (attr->pd->context != id->verbs)
		return refuse(EINVAL, "the PD is of another context; allocate it on id->verbs");
	if ((id->send_cq && attr->send_cq && id->send_cq != attr->send_cq) ||
	    (id->recv_cq && attr->recv_cq && id->recv_cq != attr->recv_cq))
		return refuse(EINVAL, "the id has CQs of its own; give those, or none");
	return 0;
}

static int complete_qp_attr(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *attr)
{
	int error = 0;

	if (id->qp_type == IBV_QPT_XRC_RECV &&
	    (!(attr->comp_mask & IBV_QP_INIT_ATTR_XRCD) || !attr->xrcd)) {
		attr->comp_mask |= IBV_QP_INIT_ATTR_XRCD;
		error = use_shared_xrcd(&attr->xrcd);
	}
	if (!error && !attr->recv_cq) {
		error = make_cq(id, attr->cap.max_recv_wr, &id->recv_cq_channel, &id->recv_cq);
		attr->recv_cq = id->recv_cq;
	}
	if (!error && !attr->send_cq) {
		error = make_cq(id, attr->cap.max_send_wr, &id->send_cq_channel, &id->send_cq);
		attr->send_cq = id->send_cq;
	}
	if (!attr->srq)
		attr->srq = id->srq;
	return error;
}

static int create_qp(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *attr)
{
	if (!(attr->comp_mask & IBV_QP_INIT_ATTR_PD) || !attr->pd)
		attr->pd = id->pd;
	attr->comp_mask |= IBV_QP_INIT_ATTR_PD;

	int error = require_device(id);

	if (!error)
		error = check_qp_attr(id, attr);
	if (error)
		return error;
	error = complete_qp_attr(id, attr);

	struct ibv_qp *qp = error ? NULL : ibv_create_qp_ex(id->verbs, attr);

	if (qp)
		error = id_is_datagram(to_id(id)) ? move_to_rts(to_id(id), qp)
						  : move(to_id(id), qp, IBV_QPS_INIT);
	else if (!error)
		error = errno;
	if (error) {
		if (qp)
			ibv_destroy_qp(qp);
		destroy_cqs(id);
		return error;
	}
	id->qp = qp;
	id->pd = attr->pd;
	return 0;
}

EXPORT int rdma_create_qp_ex(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *qp_init_attr)
{
	return SESSION_CALL(create_qp(id, qp_init_attr));
}

/* The extended attributes begin with the plain ones. */
EXPORT int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd,
			  struct ibv_qp_init_attr *qp_init_attr)
{
	const size_t common = offsetof(struct ibv_qp_init_attr_ex, comp_mask);
	struct ibv_qp_init_attr_ex attr = { .comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd };

	memcpy(&attr, qp_init_attr, common);

	int result = SESSION_CALL(create_qp(id, &attr));

	memcpy(qp_init_attr, &attr, common);
	return result;
}

/* Destroying waits for the QP's and the CQs' events to be acknowledged, so it holds no lock. */
EXPORT void rdma_destroy_qp(struct rdma_cm_id *id)
{
	pthread_mutex_lock(&session.lock);

	struct ibv_qp *qp = id->qp;

	id->qp = NULL;
	pthread_mutex_unlock(&session.lock);
	if (qp)
		ibv_destroy_qp(qp);
	destroy_cqs(id);
}

static int complete_xrc_attr(struct rdma_cm_id *id, struct ibv_srq_init_attr_ex *attr)
{
	int error = 0;

	if (!(attr->comp_mask & IBV_SRQ_INIT_ATTR_XRCD) || !attr->xrcd)
		error = use_shared_xrcd(&attr->xrcd);
	if (!error && (!(attr->comp_mask & IBV_SRQ_INIT_ATTR_CQ) || !attr->cq)) {
		error = make_cq(id, attr->attr.max_wr, &id->recv_cq_channel, &id->recv_cq);
		attr->cq = id->recv_cq;
	}
	attr->comp_mask |= IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
	return error;
}

static int create_srq(struct rdma_cm_id *id, struct ibv_srq_init_attr_ex *attr)
{
	int error = require_device(id);

	if (error)
		return error;
	if (!(attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE))
		return refuse(EINVAL, "comp_mask lacks IBV_SRQ_INIT_ATTR_TYPE");
	if (!(attr->comp_mask & IBV_SRQ_INIT_ATTR_PD) || !attr->pd)
		attr->pd = id->pd;
	attr->comp_mask |= IBV_SRQ_INIT_ATTR_PD;
	error = attr->srq_type == IBV_SRQT_XRC ? complete_xrc_attr(id, attr) : 0;

	struct ibv_srq *srq = error ? NULL : ibv_create_srq_ex(id->verbs, attr);

	if (!srq) {
		error = error ? error : errno;
		if (!id->qp)
			destroy_cqs(id);
		return error;
	}
	id->srq = srq;
	return 0;
}

EXPORT int rdma_create_srq_ex(struct rdma_cm_id *id, struct ibv_srq_init_attr_ex *attr)
{
	return SESSION_CALL(create_srq(id, attr));
}

EXPORT int rdma_create_srq(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_srq_init_attr *attr)
{
	struct ibv_srq_init_attr_ex extended = {
		.srq_context = attr->srq_context,
		.attr = attr->attr,
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD,
		.srq_type = id->qp_type == IBV_QPT_XRC_RECV ? IBV_SRQT_XRC : IBV_SRQT_BASIC,
		.pd = pd,
	};
	int result = SESSION_CALL(create_srq(id, &extended));

	attr->attr = extended.attr;
	return result;
}

EXPORT void rdma_destroy_srq(struct rdma_cm_id *id)
{
	if (id->srq)
		ibv_destroy_srq(id->srq);
	id->srq = NULL;
	if (!id->qp)
		destroy_cqs(id);
}
