#include "rsocket/socket.h"

#include <fcntl.h>
#include <infiniband/ib.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/local.h"

#define COMPLETIONS_AT_ONCE 16

/* The sizes are rdma-core's. */
static const struct socket_options defaults = { .send_bytes = 1 << 17,
						.receive_bytes = 1 << 17,
						.send_depth = 384,
						.receive_depth = 384,
						.inline_bytes = 64,
						.keep_idle = 7200,
						.keep_count = 1,
						.keep_interval = 1,
						.linger.l_onoff = 1 };

/* Guards the table and each socket's `holders`. No other lock is taken under it. */
static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static struct table sockets;
static unsigned generation = 1;
/* It is there only to be missed: the other descriptors cannot be told from their like. */
static int sentinel = -1;
static uint64_t sentinel_identity;

static _Thread_local int saved_cancellation;

/* A child cannot use its parent's QPs, so it has none of its rsockets. */
static void after_fork_in_child(void)
{
	table_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	sockets = (struct table){ 0 };
	generation++;
}

static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, after_fork_in_child);
}

unsigned socket_generation(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, watch_forks);
	pthread_mutex_lock(&table_lock);
	if (sentinel >= 0 && descriptor_identity(sentinel) != sentinel_identity) {
		sentinel = -1;
		table_clear(&sockets);
		generation++;
	}
	if (sentinel < 0) {
		sentinel = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
		sentinel_identity = descriptor_identity(sentinel);
	}

	unsigned result = sentinel < 0 ? 0 : generation;

	pthread_mutex_unlock(&table_lock);
	return result;
}

void *socket_create(size_t size, const struct socket_ops *ops, int family, int type)
{
	struct rsocket *socket = calloc(1, size);
	int descriptor = socket ? eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK) : -1;

	if (descriptor < 0) {
		free(socket);
		return refuse_null(errno, "cannot make a socket: %s", strerror(errno));
	}
	*socket = (struct rsocket){ .ops = ops,
				    .family = family,
				    .type = type,
				    .options = defaults,
				    .extra_descriptor = -1,
				    .lock = PTHREAD_MUTEX_INITIALIZER,
				    .holders = 1,
				    .descriptor = descriptor };
	return socket;
}

int socket_publish(struct rsocket *socket)
{
	int descriptor = socket->descriptor;

	pthread_mutex_lock(&table_lock);
	table_insert(&sockets, &socket->node, descriptor);
	pthread_mutex_unlock(&table_lock);
	return descriptor;
}

void socket_drop(struct rsocket *socket)
{
	pthread_mutex_lock(&table_lock);

	bool is_last = --socket->holders == 0;

	pthread_mutex_unlock(&table_lock);
	if (!is_last)
		return;

	int saved = errno, cancellation;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
	socket->ops->release(socket);
	close(socket->descriptor);
	free(socket);
	pthread_setcancelstate(cancellation, NULL);
	errno = saved;
}

struct rsocket *socket_find(int descriptor)
{
	pthread_mutex_lock(&table_lock);

	struct table_node *node = table_find(&sockets, descriptor);
	struct rsocket *socket = node ? container_of(node, struct rsocket, node) : NULL;

	if (socket)
		socket->holders++;
	pthread_mutex_unlock(&table_lock);
	if (socket)
		socket_lock(socket);
	return socket;
}

void socket_lock(struct rsocket *socket)
{
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &saved_cancellation);
	pthread_mutex_lock(&socket->lock);
}

void socket_let_go(struct rsocket *socket)
{
	pthread_mutex_unlock(&socket->lock);
	pthread_setcancelstate(saved_cancellation, NULL);
}

void socket_unlock(struct rsocket *socket)
{
	socket_let_go(socket);
	socket_drop(socket);
}

struct rsocket *socket_enter(int descriptor, const char *call)
{
	struct rsocket *socket = socket_find(descriptor);

	return socket ? socket
		      : refuse_null(EBADF, "%s: %d is no rsocket of this process", call,
				    descriptor);
}

int socket_leave(struct rsocket *socket, int error)
{
	socket_unlock(socket);
	return rdma_seterrno(error);
}

EXPORT int rclose(int socket)
{
	socket_generation();

	struct rsocket *found = socket_enter(socket, __func__);

	if (!found)
		return -1;
	pthread_mutex_lock(&table_lock);

	bool is_first = table_find(&sockets, socket) == &found->node;

	if (is_first) {
		table_remove(&sockets, &found->node);
		found->holders--;
	}
	pthread_mutex_unlock(&table_lock);
	if (!is_first)
		return socket_leave(found, EBADF);
	found->ops->close(found);
	found->is_closed = true;
	socket_rouse(found);
	return socket_leave(found, 0);
}

int socket_create_cq(struct rsocket *socket, struct ibv_context *context, int entries)
{
	socket->has_fixed_sizes = true;
	socket->channel = ibv_create_comp_channel(context);
	if (!socket->channel || fcntl(socket->channel->fd, F_SETFL, O_NONBLOCK))
		return errno;
	socket->cq = ibv_create_cq(context, entries, socket, socket->channel, 0);
	/* Whoever is asleep is not waiting on the channel yet. */
	socket_rouse(socket);
	return socket->cq ? 0 : errno;
}

void socket_destroy_cq(struct rsocket *socket)
{
	if (socket->cq)
		ibv_destroy_cq(socket->cq);
	if (socket->channel)
		ibv_destroy_comp_channel(socket->channel);
	socket->cq = NULL;
	socket->channel = NULL;
	socket->is_armed = false;
}

void socket_rouse(struct rsocket *socket)
{
	if (!socket->sleepers)
		return;
	if (!socket->roused)
		eventfd_write(socket->descriptor, 1);
	socket->roused += socket->sleepers;
	socket->sleepers = 0;
	socket->round++;
}

short socket_progress(struct rsocket *socket)
{
	struct ibv_wc completions[COMPLETIONS_AT_ONCE];

	for (int count = COMPLETIONS_AT_ONCE; socket->cq && count == COMPLETIONS_AT_ONCE;) {
		count = ibv_poll_cq(socket->cq, COMPLETIONS_AT_ONCE, completions);
		for (int i = 0; i < count; i++)
			socket->ops->complete(socket, &completions[i]);
		if (count > 0)
			socket_rouse(socket);
	}
	return socket->ops->advance(socket);
}

void socket_arm(struct rsocket *socket)
{
	struct ibv_cq *cq;
	void *unused;

	if (!socket->cq)
		return;
	if (socket->is_armed && ibv_get_cq_event(socket->channel, &cq, &unused) == 0) {
		ibv_ack_cq_events(cq, 1);
		socket->is_armed = false;
	}
	if (!socket->is_armed)
		socket->is_armed = ibv_req_notify_cq(socket->cq, 0) == 0;
}

unsigned socket_begin_sleep(struct rsocket *socket, struct pollfd waits[SOCKET_WAIT_DESCRIPTORS])
{
	waits[0] = (struct pollfd){ socket->descriptor, POLLIN, 0 };
	waits[1] = (struct pollfd){ socket->cq ? socket->channel->fd : -1, POLLIN, 0 };
	waits[2] = (struct pollfd){ socket->extra_descriptor, POLLIN, 0 };
	socket->sleepers++;
	return socket->round;
}

void socket_end_sleep(struct rsocket *socket, unsigned round)
{
	eventfd_t unused;

	if (round == socket->round)
		socket->sleepers--;
	else if (--socket->roused == 0)
		eventfd_read(socket->descriptor, &unused);
}

struct sleep {
	struct rsocket *socket;
	unsigned round;
};

static void abandon_sleep(void *argument)
{
	struct sleep *sleep = argument;

	socket_lock(sleep->socket);
	socket_end_sleep(sleep->socket, sleep->round);
	socket_unlock(sleep->socket);
}

/* Returns false if a signal's handler ran. */
static bool sleep_once(struct rsocket *socket)
{
	struct pollfd waits[SOCKET_WAIT_DESCRIPTORS];
	struct sleep sleep = { socket, socket_begin_sleep(socket, waits) };
	volatile bool is_interrupted;

	socket_let_go(socket);
	pthread_cleanup_push(abandon_sleep, &sleep);
	is_interrupted = poll(waits, SOCKET_WAIT_DESCRIPTORS, -1) < 0 && errno == EINTR;
	pthread_cleanup_pop(false);
	socket_lock(socket);
	socket_end_sleep(socket, sleep.round);
	return !is_interrupted;
}

/* poll() is never restarted, and does not say which signal came. */
static bool every_handler_restarts(void)
{
	for (int number = 1; number < NSIG; number++) {
		struct sigaction action;
		bool is_fault = number == SIGSEGV || number == SIGBUS || number == SIGFPE ||
				number == SIGILL || number == SIGABRT;

		if (!is_fault && sigaction(number, NULL, &action) == 0 &&
		    action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN &&
		    !(action.sa_flags & SA_RESTART))
			return false;
	}
	return true;
}

static int wait_until(struct rsocket *socket, bool (*is_done)(struct rsocket *socket))
{
	uint64_t spins_until = clock_now() + SOCKET_SPIN;

	while (!socket->is_closed) {
		bool will_sleep = !socket->cq || clock_now() > spins_until;

		if (will_sleep)
			socket_arm(socket);
		socket_progress(socket);
		if (is_done(socket))
			return 0;
		if (will_sleep && !sleep_once(socket) && !every_handler_restarts())
			return EINTR;
	}
	return EBADF;
}

int socket_await(struct rsocket *socket, bool (*is_done)(struct rsocket *socket), int flags)
{
	if (is_done(socket))
		return 0;
	if (!(socket->status_flags & O_NONBLOCK) && !(flags & MSG_DONTWAIT))
		return wait_until(socket, is_done);
	socket_progress(socket);
	return is_done(socket) ? 0 : EAGAIN;
}

void socket_await_firmly(struct rsocket *socket, bool (*is_done)(struct rsocket *socket))
{
	while (!is_done(socket) && wait_until(socket, is_done) == EINTR)
		continue;
}

/* Returns the next piece of the caller's buffers, cutting `*length` to its size. */
static char *cursor_step(struct cursor *cursor, size_t *length)
{
	while (cursor->offset == cursor->vector->iov_len) {
		cursor->vector++;
		cursor->offset = 0;
	}

	char *piece = (char *)cursor->vector->iov_base + cursor->offset;

	*length = min_u64(*length, cursor->vector->iov_len - cursor->offset);
	cursor->offset += *length;
	cursor->left -= *length;
	return piece;
}

void cursor_read(struct cursor *cursor, void *to, size_t length)
{
	for (size_t done = 0, size; (size = length - done); done += size) {
		const char *piece = cursor_step(cursor, &size);

		memcpy((char *)to + done, piece, size);
	}
}

void cursor_write(struct cursor *cursor, const void *from, size_t length)
{
	for (size_t done = 0, size; (size = length - done); done += size) {
		char *piece = cursor_step(cursor, &size);

		memcpy(piece, (const char *)from + done, size);
	}
}

socklen_t socket_address_length(int family)
{
	if (family == AF_INET)
		return sizeof(struct sockaddr_in);
	return family == AF_INET6 ? sizeof(struct sockaddr_in6) : sizeof(struct sockaddr_ib);
}

void socket_give_address(void *to, socklen_t *room, const struct sockaddr_storage *address)
{
	socklen_t length = socket_address_length(address->ss_family);

	if (!to || !room)
		return;
	memcpy(to, address, min_u64(*room, length));
	*room = length;
}
