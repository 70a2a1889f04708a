/* The producer's side of a ring. */
#include <ctype.h>
#include <stdio.h>

#include "link/rings.h"
#include "util/copy.h"

enum {
	/* Only ACKs may use these, so that one can be published before its completion is seen. */
	ACK_SLOTS = RING_SLOTS / 4,
	/* Owning a slot's line before it is needed keeps a stream from stalling at every fence. */
	PREFETCH_SLOTS = 4,
	PREFETCH_BYTES = 256,
	/* For more, glibc uses the string instruction, which does not fetch lines that it fills. */
	PREFETCHED_PAYLOAD = 2112,
	/* Programs often poll each of their CQs before they reply. */
	PARKED_POLLS = 3,
};

static struct outlet *to_outlet(struct path *path)
{
	return container_of(path, struct outlet, path);
}

struct outlet *outlet_of(struct path *path)
{
	return path->ops == &outlet_ops ? to_outlet(path) : NULL;
}

static inline bool fits(const struct outlet *outlet, uint32_t slots, uint32_t bytes)
{
	return outlet->end.position.slots - outlet->consumed.slots < slots &&
	       bytes - outlet->consumed.bytes <= RING_BYTES;
}

static NOINLINE bool find_room(struct outlet *outlet, uint32_t slots, uint32_t bytes)
{
	outlet->consumed = ring_consumed(outlet->end.ring);
	if (fits(outlet, slots, bytes))
		return true;
	if (!list_is_linked(&outlet->blocked)) {
		outlet->blocked_at = outlet->consumed.slots;
		list_append(&outlet->end.rings->blocked, &outlet->blocked);
	}
	return false;
}

NOINLINE bool outlets_check_room(struct rings *rings)
{
	bool found = false;

	list_for_each_safe(struct outlet, outlet, &rings->blocked, blocked) {
		struct ring *ring = outlet->end.ring;

		if (ring_consumed(ring).slots == outlet->blocked_at)
			continue;
		if (atomic_load_explicit(&ring->producer_sleep, memory_order_relaxed))
			atomic_store_explicit(&ring->producer_sleep, 0, memory_order_relaxed);
		list_remove(&outlet->blocked);
		rings->sink->room(rings->sink, &outlet->path);
		found = true;
	}
	return found;
}

/* Field by field: a wide load of what the transport has just stored in pieces would stall. */
static inline void copy_burst(struct burst *to, const volatile struct burst *from)
{
	to->operation = from->operation;
	to->flags = from->flags;
	to->service = from->service;
	to->mtu_shift = from->mtu_shift;
	to->pkey = from->pkey;
	to->length = from->length;
	to->dest_qp = from->dest_qp;
	to->psn = from->psn;
	to->source_qp = from->source_qp;
	to->immediate = from->immediate;
	to->address = from->address;
	to->rkey = from->rkey;
	to->total = from->total;
	to->srq = from->srq;
}

static inline struct slot *next_slot(const struct outlet *outlet)
{
	return ring_slot(outlet->end.ring, outlet->end.position.slots);
}

static inline void publish(struct outlet *outlet, struct slot *slot, unsigned contents)
{
	struct ring_end *end = &outlet->end;

	slot->contents = contents;
	/* Release: the slot and its payload come before the mark. */
	atomic_store_explicit(&slot->mark, ring_mark(end->position.slots++), memory_order_release);
	atomic_store_explicit(&end->ring->produced, end->position.slots, memory_order_relaxed);
	prefetch_for_writing(ring_slot(end->ring, end->position.slots + PREFETCH_SLOTS));
	ring_end_moved(end, &end->rings->moved_outlets);
}

/* Release: a consumer that no longer finds the ACK parked finds it in its slot. */
static inline void leave_parking(struct rings *rings)
{
	atomic_store_explicit(&rings->parked->end.ring->parking.before, 0, memory_order_release);
	rings->parked = NULL;
}

/* Its room was found when it was parked. */
NOINLINE void rings_unpark(struct rings *rings)
{
	struct outlet *outlet = rings->parked;
	struct slot *slot = next_slot(outlet);

	slot->burst = rings->parked_ack;
	slot->dlid = rings->parked_dlid;
	publish(outlet, slot, SLOT_ACK);
	leave_parking(rings);
}

static inline bool is_plain_ack(const struct burst *burst)
{
	return burst->operation == BURST_ACK && burst->syndrome == ACK_UNLIMITED &&
	       !(burst->flags & BURST_RESUME);
}

static inline bool is_worth_parking(const struct outlet *outlet, const struct burst *burst)
{
	return is_plain_ack(burst) && burst->service == SERVICE_RC &&
	       !(burst->flags & BURST_STREAMING) &&
	       !atomic_load_explicit(&outlet->end.ring->consumer_sleep, memory_order_relaxed);
}

static void park(struct outlet *outlet, const struct burst *ack, uint16_t dlid)
{
	struct ring_end *end = &outlet->end;
	struct rings *rings = end->rings;
	struct parking *parking = &end->ring->parking;

	if (rings->parked)
		rings_unpark(rings);
	rings->parked = outlet;
	rings->parked_polls = PARKED_POLLS;
	copy_burst(&rings->parked_ack, ack);
	rings->parked_ack.carried_ack = ack->psn;
	/* Orders the 0 that the previous ACK left before the new one's fields. */
	atomic_thread_fence(memory_order_release);
	copy_burst(&parking->ack, &rings->parked_ack);
	parking->dlid = rings->parked_dlid = dlid;
	atomic_store_explicit(&parking->before, ring_parked_before(end->position.slots),
			      memory_order_release);
	ring_end_moved(end, &rings->moved_outlets);
}

static inline bool can_carry(const struct burst *burst, const struct burst *ack)
{
	return burst->service == SERVICE_RC && burst->dest_qp == ack->dest_qp &&
	       burst->source_qp == ack->source_qp && burst->operation != BURST_ACK;
}

static inline void send_route(struct outlet *outlet, const struct route *route)
{
	struct slot *slot = next_slot(outlet);

	if (outlet->has_route && memcmp(&outlet->route, route, sizeof(slot->route)) == 0)
		return;
	outlet->route = *route;
	outlet->has_route = true;
	memcpy(slot->route, route, sizeof(slot->route));
	publish(outlet, slot, SLOT_ROUTE);
}

/* A call to memcpy() would cost more than the copy. */
static inline void copy_small(char *to, const char *from, uint32_t length)
{
	if (length >= 8) {
		memcpy(to, from, 8);
		memcpy(to + length - 8, from + length - 8, 8);
		return;
	}
	for (uint32_t i = 0; i < length; i++)
		to[i] = ((const volatile char *)from)[i];
}

static inline void copy_to_data(struct ring *ring, uint32_t offset, const void *payload,
				uint32_t length)
{
	/* The next payloads are probably as long. Lines taken much sooner are lost again. */
	uint32_t ahead = offset + max_u64(2 * round_up(length, CACHE_LINE), PREFETCH_BYTES);

	copy_payload(ring->data + offset, payload, length);
	for (uint32_t at = 0; length <= PREFETCHED_PAYLOAD && at < length; at += CACHE_LINE)
		prefetch_for_writing(ring->data + (ahead + at) % RING_BYTES);
}

static bool send_burst(struct path *path, const struct route *route, const struct burst *burst,
		       const void *payload)
{
	struct outlet *outlet = to_outlet(path);
	struct ring_end *end = &outlet->end;
	struct rings *rings = end->rings;
	uint32_t length = burst->length, bytes = end->position.bytes;
	uint32_t offset = length > SLOT_INLINE_BYTES ? ring_place(&bytes, length) : 0;
	uint32_t slots = burst->operation == BURST_ACK ? RING_SLOTS : RING_SLOTS - ACK_SLOTS;

	if (rings->parked == outlet && !can_carry(burst, &rings->parked_ack))
		rings_unpark(rings);
	if (unlikely(!fits(outlet, slots, bytes)) && !find_room(outlet, slots, bytes))
		return false;
	if (is_worth_parking(outlet, burst)) {
		park(outlet, burst, route->dlid);
		return true;
	}
	if (service_is_datagram(burst->service))
		send_route(outlet, route);

	struct slot *slot = next_slot(outlet);
	unsigned contents = SLOT_BURST;

	/* The slot comes last, so that a consumer that is polling it takes its line only once. */
	if (length > SLOT_INLINE_BYTES)
		copy_to_data(end->ring, offset, payload, length);
	else
		copy_small(slot->payload, payload, length);
	copy_burst(&slot->burst, burst);
	slot->dlid = route->dlid;
	if (rings->parked == outlet) {
		slot->burst.carried_ack = rings->parked_ack.psn;
		contents |= SLOT_ACK;
	}
	publish(outlet, slot, contents);
	if (contents & SLOT_ACK)
		leave_parking(rings);
	end->position.bytes = bytes;
	if (length > SLOT_INLINE_BYTES)
		atomic_store_explicit(&end->ring->produced_bytes, bytes, memory_order_relaxed);
	if (!is_plain_ack(burst))
		path->ticket = end->position.slots;
	rings->sent++;
	rings->traffic += 1 + length / KIBIBYTE;
	return true;
}

static bool is_slow(struct path *path, uint32_t dest_qp, uint32_t ticket)
{
	struct outlet *outlet = to_outlet(path);
	uint32_t unread = outlet->end.position.slots - ring_consumed(outlet->end.ring).slots;
	const struct qp_record *record = peer_board_find_qp(&outlet->board, dest_qp);

	if (outlet->end.position.slots - ticket < unread ||
	    (record && record->number == dest_qp && record->owes) ||
	    atomic_load_explicit(&outlet->end.ring->may_be_unheard, memory_order_relaxed))
		return true;
	/* The answer may be behind a burst that we ourselves are keeping waiting. */
	list_for_each(struct inlet, inlet, &outlet->end.rings->inlets, end.link)
		if (inlet->is_waiting)
			return true;
	return false;
}

static void diagnose(struct path *path, uint32_t dest_qp, char *text, size_t room)
{
	struct outlet *outlet = to_outlet(path);

	if (!outlet->board.head)
		return;

	const struct qp_record *record = peer_board_find_qp(&outlet->board, dest_qp);
	struct note note = outlet->board.head->notes[dest_qp % BOARD_NOTES];

	note.text[sizeof(note.text) - 1] = '\0';
	for (char *letter = note.text; *letter; letter++)
		*letter = isascii(*letter) && isprint(*letter) ? *letter : '?';
	if (note.qp == dest_qp)
		snprintf(text, room, "%s (QP %#x in process %d)", note.text, dest_qp,
			 outlet->end.pid);
	else if (!record || record->number != dest_qp)
		snprintf(text, room, "went to QP %#x, which process %d has destroyed or never had",
			 dest_qp, outlet->end.pid);
}

const struct path_ops outlet_ops = { .send = send_burst, .is_slow = is_slow, .diagnose = diagnose };
