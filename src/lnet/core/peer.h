/*
 * A peer exists while it has a connection or a transfer waits for one. So a failed connection
 * leaves nothing behind, and the next transfer makes a new one.
 */
#pragma once

#include "lnet/core/connection.h"

struct peer {
	struct lnet_node *node;
	struct table_node in_node;
	struct lnet_id id;
	struct list connections; /* more than one only after simultaneous connects */
	struct list waiting;     /* transfers, for a connection */

	struct limits limits; /* to ask for; rejects lower them */
	struct timer retry;
	uint64_t give_up;
	uint32_t attempts;
	uint32_t absences; /* attempts that found no listener */
	uint32_t races;    /* its attempts that we have turned down in favour of ours */
};

/* Finds the peer or makes it. NULL if there is no memory. */
struct peer *peer_get(struct lnet_node *node, struct lnet_id id);
/* Frees the peer if it has nothing left. */
void peer_release(struct peer *peer);
/* Fails everything that the peer has, and frees it. */
void peer_destroy(struct peer *peer, int error);

/* Whether a connection to this incarnation is established, if perhaps doomed. */
bool peer_is_up(const struct peer *peer, uint64_t stamp);
void peer_send(struct peer *peer, struct transfer *transfer);
void peer_on_established(struct peer *peer, struct connection *connection);
/* Closes a doomed connection, and decides what becomes of the transfers that wait. */
void peer_close_connection(struct connection *connection);
void peer_on_timer(struct peer *peer);
