/*
 * Between bursts and the packets of the InfiniBand transport. Here a packet runs from its BTH to
 * its ICRC, which wire/icrc.h fills in and checks. These functions are pure.
 */
#pragma once

#include "wire/burst.h"

#define BTH_BYTES 12u
#define ICRC_BYTES 4u
/* Where the word that ends with the destination QP number lies. */
#define BTH_DEST_QP_OFFSET 4u
/* The most that headers, padding and the ICRC add to a payload. */
#define PACKET_MAX_OVERHEAD 52u

static inline uint32_t burst_packet_count(const struct burst *burst)
{
	return burst->mtu_shift ? packet_count(burst->length, burst->mtu_shift) : 1;
}

/*
 * Writes packet number `index` of a burst that the transport made, and returns its length. That
 * includes the ICRC, whose bytes are left alone.
 */
size_t packet_encode(uint8_t *bytes, const struct burst *burst, const void *payload,
		     uint32_t index);

struct packet {
	struct burst burst;
	const void *payload; /* in the bytes decoded, or at `operands` */
	struct burst_atomic operands;
};

/* Returns false if the bytes are no well-formed packet. The ICRC is not checked. */
bool packet_decode(struct packet *packet, const uint8_t *bytes, size_t length);
