/* Typed work requests and fast registration, from <infiniband/verbs_ext.h>. */
#include "util/names.h"
#include "verbs/extension.h"
#include "verbs/verb.h"

/* Which structure each opcode comes in, on a connected QP. The rest come in none. */
static const uint8_t kinds[UINT8_MAX + 1] = {
	[IBV_WR_RDMA_WRITE] = IBV_WR_KIND_RDMA,
	[IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_WR_KIND_RDMA,
	[IBV_WR_RDMA_READ] = IBV_WR_KIND_RDMA,
	[IBV_WR_ATOMIC_WRITE] = IBV_WR_KIND_RDMA,
	[IBV_WR_ATOMIC_CMP_AND_SWP] = IBV_WR_KIND_ATOMIC,
	[IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_WR_KIND_ATOMIC,
	[IBV_WR_REG_MR] = IBV_WR_KIND_REG,
};

static const char *const kind_names[] = {
	[IBV_WR_KIND_PLAIN] = "IBV_WR_KIND_PLAIN",   [IBV_WR_KIND_RDMA] = "IBV_WR_KIND_RDMA",
	[IBV_WR_KIND_ATOMIC] = "IBV_WR_KIND_ATOMIC", [IBV_WR_KIND_UD] = "IBV_WR_KIND_UD",
	[IBV_WR_KIND_REG] = "IBV_WR_KIND_REG",
};

static inline int check_kind(const struct qp *qp, const struct ibv_typed_wr *wr)
{
	unsigned wanted = qp_is_datagram(qp) ? IBV_WR_KIND_UD : kinds[wr->opcode];

	if (unlikely(wr->opcode == IBV_WR_BIND_MW || wr->opcode == OPCODE_REGISTER))
		return refuse(EINVAL, "QP %#x: opcode %u has no typed form", qp->number,
			      wr->opcode);
	if (unlikely(wr->kind != wanted))
		return refuse(EINVAL, "QP %#x: kind is %u, but opcode %u on a %s QP needs %s",
			      qp->number, wr->kind, wr->opcode, qp_type_name(qp->type),
			      kind_names[wanted]);
	return 0;
}

static inline int fill(struct qp *qp, uint32_t index, const struct ibv_typed_wr *wr)
{
	const struct ibv_rdma_wr *rdma = ibv_to_rdma_wr(wr);
	const struct ibv_atomic_wr *atomic = ibv_to_atomic_wr(wr);
	const struct ibv_ud_wr *ud = ibv_to_ud_wr(wr);
	const struct ibv_reg_wr *reg = ibv_to_reg_wr(wr);
	struct request *request = request_at(qp, index);
	unsigned opcode = wr->opcode == IBV_WR_REG_MR ? OPCODE_REGISTER : wr->opcode;
	int error = request_begin(qp, index, opcode, wr->wr_id, wr->send_flags);

	if (unlikely(error || (error = check_kind(qp, wr))))
		return error;
	if (reg)
		return fast_prepare(&request->registration, reg->mr, reg->key, reg->access);
	request->immediate = wr->imm_data;
	request->srq = wr->remote_srqn;
	if (opcode == IBV_WR_LOCAL_INV)
		return 0;
	if (rdma)
		request_set_remote(request, rdma->rkey, rdma->remote_addr);
	else if (atomic && opcode == IBV_WR_ATOMIC_CMP_AND_SWP)
		request_set_atomic(request, atomic->rkey, atomic->remote_addr, atomic->swap,
				   atomic->compare_add);
	else if (atomic)
		request_set_atomic(request, atomic->rkey, atomic->remote_addr, atomic->compare_add,
				   0);
	else
		request_set_remote(request, 0, 0);
	if (ud)
		error = request_address_send(qp, request, ud->ah, ud->remote_qpn, ud->remote_qkey);
	return unlikely(error)
		       ? error
		       : request_set_data(qp, request, wr->sg_list, wr->num_sge, wr->send_flags);
}

int typed_post_send(struct ibv_qp *ibv, const struct ibv_typed_wr *wr,
		    const struct ibv_typed_wr **bad)
{
	struct endpoint *endpoint = to_endpoint(ibv);
	struct qp *qp = &endpoint->qp;
	uint32_t count = 0;
	int error = verb_begin_posting(qp);

	if (likely(!error)) {
		for (; wr && likely(!(error = fill(qp, qp->sends.tail + count, wr))); wr = wr->next)
			count++;
		verb_end_posting(endpoint, count);
	}
	if (likely(!error))
		return 0;
	*bad = wr;
	return errno = error;
}

struct ibv_mr *typed_alloc_mr(struct ibv_pd *pd, uint32_t max_num_sg)
{
	if (verb_enter(pd->context, "ibv_alloc_mr"))
		return NULL;

	struct region *region = fast_create(to_pd(pd), max_num_sg);

	return verb_leave_with(pd->context, region ? &region->ibv : NULL);
}

/* This is on the data path: it runs once for each transfer. */
int typed_map_mr_sg(struct ibv_mr *mr, const struct iovec *sg, uint32_t num_sg)
{
	struct region *region = to_region(mr);
	int error = verb_check_object(&region->object);

	if (unlikely(error))
		return error;
	engine_lock(engine_of(&region->object));
	error = fast_map(region, sg, num_sg);
	engine_unlock(engine_of(&region->object));
	return unlikely(error) ? errno = error : 0;
}
