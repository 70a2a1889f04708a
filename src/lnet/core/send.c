/* A connection's queues, and turning their steps into chains. */
#include <errno.h>

#include "lnet/core/connection.h"
#include "lnet/core/peer.h"

/* The peer keeps this many receives for NOOPs. */
#define MAX_NOOPS 2
/* A peer that asks and asks, but takes no answers, may not use up our memory. */
#define MAX_BACKLOG 65536

void connection_adopt(struct connection *connection, struct transfer *transfer)
{
	transfer->connection = connection;
	list_append(&connection->transfers, &transfer->in_connection);
}

static void enqueue(struct transfer *transfer, enum queue queue, uint8_t step)
{
	struct connection *connection = transfer->connection;

	transfer->step = step;
	list_append(&connection->queues[queue], &transfer->queued);
	connection_touch(connection);
	if (queue != QUEUE_REQUESTS && ++connection->backlog > MAX_BACKLOG)
		connection_condemn(connection, "it is one of too many whose answers are not taken");
}

void connection_queue(struct transfer *transfer, uint8_t step)
{
	enqueue(transfer, QUEUE_FREE, step);
}

void connection_send(struct connection *connection, struct transfer *transfer)
{
	uint32_t room = connection->limits.message_bytes - MESSAGE_PAYLOAD_OFFSET;
	struct header *header = &transfer->header;
	bool is_request = header->type == HEADER_PUT || header->type == HEADER_GET;
	uint8_t step = MESSAGE_IMMEDIATE;

	connection_adopt(connection, transfer);
	header->source =
		(struct lnet_id){ connection->local.nid, stamp_pid(connection->local.stamp) };
	header->target = connection->peer->id;
	if (transfer->wants_response)
		header->handle =
			(struct handle){ connection->local.stamp, transfer_cookie(transfer) };
	if (header->payload_bytes > room) {
		step = MESSAGE_PUT_REQ;
	} else if (header->type == HEADER_GET && header->length > room) {
		step = MESSAGE_GET_REQ;
		transfer->wants_response = false; /* GET_DONE stands for the REPLY */
	}
	enqueue(transfer, is_request ? QUEUE_REQUESTS : QUEUE_RESPONSES, step);
}

void connection_acknowledge(struct connection *connection, const struct header *put,
			    uint32_t length)
{
	struct transfer *ack;

	if (put->handle.stamp == HANDLE_NONE.stamp && put->handle.cookie == HANDLE_NONE.cookie)
		return;
	ack = transfer_create(connection->node);
	if (!ack) {
		connection_fail(connection, ENOMEM);
		return;
	}
	ack->is_silent = true;
	ack->header.type = HEADER_ACK;
	ack->header.handle = put->handle;
	ack->header.match_bits = put->match_bits;
	ack->header.length = length;
	connection_send(connection, ack);
}

/* Every message returns all the credits that are owed. */
static void post(struct connection *connection, struct chain *chain, struct message *message,
		 uint8_t *space)
{
	int error;

	if (message) {
		message->credits = (uint8_t)connection->owed;
		message->source = connection->local;
		message->target = connection->remote;
		chain->message_bytes = message_encode(space, message);
		connection->granted += connection->owed;
		connection->owed = 0;
	}
	if (!chain->revoke) {
		connection->wants_noop = false;
		connection->last_post = connection->node->now;
	}
	error = channel_post(connection->channel, chain);
	if (error)
		connection_fail(connection, error);
}

/* Memory is mapped as late as possible, so that credits bound how much is mapped at once. */
static bool map(struct transfer *transfer, bool is_sink)
{
	const struct lnet_event *event = &transfer->event;
	struct iovec slice[LNET_MAX_FRAGMENTS];
	uint32_t count = buffer_slice(event->buffer, event->offset, event->length, slice);

	transfer->mapping = mapping_open(transfer->connection->node->fabric, slice, count,
					 event->length, is_sink);
	if (!transfer->mapping)
		transfer_set_error(transfer, errno);
	return transfer->mapping;
}

/* Maps what the step needs. If that fails, the step becomes one that says so, or none at all. */
static void prepare(struct transfer *transfer)
{
	switch (transfer->step) {
	case MESSAGE_GET_REQ:
		if (!map(transfer, true))
			transfer->step = MESSAGE_NONE;
		break;
	case MESSAGE_PUT_ACK:
		if (!transfer->event.length || !map(transfer, true))
			transfer->step = MESSAGE_PUT_NAK;
		break;
	case MESSAGE_PUT_DONE:
	case MESSAGE_GET_DONE:
		if (transfer->event.length)
			map(transfer, false);
		break;
	default:
		break;
	}
}

static bool needs_reservation(uint8_t step)
{
	return step == MESSAGE_PUT_REQ || step == MESSAGE_GET_REQ;
}

/* Fills in what is particular to the step's message, and notes what it costs. */
static void compose(struct transfer *transfer, struct message *message, struct chain *chain,
		    uint8_t *space)
{
	static const uint8_t answers[UINT8_MAX + 1] = {
		[MESSAGE_PUT_REQ] = MESSAGE_PUT_ACK,
		[MESSAGE_PUT_ACK] = MESSAGE_PUT_DONE,
		[MESSAGE_GET_REQ] = MESSAGE_GET_DONE,
	};
	struct connection *connection = transfer->connection;
	const struct lnet_event *event = &transfer->event;
	uint8_t step = transfer->step;

	message->type = step;
	message->header = transfer->header;
	message->echo = transfer->echo;
	message->status = event->status ? -event->status : (int32_t)event->length;
	transfer->awaited = answers[step];
	if (transfer->awaited)
		message->cookie = transfer_cookie(transfer);
	if (step == MESSAGE_IMMEDIATE)
		buffer_read(event->buffer, event->offset, transfer->header.payload_bytes,
			    space + MESSAGE_PAYLOAD_OFFSET);

	chain->enable = transfer->mapping;
	if (transfer->mapping && transfer->awaited) {
		message->sink = mapping_describe(transfer->mapping);
	} else if (transfer->mapping) {
		chain->write = &transfer->remote;
		chain->length = event->length;
	}

	connection->credits -= step == MESSAGE_IMMEDIATE || needs_reservation(step);
	connection->reservations -= needs_reservation(step);
	connection->owed += step == MESSAGE_PUT_NAK; /* no PUT_DONE will need the credit */
}

static void post_step(struct connection *connection, struct transfer *transfer, uint8_t *space)
{
	struct chain chain = { .transfer = transfer };
	struct message message;

	prepare(transfer);
	if (!transfer->step) {
		transfer_settle(transfer);
		return;
	}
	if (transfer->step == STEP_REVOKE)
		chain.revoke = transfer->mapping;
	else
		compose(transfer, &message, &chain, space);
	transfer->step = MESSAGE_NONE;
	transfer->posted++;
	transfer->last_post = connection->node->now;
	post(connection, &chain, chain.revoke ? NULL : &message, space);
}

/* Posts the first step of a queue, if it has one that can go. */
static bool post_first(struct connection *connection, enum queue queue)
{
	struct list *head = &connection->queues[queue];
	struct transfer *transfer;
	uint8_t *space;

	if (list_is_empty(head) || (queue != QUEUE_FREE && !connection->credits))
		return false;
	transfer = container_of(head->next, struct transfer, queued);
	if (needs_reservation(transfer->step) && !connection->reservations)
		return false;
	space = channel_reserve(connection->channel, transfer->remote.count);
	if (!space)
		return false;
	list_pop(head);
	connection->backlog -= queue != QUEUE_REQUESTS;
	post_step(connection, transfer, space);
	return true;
}

static bool post_next(struct connection *connection)
{
	/* Nothing overtakes a chain that waits for room, or a long one could wait for ever. */
	if (!list_is_empty(&connection->queues[QUEUE_FREE]))
		return post_first(connection, QUEUE_FREE);
	/* The peer is not to blame for answers that wait behind our own requests. */
	if (connection->backlog > MAX_BACKLOG / 2)
		return post_first(connection, QUEUE_RESPONSES);
	for (int tries = 0; tries < 2; tries++) {
		connection->turn =
			connection->turn == QUEUE_REQUESTS ? QUEUE_RESPONSES : QUEUE_REQUESTS;
		if (post_first(connection, connection->turn))
			return true;
	}
	return false;
}

/* At half the depth, rounded up, the peer can have at most two such NOOPs unread. */
static void post_noop_if_due(struct connection *connection)
{
	bool owes_half = 2 * connection->owed >= connection->limits.queue_depth;
	uint8_t *space;

	if ((!owes_half && !connection->wants_noop) || connection->noops == MAX_NOOPS)
		return;
	space = channel_reserve(connection->channel, 0);
	if (!space)
		return;
	connection->noops++;
	connection->last_noop = connection->node->now;
	/* A peer that is not polling posts no new receives. */
	if (!owes_half && connection->keepalives == MAX_NOOPS) {
		post(connection, &(struct chain){ .is_probe = true }, NULL, space);
		return;
	}
	connection->keepalives += !owes_half;
	post(connection, &(struct chain){ 0 }, &(struct message){ .type = MESSAGE_NOOP }, space);
}

void connection_flush(struct connection *connection)
{
	bool is_drained;

	while (!connection->error && post_next(connection))
		connection->stalled_since = NEVER;
	if (connection->error)
		return;
	post_noop_if_due(connection);
	is_drained = !connection->backlog && list_is_empty(&connection->queues[QUEUE_REQUESTS]);
	if (!is_drained && connection->stalled_since == NEVER)
		connection->stalled_since = connection->node->now;
}

void connection_on_sent(struct connection *connection, struct transfer *transfer)
{
	connection_touch(connection);
	if (!transfer) {
		connection->noops--;
		return;
	}
	transfer->posted--;
	transfer_settle(transfer);
}
