/* The EFA kind: the identity, limits and error codes of Amazon's Elastic Fabric Adapter. */
#include "device/kind.h"

#include <string.h>

enum {
	AMAZON_VENDOR_ID = 0x1d0f,
	EFA_PART_ID = 0xefa1, /* the newest that perftest 4.5 knows */
	PORT_SPEED_EDR = 32,

	/* libfabric indexes its QPs by number modulo max_qp, so a process has exactly one block. */
	EFA_MAX_QP = 256,
	EFA_MAX_DATAGRAM = 8928,
};

/* What the card puts in vendor_err. libfabric goes by these, and not by the status. */
static const uint8_t vendor_errors[IBV_WC_GENERAL_ERR + 1] = {
	[IBV_WC_WR_FLUSH_ERR] = 1,       /* flushed */
	[IBV_WC_LOC_QP_OP_ERR] = 2,      /* internal error */
	[IBV_WC_LOC_PROT_ERR] = 5,       /* invalid lkey */
	[IBV_WC_LOC_LEN_ERR] = 6,        /* too long */
	[IBV_WC_REM_ACCESS_ERR] = 7,     /* bad remote address */
	[IBV_WC_REM_ABORT_ERR] = 8,      /* the peer gave up */
	[IBV_WC_REM_INV_RD_REQ_ERR] = 9, /* bad destination QP */
	[IBV_WC_RNR_RETRY_EXC_ERR] = 10, /* receiver not ready */
	[IBV_WC_REM_INV_REQ_ERR] = 11,   /* the receive is too short */
	[IBV_WC_BAD_RESP_ERR] = 12,      /* unexpected status */
	[IBV_WC_RESP_TIMEOUT_ERR] = 13,  /* unresponsive peer */
};

static const struct model efa = {
	.name = "any_efa0",
	.fabric = "efa",
	.node_type = IBV_NODE_UNSPECIFIED,
	.transport_type = IBV_TRANSPORT_UNSPECIFIED,
	.qp_types = QP_TYPE_BIT(IBV_QPT_UD) | QP_TYPE_BIT(IBV_QPT_DRIVER),
	.qp_numbers = 1 << 16,
	.qp_block_size = EFA_MAX_QP,
	.max_inline = 32,
	.max_datagram = EFA_MAX_DATAGRAM,
	.max_rdma_size = 1 << 30,
	.max_recv_wr = 1 << 15,
	.max_recv_sge = 3,
	.vendor_errors = vendor_errors,
	.attr = {
		.orig_attr = {
			.max_mr_size = UINT64_C(96) << 30,
			.vendor_id = AMAZON_VENDOR_ID,
			.vendor_part_id = EFA_PART_ID,
			.max_qp = EFA_MAX_QP,
			.max_qp_wr = 4096,
			.max_sge = 2,
			.max_sge_rd = 1,
			.max_cq = 512,
			.max_cqe = 1 << 20,
			.max_mr = 1 << 18,
			.max_pd = 256,
			.max_ah = 1 << 15,
			.phys_port_cnt = 1,
		},
		.phys_port_cnt_ex = 1,
	},
	.pkeys = { 0xffff },
};

void model_make_efa(struct model *model)
{
	struct model common = *model;

	*model = efa;
	memcpy(model->attr.orig_attr.fw_ver, common.attr.orig_attr.fw_ver,
	       sizeof(common.attr.orig_attr.fw_ver));
	model->port = common.port;
	model->port.port_cap_flags = 0;
	model->port.gid_tbl_len = 1;
	model->port.max_msg_sz = EFA_MAX_DATAGRAM;
	model->port.active_speed = PORT_SPEED_EDR;
	model->port.link_layer = IBV_LINK_LAYER_UNSPECIFIED;
}
