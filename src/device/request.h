/*
 * Filling send requests: the one implementation behind every way of posting. A request is begun in
 * a slot beyond the queue's tail and then given its data and destination; moving the tail posts it.
 * These need no engine lock, only that one thread at a time posts to the QP.
 */
#pragma once

#include "device/memory.h"
#include "device/qp.h"

enum opcode_traits {
	OPCODE_READS = 1 << 0,  /* its buffer is written by the response */
	OPCODE_ATOMIC = 1 << 1, /* its buffer is 8 bytes */
	OPCODE_LOCAL = 1 << 2,  /* it sends nothing */
};

enum {
	OPCODE_REGISTER = IBV_WR_ATOMIC_WRITE + 1, /* what IBV_WR_REG_MR is in a queue */
	OPCODE_COUNT
};

extern const struct opcode {
	const char *name;
	uint32_t qp_types;    /* QP_TYPE_BIT of each that takes it */
	uint16_t send_op;     /* its bit in send_ops_flags */
	uint8_t completes_as; /* enum ibv_wc_opcode */
	uint8_t traits;
} opcodes[OPCODE_COUNT];

/* Makes the send queue that qp->cap describes. */
int send_queue_init(struct qp *qp, const struct ibv_qp_init_attr_ex *attr);

COLD int request_refuse(const struct qp *qp, unsigned opcode, unsigned flags);
COLD int request_refuse_state(const struct qp *qp);

/* With the engine lock: whether requests may be posted now. */
static inline int request_check_state(const struct qp *qp)
{
	return likely(qp->state >= IBV_QPS_RTS) ? 0 : request_refuse_state(qp);
}

enum {
	REQUEST_FLAGS = IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE
};

/* Begins a request with no data in the slot `index`. */
static inline int request_begin(struct qp *qp, uint32_t index, unsigned opcode, uint64_t wr_id,
				unsigned flags)
{
	struct request *request = request_at(qp, index);
	uint32_t reaped = atomic_load_explicit(&qp->reaping.sends, memory_order_acquire);

	if (unlikely(index - reaped >= qp->cap.max_send_wr || opcode >= OPCODE_COUNT ||
		     !(qp->sends.opcodes >> opcode & 1) ||
		     (flags & qp->sends.fixed_flags) != qp->sends.required_flags))
		return request_refuse(qp, opcode, flags);
	request->wr_id = wr_id;
	request->opcode = opcode;
	request->flags = (flags & REQUEST_FLAGS & ~IBV_SEND_INLINE) |
			 (qp->sends.signals_all ? IBV_SEND_SIGNALED : 0);
	request->length = 0;
	request->sge_count = 0;
	request->forced_status = 0;
	return 0;
}

static inline bool request_is_send(const struct request *request)
{
	return opcodes[request->opcode].completes_as == IBV_WC_SEND;
}

static inline int request_set_sges(const struct qp *qp, struct request *request,
				   const struct ibv_sge *sges, size_t count)
{
	uint64_t length = 0;

	if (unlikely(count > qp->cap.max_send_sge))
		return refuse(ENOMEM,
			      "QP %#x: num_sge is %d, but the QP was made with max_send_sge %u",
			      qp->number, (int)count, qp->cap.max_send_sge);
	for (size_t i = 0; i < count; i++)
		length += sge_copy(&request->sges[i], &sges[i]);
	request->sge_count = count;
	request->length = min_u64(length, UINT32_MAX);
	return 0;
}

/* Appends to the request's inline data. */
static inline int request_add_inline(const struct qp *qp, struct request *request, const void *data,
				     size_t length)
{
	if (unlikely(length > qp->cap.max_inline_data - request->length))
		return refuse(
			ENOMEM,
			"QP %#x: %zu bytes are inline, but the QP was made with max_inline_data %u",
			qp->number, request->length + length, qp->cap.max_inline_data);
	if (unlikely(opcodes[request->opcode].traits & OPCODE_READS))
		return refuse(EINVAL, "QP %#x: %s brings data back, so it cannot be inline",
			      qp->number, opcodes[request->opcode].name);
	if (length)
		memcpy((char *)request->sges + request->length, data, length);
	request->flags |= IBV_SEND_INLINE;
	request->length += length;
	return 0;
}

/* Sets the data as `flags` say: by reference, or inline. */
static inline int request_set_data(const struct qp *qp, struct request *request,
				   const struct ibv_sge *sges, int count, unsigned flags)
{
	int error = 0;

	/* Cards ignore the flag on requests that bring data back, and programs set it on those. */
	if (!(flags & IBV_SEND_INLINE) || opcodes[request->opcode].traits & OPCODE_READS)
		return request_set_sges(qp, request, sges, count);
	for (int i = 0; i < count && !error; i++)
		error = request_add_inline(qp, request, to_pointer(sges[i].addr), sges[i].length);
	return error;
}

static inline int request_set_destination(const struct qp *qp, struct request *request,
					  struct ibv_ah *ah, uint32_t dest_qp, uint32_t qkey)
{
	if (unlikely(!ah || !qp_is_datagram(qp)))
		return refuse(EINVAL,
			      "QP %#x: every datagram, and nothing else, needs an address handle "
			      "from ibv_create_ah",
			      qp->number);
	*request_route(qp, request) = to_ah(ah)->route;
	request->dest_qp = dest_qp & 0xffffff;
	request->qkey = qkey;
	return 0;
}

/* For the forms of request that have room for a destination or a remote address, but not both. */
static inline int request_address_send(const struct qp *qp, struct request *request,
				       struct ibv_ah *ah, uint32_t dest_qp, uint32_t qkey)
{
	if (unlikely(!request_is_send(request)))
		return refuse(EINVAL,
			      "QP %#x: on SRD, %s needs ibv_wr_start() and ibv_wr_set_ud_addr()",
			      qp->number, opcodes[request->opcode].name);
	return request_set_destination(qp, request, ah, dest_qp, qkey);
}

/* A Q_Key with its top bit set stands for the QP's own. */
static inline uint32_t request_qkey(const struct qp *qp, const struct request *request)
{
	return request->qkey >> 31 ? qp->attr.qkey : request->qkey;
}

static inline void request_set_remote(struct request *request, uint32_t rkey, uint64_t address)
{
	request->rkey = rkey;
	request->address = address;
}

static inline void request_set_atomic(struct request *request, uint32_t rkey, uint64_t address,
				      uint64_t swap_add, uint64_t compare)
{
	request_set_remote(request, rkey, address);
	request->swap_add = swap_add;
	request->compare = compare;
}

void request_set_atomic_write(struct request *request, const void *word);
int request_set_binding(struct request *request, struct ibv_mw *mw, enum ibv_mw_type type,
			uint32_t key, const struct ibv_mw_bind_info *info);

/* With the engine lock: a posted request's memory. */

static inline struct buffer request_buffer(const struct qp *qp, const struct request *request)
{
	return (struct buffer){ request->sges, request->sge_count, qp->domain };
}

/* As buffer_view(), for data that may be inline or empty. */
static inline const void *request_view(const struct qp *qp, const struct request *request,
				       uint32_t offset, uint32_t length, void *scratch)
{
	if (request->flags & IBV_SEND_INLINE || !length)
		return (const char *)request->sges + offset;
	return buffer_view(qp->object.device, request_buffer(qp, request), offset, length, scratch);
}
