/*
 * The BTH opcode: a service in its top three bits, and a packet type in its low five. Two tables
 * say what each means and which headers follow the BTH.
 */
#pragma once

#include "wire/burst.h"

#define OPCODE_TYPE_BITS 5
#define OPCODE_TYPE_MASK 0x1fu
/* RoCEv2's congestion notification, which belongs to no service. */
#define OPCODE_CNP 0x81

/* What may follow the BTH, in the order in which it does. */
enum packet_part {
	PART_DETH = 1 << 0,
	PART_XRCETH = 1 << 1,
	PART_RETH = 1 << 2,
	PART_ATOMIC_ETH = 1 << 3,
	PART_AETH = 1 << 4,
	PART_ATOMIC_ACK_ETH = 1 << 5,
	PART_IMMEDIATE = 1 << 6,
	PART_IETH = 1 << 7,
	PART_PAYLOAD = 1 << 8,
};

struct opcode {
	uint8_t value;
	uint8_t service;   /* enum burst_service */
	uint8_t operation; /* enum burst_operation */
	uint8_t flags;     /* BURST_FIRST, BURST_LAST, BURST_IMMEDIATE and BURST_INVALIDATE */
	uint16_t parts;    /* enum packet_part */
};

/* Returns false if no service that is spoken here has this opcode. */
bool opcode_from_value(struct opcode *opcode, uint8_t value);
/* The opcode of a packet whose place in its message is given by `flags`. */
struct opcode opcode_for(enum burst_service service, enum burst_operation operation,
			 unsigned flags);
