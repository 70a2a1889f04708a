#include "lnet/core/peer.h"

#include <errno.h>
#include <stdlib.h>

#include "util/explain.h"
#include "util/random.h"

/* Attempts are 1, 2, 4, ... milliseconds apart, up to this many doublings. */
#define MAX_DOUBLINGS 8

struct peer *peer_get(struct lnet_node *node, struct lnet_id id)
{
	uint64_t key = id.nid ^ random_mix(id.pid);
	struct peer *peer;

	for (struct table_node *entry = table_find(&node->peers, key); entry;
	     entry = table_find_next(entry)) {
		peer = container_of(entry, struct peer, in_node);
		if (id_equal(peer->id, id))
			return peer;
	}
	peer = malloc(sizeof(*peer));
	if (!peer)
		return NULL;
	*peer = (struct peer){ .node = node, .id = id, .limits = node->limits };
	list_init(&peer->connections);
	list_init(&peer->waiting);
	table_insert(&node->peers, &peer->in_node, key);
	return peer;
}

void peer_release(struct peer *peer)
{
	if (!list_is_empty(&peer->connections) || !list_is_empty(&peer->waiting))
		return;
	timer_stop(&peer->node->peer_timers, &peer->retry);
	table_remove(&peer->node->peers, &peer->in_node);
	free(peer);
}

void peer_destroy(struct peer *peer, int error)
{
	list_for_each_safe(struct connection, connection, &peer->connections, in_peer) {
		connection_fail(connection, error);
		connection_destroy(connection);
	}
	list_for_each_safe(struct transfer, transfer, &peer->waiting, queued)
		transfer_abort(peer->node, transfer, error);
	peer_release(peer);
}

bool peer_is_up(const struct peer *peer, uint64_t stamp)
{
	list_for_each(struct connection, connection, &peer->connections, in_peer)
		if (connection->state == CONNECTION_ESTABLISHED &&
		    connection->remote.stamp == stamp)
			return true;
	return false;
}

static uint16_t next_port(const struct peer *peer)
{
	if (peer->node->port)
		return peer->node->port;
	return peer->absences % 2 ? LNET_UNPRIVILEGED_PORT : LNET_PORT;
}

static void start_connecting(struct peer *peer)
{
	struct lnet_node *node = peer->node;
	struct connection *connection;

	if (peer->id.pid != LNET_PID_LUSTRE) {
		explain("LNet: process %#x at %s is not connected, and does not listen",
			peer->id.pid, nid_format(peer->id.nid).text);
		peer_destroy(peer, ENOTCONN);
		return;
	}
	connection = connection_create(peer, CONNECTION_CONNECTING);
	if (!connection) {
		peer_destroy(peer, ENOMEM);
		return;
	}
	if (!peer->attempts++)
		peer->give_up = node->now + node->timeout;
	connection->limits = peer->limits;
	connection->channel =
		channel_open(node->fabric, connection, nid_address(peer->id.nid), next_port(peer));
	if (!connection->channel)
		connection_fail(connection, errno);
}

void peer_send(struct peer *peer, struct transfer *transfer)
{
	list_for_each(struct connection, connection, &peer->connections, in_peer) {
		if (connection->state == CONNECTION_ESTABLISHED) {
			connection_send(connection, transfer);
			return;
		}
	}
	list_append(&peer->waiting, &transfer->queued);
	if (list_is_empty(&peer->connections) && !timer_is_running(&peer->retry))
		start_connecting(peer);
}

void peer_on_established(struct peer *peer, struct connection *connection)
{
	timer_stop(&peer->node->peer_timers, &peer->retry);
	peer->attempts = peer->absences = peer->races = 0;
	/* Transfers stay with the connection that was established first, and so in order. */
	list_remove(&connection->in_peer);
	list_append(&peer->connections, &connection->in_peer);
	while (!list_is_empty(&peer->waiting))
		connection_send(connection,
				container_of(list_pop(&peer->waiting), struct transfer, queued));
}

void peer_close_connection(struct connection *connection)
{
	struct peer *peer = connection->peer;
	struct lnet_node *node = peer->node;
	/* If the peer's own attempt fell through, ours may still succeed. */
	bool will_retry = connection->will_retry || connection->state == CONNECTION_ACCEPTING;
	int error = connection->error;

	connection_destroy(connection);
	if (!list_is_empty(&peer->connections))
		return;
	if (list_is_empty(&peer->waiting) || !will_retry ||
	    (peer->attempts && node->now >= peer->give_up))
		peer_destroy(peer, error);
	else
		timer_start(&node->peer_timers, &peer->retry,
			    node->now +
				    (MILLISECOND << min_u64(peer->attempts, MAX_DOUBLINGS)) / 2);
}

void peer_on_timer(struct peer *peer)
{
	if (list_is_empty(&peer->connections))
		start_connecting(peer);
}
