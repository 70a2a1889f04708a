/*
 * The shared-memory link: all of a process's rings. Its outlets lead to other processes, and are
 * paths; its inlets come from them. Each ring has a socket, which sets it up, wakes either side and
 * tells each of the other's death. Every call holds the engine lock.
 */
#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include "link/peer_board.h"
#include "link/ring.h"
#include "util/clock.h"
#include "util/watch.h"
#include "wire/path.h"

enum {
	KIBIBYTE = 1024
};
enum {
	MAX_BLOCKS = 4096
}; /* of QP numbers on a fabric */

#define RETRY_EVERY (5 * MILLISECOND)

/* What both ends of a ring keep. */
struct ring_end {
	struct ring *ring;
	struct position position; /* produced or consumed */
	uint32_t woke;            /* the other side's latest sleep that we ended */
	bool has_moved;           /* since the last rings_flush() */
	struct ring_end *next_moved;
	struct rings *rings;
	struct list link;
	struct watch socket;
	pid_t pid; /* 0 if it is in another PID namespace */
};

struct outlet {
	struct path path;
	struct ring_end end;
	struct position consumed; /* as last read */
	struct list blocked;
	uint32_t blocked_at; /* the slots consumed when it first found no room */
	struct route route;  /* of the latest datagram */
	bool has_route;
	/* For rings_nudge(): where the consumer stood, and whether it has been woken there. */
	uint32_t watched;
	bool is_watched, is_nudged;

	uint32_t block; /* of QP numbers, by which it was found */
	int offer;      /* the ring's descriptor until the peer has been sent it, and then -1 */
	struct peer_board board; /* the peer's, once it has accepted */
	int memory;              /* its /proc/PID/mem, or -1 */
	bool tried_memory;
	struct iovec *pieces; /* of a direct write, once `memory` is open */
};

struct inlet {
	struct ring_end end;
	uint32_t known;                      /* the slots before this have been produced */
	uint32_t known_bytes, fetched_bytes; /* likewise, and have been asked into the cache */
	uint32_t rest;                       /* polls to skip */
	uint32_t extra_rest;
	uint32_t idle_polls;
	uint32_t sent_at_poll; /* rings->sent */
	bool lacks_board;      /* the kernel had no room to pass ours */
	bool took_parked;      /* the ACK that the next slot carries has been delivered */
	bool is_streaming, acks_stream, is_waiting;
	/* For rings_nudge(): where we stood, and whether that had moved. */
	uint32_t watched;
	bool is_lively;
	struct route route;
};

struct rings {
	struct sink *sink;
	struct list inlets, outlets, blocked;
	struct list ungreeted; /* inlets whose ring has yet to come */
	struct ring_end *moved_inlets, *moved_outlets;
	uint32_t sleep; /* what peers see in our sleep words: 0 while we are awake */
	uint32_t last_sleep;
	struct outlet *parked; /* the one outlet that has an ACK parked */
	struct burst parked_ack;
	uint16_t parked_dlid;
	uint32_t parked_polls; /* until it stops waiting for a reply */
	uint32_t sent;         /* bursts; it wraps */
	uint32_t traffic;      /* one for each burst sent or received, and for each KiB; it wraps */
	/* Set when there may be work of which no peer will tell. The engine's thread clears it. */
	bool needs_look;
	uint64_t retry_at; /* when to call rings_retry(), or NEVER */

	const struct ring *reading; /* the source of the burst that the sink is being given */
	uint64_t captured_to;       /* for each new ring */

	int epoll;
	struct board *board;
	int board_descriptor;
	int spare; /* a descriptor to give up when none is left for turning a peer away */
	const char *fabric;
	struct outlet *by_block[MAX_BLOCKS];
};

/* `rings` is zeroed memory. Returns 0 or an errno value. */
int rings_init(struct rings *rings, struct sink *sink, int epoll, struct board *board,
	       int board_descriptor, const char *fabric);
void rings_finish(struct rings *rings);
/* In a forked child, which has none of the memory: closes the descriptors. */
void rings_drop(struct rings *rings);

/* The listening socket whose name is the lease on a block of QP numbers. */
int rings_listen(const struct rings *rings, uint32_t block);
/* Returns false if no descriptor is free even for turning the peer away. */
bool rings_accept(struct rings *rings, int listener);

struct outlet *rings_connect(struct rings *rings, uint32_t block);
/* Tries again to send peers the rings and boards that the kernel had no room to pass. */
void rings_retry(struct rings *rings, uint64_t now);

/* The path to the process that leases this QP number, or NULL with errno set. */
static inline struct path *rings_find_path(struct rings *rings, uint32_t qp)
{
	uint32_t block = (qp >> __builtin_ctz(rings->board->block_size)) % MAX_BLOCKS;
	struct outlet *outlet = rings->by_block[block];

	if (unlikely(!outlet))
		outlet = rings_connect(rings, block);
	return outlet ? &outlet->path : NULL;
}

/* Gives the sink a batch from each inlet, and any room. Returns whether there was either. */
bool rings_poll(struct rings *rings);
/* Gives the sink all that has arrived by now. */
void rings_drain(struct rings *rings);

void rings_publish(struct rings *rings);

/* Frees what was consumed, and wakes the peers that asked for it. It comes after the ACKs. */
static inline void rings_flush(struct rings *rings)
{
	if (rings->moved_inlets || rings->moved_outlets ||
	    (rings->sleep && !list_is_empty(&rings->blocked)))
		rings_publish(rings);
}

/* Asks peers to wake us, or to stop. After asking, poll again before sleeping. */
void rings_sleep(struct rings *rings);
void rings_wake(struct rings *rings);
/* Wakes each peer that has left our bursts unread since the last call. Returns whether any had. */
bool rings_nudge(struct rings *rings);

/* Returns once no direct write that was checked before this call can still land. */
void rings_await_direct_writes(struct rings *rings);

/* The outlet that `path` is, or NULL. */
struct outlet *outlet_of(struct path *path);

/* Whether nobody is draining the outlet's ring, and writing to the peer's memory is permitted. */
bool outlet_can_write_directly(struct outlet *outlet);
bool outlet_is_drained(struct outlet *outlet);
/* From begin to end, whatever the peer's board grants stays in force. */
void outlet_begin_direct(struct outlet *outlet);
bool outlet_write_directly(struct outlet *outlet, uint64_t address, const void *data,
			   uint32_t length);
void outlet_end_direct(struct outlet *outlet);

/* Between the link's own files. */

extern const struct path_ops outlet_ops;
bool outlets_check_room(struct rings *rings);
void rings_unpark(struct rings *rings);
void outlet_close_memory(struct outlet *outlet);
void inlet_free(struct inlet *inlet);
/* Waits up to `milliseconds` for the other side to die, and returns whether it has. */
bool ring_end_is_dead(const struct ring_end *end, int milliseconds);

static inline void ring_end_moved(struct ring_end *end, struct ring_end **moved)
{
	if (end->has_moved)
		return;
	end->has_moved = true;
	end->next_moved = *moved;
	*moved = end;
}
