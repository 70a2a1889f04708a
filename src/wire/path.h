/*
 * Where the transport and a link meet. A link makes one path for each destination; the transport
 * sends bursts into it, and takes arrivals through a sink. All calls hold the engine lock.
 */
#pragma once

#include "util/list.h"
#include "util/route.h"
#include "wire/burst.h"

struct path;

struct path_ops {
	/*
	 * Takes a copy of the burst, or returns false if there is no room; the link then calls the
	 * sink's `room` once there is. A burst that cannot be delivered is taken and lost.
	 */
	bool (*send)(struct path *path, const struct route *route, const struct burst *burst,
		     const void *payload);
	/*
	 * Optional. Whether silence from `dest_qp` only means that its process is slow: it is alive
	 * and has yet to read, or to answer, what was sent up to `ticket`.
	 */
	bool (*is_slow)(struct path *path, uint32_t dest_qp, uint32_t ticket);
	/* Optional. Writes what is known of why `dest_qp` refused or ignored a request. */
	void (*diagnose)(struct path *path, uint32_t dest_qp, char *text, size_t room);
};

struct path {
	const struct path_ops *ops;

	/* Set by the link. */
	uint32_t ticket;     /* grows with each burst sent */
	uint32_t read_bytes; /* a power of two: longer READs are split; 0 for no limit */
	uint32_t max_window; /* packets that may be unacknowledged; 0 if the link cannot lose any */
	uint32_t probe_delay; /* nanoseconds of silence that suggest a loss; 0 likewise */
	bool is_local;        /* shared memory: it carries hints and `source_qp` */

	/* Kept by the transport. */
	uint32_t window, window_growth, in_flight;
	struct list users;   /* the endpoints whose path this is */
	struct list waiting; /* those of them with something to send, in turn order */
	struct list busy;    /* on the transport's list while `waiting` needs a look */
};

static inline void path_init(struct path *path, const struct path_ops *ops)
{
	*path = (struct path){ .ops = ops };
	list_init(&path->users);
	list_init(&path->waiting);
	list_init(&path->busy);
}

/* What a link calls. None of these is called from inside a path's own operations. */
struct sink {
	/*
	 * `burst` is in private memory and `payload` holds burst->length bytes; nothing else about
	 * either is checked yet. `origin` is the packet's addressing: always given for a datagram
	 * or from the network, and otherwise NULL. Returns false to ask for a pause in the
	 * arrivals.
	 */
	bool (*arrive)(struct sink *sink, const struct burst *burst, const void *payload,
		       const struct route *origin);
	/* A path that had no room has some. */
	void (*room)(struct sink *sink, struct path *path);
	/* The path is about to be freed. */
	void (*lost)(struct sink *sink, struct path *path);
};
