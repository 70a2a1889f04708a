/* The event loop, its alarms, and the decision to exit. */
#include <errno.h>
#include <limits.h>

#include "service/core.h"
#include "util/local.h"

/* Long enough that a script's next command finds the service still there. */
#define LINGER (3 * SECOND)
#define ACCEPT_PAUSE (100 * MILLISECOND)

int service_epoll = -1;

static struct timers alarms;
static struct watch door;
static size_t holds;
static uint64_t stays_until;
static bool is_finished;

void alarm_set(struct alarm *alarm, uint64_t deadline)
{
	if (deadline == NEVER)
		timer_stop(&alarms, &alarm->timer);
	else
		timer_start(&alarms, &alarm->timer, deadline);
}

static void finish(UNUSED struct alarm *alarm)
{
	is_finished = true;
}

static struct alarm idle = { .ring = finish };

void loop_hold(void)
{
	holds++;
	alarm_set(&idle, NEVER);
}

void loop_release_visitor(void)
{
	if (--holds == 0)
		alarm_set(&idle, stays_until);
}

void loop_release(void)
{
	stays_until = clock_now() + LINGER;
	loop_release_visitor();
}

static void reopen_door(UNUSED struct alarm *alarm)
{
	watch_change(service_epoll, &door, EPOLLIN);
}

static void admit(UNUSED struct watch *watch, UNUSED uint32_t events)
{
	static struct alarm pause = { .ring = reopen_door };
	pid_t pid;
	int socket = local_accept(door.descriptor, &pid);

	if (socket >= 0) {
		client_create(socket, pid);
	} else if (errno != EAGAIN && errno != EACCES) {
		/* Out of descriptors or memory: the caller stays queued, and we must not spin. */
		watch_change(service_epoll, &door, 0);
		alarm_set(&pause, clock_now() + ACCEPT_PAUSE);
	}
}

/* Returns the milliseconds until the next alarm, or -1. */
static int ring_alarms(void)
{
	uint64_t now = clock_now();
	struct timer *timer;

	while ((timer = timers_pop(&alarms, now))) {
		struct alarm *alarm = container_of(timer, struct alarm, timer);

		alarm->ring(alarm);
	}
	if (timers_next(&alarms) == NEVER)
		return -1;
	return (int)min_u64((timers_next(&alarms) - now) / MILLISECOND + 1, INT_MAX);
}

int loop_run(int listener)
{
	door = (struct watch){ listener, admit };
	service_epoll = epoll_create1(EPOLL_CLOEXEC);
	if (service_epoll < 0 || watch_start(service_epoll, &door))
		return errno;

	loop_hold();
	for (int family = 0; family < FAMILY_COUNT; family++)
		if (service_families[family] && service_families[family]->start)
			service_families[family]->start();
	recovery_start();
	loop_release();

	for (int timeout = ring_alarms(); !is_finished; timeout = ring_alarms()) {
		struct epoll_event event;

		/* One at a time, since a handler may free any watch. */
		if (epoll_wait(service_epoll, &event, 1, timeout) == 1) {
			struct watch *watch = event.data.ptr;

			watch->ready(watch, event.events);
		}
	}
	return 0;
}
