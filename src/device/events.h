/*
 * Completion events and asynchronous events: a queue behind a descriptor that is readable while the
 * queue holds any. Calls hold the engine lock, unless they say otherwise.
 */
#pragma once

#include <infiniband/verbs.h>

#include "util/list.h"

struct device;
struct object;

struct event {
	struct list link;
	struct object *source; /* NULL for the port's and the device's events */
	struct ibv_async_event async;
};

struct event_queue {
	int descriptor; /* an eventfd that counts the events */
	struct list events;
	uint32_t unannounced; /* events that the descriptor does not count yet */
	struct list link;     /* on the device's list while there are any such */
	uint64_t polled_in;   /* the engine's: see engine_expect_wait() */
};

int event_queue_init(struct event_queue *queue);
void event_queue_finish(struct event_queue *queue);

/* Takes over `event`, which came from malloc(). The program sees it after events_announce(). */
void event_queue_add(struct device *device, struct event_queue *queue, struct event *event);
/* Drops the events of an object that is being destroyed. */
void event_queue_forget(struct event_queue *queue, struct object *source);
void events_announce(struct device *device);

/*
 * Without the lock: blocks as a read() of the descriptor does, and returns 0 or its error. Then,
 * with the lock, event_queue_take() gives the event, or false if it has been dropped meanwhile.
 */
int event_queue_wait(struct event_queue *queue);
bool event_queue_take(struct event_queue *queue, struct event *event);
/* Takes an event, if there is one, without having waited for it. */
bool event_queue_take_early(struct event_queue *queue, struct event *event);

/* Raises an event of a QP, SRQ or CQ. */
void event_raise(struct object *source, struct ibv_async_event async);
/* Raises an event of the port or the device in every context. */
void event_raise_all(struct device *device, enum ibv_event_type type);

/* Both without the lock. Destroying an object waits until the events taken from it are acked. */
void events_acknowledge(struct object *source, unsigned count);
void events_await_acknowledgement(struct object *source);
