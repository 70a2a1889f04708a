/* anyverbs subnet: shows, changes or checks the subnet that running programs are attached to. */
#include "cli/subnet.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "cli/command.h"
#include "util/explain.h"
#include "util/local.h"
#include "util/settings.h"

void live_subnet_call(struct live_subnet *live, struct control_call *call)
{
	if (control_call(&live->control, call))
		die("%s", explain_last_refusal());
}

bool live_subnet_open(struct live_subnet *live)
{
	*live = (struct live_subnet){ 0 };
	if (subnet_visit(&live->control, &live->status, &live->subnet))
		die("%s", explain_last_refusal());
	return live->status.programs;
}

struct subnet *subnet_load_or_die(const char *name)
{
	char problem[SUBNET_PROBLEM_SIZE];
	struct subnet *subnet = subnet_load(name, problem);

	if (!subnet)
		die("%s", problem);
	return subnet;
}

void subnet_check_option(void)
{
	const char *name = settings()->subnet;

	if (!name[0])
		return;
	if (subnet_names_file(name)) {
		struct stat file;
		char *path;

		if (stat(name, &file) == 0 && !S_ISREG(file.st_mode))
			die("--subnet is %s, but must be a regular file, which each process can "
			    "read",
			    name);
		/* The program may change its folder before it opens the device. */
		path = realpath(name, NULL);
		if (path && setenv("ANYVERBS_SUBNET", path, 1))
			die("cannot set ANYVERBS_SUBNET: %m");
		free(path);
	}
	free(subnet_load_or_die(name));
}

static int show(struct live_subnet *live, UNUSED const char *argument)
{
	printf("subnet      %s\n", live->subnet->name);
	printf("nodes       %u\n", live->subnet->node_count);
	printf("programs    %" PRIu64 "\n", live->status.programs);
	printf("cache hits  %" PRIu64 "\n", live->status.cache_hits);
	printf("SA queries  %" PRIu64 "\n", live->status.sa_queries);
	return 0;
}

static int set(struct live_subnet *live, const char *name)
{
	struct subnet *subnet = subnet_load_or_die(name);
	int descriptor = subnet_share(subnet);

	if (descriptor < 0)
		die("cannot share the subnet: %m");
	live_subnet_call(live, &(struct control_call){ .type = SUBNET_SET, .give = &descriptor });
	free(subnet);
	return 0;
}

static int check(struct live_subnet *live, UNUSED const char *argument)
{
	const struct subnet_connection *connections = NULL;
	uint64_t count;
	int memory;

	live_subnet_call(live, &(struct control_call){ .type = SUBNET_CONNECTIONS,
						       .reply = &count,
						       .reply_room = sizeof(count),
						       .take = &memory });
	if (count && !(connections = local_memory_map(memory, count * sizeof(*connections), false)))
		die("cannot read the connections: %m");
	return subnet_check(live->subnet, connections, count) ? 0 : 2;
}

static const struct action {
	const char *name;
	bool has_argument;
	int (*perform)(struct live_subnet *live, const char *argument);
} actions[] = {
	{ "show", false, show },
	{ "set", true, set },
	{ "check", false, check },
};

struct choice {
	const struct action *action;
	const char *argument;
};

static error_t parse(int key, UNUSED char *argument, struct argp_state *state)
{
	struct choice *choice = state->input;
	char **words = &state->argv[state->next];

	if (key != ARGP_KEY_ARGS)
		return ARGP_ERR_UNKNOWN;
	for (size_t i = 0; i < ARRAY_SIZE(actions); i++) {
		if (strcmp(words[0], actions[i].name) == 0 &&
		    state->argc - state->next == 1 + actions[i].has_argument) {
			*choice = (struct choice){ &actions[i], words[1] };
			return 0;
		}
	}
	argp_error(state, "say `show`, `set SUBNET` or `check`");
	return EINVAL;
}

int command_subnet(int argc, char **argv)
{
	const struct argp parser = {
		.parser = parse,
		.args_doc = "[show]\nset SUBNET\ncheck",
		.doc = "Show, change or check the InfiniBand subnet of the running programs."
		       "\vSUBNET is \"switch\", a torus such as torus:4x4x4, or a file of "
		       "`saquery -p` output. `check` names each QP whose SL is not its path's and "
		       "each credit loop, and exits with status 2 if there is any.",
	};
	struct choice choice = { .action = &actions[0] };
	struct live_subnet live;

	if (argp_parse(&parser, argc, argv, 0, NULL, &choice))
		die("cannot read the options");
	if (!live_subnet_open(&live))
		die(SUBNET_UNUSED);
	return choice.action->perform(&live, choice.argument);
}
