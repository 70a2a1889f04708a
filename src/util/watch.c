#include "util/watch.h"

#include <errno.h>
#include <sys/timerfd.h>

#include "util/clock.h"
#include "util/local.h"

int watch_start(int epoll, struct watch *watch)
{
	struct epoll_event event = { EPOLLIN, { .ptr = watch } };

	if (epoll_ctl(epoll, EPOLL_CTL_ADD, watch->descriptor, &event) == 0)
		return 0;
	close_descriptor(&watch->descriptor);
	return errno;
}

void watch_change(int epoll, struct watch *watch, uint32_t events)
{
	struct epoll_event event = { events, { .ptr = watch } };

	epoll_ctl(epoll, EPOLL_CTL_MOD, watch->descriptor, &event);
}

void watch_end(int epoll, struct watch *watch)
{
	/* Closing is not enough while a child that is between fork and exec holds a copy. */
	if (watch->descriptor >= 0)
		epoll_ctl(epoll, EPOLL_CTL_DEL, watch->descriptor, NULL);
	close_descriptor(&watch->descriptor);
}

bool watch_dispatch(int epoll)
{
	struct epoll_event event;

	/* One at a time, so that no handler can free a watch whose event is already fetched. */
	if (epoll_wait(epoll, &event, 1, 0) != 1)
		return false;

	struct watch *watch = event.data.ptr;

	watch->ready(watch, event.events);
	return true;
}

int watch_start_timer(int epoll, struct watch *watch)
{
	watch->descriptor = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
	return watch->descriptor < 0 ? errno : watch_start(epoll, watch);
}

void watch_set_timer(struct watch *watch, uint64_t deadline)
{
	struct itimerspec time = { .it_value =
					   clock_to_timespec(deadline == NEVER ? 0 : deadline) };

	timerfd_settime(watch->descriptor, TFD_TIMER_ABSTIME, &time, NULL);
}
