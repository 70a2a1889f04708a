/* The calls that both kinds of socket have. */
#include <fcntl.h>
#include <infiniband/ib.h>
#include <limits.h>
#include <stdarg.h>

#include "rsocket/datagram.h"
#include "rsocket/stream.h"

/*
 * SOCK_CLOEXEC and SOCK_NONBLOCK are refused, as by rdma-core. Under librspreload that is also what
 * keeps this library's own sockets from becoming rsockets.
 */
EXPORT int rsocket(int domain, int type, int protocol)
{
	bool is_ip = domain == AF_INET || domain == AF_INET6;
	struct rsocket *socket;

	if (!socket_generation())
		return rdma_seterrno(refuse(errno, "cannot make a socket: %s", strerror(errno)));
	if (type == SOCK_STREAM && (is_ip || domain == AF_IB) &&
	    (!protocol || protocol == IPPROTO_TCP))
		socket = stream_create(domain);
	else if (type == SOCK_DGRAM && is_ip && (!protocol || protocol == IPPROTO_UDP))
		socket = datagram_create(domain);
	else
		socket = refuse_null(
			EOPNOTSUPP,
			"rsocket: domain %d, type %#x and protocol %d are not plain TCP or "
			"UDP; set flags with rfcntl",
			domain, type, protocol);
	return socket ? socket_publish(socket) : -1;
}

static int check_address(const struct sockaddr *address, socklen_t length)
{
	if (!address || length < sizeof(sa_family_t) ||
	    length < socket_address_length(address->sa_family))
		return refuse(EINVAL, "the address has %u bytes, which is too few for its family",
			      length);
	return 0;
}

EXPORT int rbind(int socket, const struct sockaddr *addr, socklen_t addrlen)
{
	struct rsocket *found = socket_enter(socket, __func__);

	if (!found)
		return -1;

	int error = check_address(addr, addrlen);

	return socket_leave(found, error ? error : found->ops->bind(found, addr, addrlen));
}

EXPORT int rconnect(int socket, const struct sockaddr *addr, socklen_t addrlen)
{
	struct rsocket *found = socket_enter(socket, __func__);

	if (!found)
		return -1;

	int error = check_address(addr, addrlen);

	return socket_leave(found, error ? error : found->ops->connect(found, addr, addrlen));
}

static int get_name(int socket, const char *call, bool of_peer, struct sockaddr *address,
		    socklen_t *room)
{
	struct rsocket *found = socket_enter(socket, call);
	struct sockaddr_storage name;

	if (!found || socket_leave(found, found->ops->name(found, of_peer, &name)))
		return -1;
	socket_give_address(address, room, &name);
	return 0;
}

EXPORT int rgetsockname(int socket, struct sockaddr *addr, socklen_t *addrlen)
{
	return get_name(socket, __func__, false, addr, addrlen);
}

EXPORT int rgetpeername(int socket, struct sockaddr *addr, socklen_t *addrlen)
{
	return get_name(socket, __func__, true, addr, addrlen);
}

static int start_cursor(struct cursor *cursor, const struct msghdr *message, int flags)
{
	*cursor = (struct cursor){ .vector = message->msg_iov };
	if (flags & MSG_OOB)
		return refuse(EOPNOTSUPP, "rsockets have no urgent data; leave out MSG_OOB");
	if (message->msg_iovlen > IOV_MAX)
		return refuse(EINVAL, "there are %zu buffers, but the limit is %d",
			      message->msg_iovlen, IOV_MAX);
	for (size_t i = 0; i < message->msg_iovlen; i++) {
		if (message->msg_iov[i].iov_len > SSIZE_MAX - cursor->left)
			return refuse(EINVAL, "the buffers' lengths add up to more than SSIZE_MAX");
		cursor->left += message->msg_iov[i].iov_len;
	}
	return 0;
}

/* A call that has moved any bytes succeeds, and the next one meets the error. */
static ssize_t finish_transfer(struct rsocket *socket, size_t moved, int error)
{
	return socket_leave(socket, moved ? 0 : error) ? -1 : (ssize_t)moved;
}

EXPORT ssize_t rsendmsg(int socket, const struct msghdr *msg, int flags)
{
	pthread_testcancel();

	struct rsocket *found = socket_enter(socket, __func__);
	struct cursor data;

	if (!found)
		return -1;

	int error = start_cursor(&data, msg, flags);
	size_t length = data.left;

	if (!error && msg->msg_control && msg->msg_controllen)
		error = refuse(EOPNOTSUPP, "rsockets carry no ancillary data");
	if (!error && msg->msg_name)
		error = check_address(msg->msg_name, msg->msg_namelen);
	if (!error)
		error = found->ops->send(found, &data, msg, flags);
	return finish_transfer(found, length - data.left, error);
}

EXPORT ssize_t rrecvmsg(int socket, struct msghdr *msg, int flags)
{
	pthread_testcancel();

	struct rsocket *found = socket_enter(socket, __func__);
	struct cursor room;

	if (!found)
		return -1;

	int error = start_cursor(&room, msg, flags);
	size_t length = room.left;

	msg->msg_flags = 0;
	msg->msg_controllen = 0;
	if (!error)
		error = found->ops->receive(found, &room, msg, flags);
	return finish_transfer(found, length - room.left, error);
}

EXPORT ssize_t rsendto(int socket, const void *buf, size_t len, int flags,
		       const struct sockaddr *dest_addr, socklen_t addrlen)
{
	struct msghdr message = { .msg_name = (void *)dest_addr,
				  .msg_namelen = addrlen,
				  .msg_iov = &(struct iovec){ (void *)buf, len },
				  .msg_iovlen = 1 };

	return rsendmsg(socket, &message, flags);
}

EXPORT ssize_t rrecvfrom(int socket, void *buf, size_t len, int flags, struct sockaddr *src_addr,
			 socklen_t *addrlen)
{
	struct msghdr message = { .msg_name = addrlen ? src_addr : NULL,
				  .msg_namelen = addrlen ? *addrlen : 0,
				  .msg_iov = &(struct iovec){ buf, len },
				  .msg_iovlen = 1 };
	ssize_t result = rrecvmsg(socket, &message, flags);

	if (result >= 0 && addrlen)
		*addrlen = message.msg_namelen;
	return result;
}

EXPORT ssize_t rsend(int socket, const void *buf, size_t len, int flags)
{
	return rsendto(socket, buf, len, flags, NULL, 0);
}

EXPORT ssize_t rrecv(int socket, void *buf, size_t len, int flags)
{
	return rrecvfrom(socket, buf, len, flags, NULL, NULL);
}

EXPORT ssize_t rwrite(int socket, const void *buf, size_t count)
{
	return rsend(socket, buf, count, 0);
}

EXPORT ssize_t rread(int socket, void *buf, size_t count)
{
	return rrecv(socket, buf, count, 0);
}

EXPORT ssize_t rwritev(int socket, const struct iovec *iov, int iovcnt)
{
	return rsendmsg(socket, &(struct msghdr){ .msg_iov = (void *)iov, .msg_iovlen = iovcnt },
			0);
}

EXPORT ssize_t rreadv(int socket, const struct iovec *iov, int iovcnt)
{
	return rrecvmsg(socket, &(struct msghdr){ .msg_iov = (void *)iov, .msg_iovlen = iovcnt },
			0);
}

EXPORT int rfcntl(int socket, int cmd, ...)
{
	struct rsocket *found = socket_enter(socket, __func__);
	va_list arguments;

	if (!found)
		return -1;
	if (cmd != F_GETFL && cmd != F_SETFL)
		return socket_leave(found, refuse(EOPNOTSUPP,
						  "rfcntl: cmd is %d, but must be F_GETFL "
						  "or F_SETFL",
						  cmd));
	va_start(arguments, cmd);
	if (cmd == F_SETFL)
		found->status_flags = va_arg(arguments, int);
	va_end(arguments);

	int result = cmd == F_GETFL ? found->status_flags : 0;

	socket_unlock(found);
	return result;
}
