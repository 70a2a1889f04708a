/*
 * The engine's thread. It serves peers while the program is not polling, ticks while the program
 * is, and otherwise sleeps until a peer, a caller or a timer wakes it.
 */
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "engine/engine.h"

#define TICK (1 * MILLISECOND)
/* A program that polled this recently is taken to be polling. */
#define POLLED_LATELY (300 * MICROSECOND)
/* How long to wait for more work without sleeping: halved each time that none comes. */
#define LONGEST_SPIN (64 * MICROSECOND)
#define SHORTEST_SPIN (4 * MICROSECOND)
#define DESCRIPTOR_CHECK (200 * MICROSECOND)

struct thread {
	struct engine *engine;
	uint64_t spin;
	uint64_t trusts_polls_after; /* when the program was last found to have stopped polling */
};

static void set_state(struct engine *engine, enum thread_state state)
{
	atomic_store_explicit(&engine->thread_state, state, memory_order_relaxed);
}

void engine_kick(struct engine *engine)
{
	set_state(engine, THREAD_SERVING);
	eventfd_write(engine->kick, 1);
}

static bool program_is_polling(const struct thread *thread, uint64_t now)
{
	uint64_t polled = atomic_load_explicit(&thread->engine->last_polled, memory_order_relaxed);

	return polled > thread->trusts_polls_after && polled + POLLED_LATELY > now;
}

static void handle_descriptors(struct engine *engine)
{
	while (watch_dispatch(engine->epoll))
		continue;
}

/* Without the lock. Returns false if the time ran out, and whether the epoll set is ready. */
static bool wait_for(struct engine *engine, uint64_t delay, bool *is_ready)
{
	struct pollfd descriptors[] = { { engine->epoll, POLLIN, 0 }, { engine->kick, POLLIN, 0 } };
	struct timespec limit = clock_to_timespec(delay);
	eventfd_t kicks;
	int count =
		ppoll(descriptors, ARRAY_SIZE(descriptors), delay == NEVER ? NULL : &limit, NULL);

	if (descriptors[1].revents)
		eventfd_read(engine->kick, &kicks);
	*is_ready = descriptors[0].revents;
	return count != 0;
}

static void resume(struct engine *engine, bool is_ready)
{
	engine_lock(engine);
	set_state(engine, THREAD_SERVING);
	rings_wake(&engine->rings);
	if (is_ready)
		handle_descriptors(engine);
}

/* Stays out of the way, without taking the lock, for as long as callers keep polling. */
static void tick(struct thread *thread)
{
	struct engine *engine = thread->engine;
	uint32_t polls;
	bool is_ready, was_woken;

	set_state(engine, THREAD_TICKING);
	if (engine->network.is_open)
		network_tick(engine);
	engine_unlock(engine);
	do {
		polls = atomic_load_explicit(&engine->polls, memory_order_relaxed);
		was_woken = wait_for(engine, TICK, &is_ready);
	} while (!was_woken &&
		 polls != atomic_load_explicit(&engine->polls, memory_order_relaxed) &&
		 atomic_load_explicit(&engine->thread_state, memory_order_relaxed) ==
			 THREAD_TICKING);
	resume(engine, is_ready);
	if (engine->network.is_open && !was_woken)
		network_take_over(engine);
	/* A peer's nudge, or a quiet tick: earlier polls say nothing about the present. */
	thread->trusts_polls_after = clock_now();
}

/* Callers come first: they hold the lock only briefly, and this thread would take it back at once.
 */
static void let_callers_in(struct engine *engine)
{
	engine_unlock(engine);
	for (int spins = 0;
	     spins < 100 && atomic_load_explicit(&engine->waiters, memory_order_relaxed); spins++)
		cpu_relax();
	if (atomic_load_explicit(&engine->waiters, memory_order_relaxed))
		sched_yield();
	engine_lock(engine);
}

/* Works for as long as work keeps coming. Returns true if the program has begun to poll. */
static bool serve(struct thread *thread)
{
	struct engine *engine = thread->engine;
	uint64_t now = clock_now(), worked_at = now, checked_at = now;
	bool has_waited = false;

	while (!engine->is_stopping) {
		bool worked = engine_progress(engine);

		now = clock_now();
		engine_run_timers(engine, now);
		if (program_is_polling(thread, now))
			return true;
		if (worked && has_waited)
			thread->spin = LONGEST_SPIN;
		if (worked)
			worked_at = now;
		else if (now - worked_at > thread->spin)
			break;
		has_waited = !worked;
		if (now - checked_at > DESCRIPTOR_CHECK) {
			checked_at = now;
			handle_descriptors(engine);
		}
		let_callers_in(engine);
	}
	thread->spin = max_u64(thread->spin / 2, SHORTEST_SPIN);
	return false;
}

static void sleep_unless_needed(struct engine *engine)
{
	bool is_ready;

	engine->rings.needs_look = engine->transport.wait_ended = false;
	rings_sleep(&engine->rings);
	if (engine_progress(engine) || engine->is_stopping) {
		rings_wake(&engine->rings);
		return;
	}

	if (engine->network.is_open)
		network_sleep(engine);

	uint64_t now = clock_now();

	transport_start_alarms(&engine->transport, now);

	uint64_t deadline = engine->thread_wakes_at = engine_next_deadline(engine);

	set_state(engine, THREAD_ASLEEP);
	engine_unlock(engine);
	wait_for(engine, deadline == NEVER ? NEVER : deadline - min_u64(deadline, now), &is_ready);
	resume(engine, is_ready);
}

/* With a short time slice, the kernel lets this thread preempt a program that is spinning. */
static void ask_for_short_slices(void)
{
	struct {
		uint32_t size, policy;
		uint64_t flags;
		int32_t nice;
		uint32_t priority;
		uint64_t runtime, deadline, period;
	} attributes = { .size = sizeof(attributes) };

	if (syscall(SYS_sched_getattr, 0, &attributes, sizeof(attributes), 0) == 0 &&
	    attributes.policy == SCHED_OTHER) {
		attributes.runtime = 100 * MICROSECOND;
		syscall(SYS_sched_setattr, 0, &attributes, 0);
	}
}

static void *run(void *argument)
{
	struct thread thread = { .engine = argument, .spin = SHORTEST_SPIN };
	struct engine *engine = thread.engine;

	pthread_setname_np(pthread_self(), "anyverbs");
	ask_for_short_slices();
	engine_lock(engine);
	while (!engine->is_stopping) {
		if (serve(&thread))
			tick(&thread);
		else
			sleep_unless_needed(engine);
	}
	engine_unlock(engine);
	return NULL;
}

int engine_start_thread(struct engine *engine)
{
	sigset_t all, callers;

	/* The program's signals must interrupt the program's own calls. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &callers);

	int error = pthread_create(&engine->thread, NULL, run, engine);

	pthread_sigmask(SIG_SETMASK, &callers, NULL);
	return error ? refuse(error, "cannot start the device's thread: %s", strerror(error)) : 0;
}
