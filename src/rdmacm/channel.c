#include "rdmacm/channel.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/uio.h>
#include <unistd.h>

#include "rdmacm/multicast.h"
#include "util/clock.h"

/* How long after one event a wait for the next does not sleep. */
#define LINGER (100 * MICROSECOND)

struct channel {
	struct rdma_event_channel rdma; /* its descriptor is an eventfd that counts the events */
	struct list events, ids;
	uint64_t taken_at; /* the latest event */
	unsigned generation;
	unsigned holders; /* the program, each id, and each thread that waits */
};

/*
 * The channel that ended last, whose memory is kept until the next does. A program such as rping
 * destroys its channel while another thread is still on its way back to rdma_get_cm_event().
 */
static struct {
	struct channel *channel;
	pthread_t thread;
} ended;

static struct channel *to_channel(struct rdma_event_channel *channel)
{
	return container_of(channel, struct channel, rdma);
}

static int create(struct channel **created)
{
	struct channel *channel = malloc(sizeof(*channel));
	int descriptor = channel ? eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE) : -1;

	if (descriptor < 0) {
		free(channel);
		return refuse(errno, "cannot make an event channel: %s", strerror(errno));
	}
	*channel = (struct channel){ .rdma.fd = descriptor, .generation = session.generation };
	list_init(&channel->events);
	list_init(&channel->ids);
	*created = channel;
	return 0;
}

static void release(struct channel *channel)
{
	if (--channel->holders)
		return;
	if (channel->generation == session.generation)
		close(channel->rdma.fd);
	free(ended.channel);
	ended.channel = channel;
	ended.thread = pthread_self();
}

/* Lets a thread that comes too late wait, as it would have had it come a moment sooner. */
static int revive(struct channel *channel)
{
	if (pthread_equal(ended.thread, pthread_self()))
		return refuse(EBADF, "the event channel has been destroyed; make another");
	channel->rdma.fd = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE);
	if (channel->rdma.fd < 0)
		return refuse(errno, "cannot wait on the event channel: %s", strerror(errno));
	ended.channel = NULL;
	return 0;
}

static int check_ownership(const struct channel *channel)
{
	return session_require(channel->generation, "event channel");
}

struct event *event_create(struct id *id, enum rdma_cm_event_type type, int status)
{
	struct event *event = calloc(1, sizeof(*event));

	if (!event)
		return refuse_null(ENOMEM, "no memory for %s", rdma_event_str(type));
	event->rdma = (struct rdma_cm_event){ .id = &id->rdma, .event = type, .status = status };
	event->owner = id;
	return event;
}

static void enqueue(struct channel *channel, struct event *event)
{
	list_append(&channel->events, &event->on_channel);
	eventfd_write(channel->rdma.fd, 1);
}

/* A reader may have taken the count already, so this must not block. */
static void dequeue(struct channel *channel, struct event *event)
{
	eventfd_t one;

	list_remove(&event->on_channel);
	preadv2(channel->rdma.fd, &(struct iovec){ &one, sizeof(one) }, 1, -1, RWF_NOWAIT);
}

void event_post(struct event *event)
{
	list_append(&event->owner->events, &event->on_owner);
	enqueue(to_channel(event->owner->rdma.channel), event);
}

int event_raise(struct id *id, enum rdma_cm_event_type type, int status)
{
	struct event *event = event_create(id, type, status);

	if (!event)
		return ENOMEM;
	event_post(event);
	return 0;
}

/* A request that the program never saw is rejected. */
static void discard(struct event *event)
{
	if (event->rdma.listen_id)
		id_destroy(to_id(event->rdma.id));
	free(event);
}

void channel_drop_events(struct id *id, const struct group *group)
{
	list_for_each_safe(struct event, event, &id->events, on_owner) {
		if (group && event->group != group)
			continue;
		list_remove(&event->on_owner);
		dequeue(to_channel(id->rdma.channel), event);
		discard(event);
	}
}

void channel_disown(struct id *id)
{
	list_remove(&id->on_channel);
	if (id->rdma.channel)
		release(to_channel(id->rdma.channel));
	id->rdma.channel = NULL;
}

int channel_adopt(struct rdma_event_channel *given, struct id *id)
{
	struct channel *channel = given ? to_channel(given) : NULL;
	int error = given ? check_ownership(channel) : create(&channel);

	if (error)
		return error;
	channel->holders++;
	list_for_each(struct event, event, &id->events, on_owner) {
		dequeue(to_channel(id->rdma.channel), event);
		enqueue(channel, event);
	}
	channel_disown(id);
	list_append(&channel->ids, &id->on_channel);
	id->rdma.channel = &channel->rdma;
	id->is_synchronous = !given;
	return 0;
}

static void acknowledge(struct event *event)
{
	event->owner->unacknowledged--;
	if (event->group)
		event->group->unacknowledged--;
	pthread_cond_broadcast(&session.acknowledged);
	free(event);
}

void channel_release_kept_event(struct id *id)
{
	if (id->rdma.event)
		acknowledge(container_of(id->rdma.event, struct event, rdma));
	id->rdma.event = NULL;
}

void channel_hand_over_kept_event(struct id *id, struct id *heir)
{
	pthread_mutex_lock(&session.lock);
	container_of(id->rdma.event, struct event, rdma)->owner = heir;
	id->unacknowledged--;
	heir->unacknowledged++;
	heir->rdma.event = id->rdma.event;
	id->rdma.event = NULL;
	pthread_mutex_unlock(&session.lock);
}

void channel_await_acknowledgements(const unsigned *unacknowledged)
{
	struct timespec patience = clock_to_timespec(clock_now() + 2 * SECOND);

	while (*unacknowledged && !pthread_cond_clockwait(&session.acknowledged, &session.lock,
							  CLOCK_MONOTONIC, &patience))
		continue;
	if (*unacknowledged)
		explain("this call waits until %u events are acknowledged: call rdma_ack_cm_event "
			"for each one taken",
			*unacknowledged);
	while (*unacknowledged)
		pthread_cond_wait(&session.acknowledged, &session.lock);
}

EXPORT struct rdma_event_channel *rdma_create_event_channel(void)
{
	struct channel *channel;

	if (SESSION_CALL(create(&channel)))
		return NULL;
	channel->holders = 1;
	return &channel->rdma;
}

/* As when the kernel's channel is closed, the ids that remain on it lose their connections. */
EXPORT void rdma_destroy_event_channel(struct rdma_event_channel *given)
{
	struct channel *channel = to_channel(given);

	session_lock();
	/* An older one's descriptor may have been closed unseen, and its number reused. */
	if (channel->generation == session.generation) {
		list_for_each(struct id, id, &channel->ids, on_channel)
			id_retire(id);
		release(channel);
	}
	session_unlock();
}

/* Returns NULL if the event that was counted has been dropped. */
static struct event *take(struct channel *channel)
{
	if (list_is_empty(&channel->events))
		return NULL;

	struct event *event = container_of(list_pop(&channel->events), struct event, on_channel);

	channel->taken_at = clock_now();
	list_remove(&event->on_owner);
	if (event->finish && !event->finish(event)) {
		discard(event);
		return NULL;
	}
	event->owner->unacknowledged++;
	if (event->group)
		event->group->unacknowledged++;
	return event;
}

static void stop_waiting(void *channel)
{
	session_lock();
	release(channel);
	session_unlock();
}

/* A handshake has four hops, and waking an idle core for each would take most of its time. */
static void linger(int descriptor)
{
	uint64_t deadline = clock_now() + LINGER;

	if (fcntl(descriptor, F_GETFL) & O_NONBLOCK)
		return;
	do
		sched_yield();
	while (!poll(&(struct pollfd){ descriptor, POLLIN, 0 }, 1, 0) && clock_now() < deadline);
}

/* Blocks as the kernel's channel does: it heeds O_NONBLOCK, signals and cancellation. */
static int await_event(struct channel *channel, int cancellation)
{
	eventfd_t one;
	volatile int error;
	bool is_soon = list_is_empty(&channel->events) && clock_now() - channel->taken_at < LINGER;

	pthread_mutex_unlock(&session.lock);
	if (is_soon)
		linger(channel->rdma.fd);
	pthread_cleanup_push(stop_waiting, channel);
	pthread_setcancelstate(cancellation, NULL);
	error = eventfd_read(channel->rdma.fd, &one) ? errno : 0;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
	pthread_cleanup_pop(false);
	pthread_mutex_lock(&session.lock);
	return error ? error : check_ownership(channel);
}

static int get_event(struct channel *channel, struct rdma_cm_event **result)
{
	struct event *event = NULL;
	int error = result ? check_ownership(channel) : refuse(EINVAL, "event is NULL");

	if (!error && channel == ended.channel)
		error = revive(channel);
	if (error)
		return error;
	channel->holders++;
	while (!error && !event) {
		error = await_event(channel, session_cancellation());
		event = error ? NULL : take(channel);
	}
	release(channel);
	if (event)
		*result = &event->rdma;
	return error;
}

EXPORT int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
	return SESSION_CALL(get_event(to_channel(channel), event));
}

EXPORT int rdma_ack_cm_event(struct rdma_cm_event *event)
{
	if (!event)
		return rdma_seterrno(refuse(EINVAL, "rdma_ack_cm_event: event is NULL"));
	pthread_mutex_lock(&session.lock);
	acknowledge(container_of(event, struct event, rdma));
	pthread_mutex_unlock(&session.lock);
	return 0;
}

int channel_complete(struct rdma_cm_id *id, int result)
{
	if (result || !to_id(id)->is_synchronous)
		return result;
	if (id->event)
		rdma_ack_cm_event(id->event);
	id->event = NULL;
	if (rdma_get_cm_event(id->channel, &id->event))
		return -1;
	if (id->event->event == RDMA_CM_EVENT_REJECTED)
		return rdma_seterrno(ECONNREFUSED);
	return rdma_seterrno(abs(id->event->status));
}

static int write_event(struct id *id, enum rdma_cm_event_type type, int status, uint64_t argument)
{
	int error = id_require(id, ANY_LIVE_STAGE, "");

	if (error)
		return error;
	if (type != RDMA_CM_EVENT_USER && type != RDMA_CM_EVENT_INTERNAL)
		return refuse(EINVAL, "event is %s, but must be RDMA_CM_EVENT_USER",
			      rdma_event_str(type));

	struct event *event = event_create(id, type, status);

	if (!event)
		return ENOMEM;
	/* This is param.arg, which older headers lack. */
	memcpy(&event->rdma.param, &argument, sizeof(argument));
	event_post(event);
	return 0;
}

EXPORT int rdma_write_cm_event(struct rdma_cm_id *id, enum rdma_cm_event_type event, int status,
			       uint64_t arg)
{
	return SESSION_CALL(write_event(to_id(id), event, status, arg));
}

EXPORT const char *rdma_event_str(enum rdma_cm_event_type event)
{
#define NAME(name) [RDMA_CM_EVENT_##name] = "RDMA_CM_EVENT_" #name
	static const char *const names[] = {
		NAME(ADDR_RESOLVED),  NAME(ADDR_ERROR),        NAME(ROUTE_RESOLVED),
		NAME(ROUTE_ERROR),    NAME(CONNECT_REQUEST),   NAME(CONNECT_RESPONSE),
		NAME(CONNECT_ERROR),  NAME(UNREACHABLE),       NAME(REJECTED),
		NAME(ESTABLISHED),    NAME(DISCONNECTED),      NAME(DEVICE_REMOVAL),
		NAME(MULTICAST_JOIN), NAME(MULTICAST_ERROR),   NAME(ADDR_CHANGE),
		NAME(TIMEWAIT_EXIT),  NAME(ADDRINFO_RESOLVED), NAME(ADDRINFO_ERROR),
		NAME(USER),           NAME(INTERNAL),
	};
#undef NAME

	return (size_t)event < ARRAY_SIZE(names) ? names[event] : "UNKNOWN EVENT";
}
