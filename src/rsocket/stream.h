/*
 * Stream rsockets, as rdma-core speaks them. Each side offers the halves of its receive buffer in
 * turn, by writing their addresses into the other's table of targets. Data is written straight into
 * a target, and the write's immediate says how much.
 */
#pragma once

#include "rsocket/socket.h"
#include "util/list.h"

/* The immediate has an operation in its top three bits. */
enum operation {
	OPERATION_DATA = 0,    /* a length */
	OPERATION_DIRECT = 2,  /* riowrite(): it has no immediate, so this is only in wr_id */
	OPERATION_CREDIT = 4,  /* the number of the first message that may not be sent */
	OPERATION_MAPPING = 6, /* the slot that was written */
	OPERATION_CONTROL = 7,
};

enum {
	CONTROL_DISCONNECT,
	CONTROL_KEEP_ALIVE,
	CONTROL_SHUTDOWN
};

enum {
	TARGETS = 2,
	MAX_MAP_SLOTS = 127 << 8,
	/*
	 * rdma-core spends a credit on a mapping, but gives none back for one, and ignores its
	 * slot. We spend none, and say so with this beside the slot.
	 */
	MAPPING_IS_FREE = 1 << 28,
};

/* These two are written into the peer's memory in the peer's byte order. */
struct target {
	uint64_t address;
	uint32_t key, length;
};

struct mapping {
	uint64_t offset;
	struct target target;
};

/* The private data of the request and of the reply. Numbers are big-endian. */
struct hello {
	uint8_t version, flags;
	uint16_t credits;
	uint8_t reserved[3];
	uint8_t map_slots;   /* beyond 128, the top bit and a count of 256s */
	struct target table; /* its length counts targets; the mappings follow them */
	struct target buffer;
};

enum stream_state {
	STREAM_NEW,
	STREAM_LISTENING,
	STREAM_CONNECTING, /* or accepting */
	STREAM_CONNECTED,
	STREAM_ENDED, /* `failure` says how; what has arrived can still be read */
};

struct stream {
	struct rsocket socket;
	struct rdma_cm_id *id;
	enum stream_state state;
	int failure; /* 0 for an orderly end */
	bool has_hello, sends_no_more, receives_no_more, swaps_bytes;

	struct list accepted; /* a listener's queue, or the place in one */
	size_t accepted_count;
	void *route; /* RDMA_ROUTE */
	size_t route_length;
	int keep_alive_timer;

	/* The peer may write the table, the mappings and the inbox, which are one block. */
	struct ibv_mr *remote_region, *local_region;
	volatile struct target *targets;
	volatile struct mapping *peer_mappings;
	char *inbox, *outbox;
	struct target peer_table;

	/* Sending. */
	uint32_t outbox_at, outbox_free;
	int data_slots, control_slots; /* free in the send queue */
	uint16_t sent, send_limit;     /* messages */
	unsigned target;               /* the one being filled */

	/* Receiving. */
	uint32_t inbox_at, unread;
	uint32_t unoffered, offer_at; /* bytes that are free but not the peer's yet, and where */
	uint32_t peer_target;         /* the slot of its table that the next offer goes in */
	uint16_t received, credited;  /* messages: by now, and when credit was last given */

	struct list maps;               /* of riomap() */
	struct mapping *known_mappings; /* what was in each of `peer_mappings` when it came */
	uint32_t peer_map_slots;        /* how many of them the peer can hold */
	uint32_t unannounced_maps;      /* that it has yet to be told about */
};

static inline struct stream *to_stream(struct rsocket *socket)
{
	return container_of(socket, struct stream, socket);
}

/* stream_setup.c */

struct rsocket *stream_create(int family);
/* Acts on an option that has just been set. */
int stream_apply_option(struct stream *stream, int level, int name);
int stream_set_route(struct stream *stream, const void *route, size_t length);
/* For the helper thread, which holds no lock. Returns false to turn a connection request down. */
bool stream_take_event(const struct rdma_cm_event *event);

/* stream_data.c */

/* Makes the QP and the buffers, and says where they are. */
int stream_open_queues(struct stream *stream, struct hello *ours);
void stream_close_queues(struct stream *stream);
int stream_take_hello(struct stream *stream, const void *data, size_t length);
void stream_end(struct stream *stream, int failure);
/* Waits until the peer has all that was sent, and knows that no more will be. */
int stream_shut_down(struct stream *stream, int how);
void stream_keep_alive(struct stream *stream);

int stream_send(struct rsocket *socket, struct cursor *data, const struct msghdr *message,
		int flags);
int stream_receive(struct rsocket *socket, struct cursor *room, struct msghdr *message, int flags);
void stream_complete(struct rsocket *socket, const struct ibv_wc *completion);
short stream_advance(struct rsocket *socket);

/* Waits until something can be sent. */
int stream_await_room(struct stream *stream, int flags);
/* Writes as much as fits at once, but no more than `to` holds, and returns how much. */
uint32_t stream_write_data(struct stream *stream, struct cursor *data, enum operation operation,
			   struct target to);
/* Needs a free data slot. */
void stream_write_mapping(struct stream *stream, uint32_t slot, struct mapping mapping);

/* stream_map.c */

void stream_take_mapping(struct stream *stream, uint32_t slot);
void stream_announce_maps(struct stream *stream);
void stream_free_maps(struct stream *stream);
