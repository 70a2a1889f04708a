/* An address on another host is resolved once its next hop has answered, as with the kernel. */
#pragma once

#include "rdmacm/id.h"

/*
 * The id has both its GIDs. Raises RDMA_CM_EVENT_ADDR_RESOLVED or _ADDR_ERROR, now or within the
 * timeout. Returns 0 or a refusal.
 */
int neighbour_resolve(struct id *id, int timeout_ms);
