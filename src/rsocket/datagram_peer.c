#include "rsocket/datagram_peer.h"

#include <stdlib.h>

#define RESOLVE_TIMEOUT_MS 2000
#define UDP_TAG 0x55555555u

enum {
	UDP_DATA = 0,
	UDP_ANSWER = 7
};

/* Numbers are big-endian. An IPv4 address takes only four bytes. */
struct header {
	uint8_t version, length;
	uint16_t port;
	union {
		struct in_addr ipv4;
		struct {
			uint32_t flow;
			struct in6_addr ipv6;
		};
	};
};

struct udp_header {
	uint32_t tag;
	uint8_t version, operation, length, reserved;
	uint32_t qp;
	union {
		struct in_addr ipv4;
		struct in6_addr ipv6;
	};
};

enum {
	IPV4_HEADER_BYTES = 8,
	IPV4_UDP_HEADER_BYTES = 16
};

_Static_assert(sizeof(struct udp_header) == UDP_HEADER_ROOM, "the longest header fits");

static union ibv_gid host_of(const struct sockaddr *address)
{
	union ibv_gid host = { 0 };

	gid_from_address(&host, address);
	return host;
}

bool peer_is_at(const struct peer *peer, const union socket_address *address)
{
	union ibv_gid ours = host_of(&peer->address.any), theirs = host_of(&address->any);

	return peer->address.ipv4.sin_port == address->ipv4.sin_port && gid_equal(&ours, &theirs);
}

static struct ibv_ah_attr path_of(struct rdma_cm_id *id)
{
	const struct ibv_sa_path_rec *path = id->route.path_rec;
	struct ibv_ah_attr attr = { .grh = { path->dgid, be32toh(path->flow_label), 0,
					     path->hop_limit, path->traffic_class },
				    .dlid = be16toh(path->dlid),
				    .sl = path->sl,
				    .is_global = path->hop_limit > 1,
				    .port_num = PEER_PORT };
	union ibv_gid gid;

	for (int index = 0; attr.is_global && !ibv_query_gid(id->verbs, PEER_PORT, index, &gid);
	     index++) {
		if (gid_equal(&gid, &path->sgid)) {
			attr.grh.sgid_index = (uint8_t)index;
			break;
		}
	}
	return attr;
}

/* Asks the connection manager for the path, and for our address if the socket has the wildcard. */
static int resolve(struct peer *peer)
{
	union socket_address source = peer->source;
	struct rdma_cm_id *id;

	source.ipv4.sin_port = 0;
	if (rdma_create_id(NULL, &id, NULL, RDMA_PS_UDP))
		return errno;

	int error = rdma_resolve_addr(id, &source.any, &peer->address.any, RESOLVE_TIMEOUT_MS) ||
				    rdma_resolve_route(id, RESOLVE_TIMEOUT_MS)
			    ? errno
			    : 0;

	if (!error) {
		peer->path = path_of(id);
		memcpy(&source, rdma_get_local_addr(id), sizeof(source));
		source.ipv4.sin_port = peer->source.ipv4.sin_port;
		peer->source = source;
	}
	rdma_destroy_id(id);
	return error == ETIMEDOUT || error == ENODEV ? EHOSTUNREACH : error;
}

static int find_source(int udp, union socket_address *source)
{
	socklen_t length = sizeof(*source);

	if (getsockname(udp, &source->any, &length))
		return errno;
	if (source->ipv4.sin_port)
		return 0;
	return bind(udp, &source->any, length) || getsockname(udp, &source->any, &length) ? errno
											  : 0;
}

struct peer *peer_find(struct table *peers, int udp, const struct sockaddr *address)
{
	union ibv_gid host = host_of(address);
	struct peer wanted = { 0 };

	if (address->sa_family != AF_INET && address->sa_family != AF_INET6)
		return refuse_null(EAFNOSUPPORT,
				   "a datagram's address must be AF_INET or AF_INET6");
	memcpy(&wanted.address, address, socket_address_length(address->sa_family));

	uint64_t key = table_hash(&host, sizeof(host)) + wanted.address.ipv4.sin_port;

	for (struct table_node *node = table_find(peers, key); node; node = table_find_next(node))
		if (peer_is_at(container_of(node, struct peer, node), &wanted.address))
			return container_of(node, struct peer, node);

	int error = find_source(udp, &wanted.source);

	if (!error)
		error = resolve(&wanted);

	struct peer *peer = error ? NULL : malloc(sizeof(*peer));

	if (!peer)
		return refuse_null(error ? error : ENOMEM, "cannot send datagrams to %s: %s",
				   gid_format(&host).text, strerror(error ? error : ENOMEM));
	*peer = wanted;
	table_insert(peers, &peer->node, key);
	return peer;
}

void peer_learn_qp(struct peer *peer, struct ibv_pd *pd, uint32_t qp)
{
	if (!peer->ah)
		peer->ah = ibv_create_ah(pd, &peer->path);
	peer->qp = qp;
}

void peer_free_all(struct table *peers)
{
	table_for_each(node, peers) {
		struct peer *peer = container_of(node, struct peer, node);

		if (peer->ah)
			ibv_destroy_ah(peer->ah);
		free(peer);
	}
	table_clear(peers);
}

size_t peer_header_bytes(int family)
{
	return family == AF_INET ? IPV4_HEADER_BYTES : sizeof(struct header);
}

size_t peer_write_header(uint8_t *bytes, const struct peer *peer)
{
	const union socket_address *source = &peer->source;
	struct header header = { .version = source->any.sa_family == AF_INET ? 4 : 6,
				 .length = peer_header_bytes(source->any.sa_family),
				 .port = source->ipv4.sin_port };

	if (header.version == 4)
		header.ipv4 = source->ipv4.sin_addr;
	else
		header.ipv6 = source->ipv6.sin6_addr;
	memcpy(bytes, &header, header.length);
	return header.length;
}

size_t peer_read_header(const uint8_t *bytes, size_t length, union socket_address *source)
{
	struct header header = { 0 };

	memcpy(&header, bytes, min_u64(length, sizeof(header)));
	*source = (union socket_address){ 0 };
	if (header.version == 4)
		source->ipv4 = (struct sockaddr_in){ AF_INET, header.port, header.ipv4, { 0 } };
	else if (header.version == 6)
		source->ipv6 =
			(struct sockaddr_in6){ AF_INET6, header.port, header.flow, header.ipv6, 0 };
	else
		return 0;
	return header.length == peer_header_bytes(source->any.sa_family) && header.length <= length
		       ? header.length
		       : 0;
}

static size_t udp_header_bytes(unsigned version)
{
	return version == 4 ? IPV4_UDP_HEADER_BYTES : sizeof(struct udp_header);
}

size_t peer_write_udp_header(uint8_t *bytes, const struct peer *peer, bool is_answer, uint32_t qp)
{
	struct udp_header header = { .tag = UDP_TAG,
				     .version = peer->source.any.sa_family == AF_INET ? 4 : 6,
				     .operation = is_answer ? UDP_ANSWER : UDP_DATA,
				     .qp = htobe32(qp) };

	if (header.version == 4)
		header.ipv4 = peer->source.ipv4.sin_addr;
	else
		header.ipv6 = peer->source.ipv6.sin6_addr;
	header.length = udp_header_bytes(header.version);
	memcpy(bytes, &header, header.length);
	return header.length;
}

size_t peer_read_udp_header(const uint8_t *bytes, size_t length, bool *is_answer, uint32_t *qp)
{
	struct udp_header header = { 0 };

	memcpy(&header, bytes, min_u64(length, sizeof(header)));
	*is_answer = header.operation != UDP_DATA;
	*qp = be32toh(header.qp) & 0xffffff;
	return header.tag == UDP_TAG && header.length == udp_header_bytes(header.version) &&
			       header.length <= length
		       ? header.length
		       : 0;
}
