/*
 * The engine: one for each process that has the device open. It owns the device, the transport and
 * the links, guards them all with one lock, and decides who runs the transport: a caller that
 * polls, or else its own thread.
 */
#pragma once

#include <pthread.h>

#include "control/control.h"
#include "engine/debugging.h"
#include "engine/hops.h"
#include "engine/multicast.h"
#include "engine/network.h"
#include "engine/subnet.h"
#include "link/lease.h"
#include "transport/transport.h"
#include "util/lock.h"

enum thread_state {
	THREAD_SERVING,  /* it is polling the links, or is about to */
	THREAD_WATCHING, /* callers are polling, and its watchdog wakes it if they stop */
	THREAD_ASLEEP,   /* peers have been asked to wake it */
};

/* How long to poll for more work before sleeping: the longest after a success, halved after none.
 */
#define LONGEST_SPIN (64 * MICROSECOND)
#define SHORTEST_SPIN (4 * MICROSECOND)

static inline uint64_t shorter_spin(uint64_t spin)
{
	return max_u64(spin / 2, SHORTEST_SPIN);
}

struct engine {
	struct lock lock;
	_Atomic(enum thread_state) thread_state;
	uint64_t thread_wakes_at; /* while it is asleep */
	uint64_t spell;           /* counts its sleeps */

	/* What pollers tell the thread, and each other, without the lock. */
	_Atomic uint32_t polls;
	_Atomic uint64_t last_polled;
	/* The pollers' own, under the lock. */
	uint64_t last_burst_at, next_nudge_at, watchdog_fed_at;
	uint32_t last_traffic;
	uint32_t posts; /* since the latest poll */
	bool is_look_due;
	int polled_on;           /* the core */
	uint64_t event_spin;     /* how long a caller polls for an event before it blocks */
	_Atomic bool is_crowded; /* others want this core */

	/* The latest direct write: when it ended, how long it took, and how many came in a run. */
	uint64_t direct_ended_at, direct_took;
	uint32_t direct_run, direct_count;

	struct device device;
	struct rings rings;
	struct transport transport;
	struct leases leases;
	struct hops hops;
	struct multicast multicast;
	struct control service; /* each module that needs it adds a control_user */
	struct network network;
	struct debugging debugging;
	struct subnet_member subnet;

	int epoll;
	int kick;     /* an eventfd that wakes the thread */
	int watchdog; /* a timerfd that wakes it unless pollers keep putting it off */
	int board_descriptor;
	pthread_t thread;
	bool is_stopping;
	_Atomic bool is_abandoned; /* the program has closed its descriptors */
};

static inline struct engine *engine_of(const struct object *object)
{
	return container_of(object->device, struct engine, device);
}

static inline struct engine *context_engine(const struct context *context)
{
	return container_of(context->device, struct engine, device);
}

static inline enum thread_state engine_thread_state(const struct engine *engine)
{
	return atomic_load_explicit(&engine->thread_state, memory_order_relaxed);
}

/* engine.c. These take the locks that they need. */

/* Attaches a new context, or one inherited through fork(), starting the engine if need be. */
int engine_attach(struct context *context);
/* Destroys the context's objects. The engine stops with its last context. */
int engine_detach(struct context *context);
/* For a signal handler that has interrupted a verb, and calls another. Returns EDEADLK. */
int engine_refuse_handler(void);

/* Whether the numbers of the engine's descriptors still stand for them. It needs no lock. */
bool engine_has_descriptors(const struct engine *engine);
/* The same with the lock held. If they do not, the engine stops and never touches them again. */
bool engine_check_descriptors(struct engine *engine);

/* progress.c */

static inline void engine_lock(struct engine *engine)
{
	lock_take(&engine->lock);
}

/* Sends what is due, announces events, and sees that someone will do the rest. */
void engine_unlock(struct engine *engine);

enum poll_start {
	POLL_TAKE,  /* the lock is held: take completions, and call engine_end_poll() */
	POLL_SKIP,  /* another thread is making progress */
	POLL_YIELD, /* the same, and it may need this core */
};

/* Runs the transport until `cq` holds `wanted` completions or there is nothing to do. */
enum poll_start engine_begin_poll(struct engine *engine, struct cq *cq, uint32_t wanted);
/* Returns whether the caller should yield. */
bool engine_end_poll(struct engine *engine);
/*
 * With more pollers than cores, the peer that would answer may be waiting for this very core. The
 * caller holds no lock, or another poller would spend the time spinning on that.
 */
void engine_yield(struct engine *engine);

/*
 * Blocks as a read() of the queue's descriptor does. Returns 0, or its error with errno set. For a
 * completion event it polls briefly first, which saves two wake-ups when the peer is quick.
 */
int engine_wait_for_event(struct engine *engine, struct event_queue *queue, bool for_completion,
			  struct event *event);

/* The rest need the lock. */

/* Polls once, and unlocks, so that the thread need not take the core from a long run of posts. */
void engine_poll_for_poster(struct engine *engine, const struct qp *qp);
/* The caller may be about to block: the thread takes over at once. */
void engine_hand_over(struct engine *engine);
/* The caller has armed a CQ, and may be about to wait for an event on `queue`. */
void engine_expect_wait(struct engine *engine, const struct event_queue *queue);
/* Takes in all that has arrived by now, and handles every ready descriptor. */
void engine_catch_up(struct engine *engine);

/* What the network link is holding back leaves at the next unlock. */
static inline void engine_hurry(struct engine *engine)
{
	engine->network.link.is_urgent = true;
}

/* For a loop that would otherwise take the lock back before a waiter could. */
void engine_let_others_in(struct engine *engine);

/* One round of arrivals and sends. Returns whether there were any. */
bool engine_progress(struct engine *engine);
uint64_t engine_next_deadline(const struct engine *engine);
void engine_run_timers(struct engine *engine, uint64_t now);

/* thread.c */

int engine_start_thread(struct engine *engine);
void engine_kick(struct engine *engine);
void engine_feed_watchdog(struct engine *engine, uint64_t now);

/* route.c */

struct path *engine_find_path(struct transport *transport, const struct route *route,
			      uint32_t dest_qp);

/* hops.c */

/* Like a card, it first finds the next hop to another host: see hops_find(). */
struct ibv_ah *engine_create_ah(struct pd *pd, const struct ibv_ah_attr *attr);

/* direct.c */

bool engine_write_directly(struct engine *engine, struct endpoint *endpoint);

/* The send queue's tail has moved. */
static inline void engine_send(struct engine *engine, struct endpoint *endpoint)
{
	const struct qp *qp = &endpoint->qp;

	if (qp->sends.tail - qp->sends.head != 1 ||
	    request_at(qp, qp->sends.head)->opcode != IBV_WR_RDMA_WRITE ||
	    !engine_write_directly(engine, endpoint))
		endpoint_send(endpoint);
}

/* A program that posts so many requests without polling is still busy with the device. */
enum {
	POSTS_PER_POLL = 256
};

/* Ends a call that has posted `count` requests: it unlocks. */
static inline void engine_end_post(struct engine *engine, const struct qp *qp, uint32_t count)
{
	engine->posts += count;
	if (likely(engine->posts < POSTS_PER_POLL))
		engine_unlock(engine);
	else
		engine_poll_for_poster(engine, qp);
}

/* objects.c */

struct ibv_qp *engine_create_qp(struct context *context, struct ibv_qp_init_attr_ex *attr);
/* Refuses an object that is in use. After success the caller unlocks and calls engine_free(). */
int engine_destroy(struct object *object);
void engine_free(struct object *object);
void engine_destroy_all(struct context *context);
