/*
 * The headers that go before a packet's BTH: IP and UDP for RoCEv2, LRH and GRH for InfiniBand.
 * `length` is always that of the packet, from BTH to ICRC. Each function returns how many bytes it
 * wrote.
 */
#pragma once

#include "util/route.h"

#define ROCE_UDP_PORT 4791

#define IPV4_HEADER_BYTES 20u
#define IPV6_HEADER_BYTES 40u
#define UDP_HEADER_BYTES 8u
#define LRH_BYTES 8u
#define FRAME_MAX_BYTES 48u

/* IPv4, with Don't Fragment set and this ID, if the route's GIDs are. The UDP checksum is 0. */
size_t frame_roce(uint8_t *bytes, const struct route *route, uint16_t source_port, uint16_t ip_id,
		  size_t length);
/* With a GRH if the route is global. */
size_t frame_infiniband(uint8_t *bytes, const struct route *route, size_t length);
