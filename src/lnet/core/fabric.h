/*
 * All that the protocol needs from the world: a clock, reliable channels, and memory that a peer
 * can write. ../verbs provides it with verbs and librdmacm, and the tests with a simulation.
 *
 * The fabric calls the protocol back only from fabric_progress(). The protocol posts to a channel,
 * or closes one, only outside it.
 */
#pragma once

#include "lnet/core/message.h"

struct fabric;     /* one for each node */
struct channel;    /* a CM identifier and its RC QP */
struct mapping;    /* the memory of one bulk transfer */
struct connection; /* the protocol's side of a channel */
struct transfer;

/* A peer may send this many messages before any is taken: requests, answers and two NOOPs. */
static inline uint32_t receives_for_depth(uint32_t queue_depth)
{
	return 2 * queue_depth + 2;
}

/* Addresses are IPv4, in host order; 0 is any. Failures set errno. */
struct fabric *fabric_open(struct lnet_node *node, uint32_t address);
/* Every channel is closed already. */
void fabric_close(struct fabric *fabric);
int fabric_listen(struct fabric *fabric, uint16_t port);
uint64_t fabric_now(const struct fabric *fabric);
const char *fabric_registration(const struct fabric *fabric);
/*
 * Reports what has happened, after waiting a while if nothing has, but not past `deadline`. Returns
 * false if a signal ended the wait.
 */
bool fabric_progress(struct fabric *fabric, uint64_t deadline);

/* Looks for a route; handshake_on_route() follows. */
struct channel *channel_open(struct fabric *fabric, struct connection *connection, uint32_t address,
			     uint16_t port);
/* These two post the receives, then send the greeting. */
int channel_connect(struct channel *channel, uint32_t queue_depth, const uint8_t *greeting);
int channel_accept(struct channel *channel, struct connection *connection, uint32_t queue_depth,
		   const uint8_t *greeting);
/* Turns down and frees a channel that handshake_on_request() was given. */
void channel_reject(struct channel *channel, const uint8_t *reject);
/* On return nothing more is reported, and the channel touches no memory. */
void channel_close(struct channel *channel);

/* What one post does, in this order. connection_on_sent() reports it, in the order of posting. */
struct chain {
	struct transfer *transfer;
	struct mapping *enable;         /* if not NULL, comes into force */
	const struct descriptor *write; /* if not NULL, receives the first `length` of `enable` */
	uint32_t length;
	uint32_t message_bytes; /* are sent from the reserved space; or, with 0, */
	struct mapping *revoke; /* this sink is taken away from the peer; or */
	bool is_probe;          /* an empty write, which needs no receive, asks if it is alive */
};

/* Space for the next message, or NULL while a chain with that many writes would not fit. */
uint8_t *channel_reserve(struct channel *channel, uint32_t writes);
int channel_post(struct channel *channel, const struct chain *chain);

/* Prepares `length` bytes, not 0, as a sink for the peer's writes or as the source of ours. */
struct mapping *mapping_open(struct fabric *fabric, const struct iovec *fragments, uint32_t count,
			     uint32_t length, bool is_sink);
/* What to tell the peer about a sink. It has one fragment. */
struct descriptor mapping_describe(struct mapping *mapping);
/* Whether it takes a chain to keep the peer out of a sink, or only mapping_close(). */
bool mapping_needs_revoking(const struct mapping *mapping);
/*
 * No chain refers to the mapping any more, and any that needs it is revoked or its channel closed.
 * The first `received` bytes of a sink are in its fragments on return.
 */
void mapping_close(struct mapping *mapping, uint32_t received, bool channel_failed);

/* The protocol's side. */

/* Starts afresh the time for connecting, after a step that has waited for our own user to poll. */
void connection_allow_time(struct connection *connection);
void handshake_on_route(struct connection *connection, uint32_t local_address);
/* Must call channel_accept() or channel_reject(). */
void handshake_on_request(struct lnet_node *node, struct channel *channel, uint32_t local_address,
			  uint32_t remote_address, const uint8_t *greeting, size_t length);
/* The acceptor's is empty, and may come late or twice. */
void handshake_on_established(struct connection *connection, const uint8_t *greeting,
			      size_t length);
void handshake_on_rejected(struct connection *connection, struct reject reject);
/* The fabric posts the buffer again on return. */
void connection_on_receive(struct connection *connection, const uint8_t *bytes, size_t length);
void connection_on_sent(struct connection *connection, struct transfer *transfer);
/* Dooms the connection. The first error is the one that its transfers report. */
void connection_fail(struct connection *connection, int error);
