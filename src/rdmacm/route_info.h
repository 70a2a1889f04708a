/* What ibacm adds to rdma_getaddrinfo(): the record of the path that the hints name. */
#pragma once

#include "rdmacm/abi.h"

/*
 * Takes the lock itself. Gives `*info` the route, and may put an AF_IB entry before it. On any
 * failure it changes nothing, so that the caller falls back to its own defaults.
 */
void route_info_add(struct rdma_addrinfo **info, const struct rdma_addrinfo *hints);
