#include "wire/opcode.h"

enum packet_type {
	SEND_FIRST,
	SEND_MIDDLE,
	SEND_LAST,
	SEND_LAST_IMMEDIATE,
	SEND_ONLY,
	SEND_ONLY_IMMEDIATE,
	WRITE_FIRST,
	WRITE_MIDDLE,
	WRITE_LAST,
	WRITE_LAST_IMMEDIATE,
	WRITE_ONLY,
	WRITE_ONLY_IMMEDIATE,
	READ_REQUEST,
	READ_RESPONSE_FIRST,
	READ_RESPONSE_MIDDLE,
	READ_RESPONSE_LAST,
	READ_RESPONSE_ONLY,
	ACKNOWLEDGE,
	ATOMIC_ACKNOWLEDGE,
	COMPARE_SWAP,
	FETCH_ADD,
	SEND_LAST_INVALIDATE = 0x16,
	SEND_ONLY_INVALIDATE,
	ATOMIC_WRITE = 0x1d,
};

enum {
	FIRST = BURST_FIRST,
	MIDDLE = 0,
	LAST = BURST_LAST,
	ONLY = FIRST | LAST,
	IMMEDIATE = BURST_IMMEDIATE,
	INVALIDATE = BURST_INVALIDATE,
	PLACE = ONLY | IMMEDIATE | INVALIDATE,
};

/* Type, operation, place in the message, and parts. */
#define PACKET_TYPES(X)                                                                            \
	X(SEND_FIRST, BURST_SEND, FIRST, PART_PAYLOAD)                                             \
	X(SEND_MIDDLE, BURST_SEND, MIDDLE, PART_PAYLOAD)                                           \
	X(SEND_LAST, BURST_SEND, LAST, PART_PAYLOAD)                                               \
	X(SEND_LAST_IMMEDIATE, BURST_SEND, LAST | IMMEDIATE, PART_IMMEDIATE | PART_PAYLOAD)        \
	X(SEND_LAST_INVALIDATE, BURST_SEND, LAST | INVALIDATE, PART_IETH | PART_PAYLOAD)           \
	X(SEND_ONLY, BURST_SEND, ONLY, PART_PAYLOAD)                                               \
	X(SEND_ONLY_IMMEDIATE, BURST_SEND, ONLY | IMMEDIATE, PART_IMMEDIATE | PART_PAYLOAD)        \
	X(SEND_ONLY_INVALIDATE, BURST_SEND, ONLY | INVALIDATE, PART_IETH | PART_PAYLOAD)           \
	X(WRITE_FIRST, BURST_WRITE, FIRST, PART_RETH | PART_PAYLOAD)                               \
	X(WRITE_MIDDLE, BURST_WRITE, MIDDLE, PART_PAYLOAD)                                         \
	X(WRITE_LAST, BURST_WRITE, LAST, PART_PAYLOAD)                                             \
	X(WRITE_LAST_IMMEDIATE, BURST_WRITE, LAST | IMMEDIATE, PART_IMMEDIATE | PART_PAYLOAD)      \
	X(WRITE_ONLY, BURST_WRITE, ONLY, PART_RETH | PART_PAYLOAD)                                 \
	X(WRITE_ONLY_IMMEDIATE, BURST_WRITE, ONLY | IMMEDIATE,                                     \
	  PART_RETH | PART_IMMEDIATE | PART_PAYLOAD)                                               \
	X(READ_REQUEST, BURST_READ, ONLY, PART_RETH)                                               \
	X(READ_RESPONSE_FIRST, BURST_READ_RESPONSE, FIRST, PART_AETH | PART_PAYLOAD)               \
	X(READ_RESPONSE_MIDDLE, BURST_READ_RESPONSE, MIDDLE, PART_PAYLOAD)                         \
	X(READ_RESPONSE_LAST, BURST_READ_RESPONSE, LAST, PART_AETH | PART_PAYLOAD)                 \
	X(READ_RESPONSE_ONLY, BURST_READ_RESPONSE, ONLY, PART_AETH | PART_PAYLOAD)                 \
	X(ACKNOWLEDGE, BURST_ACK, ONLY, PART_AETH)                                                 \
	X(ATOMIC_ACKNOWLEDGE, BURST_ATOMIC_ACK, ONLY, PART_AETH | PART_ATOMIC_ACK_ETH)             \
	X(COMPARE_SWAP, BURST_COMPARE_SWAP, ONLY, PART_ATOMIC_ETH)                                 \
	X(FETCH_ADD, BURST_FETCH_ADD, ONLY, PART_ATOMIC_ETH)                                       \
	X(ATOMIC_WRITE, BURST_ATOMIC_WRITE, ONLY, PART_RETH | PART_PAYLOAD)

#define MEANING(type, operation, place, parts) [type] = { operation, place, parts },
#define TYPE_OF(type, operation, place, parts) [operation][place] = (type),
#define TYPE_BIT(type, operation, place, parts) | 1u << (type)

static const struct packet_meaning {
	uint8_t operation, place;
	uint16_t parts;
} meanings[1 << OPCODE_TYPE_BITS] = { PACKET_TYPES(MEANING) };

static const uint8_t types[BURST_OPERATION_COUNT][PLACE + 1] = { PACKET_TYPES(TYPE_OF) };

#define ALL_TYPES (0 PACKET_TYPES(TYPE_BIT))

static const struct service_opcodes {
	uint8_t base;
	uint16_t request_parts, response_parts;
	uint32_t types;
} services[SERVICE_COUNT] = {
	[SERVICE_RC] = { 0x00, .types = ALL_TYPES },
	[SERVICE_UC] = { 0x20, .types = (1u << READ_REQUEST) - 1 },
	[SERVICE_UD] = { 0x60, PART_DETH, .types = 1u << SEND_ONLY | 1u << SEND_ONLY_IMMEDIATE },
	[SERVICE_XRC] = { 0xa0, PART_XRCETH, .types = ALL_TYPES },
	/* In the range that the specification leaves to manufacturers. */
	[SERVICE_SRD] = { 0xc0, PART_DETH, PART_DETH, ALL_TYPES },
};

static inline struct opcode describe(enum burst_service service, unsigned type)
{
	const struct service_opcodes *opcodes = &services[service];
	const struct packet_meaning *meaning = &meanings[type];
	bool is_response = meaning->parts & PART_AETH || type == READ_RESPONSE_MIDDLE;

	return (struct opcode){
		.value = opcodes->base | type,
		.service = service,
		.operation = meaning->operation,
		.flags = meaning->place,
		.parts = meaning->parts |
			 (is_response ? opcodes->response_parts : opcodes->request_parts),
	};
}

bool opcode_from_value(struct opcode *opcode, uint8_t value)
{
	unsigned type = value & OPCODE_TYPE_MASK;

	for (enum burst_service service = 0; service < SERVICE_COUNT; service++) {
		if (services[service].base == value - type && services[service].types >> type & 1) {
			*opcode = describe(service, type);
			return true;
		}
	}
	return false;
}

struct opcode opcode_for(enum burst_service service, enum burst_operation operation, unsigned flags)
{
	bool may_span = operation == BURST_SEND || operation == BURST_WRITE ||
			operation == BURST_READ_RESPONSE;

	return describe(service, types[operation][may_span ? flags & PLACE : ONLY]);
}
