/*
 * Verbs that rdma-core lacks. Each has a man page.
 *
 * Everything here is inline and finds the device's implementation at run time, so a program links
 * with plain -libverbs and still starts on stock rdma-core. A call that fails sets errno; one that
 * returns int also returns that positive value.
 */
#ifndef INFINIBAND_VERBS_EXT_H
#define INFINIBAND_VERBS_EXT_H

#include <errno.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/uio.h>

#include <infiniband/verbs.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Typed work requests */

/* These two extend enum ibv_wr_opcode and enum ibv_wc_opcode. */
#define IBV_WR_REG_MR 0x20
#define IBV_WC_REG_MR ((enum ibv_wc_opcode)0x20)

/* Which structure a header is embedded in. */
enum ibv_wr_kind {
	IBV_WR_KIND_PLAIN,  /* none: sends on a connected QP, and IBV_WR_LOCAL_INV */
	IBV_WR_KIND_RDMA,   /* struct ibv_rdma_wr */
	IBV_WR_KIND_ATOMIC, /* struct ibv_atomic_wr */
	IBV_WR_KIND_UD,     /* struct ibv_ud_wr */
	IBV_WR_KIND_REG,    /* struct ibv_reg_wr */
};

/* A field that struct ibv_send_wr also has means the same here. */
struct ibv_typed_wr {
	uint64_t wr_id;
	struct ibv_typed_wr *next;
	struct ibv_sge *sg_list;
	int num_sge;
	uint8_t kind;        /* enum ibv_wr_kind */
	uint8_t opcode;      /* enum ibv_wr_opcode, or IBV_WR_REG_MR */
	uint16_t send_flags; /* enum ibv_send_flags */
	union {
		__be32 imm_data;
		uint32_t invalidate_rkey;
	};
	uint32_t remote_srqn; /* XRC only */
};

struct ibv_rdma_wr {
	struct ibv_typed_wr wr;
	uint64_t remote_addr;
	uint32_t rkey;
};

struct ibv_atomic_wr {
	struct ibv_typed_wr wr;
	uint64_t remote_addr;
	uint64_t compare_add;
	uint64_t swap;
	uint32_t rkey;
};

struct ibv_ud_wr {
	struct ibv_typed_wr wr;
	struct ibv_ah *ah;
	uint32_t remote_qpn;
	uint32_t remote_qkey;
};

struct ibv_reg_wr {
	struct ibv_typed_wr wr;
	struct ibv_mr *mr; /* from ibv_alloc_mr() */
	uint32_t key;      /* mr->rkey, with any value in its low 8 bits */
	uint32_t access;   /* enum ibv_access_flags */
};

/* Down-casts. Each gives NULL unless `wr` is the header of a request of that kind. */

static inline const struct ibv_rdma_wr *ibv_to_rdma_wr(const struct ibv_typed_wr *wr)
{
	return wr && wr->kind == IBV_WR_KIND_RDMA ? (const struct ibv_rdma_wr *)wr : NULL;
}

static inline const struct ibv_atomic_wr *ibv_to_atomic_wr(const struct ibv_typed_wr *wr)
{
	return wr && wr->kind == IBV_WR_KIND_ATOMIC ? (const struct ibv_atomic_wr *)wr : NULL;
}

static inline const struct ibv_ud_wr *ibv_to_ud_wr(const struct ibv_typed_wr *wr)
{
	return wr && wr->kind == IBV_WR_KIND_UD ? (const struct ibv_ud_wr *)wr : NULL;
}

static inline const struct ibv_reg_wr *ibv_to_reg_wr(const struct ibv_typed_wr *wr)
{
	return wr && wr->kind == IBV_WR_KIND_REG ? (const struct ibv_reg_wr *)wr : NULL;
}

/* Ports */

enum ibv_query_port_ex_mask {
	IBV_QUERY_PORT_EX_STATE = 1 << 0,
	IBV_QUERY_PORT_EX_MAX_MTU = 1 << 1,
	IBV_QUERY_PORT_EX_ACTIVE_MTU = 1 << 2,
	IBV_QUERY_PORT_EX_GID_TBL_LEN = 1 << 3,
	IBV_QUERY_PORT_EX_CAP_FLAGS = 1 << 4,
	IBV_QUERY_PORT_EX_MAX_MSG_SZ = 1 << 5,
	IBV_QUERY_PORT_EX_BAD_PKEY_CNTR = 1 << 6,
	IBV_QUERY_PORT_EX_QKEY_VIOL_CNTR = 1 << 7,
	IBV_QUERY_PORT_EX_PKEY_TBL_LEN = 1 << 8,
	IBV_QUERY_PORT_EX_LID = 1 << 9,
	IBV_QUERY_PORT_EX_SM_LID = 1 << 10,
	IBV_QUERY_PORT_EX_LMC = 1 << 11,
	IBV_QUERY_PORT_EX_MAX_VL_NUM = 1 << 12,
	IBV_QUERY_PORT_EX_SM_SL = 1 << 13,
	IBV_QUERY_PORT_EX_SUBNET_TIMEOUT = 1 << 14,
	IBV_QUERY_PORT_EX_INIT_TYPE_REPLY = 1 << 15,
	IBV_QUERY_PORT_EX_ACTIVE_WIDTH = 1 << 16,
	IBV_QUERY_PORT_EX_ACTIVE_SPEED = 1 << 17,
	IBV_QUERY_PORT_EX_PHYS_STATE = 1 << 18,
	IBV_QUERY_PORT_EX_LINK_LAYER = 1 << 19,
	IBV_QUERY_PORT_EX_FLAGS = 1 << 20,
	IBV_QUERY_PORT_EX_CAP_FLAGS2 = 1 << 21,
	IBV_QUERY_PORT_EX_ACTIVE_SPEED_EX = 1 << 22,
	IBV_QUERY_PORT_EX_MAX_DATAGRAM_SIZE = 1 << 23,
	IBV_QUERY_PORT_EX_ALL = (1 << 24) - 1
};

/* The fields of struct ibv_port_attr, and then more. */
struct ibv_port_attr_ex {
	enum ibv_port_state state;
	enum ibv_mtu max_mtu;
	enum ibv_mtu active_mtu;
	int gid_tbl_len;
	uint32_t port_cap_flags;
	uint32_t max_msg_sz;
	uint32_t bad_pkey_cntr;
	uint32_t qkey_viol_cntr;
	uint16_t pkey_tbl_len;
	uint16_t lid;
	uint16_t sm_lid;
	uint8_t lmc;
	uint8_t max_vl_num;
	uint8_t sm_sl;
	uint8_t subnet_timeout;
	uint8_t init_type_reply;
	uint8_t active_width;
	uint8_t active_speed;
	uint8_t phys_state;
	uint8_t link_layer;
	uint8_t flags;
	uint16_t port_cap_flags2;
	uint32_t active_speed_ex;
	uint32_t comp_mask; /* enum ibv_query_port_ex_mask: the fields to fill */
	uint32_t max_datagram_size;
};

/* Address handles */

enum ibv_ll_address_type {
	IBV_LL_ADDRESS_ETH = 1, /* a MAC address: 6 bytes */
	IBV_LL_ADDRESS_IB       /* a LID: 2 bytes, the high one first */
};

struct ibv_ll_address {
	uint16_t type; /* enum ibv_ll_address_type */
	uint16_t len;
	uint8_t address[32];
};

enum ibv_ah_attr_ex_mask {
	IBV_AH_ATTR_EX_LL = 1 << 0,
	IBV_AH_ATTR_EX_VID = 1 << 1
};

/* Any larger `vid` means untagged. */
#define IBV_VID_MAX 0xfff

/* The fields of struct ibv_ah_attr, and then more. */
struct ibv_ah_attr_ex {
	struct ibv_global_route grh;
	uint16_t dlid;
	uint8_t sl; /* its low three bits are a VLAN tag's priority */
	uint8_t src_path_bits;
	uint8_t static_rate;
	uint8_t is_global;
	uint8_t port_num;
	uint32_t comp_mask; /* enum ibv_ah_attr_ex_mask */
	struct ibv_ll_address ll_address;
	uint16_t vid;
};

/* Finding the implementation. Programs use the calls further down, not this. */

/* Operations are only ever appended, and a device may leave any of them NULL. */
struct verbs_ext_ops {
	size_t size; /* of this structure, as the device was built */
	int (*post_typed_send)(struct ibv_qp *qp, const struct ibv_typed_wr *wr,
			       const struct ibv_typed_wr **bad_wr);
	struct ibv_mr *(*alloc_mr)(struct ibv_pd *pd, uint32_t max_num_sg);
	int (*map_mr_sg)(struct ibv_mr *mr, const struct iovec *sg, uint32_t num_sg);
	int (*query_port_max_datagram)(struct ibv_context *context, uint8_t port, uint32_t *bytes);
	int (*query_port_ex)(struct ibv_context *context, uint8_t port,
			     struct ibv_port_attr_ex *attr);
	struct ibv_ah *(*create_ah_ex)(struct ibv_pd *pd, const struct ibv_ah_attr_ex *attr);
	int (*query_ah_ex)(struct ibv_ah *ah, struct ibv_ah_attr_ex *attr);
};

/*
 * A device that has the table stores this mark in verbs_context._ABI_placeholder3, and the table's
 * address in verbs_context.priv. That word is a retired mask of a few low bits, which rdma-core
 * leaves 0 and can never reuse, so no stock provider bears the mark.
 */
#define VERBS_EXT_MARK UINT64_C(0x616e797665726273)

/* The device's table if it reaches past `offset`, or else NULL. */
static inline const struct verbs_ext_ops *verbs_ext_table(struct ibv_context *context,
							  size_t offset)
{
	const struct verbs_context *extended = verbs_get_ctx(context);
	const struct verbs_ext_ops *ops;

	if (!extended || extended->_ABI_placeholder3 != VERBS_EXT_MARK)
		return NULL;
	ops = (const struct verbs_ext_ops *)(const void *)extended->priv;
	return ops->size > offset ? ops : NULL;
}

/* The device's table if it implements `op`, or else NULL. */
#define verbs_ext_get_op(context, op)                                                              \
	(verbs_ext_table(context, offsetof(struct verbs_ext_ops, op)) &&                           \
			 verbs_ext_table(context, 0)->op                                           \
		 ? verbs_ext_table(context, 0)                                                     \
		 : NULL)

static inline int verbs_ext_fail(int error)
{
	errno = error;
	return error;
}

/* Posting and fast registration. Other devices answer EOPNOTSUPP. */

/* Posts a chain of any kinds. On failure, requests before `*bad_wr` are posted and no others. */
static inline int ibv_post_typed_send(struct ibv_qp *qp, const struct ibv_typed_wr *wr,
				      const struct ibv_typed_wr **bad_wr)
{
	const struct verbs_ext_ops *ops = verbs_ext_get_op(qp->context, post_typed_send);

	if (ops)
		return ops->post_typed_send(qp, wr, bad_wr);
	*bad_wr = wr;
	return verbs_ext_fail(EOPNOTSUPP);
}

/* An empty region with room for `max_num_sg` fragments. ibv_dereg_mr() frees it. */
static inline struct ibv_mr *ibv_alloc_mr(struct ibv_pd *pd, uint32_t max_num_sg)
{
	const struct verbs_ext_ops *ops = verbs_ext_get_op(pd->context, alloc_mr);

	if (ops)
		return ops->alloc_mr(pd, max_num_sg);
	verbs_ext_fail(EOPNOTSUPP);
	return NULL;
}

/*
 * Lays the fragments end to end, as mr->length bytes from mr->addr. The region's next IBV_WR_REG_MR
 * request puts them into effect.
 */
static inline int ibv_map_mr_sg(struct ibv_mr *mr, const struct iovec *sg, uint32_t num_sg)
{
	const struct verbs_ext_ops *ops = verbs_ext_get_op(mr->context, map_mr_sg);

	return ops ? ops->map_mr_sg(mr, sg, num_sg) : verbs_ext_fail(EOPNOTSUPP);
}

/* Sets the low 8 bits of mr->lkey and mr->rkey, usually to ibv_inc_rkey(mr->rkey). */
static inline void ibv_update_fast_reg_key(struct ibv_mr *mr, uint32_t key)
{
	mr->lkey = (mr->lkey & ~0xffU) | (key & 0xffU);
	mr->rkey = (mr->rkey & ~0xffU) | (key & 0xffU);
}

/* What the device and the fallbacks share. Programs use the calls further down, not these. */

#define VERBS_EXT_PORT_FIELD(field)                                                                \
	{                                                                                          \
		offsetof(struct ibv_port_attr_ex, field),                                          \
			sizeof(((struct ibv_port_attr_ex *)0)->field)                              \
	}

/* Fills the fields that attr->comp_mask names, and no others. */
static inline void verbs_ext_pick_port_fields(struct ibv_port_attr_ex *attr,
					      const struct ibv_port_attr *port,
					      uint32_t max_datagram)
{
	/* By bit of the mask. */
	static const struct {
		uint8_t offset, size;
	} fields[] = {
		VERBS_EXT_PORT_FIELD(state),           VERBS_EXT_PORT_FIELD(max_mtu),
		VERBS_EXT_PORT_FIELD(active_mtu),      VERBS_EXT_PORT_FIELD(gid_tbl_len),
		VERBS_EXT_PORT_FIELD(port_cap_flags),  VERBS_EXT_PORT_FIELD(max_msg_sz),
		VERBS_EXT_PORT_FIELD(bad_pkey_cntr),   VERBS_EXT_PORT_FIELD(qkey_viol_cntr),
		VERBS_EXT_PORT_FIELD(pkey_tbl_len),    VERBS_EXT_PORT_FIELD(lid),
		VERBS_EXT_PORT_FIELD(sm_lid),          VERBS_EXT_PORT_FIELD(lmc),
		VERBS_EXT_PORT_FIELD(max_vl_num),      VERBS_EXT_PORT_FIELD(sm_sl),
		VERBS_EXT_PORT_FIELD(subnet_timeout),  VERBS_EXT_PORT_FIELD(init_type_reply),
		VERBS_EXT_PORT_FIELD(active_width),    VERBS_EXT_PORT_FIELD(active_speed),
		VERBS_EXT_PORT_FIELD(phys_state),      VERBS_EXT_PORT_FIELD(link_layer),
		VERBS_EXT_PORT_FIELD(flags),           VERBS_EXT_PORT_FIELD(port_cap_flags2),
		VERBS_EXT_PORT_FIELD(active_speed_ex), VERBS_EXT_PORT_FIELD(max_datagram_size),
	};
	size_t shared = offsetof(struct ibv_port_attr_ex, comp_mask), bit;
	struct ibv_port_attr_ex all;

	memset(&all, 0, sizeof(all));
	memcpy(&all, port, sizeof(*port) < shared ? sizeof(*port) : shared);
	all.max_datagram_size = max_datagram;
	for (bit = 0; bit < sizeof(fields) / sizeof(fields[0]); bit++)
		if (attr->comp_mask >> bit & 1)
			memcpy((char *)attr + fields[bit].offset, (char *)&all + fields[bit].offset,
			       fields[bit].size);
}

/* ibv_query_port(), whose failure may be told in either of two ways. */
static inline int verbs_ext_query_stock_port(struct ibv_context *context, uint8_t port,
					     struct ibv_port_attr *attr)
{
	int error = ibv_query_port(context, port, attr);

	return error > 0 ? verbs_ext_fail(error) : error ? errno : 0;
}

/* How much of struct ibv_ah_attr_ex is a struct ibv_ah_attr. */
#define VERBS_EXT_AH_ATTR_BYTES (offsetof(struct ibv_ah_attr_ex, port_num) + 1)

static inline struct ibv_ah_attr verbs_ext_plain_ah_attr(const struct ibv_ah_attr_ex *attr)
{
	struct ibv_ah_attr plain;

	memset(&plain, 0, sizeof(plain));
	memcpy(&plain, attr, VERBS_EXT_AH_ATTR_BYTES);
	return plain;
}

static inline const char *verbs_ext_ll_fault(const struct ibv_ah_attr_ex *attr, uint8_t link_layer)
{
	const struct ibv_ll_address *ll = &attr->ll_address;

	if (ll->type == IBV_LL_ADDRESS_ETH) {
		if (link_layer != IBV_LINK_LAYER_ETHERNET)
			return "ll_address is an Ethernet address, but the port is not Ethernet";
		return ll->len == ETHERNET_LL_SIZE ? NULL : "ll_address.len must be 6 for Ethernet";
	}
	if (ll->type != IBV_LL_ADDRESS_IB)
		return "ll_address.type must be IBV_LL_ADDRESS_ETH or IBV_LL_ADDRESS_IB";
	if (link_layer != IBV_LINK_LAYER_INFINIBAND)
		return "ll_address is a LID, but the port is not InfiniBand";
	if (ll->len != 2 || (ll->address[0] << 8 | ll->address[1]) != attr->dlid)
		return "on InfiniBand, ll_address must be the 2 bytes of dlid";
	if (attr->comp_mask & IBV_AH_ATTR_EX_VID && attr->vid <= IBV_VID_MAX)
		return "vid names a VLAN, but InfiniBand has none";
	return NULL;
}

/* What makes the attributes invalid on such a port, or NULL. */
static inline const char *verbs_ext_ah_fault(const struct ibv_ah_attr_ex *attr, uint8_t link_layer)
{
	if (attr->comp_mask & ~(uint32_t)(IBV_AH_ATTR_EX_LL | IBV_AH_ATTR_EX_VID))
		return "comp_mask has bits other than IBV_AH_ATTR_EX_LL and IBV_AH_ATTR_EX_VID";
	if (attr->comp_mask == IBV_AH_ATTR_EX_VID)
		return "IBV_AH_ATTR_EX_VID also needs IBV_AH_ATTR_EX_LL, and an ll_address";
	return attr->comp_mask ? verbs_ext_ll_fault(attr, link_layer) : NULL;
}

/* A stock device takes its next hop from the kernel, so the attributes must name that one. */
static inline int verbs_ext_check_stock_ah(struct ibv_context *context,
					   const struct ibv_ah_attr_ex *attr)
{
	struct ibv_ah_attr plain = verbs_ext_plain_ah_attr(attr);
	struct ibv_port_attr port;
	uint8_t mac[ETHERNET_LL_SIZE];
	uint16_t vid = IBV_VID_MAX + 1;
	int error = verbs_ext_query_stock_port(context, attr->port_num, &port);

	if (error)
		return error;
	if (verbs_ext_ah_fault(attr, port.link_layer))
		return verbs_ext_fail(EINVAL);
	if (port.link_layer != IBV_LINK_LAYER_ETHERNET)
		return 0;
	if (ibv_resolve_eth_l2_from_gid(context, &plain, mac, &vid))
		return verbs_ext_fail(EHOSTUNREACH);
	if (memcmp(mac, attr->ll_address.address, sizeof(mac)) != 0 ||
	    (attr->comp_mask & IBV_AH_ATTR_EX_VID && attr->vid != vid &&
	     (attr->vid <= IBV_VID_MAX || vid <= IBV_VID_MAX)))
		return verbs_ext_fail(EADDRNOTAVAIL);
	return 0;
}

/* Ports and address handles. But for the last, these work on every device. */

/* The largest datagram that the port accepts. A device that cannot say gives its active MTU. */
static inline int uv_query_port_max_datagram(struct ibv_context *context, uint8_t port,
					     uint32_t *bytes)
{
	const struct verbs_ext_ops *ops = verbs_ext_get_op(context, query_port_max_datagram);
	struct ibv_port_attr attr;
	int error = ops ? ops->query_port_max_datagram(context, port, bytes) : ENOSYS;

	if (error != ENOSYS)
		return error ? verbs_ext_fail(error) : 0;
	error = verbs_ext_query_stock_port(context, port, &attr);
	if (!error)
		*bytes = 128U << attr.active_mtu;
	return error;
}

/* Fills the fields that attr->comp_mask names, and leaves the rest alone. */
static inline int ibv_query_port_ex(struct ibv_context *context, uint8_t port,
				    struct ibv_port_attr_ex *attr)
{
	const struct verbs_ext_ops *ops = verbs_ext_get_op(context, query_port_ex);
	struct ibv_port_attr stock;
	int error;

	if (ops)
		return ops->query_port_ex(context, port, attr);
	if (attr->comp_mask & ~(uint32_t)IBV_QUERY_PORT_EX_ALL)
		return verbs_ext_fail(EINVAL);
	error = verbs_ext_query_stock_port(context, port, &stock);
	if (!error)
		verbs_ext_pick_port_fields(attr, &stock, 128U << stock.active_mtu);
	return error;
}

/* ibv_create_ah(), but it fails unless packets will go to the link-layer address and VLAN given. */
static inline struct ibv_ah *ibv_create_ah_ex(struct ibv_pd *pd, const struct ibv_ah_attr_ex *attr)
{
	const struct verbs_ext_ops *ops = verbs_ext_get_op(pd->context, create_ah_ex);
	struct ibv_ah_attr plain;

	if (ops)
		return ops->create_ah_ex(pd, attr);
	if (attr->comp_mask && verbs_ext_check_stock_ah(pd->context, attr))
		return NULL;
	plain = verbs_ext_plain_ah_attr(attr);
	return ibv_create_ah(pd, &plain);
}

/* Gives any handle's attributes, and as much of its next hop as attr->comp_mask names. */
static inline int ibv_query_ah_ex(struct ibv_ah *ah, struct ibv_ah_attr_ex *attr)
{
	const struct verbs_ext_ops *ops = verbs_ext_get_op(ah->context, query_ah_ex);

	return ops ? ops->query_ah_ex(ah, attr) : verbs_ext_fail(EOPNOTSUPP);
}

#ifdef __cplusplus
}
#endif

#endif
