/* The consumer's side of a ring. Each slot is copied out before anything in it is believed. */
#include <stdio.h>

#include "link/rings.h"

enum {
	/* A batch ends with its ACKs and by freeing its room, so neither may be long in coming. */
	BATCH_SLOTS = 64,
	BATCH_BYTES = RING_BYTES / 8,

	/* A stream of bursts up to this size is limited by cache misses, not by copying. */
	SMALL_BURST = 8192,
	READ_AHEAD = 16,
	BYTES_AHEAD = 768, /* of their payloads */
	/*
	 * Each look at a stream's progress stalls its producer, but a long run keeps a requester
	 * with a full queue waiting. So the polls that pass between looks adapt to give runs of
	 * this size.
	 */
	BEST_RUN = 32,
	SHORTEST_REST = 8,
	LONGEST_REST = 160,
	/* So many bursts sent between two polls will have several ACKs waiting. */
	SENT_RUN = 24,

	/* A parked ACK has not come with a reply after this many polls: it is worth a look. */
	PARKED_POLLS = 128,
};

enum progress {
	TOOK,
	TOOK_ENOUGH,
	FOUND_NOTHING,
};

static COLD enum progress drop_for_wrong_lid(struct board *board, uint32_t qp, uint16_t dlid)
{
	char text[REASON_SIZE];

	snprintf(text, sizeof(text), "went to LID %u, but the peer's port has LID %u", dlid,
		 board->lid);
	board_leave_note(board, qp, text);
	return TOOK;
}

static inline enum progress deliver(struct rings *rings, struct inlet *inlet,
				    const struct burst *burst, const void *payload, uint16_t dlid)
{
	const struct route *origin = service_is_datagram(burst->service) ? &inlet->route : NULL;

	if (unlikely(dlid != rings->board->lid && dlid < FIRST_MULTICAST_LID))
		return drop_for_wrong_lid(rings->board, burst->dest_qp, dlid);
	rings->reading = inlet->end.ring;
	return rings->sink->arrive(rings->sink, burst, payload, origin) ? TOOK : TOOK_ENOUGH;
}

/* The ACK that a slot carries is for the QP that its burst is for. */
static inline enum progress deliver_ack(struct rings *rings, struct inlet *inlet,
					const struct burst *carrier, uint16_t dlid)
{
	struct burst ack = { .operation = BURST_ACK,
			     .flags = BURST_FIRST | BURST_LAST,
			     .service = SERVICE_RC,
			     .pkey = carrier->pkey,
			     .dest_qp = carrier->dest_qp,
			     .psn = carrier->carried_ack,
			     .source_qp = carrier->source_qp,
			     .syndrome = ACK_UNLIMITED };

	return deliver(rings, inlet, &ack, NULL, dlid);
}

/* Keeps the cache misses for a run's payloads well ahead of their copying. */
static inline void fetch_payloads(struct inlet *inlet)
{
	const struct ring_end *end = &inlet->end;
	uint32_t from = end->position.bytes;
	int32_t ready = (int32_t)(inlet->known_bytes - from);
	int32_t at = (int32_t)(inlet->fetched_bytes - from);

	for (at = at > 0 ? at : 0; at < ready && at < BYTES_AHEAD; at += CACHE_LINE)
		__builtin_prefetch(end->ring->data + (from + at) % RING_BYTES);
	inlet->fetched_bytes = from + at;
}

static inline enum progress take_burst(struct rings *rings, struct inlet *inlet,
				       const struct slot *slot, unsigned contents)
{
	struct burst burst = slot->burst;
	uint16_t dlid = slot->dlid;
	const char *payload = slot->payload;
	enum progress progress = TOOK;

	/* Keeps the compiler from reading the slot again in place of the copies. */
	atomic_signal_fence(memory_order_seq_cst);
	if (!service_is_reliable(burst.service) && rings->sink->should_wait(rings->sink, &burst)) {
		inlet->is_waiting = true;
		return FOUND_NOTHING;
	}
	if (burst.length > SLOT_INLINE_BYTES) {
		if (inlet->is_streaming)
			fetch_payloads(inlet);
		payload = inlet->end.ring->data +
			  ring_place(&inlet->end.position.bytes, burst.length);
	}
	inlet->end.position.slots++;
	if (contents & SLOT_ACK && !inlet->took_parked)
		progress = deliver_ack(rings, inlet, &burst, dlid);
	inlet->took_parked = false;
	if (!(contents & SLOT_BURST))
		return progress;
	if (burst.operation == BURST_ACK)
		inlet->acks_stream = burst.flags & BURST_STREAMING;
	else
		inlet->is_streaming = burst.flags & BURST_STREAMING && burst.length <= SMALL_BURST;
	return deliver(rings, inlet, &burst, payload, dlid) == TOOK ? progress : TOOK_ENOUGH;
}

static inline enum progress take_slot(struct rings *rings, struct inlet *inlet)
{
	struct ring_end *end = &inlet->end;
	const struct slot *slot = ring_slot(end->ring, end->position.slots);

	/* Acquire: the slot and its payload were written before the mark. */
	if (atomic_load_explicit(&slot->mark, memory_order_acquire) !=
	    ring_mark(end->position.slots))
		return FOUND_NOTHING;
	if ((int32_t)(inlet->known - end->position.slots) > READ_AHEAD)
		__builtin_prefetch(ring_slot(end->ring, end->position.slots + READ_AHEAD));
	inlet->is_waiting = false;

	unsigned contents = slot->contents;

	if (likely(contents != SLOT_ROUTE))
		return take_burst(rings, inlet, slot, contents);
	memcpy(&inlet->route, slot->route, sizeof(slot->route));
	end->position.slots++;
	return TOOK;
}

static enum progress take_parked_ack(struct rings *rings, struct inlet *inlet)
{
	const struct parking *parking = &inlet->end.ring->parking;
	uint64_t before = ring_parked_before(inlet->end.position.slots);

	if (inlet->took_parked ||
	    atomic_load_explicit(&parking->before, memory_order_acquire) != before)
		return FOUND_NOTHING;

	struct burst ack = parking->ack;
	uint16_t dlid = parking->dlid;

	/* Orders the copies before the second look, which shows that they are whole. */
	atomic_thread_fence(memory_order_acquire);
	if (atomic_load_explicit(&parking->before, memory_order_relaxed) != before)
		return FOUND_NOTHING;
	inlet->took_parked = true;
	rings->traffic++;
	return deliver_ack(rings, inlet, &ack, dlid);
}

static NOINLINE enum progress look_closely(struct rings *rings, struct inlet *inlet)
{
	enum progress progress = take_parked_ack(rings, inlet);

	/* A dead peer's ring goes once it is empty. */
	if (unlikely(inlet->end.socket.descriptor < 0) && !inlet->is_waiting &&
	    !inlet->end.has_moved)
		inlet_free(inlet);
	return progress;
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

	if (end->position.slots == start.slots)
		return FOUND_NOTHING;
	inlet->idle_polls = 0;
	rings->traffic +=
		end->position.slots - start.slots + (end->position.bytes - start.bytes) / KIBIBYTE;
	ring_end_moved(end, &rings->moved_inlets);
	return progress == TOOK_ENOUGH ? TOOK_ENOUGH : TOOK;
}

/*
 * Learns how many slots are ready, and fetches those together instead of missing the cache for one
 * after the other. The count is only a hint: each slot's mark is still checked.
 */
static inline int32_t fetch_run(struct inlet *inlet)
{
	struct ring_end *end = &inlet->end;

	inlet->known = atomic_load_explicit(&end->ring->produced, memory_order_relaxed);
	inlet->known_bytes = atomic_load_explicit(&end->ring->produced_bytes, memory_order_relaxed);

	int32_t ready = (int32_t)(inlet->known - end->position.slots);

	for (int32_t i = 0; i < ready && i < READ_AHEAD; i++)
		__builtin_prefetch(ring_slot(end->ring, end->position.slots + i));
	return ready;
}

/*
 * Polling the next slot of a stream would take each line from the producer just before it writes
 * there. So this takes runs, and touches no other slots.
 */
static inline uint32_t slots_in_stream(struct inlet *inlet)
{
	int32_t ready = (int32_t)(inlet->known - inlet->end.position.slots);

	if (ready > 0)
		return min_u64(ready, BATCH_SLOTS);
	if (inlet->rest && --inlet->rest)
		return 0;
	ready = fetch_run(inlet);
	if (ready < BEST_RUN)
		inlet->extra_rest = min_u64(inlet->extra_rest + 4, LONGEST_REST - SHORTEST_REST);
	else
		inlet->extra_rest -= min_u64(inlet->extra_rest, 4);
	inlet->rest = ready < BATCH_SLOTS ? SHORTEST_REST + inlet->extra_rest : 0;
	if (ready > 0)
		return min_u64(ready, BATCH_SLOTS);
	inlet->is_streaming = ++inlet->idle_polls < 3;
	return 0;
}

static inline uint32_t slots_to_try(const struct rings *rings, struct inlet *inlet)
{
	uint32_t sent = rings->sent - inlet->sent_at_poll;

	inlet->sent_at_poll = rings->sent;
	if (inlet->is_streaming && !rings->sleep)
		return slots_in_stream(inlet);
	/* While we were sending a run, its ACKs have gathered. */
	if (sent >= SENT_RUN && inlet->acks_stream) {
		__builtin_prefetch(ring_slot(inlet->end.ring, inlet->end.position.slots));
		fetch_run(inlet);
		return BATCH_SLOTS;
	}
	/* A burst that was waited for is probably alone, and looking behind it is a cache miss. */
	return inlet->idle_polls && !rings->sleep ? 1 : BATCH_SLOTS;
}

static inline enum progress poll_inlet(struct rings *rings, struct inlet *inlet)
{
	uint32_t slots = slots_to_try(rings, inlet);

	if (!slots)
		return FOUND_NOTHING;

	enum progress progress = take_batch(rings, inlet, slots, BATCH_BYTES);

	if (progress == FOUND_NOTHING && (++inlet->idle_polls % PARKED_POLLS == 0 || rings->sleep))
		return look_closely(rings, inlet);
	return progress;
}

bool rings_poll(struct rings *rings)
{
	bool found = !list_is_empty(&rings->blocked) && outlets_check_room(rings);

	if (rings->parked && !--rings->parked_polls)
		rings_unpark(rings);
	list_for_each_safe(struct inlet, inlet, &rings->inlets, end.link) {
		struct list *next = inlet->end.link.next;
		enum progress progress = poll_inlet(rings, inlet);

		found |= progress != FOUND_NOTHING;
		if (progress != TOOK_ENOUGH)
			continue;
		/* The next poll starts with the next inlet, so that none can starve the others. */
		if (next != &rings->inlets) {
			list_remove(&rings->inlets);
			list_append(next, &rings->inlets);
		}
		break;
	}
	return found;
}

void rings_drain(struct rings *rings)
{
	list_for_each_safe(struct inlet, inlet, &rings->inlets, end.link) {
		take_batch(rings, inlet, RING_SLOTS, UINT32_MAX);
		/* An ACK that is no longer parked may have reached its slot only just now. */
		if (take_parked_ack(rings, inlet) == FOUND_NOTHING)
			take_batch(rings, inlet, 1, UINT32_MAX);
		look_closely(rings, inlet);
	}
}
