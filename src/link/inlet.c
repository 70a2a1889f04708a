/* The consumer's side of a ring. Each slot is copied out before anything in it is believed. */
#include <stdio.h>

#include "link/rings.h"

enum {
	/* A batch ends with its ACKs and by freeing its room, so neither may be long in coming. */
	BATCH_SLOTS = 64,
	BATCH_BYTES = RING_BYTES / 8,
	/*
	 * A consumer that keeps up with a stream polls the very line that the producer is about to
	 * write, and stalls it once for each message. Staying away this many polls lets a run build
	 * up.
	 */
	REST_POLLS = 12,
};

enum progress {
	TOOK,
	TOOK_ENOUGH,
	FOUND_NOTHING,
};

static COLD void note_wrong_lid(struct board *board, uint32_t qp, uint16_t dlid)
{
	char text[REASON_SIZE];

	snprintf(text, sizeof(text), "went to LID %u, but the peer's port has LID %u", dlid,
		 board->lid);
	board_leave_note(board, qp, text);
}

static inline enum progress take_burst(struct rings *rings, struct inlet *inlet,
				       const struct slot *slot)
{
	struct sink *sink = rings->sink;
	struct burst burst = slot->burst;
	uint16_t dlid = slot->dlid;
	const char *payload = slot->payload;

	/* Keeps the compiler from reading the slot again in place of the copies. */
	atomic_signal_fence(memory_order_seq_cst);
	if (!service_is_reliable(burst.service) && sink->should_wait(sink, &burst)) {
		inlet->is_waiting = true;
		return FOUND_NOTHING;
	}
	if (burst.length > SLOT_INLINE_BYTES)
		payload = inlet->end.ring->data +
			  ring_place(&inlet->end.position.bytes, burst.length);
	inlet->end.position.slots++;
	inlet->is_streaming = burst.flags & BURST_STREAMING && burst.length <= CACHE_LINE;
	if (unlikely(dlid != rings->board->lid && dlid < FIRST_MULTICAST_LID)) {
		note_wrong_lid(rings->board, burst.dest_qp, dlid);
		return TOOK;
	}
	return sink->arrive(sink, &burst, payload,
			    service_is_datagram(burst.service) ? &inlet->route : NULL)
		       ? TOOK
		       : TOOK_ENOUGH;
}

static inline enum progress take_slot(struct rings *rings, struct inlet *inlet)
{
	struct ring_end *end = &inlet->end;
	const struct slot *slot = &end->ring->slots[end->position.slots % RING_SLOTS];

	/* Acquire: the slot and its payload were written before the mark. */
	if (atomic_load_explicit(&slot->mark, memory_order_acquire) !=
	    ring_mark(end->position.slots))
		return FOUND_NOTHING;
	inlet->is_waiting = false;
	if (likely(!slot->is_route))
		return take_burst(rings, inlet, slot);
	memcpy(&inlet->route, slot->route, sizeof(slot->route));
	end->position.slots++;
	return TOOK;
}

static inline enum progress take_batch(struct rings *rings, struct inlet *inlet, uint32_t slots,
				       uint32_t bytes)
{
	struct ring_end *end = &inlet->end;
	struct position start = end->position;
	enum progress progress;

	do
		progress = take_slot(rings, inlet);
	while (progress == TOOK && end->position.slots - start.slots < slots &&
	       end->position.bytes - start.bytes < bytes);

	if (end->position.slots == start.slots) {
		/* A dead peer's ring goes once it is empty. */
		if (unlikely(end->socket.descriptor < 0) && !inlet->is_waiting && !end->has_moved)
			inlet_free(inlet);
		return FOUND_NOTHING;
	}
	if (progress == FOUND_NOTHING && inlet->is_streaming)
		inlet->rest = REST_POLLS;
	rings->bursts += end->position.slots - start.slots;
	ring_end_moved(end, &rings->moved_inlets);
	return progress == TOOK_ENOUGH ? TOOK_ENOUGH : TOOK;
}

bool rings_poll(struct rings *rings)
{
	bool found = !list_is_empty(&rings->blocked) && outlets_check_room(rings);

	list_for_each_safe(struct inlet, inlet, &rings->inlets, end.link) {
		if (inlet->rest && !rings->sleep) {
			inlet->rest--;
			continue;
		}

		enum progress progress = take_batch(rings, inlet, BATCH_SLOTS, BATCH_BYTES);

		found |= progress != FOUND_NOTHING;
		if (progress != TOOK_ENOUGH)
			continue;
		/* The next poll starts with the next inlet, so that none can starve the others. */
		if (inlet->end.link.next != &rings->inlets) {
			list_remove(&rings->inlets);
			list_append(inlet->end.link.next, &rings->inlets);
		}
		break;
	}
	return found;
}

void rings_drain(struct rings *rings)
{
	list_for_each_safe(struct inlet, inlet, &rings->inlets, end.link)
		take_batch(rings, inlet, RING_SLOTS, UINT32_MAX);
}
