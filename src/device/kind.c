#include "device/kind.h"

#include <unistd.h>

#include "util/board.h"
#include "util/version.h"

enum {
	/* A locally administered OUI, so that no program mistakes this for a vendor's card. */
	VENDOR_ID = 0x02a7b5,
	PART_ID = 0x0a01,

	PORT_WIDTH_4X = 2,
	PORT_SPEED_HDR = 64,
	PORT_LINK_UP = 5,

	ODP_DATAGRAM = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV,
	ODP_RELIABLE = ODP_DATAGRAM | IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ |
		       IBV_ODP_SUPPORT_ATOMIC,

	CAPABILITIES = IBV_DEVICE_BAD_PKEY_CNTR | IBV_DEVICE_BAD_QKEY_CNTR |
		       IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_PORT_ACTIVE_EVENT |
		       IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN |
		       IBV_DEVICE_SRQ_RESIZE | IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_XRC |
		       IBV_DEVICE_MEM_MGT_EXTENSIONS | IBV_DEVICE_MEM_WINDOW_TYPE_2B,
};

static const struct model common = {
	.node_type = IBV_NODE_CA,
	.transport_type = IBV_TRANSPORT_IB,
	.qp_types = QP_TYPE_BIT(IBV_QPT_RC) | QP_TYPE_BIT(IBV_QPT_UC) | QP_TYPE_BIT(IBV_QPT_UD) |
		    QP_TYPE_BIT(IBV_QPT_XRC_SEND) | QP_TYPE_BIT(IBV_QPT_XRC_RECV),
	.qp_numbers = (1 << 24) - BOARD_BLOCK_SIZE, /* the last block holds the multicast QP */
	.qp_block_size = BOARD_BLOCK_SIZE,
	.max_inline = DEVICE_MAX_INLINE,
	.attr = {
		.orig_attr = {
			.fw_ver = ANYVERBS_VERSION,
			.max_mr_size = UINT64_MAX,
			.vendor_id = VENDOR_ID,
			.vendor_part_id = PART_ID,
			.max_qp = 1 << 17,
			.max_qp_wr = 1 << 15,
			.device_cap_flags = CAPABILITIES,
			.max_sge = DEVICE_MAX_SGE,
			.max_sge_rd = DEVICE_MAX_SGE,
			.max_cq = 1 << 18,
			.max_cqe = (1 << 22) - 1,
			.max_mr = 1 << 20,
			.max_pd = 1 << 20,
			.max_qp_rd_atom = DEVICE_MAX_RD_ATOMIC,
			.max_res_rd_atom = DEVICE_MAX_RD_ATOMIC << 17,
			.max_qp_init_rd_atom = DEVICE_MAX_RD_ATOMIC,
			.atomic_cap = IBV_ATOMIC_GLOB,
			.max_mw = 1 << 18,
			.max_mcast_grp = 1 << 13,
			.max_mcast_qp_attach = 1 << 12,
			.max_total_mcast_qp_attach = 1 << 13,
			.max_ah = 1 << 20,
			.max_srq = 1 << 17,
			.max_srq_wr = (1 << 20) - 1,
			.max_srq_sge = DEVICE_MAX_SGE,
			.local_ca_ack_delay = 8,
			.phys_port_cnt = 1,
		},
		.odp_caps = {
			.general_caps = IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT,
			.per_transport_caps = {
				.rc_odp_caps = ODP_RELIABLE,
				.uc_odp_caps = ODP_DATAGRAM | IBV_ODP_SUPPORT_WRITE,
				.ud_odp_caps = ODP_DATAGRAM,
			},
		},
		.xrc_odp_caps = ODP_RELIABLE & ~IBV_ODP_SUPPORT_RECV,
		.completion_timestamp_mask = UINT64_MAX,
		.hca_core_clock = 1000000, /* kHz: a tick is a nanosecond */
		.device_cap_flags_ex = CAPABILITIES,
		.cq_mod_caps = { .max_cq_count = UINT16_MAX, .max_cq_period = 4095 },
		.max_dm_size = 256 << 10,
		.phys_port_cnt_ex = 1,
	},
	.port = {
		.state = IBV_PORT_ACTIVE,
		.max_mtu = IBV_MTU_4096,
		.active_mtu = IBV_MTU_4096,
		.port_cap_flags = IBV_PORT_CM_SUP,
		.max_msg_sz = 1u << 31,
		.pkey_tbl_len = 1,
		.max_vl_num = 1,
		.active_width = PORT_WIDTH_4X,
		.active_speed = PORT_SPEED_HDR,
		.phys_state = PORT_LINK_UP,
	},
	.pkeys = { 0xffff },
};

static void make_roce(struct model *model)
{
	model->name = "any_roce0";
	model->fabric = "roce";
	model->port.link_layer = IBV_LINK_LAYER_ETHERNET;
	model->port.port_cap_flags |= IBV_PORT_IP_BASED_GIDS;
	model->port.flags = IBV_QPF_GRH_REQUIRED;
	model->port.gid_tbl_len = 32;
}

static void make_ib(struct model *model)
{
	/* Full and limited membership of the default partition, and of one more. */
	static const uint16_t pkeys[DEVICE_MAX_PKEYS] = { 0xffff, 0x7fff, 0x8001, 0x0001 };

	model->name = "any_ib0";
	model->fabric = "ib";
	model->port.link_layer = IBV_LINK_LAYER_INFINIBAND;
	model->port.gid_tbl_len = 1;
	model->port.lid = model->port.sm_lid = 1;
	model->port.max_vl_num = 4; /* eight lanes */
	model->port.port_cap_flags |= IBV_PORT_CLIENT_REG_SUP;
	model->port.subnet_timeout = 18;
	model->port.pkey_tbl_len = DEVICE_MAX_PKEYS;
	memcpy(model->pkeys, pkeys, sizeof(pkeys));
}

static void follow_profile(struct model *model, const struct profile *profile)
{
	struct profile_limits limits = { model->attr, model->port, model->max_inline };

	profile_apply(profile, &limits);
	model->attr = limits.device;
	model->port = limits.port;
	model->max_inline = limits.max_inline;
	if (!(model->attr.orig_attr.device_cap_flags & IBV_DEVICE_XRC))
		model->qp_types &= ~(QP_TYPE_BIT(IBV_QPT_XRC_SEND) | QP_TYPE_BIT(IBV_QPT_XRC_RECV));
}

void model_init(struct model *model, enum device_kind kind)
{
	static void (*const make[])(struct model *) = {
		[DEVICE_ROCE] = make_roce,
		[DEVICE_IB] = make_ib,
		[DEVICE_EFA] = model_make_efa,
	};

	*model = common;
	make[kind](model);
	if (settings()->profile.is_loaded)
		follow_profile(model, &settings()->profile);
	model->attr.orig_attr.page_size_cap = -(uint64_t)getpagesize();
	model->attr.orig_attr.max_pkeys = model->port.pkey_tbl_len;
}
