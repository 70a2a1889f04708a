#include "device/events.h"

#include <limits.h>
#include <linux/futex.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "device/device.h"
#include "util/local.h"

int event_queue_init(struct event_queue *queue)
{
	*queue = (struct event_queue){ .descriptor = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE) };
	list_init(&queue->events);
	list_init(&queue->link);
	if (queue->descriptor < 0)
		return refuse(errno, "cannot make a descriptor for events: %s", strerror(errno));
	return 0;
}

void event_queue_finish(struct event_queue *queue)
{
	list_for_each_safe(struct event, event, &queue->events, link)
		free(event);
	list_remove(&queue->link);
	close_descriptor(&queue->descriptor);
}

void event_queue_add(struct device *device, struct event_queue *queue, struct event *event)
{
	list_append(&queue->events, &event->link);
	if (event->source)
		event->source->events_queued++;
	queue->unannounced++;
	if (!list_is_linked(&queue->link))
		list_append(&device->unannounced, &queue->link);
}

NOINLINE void events_announce(struct device *device)
{
	while (!list_is_empty(&device->unannounced)) {
		struct event_queue *queue =
			container_of(list_pop(&device->unannounced), struct event_queue, link);

		if (queue->unannounced)
			eventfd_write(queue->descriptor, queue->unannounced);
		queue->unannounced = 0;
	}
}

/* Takes one event off the count. A reader may have got there first, so this must not block. */
static void uncount(struct event_queue *queue)
{
	eventfd_t one;

	if (queue->unannounced)
		queue->unannounced--;
	else
		preadv2(queue->descriptor, &(struct iovec){ &one, sizeof(one) }, 1, -1, RWF_NOWAIT);
}

void event_queue_forget(struct event_queue *queue, struct object *source)
{
	list_for_each_safe(struct event, event, &queue->events, link) {
		if (!source->events_queued)
			return;
		if (event->source != source)
			continue;
		source->events_queued--;
		list_remove(&event->link);
		free(event);
		uncount(queue);
	}
}

int event_queue_wait(struct event_queue *queue)
{
	eventfd_t one;

	return eventfd_read(queue->descriptor, &one) ? errno : 0;
}

bool event_queue_take(struct event_queue *queue, struct event *event)
{
	if (list_is_empty(&queue->events))
		return false;

	struct event *first = container_of(list_pop(&queue->events), struct event, link);

	*event = *first;
	free(first);
	if (event->source) {
		event->source->events_queued--;
		atomic_fetch_add(&event->source->events_unacknowledged, 1);
	}
	return true;
}

bool event_queue_take_early(struct event_queue *queue, struct event *event)
{
	if (!event_queue_take(queue, event))
		return false;
	uncount(queue);
	return true;
}

static NOINLINE void raise_in(struct context *context, struct object *source,
			      struct ibv_async_event async)
{
	struct event *event = malloc(sizeof(*event));

	if (!event) {
		explain("out of memory: asynchronous event %d is lost", async.event_type);
		return;
	}
	*event = (struct event){ .source = source, .async = async };
	event_queue_add(context->device, &context->events, event);
}

void event_raise(struct object *source, struct ibv_async_event async)
{
	raise_in(source->context, source, async);
}

void event_raise_all(struct device *device, enum ibv_event_type type)
{
	struct ibv_async_event async = { .element.port_num = PORT_NUMBER, .event_type = type };

	list_for_each(struct context, context, &device->contexts, link)
		raise_in(context, NULL, async);
}

/* How many threads wait for an acknowledgement, so that giving one is usually no system call. */
static _Atomic unsigned destroyers;

void events_acknowledge(struct object *source, unsigned count)
{
	_Atomic int *left = &source->events_unacknowledged;

	/* From here on `source` may be freed; waking its address is harmless even then. */
	atomic_fetch_sub(left, (int)count);
	if (atomic_load(&destroyers))
		syscall(SYS_futex, left, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

void events_await_acknowledgement(struct object *source)
{
	_Atomic int *left = &source->events_unacknowledged;
	struct timespec patience = { .tv_sec = 2 };
	const struct timespec *limit = &patience;

	atomic_fetch_add(&destroyers, 1);
	/* Some programs acknowledge more events than they took, so this is no test for zero. */
	for (int count; (count = atomic_load(left)) > 0;) {
		if (syscall(SYS_futex, left, FUTEX_WAIT_PRIVATE, count, limit, NULL, 0) &&
		    errno == ETIMEDOUT) {
			explain("destroying a %s waits until its %d events are acknowledged: call "
				"ibv_ack_cq_events or ibv_ack_async_event for each one taken",
				object_kind_name(source->kind), count);
			limit = NULL;
		}
	}
	atomic_fetch_sub(&destroyers, 1);
}
