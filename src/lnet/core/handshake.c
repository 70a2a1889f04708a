/* Agreeing on a connection: CONNREQ, CONNACK and rejects, which travel as the CM's private data. */
#include "lnet/core/peer.h"
#include "util/explain.h"

/* After this many of our attempts have got nowhere, the lower NID's may win. */
#define MAX_RACES 20
/* Gives a server about a second to start, at either port. */
#define MAX_ABSENCES 12
/* A GET_REQ with one fragment must fit. */
#define LEAST_MESSAGE_BYTES 148

static const struct {
	int error;
	bool may_retry;
	const char *text;
} reasons[REJECT_REASON_COUNT] = {
	[REJECT_RACE] = { ECONNREFUSED, true, "it is connecting to us" },
	[REJECT_NO_RESOURCES] = { ENOBUFS, false, "it is out of resources" },
	[REJECT_FATAL] = { EPROTO, false, "it has another NID, or speaks another protocol" },
	[REJECT_INCOMPATIBLE] = { EPROTO, false, "it speaks another version" },
	[REJECT_STALE] = { ESTALE, true, "it remembers an earlier incarnation" },
	[REJECT_FRAGMENTS] = { EPROTO, true, "it takes fewer fragments" },
	[REJECT_QUEUE_DEPTH] = { EPROTO, true, "its queues are shorter" },
	[REJECT_NO_LISTENER] = { ECONNREFUSED, true, "nothing listens at the port" },
	[REJECT_EARLY] = { ECONNREFUSED, true, "it is still starting" },
};

/* Returns 0, or why a node with the limits `most` cannot work with `limits`. */
static enum reject_reason check_limits(const struct limits *limits, const struct limits *most)
{
	if (!limits->queue_depth || !limits->fragments ||
	    limits->message_bytes < LEAST_MESSAGE_BYTES ||
	    limits->message_bytes > most->message_bytes)
		return REJECT_FATAL;
	if (limits->queue_depth > most->queue_depth)
		return REJECT_QUEUE_DEPTH;
	return limits->fragments > most->fragments ? REJECT_FRAGMENTS : 0;
}

static void write_greeting(uint8_t bytes[MESSAGE_GREETING_BYTES],
			   const struct connection *connection, enum message_type type)
{
	message_encode(bytes, &(struct message){ .type = type,
						 .source = connection->local,
						 .target = connection->remote,
						 .limits = connection->limits });
}

static bool read_greeting(struct message *greeting, const uint8_t *bytes, size_t length,
			  enum message_type type)
{
	/* Nothing with fragments is this short. */
	length = min_u64(length, MESSAGE_GREETING_BYTES);
	*greeting = (struct message){ 0 };
	return !message_decode(greeting, bytes, length) && greeting->type == type;
}

/* The initiator */

void handshake_on_route(struct connection *connection, uint32_t local_address)
{
	uint8_t greeting[MESSAGE_GREETING_BYTES];
	int error;

	connection_allow_time(connection);
	connection->local.nid = nid_with_address(connection->remote.nid, local_address);
	write_greeting(greeting, connection, MESSAGE_CONNREQ);
	error = channel_connect(connection->channel, connection->limits.queue_depth, greeting);
	if (error)
		connection_fail(connection, error);
}

void handshake_on_established(struct connection *connection, const uint8_t *greeting, size_t length)
{
	struct message ack;

	if (connection->error || connection->state == CONNECTION_ESTABLISHED)
		return;
	if (connection->state == CONNECTION_CONNECTING) {
		if (!read_greeting(&ack, greeting, length, MESSAGE_CONNACK) ||
		    ack.source.nid != connection->remote.nid ||
		    ack.target.nid != connection->local.nid ||
		    ack.target.stamp != connection->local.stamp ||
		    check_limits(&ack.limits, &connection->limits)) {
			connection_condemn(connection, "its CONNACK does not fit our CONNREQ");
			return;
		}
		connection->remote = ack.source;
		connection->limits = ack.limits;
	}
	connection_establish(connection);
}

/* Takes on the peer's limit, unless that would make no difference. */
static bool lower(uint16_t *ours, uint16_t theirs)
{
	if (!theirs || theirs >= *ours)
		return false;
	*ours = theirs;
	return true;
}

void handshake_on_rejected(struct connection *connection, struct reject reject)
{
	struct peer *peer = connection->peer;
	bool will_retry = reasons[reject.reason].may_retry;

	if (reject.reason == REJECT_QUEUE_DEPTH)
		will_retry = lower(&peer->limits.queue_depth, reject.limits.queue_depth);
	else if (reject.reason == REJECT_FRAGMENTS)
		will_retry = lower(&peer->limits.fragments, reject.limits.fragments);
	else if (reject.reason == REJECT_NO_LISTENER)
		will_retry = ++peer->absences < MAX_ABSENCES;
	if (!will_retry)
		explain("LNet: %s refuses to connect: %s", nid_format(peer->id.nid).text,
			reasons[reject.reason].text);
	connection->will_retry = will_retry;
	connection_fail(connection, reasons[reject.reason].error);
}

/* The acceptor */

static enum reject_reason check_request(const struct lnet_node *node, const struct message *request,
					uint32_t local_address, uint32_t remote_address)
{
	lnet_nid_t nid =
		node->nid ? node->nid : nid_with_address(request->target.nid, local_address);

	if (!nid_is_o2ib(nid) || request->target.nid != nid ||
	    request->source.nid != nid_with_address(nid, remote_address))
		return REJECT_FATAL;
	if (request->target.stamp && request->target.stamp != node->stamp)
		return REJECT_STALE;
	return check_limits(&request->limits, &node->limits);
}

/* A new stamp means that the peer has restarted, and remembers nothing of its old connections. */
static void drop_stale_connections(struct peer *peer, uint64_t stamp)
{
	list_for_each(struct connection, connection, &peer->connections, in_peer)
		if (connection->state != CONNECTION_CONNECTING && connection->remote.stamp != stamp)
			connection_fail(connection, ESTALE);
}

/* When two nodes connect to each other at once, the attempt from the higher NID goes ahead. */
static bool loses_race(struct peer *peer, const struct message *request)
{
	if (request->source.nid >= request->target.nid || peer->races >= MAX_RACES)
		return false;
	list_for_each(struct connection, connection, &peer->connections, in_peer) {
		if (connection->state == CONNECTION_CONNECTING && !connection->error) {
			peer->races++;
			return true;
		}
	}
	return false;
}

static enum reject_reason accept_request(struct peer *peer, struct channel *channel,
					 const struct message *request)
{
	uint8_t greeting[MESSAGE_GREETING_BYTES];
	struct connection *connection;
	int error;

	drop_stale_connections(peer, request->source.stamp);
	if (loses_race(peer, request))
		return REJECT_RACE;
	connection = connection_create(peer, CONNECTION_ACCEPTING);
	if (!connection) {
		peer_release(peer);
		return REJECT_NO_RESOURCES;
	}
	connection->local.nid = request->target.nid;
	connection->remote = request->source;
	connection->limits = request->limits;
	write_greeting(greeting, connection, MESSAGE_CONNACK);
	error = channel_accept(channel, connection, connection->limits.queue_depth, greeting);
	if (error) {
		connection_fail(connection, error);
		return REJECT_NO_RESOURCES;
	}
	connection->channel = channel;
	return 0;
}

void handshake_on_request(struct lnet_node *node, struct channel *channel, uint32_t local_address,
			  uint32_t remote_address, const uint8_t *greeting, size_t length)
{
	struct reject reject = { REJECT_FATAL, node->stamp, node->limits };
	uint8_t bytes[REJECT_BYTES];
	struct message request;

	if (read_greeting(&request, greeting, length, MESSAGE_CONNREQ))
		reject.reason = check_request(node, &request, local_address, remote_address);
	if (!reject.reason) {
		struct lnet_id id = { request.source.nid, stamp_pid(request.source.stamp) };
		struct peer *peer = peer_get(node, id);

		reject.reason =
			peer ? accept_request(peer, channel, &request) : REJECT_NO_RESOURCES;
	}
	if (reject.reason) {
		reject_encode(bytes, &reject);
		channel_reject(channel, bytes);
	}
}
