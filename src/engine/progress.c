/* Progress by callers: what every unlock does, and what a poll does. */
#include <fcntl.h>
#include <sched.h>

#include "engine/engine.h"

enum {
	COURTESY_SPINS = 100,
	/* Polls between looks at the clock: about a microsecond's worth. */
	POLLS_PER_LOOK = 64,
};

/* How long a burst may lie unread before its reader's thread is woken after all. */
#define NUDGE_AFTER (10 * MICROSECOND)
/* Being woken stalls the reader, which must not pass for another reason to wake it. */
#define NUDGE_GAP (100 * MICROSECOND)
/* How long to poll in vain before offering the core to others, and when others are known to want
 * it. */
#define YIELD_AFTER (30 * MICROSECOND)
#define CROWDED_YIELD_AFTER (1 * MICROSECOND)
#define LONG_YIELD (4 * MICROSECOND)
/* How long to poll in vain before the watchdog is given up, so that nothing wakes. */
#define QUIET_AFTER (20 * MILLISECOND)

uint64_t engine_next_deadline(const struct engine *engine)
{
	return min_u64(min_u64(transport_next_alarm(&engine->transport),
			       timers_next(&engine->device.moderation)),
		       min_u64(engine->rings.retry_at, engine->leases.resume_at));
}

static inline void flush(struct engine *engine)
{
	transport_flush(&engine->transport);
	rings_flush(&engine->rings);
}

void engine_unlock(struct engine *engine)
{
	struct transport *transport = &engine->transport;
	struct device *device = &engine->device;

	flush(engine);
	if (unlikely(engine->network.is_open) && network_settle(engine))
		engine_kick(engine);
	if (unlikely(transport_needs_time(transport)))
		transport_start_alarms(transport, clock_now());
	if (unlikely(device->revoked)) {
		device->revoked = false;
		rings_await_direct_writes(&engine->rings);
	}
	/* After the flush: a program may exit on seeing an event, and its ACKs must be out by then.
	 */
	if (unlikely(!list_is_empty(&device->unannounced)))
		events_announce(device);
	if (engine_thread_state(engine) == THREAD_ASLEEP &&
	    (transport_is_busy(transport) || transport->wait_ended || engine->rings.needs_look ||
	     engine_next_deadline(engine) < engine->thread_wakes_at))
		engine_kick(engine);
	lock_release(&engine->lock);
}

void engine_let_others_in(struct engine *engine)
{
	engine_unlock(engine);
	for (int spins = 0; spins < COURTESY_SPINS && lock_has_waiters(&engine->lock); spins++)
		cpu_relax();
	if (lock_has_waiters(&engine->lock))
		sched_yield();
	engine_lock(engine);
}

bool engine_progress(struct engine *engine)
{
	bool found = rings_poll(&engine->rings) || transport_is_busy(&engine->transport);

	if (unlikely(engine->network.is_open))
		found |= network_poll(engine);
	flush(engine);
	return found;
}

void engine_catch_up(struct engine *engine)
{
	while (watch_dispatch(engine->epoll))
		continue;
	rings_drain(&engine->rings);
	if (engine->network.is_open)
		network_drain(engine);
	flush(engine);
}

void engine_run_timers(struct engine *engine, uint64_t now)
{
	cq_run_timers(&engine->device, now);
	rings_retry(&engine->rings, now);
	leases_resume(&engine->leases, now);
	if (transport_next_alarm(&engine->transport) > now)
		return;
	/* A timeout must never be due to an answer that was there to be read. */
	engine_catch_up(engine);
	transport_run_alarms(&engine->transport, now);
}

/* From here on peers wake the thread. Whatever they sent before they knew is its work too. */
static void ask_to_be_woken(struct engine *engine)
{
	rings_sleep(&engine->rings);
	if (engine->network.is_open)
		network_sleep(engine);
	if (engine_progress(engine))
		engine->rings.needs_look = true;
}

static void stop_watching(struct engine *engine)
{
	if (engine_thread_state(engine) != THREAD_WATCHING)
		return;
	/* The watchdog will tell the thread so; until then, it is as good as asleep. */
	atomic_store_explicit(&engine->thread_state, THREAD_ASLEEP, memory_order_relaxed);
	engine->thread_wakes_at = 0;
	engine->rings.needs_look = engine->transport.wait_ended = false;
	ask_to_be_woken(engine);
}

void engine_hand_over(struct engine *engine)
{
	transport_release(&engine->transport);
	atomic_store_explicit(&engine->polls, 0, memory_order_relaxed);
	atomic_store_explicit(&engine->last_polled, 0, memory_order_relaxed);
	stop_watching(engine);
}

static inline bool count_poll(struct engine *engine, uint32_t weight)
{
	/* Pollers may lose each other's counts, which only puts off a look. */
	uint32_t before = atomic_load_explicit(&engine->polls, memory_order_relaxed);

	atomic_store_explicit(&engine->polls, before + weight, memory_order_relaxed);
	return before % POLLS_PER_LOOK + weight >= POLLS_PER_LOOK;
}

static uint64_t note_polling(struct engine *engine)
{
	uint64_t now = clock_now();

	atomic_store_explicit(&engine->last_polled, now, memory_order_relaxed);
	return now;
}

NOINLINE void engine_yield(struct engine *engine)
{
	uint64_t now = clock_now();

	sched_yield();
	atomic_store_explicit(&engine->is_crowded, note_polling(engine) - now > LONG_YIELD,
			      memory_order_relaxed);
}

/* Does a poller's occasional duties, and unlocks. Returns whether it should yield the core. */
static NOINLINE bool look_around(struct engine *engine)
{
	uint64_t now = note_polling(engine);
	bool is_crowded = atomic_load_explicit(&engine->is_crowded, memory_order_relaxed);

	if (unlikely(engine->network.is_open))
		network_look(engine);
	if (engine->last_traffic != engine->rings.traffic) {
		engine->last_traffic = engine->rings.traffic;
		engine->last_burst_at = now;
	}

	uint64_t idle = now - engine->last_burst_at;

	if (now > engine->next_nudge_at) {
		engine->polled_on = sched_getcpu();
		engine->next_nudge_at =
			now + (rings_nudge(&engine->rings) ? NUDGE_GAP : NUDGE_AFTER);
	}
	if (engine_thread_state(engine) == THREAD_WATCHING)
		engine_feed_watchdog(engine, now);
	if (engine_next_deadline(engine) <= now)
		engine_run_timers(engine, now);
	if (idle > QUIET_AFTER)
		stop_watching(engine);
	engine_unlock(engine);
	return idle >= (is_crowded ? CROWDED_YIELD_AFTER : YIELD_AFTER);
}

static bool is_armed(const struct cq *cq)
{
	return cq && cq->arming != CQ_UNARMED;
}

NOINLINE void engine_poll_for_poster(struct engine *engine, const struct qp *qp)
{
	engine->posts = 0;
	/* The program may be about to block, and the thread must not be told to stand by. */
	if (is_armed(qp->send_cq) || is_armed(qp->receive_cq)) {
		engine_unlock(engine);
		return;
	}
	engine_progress(engine);
	look_around(engine);
}

/* Another thread has the lock or wants it, and may need this core. */
static NOINLINE enum poll_start stand_aside(struct engine *engine)
{
	if (!count_poll(engine, 1))
		return POLL_SKIP;
	/* A waiter that has missed its wake-up would keep every poller out while it slept. */
	if (lock_try(&engine->lock))
		lock_release(&engine->lock);
	return POLL_YIELD;
}

enum poll_start engine_begin_poll(struct engine *engine, struct cq *cq, uint32_t wanted)
{
	struct transport *transport = &engine->transport;

	if (cq_count(cq)) {
		engine_lock(engine);
	} else if (lock_has_waiters(&engine->lock) || !lock_try(&engine->lock)) {
		return stand_aside(engine);
	}
	engine->posts = 0;
	transport_release(transport);
	if (cq_count(cq) >= wanted)
		return POLL_TAKE;

	uint32_t traffic = engine->rings.traffic;

	transport->goal = cq;
	transport->goal_count = wanted;
	engine_progress(engine);
	transport->goal = NULL;
	engine->is_look_due = count_poll(engine, 1 + engine->network.poll_cost +
							 (engine->rings.traffic - traffic));
	return POLL_TAKE;
}

bool engine_end_poll(struct engine *engine)
{
	if (likely(!engine->is_look_due)) {
		engine_unlock(engine);
		return false;
	}
	engine->is_look_due = false;
	return look_around(engine);
}

/*
 * A program whose events keep coming while ibv_get_cq_event() polls for them is a poller like any
 * other, and the thread would only take its core. If it blocks elsewhere after all, the watchdog
 * wakes the thread, whose next sleep ends this trust.
 */
static bool is_polled_for(const struct engine *engine, const struct event_queue *queue)
{
	return queue->polled_in == engine->spell + 1;
}

void engine_expect_wait(struct engine *engine, const struct event_queue *queue)
{
	if (!is_polled_for(engine, queue))
		engine_hand_over(engine);
}

/* Does the thread's work until the queue has an event, or the spin is over. */
static void poll_for_event(struct engine *engine, struct event_queue *queue)
{
	uint64_t now = clock_now(), end = now + engine->event_spin;
	uint64_t first_look = now + SHORTEST_SPIN / 2;

	transport_release(&engine->transport);
	rings_wake(&engine->rings);
	for (; now < end; now = clock_now()) {
		engine_progress(engine);
		if (!list_is_empty(&queue->events))
			break;
		if (now > first_look) {
			rings_nudge(&engine->rings);
			first_look = NEVER;
		}
		if (lock_has_waiters(&engine->lock) || !list_is_empty(&engine->device.unannounced))
			engine_let_others_in(engine);
	}
	/* Once the caller blocks, nobody wakes a peer that has stopped polling since that look. */
	if (now >= end)
		rings_nudge(&engine->rings);
	engine->event_spin = now < end ? LONGEST_SPIN : shorter_spin(engine->event_spin);
	queue->polled_in = now < end ? engine->spell + 1 : 0;
	if (engine_thread_state(engine) == THREAD_ASLEEP)
		ask_to_be_woken(engine);
}

/* Takes an event if there is one soon. Otherwise the thread has taken over. */
static bool take_event_soon(struct engine *engine, struct event_queue *queue, struct event *event)
{
	engine_lock(engine);
	if (list_is_empty(&queue->events))
		poll_for_event(engine, queue);

	bool is_taken = event_queue_take_early(queue, event);

	engine_expect_wait(engine, queue);
	if (is_polled_for(engine, queue))
		look_around(engine);
	else
		engine_unlock(engine);
	return is_taken;
}

int engine_wait_for_event(struct engine *engine, struct event_queue *queue, bool for_completion,
			  struct event *event)
{
	bool is_taken = for_completion && !(fcntl(queue->descriptor, F_GETFL) & O_NONBLOCK) &&
			take_event_soon(engine, queue, event);

	while (!is_taken) {
		int error = event_queue_wait(queue);

		if (error)
			return error;
		engine_lock(engine);
		is_taken = event_queue_take(queue, event);
		engine_unlock(engine);
	}
	return 0;
}
