#include "rsocket/helper.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "rsocket/stream.h"
#include "util/local.h"
#include "util/thread.h"

enum {
	NO_SOCKET = -1
};

struct helper {
	struct rdma_event_channel *channel;
	int epoll;
	unsigned generation;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* One of an older generation is not freed, since its thread may still wake. */
static struct helper *current;

static void take_events(struct rdma_event_channel *channel)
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

static void *run(void *argument)
{
	const struct helper *helper = argument;
	struct epoll_event event;

	pthread_setname_np(pthread_self(), "anyverbs-socket");
	for (;;) {
		/* Unlike epoll_wait(), it takes nothing from a set that has become the program's.
		 */
		poll(&(struct pollfd){ helper->epoll, POLLIN, 0 }, 1, -1);
		if (socket_generation() != helper->generation)
			return NULL;
		if (epoll_wait(helper->epoll, &event, 1, 0) != 1)
			continue;
		if (event.data.fd == NO_SOCKET)
			take_events(helper->channel);
		else
			keep_alive(event.data.fd);
	}
}

/* Edge-triggered, since a closed socket's timer may stay readable for a moment. */
int helper_watch_timer(int timer, int socket)
{
	struct epoll_event event = { EPOLLIN | EPOLLET, { .fd = socket } };

	pthread_mutex_lock(&lock);

	int epoll = current ? current->epoll : -1;

	pthread_mutex_unlock(&lock);
	if (epoll_ctl(epoll, EPOLL_CTL_ADD, timer, &event))
		return refuse(errno, "cannot watch a descriptor: %s", strerror(errno));
	return 0;
}

static void after_fork_in_child(void)
{
	lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

static struct helper *start(unsigned generation)
{
	struct epoll_event event = { EPOLLIN, { .fd = NO_SOCKET } };
	struct rdma_event_channel *channel = rdma_create_event_channel();

	if (!channel)
		return NULL;

	int epoll = epoll_create1(EPOLL_CLOEXEC);
	struct helper *helper = epoll < 0 ? NULL : malloc(sizeof(*helper));

	if (helper)
		*helper = (struct helper){ channel, epoll, generation };
	if (helper && !fcntl(channel->fd, F_SETFL, O_NONBLOCK) &&
	    !epoll_ctl(epoll, EPOLL_CTL_ADD, channel->fd, &event) &&
	    !thread_start(NULL, run, helper))
		return helper;

	int error = errno;

	free(helper);
	close_descriptor(&epoll);
	rdma_destroy_event_channel(channel);
	return refuse_null(error, "cannot start the rsockets' thread: %s", strerror(error));
}

struct rdma_event_channel *helper_channel(void)
{
	static bool watches_forks;
	unsigned generation = socket_generation();
	int cancellation;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
	pthread_mutex_lock(&lock);
	if (!watches_forks)
		watches_forks = !pthread_atfork(NULL, NULL, after_fork_in_child);
	if (!current || current->generation != generation)
		current = start(generation);

	struct rdma_event_channel *result = current ? current->channel : NULL;

	pthread_mutex_unlock(&lock);
	pthread_setcancelstate(cancellation, NULL);
	return result;
}
