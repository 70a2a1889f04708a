/*
 * Verbs that rdma-core lacks. Each has a man page.
 *
 * Everything here is inline and finds the device's implementation at run time, so a program links
 * with plain -libverbs and still starts on stock rdma-core. A call that fails sets errno; one that
 * returns int also returns that positive value.
 */
#ifndef INFINIBAND_VERBS_EXT_H
#define INFINIBAND_VERBS_EXT_H

#include <errno.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

#include <infiniband/verbs.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Typed work requests */

/* These two extend enum ibv_wr_opcode and enum ibv_wc_opcode. */
#define IBV_WR_REG_MR 0x20
#define IBV_WC_REG_MR ((enum ibv_wc_opcode)0x20)

/* Which structure a header is embedded in. */
enum ibv_wr_kind {
	IBV_WR_KIND_PLAIN,  /* none: sends on a connected QP, and IBV_WR_LOCAL_INV */
	IBV_WR_KIND_RDMA,   /* struct ibv_rdma_wr */
	IBV_WR_KIND_ATOMIC, /* struct ibv_atomic_wr */
	IBV_WR_KIND_UD,     /* struct ibv_ud_wr */
	IBV_WR_KIND_REG,    /* struct ibv_reg_wr */
};

/* A field that struct ibv_send_wr also has means the same here. */
struct ibv_typed_wr {
	uint64_t wr_id;
	struct ibv_typed_wr *next;
	struct ibv_sge *sg_list;
	int num_sge;
	uint8_t kind;        /* enum ibv_wr_kind */
	uint8_t opcode;      /* enum ibv_wr_opcode, or IBV_WR_REG_MR */
	uint16_t send_flags; /* enum ibv_send_flags */
	union {
		__be32 imm_data;
		uint32_t invalidate_rkey;
	};
	uint32_t remote_srqn; /* XRC only */
};

struct ibv_rdma_wr {
	struct ibv_typed_wr wr;
	uint64_t remote_addr;
	uint32_t rkey;
};

struct ibv_atomic_wr {
	struct ibv_typed_wr wr;
	uint64_t remote_addr;
	uint64_t compare_add;
	uint64_t swap;
	uint32_t rkey;
};

struct ibv_ud_wr {
	struct ibv_typed_wr wr;
	struct ibv_ah *ah;
	uint32_t remote_qpn;
	uint32_t remote_qkey;
};

struct ibv_reg_wr {
	struct ibv_typed_wr wr;
	struct ibv_mr *mr; /* from ibv_alloc_mr() */
	uint32_t key;      /* mr->rkey, with any value in its low 8 bits */
	uint32_t access;   /* enum ibv_access_flags */
};

/* Down-casts. Each gives NULL unless `wr` is the header of a request of that kind. */

static inline const struct ibv_rdma_wr *ibv_to_rdma_wr(const struct ibv_typed_wr *wr)
{
	return wr && wr->kind == IBV_WR_KIND_RDMA ? (const struct ibv_rdma_wr *)wr : NULL;
}

static inline const struct ibv_atomic_wr *ibv_to_atomic_wr(const struct ibv_typed_wr *wr)
{
	return wr && wr->kind == IBV_WR_KIND_ATOMIC ? (const struct ibv_atomic_wr *)wr : NULL;
}

static inline const struct ibv_ud_wr *ibv_to_ud_wr(const struct ibv_typed_wr *wr)
{
	return wr && wr->kind == IBV_WR_KIND_UD ? (const struct ibv_ud_wr *)wr : NULL;
}

static inline const struct ibv_reg_wr *ibv_to_reg_wr(const struct ibv_typed_wr *wr)
{
	return wr && wr->kind == IBV_WR_KIND_REG ? (const struct ibv_reg_wr *)wr : NULL;
}

/* Finding the implementation. Programs use the calls further down, not this. */

/* Operations are only ever appended, and a device may leave any of them NULL. */
struct verbs_ext_ops {
	size_t size; /* of this structure, as the device was built */
	int (*post_typed_send)(struct ibv_qp *qp, const struct ibv_typed_wr *wr,
			       const struct ibv_typed_wr **bad_wr);
	struct ibv_mr *(*alloc_mr)(struct ibv_pd *pd, uint32_t max_num_sg);
	int (*map_mr_sg)(struct ibv_mr *mr, const struct iovec *sg, uint32_t num_sg);
};

/*
 * A device that has the table stores this mark in verbs_context._ABI_placeholder3, and the table's
 * address in verbs_context.priv. That word is a retired mask of a few low bits, which rdma-core
 * leaves 0 and can never reuse, so no stock provider bears the mark.
 */
#define VERBS_EXT_MARK UINT64_C(0x616e797665726273)

/* The device's table if it reaches past `offset`, or else NULL. */
static inline const struct verbs_ext_ops *verbs_ext_table(struct ibv_context *context,
							  size_t offset)
{
	const struct verbs_context *extended = verbs_get_ctx(context);
	const struct verbs_ext_ops *ops;

	if (!extended || extended->_ABI_placeholder3 != VERBS_EXT_MARK)
		return NULL;
	ops = (const struct verbs_ext_ops *)(const void *)extended->priv;
	return ops->size > offset ? ops : NULL;
}

/* The device's table if it implements `op`, or else NULL. */
#define verbs_ext_get_op(context, op)                                                              \
	(verbs_ext_table(context, offsetof(struct verbs_ext_ops, op)) &&                           \
			 verbs_ext_table(context, 0)->op                                           \
		 ? verbs_ext_table(context, 0)                                                     \
		 : NULL)

static inline int verbs_ext_fail(int error)
{
	errno = error;
	return error;
}

/* Posting and fast registration. Other devices answer EOPNOTSUPP. */

/* Posts a chain of any kinds. On failure, requests before `*bad_wr` are posted and no others. */
static inline int ibv_post_typed_send(struct ibv_qp *qp, const struct ibv_typed_wr *wr,
				      const struct ibv_typed_wr **bad_wr)
{
	const struct verbs_ext_ops *ops = verbs_ext_get_op(qp->context, post_typed_send);

	if (ops)
		return ops->post_typed_send(qp, wr, bad_wr);
	*bad_wr = wr;
	return verbs_ext_fail(EOPNOTSUPP);
}

/* An empty region with room for `max_num_sg` fragments. ibv_dereg_mr() frees it. */
static inline struct ibv_mr *ibv_alloc_mr(struct ibv_pd *pd, uint32_t max_num_sg)
{
	const struct verbs_ext_ops *ops = verbs_ext_get_op(pd->context, alloc_mr);

	if (ops)
		return ops->alloc_mr(pd, max_num_sg);
	verbs_ext_fail(EOPNOTSUPP);
	return NULL;
}

/*
 * Lays the fragments end to end, as mr->length bytes from mr->addr. The region's next IBV_WR_REG_MR
 * request puts them into effect.
 */
static inline int ibv_map_mr_sg(struct ibv_mr *mr, const struct iovec *sg, uint32_t num_sg)
{
	const struct verbs_ext_ops *ops = verbs_ext_get_op(mr->context, map_mr_sg);

	return ops ? ops->map_mr_sg(mr, sg, num_sg) : verbs_ext_fail(EOPNOTSUPP);
}

/* Sets the low 8 bits of mr->lkey and mr->rkey, usually to ibv_inc_rkey(mr->rkey). */
static inline void ibv_update_fast_reg_key(struct ibv_mr *mr, uint32_t key)
{
	mr->lkey = (mr->lkey & ~0xffU) | (key & 0xffU);
	mr->rkey = (mr->rkey & ~0xffU) | (key & 0xffU);
}

#ifdef __cplusplus
}
#endif

#endif
