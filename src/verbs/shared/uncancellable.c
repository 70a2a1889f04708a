/*
 * Programs end a polling thread with pthread_cancel(). On a card no verb on the data path makes a
 * system call; here one that acted on the request would leave the engine locked for good. So the
 * linker sends the library's calls to cancellation points through these wrappers, which costs
 * nothing where there is no system call. eventfd_read() is left alone: it is the wait for an event.
 */
#include <fcntl.h>
#include <ifaddrs.h>
#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/uio.h>

/* The build takes the names to wrap from this file. */
/* NOLINTBEGIN(bugprone-macro-parentheses): types and lists cannot take them. */
#define SHIELD(name, type, parameters, arguments)                                                  \
	type __real_##name parameters;                                                             \
	type __wrap_##name parameters;                                                             \
	type __wrap_##name parameters                                                              \
	{                                                                                          \
		int state;                                                                         \
		pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);                            \
		type result = __real_##name arguments;                                             \
		pthread_setcancelstate(state, NULL);                                               \
		return result;                                                                     \
	}
/* NOLINTEND(bugprone-macro-parentheses) */

/* clang-format off */
SHIELD(accept4, int, (int fd, struct sockaddr *address, socklen_t *size, int flags),
       (fd, address, size, flags))
SHIELD(close, int, (int fd), (fd))
SHIELD(connect, int, (int fd, const struct sockaddr *address, socklen_t size), (fd, address, size))
SHIELD(epoll_wait, int, (int fd, struct epoll_event *events, int count, int limit),
       (fd, events, count, limit))
SHIELD(eventfd_write, int, (int fd, eventfd_t value), (fd, value))
SHIELD(fgets, char *, (char *line, int size, FILE *file), (line, size, file))
SHIELD(fopen, FILE *, (const char *name, const char *mode), (name, mode))
SHIELD(getifaddrs, int, (struct ifaddrs **list), (list))
SHIELD(getrandom, ssize_t, (void *bytes, size_t size, unsigned flags), (bytes, size, flags))
SHIELD(poll, int, (struct pollfd *fds, nfds_t count, int limit), (fds, count, limit))
SHIELD(pread, ssize_t, (int fd, void *bytes, size_t size, off_t offset), (fd, bytes, size, offset))
SHIELD(preadv2, ssize_t, (int fd, const struct iovec *pieces, int count, off_t offset, int flags),
       (fd, pieces, count, offset, flags))
SHIELD(pthread_join, int, (pthread_t thread, void **value), (thread, value))
SHIELD(pwrite, ssize_t, (int fd, const void *bytes, size_t size, off_t offset),
       (fd, bytes, size, offset))
SHIELD(read, ssize_t, (int fd, void *bytes, size_t size), (fd, bytes, size))
SHIELD(recv, ssize_t, (int fd, void *bytes, size_t size, int flags), (fd, bytes, size, flags))
SHIELD(recvmmsg, int, (int fd, struct mmsghdr *messages, unsigned count, int flags,
       struct timespec *limit), (fd, messages, count, flags, limit))
SHIELD(recvmsg, ssize_t, (int fd, struct msghdr *message, int flags), (fd, message, flags))
SHIELD(sendmmsg, int, (int fd, struct mmsghdr *messages, unsigned count, int flags),
       (fd, messages, count, flags))
SHIELD(sendmsg, ssize_t, (int fd, const struct msghdr *message, int flags), (fd, message, flags))
SHIELD(waitpid, pid_t, (pid_t pid, int *status, int flags), (pid, status, flags))
SHIELD(write, ssize_t, (int fd, const void *bytes, size_t size), (fd, bytes, size))
/* clang-format on */

/* This one takes a variable number of arguments. */

int __real_open(const char *name, int flags, ...);
int __wrap_open(const char *name, int flags, ...);

int __wrap_open(const char *name, int flags, ...)
{
	mode_t mode = 0;
	va_list arguments;
	int state;

	va_start(arguments, flags);
	if (flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE)
		mode = va_arg(arguments, mode_t);
	va_end(arguments);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);

	int result = __real_open(name, flags, mode);

	pthread_setcancelstate(state, NULL);
	return result;
}
