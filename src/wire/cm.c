#include "wire/cm.h"

#include "wire/bytes.h"

enum {
	MAD_HEADER_BYTES = 24,
	MAD_TRANSACTION_AT = 8,
	MAD_ATTRIBUTE_AT = 16,
	GID_BITS = 128,
	IPV4_PADDING = 12,
};

/* Base version 1, this class at version 2, and the method Send. */
static const uint8_t mad_prefix[] = { 1, CM_MAD_CLASS, 2, 0x03 };

struct field {
	uint16_t member, size; /* in struct cm_message */
	uint16_t start, width; /* in bits, from the top of the first byte after the MAD header */
};

#define FIELD(member, byte, bit, width)                                                            \
	{                                                                                          \
		offsetof(struct cm_message, member), sizeof(((struct cm_message *)0)->member),     \
			8 * (byte) + (bit), width                                                  \
	}
#define BOTH_IDS FIELD(local_id, 0, 0, 32), FIELD(remote_id, 4, 0, 32)

static const struct field req[] = {
	FIELD(local_id, 0, 0, 32),
	FIELD(service_id, 8, 0, 64),
	FIELD(guid, 16, 0, 64),
	FIELD(qkey, 28, 0, 32),
	FIELD(qp, 32, 0, 24),
	FIELD(responder_resources, 35, 0, 8),
	FIELD(initiator_depth, 39, 0, 8),
	FIELD(remote_timeout, 43, 0, 5),
	FIELD(transport, 43, 5, 2),
	FIELD(flow_control, 43, 7, 1),
	FIELD(psn, 44, 0, 24),
	FIELD(local_timeout, 47, 0, 5),
	FIELD(retry_count, 47, 5, 3),
	FIELD(pkey, 48, 0, 16),
	FIELD(mtu, 50, 0, 4),
	FIELD(rnr_retry_count, 50, 5, 3),
	FIELD(max_retries, 51, 0, 4),
	FIELD(srq, 51, 4, 1),
	FIELD(extended_transport, 51, 5, 3),
	FIELD(route.slid, 52, 0, 16),
	FIELD(route.dlid, 54, 0, 16),
	FIELD(route.sgid, 56, 0, GID_BITS),
	FIELD(route.dgid, 72, 0, GID_BITS),
	FIELD(route.flow_label, 88, 0, 20),
	FIELD(rate, 91, 2, 6),
	FIELD(route.traffic_class, 92, 0, 8),
	FIELD(route.hop_limit, 93, 0, 8),
	FIELD(route.sl, 94, 0, 4),
	FIELD(subnet_local, 94, 4, 1),
	FIELD(ack_timeout, 95, 0, 5),
};

static const struct field mra[] = {
	BOTH_IDS,
	FIELD(about, 8, 0, 2),
	FIELD(local_timeout, 9, 0, 5),
};

static const struct field rej[] = {
	BOTH_IDS,
	FIELD(about, 8, 0, 2),
	FIELD(detail_length, 9, 0, 7),
	FIELD(reason, 10, 0, 16),
	FIELD(guid, 12, 0, 64),
};

static const struct field rep[] = {
	BOTH_IDS,
	FIELD(qkey, 8, 0, 32),
	FIELD(qp, 12, 0, 24),
	FIELD(xrc_qp, 16, 0, 24),
	FIELD(psn, 20, 0, 24),
	FIELD(responder_resources, 24, 0, 8),
	FIELD(initiator_depth, 25, 0, 8),
	FIELD(ack_timeout, 26, 0, 5),
	FIELD(flow_control, 26, 7, 1),
	FIELD(rnr_retry_count, 27, 0, 3),
	FIELD(srq, 27, 3, 1),
	FIELD(guid, 28, 0, 64),
};

static const struct field ids_only[] = { BOTH_IDS };

static const struct field dreq[] = { BOTH_IDS, FIELD(qp, 8, 0, 24) };

static const struct field sidr_req[] = {
	FIELD(local_id, 0, 0, 32),
	FIELD(pkey, 4, 0, 16),
	FIELD(service_id, 8, 0, 64),
};

static const struct field sidr_rep[] = {
	FIELD(remote_id, 0, 0, 32),   FIELD(reason, 4, 0, 8), FIELD(qp, 8, 0, 24),
	FIELD(service_id, 12, 0, 64), FIELD(qkey, 20, 0, 32),
};

/* Private data fills the end of every MAD. */
static const struct layout {
	const struct field *fields;
	size_t count, private_bytes;
} layouts[] = {
	[CM_REQ] = { req, ARRAY_SIZE(req), 92 },
	[CM_MRA] = { mra, ARRAY_SIZE(mra), 222 },
	[CM_REJ] = { rej, ARRAY_SIZE(rej), 148 },
	[CM_REP] = { rep, ARRAY_SIZE(rep), 196 },
	[CM_RTU] = { ids_only, ARRAY_SIZE(ids_only), 224 },
	[CM_DREQ] = { dreq, ARRAY_SIZE(dreq), 220 },
	[CM_DREP] = { ids_only, ARRAY_SIZE(ids_only), 224 },
	[CM_SIDR_REQ] = { sidr_req, ARRAY_SIZE(sidr_req), 216 },
	[CM_SIDR_REP] = { sidr_rep, ARRAY_SIZE(sidr_rep), 136 },
};

size_t cm_private_bytes(enum cm_kind kind)
{
	return layouts[kind].private_bytes;
}

static uint64_t read_member(const void *member, size_t size)
{
	switch (size) {
	case 1:
		return *(const uint8_t *)member;
	case 2:
		return *(const uint16_t *)member;
	case 4:
		return *(const uint32_t *)member;
	default:
		return *(const uint64_t *)member;
	}
}

static void write_member(void *member, size_t size, uint64_t value)
{
	switch (size) {
	case 1:
		*(uint8_t *)member = (uint8_t)value;
		break;
	case 2:
		*(uint16_t *)member = (uint16_t)value;
		break;
	case 4:
		*(uint32_t *)member = (uint32_t)value;
		break;
	default:
		*(uint64_t *)member = value;
	}
}

/* Every number lies within the eight bytes from its first, and those within the MAD. */
void cm_encode(uint8_t mad[CM_MAD_BYTES], const struct cm_message *message)
{
	const struct layout *layout = &layouts[message->kind];

	memset(mad, 0, CM_MAD_BYTES);
	store_bytes(mad, mad_prefix, sizeof(mad_prefix));
	store_be64(mad + MAD_TRANSACTION_AT, message->transaction);
	store_be16(mad + MAD_ATTRIBUTE_AT, message->kind);
	for (size_t i = 0; i < layout->count; i++) {
		const struct field *field = &layout->fields[i];
		const char *member = (const char *)message + field->member;
		uint8_t *at = mad + MAD_HEADER_BYTES + field->start / 8;

		if (field->width == GID_BITS) {
			store_bytes(at, member, field->size);
			continue;
		}

		uint64_t top_aligned = read_member(member, field->size) << (64 - field->width);

		store_be64(at, load_be64(at) | top_aligned >> field->start % 8);
	}
	store_bytes(mad + CM_MAD_BYTES - layout->private_bytes, message->private_data,
		    layout->private_bytes);
}

bool cm_decode(struct cm_message *message, const uint8_t mad[CM_MAD_BYTES])
{
	uint16_t kind = load_be16(mad + MAD_ATTRIBUTE_AT);

	memset(message, 0, sizeof(*message));
	if (memcmp(mad, mad_prefix, sizeof(mad_prefix)) != 0 || kind < CM_REQ || kind > CM_SIDR_REP)
		return false;

	const struct layout *layout = &layouts[kind];

	message->kind = kind;
	message->transaction = load_be64(mad + MAD_TRANSACTION_AT);
	for (size_t i = 0; i < layout->count; i++) {
		const struct field *field = &layout->fields[i];
		char *member = (char *)message + field->member;
		const uint8_t *at = mad + MAD_HEADER_BYTES + field->start / 8;

		if (field->width == GID_BITS)
			memcpy(member, at, field->size);
		else
			write_member(member, field->size,
				     load_be64(at) << field->start % 8 >> (64 - field->width));
	}
	memcpy(message->private_data, mad + CM_MAD_BYTES - layout->private_bytes,
	       layout->private_bytes);
	return true;
}

static uint8_t *store_address(uint8_t *bytes, const union ibv_gid *address, unsigned version)
{
	uint8_t *end = store_bytes(bytes, address, sizeof(*address));

	if (version == 4)
		memset(bytes, 0, IPV4_PADDING);
	return end;
}

static void load_address(union ibv_gid *address, const uint8_t *bytes, unsigned version)
{
	static const uint8_t mapped[IPV4_PADDING] = { [10] = 0xff, [11] = 0xff };

	memcpy(address, bytes, sizeof(*address));
	if (version == 4)
		memcpy(address, mapped, sizeof(mapped));
}

void cm_ip_encode(uint8_t bytes[CM_IP_HEADER_BYTES], const struct cm_ip_header *header)
{
	uint8_t *at = store_be16(bytes, header->version << 4);

	at = store_be16(at, header->source_port);
	at = store_address(at, &header->source, header->version);
	store_address(at, &header->destination, header->version);
}

bool cm_ip_decode(struct cm_ip_header *header, const uint8_t bytes[CM_IP_HEADER_BYTES])
{
	header->version = bytes[1] >> 4;
	header->source_port = load_be16(bytes + 2);
	load_address(&header->source, bytes + 4, header->version);
	load_address(&header->destination, bytes + 4 + sizeof(union ibv_gid), header->version);
	return bytes[0] == 0 && (header->version == 4 || header->version == 6);
}
