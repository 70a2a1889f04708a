/*
 * The 40 bytes that precede a datagram in its receive buffer: the GRH, or for RoCEv2 the IP header,
 * which under IPv4 fills the last 20.
 */
#pragma once

#include "util/route.h"

#define GRH_BYTES 40u

/* `length` is that of the packet, from BTH to ICRC. */
void grh_encode(uint8_t grh[GRH_BYTES], const struct route *route, bool is_roce, size_t length);
/* Fills the global part of `route`. Returns false if the bytes are no such header. */
bool grh_decode(const uint8_t grh[GRH_BYTES], bool is_roce, struct route *route);
