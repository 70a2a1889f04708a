/*
 * One end of one PUT, GET, ACK or REPLY, from the call or message that starts it to its event.
 *
 *	small             IMMEDIATE ->
 *	large PUT, REPLY  PUT_REQ ->     <- PUT_ACK or PUT_NAK     writes, PUT_DONE ->
 *	large GET         GET_REQ ->     <- writes, GET_DONE
 *
 * A transfer ends when it has nothing to post, nothing posted and nothing to wait for.
 */
#pragma once

#include "lnet/core/node.h"

/* A step that is no message: taking a sink away from the peer. */
#define STEP_REVOKE 0xff

struct transfer {
	struct list queued; /* with its peer or connection; then finished, then spare */
	struct list in_connection;
	struct table_node cookie; /* the key is 0 until the peer needs one */
	struct connection *connection;

	uint8_t step;        /* the message to post next, STEP_REVOKE or MESSAGE_NONE */
	uint8_t awaited;     /* MESSAGE_PUT_ACK (or its NAK), one of the DONEs, or MESSAGE_NONE */
	uint8_t posted;      /* chains not yet complete */
	bool wants_response; /* LNet's ACK or REPLY */
	bool is_decided;     /* the peer has told us the outcome; only local steps remain */
	bool is_silent;      /* has no event */
	uint64_t last_post;

	struct header header; /* to send; at a sink, the one that came */
	uint64_t echo;        /* the peer's cookie */
	struct descriptor remote;
	struct mapping *mapping;
	struct lnet_event event;
};

/* NULL if there is no memory. */
struct transfer *transfer_create(struct lnet_node *node);
/* Gives the transfer its bytes, and holds on to their buffer. */
void transfer_use(struct transfer *transfer, struct lnet_buffer *buffer, uint32_t offset,
		  uint32_t length);
void transfer_free(struct lnet_node *node, struct transfer *transfer);

uint64_t transfer_cookie(struct transfer *transfer);
struct transfer *transfer_find(struct lnet_node *node, uint64_t cookie);

/* Keeps the first error. A transfer that has failed moves no bytes and expects no response. */
void transfer_set_error(struct transfer *transfer, int error);
/* Ends the transfer if it has nothing left to do. */
void transfer_settle(struct transfer *transfer);
/* Ends a transfer that has no connection, or whose channel is closed. */
void transfer_abort(struct lnet_node *node, struct transfer *transfer, int error);
