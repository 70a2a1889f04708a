#include "device/request.h"

#include <infiniband/verbs_ext.h>
#include <inttypes.h>
#include <stdlib.h>

#include "util/names.h"

enum {
	RELIABLE = QP_TYPE_BIT(IBV_QPT_RC) | QP_TYPE_BIT(IBV_QPT_XRC_SEND),
	CONNECTED = RELIABLE | QP_TYPE_BIT(IBV_QPT_UC),
};

#define SRD QP_TYPE_BIT(IBV_QPT_DRIVER)
#define ALL (CONNECTED | SRD | QP_TYPE_BIT(IBV_QPT_UD))

const struct opcode opcodes[OPCODE_COUNT] = {
	[IBV_WR_RDMA_WRITE] = { "WRITE", CONNECTED | SRD, IBV_QP_EX_WITH_RDMA_WRITE,
				IBV_WC_RDMA_WRITE, 0 },
	[IBV_WR_RDMA_WRITE_WITH_IMM] = { "WRITE with immediate", CONNECTED | SRD,
					 IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM, IBV_WC_RDMA_WRITE, 0 },
	[IBV_WR_SEND] = { "SEND", ALL, IBV_QP_EX_WITH_SEND, IBV_WC_SEND, 0 },
	[IBV_WR_SEND_WITH_IMM] = { "SEND with immediate", ALL, IBV_QP_EX_WITH_SEND_WITH_IMM,
				   IBV_WC_SEND, 0 },
	[IBV_WR_RDMA_READ] = { "READ", RELIABLE | SRD, IBV_QP_EX_WITH_RDMA_READ, IBV_WC_RDMA_READ,
			       OPCODE_READS },
	[IBV_WR_ATOMIC_CMP_AND_SWP] = { "compare-and-swap", RELIABLE,
					IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP, IBV_WC_COMP_SWAP,
					OPCODE_READS | OPCODE_ATOMIC },
	[IBV_WR_ATOMIC_FETCH_AND_ADD] = { "fetch-and-add", RELIABLE,
					  IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD, IBV_WC_FETCH_ADD,
					  OPCODE_READS | OPCODE_ATOMIC },
	[IBV_WR_LOCAL_INV] = { "local invalidate", CONNECTED, IBV_QP_EX_WITH_LOCAL_INV,
			       IBV_WC_LOCAL_INV, OPCODE_LOCAL },
	[IBV_WR_BIND_MW] = { "bind", CONNECTED, IBV_QP_EX_WITH_BIND_MW, IBV_WC_BIND_MW,
			     OPCODE_LOCAL },
	[IBV_WR_SEND_WITH_INV] = { "SEND with invalidate", RELIABLE, IBV_QP_EX_WITH_SEND_WITH_INV,
				   IBV_WC_SEND, 0 },
	[IBV_WR_ATOMIC_WRITE] = { "atomic write", RELIABLE, IBV_QP_EX_WITH_ATOMIC_WRITE,
				  IBV_WC_ATOMIC_WRITE, OPCODE_ATOMIC },
	[OPCODE_REGISTER] = { "fast registration", CONNECTED, 0, IBV_WC_REG_MR, OPCODE_LOCAL },
};

static int choose_opcodes(struct qp *qp, uint64_t send_ops)
{
	bool has_atomics = qp->object.device->model.attr.orig_attr.atomic_cap != IBV_ATOMIC_NONE;

	for (unsigned opcode = 0; opcode < OPCODE_COUNT; opcode++) {
		if (opcodes[opcode].qp_types & QP_TYPE_BIT(qp->type) &&
		    (has_atomics || !(opcodes[opcode].traits & OPCODE_ATOMIC))) {
			qp->sends.opcodes |= 1u << opcode;
			send_ops &= ~(uint64_t)opcodes[opcode].send_op;
		}
	}
	if (send_ops)
		return refuse(EOPNOTSUPP,
			      "send_ops_flags has %#" PRIx64 ", which a %s QP cannot do", send_ops,
			      qp_type_name(qp->type));
	return 0;
}

/* EFA takes only signalled requests, and no other flag but IBV_SEND_INLINE. */
static void fix_flags(struct send_queue *queue, const struct model *model)
{
	queue->fixed_flags = IBV_SEND_IP_CSUM;
	if (!model_is_efa(model))
		return;
	queue->required_flags = queue->signals_all ? 0 : IBV_SEND_SIGNALED;
	queue->fixed_flags |= IBV_SEND_FENCE | IBV_SEND_SOLICITED | queue->required_flags;
}

int send_queue_init(struct qp *qp, const struct ibv_qp_init_attr_ex *attr)
{
	struct send_queue *queue = &qp->sends;
	struct ibv_qp_cap *cap = &qp->cap;
	size_t data = max_u64(cap->max_send_sge * sizeof(struct ibv_sge), cap->max_inline_data);
	uint32_t slots = next_power_of_two(cap->max_send_wr);

	queue->signals_all = attr->sq_sig_all;
	fix_flags(queue, &qp->object.device->model);
	queue->is_extended = attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	pthread_spin_init(&queue->lock, PTHREAD_PROCESS_PRIVATE);

	int error = choose_opcodes(qp, queue->is_extended ? attr->send_ops_flags : 0);

	if (error)
		return error;
	/* The room for SGEs serves for inline data too. */
	cap->max_inline_data = min_u64(data, qp->object.device->model.max_inline);
	queue->stride = sizeof(struct request) + round_up(data, alignof(struct request)) +
			(qp_is_datagram(qp) ? sizeof(struct route) : 0);
	queue->mask = slots - 1;
	queue->entries =
		storage_allocate(to_pd(attr->pd), (size_t)slots * queue->stride, STORAGE_SENDS);
	return queue->entries ? 0 : refuse(ENOMEM, "out of memory for %u send requests", slots);
}

int request_refuse(const struct qp *qp, unsigned opcode, unsigned flags)
{
	if (opcode >= OPCODE_COUNT || !opcodes[opcode].name)
		return refuse(EINVAL, "QP %#x: opcode %u is not one that the device knows",
			      qp->number, opcode);
	if (!(qp->sends.opcodes >> opcode & 1))
		return refuse(EINVAL, "QP %#x: a %s QP cannot do %s", qp->number,
			      qp_type_name(qp->type), opcodes[opcode].name);
	if (flags & IBV_SEND_IP_CSUM)
		return refuse(EINVAL, "QP %#x: the device has no IBV_SEND_IP_CSUM", qp->number);
	if (qp->sends.required_flags & ~flags)
		return refuse(
			EINVAL,
			"QP %#x: EFA has no unsignalled sends: set IBV_SEND_SIGNALED, or make "
			"the QP with sq_sig_all",
			qp->number);
	if ((flags & qp->sends.fixed_flags) != qp->sends.required_flags)
		return refuse(EINVAL,
			      "QP %#x: send_flags is %#x, but EFA takes only IBV_SEND_SIGNALED and "
			      "IBV_SEND_INLINE",
			      qp->number, flags);
	return refuse(ENOMEM,
		      "QP %#x: the send queue is full with its %u requests; only polling the "
		      "completion of a signalled request frees it and those before it",
		      qp->number, qp->cap.max_send_wr);
}

int request_refuse_state(const struct qp *qp)
{
	if (qp->type == IBV_QPT_XRC_RECV)
		return refuse(EINVAL, "QP %#x is an XRC receive QP, which cannot send", qp->number);
	return refuse(EINVAL, "QP %#x is in %s: move it to RTS before posting sends", qp->number,
		      qp_state_name(qp->state));
}

void request_set_atomic_write(struct request *request, const void *word)
{
	memcpy(request->sges, word, sizeof(uint64_t));
	request->flags |= IBV_SEND_INLINE;
	request->length = sizeof(uint64_t);
}

NOINLINE int request_set_binding(struct request *request, struct ibv_mw *mw, enum ibv_mw_type type,
				 uint32_t key, const struct ibv_mw_bind_info *info)
{
	if (!mw || mw->type != type)
		return refuse(EINVAL,
			      "a work request binds a type 2 window, and ibv_bind_mw a type 1");
	if (!info->mr && info->length)
		return refuse(EINVAL, "bind_info.mr is NULL, but bind_info.length is not 0");
	if (info->mw_access_flags &
	    ~(ACCESS_REMOTE | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_ZERO_BASED))
		return refuse(EINVAL, "mw_access_flags %#x has bits that a window cannot",
			      info->mw_access_flags);
	request->binding = (struct binding){
		.address = info->addr,
		.length = info->length,
		/* Only the low byte is the program's to choose. */
		.key = (to_window(mw)->first_key & ~KEY_TAG_MASK) | (key & KEY_TAG_MASK),
		.region_key = info->mr ? info->mr->lkey : 0,
		.access = info->mw_access_flags,
	};
	return 0;
}
