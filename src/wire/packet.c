#include "wire/packet.h"

#include "wire/bytes.h"
#include "wire/opcode.h"

/* The BTH's second byte, and the word that holds the PSN. */
#define BTH_SOLICITED 0x80u
#define BTH_MIGRATED 0x40u
#define BTH_PAD_SHIFT 4
#define BTH_VERSION_MASK 0x0fu
#define BTH_ACK_REQUEST 0x80000000u

#define ONLY_ON_LAST                                                                               \
	(BURST_LAST | BURST_IMMEDIATE | BURST_INVALIDATE | BURST_SOLICITED | BURST_ACK_REQUEST)

static uint8_t *encode_headers(uint8_t *at, unsigned parts, const struct burst *burst,
			       const void *payload)
{
	if (parts & PART_DETH)
		at = store_be32(store_be32(at, burst->qkey), burst->source_qp);
	if (parts & PART_XRCETH)
		at = store_be32(at, burst->srq);
	if (parts & (PART_RETH | PART_ATOMIC_ETH))
		at = store_be32(store_be64(at, burst->address), burst->rkey);
	if (parts & PART_RETH)
		at = store_be32(at, burst->total);
	if (parts & PART_ATOMIC_ETH) {
		struct burst_atomic operands;

		memcpy(&operands, payload, sizeof(operands));
		at = store_be64(store_be64(at, operands.swap_add), operands.compare);
	}
	if (parts & PART_AETH)
		at = store_be32(at, burst->syndrome << 24 | (burst->msn & PSN_MASK));
	if (parts & PART_ATOMIC_ACK_ETH)
		at = store_be64(at, burst->original);
	if (parts & PART_IMMEDIATE)
		at = store_be32(at, be32toh(burst->immediate));
	if (parts & PART_IETH)
		at = store_be32(at, burst->immediate);
	return at;
}

size_t packet_encode(uint8_t *bytes, const struct burst *burst, const void *payload, uint32_t index)
{
	bool ends_burst = index + 1 == burst_packet_count(burst);
	unsigned flags =
		burst->flags & ~(index ? BURST_FIRST : 0) & ~(ends_burst ? 0 : ONLY_ON_LAST);
	struct opcode opcode = opcode_for(burst->service, burst->operation, flags);
	size_t offset = (size_t)index << burst->mtu_shift;
	size_t length = ends_burst ? burst->length - offset : (size_t)1 << burst->mtu_shift;

	if (!(opcode.parts & PART_PAYLOAD))
		length = 0;

	size_t pad = -length & 3;
	uint8_t *at = bytes;

	*at++ = opcode.value;
	*at++ = (flags & BURST_SOLICITED ? BTH_SOLICITED : 0) | BTH_MIGRATED | pad << BTH_PAD_SHIFT;
	at = store_be16(at, burst->pkey);
	at = store_be32(at, burst->dest_qp & QP_NUMBER_MASK);
	at = store_be32(at, (flags & BURST_ACK_REQUEST ? BTH_ACK_REQUEST : 0) |
				    ((burst->psn + index) & PSN_MASK));
	if (opcode.parts != PART_PAYLOAD)
		at = encode_headers(at, opcode.parts, burst, payload);
	if (length) {
		store_be32(at + length + pad - 4, 0);
		at = store_bytes(at, (const uint8_t *)payload + offset, length);
	}
	return (size_t)(at - bytes) + pad + ICRC_BYTES;
}

static size_t header_bytes(unsigned parts)
{
	/* By bit of enum packet_part. */
	static const uint8_t sizes[] = { 8, 4, 16, 28, 4, 8, 4, 4 };
	size_t total = BTH_BYTES;

	for (unsigned left = parts & ~PART_PAYLOAD; left; left &= left - 1)
		total += sizes[__builtin_ctz(left)];
	return total;
}

static uint32_t take32(const uint8_t **at)
{
	*at += 4;
	return load_be32(*at - 4);
}

static uint64_t take64(const uint8_t **at)
{
	*at += 8;
	return load_be64(*at - 8);
}

static void decode_headers(struct packet *packet, unsigned parts, const uint8_t *at)
{
	struct burst *burst = &packet->burst;

	if (parts & PART_DETH) {
		burst->qkey = take32(&at);
		burst->source_qp = take32(&at) & QP_NUMBER_MASK;
	}
	if (parts & PART_XRCETH)
		burst->srq = take32(&at) & QP_NUMBER_MASK;
	if (parts & (PART_RETH | PART_ATOMIC_ETH)) {
		burst->address = take64(&at);
		burst->rkey = take32(&at);
	}
	if (parts & PART_RETH)
		burst->total = take32(&at);
	if (parts & PART_ATOMIC_ETH) {
		packet->operands.swap_add = take64(&at);
		packet->operands.compare = take64(&at);
		packet->payload = &packet->operands;
		burst->length = sizeof(packet->operands);
	}
	if (parts & PART_AETH) {
		burst->syndrome = *at;
		burst->msn = take32(&at) & PSN_MASK;
	}
	if (parts & PART_ATOMIC_ACK_ETH)
		burst->original = take64(&at);
	if (parts & PART_IMMEDIATE)
		burst->immediate = htobe32(take32(&at));
	if (parts & PART_IETH)
		burst->immediate = take32(&at);
}

bool packet_decode(struct packet *packet, const uint8_t *bytes, size_t length)
{
	struct opcode opcode;

	if (length < BTH_BYTES + ICRC_BYTES || length % 4 || bytes[1] & BTH_VERSION_MASK ||
	    !opcode_from_value(&opcode, bytes[0]))
		return false;

	size_t headers = header_bytes(opcode.parts);
	size_t overhead = headers + (bytes[1] >> BTH_PAD_SHIFT & 3) + ICRC_BYTES;
	size_t max_payload = opcode.parts & PART_PAYLOAD ? BURST_MAX_BYTES : 0;

	if (length < overhead || length - overhead > max_payload)
		return false;

	uint32_t sequence = load_be32(bytes + 8);
	bool is_solicited = bytes[1] & BTH_SOLICITED && opcode.flags & BURST_LAST;

	packet->payload = bytes + headers;
	packet->burst = (struct burst){
		.operation = opcode.operation,
		.flags = opcode.flags | (is_solicited ? BURST_SOLICITED : 0) |
			 (sequence & BTH_ACK_REQUEST ? BURST_ACK_REQUEST : 0),
		.service = opcode.service,
		.pkey = load_be16(bytes + 2),
		.length = length - overhead,
		.dest_qp = load_be32(bytes + BTH_DEST_QP_OFFSET) & QP_NUMBER_MASK,
		.psn = sequence & PSN_MASK,
	};
	if (opcode.parts != PART_PAYLOAD)
		decode_headers(packet, opcode.parts, bytes + BTH_BYTES);
	return true;
}
