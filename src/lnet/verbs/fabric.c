/* The node's descriptors, the CM's events, and waiting. */
#include "lnet/verbs/fabric.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "lnet/verbs/compat.h"
#include "util/clock.h"
#include "util/explain.h"

/* While traffic flows, a system call this often finds new connections and channels that woke. */
#define LOOK_INTERVAL (200 * MICROSECOND)
#define ROUTE_TIMEOUT_MS 5000
#define BACKLOG 128

/* Reasons in the InfiniBand CM's REJ message. */
enum {
	CM_INVALID_SERVICE = 8,
	CM_STALE_CONNECTION = 10,
	CM_CONSUMER = 28
};

struct fabric *fabric_open(struct lnet_node *node, uint32_t address)
{
	struct rdma_event_channel *events = rdma_create_event_channel();
	struct fabric *fabric;

	if (!events)
		return refuse_null(errno,
				   "no RDMA device has a connection manager; use `anyverbs run`");
	fabric = malloc(sizeof(*fabric));
	if (!fabric) {
		rdma_destroy_event_channel(events);
		return refuse_null(ENOMEM, "no memory for a node");
	}
	*fabric = (struct fabric){ .node = node, .address = address, .events = events };
	list_init(&fabric->pool);
	list_init(&fabric->hot);
	fcntl(events->fd, F_SETFL, O_NONBLOCK);
	return fabric;
}

void fabric_close(struct fabric *fabric)
{
	if (fabric->pd) {
		compat_empty_pool(fabric);
		ibv_destroy_comp_channel(fabric->completions);
		ibv_dealloc_pd(fabric->pd);
	}
	if (fabric->listener)
		rdma_destroy_id(fabric->listener);
	rdma_destroy_event_channel(fabric->events);
	free(fabric);
}

int fabric_listen(struct fabric *fabric, uint16_t port)
{
	struct sockaddr_in address = ipv4_address(fabric->address, port);
	struct rdma_cm_id *id;
	int error;

	if (rdma_create_id(fabric->events, &id, NULL, RDMA_PS_TCP))
		return errno;
	if (rdma_bind_addr(id, (struct sockaddr *)&address) || rdma_listen(id, BACKLOG)) {
		/* This is how the CM says that another has the port at one of our addresses. */
		error = errno == EADDRNOTAVAIL && !fabric->address ? EADDRINUSE : errno;
		rdma_destroy_id(id);
		return error;
	}
	fabric->listener = id;
	return 0;
}

int fabric_use_device(struct fabric *fabric, struct ibv_context *device)
{
	int error;

	if (fabric->pd && fabric->pd->context != device)
		return refuse(EXDEV, "this node uses %s; open another for %s",
			      ibv_get_device_name(fabric->pd->context->device),
			      ibv_get_device_name(device->device));
	if (fabric->pd)
		return 0;
	fabric->completions = ibv_create_comp_channel(device);
	if (!fabric->completions)
		return errno;
	fabric->pd = ibv_alloc_pd(device);
	if (!fabric->pd) {
		error = errno;
		ibv_destroy_comp_channel(fabric->completions);
		fabric->completions = NULL;
		return error;
	}
	fcntl(fabric->completions->fd, F_SETFL, O_NONBLOCK);
	compat_choose_technique(fabric);
	return 0;
}

uint64_t fabric_now(UNUSED const struct fabric *fabric)
{
	return clock_now();
}

/* An event, copied so that it can be acknowledged before its identifier is destroyed. */
struct notice {
	enum rdma_cm_event_type type;
	int status;
	struct rdma_cm_id *id;
	size_t length;
	uint8_t data[UINT8_MAX];
};

static bool take_notice(struct fabric *fabric, struct notice *notice)
{
	struct rdma_cm_event *event;

	if (rdma_get_cm_event(fabric->events, &event))
		return false;
	notice->type = event->event;
	notice->status = event->status;
	notice->id = event->id;
	notice->length = event->param.conn.private_data ? event->param.conn.private_data_len : 0;
	if (notice->length)
		memcpy(notice->data, event->param.conn.private_data, notice->length);
	rdma_ack_cm_event(event);
	return true;
}

static void on_request(struct fabric *fabric, const struct notice *notice)
{
	const struct rdma_addr *addresses = &notice->id->route.addr;
	struct channel *channel = channel_create(fabric, notice->id);

	if (!channel) {
		rdma_destroy_id(notice->id);
		return;
	}
	handshake_on_request(fabric->node, channel, ntohl(addresses->src_sin.sin_addr.s_addr),
			     ntohl(addresses->dst_sin.sin_addr.s_addr), notice->data,
			     notice->length);
}

static void on_rejected(struct connection *connection, const struct notice *notice)
{
	static const uint8_t nothing[sizeof(notice->data)];
	/* For a listener that has left, the CM rejects in its name, with no data but padding. */
	bool has_data = memcmp(notice->data, nothing, notice->length) != 0;

	if (notice->status == CM_CONSUMER && has_data)
		handshake_on_rejected(connection, reject_decode(notice->data, notice->length));
	else if (notice->status == CM_CONSUMER || notice->status == CM_INVALID_SERVICE)
		handshake_on_rejected(connection, (struct reject){ .reason = REJECT_NO_LISTENER });
	else if (notice->status == CM_STALE_CONNECTION)
		handshake_on_rejected(connection, (struct reject){ .reason = REJECT_STALE });
	else
		connection_fail(connection, ECONNREFUSED);
}

static void on_notice(struct channel *channel, const struct notice *notice)
{
	struct connection *connection = channel->connection;

	switch (notice->type) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		connection_allow_time(connection);
		if (rdma_resolve_route(channel->id, ROUTE_TIMEOUT_MS))
			connection_fail(connection, errno);
		break;
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		handshake_on_route(connection,
				   ntohl(channel->id->route.addr.src_sin.sin_addr.s_addr));
		break;
	case RDMA_CM_EVENT_ESTABLISHED:
		handshake_on_established(connection, notice->data, notice->length);
		break;
	case RDMA_CM_EVENT_REJECTED:
		on_rejected(connection, notice);
		break;
	case RDMA_CM_EVENT_ADDR_ERROR:
	case RDMA_CM_EVENT_ROUTE_ERROR:
	case RDMA_CM_EVENT_UNREACHABLE:
		connection_fail(connection, EHOSTUNREACH);
		break;
	case RDMA_CM_EVENT_CONNECT_ERROR:
		connection_fail(connection, ECONNABORTED);
		break;
	case RDMA_CM_EVENT_DISCONNECTED:
		/* What the peer sent before it left still counts. */
		if (channel->cq)
			channel_drain(channel);
		connection_fail(connection, ECONNRESET);
		break;
	case RDMA_CM_EVENT_DEVICE_REMOVAL:
		connection_fail(connection, ENODEV);
		break;
	default:
		break;
	}
}

static void take_notices(struct fabric *fabric)
{
	struct notice notice;

	while (take_notice(fabric, &notice)) {
		if (notice.type == RDMA_CM_EVENT_CONNECT_REQUEST)
			on_request(fabric, &notice);
		else if (notice.id != fabric->listener)
			on_notice(notice.id->context, &notice);
	}
}

static void wake_channels(struct fabric *fabric)
{
	struct ibv_cq *cq;
	void *channel;

	while (ibv_get_cq_event(fabric->completions, &cq, &channel) == 0) {
		ibv_ack_cq_events(cq, 1);
		channel_heat(channel);
		channel_drain(channel);
	}
}

static bool look(struct fabric *fabric, uint64_t patience)
{
	struct timespec timeout = clock_to_timespec(patience);
	struct pollfd descriptors[] = {
		{ fabric->events->fd, POLLIN, 0 },
		{ fabric->completions ? fabric->completions->fd : -1, POLLIN, 0 },
	};

	if (ppoll(descriptors, ARRAY_SIZE(descriptors), patience == NEVER ? NULL : &timeout, NULL) <
	    0)
		return false;
	if (descriptors[0].revents)
		take_notices(fabric);
	if (descriptors[1].revents)
		wake_channels(fabric);
	return true;
}

bool fabric_progress(struct fabric *fabric, uint64_t deadline)
{
	uint64_t now = clock_now();
	bool was_busy = false;

	list_for_each_safe(struct channel, channel, &fabric->hot, hot)
		was_busy |= channel_poll(channel, now);
	if (!was_busy && list_is_empty(&fabric->hot))
		return look(fabric, deadline == NEVER ? NEVER : deadline - min_u64(now, deadline));
	if (now < fabric->next_look)
		return true;
	fabric->next_look = now + LOOK_INTERVAL;
	return look(fabric, 0);
}
