/* The epoll calls of the newest rdma-core. A program that links them starts, and can fall back. */
#include <sys/epoll.h>

#include "rsocket/socket.h"

int repoll_create(int flags);
int repoll_ctl(int epfd, int op, int fd, struct epoll_event *event);
int repoll_wait(int epfd, struct epoll_event *events, int maxevents, int timeout);

static int unsupported(const char *call)
{
	return rdma_seterrno(refuse(EOPNOTSUPP, "%s is not supported; use rpoll", call));
}

EXPORT int repoll_create(UNUSED int flags)
{
	return unsupported(__func__);
}

EXPORT int repoll_ctl(UNUSED int epfd, UNUSED int op, UNUSED int fd,
		      UNUSED struct epoll_event *event)
{
	return unsupported(__func__);
}

EXPORT int repoll_wait(UNUSED int epfd, UNUSED struct epoll_event *events, UNUSED int maxevents,
		       UNUSED int timeout)
{
	return unsupported(__func__);
}
