/* A connection's life and its timers. send.c and receive.c move its messages. */
#include "lnet/core/connection.h"

#include <stdlib.h>

#include "lnet/core/peer.h"
#include "util/explain.h"

/* Deadlines that are closer together than this are handled in one pass. */
#define TIMER_SLACK (5 * MILLISECOND)

struct connection *connection_create(struct peer *peer, enum connection_state state)
{
	struct lnet_node *node = peer->node;
	struct connection *connection = calloc(1, sizeof(*connection));

	if (connection)
		connection->farewell = transfer_create(node);
	if (!connection || !connection->farewell) {
		free(connection);
		return NULL;
	}
	connection->node = node;
	connection->peer = peer;
	connection->state = state;
	connection->stalled_since = NEVER;
	connection->local.stamp = node->stamp;
	connection->remote.nid = peer->id.nid;
	list_init(&connection->busy);
	list_init(&connection->transfers);
	for (int i = 0; i < QUEUE_COUNT; i++)
		list_init(&connection->queues[i]);
	list_append(&peer->connections, &connection->in_peer);
	connection_allow_time(connection);
	return connection;
}

void connection_allow_time(struct connection *connection)
{
	struct lnet_node *node = connection->node;

	timer_start(&node->connection_timers, &connection->timer,
		    fabric_now(node->fabric) + node->timeout);
}

/* A node may answer to many NIDs, so each connection has its own reply to a ping. */
static void prepare_ping(struct connection *connection)
{
	enum {
		FEATURE_BASE = 1,
		FEATURE_STATUS = 2,
		STATUS_UP = 0x15aac0de
	};

	connection->ping_info = (struct lnet_ping_info){
		.magic = LNET_PING_MAGIC,
		.features = FEATURE_BASE | FEATURE_STATUS,
		.pid = stamp_pid(connection->local.stamp),
		.count = 2,
		.interfaces = { { NID_LOOPBACK, STATUS_UP, 0 },
				{ connection->local.nid, STATUS_UP, 0 } },
	};
	connection->ping_fragment =
		(struct iovec){ &connection->ping_info, sizeof(connection->ping_info) };
	connection->ping_buffer = (struct lnet_buffer){ .length = sizeof(connection->ping_info),
							.count = 1,
							.fragments = &connection->ping_fragment };
}

/*
 * Posting never touches the timer. Instead it runs at least once in the shortest timeout, so it
 * meets every deadline before that passes.
 */
static void arm_timer(struct connection *connection, uint64_t now, uint64_t deadline)
{
	struct lnet_node *node = connection->node;
	uint64_t period =
		min_u64(min_u64(node->timeout, node->transaction_timeout), node->keepalive);

	timer_start(&node->connection_timers, &connection->timer,
		    min_u64(now + period, max_u64(deadline, now + TIMER_SLACK)));
}

void connection_establish(struct connection *connection)
{
	connection->state = CONNECTION_ESTABLISHED;
	connection->credits = connection->limits.queue_depth;
	connection->reservations = connection->limits.queue_depth;
	connection->granted = connection->limits.queue_depth;
	connection->last_post = fabric_now(connection->node->fabric);
	prepare_ping(connection);
	arm_timer(connection, connection->last_post, NEVER);
	peer_on_established(connection->peer, connection);
}

void connection_touch(struct connection *connection)
{
	if (!list_is_linked(&connection->busy))
		list_append(&connection->node->busy, &connection->busy);
}

void connection_fail(struct connection *connection, int error)
{
	if (!connection->error)
		connection->error = error;
	connection_touch(connection);
}

void connection_condemn(struct connection *connection, const char *offence)
{
	explain("LNet: closing the connection to %s over a message: %s",
		nid_format(connection->remote.nid).text, offence);
	connection_fail(connection, EPROTO);
}

void connection_destroy(struct connection *connection)
{
	struct lnet_node *node = connection->node;
	struct transfer *farewell = connection->farewell;

	if (connection->channel)
		channel_close(connection->channel);
	list_for_each_safe(struct transfer, transfer, &connection->transfers, in_connection)
		transfer_abort(node, transfer, connection->error);
	list_remove(&connection->in_peer);
	list_remove(&connection->busy);
	timer_stop(&node->connection_timers, &connection->timer);

	farewell->event.type = LNET_EVENT_DISCONNECT;
	farewell->event.peer = connection->peer->id;
	farewell->is_silent = connection->state != CONNECTION_ESTABLISHED ||
			      peer_is_up(connection->peer, connection->remote.stamp);
	transfer_abort(node, farewell, connection->error);
	free(connection);
}

static void time_out(struct connection *connection, const char *what)
{
	explain("LNet: %s has taken more than %llu ms %s", nid_format(connection->remote.nid).text,
		(unsigned long long)(connection->node->timeout / MILLISECOND), what);
	connection_fail(connection, ETIMEDOUT);
}

/* Fails the connection if a wait that began at `start` has lasted too long. Returns the deadline.
 */
static uint64_t watch(struct connection *connection, uint64_t start, const char *what)
{
	uint64_t deadline = start + connection->node->timeout;

	if (deadline <= connection->node->now)
		time_out(connection, what);
	return deadline;
}

/*
 * A peer that stalls in mid-transfer may yet write to our memory, so only closing the connection
 * ends the transfer. A missing ACK or REPLY means just that nothing matched.
 */
static uint64_t watch_transfer(struct connection *connection, struct transfer *transfer)
{
	uint64_t deadline = transfer->last_post + connection->node->transaction_timeout;

	if (transfer->step)
		return NEVER; /* `stalled_since` covers the queues */
	if (transfer->awaited || transfer->posted)
		return watch(connection, transfer->last_post, "over a transfer");
	if (deadline > connection->node->now)
		return deadline;
	transfer_set_error(transfer, ETIMEDOUT);
	transfer_settle(transfer);
	return NEVER;
}

void connection_on_timer(struct connection *connection)
{
	const struct lnet_node *node = connection->node;
	uint64_t next = connection->last_post + node->keepalive;

	if (connection->state != CONNECTION_ESTABLISHED) {
		time_out(connection, "to connect");
		return;
	}
	if (next <= node->now) {
		connection->wants_noop = true;
		connection_touch(connection);
		next = NEVER;
	}
	if (connection->stalled_since != NEVER)
		next = min_u64(next,
			       watch(connection, connection->stalled_since, "to return a credit"));
	if (connection->noops)
		next = min_u64(next, watch(connection, connection->last_noop, "to take a NOOP"));
	list_for_each_safe(struct transfer, transfer, &connection->transfers, in_connection)
		if (!connection->error)
			next = min_u64(next, watch_transfer(connection, transfer));
	arm_timer(connection, node->now, next);
}
