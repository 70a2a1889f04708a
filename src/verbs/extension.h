/* The implementations of the calls in <infiniband/verbs_ext.h>. */
#pragma once

#include <infiniband/verbs_ext.h>

int typed_post_send(struct ibv_qp *qp, const struct ibv_typed_wr *wr,
		    const struct ibv_typed_wr **bad);
struct ibv_mr *typed_alloc_mr(struct ibv_pd *pd, uint32_t max_num_sg);
int typed_map_mr_sg(struct ibv_mr *mr, const struct iovec *sg, uint32_t num_sg);

int port_query_max_datagram(struct ibv_context *context, uint8_t port, uint32_t *bytes);
int port_query_ex(struct ibv_context *context, uint8_t port, struct ibv_port_attr_ex *attr);

struct ibv_ah *ah_create_ex(struct ibv_pd *pd, const struct ibv_ah_attr_ex *attr);
int ah_query_ex(struct ibv_ah *ah, struct ibv_ah_attr_ex *attr);
