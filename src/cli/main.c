/* The `anyverbs` command: picks a subcommand and hands it the rest of the line. */
#include <stdlib.h>
#include <string.h>

#include "cli/command.h"
#include "util/explain.h"
#include "util/version.h"

static const struct command {
	const char *name;
	int (*main)(int argc, char **argv);
	const char *summary;
} commands[] = {
	{ "run", command_run, "Run a program with an RDMA device" },
	{ "env", command_env, "Print the same settings as shell exports" },
	{ "devices", command_devices, "Describe the devices" },
	{ "listeners", command_listeners, "List the programs that listen through librdmacm" },
	{ "path", command_path, "Print the path record between two InfiniBand nodes" },
	{ "subnet", command_subnet, "Show, change or check the InfiniBand subnet" },
	{ "status", command_status, "Show the programs, their queues and their connections" },
	{ "top", command_top, "Show their live rates" },
	{ "fault", command_fault, "Inject faults into a running program" },
	{ "doctor", command_doctor, "Say what works on this machine, and what would be faster" },
};

EXPORT const char *argp_program_version = "anyverbs " ANYVERBS_VERSION;

struct choice {
	const struct command *command;
	int index; /* of its name in argv */
};

static const struct command *find_command(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		if (strcmp(name, commands[i].name) == 0)
			return &commands[i];
	return NULL;
}

static error_t parse(int key, UNUSED char *argument, struct argp_state *state)
{
	struct choice *choice = state->input;

	switch (key) {
	case ARGP_KEY_ARGS:
		choice->index = state->next;
		choice->command = find_command(state->argv[state->next]);
		if (!choice->command)
			argp_error(state,
				   "\"%s\" is not a command; programs go after `anyverbs run`",
				   state->argv[state->next]);
		return 0;
	case ARGP_KEY_NO_ARGS:
		argp_state_help(state, stderr, ARGP_HELP_STD_HELP ^ ARGP_HELP_EXIT_OK);
		argp_error(state, "name a command");
		return EINVAL;
	default:
		return ARGP_ERR_UNKNOWN;
	}
}

static struct choice choose(int argc, char **argv)
{
	/* The commands appear in --help as options that are only documentation. */
	struct argp_option options[ARRAY_SIZE(commands) + 3] = { { .doc = "Commands:" } };
	const struct argp parser = {
		.options = options,
		.parser = parse,
		.args_doc = "COMMAND [ARGUMENT...]",
		.doc = "RDMA for unmodified programs, with no card, kernel module or root."
		       "\v`anyverbs COMMAND --help` lists a command's options.",
	};
	struct choice choice = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		options[i + 1] = (struct argp_option){
			.name = commands[i].name,
			.flags = OPTION_DOC | OPTION_NO_USAGE,
			.doc = commands[i].summary,
		};
	options[ARRAY_SIZE(commands) + 1] = (struct argp_option){ .doc = "Options:", .group = -1 };
	if (argp_parse(&parser, argc, argv, ARGP_IN_ORDER, NULL, &choice) || !choice.command)
		die("cannot read the options");
	return choice;
}

int main(int argc, char **argv)
{
	struct choice choice = choose(argc, argv);
	static char name[64];
	int status;

	snprintf(name, sizeof(name), "anyverbs %s", choice.command->name);
	argv[choice.index] = name;
	/* A command words its own failures. */
	call_begin(NULL);
	status = choice.command->main(argc - choice.index, argv + choice.index);
	if (fflush(stdout) || ferror(stdout))
		die("cannot write the output: %m");
	return status;
}
