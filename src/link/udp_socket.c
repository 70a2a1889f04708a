/* The sockets of the UDP link, and their options. */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/udp.h>

#include "link/udp_path.h"
#include "util/local.h"
#include "wire/frame.h"

static int set_option(int socket, int level, int name, int value)
{
	return setsockopt(socket, level, name, &value, sizeof(value));
}

static int open_on_interface(int family, unsigned interface)
{
	int descriptor = socket(family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (descriptor >= 0 && set_option(descriptor, SOL_SOCKET, SO_BINDTOIFINDEX, (int)interface))
		close_descriptor(&descriptor);
	return descriptor;
}

void udp_socket_hear_multicast(int socket, bool hears)
{
	set_option(socket, IPPROTO_IP, IP_MULTICAST_ALL, hears);
	set_option(socket, IPPROTO_IPV6, IPV6_MULTICAST_ALL, hears);
}

/* The receiving socket outlives this process, so another one holds the membership. */
int udp_link_join(struct udp_link *link, const union ibv_gid *group)
{
	union socket_address address = gid_to_address(group, 0, 0);
	struct group_req request = { .gr_interface = link->options.interface };
	int socket = open_on_interface(address.any.sa_family, link->options.interface);

	memcpy(&request.gr_group, &address, sizeof(address));
	if (socket >= 0 && setsockopt(socket, gid_is_ipv4(group) ? IPPROTO_IP : IPPROTO_IPV6,
				      MCAST_JOIN_GROUP, &request, sizeof(request)))
		close_descriptor(&socket);
	if (socket >= 0) {
		link->hears_multicast = true;
		udp_socket_hear_multicast(link->socket, true);
	}
	return socket;
}

static void ask_for_headers(int socket, int family)
{
	set_option(socket, IPPROTO_IP, IP_RECVTOS, 1);
	set_option(socket, IPPROTO_IP, IP_RECVTTL, 1);
	set_option(socket, IPPROTO_UDP, UDP_GRO, 1);
	if (family == AF_INET) {
		set_option(socket, IPPROTO_IP, IP_PKTINFO, 1);
		return;
	}
	set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
	set_option(socket, IPPROTO_IPV6, IPV6_RECVPKTINFO, 1); /* it reports on IPv4 too */
	set_option(socket, IPPROTO_IPV6, IPV6_RECVTCLASS, 1);
	set_option(socket, IPPROTO_IPV6, IPV6_RECVHOPLIMIT, 1);
	/* RoCE devices rely on the ICRC, and send no UDP checksum. */
	set_option(socket, IPPROTO_UDP, UDP_NO_CHECK6_RX, 1);
}

int udp_socket_open(unsigned interface, bool is_first)
{
	union socket_address any = { .ipv6 = { AF_INET6, htons(ROCE_UDP_PORT) } };
	int socket = open_on_interface(AF_INET6, interface);

	if (socket < 0 && errno == EAFNOSUPPORT) {
		any.ipv4 = (struct sockaddr_in){ .sin_family = AF_INET,
						 .sin_port = htons(ROCE_UDP_PORT) };
		socket = open_on_interface(AF_INET, interface);
	}
	if (socket < 0)
		return -1;
	ask_for_headers(socket, any.any.sa_family);
	udp_socket_hear_multicast(socket, false);
	/* The first offers to share only once it is bound, so it never joins a stranger's group. */
	if (set_option(socket, SOL_SOCKET, SO_REUSEPORT, !is_first) ||
	    bind(socket, &any.any, sizeof(any)) || set_option(socket, SOL_SOCKET, SO_REUSEPORT, 1))
		close_descriptor(&socket);
	return socket;
}

unsigned udp_socket_size_buffer(int socket, unsigned wanted)
{
	int size = 0;

	set_option(socket, SOL_SOCKET, SO_RCVBUF, (int)wanted);
	getsockopt(socket, SOL_SOCKET, SO_RCVBUF, &size, &(socklen_t){ sizeof(size) });
	return (unsigned)size;
}

/*
 * The socket stays unconnected and forbids fragments. The kernel then gives each send the IPv4 ID
 * 0, and its segments 0, 1, 2 and so on, which the ICRC has to know.
 */
int udp_path_open_socket(struct udp_path *path)
{
	const struct udp_options *options = &path->link->options;
	union socket_address address = gid_to_address(&path->key.sgid, 0, options->interface);
	int socket = open_on_interface(address.any.sa_family, options->interface);

	if (socket < 0)
		return errno;
	set_option(socket, SOL_SOCKET, SO_SNDBUF, (int)options->socket_buffer);
	set_option(socket, SOL_SOCKET, SO_PRIORITY, (int)path->key.priority);
	set_option(socket, SOL_SOCKET, SO_RCVBUF, 0); /* nobody reads it */
	set_option(socket, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO);
	set_option(socket, IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO);
	/* Members on this host are served through shared memory. */
	set_option(socket, IPPROTO_IP, IP_MULTICAST_LOOP, 0);
	set_option(socket, IPPROTO_IPV6, IPV6_MULTICAST_LOOP, 0);
	if (bind(socket, &address.any, sizeof(address)) ||
	    getsockname(socket, &address.any, &(socklen_t){ sizeof(address) })) {
		close_descriptor(&socket);
		return errno;
	}
	path->socket.descriptor = socket;
	icrc_select(&path->flow, &(struct route){ .sgid = path->key.sgid, .dgid = path->key.dgid },
		    ntohs(address.ipv4.sin_port));
	return 0;
}
