#include "device/port.h"

#include <endian.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netpacket/packet.h>

#include "util/explain.h"

#define LINK_LOCAL_PREFIX UINT64_C(0xfe80000000000000)
/* A GUID under our own OUI, for a port that has no hardware address to make one from. */
#define OWN_GUID UINT64_C(0x02a7b50000000000)

int port_check_number(uint32_t number)
{
	if (number != PORT_NUMBER)
		return refuse(EINVAL, "port_num is %u, but the device's only port is %d", number,
			      PORT_NUMBER);
	return 0;
}

int port_find_gid(const struct port *port, const union ibv_gid *gid)
{
	for (uint32_t slot = 0; slot < port->gid_count; slot++)
		if (gid_equal(&port->gids[slot].gid, gid))
			return (int)slot;
	return -1;
}

static void add_gid(struct port *port, const union ibv_gid *gid, uint32_t interface)
{
	if (port->gid_count < min_u64(port->attr.gid_tbl_len, PORT_MAX_GIDS) &&
	    port_find_gid(port, gid) < 0)
		port->gids[port->gid_count++] = (struct port_gid){ *gid, interface };
}

static void add_link_local(struct port *port, __be64 interface_id, uint32_t interface)
{
	union ibv_gid gid = { .global = { htobe64(LINK_LOCAL_PREFIX), interface_id } };

	add_gid(port, &gid, interface);
}

static bool has_family(const struct ifaddrs *entry, int family)
{
	return entry->ifa_addr && entry->ifa_addr->sa_family == family;
}

static void add_address(struct port *port, const struct ifaddrs *entry)
{
	union ibv_gid gid;

	if (entry->ifa_addr && entry->ifa_flags & IFF_UP && gid_from_address(&gid, entry->ifa_addr))
		add_gid(port, &gid, if_nametoindex(entry->ifa_name));
}

/* The first IPv4 address of a working interface, and of the loopback if there is no other. */
static const struct ifaddrs *main_address(const struct ifaddrs *all)
{
	const struct ifaddrs *best = NULL;
	int best_rank = -1;

	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
		int rank = entry->ifa_flags & IFF_LOOPBACK ? 0
							   : 1 + !!(entry->ifa_flags & IFF_RUNNING);

		if (has_family(entry, AF_INET) && entry->ifa_flags & IFF_UP && rank > best_rank) {
			best = entry;
			best_rank = rank;
		}
	}
	return best;
}

/* The modified EUI-64 of the interface's Ethernet address, as RoCE cards use. */
static __be64 interface_guid(const struct ifaddrs *all, uint32_t interface)
{
	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
		const struct sockaddr_ll *link = (const void *)entry->ifa_addr;

		if (!has_family(entry, AF_PACKET) || entry->ifa_flags & IFF_LOOPBACK ||
		    link->sll_ifindex != (int)interface || link->sll_halen != ETHERNET_LL_SIZE)
			continue;

		const uint8_t *mac = link->sll_addr;
		uint8_t bytes[] = {
			mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]
		};
		__be64 guid;

		memcpy(&guid, bytes, sizeof(guid));
		return guid;
	}
	return htobe64(OWN_GUID);
}

static int read_interfaces(struct port *port)
{
	struct ifaddrs *all;

	if (getifaddrs(&all))
		return refuse(errno, "cannot list this host's addresses: %s", strerror(errno));

	const struct ifaddrs *first = main_address(all);
	uint32_t interface = if_nametoindex(first ? first->ifa_name : "lo");

	port->guid = interface_guid(all, interface);
	add_link_local(port, port->guid, interface);
	if (first)
		add_address(port, first);
	for (int loopback = 0; loopback <= 1; loopback++)
		for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
			if (!!(entry->ifa_flags & IFF_LOOPBACK) == loopback)
				add_address(port, entry);
	freeifaddrs(all);
	return 0;
}

int port_init(struct port *port, const struct model *model)
{
	*port = (struct port){ .attr = model->port };
	port->max_datagram = 1u << mtu_to_shift(port->attr.active_mtu);
	if (port_is_ethernet(port))
		return read_interfaces(port);
	port->guid = htobe64(OWN_GUID | port->attr.lid);
	add_link_local(port, port->guid, 0);
	return 0;
}
