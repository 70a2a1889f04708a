/*
 * The board: shared memory that a process writes under its engine lock, and that others can only
 * read. It is the process's real key table and holds the public part of each QP, so a peer or the
 * service can consult it even while the process is stopped. A reader copies what it needs, and
 * trusts no index or length in it.
 */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>

#include "util/faults.h"
#include "util/packet_counters.h"
#include "util/route.h"

enum {
	BOARD_KEY_SLOTS = 1 << 21,
	BOARD_BLOCKS = 32, /* of QP numbers */
	BOARD_BLOCK_SIZE = 4096,
	BOARD_NOTES = 64,
	BOARD_QUEUES = 1 << 19, /* more than any device's max_cq and max_srq together */
	REASON_SIZE = 252,
};

enum key_kind {
	KEY_FREE,
	KEY_REGION,
	KEY_WINDOW,
};

/* What stands behind a key's addresses. */
enum key_backing {
	BACKING_PLAIN,     /* mapped memory, at `host` */
	BACKING_ON_DEMAND, /* the same, but it need not be mapped */
	BACKING_GUARDED,   /* mapped memory, which --strict expects the program to unmap */
	BACKING_NULL,      /* reads as zeroes and discards writes */
	BACKING_SCATTERED, /* several runs of mapped memory, which only the owner can find */
};

/* The right that every region has and no window does, beside those of enum ibv_access_flags. */
#define ACCESS_LOCAL_READ (1u << 15)

struct key_entry {
	uint32_t key;
	uint32_t domain;
	uint32_t qp;     /* the only QP that may use it; 0 for any */
	uint16_t rights; /* 0 while it is free, unbound or invalidated */
	uint8_t kind;    /* enum key_kind */
	uint8_t backing; /* enum key_backing */
	uint64_t iova, length;
	uint64_t host; /* the address of `iova` in the process */
	void *owner;   /* its region or window, in the process */
};

/* Bytes are those of payloads, in the direction in which they travel. Packets include ACKs. */
struct qp_counters {
	uint64_t sent_messages, sent_packets, sent_bytes;
	uint64_t received_messages, received_packets, received_bytes;
	uint64_t direct_writes, direct_bytes; /* of those sent: their target cannot count them */
	uint64_t retries, rnr_waits;          /* as requester */
	uint64_t naks_sent, duplicates, dropped;
	uint64_t errors; /* completions that were neither successes nor flushes */
};

/* Ends with a zeroed entry. */
extern const struct counter {
	const char *name;
	size_t offset;
} counter_table[];

static inline uint64_t counter_read(const struct counter *counter,
				    const struct qp_counters *counters)
{
	return *(const uint64_t *)((const char *)counters + counter->offset);
}

void counters_add(struct qp_counters *sum, const struct qp_counters *more);
void counters_receive_direct(struct qp_counters *target, const struct qp_counters *requester);

struct qp_record {
	/* What a request must match. */
	alignas(CACHE_LINE) uint32_t number; /* 0 while unused */
	uint32_t domain, dest_qp, expected_psn;
	uint16_t pkey;
	uint8_t type, state, access, mtu_shift;
	uint8_t can_answer; /* it has a path to its peer */
	uint8_t owes;       /* it has accepted a request and not yet answered it */

	/* Only for status. CQs and SRQs go by their handles. */
	uint8_t is_remote; /* its peer is on another host */
	uint32_t serial;   /* 1 for the first QP that the process made */
	uint32_t max_sends, max_receives, send_cq, receive_cq, srq;

	/* All that a successful request changes lies in this line, which no peer reads. */
	alignas(CACHE_LINE) uint32_t sends, receives; /* posted and not completed */
	struct qp_counters counters;
	struct route route;
};

_Static_assert(offsetof(struct qp_record, route) >= 2 * (size_t)CACHE_LINE,
	       "peers read the route, so it must not share the counters' busy line");

enum queue_kind {
	QUEUE_FREE,
	QUEUE_CQ,
	QUEUE_SRQ,
};

struct queue_record {
	uint32_t handle, entries;
	union {
		uint32_t max_entries;
		uint32_t next_free; /* its slot plus 1, or 0 */
	};
	uint8_t kind; /* enum queue_kind */
	uint8_t is_armed, has_overrun;
};

/* Why a QP last refused or ignored a request, for the requester to tell its user. */
struct note {
	uint32_t qp;
	char text[REASON_SIZE];
};

struct board {
	/* A peer that finds `nonce` at `address` of a process knows it to be this one. */
	uint64_t nonce, address;
	uint16_t lid;
	uint8_t is_tapped; /* every burst must reach it through its rings */
	uint32_t block_size, block_count;
	uint32_t blocks[BOARD_BLOCKS]; /* the first QP number of each */

	alignas(CACHE_LINE) _Atomic uint32_t key_version; /* odd while a key changes */
	uint32_t key_mask; /* the slot of a key is key >> 8 & key_mask */

	alignas(CACHE_LINE) struct note notes[BOARD_NOTES];
	char program[32];
	struct qp_counters retired; /* the sum over the QPs that were destroyed */
	uint32_t queue_count, free_queue;
	struct packet_counters network;
	struct fault_report faults;
	_Atomic uint32_t fault_changes; /* that `anyverbs fault` has made */

	struct queue_record queues[BOARD_QUEUES];
	struct qp_record qps[BOARD_BLOCKS][BOARD_BLOCK_SIZE];
	struct key_entry keys[BOARD_KEY_SLOTS];
};

/* The next QP that is in use, or NULL. `*cursor` starts at 0. */
const struct qp_record *board_next_qp(const struct board *board, uint32_t *cursor);
/* The sum over every QP that the process has had. */
struct qp_counters board_totals(const struct board *board);

struct queue_record *board_add_queue(struct board *board, enum queue_kind kind, uint32_t handle);
void board_remove_queue(struct board *board, struct queue_record *record);

static inline void board_leave_note(struct board *board, uint32_t qp, const char *text)
{
	struct note *note = &board->notes[qp % BOARD_NOTES];

	note->qp = qp;
	memcpy(note->text, text, min_u64(strlen(text) + 1, sizeof(note->text)));
}

/* Where the record of this QP number is, used or not; NULL if the process does not lease it. */
static inline const struct qp_record *board_find_qp(const struct board *board, uint32_t number)
{
	uint64_t count = min_u64(board->block_count, BOARD_BLOCKS);
	uint64_t size = min_u64(board->block_size, BOARD_BLOCK_SIZE);

	for (uint64_t block = 0; block < count; block++) {
		uint32_t index = number - board->blocks[block];

		if (index < size)
			return &board->qps[block][index];
	}
	return NULL;
}
