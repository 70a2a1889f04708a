/* Socket addresses of the three families, and how this host's map to the port's GIDs. */
#pragma once

#include "rdmacm/id.h"

/* 0 for NULL, or for a family other than AF_INET, AF_INET6 and AF_IB. */
socklen_t address_length(const struct sockaddr *address);
/* Its host part. The wildcard of any family gives zeros. */
union ibv_gid address_host(const struct sockaddr *address);
uint16_t address_port(const struct sockaddr *address);
/* `space` matters only to AF_IB, and `interface` only to a link-local IPv6 address. */
void address_make(struct sockaddr_storage *address, int family, const union ibv_gid *host,
		  enum rdma_port_space space, uint16_t port, unsigned interface);

/* Finds the port's entry for `gid`. If there is none, returns false and gives the nearest. */
bool address_find_gid(const union ibv_gid *gid, struct ibv_gid_entry *entry);

/* Whether `address` is one of this host's. */
bool address_is_local(const struct sockaddr *address);
/* The GID that stands for one of this host's addresses. */
union ibv_gid address_to_gid(const struct sockaddr *address);
/* Asks the routing table, sending nothing, which address would reach `destination`. 0 or errno. */
int address_choose_source(const struct sockaddr *destination, union ibv_gid *source);
