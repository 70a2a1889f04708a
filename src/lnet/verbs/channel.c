/* One connection's identifier, QP, CQ and message buffers. */
#include <stdlib.h>
#include <string.h>

#include "lnet/verbs/compat.h"
#include "util/clock.h"
#include "util/explain.h"

/* A channel is polled for this long after its last completion. */
#define SPIN_TIME (250 * MICROSECOND)
#define ADDRESS_TIMEOUT_MS 5000
#define RETRY_COUNT 5
#define RNR_RETRY_COUNT 6
#define LOWEST_SOURCE_PORT 512
#define POLL_BATCH 16

/* The extra line keeps the headers of successive messages out of each other's cache set. */
#define SLOT_BYTES ((size_t)MESSAGE_MAX_BYTES + CACHE_LINE)
/* A chain's entries besides its writes: invalidate, register and send. */
#define CHAIN_OVERHEAD 3

struct channel *channel_create(struct fabric *fabric, struct rdma_cm_id *id)
{
	struct channel *channel = malloc(sizeof(*channel));

	if (!channel)
		return refuse_null(ENOMEM, "no memory for a connection");
	*channel = (struct channel){ .fabric = fabric, .id = id };
	list_init(&channel->hot);
	id->context = channel;
	return channel;
}

static void destroy(struct channel *channel)
{
	if (channel->id->qp)
		rdma_destroy_qp(channel->id);
	if (channel->cq)
		ibv_destroy_cq(channel->cq);
	if (channel->mr)
		ibv_dereg_mr(channel->mr);
	rdma_destroy_id(channel->id);
	list_remove(&channel->hot);
	free(channel->memory);
	free(channel->flights);
	free(channel);
}

void channel_close(struct channel *channel)
{
	if (channel->id->qp)
		rdma_disconnect(channel->id);
	destroy(channel);
}

void channel_reject(struct channel *channel, const uint8_t *reject)
{
	rdma_reject(channel->id, reject, REJECT_BYTES);
	destroy(channel);
}

/* A Lustre server may insist on a privileged source port, so take one if we are allowed to. */
static int bind_source(struct channel *channel, uint16_t service)
{
	struct sockaddr_in source;

	for (uint16_t port = IPPORT_RESERVED - 1; port >= LOWEST_SOURCE_PORT; port--) {
		if (port == service || port == LNET_PORT)
			continue;
		source = ipv4_address(channel->fabric->address, port);
		if (rdma_bind_addr(channel->id, (struct sockaddr *)&source) == 0)
			return 0;
		if (errno != EADDRINUSE)
			break;
	}
	source = ipv4_address(channel->fabric->address, 0);
	return rdma_bind_addr(channel->id, (struct sockaddr *)&source);
}

struct channel *channel_open(struct fabric *fabric, struct connection *connection, uint32_t address,
			     uint16_t port)
{
	struct sockaddr_in target = ipv4_address(address, port);
	struct channel *channel;
	struct rdma_cm_id *id;
	int error;

	if (rdma_create_id(fabric->events, &id, NULL, RDMA_PS_TCP))
		return NULL;
	channel = channel_create(fabric, id);
	if (channel && !bind_source(channel, port) &&
	    !rdma_resolve_addr(id, NULL, (struct sockaddr *)&target, ADDRESS_TIMEOUT_MS)) {
		channel->connection = connection;
		return channel;
	}
	error = errno;
	free(channel);
	rdma_destroy_id(id);
	errno = error;
	return NULL;
}

static struct ibv_sge slot_at(const struct channel *channel, uint64_t slot, uint32_t length)
{
	return (struct ibv_sge){ (uintptr_t)channel->memory + slot * SLOT_BYTES, length,
				 channel->mr->lkey };
}

static int post_receive(struct channel *channel, uint64_t slot)
{
	struct ibv_sge entry = slot_at(channel, slot, MESSAGE_MAX_BYTES);
	struct ibv_recv_wr request = { .wr_id = slot, .sg_list = &entry, .num_sge = 1 }, *bad;

	return ibv_post_recv(channel->id->qp, &request, &bad);
}

static int create_buffers(struct channel *channel)
{
	size_t size = 2 * SLOT_BYTES * channel->slots;

	channel->flights = calloc(channel->slots, sizeof(*channel->flights));
	channel->memory = aligned_alloc(CACHE_LINE, size);
	if (!channel->flights || !channel->memory)
		return refuse(ENOMEM, "no memory for %zu bytes of messages", size);
	channel->mr =
		ibv_reg_mr(channel->fabric->pd, channel->memory, size, IBV_ACCESS_LOCAL_WRITE);
	return channel->mr ? 0 : errno;
}

/* The send queue holds a one-write chain in every slot, and the longest chain besides. */
static int create_queues(struct channel *channel)
{
	struct fabric *fabric = channel->fabric;
	struct ibv_qp_init_attr attributes = {
		.qp_type = IBV_QPT_RC,
		.cap = { .max_send_wr = channel->slots * (CHAIN_OVERHEAD + 1) + LNET_MAX_FRAGMENTS,
			 .max_recv_wr = channel->slots,
			 .max_send_sge = 1,
			 .max_recv_sge = 1 },
	};

	channel->free_entries = attributes.cap.max_send_wr;
	/* A flush completes unsignalled requests too. */
	channel->cq =
		ibv_create_cq(channel->id->verbs, (int)(channel->free_entries + channel->slots),
			      channel, fabric->completions, 0);
	if (!channel->cq)
		return errno;
	attributes.send_cq = attributes.recv_cq = channel->cq;
	return rdma_create_qp(channel->id, fabric->pd, &attributes) ? errno : 0;
}

static int greet(struct channel *channel, uint32_t queue_depth, const uint8_t *greeting,
		 int (*send)(struct rdma_cm_id *, struct rdma_conn_param *))
{
	struct rdma_conn_param parameters = {
		.private_data = greeting,
		.private_data_len = MESSAGE_GREETING_BYTES,
		.flow_control = 1,
		.retry_count = RETRY_COUNT,
		.rnr_retry_count = RNR_RETRY_COUNT,
	};
	int error;

	channel->slots = receives_for_depth(queue_depth);
	error = fabric_use_device(channel->fabric, channel->id->verbs)
	                ?: create_buffers(channel)
	                ?: create_queues(channel);
	for (uint32_t slot = 0; !error && slot < channel->slots; slot++)
		error = post_receive(channel, slot);
	if (error)
		return error;
	/* It starts cold: the answer may be long in coming. */
	return ibv_req_notify_cq(channel->cq, 0) ?: send(channel->id, &parameters) ? errno : 0;
}

int channel_connect(struct channel *channel, uint32_t queue_depth, const uint8_t *greeting)
{
	return greet(channel, queue_depth, greeting, rdma_connect);
}

int channel_accept(struct channel *channel, struct connection *connection, uint32_t queue_depth,
		   const uint8_t *greeting)
{
	channel->connection = connection;
	return greet(channel, queue_depth, greeting, rdma_accept);
}

uint8_t *channel_reserve(struct channel *channel, uint32_t writes)
{
	if (channel->sending == channel->slots || channel->free_entries < writes + CHAIN_OVERHEAD)
		return NULL;
	return channel->memory + (channel->slots + channel->next_send) * SLOT_BYTES;
}

int channel_post(struct channel *channel, const struct chain *chain)
{
	uint32_t slot = channel->slots + channel->next_send;
	struct ibv_sge message = slot_at(channel, slot, chain->message_bytes);
	struct flight *flight = &channel->flights[channel->next_send];

	flight->transfer = chain->transfer;
	flight->entries = (chain->write ? chain->write->count : 0) + CHAIN_OVERHEAD;
	channel->free_entries -= flight->entries;
	channel->sending++;
	if (++channel->next_send == channel->slots)
		channel->next_send = 0;
	channel_heat(channel);
	return compat_post(channel->fabric, channel->id->qp, chain, &message, slot);
}

static int error_of(enum ibv_wc_status status)
{
	switch (status) {
	case IBV_WC_WR_FLUSH_ERR:
	case IBV_WC_RETRY_EXC_ERR:
		return ECONNRESET;
	case IBV_WC_RNR_RETRY_EXC_ERR:
		return ETIMEDOUT;
	default:
		return EIO;
	}
}

static void complete(struct channel *channel, const struct ibv_wc *completion)
{
	uint64_t slot = completion->wr_id;
	int error = 0;

	if (completion->status != IBV_WC_SUCCESS) {
		if (completion->status != IBV_WC_WR_FLUSH_ERR)
			explain("LNet: a work request failed: %s",
				ibv_wc_status_str(completion->status));
		error = error_of(completion->status);
	} else if (slot < channel->slots) {
		connection_on_receive(channel->connection, channel->memory + slot * SLOT_BYTES,
				      completion->byte_len);
		error = post_receive(channel, slot);
	} else {
		const struct flight *flight = &channel->flights[slot - channel->slots];

		channel->sending--;
		channel->free_entries += flight->entries;
		connection_on_sent(channel->connection, flight->transfer);
	}
	if (error)
		connection_fail(channel->connection, error);
}

bool channel_drain(struct channel *channel)
{
	struct ibv_wc completions[POLL_BATCH];
	uint32_t total = 0;
	int count;

	/* No more than this were waiting at the start, however fast the peer sends. */
	do {
		count = ibv_poll_cq(channel->cq, POLL_BATCH, completions);
		for (int i = 0; i < count; i++)
			complete(channel, &completions[i]);
		total += POLL_BATCH;
	} while (count == POLL_BATCH && total < 2 * channel->slots);
	if (count < 0)
		connection_fail(channel->connection, EIO);
	return count || total > POLL_BATCH;
}

void channel_heat(struct channel *channel)
{
	channel->last_busy = 0;
	if (!list_is_linked(&channel->hot))
		list_append(&channel->fabric->hot, &channel->hot);
}

bool channel_poll(struct channel *channel, uint64_t now)
{
	bool was_busy = channel_drain(channel);

	if (was_busy || !channel->last_busy)
		channel->last_busy = now;
	if (now - channel->last_busy < SPIN_TIME)
		return was_busy;
	/* A completion that came before the CQ was armed raises no event, so look once more. */
	if (ibv_req_notify_cq(channel->cq, 0) || channel_drain(channel))
		return true;
	list_remove(&channel->hot);
	return false;
}
