#include "wire/frame.h"

#include <netinet/in.h>
#include <netinet/ip.h>

#include "wire/bytes.h"

#define GRH_NEXT_IS_BTH 0x1b
#define LRH_NEXT_IS_BTH 2
#define LRH_NEXT_IS_GRH 3

static uint16_t ipv4_checksum(const uint8_t *header)
{
	uint32_t sum = 0;

	for (size_t i = 0; i < IPV4_HEADER_BYTES; i += 2)
		sum += load_be16(header + i);
	sum = (sum & 0xffff) + (sum >> 16);
	return (uint16_t) ~(sum + (sum >> 16));
}

static uint8_t *store_ipv4(uint8_t *header, const struct route *route, uint16_t id, size_t length)
{
	uint8_t *at = store_be16(header, 0x4500 | route->traffic_class);

	at = store_be16(at, IPV4_HEADER_BYTES + length);
	at = store_be16(store_be16(at, id), IP_DF);
	at = store_be16(at, route->hop_limit << 8 | IPPROTO_UDP);

	uint8_t *checksum = at;

	at = store_bytes(store_be16(at, 0), &route->sgid.raw[12], 4);
	at = store_bytes(at, &route->dgid.raw[12], 4);
	store_be16(checksum, ipv4_checksum(header));
	return at;
}

/* A GRH is an IPv6 header. */
static uint8_t *store_ipv6(uint8_t *at, const struct route *route, uint8_t next, size_t length)
{
	at = store_be32(at, 6u << 28 | route->traffic_class << 20 | (route->flow_label & 0xfffff));
	at = store_be16(store_be16(at, length), next << 8 | route->hop_limit);
	at = store_bytes(at, &route->sgid, sizeof(route->sgid));
	return store_bytes(at, &route->dgid, sizeof(route->dgid));
}

size_t frame_roce(uint8_t *bytes, const struct route *route, uint16_t source_port, uint16_t ip_id,
		  size_t length)
{
	size_t datagram = UDP_HEADER_BYTES + length;
	uint8_t *at = gid_is_ipv4(&route->dgid) ? store_ipv4(bytes, route, ip_id, datagram)
						: store_ipv6(bytes, route, IPPROTO_UDP, datagram);

	at = store_be16(store_be16(at, source_port), ROCE_UDP_PORT);
	at = store_be16(store_be16(at, datagram), 0);
	return (size_t)(at - bytes);
}

size_t frame_infiniband(uint8_t *bytes, const struct route *route, size_t length)
{
	size_t headers = LRH_BYTES + (route->is_global ? IPV6_HEADER_BYTES : 0);
	unsigned next = route->is_global ? LRH_NEXT_IS_GRH : LRH_NEXT_IS_BTH;
	uint8_t *at = store_be16(bytes, (route->sl & 0xf) << 4 | next);

	at = store_be16(at, route->dlid);
	at = store_be16(store_be16(at, (headers + length) / 4), route->slid);
	if (route->is_global)
		store_ipv6(at, route, GRH_NEXT_IS_BTH, length);
	return headers;
}
