/*
 * The process's device, the contexts open on it, and what all their objects have in common.
 *
 * Everything in this folder is passive, and is called with the engine lock held unless its header
 * says otherwise. A function that returns an errno value or NULL has already said why.
 */
#pragma once

#include "device/events.h"
#include "device/peers.h"
#include "device/port.h"
#include "util/board.h"
#include "util/explain.h"
#include "util/random.h"
#include "util/table.h"
#include "util/timer.h"

/* An object uses only objects of later kinds, or earlier objects of its own kind. */
enum object_kind {
	OBJECT_QP_HANDLE,
	OBJECT_QP,
	OBJECT_WINDOW,
	OBJECT_REGION,
	OBJECT_DEVICE_MEMORY,
	OBJECT_AH,
	OBJECT_SRQ,
	OBJECT_CQ,
	OBJECT_TALLY,
	OBJECT_CHANNEL,
	OBJECT_XRCD,
	OBJECT_PD,
	OBJECT_THREAD_DOMAIN,
	OBJECT_KIND_COUNT,
};

struct device {
	struct board *board;
	/* Set in a forked child's copy, which has no board and must not be used. */
	bool inherited;
	/* A key or QP has lost rights: the engine must wait out direct writes before it unlocks. */
	bool revoked;
	struct list unannounced;  /* event queues */
	struct timers moderation; /* of CQs */

	struct model model;
	struct port port;
	struct list contexts;
	uint32_t object_counts[OBJECT_KIND_COUNT];
	uint32_t key_count;
	uint64_t memory_lent;  /* bytes of device memory */
	struct table xrc_srqs; /* by number */
	struct peers peers;    /* EFA only */
	struct random_pool random;
	char reason[REASON_SIZE]; /* what the latest device_fault() said */
};

struct context {
	struct device *device;
	struct list link;
	struct event_queue events;
	struct list objects[OBJECT_KIND_COUNT];
	/* What never changes about the port, which may be read without the lock. */
	uint32_t port_cap_flags;
	uint8_t link_layer;
	bool is_closing;
	struct verbs_context verbs;
};

/* Comes first in every object. */
struct object {
	struct device *device;
	struct context *context;
	struct list link;
	uint32_t handle; /* unique in the process */
	enum object_kind kind;
	uint32_t users;   /* objects that need this one */
	bool is_librarys; /* librdmacm keeps it to the end, so it is no leak */
	uint32_t events_queued;
	_Atomic int events_unacknowledged;
};

static inline struct context *to_context(struct ibv_context *context)
{
	return container_of(context, struct context, verbs.context);
}

/* `board` is zeroed memory that outlives the device. */
int device_init(struct device *device, const struct model *model, struct board *board);
void device_finish(struct device *device);

/* Records in device->reason why work on the data path cannot go on, and returns false. */
COLD PRINTF(2, 3) void device_record_reason(struct device *device, const char *reason, ...);
#define device_fault(device, ...) (device_record_reason(device, __VA_ARGS__), false)

/* Leaves device->reason on the board, for whoever sent a request to the QP with this number. */
void device_leave_note(struct device *device, uint32_t qp);

int context_attach(struct context *context, struct device *device);
/* The context has no objects left. */
void context_detach(struct context *context);

const char *object_kind_name(enum object_kind kind);
/* Makes a zeroed object of `size` bytes, within the device's limit for its kind. */
void *object_create(struct context *context, enum object_kind kind, size_t size);
/* Refuses an object, given as the argument `name`, that `context` cannot use. */
int object_check_context(const struct object *object, const struct context *context,
			 const char *name);
/* Takes the object out of its context; free() is then all that it needs. */
void object_retire(struct object *object);
/* Both, for an object whose creation failed. Returns NULL and leaves errno alone. */
void *object_abandon(struct object *object);
