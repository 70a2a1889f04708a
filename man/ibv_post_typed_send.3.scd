ibv_post_typed_send(3)

# NAME

ibv_post_typed_send - post a chain of small, typed work requests

# SYNOPSIS

```
#include <infiniband/verbs_ext.h>

int ibv_post_typed_send(struct ibv_qp *qp, const struct ibv_typed_wr *wr,
                        const struct ibv_typed_wr **bad_wr);

const struct ibv_rdma_wr *ibv_to_rdma_wr(const struct ibv_typed_wr *wr);
const struct ibv_atomic_wr *ibv_to_atomic_wr(const struct ibv_typed_wr *wr);
const struct ibv_ud_wr *ibv_to_ud_wr(const struct ibv_typed_wr *wr);
const struct ibv_reg_wr *ibv_to_reg_wr(const struct ibv_typed_wr *wr);
```

Link with *-libverbs*.

# DESCRIPTION

*ibv_post_typed_send*() does what *ibv_post_send*(3) does, to the same queue,
for requests that carry only the fields of their own kind. Kinds mix in one
chain. The chain is not used after the call returns.

Every request begins with *struct ibv_typed_wr*. Its _wr_id_, _next_, _sg_list_,
_num_sge_, _opcode_, _send_flags_, _imm_data_, _invalidate_rkey_ and
_remote_srqn_ mean what they do in *struct ibv_send_wr*. Its _kind_ names the
structure around it, and must suit the opcode:

*IBV_WR_KIND_PLAIN*, no structure
	The sends, on a connected QP, and *IBV_WR_LOCAL_INV*.

*IBV_WR_KIND_RDMA*, *struct ibv_rdma_wr*
	The RDMA writes, *IBV_WR_RDMA_READ* and *IBV_WR_ATOMIC_WRITE*. It adds
	_remote_addr_ and _rkey_.

*IBV_WR_KIND_ATOMIC*, *struct ibv_atomic_wr*
	Compare-and-swap and fetch-and-add. It adds _remote_addr_, _compare_add_,
	_swap_ and _rkey_.

*IBV_WR_KIND_UD*, *struct ibv_ud_wr*
	The sends, on a datagram QP. It adds _ah_, _remote_qpn_ and _remote_qkey_.

*IBV_WR_KIND_REG*, *struct ibv_reg_wr*
	*IBV_WR_REG_MR*. It adds _mr_, _key_ and _access_; see *ibv_alloc_mr*(3).

Memory windows are bound with *ibv_post_send*(3).

Each down-cast returns the structure around _wr_, or NULL if _wr_
is NULL or of another kind.

# RETURN VALUE

0, or a positive error that is also stored in _errno_. _\*bad_wr_ is then the
first request that was refused. Those before it are posted, and no others.

# ERRORS

*EOPNOTSUPP*
	The device is not anyverbs.

*EINVAL*
	The QP has not reached RTS, or was made before *fork*(2).

	The opcode is unknown, is *IBV_WR_BIND_MW*, or is not one that the QP's type
	has; _kind_ does not suit it; _send_flags_ has *IBV_SEND_IP_CSUM*; or a
	datagram has no _ah_.

	A register request is unfit, as *ibv_alloc_mr*(3) lists.

*ENOMEM*
	The send queue is full, _num_sge_ is above the QP's _max_send_sge_, or
	inline data is longer than its _max_inline_data_.

# SEE ALSO

*ibv_alloc_mr*(3), *ibv_post_send*(3), *anyverbs*(1)
