/*
 * The engine's thread. It serves peers while the program is not polling, stands by while the
 * program is, and otherwise sleeps until a peer, a caller or a timer wakes it.
 */
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "engine/engine.h"
#include "util/thread.h"

/* A regular tick would take the core from a polling program for many microseconds each time. */
#define WATCHDOG (1200 * MICROSECOND)
#define FEED_EVERY (WATCHDOG / 2)
/* A program that has polled this recently is polling, even if waking this thread has stopped it. */
#define POLLED_LATELY (15 * MICROSECOND)
/* One that polled on this core this recently probably wants the core back. */
#define CORE_WANTED (500 * MICROSECOND)
/* Less than this during a sleep is a program that polls for one completion and then stops. */
#define POLLERS_TRAFFIC 8
#define SHORT_SLEEPS 32
#define DESCRIPTOR_CHECK (200 * MICROSECOND)

struct thread {
	struct engine *engine;
	uint64_t spin;
	uint64_t woke_at;
	uint32_t short_sleeps; /* in a row */
	bool found_pollers;    /* they carried a run of traffic while it slept */
};

static void set_state(struct engine *engine, enum thread_state state)
{
	atomic_store_explicit(&engine->thread_state, state, memory_order_relaxed);
}

NOINLINE void engine_kick(struct engine *engine)
{
	set_state(engine, THREAD_SERVING);
	if (engine_check_descriptors(engine))
		eventfd_write(engine->kick, 1);
}

static bool polled_within(const struct engine *engine, uint64_t period, uint64_t now)
{
	return atomic_load_explicit(&engine->last_polled, memory_order_relaxed) + period > now;
}

static bool core_is_wanted(const struct engine *engine, uint64_t now)
{
	return polled_within(engine, CORE_WANTED, now) && engine->polled_on == sched_getcpu();
}

static void handle_descriptors(struct engine *engine)
{
	while (watch_dispatch(engine->epoll))
		continue;
}

enum wake_up {
	BY_TIME,
	BY_KICK,
	BY_DESCRIPTOR, /* in the epoll set */
	BY_LOSS,       /* of the descriptors */
};

/* Without the lock. */
static enum wake_up wait_for(struct engine *engine, uint64_t delay, bool with_watchdog)
{
	struct pollfd descriptors[] = { { engine->epoll, POLLIN, 0 },
					{ engine->kick, POLLIN, 0 },
					{ engine->watchdog, POLLIN, 0 } };
	struct timespec limit = clock_to_timespec(delay);
	eventfd_t kicks;

	ppoll(descriptors, with_watchdog ? 3 : 2, delay == NEVER ? NULL : &limit, NULL);
	if (!engine_has_descriptors(engine))
		return BY_LOSS;
	if (descriptors[1].revents)
		eventfd_read(engine->kick, &kicks);
	if (descriptors[0].revents)
		return BY_DESCRIPTOR;
	return descriptors[1].revents ? BY_KICK : BY_TIME;
}

static void resume(struct thread *thread, enum wake_up wake_up)
{
	struct engine *engine = thread->engine;

	thread->woke_at = clock_now();
	thread->found_pollers = false;
	engine_lock(engine);
	set_state(engine, THREAD_SERVING);
	rings_wake(&engine->rings);
	if (wake_up == BY_LOSS)
		engine_check_descriptors(engine);
	if (wake_up == BY_DESCRIPTOR)
		handle_descriptors(engine);
}

void engine_feed_watchdog(struct engine *engine, uint64_t now)
{
	struct itimerspec time = { .it_value = clock_to_timespec(now + WATCHDOG) };

	if (now < engine->watchdog_fed_at + FEED_EVERY)
		return;
	engine->watchdog_fed_at = now;
	/* Setting it also takes back an expiry. */
	timerfd_settime(engine->watchdog, TFD_TIMER_ABSTIME, &time, NULL);
}

/* Stays out of the way for as long as callers keep polling. */
static void watch(struct thread *thread)
{
	struct engine *engine = thread->engine;

	set_state(engine, THREAD_WATCHING);
	engine_feed_watchdog(engine, clock_now());
	if (engine->network.is_open)
		network_stand_by(engine);
	engine_unlock(engine);

	enum wake_up wake_up = wait_for(engine, NEVER, true);

	resume(thread, wake_up);
	if (engine->network.is_open && wake_up == BY_TIME)
		network_take_over(engine);
}

/* Works for as long as work keeps coming. Returns true if the program is polling. */
static bool serve(struct thread *thread)
{
	struct engine *engine = thread->engine;
	uint64_t now = thread->woke_at, worked_at = now, checked_at = now;
	bool has_waited = false;

	while (!engine->is_stopping) {
		bool worked = engine_progress(engine);

		/* One post to the network can outlast the shorter period. */
		bool is_patient = thread->found_pollers || engine->network.is_open;

		if (polled_within(engine, is_patient ? CORE_WANTED : POLLED_LATELY, now)) {
			engine_run_timers(engine, now);
			return true;
		}
		thread->found_pollers = false;
		now = clock_now();
		engine_run_timers(engine, now);
		if (worked && has_waited)
			thread->spin = LONGEST_SPIN;
		if (worked)
			worked_at = now;
		else if (now - worked_at > thread->spin || core_is_wanted(engine, now))
			break;
		has_waited = !worked;
		if (now - checked_at > DESCRIPTOR_CHECK) {
			checked_at = now;
			handle_descriptors(engine);
		}

		bool wakes_program = !list_is_empty(&engine->device.unannounced);

		engine_let_others_in(engine);
		if (wakes_program)
			break;
	}
	thread->spin = shorter_spin(thread->spin);
	return false;
}

/*
 * A spin grows only when it finds work, and across a network even the next request of a run comes
 * later than the shortest spin ends. So after many sleeps that a long spin would have saved, try
 * one.
 */
static void note_sleep(struct thread *thread, uint64_t length)
{
	thread->short_sleeps = length < LONGEST_SPIN ? thread->short_sleeps + 1 : 0;
	if (thread->short_sleeps < SHORT_SLEEPS)
		return;
	thread->short_sleeps = 0;
	thread->spin = LONGEST_SPIN;
}

static void sleep_unless_needed(struct thread *thread)
{
	struct engine *engine = thread->engine;

	engine->rings.needs_look = engine->transport.wait_ended = false;
	rings_sleep(&engine->rings);
	if (engine_progress(engine) || engine->is_stopping) {
		rings_wake(&engine->rings);
		thread->woke_at = clock_now();
		return;
	}

	if (engine->network.is_open)
		network_sleep(engine);

	uint64_t now = clock_now();

	transport_start_alarms(&engine->transport, now);

	uint64_t deadline = engine->thread_wakes_at = engine_next_deadline(engine);

	uint32_t traffic = engine->rings.traffic;

	engine->spell++;
	set_state(engine, THREAD_ASLEEP);
	engine_unlock(engine);
	resume(thread,
	       wait_for(engine, deadline == NEVER ? NEVER : deadline - min_u64(deadline, now),
			false));
	thread->found_pollers = engine->rings.traffic - traffic >= POLLERS_TRAFFIC;
	if (engine->network.is_open)
		note_sleep(thread, thread->woke_at - now);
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

/* Present in a program that is built with ThreadSanitizer. */
void AnnotateIgnoreWritesBegin(const char *file, int line) __attribute__((weak));
void AnnotateIgnoreWritesEnd(const char *file, int line) __attribute__((weak));

/*
 * This thread stands for a card. ThreadSanitizer would see its copies, but not the peer's word that
 * orders them, and blame the program. A sanitized build of our own does want them checked.
 */
static void tell_sanitizer(UNUSED void (*annotate)(const char *file, int line))
{
#ifndef __SANITIZE_THREAD__
	if (annotate)
		annotate(__FILE__, __LINE__);
#endif
}

static void *run(void *argument)
{
	struct thread thread = { .engine = argument,
				 .spin = SHORTEST_SPIN,
				 .woke_at = clock_now() };
	struct engine *engine = thread.engine;

	pthread_setname_np(pthread_self(), "anyverbs");
	ask_for_short_slices();
	tell_sanitizer(AnnotateIgnoreWritesBegin);
	engine_lock(engine);
	while (!engine->is_stopping) {
		if (serve(&thread))
			watch(&thread);
		else
			sleep_unless_needed(&thread);
	}
	engine_unlock(engine);
	tell_sanitizer(AnnotateIgnoreWritesEnd);
	return NULL;
}

int engine_start_thread(struct engine *engine)
{
	return thread_start(&engine->thread, run, engine);
}
