#include "device/qp.h"

#include <stdlib.h>

#include "device/request.h"
#include "util/names.h"

static bool type_sends(enum ibv_qp_type type)
{
	return type != IBV_QPT_XRC_RECV;
}

static bool type_receives(enum ibv_qp_type type)
{
	return type != IBV_QPT_XRC_RECV && type != IBV_QPT_XRC_SEND;
}

static int check_features(const struct model *model, const struct ibv_qp_init_attr_ex *attr)
{
	uint32_t known = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD |
			 IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	unsigned type = attr->qp_type;

	if ((type > IBV_QPT_XRC_RECV && type != IBV_QPT_DRIVER) ||
	    !(model->qp_types & QP_TYPE_BIT(type)))
		return refuse(EOPNOTSUPP, "qp_type is %u (%s), which %s does not support", type,
			      qp_type_name(type), model->name);
	if (attr->comp_mask & ~known)
		return refuse(EOPNOTSUPP, "comp_mask has %#x, but TSO and RSS are not supported",
			      attr->comp_mask & ~known);
	if (attr->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS && attr->create_flags)
		return refuse(EOPNOTSUPP, "create_flags is %#x, but none is supported",
			      attr->create_flags);
	return 0;
}

static int check_cq(struct context *context, struct ibv_cq *cq, const char *name)
{
	if (!cq)
		return refuse(EINVAL, "%s is NULL: give the QP a CQ from ibv_create_cq", name);
	return object_check_context(&to_cq(cq)->object, context, name);
}

static int check_parts(struct context *context, const struct ibv_qp_init_attr_ex *attr)
{
	if (!type_sends(attr->qp_type)) {
		if (!(attr->comp_mask & IBV_QP_INIT_ATTR_XRCD) || !attr->xrcd)
			return refuse(EINVAL,
				      "an XRC receive QP needs xrcd, and its bit in comp_mask");
		return object_check_context(&to_xrcd(attr->xrcd)->object, context, "xrcd");
	}
	if (!(attr->comp_mask & IBV_QP_INIT_ATTR_PD) || !attr->pd)
		return refuse(EINVAL, "a QP needs pd, and IBV_QP_INIT_ATTR_PD in comp_mask");

	int error = object_check_context(&to_pd(attr->pd)->object, context, "pd");

	if (!error)
		error = check_cq(context, attr->send_cq, "send_cq");
	if (error || !type_receives(attr->qp_type))
		return error;
	error = check_cq(context, attr->recv_cq, "recv_cq");
	if (error || !attr->srq)
		return error;
	if (to_srq(attr->srq)->xrcd)
		return refuse(EINVAL, "srq is an XRC SRQ, which only XRC traffic can use");
	return object_check_context(&to_srq(attr->srq)->object, context, "srq");
}

static uint32_t most_receives(const struct model *model)
{
	return max_u64(model->max_recv_wr, model->attr.orig_attr.max_qp_wr);
}

static int check_capacities(const struct model *model, const struct ibv_qp_cap *cap)
{
	const struct ibv_device_attr *device = &model->attr.orig_attr;
	bool is_efa = model_is_efa(model);
	const struct {
		const char *name, *limit_name;
		uint32_t value, limit;
	} fields[] = {
		{ "max_send_wr", "max_qp_wr", cap->max_send_wr, device->max_qp_wr },
		{ "max_recv_wr", is_efa ? "max_rq_wr" : "max_qp_wr", cap->max_recv_wr,
		  most_receives(model) },
		{ "max_send_sge", "max_sge", cap->max_send_sge, device->max_sge },
		{ "max_recv_sge", is_efa ? "max_rq_sge" : "max_sge", cap->max_recv_sge,
		  max_u64(model->max_recv_sge, device->max_sge) },
		{ "max_inline_data", "limit", cap->max_inline_data, model->max_inline },
	};

	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		if (fields[i].value > fields[i].limit)
			return refuse(EINVAL, "cap.%s is %u, but the device's %s is %u",
				      fields[i].name, fields[i].value, fields[i].limit_name,
				      fields[i].limit);
	return 0;
}

/* Like a card, a queue holds a power of two of requests, each with room for an SGE. */
static uint32_t round_depth(uint32_t depth, uint32_t limit)
{
	return depth ? min_u64(next_power_of_two(depth), limit) : 0;
}

static int make_queues(struct qp *qp, const struct ibv_qp_init_attr_ex *attr)
{
	const struct model *model = &qp->object.device->model;
	struct ibv_qp_cap *cap = &qp->cap;
	bool has_receives = type_receives(qp->type) && !attr->srq;

	if (!type_sends(qp->type))
		return 0;
	*cap = attr->cap;
	if (!has_receives)
		cap->max_recv_wr = cap->max_recv_sge = 0;

	int error = check_capacities(model, cap);

	if (error)
		return error;
	cap->max_send_wr = round_depth(cap->max_send_wr, model->attr.orig_attr.max_qp_wr);
	cap->max_send_sge = max_u64(cap->max_send_sge, 1);
	error = send_queue_init(qp, attr);
	if (error || !has_receives)
		return error;
	cap->max_recv_wr = round_depth(cap->max_recv_wr, most_receives(model));
	cap->max_recv_sge = max_u64(cap->max_recv_sge, 1);
	qp->receives = &qp->own_receives;
	return receive_queue_init(qp->receives, cap->max_recv_wr, cap->max_recv_sge,
				  to_pd(attr->pd));
}

static void count_uses(struct qp *qp, int change)
{
	struct object *parts[] = { (struct object *)qp->pd, (struct object *)qp->xrcd,
				   (struct object *)qp->send_cq, (struct object *)qp->receive_cq,
				   (struct object *)qp->srq };

	for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
		if (parts[i])
			parts[i]->users += change;
}

static void take_parts(struct qp *qp, const struct ibv_qp_init_attr_ex *attr)
{
	if (type_sends(qp->type)) {
		qp->pd = to_pd(qp->ibv.pd = attr->pd);
		qp->send_cq = to_cq(qp->ibv.send_cq = attr->send_cq);
		qp->domain = qp->pd->domain;
	} else {
		qp->xrcd = to_xrcd(attr->xrcd);
	}
	if (type_receives(qp->type))
		qp->receive_cq = to_cq(qp->ibv.recv_cq = attr->recv_cq);
	if (type_receives(qp->type) && attr->srq) {
		qp->srq = to_srq(qp->ibv.srq = attr->srq);
		qp->receives = &qp->srq->queue;
	}
	count_uses(qp, 1);
}

static void free_queues(struct qp *qp)
{
	storage_free(qp->sends.entries);
	receive_queue_finish(&qp->own_receives);
}

struct qp *qp_create(struct context *context, struct ibv_qp_init_attr_ex *attr, size_t size)
{
	if (check_features(&context->device->model, attr) || check_parts(context, attr))
		return NULL;

	struct qp *qp = object_create(context, OBJECT_QP, size);

	if (!qp)
		return NULL;
	qp->type = attr->qp_type;
	list_init(&qp->handles);
	if (make_queues(qp, attr)) {
		free_queues(qp);
		return object_abandon(&qp->object);
	}
	take_parts(qp, attr);
	attr->cap = qp->cap;
	qp->ibv.context = &context->verbs.context;
	qp->ibv.qp_context = attr->qp_context;
	qp->ibv.handle = qp->object.handle;
	qp->ibv.qp_type = qp->type;
	return qp;
}

static uint32_t handle_of(const void *object)
{
	return object ? ((const struct object *)object)->handle : 0;
}

void qp_set_number(struct qp *qp, uint32_t number, struct qp_record *record)
{
	/* Fault rules go by this, and they outlive the device. */
	static uint32_t serial;

	qp->number = qp->ibv.qp_num = number;
	qp->record = record;
	*record = (struct qp_record){ .number = number,
				      .domain = qp->domain,
				      .type = qp->type,
				      .serial = ++serial,
				      .max_sends = qp->cap.max_send_wr,
				      .max_receives = qp->cap.max_recv_wr,
				      .send_cq = handle_of(qp->send_cq),
				      .receive_cq = handle_of(qp->receive_cq),
				      .srq = handle_of(qp->srq) };
	qp->own_receives.shown = &record->receives;
}

void qp_set_state(struct qp *qp, enum ibv_qp_state state)
{
	qp->state = state;
	qp->record->state = state;
	qp->object.device->revoked = true;
}

void qp_reset(struct qp *qp)
{
	if (qp->send_cq)
		cq_purge(qp->send_cq, &qp->reaping, qp->number);
	if (qp->receive_cq)
		cq_purge(qp->receive_cq, &qp->reaping, qp->number);
	qp->sends.head = qp->sends.tail;
	atomic_store_explicit(&qp->reaping.sends, qp->sends.tail, memory_order_release);
	qp->own_receives.head = qp->own_receives.tail;
	qp->own_receives.in_use = false;
	qp->record->sends = qp->record->receives = qp->record->dest_qp = 0;
	qp->attr = (struct ibv_qp_attr){ 0 };
	qp->route = (struct route){ 0 };
}

void qp_finish(struct qp *qp)
{
	if (qp->record) {
		qp->record->number = 0;
		counters_add(&qp->object.device->board->retired, &qp->record->counters);
	}
	count_uses(qp, -1);
	tally_detach_all(qp);
	free_queues(qp);
}

static void raise_on(struct qp *qp, enum ibv_event_type type)
{
	event_raise(&qp->object, (struct ibv_async_event){ { .qp = &qp->ibv }, type });
}

void qp_raise(struct qp *qp, enum ibv_event_type type)
{
	if (list_is_empty(&qp->handles))
		raise_on(qp, type);
	list_for_each(struct qp, handle, &qp->handles, handles)
		raise_on(handle, type);
}
