/*
 * anyverbs devices. A process has one device and this command links no verbs, so each kind is
 * described by a run of the program in describe/.
 */
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/environment.h"
#include "util/settings.h"

#define DEVICE_VARIABLE "ANYVERBS_DEVICE"

static bool describe(void)
{
	char *command[] = { text_format("%s/anyverbs-describe", environment_private_folder()),
			    NULL };
	int status = 0;
	pid_t child;

	errno = posix_spawn(&child, command[0], NULL, NULL, command, environ);
	if (errno || waitpid(child, &status, 0) < 0)
		die("cannot run %s: %m", command[0]);
	free(command[0]);
	return status == 0;
}

int command_devices(int argc, char **argv)
{
	const struct argp_child children[] = { { .argp = options_parser() }, { 0 } };
	const struct argp parser = {
		.doc = "Describe each kind of device, or the one that --device names, as a program "
		       "run with these options would find it.",
		.children = children,
	};
	bool succeeded = true;
	const char *chosen;

	argp_parse(&parser, argc, argv, 0, NULL, NULL);
	environment_enter();
	unsetenv("ANYVERBS_CAPTURE"); /* there is no traffic, and a file suits only one kind */
	chosen = getenv(DEVICE_VARIABLE);
	/* An option may imply a kind. */
	if ((chosen && *chosen) || settings()->device != DEVICE_ROCE)
		return describe() ? EXIT_SUCCESS : EXIT_FAILURE;
	for (const char *const *kind = device_kind_names; *kind; kind++) {
		if (kind == &device_kind_names[DEVICE_IB] && settings()->network[0])
			continue; /* it cannot use the network */
		if (kind == &device_kind_names[DEVICE_EFA] && settings()->profile.is_loaded)
			continue; /* it takes no profile */
		if (kind != device_kind_names)
			putchar('\n');
		fflush(stdout);
		setenv(DEVICE_VARIABLE, *kind, 1);
		succeeded &= describe();
	}
	return succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
}
