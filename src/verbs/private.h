/* What libibverbs offers to our other libraries, and to no program. */
#pragma once

#include <infiniband/verbs.h>

#include "subnet/subnet.h"

#include "util/compiler.h"

/* Takes in all that peers on this host have sent by now. */
void anyverbs_catch_up(struct ibv_context *context);

/* ibv_create_qp_ex(), for SRD too. Refusals bear the caller's `name`. */
struct ibv_qp *anyverbs_create_qp(struct ibv_context *context, const char *name,
				  struct ibv_qp_init_attr_ex *attr);
/* ibv_create_cq_ex(), with enum cq_features. */
struct ibv_cq_ex *anyverbs_create_cq(struct ibv_context *context, const char *name,
				     const struct ibv_cq_init_attr_ex *attr, unsigned features);

/* The caller's structure may be older or newer than ours. */
static inline void copy_out(void *to, size_t room, const void *from, size_t size)
{
	memset(to, 0, room);
	memcpy(to, from, min_u64(room, size));
}

static inline struct ibv_qp_init_attr_ex qp_init_attr_extend(struct ibv_pd *pd,
							     const struct ibv_qp_init_attr *attr)
{
	return (struct ibv_qp_init_attr_ex){ .qp_context = attr->qp_context,
					     .send_cq = attr->send_cq,
					     .recv_cq = attr->recv_cq,
					     .srq = attr->srq,
					     .cap = attr->cap,
					     .qp_type = attr->qp_type,
					     .sq_sig_all = attr->sq_sig_all,
					     .comp_mask = IBV_QP_INIT_ATTR_PD,
					     .pd = pd };
}
/* As subnet_member_find_path(). Only the ib device has paths. */
bool anyverbs_find_path(struct ibv_context *context, const struct path_query *query, uint64_t asked,
			struct ibv_path_record *record);
/* The library keeps this PD for as long as the process lives, so --strict does not report it. */
void anyverbs_keep_pd(struct ibv_pd *pd);
