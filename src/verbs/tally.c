/* Completion counters. */
#include "device/tally.h"

#include "verbs/compat.h"
#include "verbs/private.h"
#include "verbs/verb.h"

static struct tally *to_tally(struct ibv_comp_cntr *counter)
{
	return container_of(counter, struct tally, ibv);
}

EXPORT int _ibv_query_comp_cntr_caps(struct ibv_context *context, struct ibv_comp_cntr_caps *caps,
				     size_t caps_size)
{
	int error = verb_enter(context, "ibv_query_comp_cntr_caps");

	if (error)
		return error;

	const struct device *device = to_context(context)->device;
	struct counter_limits limits = { UINT64_MAX, device->model.attr.orig_attr.max_cq,
					 TALLY_KINDS };

	error = tally_check_device(device);
	if (!error)
		copy_out(caps, caps_size, &limits, sizeof(limits));
	return verb_leave(context, error);
}

EXPORT struct ibv_comp_cntr *ibv_create_comp_cntr(struct ibv_context *context,
						  struct ibv_comp_cntr_init_attr *cc_attr)
{
	const struct counter_request *wanted = (const struct counter_request *)cc_attr;
	struct tally *tally = NULL;

	if (verb_enter(context, __func__))
		return NULL;
	if (wanted->comp_mask || wanted->flags || wanted->counts_bytes > 1)
		explain_refusal(EINVAL,
				"comp_mask and flags must be 0, and type IBV_COMP_CNTR_TYPE_*");
	else
		tally = tally_create(to_context(context), wanted->counts_bytes);
	return verb_leave_with(context, tally ? &tally->ibv : NULL);
}

EXPORT int ibv_destroy_comp_cntr(struct ibv_comp_cntr *comp_cntr)
{
	return verb_destroy(&to_tally(comp_cntr)->object, __func__);
}

EXPORT int ibv_qp_attach_comp_cntr(struct ibv_qp *qp, struct ibv_comp_cntr *comp_cntr,
				   struct ibv_qp_attach_comp_cntr_attr *attr)
{
	const struct counter_attachment *wanted = (const struct counter_attachment *)attr;
	int error = verb_enter_object(&to_qp(qp)->object, __func__);

	if (error)
		return error;
	if (wanted->comp_mask)
		error = refuse(EINVAL, "comp_mask is %#x, but must be 0", wanted->comp_mask);
	else
		error = tally_attach(to_tally(comp_cntr), to_qp(qp), wanted->op_mask);
	return verb_leave(qp->context, error);
}

static int change(struct ibv_comp_cntr *counter, enum tally_column column, bool adds,
		  uint64_t value)
{
	struct tally *tally = to_tally(counter);
	int error = verb_check_object(&tally->object);

	if (error)
		return error;
	engine_lock(engine_of(&tally->object));
	tally->values[column] = value + (adds ? tally->values[column] : 0);
	engine_unlock(engine_of(&tally->object));
	return 0;
}

/* Programs spin on a counter as they do on a CQ, so reading one runs the transport too. */
static int look(struct ibv_comp_cntr *counter, enum tally_column column, uint64_t *value)
{
	struct tally *tally = to_tally(counter);
	struct engine *engine = engine_of(&tally->object);
	int error = verb_check_object(&tally->object);

	if (error)
		return error;
	engine_lock(engine);
	engine_progress(engine);
	*value = tally->values[column];
	engine_unlock(engine);
	return 0;
}

EXPORT int ibv_set_comp_cntr(struct ibv_comp_cntr *comp_cntr, uint64_t value)
{
	return change(comp_cntr, TALLY_SUCCESSES, false, value);
}

EXPORT int ibv_set_err_comp_cntr(struct ibv_comp_cntr *comp_cntr, uint64_t value)
{
	return change(comp_cntr, TALLY_ERRORS, false, value);
}

EXPORT int ibv_inc_comp_cntr(struct ibv_comp_cntr *comp_cntr, uint64_t amount)
{
	return change(comp_cntr, TALLY_SUCCESSES, true, amount);
}

EXPORT int ibv_inc_err_comp_cntr(struct ibv_comp_cntr *comp_cntr, uint64_t amount)
{
	return change(comp_cntr, TALLY_ERRORS, true, amount);
}

EXPORT int ibv_read_comp_cntr(struct ibv_comp_cntr *comp_cntr, uint64_t *value)
{
	return look(comp_cntr, TALLY_SUCCESSES, value);
}

EXPORT int ibv_read_err_comp_cntr(struct ibv_comp_cntr *comp_cntr, uint64_t *value)
{
	return look(comp_cntr, TALLY_ERRORS, value);
}
