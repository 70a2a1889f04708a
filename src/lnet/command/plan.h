/*
 * What `selftest` and `serve` say to each other. It is not the protocol of Lustre's lnet_selftest.
 *
 * Notes are empty PUTs. The client notes START; the server GETs the plan, attaches one buffer for
 * each concurrent transfer, and notes READY. When all transfers have ended the client notes FINISH,
 * and the server its REPORT.
 */
#pragma once

#include "lnet/command/command.h"

enum {
	PORTAL_NOTES = 61,
	PORTAL_PLAN,
	PORTAL_DATA /* match bits number the buffers */
};

/* The match bits of a note. */
enum note {
	NOTE_START,
	NOTE_READY, /* the header data is 0 or an errno value */
	NOTE_FINISH,
	NOTE_REPORT, /* the header data counts the PUTs that arrived damaged */
};

enum operation {
	OPERATION_PUT,
	OPERATION_GET
};
enum check {
	CHECK_NONE,
	CHECK_SIMPLE,
	CHECK_FULL
};

#define MAX_CONCURRENCY 4096U
#define MAX_OFFSET 4095U
#define MAX_PLAN_BYTES (UINT64_C(1) << 30) /* size times concurrency */
#define NO_CORRUPTION UINT32_MAX

/* Little-endian on the wire. */
struct plan {
	uint32_t operation, check;
	uint32_t size, concurrency;
	uint32_t fragments, offset;
	uint32_t corrupt; /* the byte that the first buffer's source spoils on purpose */
};

/* Converts between the host's order and the wire's, in either direction. */
struct plan plan_convert(struct plan plan);
bool plan_is_valid(const struct plan *plan);

/* Returns 0 or an errno value. */
int notes_listen(struct lnet_node *node);
int note_send(struct lnet_node *node, struct lnet_id target, enum note note, uint64_t value);
