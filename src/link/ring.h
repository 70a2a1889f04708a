/*
 * The memory of one ring, which carries bursts from one process to another.
 *
 * Each burst takes a slot of one cache line, which holds its own valid mark and any payload of up
 * to 16 bytes, so a small message costs one transfer between cores. Longer payloads follow each
 * other in the data area. Both sides work out their places from their lengths: no offset is shared.
 */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>

#include "util/route.h"
#include "wire/burst.h"

enum {
	RING_SLOTS = 1024,
	RING_BYTES = 512 * 1024,
	SLOT_INLINE_BYTES = 16,
	/* Neighbouring lines are prefetched in pairs. */
	RING_APART = 2 * CACHE_LINE,
};

enum slot_contents {
	SLOT_BURST = 1 << 0,
	SLOT_ACK =
		1 << 1, /* one that was parked, in burst.carried_ack; it comes before the burst */
	SLOT_ROUTE = 1 << 2, /* alone: the route of the datagrams that follow */
};

struct slot {
	union {
		struct burst burst;
		unsigned char route[offsetof(struct route, is_global) + 1];
	};
	uint16_t dlid;
	uint8_t contents;
	_Atomic uint8_t mark;
	char payload[SLOT_INLINE_BYTES];
};

_Static_assert(sizeof(struct slot) == CACHE_LINE, "a slot is one cache line");

/*
 * An ACK in a slot of its own would cost a reply two more transfers between cores. So the latest is
 * parked here, where it is published but not polled, and then travels with the next slot. The
 * consumer looks here only when it has waited a while, before it sleeps, and when the producer
 * dies.
 */
struct parking {
	_Atomic uint64_t before; /* ring_parked_before() the slot that will carry it; else 0 */
	struct burst ack;
	uint16_t dlid;
};

static inline uint64_t ring_parked_before(uint32_t slot)
{
	return UINT64_C(1) << 32 | slot;
}

/* Both counts wrap. */
struct position {
	uint32_t slots, bytes;
};

/*
 * A side that wants waking puts a number other than 0 in its `sleep` word, and a new one each time.
 * The other sends one message over their socket for each number that it sees.
 */
struct ring {
	/* Written by both: see direct.c. The gate must be the first word. */
	alignas(RING_APART) _Atomic size_t gate;
	_Atomic uint32_t writes_directly;
	/* Written by the consumer. */
	alignas(RING_APART) _Atomic uint64_t consumed; /* a struct position */
	alignas(RING_APART) _Atomic uint32_t consumer_sleep;
	_Atomic bool may_be_unheard; /* the kernel has yet to pass a ring that it answers on */
	/* Written by the producer. */
	alignas(RING_APART) _Atomic uint32_t producer_sleep; /* it waits for room */
	uint64_t captured_to; /* the identity of the capture that has all its bursts, or 0 */
	alignas(RING_APART) _Atomic uint32_t produced; /* slots */
	_Atomic uint32_t produced_bytes;
	alignas(RING_APART) struct parking parking;
	alignas(4096) struct slot slots[RING_SLOTS];
	char data[RING_BYTES];
};

/* Neighbours are scattered, or the hardware would prefetch lines that the other side is to write.
 */
static inline struct slot *ring_slot(struct ring *ring, uint32_t slot)
{
	return &ring->slots[slot * (2 * slot + 389) % RING_SLOTS];
}

/* Differs from one lap to the next, and from the zeroes before the first. */
static inline uint8_t ring_mark(uint32_t slot)
{
	return 1 + slot / RING_SLOTS % 2;
}

/* Moves `*bytes` past a payload, which never straddles the end, and returns its offset. */
static inline uint32_t ring_place(uint32_t *bytes, uint32_t length)
{
	uint32_t size = round_up(length, CACHE_LINE);

	if (*bytes % RING_BYTES + size > RING_BYTES)
		*bytes = round_up(*bytes, RING_BYTES);
	*bytes += size;
	return (*bytes - size) % RING_BYTES;
}

static inline struct position ring_consumed(struct ring *ring)
{
	/* Acquire: the consumer has finished reading what it frees. */
	uint64_t word = atomic_load_explicit(&ring->consumed, memory_order_acquire);

	return (struct position){ word >> 32, (uint32_t)word };
}

static inline void ring_set_consumed(struct ring *ring, struct position position)
{
	atomic_store_explicit(&ring->consumed, (uint64_t)position.slots << 32 | position.bytes,
			      memory_order_release);
}
