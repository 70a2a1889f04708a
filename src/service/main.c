/*
 * anyverbs-service does the kernel's part for one user in one network namespace. The first program
 * to open the device starts it. Run by hand, it stays in the foreground.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "service/core.h"
#include "util/local.h"

/* A pipe that we kept open would hold up whoever waits for the program's output. */
static void drop_descriptors(void)
{
	closefrom(CONTROL_LISTENER + 1);
	for (int standard = 0; standard < CONTROL_LISTENER; standard++)
		close(standard);
	for (int standard = 0; standard < CONTROL_LISTENER; standard++)
		if (open("/dev/null", O_RDWR) < 0 && dup(CONTROL_LISTENER) < 0)
			return;
}

/* Sheds what exec keeps of the program that happened to start us. */
static void detach(void)
{
	cpu_set_t every_cpu;
	sigset_t none;

	drop_descriptors();
	for (int number = 1; number < NSIG; number++)
		signal(number, SIG_DFL);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	memset(&every_cpu, 0xff, sizeof(every_cpu));
	sched_setaffinity(0, sizeof(every_cpu), &every_cpu);
	/* Listening again makes the socket's credentials ours. */
	if (chdir("/") || listen(CONTROL_LISTENER, SOMAXCONN))
		err(1, "cannot detach");
}

static void allow_many_clients(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
}

int main(int count, char **arguments)
{
	int listener = CONTROL_LISTENER;

	if (count == 2 && strcmp(arguments[1], CONTROL_ELECTED_OPTION) == 0)
		detach();
	else if (count == 1)
		listener = local_listen(CONTROL_SERVICE_NAME);
	else
		errx(2, "takes no arguments; programs start it when they open the device");
	if (listener < 0 && errno == EADDRINUSE)
		errx(1, "is already running for this user in this network namespace");
	if (listener < 0)
		err(1, "cannot listen");
	allow_many_clients();
	errno = loop_run(listener);
	if (errno)
		err(1, "cannot serve");
	return 0;
}
