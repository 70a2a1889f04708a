/* The addressing of a packet: what an address vector puts in its LRH and GRH, or its IP header. */
#pragma once

#include <infiniband/verbs.h>
#include <netinet/in.h>

#include "util/compiler.h"

enum {
	LAST_UNICAST_LID = 0xbfff,
	FIRST_MULTICAST_LID = 0xc000
};

struct route {
	union ibv_gid sgid, dgid; /* an IPv4 address is held in its IPv6-mapped form */
	uint32_t flow_label;
	uint16_t slid, dlid;
	uint8_t sl, traffic_class, hop_limit;
	uint8_t is_global;
};

static inline bool gid_equal(const union ibv_gid *a, const union ibv_gid *b)
{
	return memcmp(a, b, sizeof(*a)) == 0;
}

static inline bool gid_is_zero(const union ibv_gid *gid)
{
	return !gid->global.subnet_prefix && !gid->global.interface_id;
}

static inline bool gid_is_ipv4(const union ibv_gid *gid)
{
	static const uint8_t prefix[12] = { [10] = 0xff, [11] = 0xff };

	return memcmp(gid->raw, prefix, sizeof(prefix)) == 0;
}

static inline bool gid_is_multicast(const union ibv_gid *gid)
{
	return gid->raw[0] == 0xff || (gid_is_ipv4(gid) && gid->raw[12] >> 4 == 0xe);
}

#define LINK_LOCAL_PREFIX UINT64_C(0xfe80000000000000)
/* A GUID under our own OUI, for a port that has no hardware address to make one from. */
#define OWN_GUID UINT64_C(0x02a7b50000000000)

/* The GID of an InfiniBand port, unless the subnet gives it another. */
static inline union ibv_gid gid_from_lid(uint16_t lid)
{
	return (union ibv_gid){ .global = { htobe64(LINK_LOCAL_PREFIX), htobe64(OWN_GUID | lid) } };
}

/* Groups are told apart by GID, so every member can work out a group's LID for itself. */
uint16_t multicast_lid(const union ibv_gid *group);

/* The way back. */
static inline struct route route_reversed(const struct route *route)
{
	struct route back = *route;

	back.sgid = route->dgid;
	back.dgid = route->sgid;
	back.slid = route->dlid;
	back.dlid = route->slid;
	return back;
}

/*
 * The priority that the kernel gives a packet, and that a VLAN interface maps to its tag's. It is
 * the SL's low three bits, short of 7, which needs privilege; but an IPv4 TOS overrides that.
 */
static inline unsigned route_priority(const struct route *route)
{
	static const uint8_t by_tos[] = { 0, 2, 6, 4 };

	if (route->traffic_class && gid_is_ipv4(&route->dgid))
		return by_tos[route->traffic_class >> 3 & 3];
	return min_u64(route->sl & 7, 6);
}

/* The port lies at the same place in both families. */
union socket_address {
	struct sockaddr_in6 ipv6;
	struct sockaddr_in ipv4;
	struct sockaddr any;
};

/* `port` is in host order. `interface` is the scope of a link-local address. */
union socket_address gid_to_address(const union ibv_gid *gid, uint16_t port, unsigned interface);

/* Returns false unless `address` is IPv4 or IPv6. */
bool gid_from_address(union ibv_gid *gid, const struct sockaddr *address);

struct gid_text {
	char text[46];
};

/* An IPv4 GID reads as a dotted address, any other as IPv6. */
struct gid_text gid_format(const union ibv_gid *gid);
