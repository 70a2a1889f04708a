/* Event channels: a queue behind a descriptor that is readable while the queue holds any event. */
#pragma once

#include "rdmacm/id.h"

struct group;

struct event {
	struct rdma_cm_event rdma;
	struct id *owner;    /* for a connection request, the listener */
	struct group *group; /* for a multicast event */
	/*
	 * Unless NULL, does what must happen in the program's own thread as it takes the event,
	 * such as changing its QP. Returns false if the event no longer applies.
	 */
	bool (*finish)(struct event *event);
	struct list on_channel, on_owner;
	uint8_t private_data[CM_MAX_PRIVATE_DATA];
};

/* Returns NULL after a refusal. The caller fills in the rest, and posts or frees it. */
struct event *event_create(struct id *id, enum rdma_cm_event_type type, int status);
void event_post(struct event *event);
/* Both at once. Returns 0 or a refusal. */
int event_raise(struct id *id, enum rdma_cm_event_type type, int status);

/* Moves the id and its events to `channel`, or if that is NULL to a new one of its own. */
int channel_adopt(struct rdma_event_channel *channel, struct id *id);
void channel_disown(struct id *id);

/* Drops the id's queued events: all, or if `group` is given only that group's. */
void channel_drop_events(struct id *id, const struct group *group);
/* Acknowledges the event that a synchronous call left in the id. */
void channel_release_kept_event(struct id *id);
/* Without the lock: the event becomes `heir`'s to keep. */
void channel_hand_over_kept_event(struct id *id, struct id *heir);
/* Drops the lock until the count is 0. */
void channel_await_acknowledgements(const unsigned *unacknowledged);

/*
 * Without the lock: ends a public call that has so far had `result`, 0 or -1. A synchronous id
 * waits for the call's event, keeps it, and fails if that reports a failure.
 */
int channel_complete(struct rdma_cm_id *id, int result);

/*
 * SESSION_CALL() for `work` that leads to an event. Unless the id is synchronous, it must be left
 * alone afterwards: another thread may take the event and destroy it before this call returns.
 */
#define CHANNEL_CALL(id, work)                                                                     \
	(to_id(id)->is_synchronous ? channel_complete(id, SESSION_CALL(work)) : SESSION_CALL(work))
