/*
 * What stream and datagram rsockets have in common: their descriptors, their queues and the way
 * that they wait. This folder uses only the public verbs and librdmacm.
 *
 * Each socket has a lock, which every function here holds unless it says otherwise. A listener's is
 * taken before those of the sockets that it has accepted.
 */
#pragma once

#include <pthread.h>
#include <rdma/rdma_verbs.h>
#include <rdma/rsocket.h>

#include "util/explain.h"
#include "util/table.h"

/* A socket's own descriptor, its completion channel, and one more of its kind's choosing. */
enum {
	SOCKET_WAIT_DESCRIPTORS = 3
};

struct rsocket;

/* A place in the caller's buffers. */
struct cursor {
	const struct iovec *vector;
	size_t offset, left;
};

/* Those that return an int give 0 or a refusal. */
struct socket_ops {
	int (*bind)(struct rsocket *socket, const struct sockaddr *address, socklen_t length);
	int (*connect)(struct rsocket *socket, const struct sockaddr *address, socklen_t length);
	/* These two move the cursor, even when they then fail. */
	int (*send)(struct rsocket *socket, struct cursor *data, const struct msghdr *message,
		    int flags);
	int (*receive)(struct rsocket *socket, struct cursor *room, struct msghdr *message,
		       int flags);
	int (*name)(struct rsocket *socket, bool of_peer, struct sockaddr_storage *address);
	void (*complete)(struct rsocket *socket, const struct ibv_wc *completion);
	/* Does whatever is due, without waiting, and returns the poll() events that now hold. */
	short (*advance)(struct rsocket *socket);
	/* Finishes what was sent. */
	void (*close)(struct rsocket *socket);
	/* Without the lock: frees all that is the kind's own. */
	void (*release)(struct rsocket *socket);
};

/* An accepted socket inherits these. All are ints, as the options that set them are. */
struct socket_options {
	int send_bytes, receive_bytes;
	int send_depth, receive_depth, inline_bytes, map_slots;
	int reuse_address, ipv6_only, no_delay, inline_urgent;
	int keep_alive, keep_idle, keep_count, keep_interval;
	struct linger linger;
};

struct rsocket {
	const struct socket_ops *ops;
	int family, type;
	int status_flags; /* F_SETFL */
	int error;        /* SO_ERROR */
	struct socket_options options;
	bool has_fixed_sizes;
	int extra_descriptor; /* also wakes a sleeper; or -1 */

	/* Both NULL until there is a QP. */
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;

	pthread_mutex_t lock;
	struct table_node node;
	unsigned holders;
	int descriptor; /* an eventfd: readable while threads that were roused have yet to wake */
	unsigned sleepers, roused, round;
	bool is_armed, is_closed;
};

/*
 * Without any lock. The generation grows with a fork, and when this finds that the program has
 * closed our descriptors. Older sockets are then forgotten. It is 0 if it cannot be watched.
 */
unsigned socket_generation(void);

/* Makes a zeroed socket of `size` bytes that begins with a struct rsocket; or NULL after a refusal.
 */
void *socket_create(size_t size, const struct socket_ops *ops, int family, int type);
/* Without the lock: lets the program use it, and returns its descriptor. */
int socket_publish(struct rsocket *socket);
/* Without the lock: frees it, once no call is using it. */
void socket_drop(struct rsocket *socket);

/*
 * Returns the socket, locked; or NULL if the descriptor is no rsocket. Until it is unlocked, the
 * caller can be cancelled only while it sleeps.
 */
struct rsocket *socket_find(int descriptor);
void socket_unlock(struct rsocket *socket);
/* For a socket that was found: these two leave it held, so that it is not freed. */
void socket_let_go(struct rsocket *socket);
void socket_lock(struct rsocket *socket);
/* The two ends of a public call. The first refuses a bad descriptor; the second returns 0 or -1. */
struct rsocket *socket_enter(int descriptor, const char *call);
int socket_leave(struct rsocket *socket, int error);

/* Makes the CQ, with room for both queues. */
int socket_create_cq(struct rsocket *socket, struct ibv_context *context, int entries);
void socket_destroy_cq(struct rsocket *socket);

/* Takes completions, and returns the poll() events that hold. */
short socket_progress(struct rsocket *socket);
/* Something has changed that a sleeping thread may be waiting for. */
void socket_rouse(struct rsocket *socket);

/*
 * Waits until `is_done`, dropping the lock meanwhile. Returns 0, or EAGAIN if the socket or `flags`
 * forbid waiting, or EINTR, or EBADF if another thread has closed it.
 */
int socket_await(struct rsocket *socket, bool (*is_done)(struct rsocket *socket), int flags);
/* The same, whatever the flags and the signals. */
void socket_await_firmly(struct rsocket *socket, bool (*is_done)(struct rsocket *socket));

/*
 * Between these two the caller may unlock and poll() the descriptors, which then tell of any
 * change. It must look at the socket after socket_arm(), and before it begins to sleep.
 */
void socket_arm(struct rsocket *socket);
unsigned socket_begin_sleep(struct rsocket *socket, struct pollfd waits[SOCKET_WAIT_DESCRIPTORS]);
void socket_end_sleep(struct rsocket *socket, unsigned round);

/* How long a wait polls before it sleeps. */
#define SOCKET_SPIN (20 * MICROSECOND)

/* Each moves the cursor by `length`, which is at most what is left. */
void cursor_read(struct cursor *cursor, void *to, size_t length);
void cursor_write(struct cursor *cursor, const void *from, size_t length);

socklen_t socket_address_length(int family);
/* Gives the caller an address as the socket calls do: cut to fit, with its true length. */
void socket_give_address(void *to, socklen_t *room, const struct sockaddr_storage *address);
