/* The user's calls on a node, and the loop that drives it. */
#include <stdlib.h>
#include <string.h>

#include "lnet/core/peer.h"
#include "util/explain.h"
#include "util/random.h"

#define DEFAULT_QUEUE_DEPTH 8
#define DEFAULT_TIMEOUT (50 * SECOND)
#define DEFAULT_TRANSACTION_TIMEOUT (150 * SECOND)
#define DEFAULT_KEEPALIVE (100 * SECOND)

static uint64_t time_or(uint32_t milliseconds, uint64_t otherwise)
{
	return milliseconds ? milliseconds * MILLISECOND : otherwise;
}

static uint64_t new_stamp(bool listens)
{
	uint64_t stamp;

	random_fill(&stamp, sizeof(stamp));
	return listens ? (stamp & ~STAMP_CLIENT) | 1 : stamp | STAMP_CLIENT;
}

static void initialise(struct lnet_node *node, const struct lnet_options *options)
{
	node->nid = options->nid;
	node->stamp = new_stamp(options->listen);
	node->port = options->port;
	node->limits = (struct limits){
		.queue_depth = options->queue_depth ? options->queue_depth : DEFAULT_QUEUE_DEPTH,
		.fragments = LNET_MAX_FRAGMENTS,
		.message_bytes = MESSAGE_MAX_BYTES,
	};
	node->timeout = time_or(options->timeout_ms, DEFAULT_TIMEOUT);
	node->transaction_timeout =
		time_or(options->transaction_timeout_ms, DEFAULT_TRANSACTION_TIMEOUT);
	node->keepalive = time_or(options->keepalive_ms, DEFAULT_KEEPALIVE);
	list_init(&node->busy);
	list_init(&node->buffers);
	list_init(&node->finished);
	list_init(&node->spare);
	for (unsigned portal = 0; portal < LNET_PORTALS; portal++)
		list_init(&node->wildcard_matches[portal]);
}

static int start_listening(struct lnet_node *node)
{
	int error;

	node->listening_port = node->port ? node->port : LNET_PORT;
	error = fabric_listen(node->fabric, node->listening_port);
	if (error == EACCES && !node->port) {
		node->listening_port = LNET_UNPRIVILEGED_PORT;
		error = fabric_listen(node->fabric, node->listening_port);
	}
	if (error)
		return refuse(error, "cannot listen on port %u: %s", node->listening_port,
			      strerror(error));
	return 0;
}

EXPORT struct lnet_node *lnet_open(const struct lnet_options *options)
{
	struct lnet_node *node;
	int error;

	if (options->queue_depth == 1 || options->queue_depth > MAX_QUEUE_DEPTH)
		return refuse_null(EINVAL, "queue_depth is %u; use 2 to %u", options->queue_depth,
				   MAX_QUEUE_DEPTH);
	if (options->nid && !nid_is_o2ib(options->nid))
		return refuse_null(EINVAL, "nid %s is not on an o2ib network",
				   nid_format(options->nid).text);
	node = calloc(1, sizeof(*node));
	if (!node)
		return refuse_null(ENOMEM, "no memory for a node");
	initialise(node, options);
	node->fabric = fabric_open(node, nid_address(options->nid));
	if (!node->fabric) {
		free(node);
		return NULL;
	}
	error = options->listen ? start_listening(node) : 0;
	if (error) {
		lnet_close(node);
		errno = error;
		return NULL;
	}
	return node;
}

EXPORT void lnet_close(struct lnet_node *node)
{
	if (!node)
		return;
	table_for_each(entry, &node->peers)
		peer_destroy(container_of(entry, struct peer, in_node), ECANCELED);
	fabric_close(node->fabric);
	list_for_each_safe(struct transfer, transfer, &node->finished, queued)
		free(transfer);
	list_for_each_safe(struct transfer, transfer, &node->spare, queued)
		free(transfer);
	table_clear(&node->peers);
	table_clear(&node->cookies);
	table_clear(&node->exact_matches);
	list_for_each_safe(struct lnet_buffer, buffer, &node->buffers, in_node)
		free(buffer);
	free(node);
}

EXPORT uint16_t lnet_port(const struct lnet_node *node)
{
	return node->listening_port;
}

EXPORT const char *lnet_registration(const struct lnet_node *node)
{
	return fabric_registration(node->fabric);
}

/* The only place where connections post or close, so no callback has one vanish under it. */
static void flush(struct lnet_node *node)
{
	while (!list_is_empty(&node->busy)) {
		struct connection *connection =
			container_of(list_pop(&node->busy), struct connection, busy);

		if (connection->error)
			peer_close_connection(connection);
		else
			connection_flush(connection);
	}
}

static int check_request(const struct lnet_node *node, const struct lnet_request *request)
{
	const struct lnet_buffer *buffer = request->buffer;
	lnet_nid_t nid = request->target.nid;
	uint32_t size = buffer ? buffer->length : 0;

	if (!nid_is_o2ib(nid) || !nid_address(nid))
		return refuse(EINVAL, "target %s is no host on an o2ib network",
			      nid_format(nid).text);
	if (node->nid && nid != nid_with_address(node->nid, nid_address(nid)))
		return refuse(ENETUNREACH, "target %s is not on the network of %s",
			      nid_format(nid).text, nid_format(node->nid).text);
	if (request->portal >= LNET_PORTALS)
		return refuse(EINVAL, "portal is %u; the last is %u", request->portal,
			      LNET_PORTALS - 1);
	if (request->length > LNET_MAX_TRANSFER)
		return refuse(EMSGSIZE, "length is %u; split it into parts of at most %u bytes",
			      request->length, LNET_MAX_TRANSFER);
	if (buffer && buffer->node != node)
		return refuse(EINVAL, "the buffer belongs to another node");
	if ((uint64_t)request->offset + request->length > size)
		return refuse(EINVAL, "offset %u and length %u reach past the buffer's %u bytes",
			      request->offset, request->length, size);
	return 0;
}

static void describe(struct transfer *transfer, const struct lnet_request *request,
		     enum lnet_event_type ending)
{
	struct header *header = &transfer->header;
	struct lnet_event *event = &transfer->event;
	bool is_get = ending == LNET_EVENT_REPLY;

	header->type = is_get ? HEADER_GET : HEADER_PUT;
	header->payload_bytes = is_get ? 0 : request->length;
	header->length = event->requested = request->length;
	header->handle = HANDLE_NONE;
	header->match_bits = event->match_bits = request->match_bits;
	header->header_data = event->header_data = request->header_data;
	header->portal = event->portal = request->portal;
	header->offset = request->remote_offset;
	event->type = ending;
	event->peer = id_normalise(request->target);
	event->context = request->context;
	transfer->wants_response = ending != LNET_EVENT_SEND;
	transfer_use(transfer, request->buffer, request->offset, request->length);
}

static int submit(struct lnet_node *node, const struct lnet_request *request,
		  enum lnet_event_type ending)
{
	int error = check_request(node, request);
	struct transfer *transfer;
	struct peer *peer;

	if (error)
		return error;
	transfer = transfer_create(node);
	if (!transfer)
		return refuse(ENOMEM, "no memory for a transfer");
	describe(transfer, request, ending);
	peer = peer_get(node, transfer->event.peer);
	if (!peer) {
		transfer_free(node, transfer);
		return refuse(ENOMEM, "no memory for a peer");
	}
	node->now = fabric_now(node->fabric);
	peer_send(peer, transfer);
	flush(node);
	return 0;
}

EXPORT int lnet_put(struct lnet_node *node, const struct lnet_request *request)
{
	return submit(node, request, request->acknowledge ? LNET_EVENT_ACK : LNET_EVENT_SEND);
}

EXPORT int lnet_get(struct lnet_node *node, const struct lnet_request *request)
{
	return submit(node, request, LNET_EVENT_REPLY);
}

/* Timers come last: a user who was away for long may have left answers and credits unread. */
static bool make_progress(struct lnet_node *node, uint64_t deadline)
{
	uint64_t next_timer =
		min_u64(timers_next(&node->connection_timers), timers_next(&node->peer_timers));
	bool was_calm = fabric_progress(node->fabric, min_u64(deadline, next_timer));
	struct timer *timer;

	node->now = fabric_now(node->fabric);
	flush(node);
	while ((timer = timers_pop(&node->connection_timers, node->now)))
		connection_on_timer(container_of(timer, struct connection, timer));
	while ((timer = timers_pop(&node->peer_timers, node->now)))
		peer_on_timer(container_of(timer, struct peer, retry));
	flush(node);
	return was_calm;
}

EXPORT size_t lnet_poll(struct lnet_node *node, struct lnet_event *events, size_t capacity,
			int timeout_ms)
{
	uint64_t deadline = timeout_ms < 0 ? NEVER : 0;
	size_t count = 0;

	if (timeout_ms > 0)
		deadline = fabric_now(node->fabric) + (uint64_t)timeout_ms * MILLISECOND;
	while (list_is_empty(&node->finished))
		if (!make_progress(node, deadline) || node->now >= deadline)
			break;
	while (count < capacity && !list_is_empty(&node->finished)) {
		struct transfer *transfer =
			container_of(list_pop(&node->finished), struct transfer, queued);

		events[count++] = transfer->event;
		transfer_free(node, transfer);
	}
	return count;
}
