/*
 * libefa.so.1. It checks its own arguments and leaves the rest to libibverbs. It takes no lock: of
 * an object it reads only what never changes, and of a CQ what the polling thread owns.
 */
#include <inttypes.h>

#include "device/address.h"
#include "device/cq.h"
#include "efa/abi.h"
#include "verbs/private.h"

/* The size of a structure whose last field was once this one. */
#define THROUGH(type, field) (offsetof(type, field) + sizeof((type){ 0 }.field))

static const struct model *model_of(struct ibv_context *context)
{
	return &to_context(context)->device->model;
}

/* Begins a call, unless the device is no EFA or the caller's structure is too short. */
static int enter(struct ibv_context *context, const char *name, size_t size, size_t least)
{
	int error = call_begin(name);

	if (error)
		return error;
	if (!model_is_efa(model_of(context)))
		return call_end(refuse(EOPNOTSUPP, "%s is not an EFA device: use --device efa",
				       model_of(context)->name));
	if (size < least)
		return call_end(
			refuse(EINVAL, "inlen is %zu, but must be at least %zu", size, least));
	return 0;
}

static int leave_with(void *attr, size_t size, const void *answer, size_t known)
{
	copy_out(attr, size, answer, min_u64(size, known));
	return call_end(0);
}

/* Takes the caller's structure, which begins with a comp_mask and may be older or newer. */
static int copy_in(void *to, size_t room, const void *from, size_t size)
{
	uint64_t comp_mask;

	copy_out(to, room, from, size);
	memcpy(&comp_mask, to, sizeof(comp_mask));
	if (comp_mask)
		return refuse(EINVAL, "comp_mask is %#" PRIx64 ", but must be 0", comp_mask);
	for (size_t at = room; at < size; at++)
		if (((const uint8_t *)from)[at])
			return refuse(EINVAL, "byte %zu of the attributes is unknown, and is not 0",
				      at);
	return 0;
}

EXPORT int efadv_query_device(struct ibv_context *context, struct efa_device_attr *attr,
			      uint32_t size)
{
	const struct model *model = model_of(context);
	struct efa_device_attr answer = {
		.max_sq_wr = model->attr.orig_attr.max_qp_wr,
		.max_rq_wr = model->max_recv_wr,
		.max_sq_sge = model->attr.orig_attr.max_sge,
		.max_rq_sge = model->max_recv_sge,
		.inline_buf_size = model->max_inline,
		.inline_buf_size_ex = model->max_inline,
		.device_caps =
			EFA_CAN_READ | EFA_CAN_RETRY_RNR | EFA_CAN_REPORT_SGID | EFA_CAN_WRITE,
		.max_rdma_size = model->max_rdma_size,
	};

	/* UCX and libfabric ask this of every device, so "no" is an answer and not a mistake. */
	if (!model_is_efa(model))
		return errno = EOPNOTSUPP;

	int error =
		enter(context, __func__, size, THROUGH(struct efa_device_attr, inline_buf_size));

	return error ? error : leave_with(attr, size, &answer, sizeof(answer));
}

EXPORT int efadv_query_ah(struct ibv_ah *ah, struct efa_ah_attr *attr, uint32_t size)
{
	struct efa_ah_attr answer = { .ahn = peer_number(to_ah(ah)->peer) };
	size_t known = THROUGH(struct efa_ah_attr, ahn);
	int error = enter(ah->context, __func__, size, known);

	return error ? error : leave_with(attr, size, &answer, known);
}

/* The answer says which interconnects lead to the memory, and none does. */
EXPORT int efadv_query_mr(struct ibv_mr *mr, struct efa_mr_attr *attr, uint32_t size)
{
	struct efa_mr_attr answer = { .ic_id_validity = 0 };
	int error = enter(mr->context, __func__, size, sizeof(answer));

	return error ? error : leave_with(attr, size, &answer, sizeof(answer));
}

static int check_limit(const char *field, uint32_t value, uint32_t limit)
{
	return value > limit ? refuse(EINVAL, "%s is %u, but the device's limit is %u", field,
				      value, limit)
			     : 0;
}

static int check_send_shape(const struct model *model, const struct efa_sq_depth_attr *shape)
{
	const struct ibv_device_attr *device = &model->attr.orig_attr;

	if (shape->flags)
		return refuse(EOPNOTSUPP, "flags is %#x, but none is supported", shape->flags);
	if (check_limit("max_send_sge", shape->max_send_sge, device->max_sge) ||
	    check_limit("max_rdma_sge", shape->max_rdma_sge, device->max_sge_rd) ||
	    check_limit("max_inline_data", shape->max_inline_data, model->max_inline))
		return EINVAL;
	return 0;
}

EXPORT int efadv_get_max_sq_depth(struct ibv_context *context, struct efa_sq_depth_attr *attr,
				  uint32_t size)
{
	struct efa_sq_depth_attr shape;
	int error = enter(context, __func__, size, sizeof(shape));

	if (error)
		return -error;
	error = copy_in(&shape, sizeof(shape), attr, size);
	if (!error)
		error = check_send_shape(model_of(context), &shape);
	return call_end(error) ? -error : model_of(context)->attr.orig_attr.max_qp_wr;
}

EXPORT int efadv_get_max_rq_depth(struct ibv_context *context, struct efa_rq_depth_attr *attr,
				  uint32_t size)
{
	const struct model *model = model_of(context);
	struct efa_rq_depth_attr shape;
	int error = enter(context, __func__, size, THROUGH(struct efa_rq_depth_attr, max_recv_sge));

	if (error)
		return -error;
	error = copy_in(&shape, sizeof(shape), attr, size);
	if (!error)
		error = check_limit("max_recv_sge", shape.max_recv_sge, model->max_recv_sge);
	/* On the card, each SGE takes an entry of the ring. */
	return call_end(error) ? -error
			       : (int)(model->max_recv_wr / max_u64(shape.max_recv_sge, 1));
}

static int check_qp(enum ibv_qp_type type, const struct efa_qp_init_attr *given, size_t size)
{
	struct efa_qp_init_attr attr;
	int error = copy_in(&attr, sizeof(attr), given, size);

	if (error)
		return error;
	if (type != IBV_QPT_DRIVER)
		return refuse(EINVAL, "qp_type is %d, but must be IBV_QPT_DRIVER", type);
	if (attr.reserved)
		return refuse(EINVAL, "reserved is %#x, but must be 0", attr.reserved);
	if (attr.driver_qp_type != EFA_DRIVER_TYPE_SRD)
		return refuse(EOPNOTSUPP,
			      "driver_qp_type is %u, but must be EFADV_QP_DRIVER_TYPE_SRD",
			      attr.driver_qp_type);
	if (attr.flags || attr.wr_flags & ~(uint64_t)EFA_WR_WITH_HINTS)
		return refuse(EOPNOTSUPP,
			      "flags is %#x and wr_flags %#" PRIx64
			      ", but only processing hints are supported",
			      attr.flags, attr.wr_flags);
	return 0;
}

static struct ibv_qp *create_qp(struct ibv_context *context, const char *name,
				struct ibv_qp_init_attr_ex *attr,
				const struct efa_qp_init_attr *efa_attr, size_t size)
{
	if (enter(context, name, size, THROUGH(struct efa_qp_init_attr, driver_qp_type)) ||
	    call_end(check_qp(attr->qp_type, efa_attr, size)))
		return NULL;
	return anyverbs_create_qp(context, name, attr);
}

EXPORT struct ibv_qp *efadv_create_qp_ex(struct ibv_context *context,
					 struct ibv_qp_init_attr_ex *attr,
					 struct efa_qp_init_attr *efa_attr, uint32_t size)
{
	return create_qp(context, __func__, attr, efa_attr, size);
}

EXPORT struct ibv_qp *efadv_create_driver_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr,
					     uint32_t driver_qp_type)
{
	struct ibv_qp_init_attr_ex extended = qp_init_attr_extend(pd, attr);
	struct efa_qp_init_attr efa_attr = { .driver_qp_type = driver_qp_type };
	struct ibv_qp *qp =
		create_qp(pd->context, __func__, &extended, &efa_attr, sizeof(efa_attr));

	attr->cap = extended.cap;
	return qp;
}

/* Hints tune a card's pipeline, and change no result. */
static void ignore_hints(UNUSED struct efa_qp *qp, UNUSED uint32_t hints)
{
}

EXPORT struct efa_qp *efadv_qp_from_ibv_qp_ex(UNUSED struct ibv_qp_ex *qp)
{
	static struct efa_qp operations = { .wr_set_processing_hints = ignore_hints };

	return &operations;
}

/* The card gives a GID only for a sender that has no number. */
static int read_sgid(struct efa_cq *cq, union ibv_gid *sgid)
{
	const struct cq_batch *batch = container_of(cq, struct cq_batch, vendor);
	uint32_t current = cq_batch_current(batch);

	if (batch->entries[current].slid != NO_PEER_NUMBER)
		return -ENOENT;
	*sgid = batch->extras[current].source;
	return 0;
}

/* Every completion here has taken a receive. */
static bool is_unsolicited(UNUSED struct efa_cq *cq)
{
	return false;
}

EXPORT struct efa_cq *efadv_cq_from_ibv_cq_ex(struct ibv_cq_ex *cq)
{
	struct cq_batch *batch = container_of(cq, struct cq, ex)->batch;

	_Static_assert(sizeof(struct efa_cq) <= sizeof(batch->vendor), "the view has room");
	return (struct efa_cq *)(void *)batch->vendor;
}

static int check_cq(const struct efa_cq_init_attr *given, size_t size)
{
	struct efa_cq_init_attr attr;
	int error = copy_in(&attr, sizeof(attr), given, size);

	if (!error && (attr.wc_flags & ~(uint64_t)EFA_WC_WITH_SGID || attr.flags))
		return refuse(EOPNOTSUPP,
			      "wc_flags is %#" PRIx64 " and flags %#" PRIx64
			      ", but only EFADV_WC_EX_WITH_SGID is supported",
			      attr.wc_flags, attr.flags);
	return error;
}

EXPORT struct ibv_cq_ex *efadv_create_cq(struct ibv_context *context,
					 struct ibv_cq_init_attr_ex *attr,
					 struct efa_cq_init_attr *efa_attr, uint32_t size)
{
	if (enter(context, __func__, size, THROUGH(struct efa_cq_init_attr, wc_flags)) ||
	    call_end(check_cq(efa_attr, size)))
		return NULL;

	bool has_sources = efa_attr->wc_flags & EFA_WC_WITH_SGID;
	struct ibv_cq_ex *cq =
		anyverbs_create_cq(context, __func__, attr, has_sources ? CQ_WITH_SOURCES : 0);

	if (cq)
		*efadv_cq_from_ibv_cq_ex(cq) =
			(struct efa_cq){ 0, has_sources ? read_sgid : NULL, is_unsolicited };
	return cq;
}

static int refuse_hardware(struct ibv_context *context, const char *name, const char *what)
{
	int error = enter(context, name, 0, 0);

	return error ? error
		     : call_end(refuse(EOPNOTSUPP, "the device has no %s: use the verbs", what));
}

EXPORT int efadv_query_qp_wqs(struct ibv_qp *qp, UNUSED void *sq_attr, UNUSED void *rq_attr,
			      UNUSED uint32_t size)
{
	return refuse_hardware(qp->context, __func__, "hardware rings");
}

EXPORT int efadv_query_cq(struct ibv_cq *cq, UNUSED void *attr, UNUSED uint32_t size)
{
	return refuse_hardware(cq->context, __func__, "hardware rings");
}

EXPORT void *efadv_create_comp_cntr(struct ibv_context *context, UNUSED void *attr,
				    UNUSED void *efa_attr, UNUSED uint32_t size)
{
	refuse_hardware(context, __func__, "completion counters");
	return NULL;
}
