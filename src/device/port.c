#include "device/port.h"

#include <endian.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netpacket/packet.h>
#include <sys/ioctl.h>

#include "util/explain.h"
#include "util/faults.h"
#include "util/local.h"

/* What a packet's headers may take of an interface's MTU, as the kernel reckons it. */
#define ROCE_HEADER_BYTES 96u
/* What a datagram's take at most: IPv6, UDP, BTH, DETH, an immediate and the ICRC. */
#define DATAGRAM_HEADER_BYTES 76u

enum {
	PHYSICAL_DISABLED = 3,
	PHYSICAL_LINK_UP = 5
};

int port_check_number(uint32_t number)
{
	if (number != PORT_NUMBER)
		return refuse(EINVAL, "port_num is %u, but the device's only port is %d", number,
			      PORT_NUMBER);
	return 0;
}

struct ibv_port_attr port_report(const struct port *port)
{
	struct ibv_port_attr attr = port->attr;

	if (faults_condition & FAULTS_PORT_DOWN) {
		attr.state = IBV_PORT_DOWN;
		attr.phys_state = PHYSICAL_DISABLED;
	}
	return attr;
}

int port_find_gid(const struct port *port, const union ibv_gid *gid)
{
	for (uint32_t slot = 0; slot < port->gid_count; slot++)
		if (gid_equal(&port->gids[slot].gid, gid))
			return (int)slot;
	return -1;
}

/* Takes the first empty slot. Returns false if there is none, or the port has this GID. */
static bool add_gid(struct port *port, const union ibv_gid *gid, uint32_t interface)
{
	int empty = port_find_gid(port, &(union ibv_gid){ 0 });
	uint32_t slot = empty < 0 ? port->gid_count : (uint32_t)empty;

	if (slot >= min_u64(port->attr.gid_tbl_len, PORT_MAX_GIDS) || port_find_gid(port, gid) >= 0)
		return false;
	port->gids[slot] = (struct port_gid){ *gid, interface };
	port->gid_count += empty < 0;
	return true;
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

static void add_every_address(struct port *port, const struct ifaddrs *all)
{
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
}

/* The network interface's addresses in their order: link-local, IPv4, and other IPv6. */
enum address_class {
	LINK_LOCAL,
	IPV4,
	OTHER,
	CLASS_COUNT
};

static enum address_class class_of(const union ibv_gid *gid)
{
	if (gid->global.subnet_prefix == htobe64(LINK_LOCAL_PREFIX))
		return LINK_LOCAL;
	return gid_is_ipv4(gid) ? IPV4 : OTHER;
}

/* No packet could reach the port at another interface's address, so programs must not pick one. */
static void add_network_addresses(struct port *port, const struct ifaddrs *all)
{
	uint32_t interface = port->network_interface;
	union ibv_gid gid;

	port->guid = interface_guid(all, interface);
	for (enum address_class class = 0; class < CLASS_COUNT; class ++) {
		for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
			if (entry->ifa_addr && gid_from_address(&gid, entry->ifa_addr) &&
			    class_of(&gid) == class && if_nametoindex(entry->ifa_name) == interface)
				add_gid(port, &gid, interface);
		if (!port->gid_count)
			add_link_local(port, port->guid, interface);
	}
	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
		if (entry->ifa_flags & IFF_LOOPBACK)
			add_address(port, entry);
}

/* EFA has one GID. Where the interface has more than its link-local address, that can be routed. */
static void keep_main_address(struct port *port)
{
	if (port->gid_count > 1 && port->gids[1].interface == port->gids[0].interface)
		port->gids[0] = port->gids[1];
	memset(&port->gids[1], 0, sizeof(port->gids) - sizeof(port->gids[0]));
	port->attr.gid_tbl_len = 1;
	port->gid_count = 1;
}

static int read_addresses(struct port *port)
{
	struct ifaddrs *all;

	if (getifaddrs(&all))
		return refuse(errno, "cannot list this host's addresses: %s", strerror(errno));
	if (!port_is_ethernet(port))
		port->attr.gid_tbl_len = PORT_MAX_GIDS;
	if (port->network_interface)
		add_network_addresses(port, all);
	else
		add_every_address(port, all);
	if (!port_is_ethernet(port))
		keep_main_address(port);
	freeifaddrs(all);
	return 0;
}

static unsigned interface_mtu_for(enum ibv_mtu mtu)
{
	return (1u << mtu_to_shift(mtu)) + ROCE_HEADER_BYTES;
}

/* The largest payload, padded to whole words, that an interface with this MTU carries. */
static uint32_t datagram_room(unsigned bytes)
{
	return bytes > DATAGRAM_HEADER_BYTES ? (bytes - DATAGRAM_HEADER_BYTES) & ~3u : 0;
}

/* `mtu` and `room` are what the link allows. A program that goes by active_mtu stays within both.
 */
static void set_sizes(struct port *port, enum ibv_mtu mtu, uint32_t room)
{
	port->max_datagram = port->datagram_limit ? min_u64(port->datagram_limit, room)
						  : 1u << mtu_to_shift(mtu);
	while (mtu > IBV_MTU_256 && 1u << mtu_to_shift(mtu) > port->max_datagram)
		mtu--;
	port->attr.active_mtu = mtu;
	if (port->attr.link_layer == IBV_LINK_LAYER_UNSPECIFIED)
		port->attr.max_msg_sz = port->max_datagram;
}

/* Sets the port's state and MTU from the network interface's. Returns its MTU, or 0 if it is gone.
 */
static unsigned read_link(struct port *port)
{
	struct ifreq request = { .ifr_ifindex = (int)port->network_interface };
	int probe = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	bool exists = ioctl(probe, SIOCGIFNAME, &request) == 0;
	bool is_running =
		exists && !ioctl(probe, SIOCGIFFLAGS, &request) && request.ifr_flags & IFF_RUNNING;
	unsigned bytes = exists && !ioctl(probe, SIOCGIFMTU, &request) ? request.ifr_mtu : 0;
	enum ibv_mtu mtu = port->attr.max_mtu;

	close_descriptor(&probe);
	while (mtu > IBV_MTU_256 && interface_mtu_for(mtu) > bytes)
		mtu--;
	set_sizes(port, mtu, datagram_room(bytes));
	port->attr.state =
		is_running && interface_mtu_for(mtu) <= bytes ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
	port->attr.phys_state = is_running ? PHYSICAL_LINK_UP : PHYSICAL_DISABLED;
	return bytes;
}

static int join_network(struct port *port, const char *name)
{
	if (!port_uses_ip(port))
		return refuse(EINVAL, "--network carries RoCE, which --device ib does not speak: "
				      "use --device roce");
	port->network_interface = if_nametoindex(name);
	if (!port->network_interface)
		return refuse(
			ENODEV,
			"--network names %s, but this host has no such interface: see `ip link`",
			name);

	unsigned bytes = read_link(port);

	if (bytes < interface_mtu_for(IBV_MTU_256))
		return refuse(EMSGSIZE, "the MTU of %s is %u, but RoCE needs at least %u: raise it",
			      name, bytes, interface_mtu_for(IBV_MTU_256));
	if (settings()->max_datagram > datagram_room(bytes))
		return refuse(
			EMSGSIZE,
			"--max-datagram is %u, but the MTU of %s is %u, which leaves room for "
			"%u: lower the one or raise the other",
			settings()->max_datagram, name, bytes, datagram_room(bytes));
	return 0;
}

bool port_refresh(struct port *port)
{
	struct port fresh = { .attr = port->attr, .network_interface = port->network_interface };
	bool has_changed = false;

	read_link(port);
	if (read_addresses(&fresh))
		return false;
	for (struct port_gid *slot = port->gids; slot < port->gids + port->gid_count; slot++) {
		if (!gid_is_zero(&slot->gid) && port_find_gid(&fresh, &slot->gid) < 0) {
			*slot = (struct port_gid){ 0 };
			has_changed = true;
		}
	}
	for (uint32_t slot = 0; slot < fresh.gid_count; slot++)
		has_changed |= add_gid(port, &fresh.gids[slot].gid, fresh.gids[slot].interface);
	return has_changed;
}

void port_place(struct port *port, uint16_t lid, const union ibv_gid *gid, uint16_t sm_lid)
{
	port->attr.lid = lid;
	port->attr.sm_lid = sm_lid;
	port->guid = gid->global.interface_id;
	port->gids[0] = (struct port_gid){ .gid = *gid };
	port->gid_count = 1;
}

int port_init(struct port *port, const struct model *model)
{
	*port = (struct port){ .attr = model->port };
	port->max_transfer = model->max_rdma_size ? model->max_rdma_size : model->port.max_msg_sz;
	port->datagram_limit =
		settings()->max_datagram ? settings()->max_datagram : model->max_datagram;
	set_sizes(port, port->attr.active_mtu, UINT32_MAX);

	int error = settings()->network[0] ? join_network(port, settings()->network) : 0;

	if (error || port_uses_ip(port))
		return error ? error : read_addresses(port);
	port->guid = htobe64(OWN_GUID | port->attr.lid);
	add_link_local(port, port->guid, 0);
	return 0;
}

struct port_rate port_rate(const struct port *port)
{
	/* Both attributes have one bit set; these go by its position. */
	static const int widths[] = { 1, 4, 8, 12, 2 };
	static const struct {
		const char *name;
		int tenths; /* of a Gb/s, on each lane */
	} speeds[] = { { "SDR", 25 },  { "DDR", 50 },  { "QDR", 100 }, { "FDR10", 100 },
		       { "FDR", 140 }, { "EDR", 250 }, { "HDR", 500 }, { "NDR", 1000 } };
	size_t width = (size_t)ffs(port->attr.active_width) - 1;
	size_t speed = (size_t)ffs(port->attr.active_speed) - 1;

	if (width >= ARRAY_SIZE(widths) || speed >= ARRAY_SIZE(speeds))
		return (struct port_rate){ 0 };
	return (struct port_rate){ widths[width] * speeds[speed].tenths, widths[width],
				   speeds[speed].name };
}
