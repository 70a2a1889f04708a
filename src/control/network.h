/* A program's share in UDP port 4791, which the service holds for the host. */
#pragma once

#include <net/if.h>

#include "control/message.h"

enum {
	/*
	 * A network_join. The reply brings the socket to receive on. If a program is restating and
	 * the port is not free yet, the socket comes later, in a NETWORK_SOCKET notice.
	 */
	NETWORK_JOIN = CONTROL_TYPE(FAMILY_NETWORK, 0),
	NETWORK_SOCKET,
	/* A uint32_t: packets for this block of QP numbers now go to the sender's socket. */
	NETWORK_STEER,
};

struct network_join {
	char name[IF_NAMESIZE];
	uint32_t interface;   /* its index */
	uint32_t block_shift; /* a QP number shifted right by this is its block */
};
