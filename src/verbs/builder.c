/*
 * The ibv_wr_*() interface. A program may call any verb between start and complete, so requests are
 * built under the send queue's own lock, and only ibv_wr_complete() takes the engine's.
 */
#include "util/pending.h"
#include "verbs/verb.h"

static struct qp *from_extended(struct ibv_qp_ex *qp)
{
	return container_of(qp, struct qp, ex);
}

/* The first error is kept for ibv_wr_complete(), and what follows it does nothing. */
static inline void note(struct qp *qp, int error)
{
	if (likely(!error))
		return;
	qp->sends.staging_error = error;
	qp->sends.staging = NULL;
}

static inline void check_previous(struct qp *qp)
{
	if (unlikely(qp->sends.lacks_destination) && !qp->sends.staging_error)
		note(qp,
		     refuse(EINVAL, "QP %#x: each datagram needs ibv_wr_set_ud_addr", qp->number));
}

static inline struct request *begin(struct ibv_qp_ex *extended, enum ibv_wr_opcode opcode)
{
	struct qp *qp = from_extended(extended);
	struct send_queue *queue = &qp->sends;
	uint32_t index = queue->tail + queue->staged;

	check_previous(qp);
	if (unlikely(queue->staging_error))
		return NULL;
	queue->staging = request_at(qp, index);
	queue->staged++;
	queue->lacks_destination = qp_is_datagram(qp);
	note(qp, request_begin(qp, index, opcode, extended->wr_id, extended->wr_flags));
	return queue->staging;
}

static inline void begin_transfer(struct ibv_qp_ex *qp, enum ibv_wr_opcode opcode, uint32_t rkey,
				  uint64_t address, uint32_t immediate)
{
	struct request *request = begin(qp, opcode);

	if (unlikely(!request))
		return;
	request_set_remote(request, rkey, address);
	request->immediate = immediate;
	request->srq = 0;
}

static FLAT void wr_send(struct ibv_qp_ex *qp)
{
	begin_transfer(qp, IBV_WR_SEND, 0, 0, 0);
}

static FLAT void wr_send_imm(struct ibv_qp_ex *qp, __be32 immediate)
{
	begin_transfer(qp, IBV_WR_SEND_WITH_IMM, 0, 0, immediate);
}

static void wr_send_inv(struct ibv_qp_ex *qp, uint32_t key)
{
	begin_transfer(qp, IBV_WR_SEND_WITH_INV, 0, 0, key);
}

static void wr_local_inv(struct ibv_qp_ex *qp, uint32_t key)
{
	begin_transfer(qp, IBV_WR_LOCAL_INV, 0, 0, key);
}

static FLAT void wr_rdma_write(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address)
{
	begin_transfer(qp, IBV_WR_RDMA_WRITE, rkey, address, 0);
}

static FLAT void wr_rdma_write_imm(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address,
				   __be32 immediate)
{
	begin_transfer(qp, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, address, immediate);
}

static FLAT void wr_rdma_read(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address)
{
	begin_transfer(qp, IBV_WR_RDMA_READ, rkey, address, 0);
}

/* The request that the setters apply to, or NULL. */
static inline struct request *staging(struct ibv_qp_ex *qp)
{
	return from_extended(qp)->sends.staging;
}

static void wr_atomic_write(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address, const void *word)
{
	begin_transfer(qp, IBV_WR_ATOMIC_WRITE, rkey, address, 0);
	if (staging(qp))
		request_set_atomic_write(staging(qp), word);
}

static void wr_atomic_cmp_swp(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address,
			      uint64_t compare, uint64_t swap)
{
	begin_transfer(qp, IBV_WR_ATOMIC_CMP_AND_SWP, rkey, address, 0);
	if (staging(qp))
		request_set_atomic(staging(qp), rkey, address, swap, compare);
}

static void wr_atomic_fetch_add(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address, uint64_t add)
{
	begin_transfer(qp, IBV_WR_ATOMIC_FETCH_AND_ADD, rkey, address, 0);
	if (staging(qp))
		request_set_atomic(staging(qp), rkey, address, add, 0);
}

static void wr_bind_mw(struct ibv_qp_ex *qp, struct ibv_mw *mw, uint32_t rkey,
		       const struct ibv_mw_bind_info *info)
{
	if (begin(qp, IBV_WR_BIND_MW))
		note(from_extended(qp),
		     request_set_binding(staging(qp), mw, IBV_MW_TYPE_2, rkey, info));
}

static void wr_send_tso(struct ibv_qp_ex *qp, UNUSED void *header, UNUSED uint16_t size,
			UNUSED uint16_t mss)
{
	begin(qp, IBV_WR_TSO);
}

static void wr_set_ud_addr(struct ibv_qp_ex *extended, struct ibv_ah *ah, uint32_t dest_qp,
			   uint32_t qkey)
{
	struct qp *qp = from_extended(extended);

	qp->sends.lacks_destination = false;
	if (staging(extended))
		note(qp, request_set_destination(qp, staging(extended), ah, dest_qp, qkey));
}

static void wr_set_xrc_srqn(struct ibv_qp_ex *qp, uint32_t srq)
{
	if (staging(qp) && qp->qp_base.qp_type == IBV_QPT_XRC_SEND)
		staging(qp)->srq = srq;
}

static FLAT void wr_set_sge_list(struct ibv_qp_ex *qp, size_t count, const struct ibv_sge *sges)
{
	if (count > 1 && qp->qp_base.qp_type == IBV_QPT_DRIVER && staging(qp) &&
	    !request_is_send(staging(qp)))
		note(from_extended(qp),
		     refuse(EINVAL, "QP %#x: num_sge is %zu, but an RDMA request on EFA takes 1",
			    qp->qp_base.qp_num, count));
	if (likely(staging(qp)))
		note(from_extended(qp),
		     request_set_sges(from_extended(qp), staging(qp), sges, count));
}

static FLAT void wr_set_sge(struct ibv_qp_ex *qp, uint32_t lkey, uint64_t address, uint32_t length)
{
	wr_set_sge_list(qp, 1, &(struct ibv_sge){ address, length, lkey });
}

static void wr_set_inline_data(struct ibv_qp_ex *qp, void *data, size_t length)
{
	if (likely(staging(qp)))
		note(from_extended(qp),
		     request_add_inline(from_extended(qp), staging(qp), data, length));
}

static void wr_set_inline_data_list(struct ibv_qp_ex *qp, size_t count,
				    const struct ibv_data_buf *buffers)
{
	for (size_t i = 0; i < count; i++)
		wr_set_inline_data(qp, buffers[i].addr, buffers[i].length);
}

static void wr_start(struct ibv_qp_ex *extended)
{
	struct send_queue *queue = &from_extended(extended)->sends;

	pthread_spin_lock(&queue->lock);
	queue->staged = 0;
	queue->staging = NULL;
	queue->staging_error = 0;
	queue->lacks_destination = false;
}

static void wr_abort(struct ibv_qp_ex *extended)
{
	pthread_spin_unlock(&from_extended(extended)->sends.lock);
}

static FLAT int wr_complete(struct ibv_qp_ex *extended)
{
	struct qp *qp = from_extended(extended);

	check_previous(qp);

	int error = qp->sends.staging_error ? qp->sends.staging_error : verb_lock_for_posting(qp);

	if (unlikely(error)) {
		wr_abort(extended);
		return errno = error;
	}
	verb_end_posting(to_endpoint(&qp->ibv), qp->sends.staged);
	if (unlikely(atomic_load_explicit(&pending_count, memory_order_relaxed)))
		explain_posted();
	return 0;
}

void builder_set_operations(struct ibv_qp_ex *qp)
{
	qp->wr_start = wr_start;
	qp->wr_complete = wr_complete;
	qp->wr_abort = wr_abort;
	qp->wr_send = wr_send;
	qp->wr_send_imm = wr_send_imm;
	qp->wr_send_inv = wr_send_inv;
	qp->wr_send_tso = wr_send_tso;
	qp->wr_rdma_write = wr_rdma_write;
	qp->wr_rdma_write_imm = wr_rdma_write_imm;
	qp->wr_rdma_read = wr_rdma_read;
	qp->wr_atomic_cmp_swp = wr_atomic_cmp_swp;
	qp->wr_atomic_fetch_add = wr_atomic_fetch_add;
	qp->wr_atomic_write = wr_atomic_write;
	qp->wr_bind_mw = wr_bind_mw;
	qp->wr_local_inv = wr_local_inv;
	qp->wr_set_ud_addr = wr_set_ud_addr;
	qp->wr_set_xrc_srqn = wr_set_xrc_srqn;
	qp->wr_set_sge = wr_set_sge;
	qp->wr_set_sge_list = wr_set_sge_list;
	qp->wr_set_inline_data = wr_set_inline_data;
	qp->wr_set_inline_data_list = wr_set_inline_data_list;
}
