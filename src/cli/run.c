/* anyverbs run: becomes the command, so that its PID, signals and exit status are its own. */
#include <string.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/environment.h"

/* What a shell returns in these cases. */
enum {
	EXIT_CANNOT_RUN = 126,
	EXIT_NOT_FOUND = 127,
};

static error_t parse(int key, UNUSED char *argument, struct argp_state *state)
{
	char ***command = state->input;

	switch (key) {
	case ARGP_KEY_ARGS:
		*command = &state->argv[state->next];
		return 0;
	case ARGP_KEY_NO_ARGS:
		argp_error(state, "name the command to run, as in: anyverbs run ibv_devinfo");
		return EINVAL;
	default:
		return ARGP_ERR_UNKNOWN;
	}
}

int command_run(int argc, char **argv)
{
	const struct argp_child children[] = { { .argp = options_parser() }, { 0 } };
	const struct argp parser = {
		.parser = parse,
		.args_doc = "[--] COMMAND [ARGUMENT...]",
		.doc = "Run COMMAND, and all that it starts, with an RDMA device.",
		.children = children,
	};
	char **command;
	int error;

	if (argp_parse(&parser, argc, argv, ARGP_IN_ORDER, NULL, &command))
		die("cannot read the options");
	environment_enter();
	execvp(command[0], command);
	error = errno;
	fprintf(stderr, "anyverbs: cannot run %s: %s\n", command[0], strerror(error));
	return error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}
