/*
 * The interface of libefa as of EFA_1.7. Each release of <infiniband/efadv.h> gives its structures
 * more fields, and a caller passes the size that it knows, so the installed header cannot serve.
 */
#pragma once

#include <infiniband/verbs.h>

#include "util/compiler.h"

enum {
	EFA_DRIVER_TYPE_SRD = 0,

	EFA_CAN_READ = 1 << 0,
	EFA_CAN_RETRY_RNR = 1 << 1,
	EFA_CAN_REPORT_SGID = 1 << 2,
	EFA_CAN_WRITE = 1 << 3,

	EFA_WC_WITH_SGID = 1 << 0,
	EFA_WR_WITH_HINTS = 1 << 0,
};

struct efa_device_attr {
	uint64_t comp_mask;
	uint32_t max_sq_wr, max_rq_wr;
	uint16_t max_sq_sge, max_rq_sge;
	uint16_t inline_buf_size, inline_buf_size_ex;
	uint32_t device_caps, max_rdma_size;
};

struct efa_ah_attr {
	uint64_t comp_mask;
	uint16_t ahn;
};

struct efa_mr_attr {
	uint64_t comp_mask;
	uint16_t ic_id_validity, ic_ids[3];
};

struct efa_sq_depth_attr {
	uint64_t comp_mask;
	uint32_t flags, max_send_sge, max_rdma_sge, max_inline_data;
};

struct efa_rq_depth_attr {
	uint64_t comp_mask;
	uint32_t max_recv_sge;
};

struct efa_qp_init_attr {
	uint64_t comp_mask;
	uint32_t driver_qp_type;
	uint16_t flags;
	uint8_t sl, reserved;
	uint64_t wr_flags;
};

struct efa_qp {
	uint64_t comp_mask;
	void (*wr_set_processing_hints)(struct efa_qp *qp, uint32_t hints);
};

struct efa_cq_init_attr {
	uint64_t comp_mask, wc_flags, flags;
	uint64_t external_memory[4];
};

struct efa_cq {
	uint64_t comp_mask;
	int (*wc_read_sgid)(struct efa_cq *cq, union ibv_gid *sgid);
	bool (*wc_is_unsolicited)(struct efa_cq *cq);
};

int efadv_query_device(struct ibv_context *context, struct efa_device_attr *attr, uint32_t size);
int efadv_query_ah(struct ibv_ah *ah, struct efa_ah_attr *attr, uint32_t size);
int efadv_query_mr(struct ibv_mr *mr, struct efa_mr_attr *attr, uint32_t size);
/* These two return a depth, or a negative errno value. */
int efadv_get_max_sq_depth(struct ibv_context *context, struct efa_sq_depth_attr *attr,
			   uint32_t size);
int efadv_get_max_rq_depth(struct ibv_context *context, struct efa_rq_depth_attr *attr,
			   uint32_t size);

struct ibv_qp *efadv_create_driver_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr,
				      uint32_t driver_qp_type);
struct ibv_qp *efadv_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr,
				  struct efa_qp_init_attr *efa_attr, uint32_t size);
struct efa_qp *efadv_qp_from_ibv_qp_ex(struct ibv_qp_ex *qp);
struct ibv_cq_ex *efadv_create_cq(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr,
				  struct efa_cq_init_attr *efa_attr, uint32_t size);
struct efa_cq *efadv_cq_from_ibv_cq_ex(struct ibv_cq_ex *cq);

int efadv_query_qp_wqs(struct ibv_qp *qp, void *sq_attr, void *rq_attr, uint32_t size);
int efadv_query_cq(struct ibv_cq *cq, void *attr, uint32_t size);
void *efadv_create_comp_cntr(struct ibv_context *context, void *attr, void *efa_attr,
			     uint32_t size);
