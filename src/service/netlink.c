#include "service/netlink.h"

#include <errno.h>
#include <linux/if_link.h>
#include <linux/rtnetlink.h>
#include <stdio.h>

enum {
	/* A link with many virtual functions has a long description. */
	MESSAGE_BYTES = 32768,
	USABLE = NUD_PERMANENT | NUD_NOARP | NUD_REACHABLE | NUD_PROBE | NUD_STALE | NUD_DELAY,
	IPV4_AT = 12, /* in a GID */
};

struct exchange {
	_Alignas(struct nlmsghdr) char bytes[MESSAGE_BYTES];
};

static struct nlmsghdr *begin(struct exchange *exchange, uint16_t type)
{
	struct nlmsghdr *message = mnl_nlmsg_put_header(exchange->bytes);

	message->nlmsg_type = type;
	message->nlmsg_flags = NLM_F_REQUEST;
	return message;
}

/* Sends the message, and puts the answer in its place. */
static int ask(struct nlmsghdr *message)
{
	struct mnl_socket *socket = mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC | SOCK_NONBLOCK);

	if (!socket)
		return errno;

	ssize_t length = mnl_socket_sendto(socket, message, message->nlmsg_len);

	if (length >= 0)
		length = mnl_socket_recvfrom(socket, message, MESSAGE_BYTES);

	int error = length < 0 || mnl_cb_run(message, length, 0, 0, NULL, NULL) < 0 ? errno : 0;

	mnl_socket_close(socket);
	return error;
}

static const struct nlattr *find_among(const void *attributes, size_t length, uint16_t type)
{
	const struct nlattr *attr;

	mnl_attr_for_each_payload(attributes,
				  length) if (mnl_attr_get_type(attr) == type) return attr;
	return NULL;
}

static const struct nlattr *find(const struct nlmsghdr *message, size_t header, uint16_t type)
{
	const char *first = mnl_nlmsg_get_payload_offset(message, header);

	return find_among(first, (const char *)mnl_nlmsg_get_payload_tail(message) - first, type);
}

static const struct nlattr *find_nested(const struct nlattr *nest, uint16_t type)
{
	return nest ? find_among(mnl_attr_get_payload(nest), mnl_attr_get_payload_len(nest), type)
		    : NULL;
}

static uint8_t family_of(const union ibv_gid *gid)
{
	return gid_is_ipv4(gid) ? AF_INET : AF_INET6;
}

static void put_address(struct nlmsghdr *message, uint16_t type, const union ibv_gid *gid)
{
	size_t start = gid_is_ipv4(gid) ? IPV4_AT : 0;

	mnl_attr_put(message, type, sizeof(*gid) - start, gid->raw + start);
}

/* The address follows `skipped` bytes of the attribute, if there is one. */
static void get_address(const struct nlattr *attr, size_t skipped, union ibv_gid *gid)
{
	size_t length = attr ? mnl_attr_get_payload_len(attr) - skipped : 0;

	if (length != sizeof(*gid) && length != sizeof(*gid) - IPV4_AT)
		return;
	*gid = (union ibv_gid){ .raw = { [10] = 0xff, [11] = 0xff } };
	memcpy(gid->raw + sizeof(*gid) - length, (char *)mnl_attr_get_payload(attr) + skipped,
	       length);
}

static bool get_mac(const struct nlattr *attr, uint8_t mac[ETHERNET_LL_SIZE])
{
	if (!attr || mnl_attr_get_payload_len(attr) != ETHERNET_LL_SIZE)
		return false;
	memcpy(mac, mnl_attr_get_payload(attr), ETHERNET_LL_SIZE);
	return true;
}

int netlink_find_route(const struct hop_request *request, struct neighbour *next)
{
	struct exchange exchange;
	struct nlmsghdr *message = begin(&exchange, RTM_GETROUTE);
	struct rtmsg *route = mnl_nlmsg_put_extra_header(message, sizeof(*route));

	route->rtm_family = family_of(&request->dgid);
	route->rtm_dst_len = route->rtm_src_len = route->rtm_family == AF_INET ? 32 : 128;
	put_address(message, RTA_DST, &request->dgid);
	put_address(message, RTA_SRC, &request->sgid);
	if (request->interface)
		mnl_attr_put_u32(message, RTA_OIF, request->interface);

	int error = ask(message);
	const struct nlattr *interface = error ? NULL : find(message, sizeof(*route), RTA_OIF);

	if (!interface)
		return error ? error : ENETUNREACH;
	*next = (struct neighbour){ request->dgid, mnl_attr_get_u32(interface) };
	get_address(find(message, sizeof(*route), RTA_GATEWAY), 0, &next->address);
	get_address(find(message, sizeof(*route), RTA_VIA), sizeof(struct rtvia), &next->address);
	return 0;
}

bool netlink_read_neighbour(const struct nlmsghdr *message, struct neighbour *neighbour,
			    uint8_t mac[ETHERNET_LL_SIZE])
{
	const struct ndmsg *entry = mnl_nlmsg_get_payload(message);

	*neighbour = (struct neighbour){ .interface = entry->ndm_ifindex };
	get_address(find(message, sizeof(*entry), NDA_DST), 0, &neighbour->address);
	return message->nlmsg_type == RTM_NEWNEIGH && entry->ndm_state & USABLE &&
	       get_mac(find(message, sizeof(*entry), NDA_LLADDR), mac);
}

int netlink_find_neighbour(const struct neighbour *neighbour, uint8_t mac[ETHERNET_LL_SIZE])
{
	struct exchange exchange;
	struct nlmsghdr *message = begin(&exchange, RTM_GETNEIGH);
	struct ndmsg *entry = mnl_nlmsg_put_extra_header(message, sizeof(*entry));
	struct neighbour found;

	entry->ndm_family = family_of(&neighbour->address);
	entry->ndm_ifindex = (int)neighbour->interface;
	put_address(message, NDA_DST, &neighbour->address);

	int error = ask(message);

	return error || netlink_read_neighbour(message, &found, mac) ? error : ENOENT;
}

static void read_vlan(const struct nlattr *data, struct next_hop *hop)
{
	const struct nlattr *id = find_nested(data, IFLA_VLAN_ID), *attr;
	const struct nlattr *map = find_nested(data, IFLA_VLAN_EGRESS_QOS);

	if (id)
		hop->vlan = mnl_attr_get_u16(id);
	if (!map)
		return;
	mnl_attr_for_each_nested(attr, map)
	{
		const struct ifla_vlan_qos_mapping *mapping = mnl_attr_get_payload(attr);

		if (mapping->from < SOCKET_PRIORITIES)
			hop->vlan_priorities[mapping->from] = mapping->to;
	}
}

bool netlink_read_link(const struct nlmsghdr *message, struct next_hop *hop)
{
	size_t header = sizeof(struct ifinfomsg);
	const struct nlattr *name = find(message, header, IFLA_IFNAME);
	const struct nlattr *info = find(message, header, IFLA_LINKINFO);
	const struct nlattr *kind = find_nested(info, IFLA_INFO_KIND);

	*hop = (struct next_hop){ .vlan = NO_VLAN };
	if (name)
		snprintf(hop->interface, sizeof(hop->interface), "%s", mnl_attr_get_str(name));
	if (kind && strcmp(mnl_attr_get_str(kind), "vlan") == 0)
		read_vlan(find_nested(info, IFLA_INFO_DATA), hop);
	return get_mac(find(message, header, IFLA_ADDRESS), hop->mac);
}

int netlink_find_link(uint32_t interface, struct next_hop *hop)
{
	struct exchange exchange;
	struct nlmsghdr *message = begin(&exchange, RTM_GETLINK);
	struct ifinfomsg *link = mnl_nlmsg_put_extra_header(message, sizeof(*link));

	link->ifi_index = (int)interface;

	int error = ask(message);

	return error || netlink_read_link(message, hop) ? error : EAFNOSUPPORT;
}
