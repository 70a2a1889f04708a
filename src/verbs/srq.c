/* Shared receive queues. */
#include "verbs/verb.h"

static struct ibv_srq *create_srq(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr)
{
	if (verb_enter(context, "ibv_create_srq"))
		return NULL;
	return verb_leave_with(context, srq_create(to_context(context), attr));
}

EXPORT struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
	struct ibv_srq_init_attr_ex attr = { .srq_context = srq_init_attr->srq_context,
					     .attr = srq_init_attr->attr,
					     .comp_mask = IBV_SRQ_INIT_ATTR_PD,
					     .pd = pd };
	struct ibv_srq *srq = create_srq(pd->context, &attr);

	srq_init_attr->attr = attr.attr;
	return srq;
}

EXPORT int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr, int srq_attr_mask)
{
	int error = verb_enter_object(&to_srq(srq)->object, __func__);

	return error ? error
		     : verb_leave(srq->context, srq_modify(to_srq(srq), srq_attr, srq_attr_mask));
}

EXPORT int ibv_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr)
{
	int error = verb_enter_object(&to_srq(srq)->object, __func__);

	if (error)
		return error;
	*srq_attr = srq_query(to_srq(srq));
	return verb_leave(srq->context, 0);
}

static int get_srq_num(struct ibv_srq *srq, uint32_t *number)
{
	if (!to_srq(srq)->xrcd)
		return verb_unsupported("ibv_get_srq_num", "numbers for any but XRC SRQs");
	*number = to_srq(srq)->by_number.key;
	return 0;
}

EXPORT int ibv_destroy_srq(struct ibv_srq *srq)
{
	return verb_destroy(&to_srq(srq)->object, __func__);
}

void srq_set_operations(struct verbs_context *verbs)
{
	verbs->create_srq_ex = create_srq;
	verbs->get_srq_num = get_srq_num;
}
