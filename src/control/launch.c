/*
 * fork() would run the program's atfork handlers, and a child that execs always signals its parent.
 * So a go-between, cloned with no exit signal, takes the service's name, starts the service with it
 * and exits. Binding the name there keeps it out of any fork that another thread makes meanwhile.
 */
#include "control/launch.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "control/message.h"
#include "util/explain.h"
#include "util/local.h"

#define STACK_BYTES (64 * 1024)

/* Both children borrow the caller's memory while it is suspended. */
struct launch {
	_Alignas(16) char stacks[2][STACK_BYTES];
	char path[PATH_MAX];
	int exec_error;
};

static void find_program(char path[PATH_MAX])
{
	static const char anchor;
	struct link_map *object = NULL;
	Dl_info unused;

	dladdr1(&anchor, &unused, (void **)&object, RTLD_DL_LINKMAP);

	bool in_library = object && object->l_name[0];
	char *self = realpath(in_library ? object->l_name : "/proc/self/exe", NULL);

	snprintf(path, PATH_MAX, "%.*s/%sanyverbs-service",
		 self ? (int)(strrchr(self, '/') - self) : 0, self ? self : "",
		 in_library ? "" : "../lib/anyverbs/");
	free(self);
}

__attribute__((no_sanitize("address", "thread"))) static int become_service(void *argument)
{
	struct launch *launch = argument;
	char *arguments[] = { launch->path, CONTROL_ELECTED_OPTION, NULL };
	char *environment[] = { NULL };

	/* The system call itself: the program may have wrapped execve() to add variables. */
	syscall(SYS_execve, launch->path, arguments, environment);
	launch->exec_error = errno;
	return 1;
}

/* Its exit status is an errno value. */
__attribute__((no_sanitize("address", "thread"))) static int go_between(void *argument)
{
	struct launch *launch = argument;
	int listener = local_listen(CONTROL_SERVICE_NAME);

	if (listener < 0)
		return errno == EADDRINUSE ? 0 : errno;
	if (dup2(listener, CONTROL_LISTENER) < 0 || fcntl(CONTROL_LISTENER, F_SETFD, 0) ||
	    setsid() < 0 ||
	    clone(become_service, launch->stacks[1] + STACK_BYTES, CLONE_VM | CLONE_VFORK | SIGCHLD,
		  launch) < 0)
		return errno;
	return launch->exec_error;
}

static int run_go_between(struct launch *launch)
{
	sigset_t all, saved;
	int status = 0;

	/* None of the program's handlers may run in a child that shares its memory. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);

	pid_t child =
		clone(go_between, launch->stacks[0] + STACK_BYTES, CLONE_VM | CLONE_VFORK, launch);
	int error = child < 0 ? errno : 0;

	if (!error && waitpid(child, &status, __WALL) == child)
		error = WIFEXITED(status) ? WEXITSTATUS(status) : ECHILD;
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	return error;
}

int launch_service(const char *program)
{
	struct launch *launch = calloc(1, sizeof(*launch));

	if (!launch)
		return refuse(ENOMEM, "no memory to start the service");
	if (program)
		snprintf(launch->path, sizeof(launch->path), "%s", program);
	else
		find_program(launch->path);

	int error = run_go_between(launch);

	if (error)
		refuse(error, "cannot start %s: %s; check the installation", launch->path,
		       strerror(error));
	free(launch);
	return error;
}
