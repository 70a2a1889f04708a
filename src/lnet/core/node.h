/* What the parts of the protocol share. The user serialises calls on a node, so nothing is locked.
 */
#pragma once

#include "lnet/core/fabric.h"
#include "lnet/core/nid.h"
#include "util/list.h"
#include "util/table.h"
#include "util/timer.h"

#define MAX_QUEUE_DEPTH 255 /* credits travel in one byte */

struct lnet_node {
	struct fabric *fabric;
	uint64_t now; /* as of the last call from the user, or the last progress */

	lnet_nid_t nid; /* 0 for any */
	uint64_t stamp;
	uint16_t port, listening_port;
	struct limits limits;
	uint64_t timeout, transaction_timeout, keepalive;

	struct table peers;
	struct list busy; /* connections with something to post, or to close */
	struct timers connection_timers, peer_timers;

	struct list buffers;
	struct table exact_matches;
	struct list wildcard_matches[LNET_PORTALS];

	uint64_t serial;      /* numbers cookies and attachments */
	struct table cookies; /* transfers that a peer may answer */
	struct list finished; /* transfers whose events the user has yet to take */
	struct list spare;
};

/*
 * o2iblnd knows a peer by its NID alone, and takes a new stamp for a restart. So that programs can
 * share a host, a node that does not listen says so in its stamp, whose low half is then its PID.
 * The kernel's stamps count microseconds, and never have this bit.
 */
#define STAMP_CLIENT (UINT64_C(1) << 63)
#define PID_CLIENT (UINT32_C(1) << 31)

static inline uint32_t stamp_pid(uint64_t stamp)
{
	return stamp & STAMP_CLIENT ? (uint32_t)stamp | PID_CLIENT : LNET_PID_LUSTRE;
}
