/*
 * One connection to a peer: its queues, credits and deadlines.
 *
 * No message is sent unless the peer has a receive for it. IMMEDIATE, PUT_REQ and GET_REQ spend a
 * credit, which the peer returns in any later message. The last two also reserve one of our own
 * receives for the answer, so answers never wait for credits, and floods cannot deadlock. PUT_DONE
 * lands on its PUT_REQ's credit, which the sink holds back until then.
 */
#pragma once

#include "lnet/core/buffer.h"
#include "lnet/core/transfer.h"

enum connection_state {
	CONNECTION_CONNECTING,
	CONNECTION_ACCEPTING,
	CONNECTION_ESTABLISHED
};

enum queue {
	QUEUE_REQUESTS,  /* the user's, in order */
	QUEUE_RESPONSES, /* LNet's ACKs and REPLYs, which take turns with them */
	QUEUE_FREE,      /* steps that need no credit */
	QUEUE_COUNT,
};

struct connection {
	struct lnet_node *node;
	struct peer *peer;
	struct channel *channel;
	struct list in_peer, busy;
	struct timer timer;
	enum connection_state state;
	int error;       /* once set, the connection only waits to be closed */
	bool will_retry; /* the error is a reject that another attempt may avoid */

	struct endpoint local, remote;
	struct limits limits;

	uint32_t credits;      /* ours to spend */
	uint32_t reservations; /* receives that are free for answers */
	uint32_t owed;         /* credits to return */
	uint32_t granted;      /* credits that the peer holds, as far as we know */
	uint32_t noops;        /* posted and not complete */
	uint32_t keepalives;   /* sent since the peer's last message */
	uint32_t backlog;      /* queued steps that the peer has caused */
	enum queue turn;
	struct list queues[QUEUE_COUNT];
	struct list transfers;

	uint64_t last_post, last_noop;
	uint64_t stalled_since; /* NEVER unless steps are queued and none can be posted */
	bool wants_noop;

	struct transfer *farewell; /* for the DISCONNECT event, which must not fail */
	struct lnet_ping_info ping_info;
	struct iovec ping_fragment;
	struct lnet_buffer ping_buffer;
};

/* The new connection has until the node's timeout to be established. NULL if out of memory. */
struct connection *connection_create(struct peer *peer, enum connection_state state);
void connection_establish(struct connection *connection);
/* Fails every transfer, and frees the connection. */
void connection_destroy(struct connection *connection);
/* Dooms the connection of a peer that has broken the protocol. */
COLD void connection_condemn(struct connection *connection, const char *offence);

/* Has the node flush the connection before control returns to the user. */
void connection_touch(struct connection *connection);
/* Makes the transfer the connection's. */
void connection_adopt(struct connection *connection, struct transfer *transfer);
/* Queues the transfer's next step, which needs no credit. */
void connection_queue(struct transfer *transfer, uint8_t step);
/* Adopts and queues a transfer whose header is ready, by whichever route suits its length. */
void connection_send(struct connection *connection, struct transfer *transfer);
/* Sends the ACK that `put` asks for, if it does. */
void connection_acknowledge(struct connection *connection, const struct header *put,
			    uint32_t length);
/* Posts whatever can be posted. */
void connection_flush(struct connection *connection);
void connection_on_timer(struct connection *connection);
