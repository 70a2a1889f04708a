/* Making, changing and destroying queue pairs. */
#include "engine/xrc.h"
#include "verbs/private.h"
#include "verbs/verb.h"

EXPORT struct ibv_qp *anyverbs_create_qp(struct ibv_context *context, const char *name,
					 struct ibv_qp_init_attr_ex *attr)
{
	if (verb_enter(context, name))
		return NULL;

	struct ibv_qp *qp = engine_create_qp(to_context(context), attr);

	if (qp && to_qp(qp)->sends.is_extended)
		builder_set_operations(&to_qp(qp)->ex);
	return verb_leave_with(context, qp);
}

static struct ibv_qp *create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	if (attr->qp_type != IBV_QPT_DRIVER)
		return anyverbs_create_qp(context, "ibv_create_qp", attr);
	verb_unsupported("ibv_create_qp",
			 "IBV_QPT_DRIVER here: SRD needs efadv_create_qp_ex, and --device efa");
	return NULL;
}

EXPORT struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	struct ibv_qp_init_attr_ex attr = qp_init_attr_extend(pd, qp_init_attr);
	struct ibv_qp *qp = create_qp(pd->context, &attr);

	qp_init_attr->cap = attr.cap;
	return qp;
}

static struct ibv_qp *open_qp(struct ibv_context *context, struct ibv_qp_open_attr *attr)
{
	if (verb_enter(context, "ibv_open_qp"))
		return NULL;
	return verb_leave_with(context, xrc_open_qp(to_context(context), attr));
}

EXPORT struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
	if (!to_qp(qp)->sends.is_extended)
		return refuse_null(EOPNOTSUPP,
				   "QP %#x was made without IBV_QP_INIT_ATTR_SEND_OPS_FLAGS",
				   qp->qp_num);
	return &to_qp(qp)->ex;
}

static void use_path_sl(struct qp *qp, struct ibv_qp_attr *attr, int mask, uint64_t asked)
{
	const struct model *model = &qp->object.device->model;
	uint16_t index = mask & IBV_QP_PKEY_INDEX ? attr->pkey_index : qp->attr.pkey_index;

	if (index < model->port.pkey_tbl_len)
		engine_use_path_sl(engine_of(&qp->object), &attr->ah_attr, model->pkeys[index],
				   asked);
}

EXPORT int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	uint64_t asked = attr_mask & IBV_QP_AV && settings()->path_sl ? clock_now() : 0;
	struct ibv_qp_attr copy;
	int error = verb_enter_object(&to_qp(qp)->object, __func__);

	if (error)
		return error;
	if (asked) {
		/* Older programs have no room for the last member. */
		attr = memcpy(&copy, attr,
			      attr_mask & IBV_QP_RATE_LIMIT
				      ? sizeof(copy)
				      : offsetof(struct ibv_qp_attr, rate_limit));
		use_path_sl(to_qp(qp), attr, attr_mask, asked);
	}
	/* A disconnection may follow, and must not overtake the last ACK. */
	engine_hurry(engine_of(&to_qp(qp)->object));
	error = endpoint_modify(xrc_resolve(qp), attr, attr_mask);
	qp->state = xrc_resolve(qp)->qp.ibv.state;
	return verb_leave(qp->context, error);
}

EXPORT int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, UNUSED int attr_mask,
			struct ibv_qp_init_attr *init_attr)
{
	int error = verb_enter_object(&to_qp(qp)->object, __func__);

	if (error)
		return error;
	endpoint_query(xrc_resolve(qp), attr);
	qp->state = attr->qp_state;
	*init_attr = (struct ibv_qp_init_attr){ .qp_context = qp->qp_context,
						.send_cq = qp->send_cq,
						.recv_cq = qp->recv_cq,
						.srq = qp->srq,
						.cap = attr->cap,
						.qp_type = qp->qp_type,
						.sq_sig_all = to_qp(qp)->sends.signals_all };
	return verb_leave(qp->context, 0);
}

/* Only a message's last 8 bytes are ordered after the rest, which is less than this call means. */
EXPORT int ibv_query_qp_data_in_order(UNUSED struct ibv_qp *qp, UNUSED enum ibv_wr_opcode op,
				      UNUSED uint32_t flags)
{
	return 0;
}

EXPORT int ibv_destroy_qp(struct ibv_qp *qp)
{
	return verb_destroy(&to_qp(qp)->object, __func__);
}

void qp_set_operations(struct verbs_context *verbs)
{
	verbs->create_qp_ex = create_qp;
	verbs->open_qp = open_qp;
}
