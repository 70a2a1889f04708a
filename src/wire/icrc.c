/*
 * A CRC is linear: changing some bytes changes it by an amount that depends only on the change and
 * on how many bytes follow. So each packet takes one pass, over its own bytes as they are, and the
 * IPv4 ID and the BTH's masked byte are folded into the seed.
 *
 * Polynomials are bit-reversed, as the CRC is: x^0 is the top bit.
 */
#include "wire/icrc.h"

#include <isa-l/crc.h>
#include <pthread.h>

#include "wire/bytes.h"
#include "wire/frame.h"
#include "wire/packet.h"

#define POLYNOMIAL 0xedb88320u
#define ONE 0x80000000u
#define X_TO_THE_8 (ONE >> 8)
#define X_TO_THE_MINUS_1 (POLYNOMIAL << 1 | 1)

/* From the start of the IPv4 ID to the BTH. */
#define ID_TO_BTH (IPV4_HEADER_BYTES - 4 + UDP_HEADER_BYTES)
/* The byte of the BTH that holds the congestion bits, and counts as ones. */
#define BTH_VARIANT_OFFSET 4

/* What each value of a byte adds to the seed. */
static uint32_t id_high_effect[256], id_low_effect[256], variant_effect[256];
static uint32_t one_byte_back;

static uint32_t multiply(uint32_t a, uint32_t b)
{
	uint32_t product = 0;

	for (; a; a <<= 1) {
		product ^= b & -(a >> 31);
		b = b >> 1 ^ (POLYNOMIAL & -(b & 1));
	}
	return product;
}

static uint32_t power(uint32_t base, size_t exponent)
{
	uint32_t result = ONE;

	for (; exponent; exponent >>= 1, base = multiply(base, base)) {
		if (exponent & 1)
			result = multiply(result, base);
	}
	return result;
}

static void fill_tables(void)
{
	one_byte_back = power(X_TO_THE_MINUS_1, 8);

	uint32_t from_id = power(X_TO_THE_8, ID_TO_BTH);
	uint32_t from_variant = power(one_byte_back, BTH_VARIANT_OFFSET);

	for (uint32_t byte = 0; byte < 256; byte++) {
		id_high_effect[byte] = multiply(byte, from_id);
		id_low_effect[byte] = multiply(byte << 8, from_id);
		variant_effect[byte] = multiply(byte ^ 0xff, from_variant);
	}
}

static void need_tables(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, fill_tables);
}

static void mask_ipv6(uint8_t *header)
{
	store_be32(header, load_be32(header) | 0x0fffffff); /* traffic class and flow label */
	header[7] = 0xff;                                   /* hop limit */
}

static void set_length(struct icrc_flow *flow, size_t length)
{
	uint8_t headers[LRH_BYTES + FRAME_MAX_BYTES];
	uint8_t *ip = headers + LRH_BYTES;
	size_t end = frame_roce(ip, &flow->route, flow->source_port, 0, length);

	need_tables();
	/* Ones stand in for the LRH that RoCE lacks. */
	memset(headers, 0xff, LRH_BYTES);
	if (flow->is_ipv4)
		ip[1] = ip[8] = ip[10] = ip[11] = 0xff; /* type of service, TTL and checksum */
	else
		mask_ipv6(ip);
	store_be16(ip + end - 2, 0xffff); /* the UDP checksum */
	flow->seed = crc32_gzip_refl(0, headers, LRH_BYTES + end);
	flow->length = length;
	flow->rewind = 0;
}

void icrc_select(struct icrc_flow *flow, const struct route *route, uint16_t source_port)
{
	if (flow->source_port == source_port && gid_equal(&flow->route.sgid, &route->sgid) &&
	    gid_equal(&flow->route.dgid, &route->dgid))
		return;
	*flow = (struct icrc_flow){ *route, source_port, .is_ipv4 = gid_is_ipv4(&route->dgid) };
}

static uint32_t finish(uint32_t seed, const uint8_t *packet, size_t length)
{
	return crc32_gzip_refl(seed ^ variant_effect[packet[BTH_VARIANT_OFFSET]], packet,
			       length - ICRC_BYTES);
}

static uint32_t compute(struct icrc_flow *flow, uint16_t id, const uint8_t *packet, size_t length)
{
	if (unlikely(flow->length != length))
		set_length(flow, length);

	uint32_t id_effect = flow->is_ipv4 ? id_high_effect[id >> 8] ^ id_low_effect[id & 0xff] : 0;

	return finish(flow->seed ^ id_effect, packet, length);
}

/* Alone among the fields, the ICRC travels with its low byte first. */
static void store_icrc(uint8_t *packet, size_t length, uint32_t icrc)
{
	store_be32(packet + length - ICRC_BYTES, __builtin_bswap32(icrc));
}

void icrc_seal(struct icrc_flow *flow, uint16_t ip_id, uint8_t *packet, size_t length)
{
	store_icrc(packet, length, compute(flow, ip_id, packet, length));
}

bool icrc_check(struct icrc_flow *flow, uint16_t likely_id, const uint8_t *packet, size_t length)
{
	uint32_t difference = compute(flow, likely_id, packet, length) ^
			      __builtin_bswap32(load_be32(packet + length - ICRC_BYTES));

	if (likely(!difference))
		return true;
	if (!flow->is_ipv4)
		return false;
	if (!flow->rewind)
		flow->rewind = power(one_byte_back, ID_TO_BTH + length - ICRC_BYTES);
	/* The product is the change to the four bytes from the ID on that would explain it. */
	return multiply(difference, flow->rewind) <= UINT16_MAX;
}

void icrc_seal_infiniband(const struct route *route, uint8_t *packet, size_t length)
{
	uint8_t headers[FRAME_MAX_BYTES];
	size_t end = frame_infiniband(headers, route, length);

	need_tables();
	if (route->is_global) {
		memset(headers, 0xff, LRH_BYTES);
		mask_ipv6(headers + LRH_BYTES);
	} else {
		headers[0] |= 0xf0; /* the virtual lane */
	}
	store_icrc(packet, length, finish(crc32_gzip_refl(0, headers, end), packet, length));
}
