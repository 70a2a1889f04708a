#include "service/witness.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/time.h>
#include <unistd.h>

#include "service/core.h"
#include "util/local.h"
#include "util/pending.h"
#include "util/say.h"

/* A program that has done nothing about a refusal for this long is taken to be stuck on it. */
#define PATIENCE (1 * SECOND)
#define WRITE_LIMIT_MICROSECONDS 10000

struct testimony {
	struct watch watch; /* the connection, and then the pipe that it brought */
	int output;
	struct alarm patience;
};

static struct watch door;

static void dismiss(struct testimony *testimony)
{
	alarm_set(&testimony->patience, NEVER);
	watch_end(service_epoll, &testimony->watch);
	close_descriptor(&testimony->output);
	free(testimony);
	loop_release();
}

static void interrupt(UNUSED int signal)
{
}

/*
 * Others may fill the output after we have polled it. O_NONBLOCK would change it for them too, and
 * it may be a socket or another user's pipe, which cannot be opened anew. So a signal ends the
 * write. It repeats, in case the first comes before the write begins.
 */
static void say_briefly(int output, const char *text)
{
	struct timeval limit = { .tv_usec = WRITE_LIMIT_MICROSECONDS };

	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = interrupt }, NULL);
	setitimer(ITIMER_REAL, &(struct itimerval){ limit, limit }, NULL);
	say_to(output, text);
	setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL);
}

/* If the output has no room the text stays in the pipe, for the program to print at its exit. */
static void testify(struct testimony *testimony)
{
	struct pollfd output = { .fd = testimony->output, .events = POLLOUT };
	char text[SAY_MAX_BYTES + 1] = "";

	if (poll(&output, 1, 0) == 1 && output.revents == POLLOUT &&
	    read(testimony->watch.descriptor, text, SAY_MAX_BYTES) > 0)
		say_briefly(output.fd, text);
	dismiss(testimony);
}

static void on_pipe_closed(struct watch *watch, UNUSED uint32_t events)
{
	testify(container_of(watch, struct testimony, watch));
}

static void on_patience_over(struct alarm *alarm)
{
	testify(container_of(alarm, struct testimony, patience));
}

static void on_message(struct watch *watch, UNUSED uint32_t events)
{
	struct testimony *testimony = container_of(watch, struct testimony, watch);
	int descriptors[2];
	char message;

	local_receive(watch->descriptor, &message, 1, descriptors, ARRAY_SIZE(descriptors));
	watch_end(service_epoll, watch);
	*watch = (struct watch){ descriptors[0], on_pipe_closed };
	testimony->output = descriptors[1];
	if (watch->descriptor < 0 || watch_start(service_epoll, watch))
		dismiss(testimony);
	else
		watch_change(service_epoll, watch, EPOLLHUP);
}

static void admit(UNUSED struct watch *watch, UNUSED uint32_t events)
{
	pid_t pid;
	int socket = local_accept(door.descriptor, &pid);
	struct testimony *testimony = socket < 0 ? NULL : calloc(1, sizeof(*testimony));

	if (!testimony) {
		/* Out of descriptors or memory. With no witness, programs print at once. */
		if (errno != EAGAIN && errno != EACCES)
			watch_end(service_epoll, &door);
		close_descriptor(&socket);
		return;
	}
	*testimony = (struct testimony){ .watch = { socket, on_message },
					 .output = -1,
					 .patience.ring = on_patience_over };
	loop_hold();
	alarm_set(&testimony->patience, clock_now() + PATIENCE);
	if (watch_start(service_epoll, &testimony->watch))
		dismiss(testimony);
}

void witness_start(void)
{
	/* Whoever read a program's output may be gone, and its file may be too large for us. */
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	door = (struct watch){ local_listen(PENDING_WITNESS_NAME), admit };
	if (door.descriptor >= 0)
		watch_start(service_epoll, &door);
}
