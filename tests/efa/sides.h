/* The fixture's sides, with the QPs of an EFA device. */
#pragma once

#include <infiniband/efadv.h>

#include "support/fixture.h"

enum {
	EFA_DEPTH = 64,
	EFA_DATAGRAM = 8928,
	EFA_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
};

static inline struct side *bare_side(void)
{
	return SIDE(.lacks_qp = true, .access = EFA_ACCESS, .size = 4 << 20, .depth = EFA_DEPTH);
}

static inline struct ibv_qp_init_attr_ex srd_attr(const struct side *side)
{
	return (struct ibv_qp_init_attr_ex){
		.send_cq = side->cq,
		.recv_cq = side->cq,
		.cap = { EFA_DEPTH, EFA_DEPTH, 2, 3, 32 },
		.qp_type = IBV_QPT_DRIVER,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = side->pd,
		.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM |
				  IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_RDMA_WRITE |
				  IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM,
	};
}

static inline struct ibv_qp *create_srd(const struct side *side, struct ibv_qp_init_attr_ex attr)
{
	struct efadv_qp_init_attr efa = { .driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD };

	return efadv_create_qp_ex(side->context, &attr, &efa, sizeof(efa));
}

static inline struct side *srd_side(void)
{
	struct side *side = bare_side();

	side->qp = create_srd(side, srd_attr(side));
	assert_non_null(side->qp);
	return side;
}

/* As post(), for a READ or WRITE. A WRITE's immediate is its offset. */
static inline void post_rdma(struct side *side, enum ibv_wr_opcode opcode, size_t offset,
			     uint32_t length)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(side->qp);
	const struct contact *peer = &side->peer;

	ibv_wr_start(qp);
	qp->wr_id = offset;
	qp->wr_flags = IBV_SEND_SIGNALED;
	if (opcode == IBV_WR_RDMA_READ)
		ibv_wr_rdma_read(qp, peer->rkey, peer->address + offset);
	else if (opcode == IBV_WR_RDMA_WRITE)
		ibv_wr_rdma_write(qp, peer->rkey, peer->address + offset);
	else
		ibv_wr_rdma_write_imm(qp, peer->rkey, peer->address + offset, offset);
	ibv_wr_set_sge(qp, side->mr->lkey, (uintptr_t)side->buffer + offset, length);
	ibv_wr_set_ud_addr(qp, side->ah, peer->qp_number, FIXTURE_QKEY);
	assert_int_equal(ibv_wr_complete(qp), 0);
}
