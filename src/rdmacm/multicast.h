/* Joining multicast groups by address. The device does the delivering: see ibv_attach_mcast(). */
#pragma once

#include "rdmacm/id.h"

struct group {
	struct list link;
	struct sockaddr_storage address;
	union ibv_gid gid;
	uint16_t lid;
	unsigned unacknowledged;
	bool is_send_only;
};

/* Frees the groups of an id that is being destroyed. Its QP may be gone, so that is left alone. */
void multicast_forget(struct id *id);
