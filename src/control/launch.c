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

/* glibc's other name for clone(). ThreadSanitizer takes the usual one for a fork(). */
int clone_unobserved(int (*run)(void *), void *stack, int flags, void *argument,
		     ...) __asm__("__clone");

/* Both children borrow the caller's memory while it is suspended. */
struct launch {
	_Alignas(16) char stacks[2][STACK_BYTES];
	char path[PATH_MAX];
	int error;
};

/* Looks for the service at `relative` from the folder that really holds `file`. */
static bool find_beside(char path[PATH_MAX], const char *file, const char *relative)
{
	char *real = realpath(file, NULL);

	if (!real)
		return false;
	snprintf(path, PATH_MAX, "%.*s/%sanyverbs-service", (int)(strrchr(real, '/') - real), real,
		 relative);
	free(real);
	return access(path, X_OK) == 0;
}

/* The same, for a file called `name` in any absolute folder that the variable lists. */
static bool find_along(char path[PATH_MAX], const char *variable, const char *name,
		       const char *relative)
{
	char file[PATH_MAX];

	for (const char *at = secure_getenv(variable); at && *at; at += *at == ':') {
		int length = (int)strcspn(at, ":");

		snprintf(file, sizeof(file), "%.*s/%s", length, at, name);
		if (*at == '/' && find_beside(path, file, relative))
			return true;
		at += length;
	}
	return false;
}

static bool find_program(char path[PATH_MAX])
{
	static const char anchor, from_command[] = "../lib/anyverbs/";
	struct link_map *object = NULL;
	Dl_info unused;

	dladdr1(&anchor, &unused, (void **)&object, RTLD_DL_LINKMAP);

	bool in_library = object && object->l_name[0];

	/* A program with the static libraries may be anywhere, and may run without `anyverbs run`.
	 */
	return (in_library ? find_beside(path, object->l_name, "")
			   : find_beside(path, "/proc/self/exe", from_command)) ||
	       find_along(path, "LD_LIBRARY_PATH", "own-libibverbs.so.1", "") ||
	       find_along(path, "PATH", "anyverbs", from_command);
}

__attribute__((no_sanitize("address", "thread"))) static int become_service(void *argument)
{
	struct launch *launch = argument;
	char *arguments[] = { launch->path, CONTROL_ELECTED_OPTION, NULL };
	char *environment[] = { NULL };

	/* The system call itself: the program may have wrapped execve() to add variables. */
	if (setpgid(0, 0) == 0)
		syscall(SYS_execve, launch->path, arguments, environment);
	launch->error = errno;
	return 1;
}

/* With the system calls themselves, or a sanitizer would take these descriptors for the program's.
 */
__attribute__((no_sanitize("address", "thread"))) static int elect(struct launch *launch)
{
	struct sockaddr_un address;
	socklen_t length = local_address(CONTROL_SERVICE_NAME, &address);
	long listener = syscall(SYS_socket, AF_UNIX, LOCAL_SOCKET_TYPE, 0);

	if (listener < 0 || syscall(SYS_bind, listener, &address, length) ||
	    syscall(SYS_listen, listener, SOMAXCONN))
		return errno == EADDRINUSE ? 0 : errno;
	if ((listener != CONTROL_LISTENER &&
	     syscall(SYS_dup3, listener, CONTROL_LISTENER, 0) < 0) ||
	    fcntl(CONTROL_LISTENER, F_SETFD, 0) ||
	    clone_unobserved(become_service, launch->stacks[1] + STACK_BYTES,
			     CLONE_VM | CLONE_VFORK | SIGCHLD, launch) < 0)
		return errno;
	return launch->error;
}

__attribute__((no_sanitize("address", "thread"))) static int go_between(void *argument)
{
	struct launch *launch = argument;
	pid_t group = setsid();

	launch->error = group < 0 ? errno : elect(launch);
	/* It is alone in its group. Ending any other way, it would get a report from valgrind. */
	if (group > 0)
		syscall(SYS_kill, -group, SIGKILL);
	return 0;
}

static int run_go_between(struct launch *launch)
{
	sigset_t all, saved;

	/* None of the program's handlers may run in a child that shares its memory. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);

	pid_t child = clone_unobserved(go_between, launch->stacks[0] + STACK_BYTES,
				       CLONE_VM | CLONE_VFORK, launch);
	int error = child < 0 ? errno : launch->error;

	if (child > 0)
		waitpid(child, NULL, __WALL);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	return error;
}

int launch_service(const char *program)
{
	struct launch *launch = calloc(1, sizeof(*launch));

	if (!launch)
		return refuse(ENOMEM, "no memory to start the service");
	if (program) {
		snprintf(launch->path, sizeof(launch->path), "%s", program);
	} else if (!find_program(launch->path)) {
		free(launch);
		return refuse(ENOENT,
			      "cannot find anyverbs-service: check the installation, and start a "
			      "static program with `anyverbs run`, or with anyverbs on its PATH");
	}

	int error = run_go_between(launch);

	if (error)
		refuse(error, "cannot start %s: %s; check the installation", launch->path,
		       strerror(error));
	free(launch);
	return error;
}
