/* What each message does on arrival. A handler returns NULL, or how the peer broke the protocol. */
#include <stdlib.h>
#include <string.h>

#include "lnet/core/connection.h"
#include "lnet/core/peer.h"
#include "util/explain.h"

/* The kernel's errno values end here. */
#define MAX_ERRNO 4095

static struct lnet_buffer *match(struct connection *connection, const struct header *header,
				 uint32_t *length)
{
	struct lnet_buffer *buffer = NULL;

	if (header->type == HEADER_GET && header->portal == LNET_PING_PORTAL &&
	    header->match_bits == LNET_PING_MATCH_BITS && !header->offset) {
		*length = min_u64(*length, connection->ping_buffer.length);
		return &connection->ping_buffer;
	}
	if (*length <= LNET_MAX_TRANSFER)
		buffer = buffer_match(connection->node, header, length);
	if (!buffer)
		explain("LNet: no buffer on portal %u takes %u bytes at offset %u from %s with "
			"match bits %#llx",
			header->portal, *length, header->offset,
			nid_format(header->source.nid).text,
			(unsigned long long)header->match_bits);
	return buffer;
}

/* Our end of a PUT or GET. If nothing matches, it is silent and has failed with ENODATA. */
static struct transfer *take_request(struct connection *connection, const struct header *header)
{
	struct transfer *transfer = transfer_create(connection->node);
	bool is_put = header->type == HEADER_PUT;
	uint32_t length = is_put ? header->payload_bytes : header->length;
	struct lnet_buffer *buffer;

	if (!transfer) {
		connection_fail(connection, ENOMEM);
		return NULL;
	}
	transfer->header = *header;
	transfer->event = (struct lnet_event){
		.type = is_put ? LNET_EVENT_PUT : LNET_EVENT_GET,
		.peer = connection->peer->id,
		.portal = header->portal,
		.requested = length,
		.match_bits = header->match_bits,
		.header_data = header->header_data,
	};
	buffer = header->type == HEADER_REPLY ? NULL : match(connection, header, &length);
	transfer->is_silent = !buffer || buffer == &connection->ping_buffer;
	if (buffer) {
		transfer_use(transfer, buffer, header->offset, length);
		transfer->event.context = buffer->match.context;
	} else {
		transfer_set_error(transfer, ENODATA);
	}
	return transfer;
}

/* The request that an ACK or REPLY answers; NULL if it has timed out. Any connection may bring it.
 */
static struct transfer *find_request(struct connection *connection, const struct header *response)
{
	struct transfer *request = transfer_find(connection->node, response->handle.cookie);
	uint32_t type = response->type == HEADER_ACK ? HEADER_PUT : HEADER_GET;

	if (!request || response->handle.stamp != connection->local.stamp ||
	    !request->wants_response || request->step || request->header.type != type ||
	    request->connection->peer != connection->peer)
		return NULL;
	return request;
}

static void take_response(struct transfer *request, uint32_t length)
{
	request->wants_response = false;
	request->event.length = min_u64(request->event.length, length);
}

static void on_small_response(struct connection *connection, const struct message *message)
{
	const struct header *header = &message->header;
	struct transfer *request = find_request(connection, header);

	if (!request)
		return;
	take_response(request, header->type == HEADER_ACK ? header->length : header->payload_bytes);
	if (header->type == HEADER_REPLY)
		buffer_write(request->event.buffer, request->event.offset, request->event.length,
			     message->payload);
	request->is_decided = true;
	transfer_settle(request);
}

static void on_small_request(struct connection *connection, const struct message *message)
{
	struct transfer *transfer = take_request(connection, &message->header);

	if (!transfer)
		return;
	if (message->header.type == HEADER_GET && !transfer->event.status) {
		transfer->header.type = HEADER_REPLY;
		transfer->header.payload_bytes = transfer->event.length;
		connection_send(connection, transfer);
		return;
	}
	transfer->connection = connection;
	buffer_write(transfer->event.buffer, transfer->event.offset, transfer->event.length,
		     message->payload);
	transfer_settle(transfer);
}

static const char *on_immediate(struct connection *connection, const struct message *message)
{
	connection->owed++;
	switch (message->header.type) {
	case HEADER_PUT:
	case HEADER_GET:
		on_small_request(connection, message);
		return NULL;
	case HEADER_ACK:
	case HEADER_REPLY:
		on_small_response(connection, message);
		return NULL;
	default:
		return "its LNet type is unknown";
	}
}

static const char *on_put_request(struct connection *connection, const struct message *message)
{
	const struct header *header = &message->header;
	struct transfer *sink = NULL;

	if (header->type != HEADER_PUT && header->type != HEADER_REPLY)
		return "a PUT_REQ carries neither a PUT nor a REPLY";
	if (header->type == HEADER_REPLY)
		sink = find_request(connection, header);
	if (sink && sink->connection == connection) {
		take_response(sink, header->payload_bytes);
	} else {
		sink = take_request(connection, header);
		if (!sink)
			return NULL;
		connection_adopt(connection, sink);
	}
	sink->echo = message->cookie;
	connection_queue(sink, MESSAGE_PUT_ACK);
	return NULL;
}

/* Keeps where the peer wants the bytes, sends no more than fit there, and queues the writes. */
static void write_to(struct transfer *source, const struct message *message, uint8_t closing)
{
	const struct descriptor *sink = &message->sink;
	size_t size = sink->count * sizeof(*sink->fragments);
	uint64_t room = 0;

	for (uint32_t i = 0; i < sink->count; i++)
		room += sink->fragments[i].length;
	source->event.length = min_u64(source->event.length, room);
	source->echo = message->cookie;
	source->remote = (struct descriptor){ sink->key, sink->count, malloc(size) };
	if (source->remote.fragments)
		memcpy(source->remote.fragments, sink->fragments, size);
	else
		transfer_set_error(source, ENOMEM);
	connection_queue(source, closing);
}

static const char *on_get_request(struct connection *connection, const struct message *message)
{
	struct transfer *source;

	if (message->header.type != HEADER_GET)
		return "a GET_REQ carries no GET";
	connection->owed++;
	source = take_request(connection, &message->header);
	if (source) {
		connection_adopt(connection, source);
		write_to(source, message, MESSAGE_GET_DONE);
	}
	return NULL;
}

/* PUT_ACK, PUT_NAK, PUT_DONE and GET_DONE. */
static const char *on_answer(struct connection *connection, const struct message *message)
{
	struct transfer *transfer = transfer_find(connection->node, message->echo);
	uint8_t type = message->type;

	if (!transfer || transfer->connection != connection ||
	    transfer->awaited != (type == MESSAGE_PUT_NAK ? MESSAGE_PUT_ACK : type))
		return "it answers nothing that was asked";
	if (type != MESSAGE_PUT_ACK &&
	    (message->status < -MAX_ERRNO || message->status > (int32_t)transfer->event.length))
		return "its status is neither an error nor a length that fits";
	transfer->awaited = MESSAGE_NONE;
	if (type == MESSAGE_PUT_DONE)
		connection->owed++;
	else
		connection->reservations++;

	if (type == MESSAGE_PUT_ACK) {
		write_to(transfer, message, MESSAGE_PUT_DONE);
		return NULL;
	}
	if (message->status < 0)
		transfer_set_error(transfer, -message->status);
	else
		transfer->event.length = type == MESSAGE_PUT_NAK ? 0 : (uint32_t)message->status;
	transfer->is_decided = !transfer->wants_response;
	if (transfer->mapping && mapping_needs_revoking(transfer->mapping))
		connection_queue(transfer, STEP_REVOKE);
	transfer_settle(transfer);
	return NULL;
}

static bool endpoint_equal(struct endpoint a, struct endpoint b)
{
	return a.nid == b.nid && a.stamp == b.stamp;
}

/* There is no routing, so a request comes from the peer and is for us. */
static const char *admit_request(struct connection *connection, struct header *header)
{
	if (!connection->granted)
		return "it was sent without a credit";
	connection->granted--;
	if (header->source.nid != connection->remote.nid ||
	    header->target.nid != connection->local.nid)
		return "it needs routing";
	header->source = connection->peer->id;
	return NULL;
}

static const char *dispatch(struct connection *connection, struct message *message)
{
	if (!endpoint_equal(message->source, connection->remote) ||
	    !endpoint_equal(message->target, connection->local))
		return "its NIDs or stamps are not the connection's";
	connection->credits += message->credits;
	if (connection->credits > connection->limits.queue_depth)
		return "it returns more credits than were spent";

	switch (message->type) {
	case MESSAGE_NOOP:
		return NULL;
	case MESSAGE_IMMEDIATE:
		return admit_request(connection, &message->header)
			       ?: on_immediate(connection, message);
	case MESSAGE_PUT_REQ:
		return admit_request(connection, &message->header)
			       ?: on_put_request(connection, message);
	case MESSAGE_GET_REQ:
		return admit_request(connection, &message->header)
			       ?: on_get_request(connection, message);
	case MESSAGE_CONNREQ:
	case MESSAGE_CONNACK:
		return "it is a greeting";
	default:
		return on_answer(connection, message);
	}
}

void connection_on_receive(struct connection *connection, const uint8_t *bytes, size_t length)
{
	struct fragment fragments[LNET_MAX_FRAGMENTS];
	struct message message;
	const char *offence;

	if (connection->error)
		return;
	/* The first message can overtake the CM's word that the connection is up. */
	if (connection->state == CONNECTION_ACCEPTING)
		connection_establish(connection);
	connection->keepalives = 0;
	message.sink.fragments = fragments;
	offence = message_decode(&message, bytes, length) ?: dispatch(connection, &message);
	if (offence)
		connection_condemn(connection, offence);
	connection_touch(connection);
}
