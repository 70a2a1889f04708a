/* rsetsockopt() and rgetsockopt(). */
#include <limits.h>
#include <netinet/tcp.h>

#include "rsocket/datagram.h"
#include "rsocket/stream.h"

enum option_traits {
	IS_FLAG = 1 << 0,
	IS_SIZE = 1 << 1,    /* it cannot change once the QP is made */
	IS_DOUBLED = 1 << 2, /* as the kernel does to a buffer's size; later changes are ignored */
};

static const struct option {
	int level, name;
	size_t member;
	unsigned traits;
	int least, most;
} options[] = {
#define AT(member) offsetof(struct socket_options, member)
	{ SOL_SOCKET, SO_SNDBUF, AT(send_bytes), IS_DOUBLED, 4096, 1 << 28 },
	{ SOL_SOCKET, SO_RCVBUF, AT(receive_bytes), IS_DOUBLED, 4096, 1 << 28 },
	{ SOL_SOCKET, SO_REUSEADDR, AT(reuse_address), IS_FLAG, 0, 1 },
	{ SOL_SOCKET, SO_KEEPALIVE, AT(keep_alive), IS_FLAG, 0, 1 },
	{ SOL_SOCKET, SO_OOBINLINE, AT(inline_urgent), IS_FLAG, 0, 1 },
	{ IPPROTO_TCP, TCP_NODELAY, AT(no_delay), IS_FLAG, 0, 1 },
	{ IPPROTO_TCP, TCP_KEEPIDLE, AT(keep_idle), 0, 1, INT_MAX },
	{ IPPROTO_TCP, TCP_KEEPCNT, AT(keep_count), 0, 1, INT_MAX },
	{ IPPROTO_TCP, TCP_KEEPINTVL, AT(keep_interval), 0, 1, INT_MAX },
	{ IPPROTO_IPV6, IPV6_V6ONLY, AT(ipv6_only), IS_FLAG, 0, 1 },
	{ SOL_RDMA, RDMA_SQSIZE, AT(send_depth), IS_SIZE, 16, 16384 },
	{ SOL_RDMA, RDMA_RQSIZE, AT(receive_depth), IS_SIZE, 16, 16384 },
	{ SOL_RDMA, RDMA_INLINE, AT(inline_bytes), IS_SIZE, sizeof(struct mapping), 1024 },
	{ SOL_RDMA, RDMA_IOMAPSIZE, AT(map_slots), IS_SIZE, 0, MAX_MAP_SLOTS },
#undef AT
};

static const struct option *find_option(int level, int name)
{
	for (size_t i = 0; i < ARRAY_SIZE(options); i++)
		if (options[i].level == level && options[i].name == name)
			return &options[i];
	return NULL;
}

static int *value_of(struct rsocket *socket, const struct option *option)
{
	return (int *)(void *)((char *)&socket->options + option->member);
}

/* A datagram rsocket's other options are those of its UDP socket. */
static bool belongs_to_udp(const struct rsocket *socket, const struct option *option)
{
	return socket->type == SOCK_DGRAM && !(option && option->traits & (IS_SIZE | IS_DOUBLED));
}

static int refuse_unknown(int level, int name)
{
	return refuse(EOPNOTSUPP, "rsockets have no option %d at level %d", name, level);
}

static int set_number(struct rsocket *socket, const struct option *option, int64_t value)
{
	if (socket->has_fixed_sizes && option->traits & IS_SIZE)
		return refuse(EINVAL, "option %d of SOL_RDMA must be set before the socket is used",
			      option->name);
	if (socket->has_fixed_sizes && option->traits & IS_DOUBLED)
		return 0;
	if (option->traits & IS_FLAG)
		value = value != 0;
	if (option->traits & IS_DOUBLED)
		value *= 2;
	if (!option->traits && value < option->least)
		return refuse(EINVAL, "option %d is %d, but must be positive", option->name,
			      (int)value);
	*value_of(socket, option) =
		value < option->least ? option->least : (int)min_u64(value, option->most);
	return socket->type == SOCK_STREAM
		       ? stream_apply_option(to_stream(socket), option->level, option->name)
		       : 0;
}

static int set_option(struct rsocket *socket, int level, int name, const void *value,
		      socklen_t length)
{
	const struct option *option = find_option(level, name);
	bool is_linger = level == SOL_SOCKET && name == SO_LINGER;
	int number;

	if (belongs_to_udp(socket, option))
		return setsockopt(datagram_udp_socket(socket), level, name, value, length) ? errno
											   : 0;
	if (!value || length < (is_linger ? sizeof(struct linger) : sizeof(number)))
		return refuse(EINVAL, "optlen is %u, which is too short for option %d", length,
			      name);
	if (level == SOL_RDMA && name == RDMA_ROUTE)
		return stream_set_route(to_stream(socket), value, length);
	if (is_linger)
		memcpy(&socket->options.linger, value, sizeof(struct linger));
	/* The path decides the size of packets. */
	if (is_linger || (level == IPPROTO_TCP && name == TCP_MAXSEG))
		return 0;
	memcpy(&number, value, sizeof(number));
	return option ? set_number(socket, option, number) : refuse_unknown(level, name);
}

EXPORT int rsetsockopt(int socket, int level, int optname, const void *optval, socklen_t optlen)
{
	struct rsocket *found = socket_enter(socket, __func__);

	if (!found)
		return -1;

	/* Programs set options on the chance that they apply, which a bracket keeps quiet. */
	int error = call_begin(__func__);

	return socket_leave(
		found, error ? error : call_end(set_option(found, level, optname, optval, optlen)));
}

static int give(void *to, socklen_t *room, const void *value, size_t length)
{
	*room = min_u64(*room, length);
	memcpy(to, value, *room);
	return 0;
}

static int give_route(const struct rdma_route *route, void *to, socklen_t *room)
{
	const struct ibv_sa_path_rec *path = route->path_rec;
	const uint8_t exactly = 2 << 6;

	if (*room < sizeof(struct ibv_path_data))
		return refuse(EINVAL, "optlen is %u, but a struct ibv_path_data takes %zu", *room,
			      sizeof(struct ibv_path_data));
	if (!route->num_paths)
		return give(to, room, "", 0);

	struct ibv_path_data data = {
		.flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL,
		.path = { .dgid = path->dgid,
			  .sgid = path->sgid,
			  .dlid = path->dlid,
			  .slid = path->slid,
			  .flowlabel_hoplimit =
				  htobe32(be32toh(path->flow_label) << 8 | path->hop_limit),
			  .tclass = path->traffic_class,
			  .reversible_numpath = IBV_PATH_RECORD_REVERSIBLE | 1,
			  .pkey = path->pkey,
			  .qosclass_sl = htobe16(path->sl),
			  .mtu = exactly | path->mtu,
			  .rate = exactly | path->rate,
			  .packetlifetime = exactly | path->packet_life_time },
	};

	return give(to, room, &data, sizeof(data));
}

static int get_option(struct rsocket *socket, int level, int name, void *value, socklen_t *room)
{
	const struct option *option = find_option(level, name);
	int error = socket->error;

	if (belongs_to_udp(socket, option))
		return getsockopt(datagram_udp_socket(socket), level, name, value, room) ? errno
											 : 0;
	if (!value || !room)
		return refuse(EFAULT, "optval or optlen is NULL");
	if (option)
		return give(value, room, value_of(socket, option), sizeof(int));
	if (level == SOL_SOCKET && name == SO_LINGER)
		return give(value, room, &socket->options.linger, sizeof(struct linger));
	if (level == SOL_SOCKET && name == SO_TYPE)
		return give(value, room, &socket->type, sizeof(int));
	if (level == SOL_SOCKET && name == SO_ERROR) {
		socket->error = 0;
		return give(value, room, &error, sizeof(error));
	}

	const struct rdma_route *route = &to_stream(socket)->id->route;
	int segment = 128 << (route->num_paths ? route->path_rec->mtu : IBV_MTU_2048);

	if (level == IPPROTO_TCP && name == TCP_MAXSEG)
		return give(value, room, &segment, sizeof(segment));
	return level == SOL_RDMA && name == RDMA_ROUTE ? give_route(route, value, room)
						       : refuse_unknown(level, name);
}

EXPORT int rgetsockopt(int socket, int level, int optname, void *optval, socklen_t *optlen)
{
	struct rsocket *found = socket_enter(socket, __func__);

	return found ? socket_leave(found, get_option(found, level, optname, optval, optlen)) : -1;
}
