/*
 * The datagrams of the InfiniBand connection manager (IBTA volume 1, chapter 12), and the header
 * that carries IP addresses in their private data (annex A11).
 */
#pragma once

#include "util/route.h"

enum {
	CM_MAD_BYTES = 256,
	CM_MAD_CLASS = 0x07,
	CM_MAX_PRIVATE_DATA = 224,
	CM_IP_HEADER_BYTES = 36,
	CM_MAX_RETRIES = 15,
};

/* The MAD's attribute. */
enum cm_kind {
	CM_REQ = 0x10,
	CM_MRA,
	CM_REJ,
	CM_REP,
	CM_RTU,
	CM_DREQ,
	CM_DREP,
	CM_SIDR_REQ,
	CM_SIDR_REP,
};

enum cm_state {
	CM_IDLE,
	CM_REQ_SENT,
	CM_REQ_RECEIVED,
	CM_REP_SENT,
	CM_REP_RECEIVED,
	CM_ESTABLISHED,
	CM_DREQ_SENT,
	CM_DREQ_RECEIVED,
	CM_SIDR_SENT,
	CM_SIDR_RECEIVED,
	CM_TIMEWAIT, /* over, but late messages may still come */
	CM_CLOSED,
	CM_STATE_COUNT,
};

/* Which message a REJ or an MRA answers. */
enum {
	CM_ABOUT_REQ,
	CM_ABOUT_REP,
	CM_ABOUT_OTHER
};

enum cm_reason {
	CM_REJ_TIMEOUT = 4,
	CM_REJ_INVALID_SERVICE = 8,
	CM_REJ_STALE = 10,
	CM_REJ_INVALID_MTU = 26,
	CM_REJ_CONSUMER = 28,
	CM_REJ_VENDOR_OPTION = 35,
	CM_SIDR_UNSUPPORTED = 1,
	CM_SIDR_REJECTED = 2,
};

enum {
	CM_TRANSPORT_RC,
	CM_TRANSPORT_UC,
	CM_TRANSPORT_EXTENDED = 3
};
enum {
	CM_EXTENDED_XRC = 1
};

/*
 * Any of the messages, in host order and from its sender's point of view. A field that its kind
 * does not carry is 0. Times are exponents: see cm_duration().
 */
struct cm_message {
	uint64_t transaction;
	uint64_t service_id; /* REQ and SIDR: a port space, then a 16-bit port */
	uint64_t guid;       /* REQ and REP; and the detail of a REJ for a timeout */
	uint32_t local_id, remote_id;
	uint32_t qp;     /* the sender's; but the receiver's in a DREQ */
	uint32_t xrc_qp; /* REP: takes the place of `qp` for an XRC target */
	uint32_t psn;    /* the first that the sender expects to receive */
	uint32_t qkey;
	struct route route; /* REQ: the primary path; `is_global` is not carried */
	uint16_t kind;
	uint16_t pkey;
	uint16_t reason; /* REJ and SIDR_REP */
	uint8_t about, detail_length;
	uint8_t responder_resources, initiator_depth;
	uint8_t transport, extended_transport;
	uint8_t flow_control, srq, retry_count, rnr_retry_count;
	uint8_t mtu, rate, subnet_local;
	uint8_t ack_timeout;    /* REQ: for the path; REP: the sender's share of it */
	uint8_t remote_timeout; /* REQ: how long the receiver may take to answer */
	uint8_t local_timeout;  /* REQ and MRA: how long the sender may */
	uint8_t max_retries;
	uint8_t private_data[CM_MAX_PRIVATE_DATA];
};

/* In nanoseconds. */
static inline uint64_t cm_duration(unsigned exponent)
{
	return UINT64_C(4096) << min_u64(exponent, 31);
}

/* How much private data a message of this kind carries. It has no length of its own. */
size_t cm_private_bytes(enum cm_kind kind);

/* `message->kind` is valid. Values are cut to the width of their fields. */
void cm_encode(uint8_t mad[CM_MAD_BYTES], const struct cm_message *message);
/* Returns false if the MAD is not one of these messages. */
bool cm_decode(struct cm_message *message, const uint8_t mad[CM_MAD_BYTES]);

/* An IPv4 address is held in its IPv6-mapped form. */
struct cm_ip_header {
	union ibv_gid source, destination;
	uint16_t source_port;
	uint8_t version; /* 4 or 6 */
};

void cm_ip_encode(uint8_t bytes[CM_IP_HEADER_BYTES], const struct cm_ip_header *header);
bool cm_ip_decode(struct cm_ip_header *header, const uint8_t bytes[CM_IP_HEADER_BYTES]);
