#include "rsocket/helper.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "rsocket/stream.h"
#include "util/local.h"
#include "util/thread.h"

enum {
	NO_SOCKET = -1
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct rdma_event_channel *channel;
static int epoll = -1;

static void take_events(void)
{
	struct rdma_cm_event *event;

	/* An id cannot be destroyed, nor its socket freed, before its event is acknowledged. */
	while (rdma_get_cm_event(channel, &event) == 0) {
		struct rdma_cm_id *refused = stream_take_event(event) ? NULL : event->id;

		rdma_ack_cm_event(event);
		if (refused)
			rdma_destroy_id(refused);
	}
}

static void keep_alive(int descriptor)
{
	struct rsocket *socket = socket_find(descriptor);
	uint64_t expiries;

	if (!socket)
		return;
	if (socket->type == SOCK_STREAM &&
	    read(to_stream(socket)->keep_alive_timer, &expiries, sizeof(expiries)) > 0)
		stream_keep_alive(to_stream(socket));
	socket_unlock(socket);
}

static void *run(UNUSED void *argument)
{
	struct epoll_event event;

	pthread_setname_np(pthread_self(), "anyverbs-socket");
	for (int count; (count = epoll_wait(epoll, &event, 1, -1)) >= 0 || errno == EINTR;) {
		if (count == 1 && event.data.fd == NO_SOCKET)
			take_events();
		else if (count == 1)
			keep_alive(event.data.fd);
	}
	return NULL;
}

/* Edge-triggered, since a closed socket's timer may stay readable for a moment. */
int helper_watch_timer(int timer, int socket)
{
	struct epoll_event event = { EPOLLIN | EPOLLET, { .fd = socket } };

	if (epoll_ctl(epoll, EPOLL_CTL_ADD, timer, &event))
		return refuse(errno, "cannot watch a descriptor: %s", strerror(errno));
	return 0;
}

static void after_fork_in_child(void)
{
	lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	channel = NULL;
	close_descriptor(&epoll);
}

static void start(void)
{
	static bool watches_forks;
	struct epoll_event event = { EPOLLIN, { .fd = NO_SOCKET } };

	if (!watches_forks)
		watches_forks = !pthread_atfork(NULL, NULL, after_fork_in_child);
	channel = rdma_create_event_channel();
	if (!channel)
		return;
	epoll = epoll_create1(EPOLL_CLOEXEC);
	if (epoll >= 0 && !fcntl(channel->fd, F_SETFL, O_NONBLOCK) &&
	    !epoll_ctl(epoll, EPOLL_CTL_ADD, channel->fd, &event) && !thread_start(NULL, run, NULL))
		return;

	int error = errno;

	close_descriptor(&epoll);
	rdma_destroy_event_channel(channel);
	channel = refuse_null(error, "cannot start the rsockets' thread: %s", strerror(error));
}

struct rdma_event_channel *helper_channel(void)
{
	pthread_mutex_lock(&lock);
	if (!channel)
		start();

	struct rdma_event_channel *result = channel;

	pthread_mutex_unlock(&lock);
	return result;
}
