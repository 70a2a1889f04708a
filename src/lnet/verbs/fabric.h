/* The fabric of core/fabric.h, made of verbs and librdmacm. */
#pragma once

#include <netinet/in.h>
#include <rdma/rdma_cma.h>

#include "lnet/core/fabric.h"
#include "util/list.h"

struct fabric {
	struct lnet_node *node;
	uint32_t address;
	struct rdma_event_channel *events;
	struct rdma_cm_id *listener;

	/* These belong to the device of the first connection, which all others must share. */
	struct ibv_pd *pd;
	struct ibv_comp_channel *completions;
	const struct technique *technique;
	struct list pool; /* of idle mappings */

	struct list hot;    /* channels that are polled; the others have their CQs armed */
	uint64_t next_look; /* at the descriptors, while channels are hot */
};

/* A chain that is posted and not complete. */
struct flight {
	struct transfer *transfer;
	uint32_t entries; /* of the send queue */
};

struct channel {
	struct fabric *fabric;
	struct connection *connection;
	struct rdma_cm_id *id;
	struct ibv_cq *cq;
	struct list hot;
	uint64_t last_busy; /* 0 if it has been busy since it was last polled */

	/* Message buffers: `slots` for receives, then as many for a ring of sends. */
	uint32_t slots;
	uint8_t *memory;
	struct ibv_mr *mr;
	struct flight *flights;
	uint32_t next_send, sending;
	uint32_t free_entries;
};

static inline struct sockaddr_in ipv4_address(uint32_t address, uint16_t port)
{
	return (struct sockaddr_in){ .sin_family = AF_INET,
				     .sin_port = htons(port),
				     .sin_addr = { htonl(address) } };
}

/* Makes the device the fabric's, unless it has another. */
int fabric_use_device(struct fabric *fabric, struct ibv_context *device);

/* Takes over `id`, unless there is no memory. */
struct channel *channel_create(struct fabric *fabric, struct rdma_cm_id *id);
void channel_heat(struct channel *channel);
/* Reports every completion, and returns whether there was one. */
bool channel_drain(struct channel *channel);
/* Drains a hot channel, or lets one that has long been idle cool. */
bool channel_poll(struct channel *channel, uint64_t now);
