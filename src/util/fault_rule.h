/* The language of --fault: KIND[=VALUE] and then options, with commas between. Parsing is pure. */
#pragma once

#include "util/compiler.h"

enum fault_kind {
	FAULT_DROP,
	FAULT_DELAY,
	FAULT_DUPLICATE,
	FAULT_REORDER,
	FAULT_CORRUPT,
	FAULT_CALL,
	FAULT_STATUS,
	FAULT_PORT,
	FAULT_FATAL,
	FAULT_MEMLOCK,
	FAULT_KIND_COUNT,
};

#define FAULT_BIT(kind) (1u << (kind))
#define FAULTS_ON_PACKETS (FAULT_BIT(FAULT_CALL) - 1)

enum fault_opcode {
	FAULT_ANY_OPCODE,
	FAULT_SEND,
	FAULT_WRITE,
	FAULT_READ,
	FAULT_ATOMIC,
	FAULT_ACK,
};

enum {
	MAX_FAULT_RULES = 16,
	FAULT_TEXT_SIZE = 120,
};

struct fault_rule {
	enum fault_kind kind;
	char text[FAULT_TEXT_SIZE];

	/* When it fires. A field that is 0 narrows nothing. */
	const char *call;
	uint32_t qp, qp_serial;
	enum fault_opcode opcode;
	uint64_t nth;
	double chance;
	uint64_t after; /* nanoseconds */

	/* What it does. */
	uint64_t duration; /* of a delay, or of the port's time down */
	uint64_t bytes;
	int error;
	uint8_t status; /* enum ibv_wc_status */
	bool is_up, is_silent;
};

struct fault_rules {
	size_t count;
	struct fault_rule rules[MAX_FAULT_RULES];
};

/* The valid forms, a line each. */
extern const char fault_forms[];

/*
 * Appends the rules in `text`, which has semicolons between them. Returns NULL, or what a valid
 * rule would be, which lasts until this thread's next call.
 */
const char *fault_rules_parse(struct fault_rules *rules, const char *text);
