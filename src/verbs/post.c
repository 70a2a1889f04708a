/* Posting work requests in their classic form. */
#include "util/pending.h"
#include "verbs/verb.h"

static inline int fill(struct qp *qp, uint32_t index, const struct ibv_send_wr *wr,
		       enum ibv_mw_type window_type)
{
	struct request *request = request_at(qp, index);
	int error = request_begin(qp, index, wr->opcode, wr->wr_id, wr->send_flags);

	if (unlikely(error))
		return error;
	request->immediate = wr->imm_data;
	request->srq = wr->qp_type.xrc.remote_srqn;
	switch ((unsigned)wr->opcode) {
	case IBV_WR_BIND_MW:
		return request_set_binding(request, wr->bind_mw.mw, window_type, wr->bind_mw.rkey,
					   &wr->bind_mw.bind_info);
	case OPCODE_REGISTER:
		return refuse(EINVAL, "QP %#x: opcode %u is not one of ibv_post_send's", qp->number,
			      wr->opcode);
	case IBV_WR_LOCAL_INV:
		return 0;
	case IBV_WR_ATOMIC_CMP_AND_SWP:
		request_set_atomic(request, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr,
				   wr->wr.atomic.swap, wr->wr.atomic.compare_add);
		break;
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		request_set_atomic(request, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr,
				   wr->wr.atomic.compare_add, 0);
		break;
	default:
		request_set_remote(request, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
		break;
	}
	if (qp_is_datagram(qp))
		error = request_address_send(qp, request, wr->wr.ud.ah, wr->wr.ud.remote_qpn,
					     wr->wr.ud.remote_qkey);
	return unlikely(error)
		       ? error
		       : request_set_data(qp, request, wr->sg_list, wr->num_sge, wr->send_flags);
}

static inline int post_chain(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad,
			     enum ibv_mw_type window_type)
{
	struct endpoint *endpoint = to_endpoint(ibv);
	struct qp *qp = &endpoint->qp;
	uint32_t count = 0;
	int error = verb_begin_posting(qp);

	if (likely(!error)) {
		while (wr && likely(!(error = fill(qp, qp->sends.tail + count, wr, window_type)))) {
			wr = wr->next;
			count++;
		}
		verb_end_posting(endpoint, count);
	}
	if (likely(!error))
		return 0;
	*bad = wr;
	return errno = error;
}

/* A fault rule may fail a post, and a pending explanation waits to see one succeed. */
static inline bool posts_are_watched(void)
{
	return atomic_load_explicit(&pending_count, memory_order_relaxed) |
	       (atomic_load_explicit(&faults_kinds, memory_order_relaxed) & FAULT_BIT(FAULT_CALL));
}

static COLD int post_send_watched(struct ibv_qp *qp, struct ibv_send_wr *wr,
				  struct ibv_send_wr **bad)
{
	int error = call_check_faults("ibv_post_send");

	if (error)
		*bad = wr;
	else if (!(error = post_chain(qp, wr, bad, IBV_MW_TYPE_2)))
		explain_posted();
	return error;
}

static FLAT int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	if (unlikely(posts_are_watched()))
		return post_send_watched(qp, wr, bad);
	return post_chain(qp, wr, bad, IBV_MW_TYPE_2);
}

static int bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	struct ibv_send_wr *bad,
		wr = { .wr_id = bind->wr_id,
		       .opcode = IBV_WR_BIND_MW,
		       .send_flags = bind->send_flags,
		       .bind_mw = { mw, ibv_inc_rkey(mw->rkey), bind->bind_info } };
	int error = post_chain(qp, &wr, &bad, IBV_MW_TYPE_1);

	if (!error)
		mw->rkey = wr.bind_mw.rkey;
	return error;
}

static inline int post_receives(struct object *object, struct ibv_recv_wr *wr,
				struct ibv_recv_wr **bad)
{
	int error = verb_check_object(object);

	if (error) {
		*bad = wr;
		return error;
	}
	engine_lock(engine_of(object));
	if (object->kind != OBJECT_SRQ)
		error = endpoint_post_receives(container_of(object, struct endpoint, qp.object), wr,
					       bad);
	else
		error = srq_post_receives(container_of(object, struct srq, object), wr, bad);
	engine_unlock(engine_of(object));
	return unlikely(error) ? errno = error : 0;
}

static COLD int post_receives_watched(struct object *object, struct ibv_recv_wr *wr,
				      struct ibv_recv_wr **bad)
{
	int error = call_check_faults(object->kind == OBJECT_QP ? "ibv_post_recv"
								: "ibv_post_srq_recv");

	if (error)
		*bad = wr;
	else if (!(error = post_receives(object, wr, bad)))
		explain_posted();
	return error;
}

static FLAT int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	if (unlikely(posts_are_watched()))
		return post_receives_watched(&to_qp(qp)->object, wr, bad);
	return post_receives(&to_qp(qp)->object, wr, bad);
}

static FLAT int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	if (unlikely(posts_are_watched()))
		return post_receives_watched(&to_srq(srq)->object, wr, bad);
	return post_receives(&to_srq(srq)->object, wr, bad);
}

void post_set_operations(struct verbs_context *verbs)
{
	verbs->context.ops.post_send = post_send;
	verbs->context.ops.bind_mw = bind_mw;
	verbs->context.ops.post_recv = post_recv;
	verbs->context.ops.post_srq_recv = post_srq_recv;
}
