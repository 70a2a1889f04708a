/* The kinds of device: what each is called, and what it can do. */
#pragma once

#include <infiniband/verbs.h>

#include "util/settings.h"

/* No kind or profile goes beyond these. */
enum {
	DEVICE_MAX_SGE = 32,
	DEVICE_MAX_RD_ATOMIC = 128,
	DEVICE_MAX_INLINE = 1024,
	DEVICE_MAX_PKEYS = 4,
};

#define QP_TYPE_BIT(type) (1u << ((type) == IBV_QPT_DRIVER ? 31 : (type)))

/* Everything that a device advertises and enforces. */
struct model {
	const char *name;   /* of the device */
	const char *fabric; /* only devices with the same one reach each other */
	enum ibv_node_type node_type;
	enum ibv_transport_type transport_type;
	uint32_t qp_types;      /* QP_TYPE_BIT of each */
	uint32_t qp_numbers;    /* every QP number is below this */
	uint32_t qp_block_size; /* a process leases this many at a time */
	uint32_t max_inline;
	/* Limits that the standard attributes cannot state. 0 leaves each to those. */
	uint32_t max_datagram;
	uint32_t max_rdma_size; /* if it is set, max_msg_sz is the largest datagram */
	uint32_t max_recv_wr, max_recv_sge;
	const uint8_t *vendor_errors; /* by enum ibv_wc_status; or NULL */
	struct ibv_device_attr_ex attr;
	struct ibv_port_attr port;
	uint16_t pkeys[DEVICE_MAX_PKEYS];
};

void model_init(struct model *model, enum device_kind kind);
/* For model_init(): turns the common model into EFA's. */
void model_make_efa(struct model *model);

static inline bool model_is_efa(const struct model *model)
{
	return model->qp_types & QP_TYPE_BIT(IBV_QPT_DRIVER);
}
