/* Waiting on rsockets and ordinary descriptors together. */
#include <stdlib.h>

#include "rsocket/socket.h"
#include "util/clock.h"

/* One of the caller's descriptors. */
struct entry {
	struct rsocket *socket; /* held, but not locked; NULL for an ordinary descriptor */
	unsigned round;
	bool is_asleep;
};

struct wait {
	struct pollfd *fds;
	nfds_t count, sockets;
	struct entry *entries;
	struct pollfd
		*waits; /* for the kernel: one for each ordinary descriptor, more for the rest */
};

static void end_sleeps(struct wait *wait)
{
	for (struct entry *entry = wait->entries; entry < wait->entries + wait->count; entry++) {
		if (!entry->is_asleep)
			continue;
		socket_lock(entry->socket);
		socket_end_sleep(entry->socket, entry->round);
		socket_let_go(entry->socket);
		entry->is_asleep = false;
	}
}

static void finish(void *argument)
{
	struct wait *wait = argument;
	int saved = errno;

	end_sleeps(wait);
	for (nfds_t i = 0; i < wait->count; i++)
		if (wait->entries[i].socket)
			socket_drop(wait->entries[i].socket);
	free(wait->entries);
	errno = saved;
}

/* Returns how many of `waits` it has filled. */
static nfds_t look_at_socket(struct entry *entry, struct pollfd *fd, struct pollfd *waits,
			     bool may_sleep)
{
	struct rsocket *socket = entry->socket;

	socket_lock(socket);
	if (may_sleep)
		socket_arm(socket);
	fd->revents = socket->is_closed
			      ? POLLNVAL
			      : socket_progress(socket) & (fd->events | POLLERR | POLLHUP);
	entry->is_asleep = may_sleep && !fd->revents;
	if (entry->is_asleep)
		entry->round = socket_begin_sleep(socket, waits);
	socket_let_go(socket);

	nfds_t filled = 0;

	/* poll() refuses more entries than the process may have descriptors, even unused ones. */
	for (int i = 0; entry->is_asleep && i < SOCKET_WAIT_DESCRIPTORS; i++)
		if (waits[i].fd >= 0)
			waits[filled++] = waits[i];
	return filled;
}

/* Looks at everything once, sleeping for up to `timeout` if no rsocket is ready. */
static int look(struct wait *wait, int timeout)
{
	nfds_t ordinary = 0, filled = wait->count - wait->sockets;
	int ready = 0;

	for (nfds_t i = 0; i < wait->count; i++) {
		if (!wait->entries[i].socket) {
			wait->waits[ordinary++] = wait->fds[i];
			continue;
		}
		filled += look_at_socket(&wait->entries[i], &wait->fds[i], &wait->waits[filled],
					 timeout && !ready);
		ready += wait->fds[i].revents != 0;
	}

	bool has_failed =
		(filled || !wait->count) && poll(wait->waits, filled, ready ? 0 : timeout) < 0;

	end_sleeps(wait);
	if (has_failed)
		return -1;
	for (nfds_t i = wait->count; i-- > 0;) {
		if (!wait->entries[i].socket) {
			wait->fds[i].revents = wait->waits[--ordinary].revents;
			ready += wait->fds[i].revents != 0;
		}
	}
	return ready;
}

static int keep_looking(struct wait *wait, int timeout)
{
	uint64_t start = clock_now();
	uint64_t deadline = timeout < 0 ? NEVER : start + timeout * MILLISECOND;
	int ready = look(wait, 0);

	for (uint64_t now; !ready && (now = clock_now()) < deadline;) {
		int left = timeout < 0 ? -1 : (int)((deadline - now - 1) / MILLISECOND + 1);

		ready = look(wait, wait->sockets && now < start + SOCKET_SPIN ? 0 : left);
	}
	return ready;
}

EXPORT int rpoll(struct pollfd *fds, nfds_t nfds, int timeout)
{
	pthread_testcancel();

	size_t each = sizeof(struct entry) + SOCKET_WAIT_DESCRIPTORS * sizeof(struct pollfd);
	struct wait wait = { .fds = fds, .count = nfds, .entries = calloc(nfds ? nfds : 1, each) };
	volatile int ready;

	if (!wait.entries)
		return rdma_seterrno(refuse(ENOMEM, "rpoll: no memory for %lu descriptors", nfds));
	socket_generation();
	wait.waits = (struct pollfd *)(wait.entries + nfds);
	for (nfds_t i = 0; i < nfds; i++) {
		wait.entries[i].socket = socket_find(fds[i].fd);
		if (wait.entries[i].socket) {
			socket_let_go(wait.entries[i].socket);
			wait.sockets++;
		}
	}
	pthread_cleanup_push(finish, &wait);
	ready = keep_looking(&wait, timeout);
	pthread_cleanup_pop(true);
	return ready;
}

/* What each of select()'s sets asks for, and what puts a descriptor in it. */
static const struct {
	short asks, means;
} set_events[] = {
	{ POLLIN, POLLIN | POLLHUP | POLLERR },
	{ POLLOUT, POLLOUT | POLLERR },
	{ POLLPRI, POLLPRI },
};

static int fill_sets(fd_set *sets[], const struct pollfd *fds, nfds_t count)
{
	int ready = 0;

	for (nfds_t i = 0; i < count; i++)
		if (fds[i].revents & POLLNVAL)
			return rdma_seterrno(
				refuse(EBADF, "rselect: descriptor %d is not open", fds[i].fd));
	for (size_t set = 0; set < ARRAY_SIZE(set_events); set++) {
		for (const struct pollfd *fd = fds; fd < fds + count; fd++) {
			if (!sets[set] || !(fd->events & set_events[set].asks))
				continue;
			if (fd->revents & set_events[set].means)
				ready++;
			else
				FD_CLR(fd->fd, sets[set]);
		}
	}
	return ready;
}

EXPORT int rselect(int nfds, fd_set *readfds, fd_set *writefds, fd_set *exceptfds,
		   struct timeval *timeout)
{
	fd_set *sets[] = { readfds, writefds, exceptfds };
	struct pollfd fds[FD_SETSIZE];
	nfds_t count = 0;

	if (nfds < 0 || (timeout && (timeout->tv_sec < 0 || timeout->tv_usec < 0)))
		return rdma_seterrno(
			refuse(EINVAL, "rselect: nfds and timeout cannot be negative"));
	for (int fd = 0; fd < nfds && fd < FD_SETSIZE; fd++) {
		fds[count] = (struct pollfd){ .fd = fd };
		for (size_t set = 0; set < ARRAY_SIZE(sets); set++)
			if (sets[set] && FD_ISSET(fd, sets[set]))
				fds[count].events |= set_events[set].asks;
		count += fds[count].events != 0;
	}

	int milliseconds = timeout ? (int)min_u64(min_u64(timeout->tv_sec, INT32_MAX) * 1000 +
							  (timeout->tv_usec + 999) / 1000,
						  INT32_MAX)
				   : -1;

	return rpoll(fds, count, milliseconds) < 0 ? -1 : fill_sets(sets, fds, count);
}
