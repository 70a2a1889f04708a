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
	/*
	 * Optional. If it knows why `dest_qp` refused or ignored a request, it overwrites `text`
	 * with the rest of a sentence that begins "SEND of 8 bytes ".
	 */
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
	uint8_t wariness;      /* windows to go until the latest loss is forgotten */
	bool gave_up;          /* a datagram waited for room in vain, and none has come since */
	bool datagrams_first;  /* when there is next room: they and `waiting` alternate */
	struct list users;     /* the endpoints whose path this is */
	struct list waiting;   /* those of them with requests to send, in turn order */
	struct list datagrams; /* the same for UD, whose wait for room must end */
	struct list answering; /* those with responses to send */
	struct list busy;      /* on the transport's list while the last three need a look */
};

static inline void path_init(struct path *path, const struct path_ops *ops)
{
	*path = (struct path){ .ops = ops };
	list_init(&path->users);
	list_init(&path->waiting);
	list_init(&path->datagrams);
	list_init(&path->answering);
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
	/*
	 * For a link that can leave a UC or UD burst where it is: whether to, because the burst
	 * would be dropped now but its receive is likely to be posted soon. It does not stay true
	 * for long.
	 */
	bool (*should_wait)(struct sink *sink, const struct burst *burst);
	/* A path that had no room has some. */
	void (*room)(struct sink *sink, struct path *path);
	/* The path is about to be freed. */
	void (*lost)(struct sink *sink, struct path *path);

	struct tap *tap; /* whose operations these are, once there is one */
};
