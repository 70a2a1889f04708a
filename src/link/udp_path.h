/* What the files of the UDP link share. */
#pragma once

#include "link/udp.h"
#include "util/watch.h"
#include "wire/icrc.h"
#include "wire/packet.h"

/* One send stays under what every kernel will segment, and under 64 KiB with its headers. */
#define BATCH_MAX_PACKETS 64u
#define BATCH_MAX_BYTES 65400u

/* A queue is sent when it reaches either mark; past them is room for a batch, a burst and ACKs. */
#define QUEUE_BATCH_MARK 32u
#define QUEUE_BYTE_MARK (48u * 1024)
#define QUEUE_BATCHES (QUEUE_BATCH_MARK + 8)
#define QUEUE_BYTES (QUEUE_BYTE_MARK + BATCH_MAX_BYTES + 2 * BURST_MAX_BYTES)

/* Packets for one system call: all are `segment` bytes long, but the last may be shorter. */
struct udp_batch {
	uint32_t offset, length;
	uint16_t segment, count;
	uint8_t traffic_class, hop_limit;
};

struct udp_path {
	struct path path;
	struct udp_link *link;
	struct table_node node;
	struct list by_age, unsent;

	/*
	 * A receiver's kernel merges the packets of a flow and steers them as one, so each process
	 * there needs a flow, and so a source port, of its own.
	 */
	struct udp_path_key {
		union ibv_gid sgid, dgid;
		uint32_t block, priority;
	} key;
	struct watch socket; /* opened by the first flush; watched only while `is_blocked` */
	bool is_blocked;
	int last_error;
	struct icrc_flow flow;

	/* The newest plain ACK stays out of the queue: a later one may replace it. */
	struct burst ack;
	struct route ack_route;
	bool has_ack;
	bool expects_reply; /* the last ACK was soon followed by a request, which could carry it */
	uint64_t ack_time;  /* 0 once a request has followed */

	bool is_streaming;                   /* a request in the queue said so */
	uint64_t streamed_at;                /* when the last such was sent */
	uint32_t unanswered, responses_seen; /* requests since the link had had so many responses */
	uint64_t round_trip;

	uint32_t first_batch, batch_count, used;
	struct udp_batch batches[QUEUE_BATCHES];
	_Alignas(CACHE_LINE) uint8_t queue[QUEUE_BYTES];
};

/* udp_send.c */
bool udp_path_send(struct path *path, const struct route *route, const struct burst *burst,
		   const void *payload);
void udp_path_writable(struct watch *watch, uint32_t events);

/* udp_socket.c */
/* Opens the path's socket and selects its ICRC flow. Returns 0 or an errno value. */
int udp_path_open_socket(struct udp_path *path);
/* Returns how many bytes of packets, with the kernel's overhead, the socket will hold. */
unsigned udp_socket_size_buffer(int socket, unsigned wanted);

/* udp_receive.c */
struct udp_inbox *udp_inbox_create(void);

static inline bool udp_deliver(struct udp_link *link, const struct burst *burst,
			       const void *payload, const struct route *origin)
{
	struct sink *sink =
		unlikely(burst->dest_qp == MULTICAST_QP) ? link->group_sink : link->sink;

	return sink->arrive(sink, burst, payload, origin);
}

/* udp_aside.c */
/* Keeps a copy of a UC or UD packet if it has to wait. Returns whether it did. */
bool udp_aside_keep(struct udp_link *link, const struct packet *packet, const struct route *origin);
/* Delivers the packets that have waited enough. Returns whether any had; the sink may pause it. */
bool udp_aside_deliver(struct udp_link *link, bool *is_paused);
void udp_aside_clear(struct udp_link *link);
