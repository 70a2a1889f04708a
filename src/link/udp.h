/*
 * The UDP link carries bursts as RoCEv2 packets, without privilege. It receives on one socket of
 * the group that shares port 4791, and sends from a socket for each path. Packets wait in their
 * path's queue until a flush, so that one system call carries many.
 *
 * Its owner, the engine or the service, serialises all calls.
 */
#pragma once

#include "util/packet_counters.h"
#include "util/table.h"
#include "wire/path.h"

struct udp_options {
	unsigned interface;     /* its index */
	unsigned block_shift;   /* QP numbers that differ only below this bit share a process */
	unsigned mtu_shift;     /* of the port */
	unsigned socket_buffer; /* bytes to ask for; the kernel may give less */
};

/* The request whose round trip is being timed, unless `path` is NULL. */
struct udp_timing {
	struct udp_path *path;
	uint32_t qp, psn;
	uint64_t began, packets_sent;
};

struct udp_link {
	struct udp_options options;
	struct sink *sink;
	struct sink *group_sink; /* for multicast; only its `arrive` is called */
	bool hears_multicast;
	int epoll;  /* where a path waits when its socket is full */
	int socket; /* receives; the owner's, or -1 */
	uint32_t max_window;

	struct table paths;
	struct list by_age; /* the same paths, least recently asked for first */
	struct list unsent; /* those with something queued */
	bool is_urgent;     /* someone is waiting for a queued packet */
	bool lacks_gso;
	struct udp_timing timing;
	uint32_t responses; /* received; it wraps */

	struct udp_inbox *inbox;
	bool has_backlog;  /* packets are ready for the sink, though the socket may not be readable
			    */
	bool is_mid_batch; /* some of them came together with the last one delivered */
	struct list aside; /* unreliable packets that wait for a receive, oldest first */
	size_t aside_bytes;
	uint64_t short_writes; /* received, of one packet and with no completion */
	struct packet_counters counters;
};

/*
 * Opens a receiving socket on the interface's port 4791. The first of a group claims the port, and
 * fails with EADDRINUSE if anyone has it; the rest join. Returns -1 and sets errno on failure.
 */
int udp_socket_open(unsigned interface, bool is_first);
/* Whether the socket also hears the multicast groups that this host has joined. */
void udp_socket_hear_multicast(int socket, bool hears);

/* Returns 0 or ENOMEM. */
int udp_link_open(struct udp_link *link, const struct udp_options *options, struct sink *sink,
		  int epoll);
/* Frees every path, without a flush. With `epoll` set to -1 first, it suits a forked child. */
void udp_link_close(struct udp_link *link);
/* From now on receives on `socket`, unless that is -1. */
void udp_link_set_socket(struct udp_link *link, int socket);

/* The path to the process that has `dest_qp`, or NULL without memory. It may free an unused one. */
struct path *udp_link_path(struct udp_link *link, const struct route *route, uint32_t dest_qp);

/*
 * Makes the link hear an IP multicast group. Returns a socket whose closing leaves the group, or -1
 * with errno set.
 */
int udp_link_join(struct udp_link *link, const union ibv_gid *group);

/* Gives the sink one batch of arrivals, or as many as it takes. Returns whether to ask again. */
bool udp_link_drain(struct udp_link *link);

/*
 * Sends what is queued: all of it if the link `is_urgent`, and otherwise all but a batch that only
 * waits for the window. The owner calls it before it lets go of a link that `is_urgent`, and
 * otherwise soon: when it runs out of work, or within about a millisecond.
 */
void udp_link_flush(struct udp_link *link);
