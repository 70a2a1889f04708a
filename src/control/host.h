/* What the service knows of this host's network: where the kernel sends a packet next. */
#pragma once

#include <net/if.h>

#include "control/message.h"
#include "util/route.h"

enum {
	/* A hop_request; the reply is a next_hop. */
	HOST_FIND_HOP = CONTROL_TYPE(FAMILY_HOST, 0),
	/* A notice, with no body: any next_hop that was given before may now be wrong. */
	HOST_HOPS_CHANGED,
};

enum {
	NO_VLAN = 0xffff,
	SOCKET_PRIORITIES = 7 /* that need no privilege */
};

struct hop_request {
	union ibv_gid sgid, dgid;
	uint32_t interface; /* that the packet must leave by; 0 for any */
	uint8_t is_local;   /* it stays on this host, so the answer is the interface's own */
	uint8_t may_probe;  /* the kernel may be made to look for an unknown neighbour */
	uint16_t reserved;
};

struct next_hop {
	char interface[IF_NAMESIZE];
	uint8_t mac[ETHERNET_LL_SIZE];
	uint16_t vlan;
	uint8_t vlan_priorities[SOCKET_PRIORITIES]; /* what the tag gets for each */
	uint8_t is_pending;                         /* the neighbour has yet to answer */
};
