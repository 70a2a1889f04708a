/* anyverbs doctor: tries what anyverbs relies on, and says what would make it work, or go faster.
 */
#include <fcntl.h>
#include <sched.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/environment.h"
#include "util/settings.h"

enum verdict {
	FINE,
	COULD_BE_BETTER,
	BROKEN,
};

enum {
	/* Each peer process takes three descriptors. */
	AMPLE_DESCRIPTORS = 1024,
	/* What an interface's MTU must be for RoCE's largest. */
	JUMBO_MTU = 4096 + 96,
};

static PRINTF(3, 4) enum verdict
	report(enum verdict verdict, const char *topic, const char *format, ...)
{
	static const char *const marks[] = { "ok", "note", "FAILED" };
	va_list arguments;

	printf("%-7s %-16s ", marks[verdict], topic);
	va_start(arguments, format);
	vprintf(format, arguments);
	va_end(arguments);
	putchar('\n');
	fflush(stdout);
	return verdict;
}

/* Returns -1 if there is no such file. */
static long read_number(const char *path)
{
	FILE *file = fopen(path, "re");
	char line[32];
	long number = file && fgets(line, sizeof(line), file) ? strtol(line, NULL, 10) : -1;

	if (file)
		fclose(file);
	return number;
}

static bool succeeds(pid_t child)
{
	int status;

	return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

/* This covers the libraries, sealed shared memory, local sockets and the service. */
static enum verdict check_device(void)
{
	char *command[] = { text_format("%s/anyverbs-describe", environment_private_folder()),
			    NULL };
	const char *kind = device_kind_names[settings()->device];
	posix_spawn_file_actions_t actions;
	pid_t child;

	environment_enter();
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);

	int error = posix_spawn(&child, command[0], &actions, NULL, command, environ);

	posix_spawn_file_actions_destroy(&actions);
	free(command[0]);
	if (error)
		return report(BROKEN, "device", "cannot run a program of %s: %s; install again",
			      environment_private_folder(), strerror(error));
	if (!succeeds(child))
		return report(BROKEN, "device", "--device %s does not open, for the reason above",
			      kind);
	return report(FINE, "device", "--device %s opens, and the service answers", kind);
}

static enum verdict check_registration(void)
{
	static _Alignas(65536) char page[65536];

	if (madvise(page, sizeof(page), MADV_POPULATE_WRITE))
		return report(BROKEN, "registration",
			      "MADV_POPULATE_WRITE fails: %m; it needs Linux 5.14 or later");
	return report(FINE, "registration", "needs no locked memory, so ulimit -l does not matter");
}

static enum verdict check_safe_copy(void)
{
	char from = 0, to;
	struct iovec ours = { &to, 1 }, theirs = { &from, 1 };

	if (process_vm_readv(getpid(), &ours, 1, &theirs, 1, 0) != 1)
		return report(COULD_BE_BETTER, "on-demand paging",
			      "process_vm_readv fails: %m; allow it in the seccomp profile, or do "
			      "without on-demand paging and --strict");
	return report(FINE, "on-demand paging", "works");
}

/* A child has no more right to its parent's memory than to a stranger's. */
static enum verdict check_direct_path(void)
{
	char *path = text_format("/proc/%d/mem", getpid());
	long scope = read_number("/proc/sys/kernel/yama/ptrace_scope");
	pid_t child = fork();

	if (child == 0)
		_exit(open(path, O_RDWR) < 0);
	free(path);
	if (succeeds(child))
		return report(FINE, "direct writes", "a small WRITE need not wake its target");
	return report(COULD_BE_BETTER, "direct writes",
		      "%s keeps processes out of each other's memory, so a WRITE to a program "
		      "that is not polling must wake it, which is slower",
		      scope > 0 ? "kernel.yama.ptrace_scope" : "a security policy");
}

static enum verdict check_cores(void)
{
	cpu_set_t allowed;

	if (sched_getaffinity(0, sizeof(allowed), &allowed))
		return report(FINE, "cores", "more than %d", CPU_SETSIZE);
	if (CPU_COUNT(&allowed) < 2)
		return report(COULD_BE_BETTER, "cores",
			      "1, on which programs that poll take turns; a second is much faster");
	return report(FINE, "cores", "%d; it is fastest with one for each program that polls",
		      CPU_COUNT(&allowed));
}

static enum verdict check_descriptors(void)
{
	struct rlimit limit = { 0 };

	getrlimit(RLIMIT_NOFILE, &limit);
	return report(limit.rlim_cur < AMPLE_DESCRIPTORS ? COULD_BE_BETTER : FINE, "descriptors",
		      "ulimit -n is %lu, and each peer process takes three", limit.rlim_cur);
}

static enum verdict check_socket_buffers(void)
{
	long receiving = read_number("/proc/sys/net/core/rmem_max");
	unsigned wanted = settings()->socket_buffer;

	if (receiving < 0)
		return report(
			COULD_BE_BETTER, "socket buffers",
			"net.core.rmem_max is not visible here; --network is fastest if it is "
			"at least %u",
			wanted);
	if (receiving < (long)wanted)
		return report(COULD_BE_BETTER, "socket buffers",
			      "net.core.rmem_max is %ld; --network is faster after `sysctl -w "
			      "net.core.rmem_max=%u net.core.wmem_max=%u`",
			      receiving, wanted, wanted);
	return report(FINE, "socket buffers", "net.core.rmem_max is %ld", receiving);
}

static enum verdict check_interface(void)
{
	const char *name = settings()->network;

	if (!*name)
		return report(FINE, "network", "closed; give --network IFACE to check that too");

	char *path = text_format("/sys/class/net/%s/mtu", name);
	long mtu = read_number(path);

	free(path);
	if (mtu < 0)
		return report(BROKEN, "network", "there is no interface %s", name);
	if (mtu < JUMBO_MTU)
		return report(COULD_BE_BETTER, "network",
			      "the MTU of %s is %ld; at least %d allows RoCE's largest packets",
			      name, mtu, JUMBO_MTU);
	return report(FINE, "network", "the MTU of %s allows RoCE's largest packets", name);
}

int command_doctor(int argc, char **argv)
{
	static enum verdict (*const checks[])(void) = {
		check_device, check_registration, check_safe_copy,      check_direct_path,
		check_cores,  check_descriptors,  check_socket_buffers, check_interface,
	};
	const struct argp_child children[] = { { .argp = options_parser() }, { 0 } };
	const struct argp parser = {
		.doc = "Say what works on this machine with these options, and what would make it "
		       "faster. The exit status is 1 if something is broken.",
		.children = children,
	};
	bool is_broken = false;

	argp_parse(&parser, argc, argv, 0, NULL, NULL);
	for (size_t i = 0; i < ARRAY_SIZE(checks); i++)
		is_broken |= checks[i]() == BROKEN;
	return is_broken ? EXIT_FAILURE : EXIT_SUCCESS;
}
