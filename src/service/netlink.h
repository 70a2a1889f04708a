/* Questions for the kernel's route, neighbour and link tables. It answers each at once. */
#pragma once

#include <libmnl/libmnl.h>

#include "control/host.h"

/* An IP address on one interface. */
struct neighbour {
	union ibv_gid address;
	uint64_t interface;
};

/* Each returns 0 or an errno value. */

int netlink_find_route(const struct hop_request *request, struct neighbour *next);
/* ENOENT unless the kernel has an Ethernet address that it would use. */
int netlink_find_neighbour(const struct neighbour *neighbour, uint8_t mac[ETHERNET_LL_SIZE]);
/* Fills `hop` with the interface's own address. EAFNOSUPPORT if that is not an Ethernet one. */
int netlink_find_link(uint32_t interface, struct next_hop *hop);

/* Reads news of a neighbour. Returns whether it has a usable address, which is then in `mac`. */
bool netlink_read_neighbour(const struct nlmsghdr *message, struct neighbour *neighbour,
			    uint8_t mac[ETHERNET_LL_SIZE]);
/* Reads the description of a link. Returns whether it has an Ethernet address. */
bool netlink_read_link(const struct nlmsghdr *message, struct next_hop *hop);
