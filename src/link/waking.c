/*
 * Who wakes whom. A side that means to sleep sets its word, fences, and looks for work once more.
 * A side that has made work fences, and looks at the word. So at least one sees the other's store.
 */
#include "link/rings.h"
#include "util/local.h"

static NOINLINE void ring_end_wake_peer(const struct ring_end *end)
{
	/* If the socket is full, the peer has plenty to wake it. */
	if (end->socket.descriptor >= 0)
		local_send(end->socket.descriptor, "", 1, NULL, 0);
}

static inline void wake_if_asleep(struct ring_end *end, const _Atomic uint32_t *word)
{
	uint32_t sleep = atomic_load_explicit(word, memory_order_relaxed);

	end->has_moved = false;
	if (unlikely(sleep && sleep != end->woke)) {
		end->woke = sleep;
		ring_end_wake_peer(end);
	}
}

static uint32_t next_sleep(struct rings *rings)
{
	rings->last_sleep += rings->last_sleep == UINT32_MAX ? 2 : 1;
	return rings->last_sleep;
}

static NOINLINE void ask_for_room(struct rings *rings, bool anew)
{
	list_for_each(struct outlet, outlet, &rings->blocked, blocked) {
		_Atomic uint32_t *word = &outlet->end.ring->producer_sleep;

		if (anew || !atomic_load_explicit(word, memory_order_relaxed))
			atomic_store_explicit(word, next_sleep(rings), memory_order_relaxed);
	}
}

void rings_publish(struct rings *rings)
{
	bool needs_room = rings->sleep && !list_is_empty(&rings->blocked);

	for (struct ring_end *end = rings->moved_inlets; end; end = end->next_moved)
		ring_set_consumed(end->ring, end->position);
	if (unlikely(needs_room))
		ask_for_room(rings, false);
	/* Orders our slots, positions and requests for room before the looks below. */
	atomic_thread_fence(memory_order_seq_cst);
	for (struct ring_end *end = rings->moved_outlets; end; end = end->next_moved)
		wake_if_asleep(end, &end->ring->consumer_sleep);
	for (struct ring_end *end = rings->moved_inlets; end; end = end->next_moved)
		wake_if_asleep(end, &end->ring->producer_sleep);
	rings->moved_inlets = rings->moved_outlets = NULL;
	if (unlikely(needs_room))
		outlets_check_room(rings);
}

static void tell_producers(struct rings *rings, uint32_t sleep)
{
	rings->sleep = sleep;
	list_for_each(struct inlet, inlet, &rings->inlets, end.link)
		atomic_store_explicit(&inlet->end.ring->consumer_sleep, sleep,
				      memory_order_relaxed);
}

void rings_sleep(struct rings *rings)
{
	tell_producers(rings, next_sleep(rings));
	ask_for_room(rings, true);
	/* Orders the words before the caller's last look for work. */
	atomic_thread_fence(memory_order_seq_cst);
}

void rings_wake(struct rings *rings)
{
	if (rings->sleep)
		tell_producers(rings, 0);
}

/* A peer that is busy sending will soon poll, and waking its thread would only get in its way. */
static bool is_sending_to_us(const struct rings *rings, pid_t peer)
{
	list_for_each(struct inlet, inlet, &rings->inlets, end.link)
		if (inlet->is_lively && peer && inlet->end.pid == peer)
			return true;
	return false;
}

/* A plain ACK does not count: its reader may be busy posting, and nobody here waits for that. */
static bool has_unread(const struct outlet *outlet)
{
	return (int32_t)(outlet->path.ticket - outlet->consumed.slots) > 0;
}

bool rings_nudge(struct rings *rings)
{
	bool has_nudged = false;

	list_for_each(struct inlet, inlet, &rings->inlets, end.link) {
		inlet->is_lively = inlet->watched != inlet->end.position.slots;
		inlet->watched = inlet->end.position.slots;
	}
	list_for_each(struct outlet, outlet, &rings->outlets, end.link) {
		struct ring_end *end = &outlet->end;

		if (has_unread(outlet))
			outlet->consumed = ring_consumed(end->ring);

		bool is_stuck = outlet->is_watched && outlet->watched == outlet->consumed.slots &&
				!is_sending_to_us(rings, end->pid);

		/* One that has set its word was woken when the burst was published. */
		if (is_stuck && !outlet->is_nudged &&
		    !atomic_load_explicit(&end->ring->consumer_sleep, memory_order_relaxed)) {
			ring_end_wake_peer(end);
			has_nudged = true;
		}
		outlet->is_nudged = is_stuck;
		outlet->watched = outlet->consumed.slots;
		outlet->is_watched = has_unread(outlet);
	}
	return has_nudged;
}
