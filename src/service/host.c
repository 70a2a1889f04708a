/*
 * The host family: it finds next hops, and says when they may have changed. Programs cache what it
 * tells them. It listens to the kernel only from an answer to the next change, and then has every
 * program forget everything, so an idle service does not wake.
 */
#include <errno.h>
#include <linux/rtnetlink.h>
#include <stdlib.h>

#include "service/netlink.h"
#include "service/service.h"
#include "util/host.h"
#include "util/local.h"
#include "util/table.h"

enum {
	DISCARD_PORT = 9,
	GROUPS = RTMGRP_LINK | RTMGRP_NEIGH | RTMGRP_IPV4_IFADDR | RTMGRP_IPV4_ROUTE |
		 RTMGRP_IPV4_RULE | RTMGRP_IPV6_IFADDR | RTMGRP_IPV6_ROUTE |
		 1 << (RTNLGRP_IPV6_RULE - 1),
};

/* A neighbour whose address some program has been told. */
struct told {
	struct table_node node;
	struct neighbour neighbour;
	uint8_t mac[ETHERNET_LL_SIZE];
};

static struct table told_neighbours;
static struct watch news = { .descriptor = -1 };

static struct told *find_told(const struct neighbour *neighbour)
{
	struct table_node *node =
		table_find(&told_neighbours, table_hash(neighbour, sizeof(*neighbour)));

	for (; node; node = table_find_next(node)) {
		struct told *told = container_of(node, struct told, node);

		if (memcmp(&told->neighbour, neighbour, sizeof(*neighbour)) == 0)
			return told;
	}
	return NULL;
}

static int remember(const struct neighbour *neighbour, const uint8_t mac[ETHERNET_LL_SIZE])
{
	if (find_told(neighbour))
		return 0;

	struct told *told = malloc(sizeof(*told));

	if (!told)
		return ENOMEM;
	told->neighbour = *neighbour;
	memcpy(told->mac, mac, sizeof(told->mac));
	table_insert(&told_neighbours, &told->node, table_hash(neighbour, sizeof(*neighbour)));
	return 0;
}

static void forget_everything(void)
{
	watch_end(service_epoll, &news);
	table_for_each(node, &told_neighbours) {
		table_remove(&told_neighbours, node);
		free(container_of(node, struct told, node));
	}
	list_for_each(struct client, client, &service_clients, link) {
		if (client->data[FAMILY_HOST])
			client_notify(client, HOST_HOPS_CHANGED, NULL, 0, -1);
		client->data[FAMILY_HOST] = NULL;
	}
}

/* Neighbours age all the time, which changes nothing. Any other news may change anything. */
static int stop_at_change(const struct nlmsghdr *message, UNUSED void *argument)
{
	struct neighbour neighbour;
	uint8_t mac[ETHERNET_LL_SIZE];

	if (message->nlmsg_type != RTM_NEWNEIGH && message->nlmsg_type != RTM_DELNEIGH)
		return MNL_CB_STOP;

	bool is_usable = netlink_read_neighbour(message, &neighbour, mac);
	const struct told *told = find_told(&neighbour);

	return !told || (is_usable && memcmp(told->mac, mac, sizeof(mac)) == 0) ? MNL_CB_OK
										: MNL_CB_STOP;
}

static void on_news(struct watch *watch, UNUSED uint32_t events)
{
	_Alignas(struct nlmsghdr) char bytes[8192];
	ssize_t length = recv(watch->descriptor, bytes, sizeof(bytes), MSG_TRUNC);

	if (length < 0 && errno == EAGAIN)
		return;
	/* News that was lost or cut short counts as a change. */
	if (length < 0 || (size_t)length > sizeof(bytes) ||
	    mnl_cb_run(bytes, length, 0, 0, stop_at_change, NULL) != MNL_CB_OK)
		forget_everything();
}

static int listen_for_news(void)
{
	struct sockaddr_nl groups = { .nl_family = AF_NETLINK, .nl_groups = GROUPS };

	if (news.descriptor >= 0)
		return 0;
	news = (struct watch){
		socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE), on_news
	};
	if (news.descriptor >= 0 &&
	    bind(news.descriptor, (struct sockaddr *)&groups, sizeof(groups)) == 0)
		return watch_start(service_epoll, &news);
	close_descriptor(&news.descriptor);
	return errno;
}

/* Without privilege, only a packet makes the kernel look for a neighbour. An empty one will do. */
static void probe(const struct neighbour *neighbour)
{
	int interface = (int)neighbour->interface;
	union socket_address address = gid_to_address(&neighbour->address, DISCARD_PORT, interface);
	int sender = socket(address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (setsockopt(sender, SOL_SOCKET, SO_BINDTOIFINDEX, &interface, sizeof(interface)) == 0)
		sendto(sender, NULL, 0, 0, &address.any, sizeof(address));
	close_descriptor(&sender);
}

/* RFC 1112 and RFC 2464. RoCE also writes an IPv4 group as ff0e::ffff:a.b.c.d. */
static void map_group(const union ibv_gid *gid, uint8_t mac[ETHERNET_LL_SIZE])
{
	union ibv_gid bare = *gid;
	const uint8_t *low = gid->raw + 12;

	bare.raw[0] = bare.raw[1] = 0;
	memcpy(mac,
	       gid_is_ipv4(&bare) ? (uint8_t[]){ 0x01, 0x00, 0x5e, low[1] & 0x7f, low[2], low[3] }
				  : (uint8_t[]){ 0x33, 0x33, low[0], low[1], low[2], low[3] },
	       ETHERNET_LL_SIZE);
}

static int find_hop(const struct hop_request *wanted, struct next_hop *hop)
{
	bool is_group = gid_is_multicast(&wanted->dgid),
	     needs_route = !wanted->is_local && !is_group;
	struct neighbour next = { .interface = wanted->interface };
	int error = needs_route ? netlink_find_route(wanted, &next) : 0;

	if (!error)
		error = netlink_find_link(next.interface, hop);
	if (is_group)
		map_group(&wanted->dgid, hop->mac);
	if (error || !needs_route)
		return error;
	error = netlink_find_neighbour(&next, hop->mac);
	if (error != ENOENT)
		return error ? error : remember(&next, hop->mac);
	if (wanted->may_probe)
		probe(&next);
	hop->is_pending = true;
	return 0;
}

static void handle_find_hop(struct request *request)
{
	const struct hop_request *wanted = request->body;
	struct next_hop hop;
	/* First, so that no change can fall between the answer and the news. */
	int error = listen_for_news();

	if (!error)
		error = find_hop(wanted, &hop);
	if (error == EAFNOSUPPORT) {
		request_refuse(request, error, "the way to %s is not Ethernet, so it has no MAC",
			       gid_format(&wanted->dgid).text);
	} else if (error) {
		request_refuse(request, error,
			       "the kernel has no way from %s to %s: %s; see `ip route get`",
			       gid_format(&wanted->sgid).text, gid_format(&wanted->dgid).text,
			       strerror(error));
	} else {
		request->client->data[FAMILY_HOST] = &news; /* it must hear of a change */
		request_reply(request, &hop, sizeof(hop), -1);
	}
}

static void client_gone(struct client *gone)
{
	list_for_each(struct client, client, &service_clients, link)
		if (client != gone && client->data[FAMILY_HOST])
			return;
	forget_everything();
}

static void describe(json_t *status)
{
	struct host_info info = host_info();

	json_object_set_new(status, "host",
			    json_pack("{s:s,s:s}", "os", info.os, "kernel", info.kernel));
}

const struct family host_family = {
	.handlers =
		(const struct handler[]){
			{ HOST_FIND_HOP, sizeof(struct hop_request), handle_find_hop },
			{ 0 },
		},
	.client_gone = client_gone,
	.describe = describe,
};
