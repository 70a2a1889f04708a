/*
 * The messages of o2iblnd: pure encode and decode. The driver's own fields travel in the sender's
 * byte order, which the magic number reveals; the LNet header inside is always little-endian.
 */
#pragma once

#include <anyverbs/lnet.h>

#include "util/compiler.h"

#define MESSAGE_MAX_BYTES 4096U
/* What precedes the payload of an IMMEDIATE: the driver's header and LNet's. */
#define MESSAGE_PAYLOAD_OFFSET 120U
#define MESSAGE_GREETING_BYTES 56U /* CONNREQ and CONNACK */
#define REJECT_BYTES 24U

enum message_type {
	MESSAGE_NONE = 0,
	MESSAGE_CONNREQ = 0xc0,
	MESSAGE_CONNACK = 0xc1,
	MESSAGE_NOOP = 0xd0,
	MESSAGE_IMMEDIATE = 0xd1,
	MESSAGE_PUT_REQ = 0xd2,
	MESSAGE_PUT_NAK = 0xd3,
	MESSAGE_PUT_ACK = 0xd4,
	MESSAGE_PUT_DONE = 0xd5,
	MESSAGE_GET_REQ = 0xd6,
	MESSAGE_GET_DONE = 0xd7,
};

/* What one end of a connection offers or has agreed to. */
struct limits {
	uint16_t queue_depth, fragments;
	uint32_t message_bytes;
};

/* A NID, and the incarnation of the node there. */
struct endpoint {
	lnet_nid_t nid;
	uint64_t stamp;
};

/* Names a transfer that awaits an ACK or a REPLY. */
struct handle {
	uint64_t stamp, cookie;
};

#define HANDLE_NONE ((struct handle){ UINT64_MAX, UINT64_MAX })

enum header_type {
	HEADER_ACK,
	HEADER_PUT,
	HEADER_GET,
	HEADER_REPLY
};

/* LNet's header. */
struct header {
	struct lnet_id target, source;
	uint32_t type; /* enum header_type */
	uint32_t payload_bytes;
	struct handle handle;
	uint64_t match_bits;     /* all but REPLY */
	uint64_t header_data;    /* PUT */
	uint32_t portal, offset; /* PUT and GET */
	uint32_t length;         /* GET: the most that is wanted. ACK: how much was taken */
};

struct fragment {
	uint64_t address;
	uint32_t length;
};

/* Memory that its owner lets the other end write. */
struct descriptor {
	uint32_t key, count;
	struct fragment *fragments;
};

struct message {
	uint8_t type; /* enum message_type */
	uint8_t credits;
	struct endpoint source, target;
	struct limits limits;   /* CONNREQ and CONNACK */
	struct header header;   /* IMMEDIATE, PUT_REQ and GET_REQ */
	uint64_t echo;          /* PUT_ACK, PUT_NAK and the DONEs: the cookie being answered */
	uint64_t cookie;        /* PUT_REQ, PUT_ACK and GET_REQ */
	int32_t status;         /* PUT_NAK and the DONEs: a length, or a negated errno value */
	struct descriptor sink; /* PUT_ACK and GET_REQ */
	const uint8_t *payload; /* a decoded IMMEDIATE */
};

/* Returns the length, which includes an IMMEDIATE's payload. The caller copies that in. */
uint32_t message_encode(uint8_t *bytes, const struct message *message);
/*
 * Returns NULL, or what is wrong. It sets only the fields of the message's type. `sink.fragments`
 * must point to room for LNET_MAX_FRAGMENTS.
 */
const char *message_decode(struct message *message, const uint8_t *bytes, size_t length);

enum reject_reason {
	REJECT_RACE = 1,
	REJECT_NO_RESOURCES,
	REJECT_FATAL,
	REJECT_INCOMPATIBLE,
	REJECT_STALE,
	REJECT_FRAGMENTS,
	REJECT_QUEUE_DEPTH,
	REJECT_NO_LISTENER,
	REJECT_EARLY,
	REJECT_REASON_COUNT,
};

struct reject {
	uint8_t reason; /* enum reject_reason */
	uint64_t stamp;
	struct limits limits;
};

void reject_encode(uint8_t bytes[REJECT_BYTES], const struct reject *reject);
/* Whatever is not a reject of this protocol, with a known reason, reads as REJECT_FATAL. */
struct reject reject_decode(const uint8_t *bytes, size_t length);
