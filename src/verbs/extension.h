/* The implementations of the calls in <infiniband/verbs_ext.h>. */
#pragma once

#include <infiniband/verbs_ext.h>

int typed_post_send(struct ibv_qp *qp, const struct ibv_typed_wr *wr,
		    const struct ibv_typed_wr **bad);
struct ibv_mr *typed_alloc_mr(struct ibv_pd *pd, uint32_t max_num_sg);
int typed_map_mr_sg(struct ibv_mr *mr, const struct iovec *sg, uint32_t num_sg);
