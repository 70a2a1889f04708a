/* librdmacm's headers, and what later releases have added to them. */
#pragma once

#include <infiniband/ib.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>

/* All of these came with release 60. */
#ifndef RAI_SA
#define RAI_SA 0x10
#define RAI_DNS 0x20

#define RDMA_CM_EVENT_ADDRINFO_RESOLVED (RDMA_CM_EVENT_TIMEWAIT_EXIT + 1)
#define RDMA_CM_EVENT_ADDRINFO_ERROR (RDMA_CM_EVENT_TIMEWAIT_EXIT + 2)
#define RDMA_CM_EVENT_USER (RDMA_CM_EVENT_TIMEWAIT_EXIT + 3)
#define RDMA_CM_EVENT_INTERNAL (RDMA_CM_EVENT_TIMEWAIT_EXIT + 4)

int rdma_resolve_addrinfo(struct rdma_cm_id *id, const char *node, const char *service,
			  const struct rdma_addrinfo *hints);
int rdma_query_addrinfo(struct rdma_cm_id *id, struct rdma_addrinfo **info);
int rdma_write_cm_event(struct rdma_cm_id *id, enum rdma_cm_event_type event, int status,
			uint64_t arg);
#endif
