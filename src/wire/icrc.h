/*
 * The invariant CRC that ends each packet. It covers the headers before the BTH too, with the
 * fields that a router may change set to ones. These functions are thread-safe.
 */
#pragma once

#include "util/route.h"

/* What the packets of one flow share, and what was worked out for the length last seen. */
struct icrc_flow {
	struct route route;
	uint16_t source_port;
	bool is_ipv4;
	size_t length;
	uint32_t seed;   /* the CRC of the IP and UDP headers, with ID 0 */
	uint32_t rewind; /* leads from the ICRC back to the ID; 0 until needed */
};

/* Points `flow`, which was zeroed once, at these addresses. Cheap if they have not changed. */
void icrc_select(struct icrc_flow *flow, const struct route *route, uint16_t source_port);

/* Fills in the ICRC of a RoCEv2 packet that will travel with this IPv4 ID. */
void icrc_seal(struct icrc_flow *flow, uint16_t ip_id, uint8_t *packet, size_t length);
/*
 * A UDP socket does not show the IPv4 ID, so this accepts an ICRC that is right for any ID, which
 * leaves a 16-bit check. It is fastest if `likely_id` is right. `length` covers a BTH and an ICRC.
 */
bool icrc_check(struct icrc_flow *flow, uint16_t likely_id, const uint8_t *packet, size_t length);

/* Fills in the ICRC of a packet that follows frame_infiniband()'s headers. */
void icrc_seal_infiniband(const struct route *route, uint8_t *packet, size_t length);
