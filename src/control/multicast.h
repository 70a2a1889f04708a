/* The service knows which QPs on this host are in each multicast group. Senders do the copying. */
#pragma once

#include <infiniband/verbs.h>

#include "control/message.h"

enum {
	MULTICAST_ATTACH = CONTROL_TYPE(FAMILY_MULTICAST, 0), /* a multicast_member */
	MULTICAST_DETACH,                                     /* likewise */
	/* A group's GID. The reply is its members' QP numbers, each a uint32_t. */
	MULTICAST_LIST,
	/* The reply's descriptor is a multicast_bulletin. */
	MULTICAST_SUBSCRIBE,
};

#define MULTICAST_MAX_MEMBERS (CONTROL_MAX_BODY / sizeof(uint32_t))

struct multicast_member {
	union ibv_gid group;
	uint32_t qp;
};

/* In shared memory, so that a sender can check its lists without a system call. */
struct multicast_bulletin {
	_Atomic uint64_t changes; /* grows before an attach or a detach is answered */
};
