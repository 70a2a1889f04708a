/*
 * A burst is one header and a run of consecutive packets of one message. The transport makes and
 * consumes bursts; the ring carries one whole, and the UDP link cuts it into packets. A single
 * packet is a burst too.
 *
 * Every packet but a message's last carries exactly one MTU. Fields are in host order, except
 * `immediate` under BURST_IMMEDIATE, which stays as the program gave it (network order).
 */
#pragma once

#include "util/compiler.h"

#define PSN_MASK 0xffffffu
#define QP_NUMBER_MASK 0xffffffu
#define MULTICAST_QP 0xffffffu

/* The most payload in one burst. */
#define BURST_MAX_BYTES 32768u

enum burst_service {
	SERVICE_RC,
	SERVICE_UC,
	SERVICE_UD,
	SERVICE_XRC,
	SERVICE_SRD,
	SERVICE_COUNT,
};

enum burst_operation {
	BURST_SEND,
	BURST_WRITE,
	BURST_READ,         /* no payload; `total` bytes are wanted */
	BURST_COMPARE_SWAP, /* the payload is a struct burst_atomic */
	BURST_FETCH_ADD,    /* likewise */
	BURST_ATOMIC_WRITE, /* the payload is the 8 bytes to store */
	BURST_READ_RESPONSE,
	BURST_ATOMIC_ACK, /* no payload; `original` is the result */
	BURST_ACK,        /* an ACK or NAK, by `syndrome` */
	BURST_OPERATION_COUNT,
};

enum burst_flags {
	BURST_FIRST = 1 << 0, /* holds the message's first packet */
	BURST_LAST = 1 << 1,  /* holds its last; a message of one packet has both */
	/* The next three come only with BURST_LAST. */
	BURST_IMMEDIATE = 1 << 2,
	BURST_INVALIDATE = 1 << 3, /* `immediate` is the key to invalidate */
	BURST_SOLICITED = 1 << 4,
	BURST_ACK_REQUEST = 1 << 5, /* set on the burst's last packet */
	/* The rest are hints that a link may ignore; no wire header has room for them. */
	BURST_STREAMING = 1 << 6, /* many requests are in flight: throughput matters, not delay */
	BURST_RESUME = 1 << 7,    /* on an ACK: a receive is now posted, so end the RNR wait */
};

/* The AETH syndrome: a kind in the top three bits, and a value in the low five. */
enum {
	SYNDROME_KIND = 0xe0,
	SYNDROME_VALUE = 0x1f,
	SYNDROME_ACK = 0x00,
	SYNDROME_RNR = 0x20,
	SYNDROME_NAK = 0x60,
	ACK_UNLIMITED = SYNDROME_ACK | 0x1f, /* no end-to-end credits */
	NAK_SEQUENCE = SYNDROME_NAK | 0,
	NAK_INVALID_REQUEST = SYNDROME_NAK | 1,
	NAK_REMOTE_ACCESS = SYNDROME_NAK | 2,
	NAK_REMOTE_OPERATION = SYNDROME_NAK | 3,
};

struct burst {
	uint8_t operation; /* enum burst_operation */
	uint8_t flags;     /* enum burst_flags */
	uint8_t service;   /* enum burst_service */
	uint8_t mtu_shift; /* log2 of the sender's path MTU; 0 for a single packet off the wire */
	uint16_t pkey;
	uint16_t length; /* of the payload, without padding */
	uint32_t dest_qp;
	uint32_t psn;       /* of the first packet */
	uint32_t source_qp; /* 0 where the wire does not carry it */
	union {
		uint32_t immediate;
		uint32_t msn; /* responses */
	};
	union {
		uint64_t address; /* with `rkey` and `total`: the RETH, on BURST_FIRST */
		uint64_t original;
	};
	union {
		uint32_t rkey;
		uint32_t syndrome; /* responses */
	};
	uint32_t total;
	union {
		uint32_t srq;         /* XRC requests */
		uint32_t qkey;        /* datagrams */
		uint32_t carried_ack; /* RC, in a ring: the PSN of an ACK that rides on it */
	};
} __attribute__((packed, aligned(4)));

struct burst_atomic {
	uint64_t swap_add, compare;
};

static inline bool service_is_datagram(unsigned service)
{
	return service == SERVICE_UD || service == SERVICE_SRD;
}

static inline bool service_is_reliable(unsigned service)
{
	return service != SERVICE_UC && service != SERVICE_UD;
}

static inline bool burst_is_response(const struct burst *burst)
{
	return burst->operation >= BURST_READ_RESPONSE;
}

/* How many packets, and so PSNs, `bytes` of a message take. */
static inline uint32_t packet_count(uint32_t bytes, unsigned mtu_shift)
{
	return bytes ? ((bytes - 1) >> mtu_shift) + 1 : 1;
}

/* How far `psn` is ahead of `base`; negative for the half of the space that lies behind. */
static inline int32_t psn_distance(uint32_t psn, uint32_t base)
{
	return (int32_t)((psn - base) << 8) >> 8;
}
