#include "rdmacm/address.h"

#include <netinet/in.h>
#include <unistd.h>

#include "util/local.h"

socklen_t address_length(const struct sockaddr *address)
{
	switch (address ? address->sa_family : AF_UNSPEC) {
	case AF_INET:
		return sizeof(struct sockaddr_in);
	case AF_INET6:
		return sizeof(struct sockaddr_in6);
	case AF_IB:
		return sizeof(struct sockaddr_ib);
	default:
		return 0;
	}
}

union ibv_gid address_host(const struct sockaddr *address)
{
	union ibv_gid host = { 0 };

	if (address->sa_family == AF_IB)
		memcpy(&host, &((const struct sockaddr_ib *)address)->sib_addr, sizeof(host));
	else if (address->sa_family != AF_INET ||
		 ((const struct sockaddr_in *)address)->sin_addr.s_addr)
		gid_from_address(&host, address);
	return host;
}

uint16_t address_port(const struct sockaddr *address)
{
	const struct sockaddr_ib *ib = (const void *)address;

	if (address->sa_family == AF_IB)
		return (uint16_t)be64toh(ib->sib_sid & ib->sib_sid_mask);
	return address_length(address) ? ntohs(((const struct sockaddr_in *)address)->sin_port) : 0;
}

void address_make(struct sockaddr_storage *address, int family, const union ibv_gid *host,
		  enum rdma_port_space space, uint16_t port, unsigned interface)
{
	struct sockaddr_in *ipv4 = (void *)address;
	struct sockaddr_in6 *ipv6 = (void *)address;
	struct sockaddr_ib *ib = (void *)address;

	*address = (struct sockaddr_storage){ .ss_family = (sa_family_t)family };
	if (family == AF_INET) {
		ipv4->sin_port = htons(port);
		memcpy(&ipv4->sin_addr, &host->raw[12], sizeof(ipv4->sin_addr));
	} else if (family == AF_INET6) {
		ipv6->sin6_port = htons(port);
		memcpy(&ipv6->sin6_addr, host, sizeof(*host));
		ipv6->sin6_scope_id = IN6_IS_ADDR_LINKLOCAL(&ipv6->sin6_addr) ? interface : 0;
	} else {
		ib->sib_pkey = htobe16(0xffff);
		memcpy(&ib->sib_addr, host, sizeof(*host));
		ib->sib_sid = htobe64((uint64_t)space << 16 | port);
		ib->sib_sid_mask = UINT64_MAX;
	}
}

bool address_find_gid(const union ibv_gid *gid, struct ibv_gid_entry *entry)
{
	struct ibv_gid_entry candidate;

	*entry = (struct ibv_gid_entry){ 0 };
	/* The table has no gaps. The last of a family is its loopback address, if it has one. */
	for (int index = 0; index < session.gid_count; index++) {
		if (ibv_query_gid_ex(session.context, SESSION_PORT, index, &candidate, 0))
			break;
		if (index == 0 || gid_is_ipv4(&candidate.gid) == gid_is_ipv4(gid))
			*entry = candidate;
		if (gid_equal(&candidate.gid, gid))
			return true;
	}
	return false;
}

/* Returns a UDP socket for the address, and puts its plainest form in `plain`. */
static int open_probe(const struct sockaddr *address, uint16_t port, union socket_address *plain)
{
	union ibv_gid host = address_host(address);
	bool is_ipv6 = address->sa_family == AF_INET6;

	*plain = gid_to_address(
		&host, port, is_ipv6 ? ((const struct sockaddr_in6 *)address)->sin6_scope_id : 0);
	return socket(plain->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
}

bool address_is_local(const struct sockaddr *address)
{
	union ibv_gid host = address_host(address);
	struct ibv_gid_entry entry;
	union socket_address plain;

	if (address->sa_family == AF_IB)
		return ib_addr_loopback(&((const struct sockaddr_ib *)address)->sib_addr) ||
		       address_find_gid(&host, &entry);
	if (session.is_ethernet && address_find_gid(&host, &entry))
		return true;

	int probe = open_probe(address, 0, &plain);
	bool is_local = probe >= 0 && !gid_is_multicast(&host) &&
			bind(probe, &plain.any, sizeof(plain)) == 0;

	close_descriptor(&probe);
	return is_local;
}

union ibv_gid address_to_gid(const struct sockaddr *address)
{
	union ibv_gid host = address_host(address);
	struct ibv_gid_entry entry;

	address_find_gid(&host, &entry);
	return entry.gid;
}

int address_choose_source(const struct sockaddr *destination, union ibv_gid *source)
{
	union socket_address plain;
	socklen_t length = sizeof(plain);
	int probe = open_probe(destination, 1, &plain);
	bool is_routed = probe >= 0 && connect(probe, &plain.any, sizeof(plain)) == 0 &&
			 getsockname(probe, &plain.any, &length) == 0;

	close_descriptor(&probe);
	if (!is_routed)
		return errno;
	gid_from_address(source, &plain.any);
	return 0;
}

EXPORT __be16 rdma_get_src_port(struct rdma_cm_id *id)
{
	return htons(address_port(&id->route.addr.src_addr));
}

EXPORT __be16 rdma_get_dst_port(struct rdma_cm_id *id)
{
	return htons(address_port(&id->route.addr.dst_addr));
}
