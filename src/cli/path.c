/* anyverbs path: prints the path record between two nodes. */
#include <arpa/inet.h>
#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

#include "cli/command.h"
#include "cli/subnet.h"
#include "subnet/saquery.h"
#include "util/clock.h"
#include "util/settings.h"

struct question {
	const char *subnet;
	const char *ends[2];
	struct path_query query;
};

static bool parse_end(const char *text, uint16_t *lid, union ibv_gid *gid)
{
	char *end;
	unsigned long number = strtoul(text, &end, strncasecmp(text, "0x", 2) ? 10 : 16);

	if (!isdigit((uint8_t)*text) || *end)
		return inet_pton(AF_INET6, text, gid) == 1;
	*lid = (uint16_t)number;
	return number >= 1 && number <= LAST_UNICAST_LID;
}

static error_t parse(int key, char *argument, struct argp_state *state)
{
	struct question *question = state->input;
	struct path_query *query = &question->query;

	switch (key) {
	case 's':
		question->subnet = argument;
		return 0;
	case ARGP_KEY_ARG:
		if (state->arg_num >= 2)
			return ARGP_ERR_UNKNOWN;
		question->ends[state->arg_num] = argument;
		if (!parse_end(argument, state->arg_num ? &query->dlid : &query->slid,
			       state->arg_num ? &query->dgid : &query->sgid))
			argp_error(state, "\"%s\" is neither a LID from 1 to %d nor a GID",
				   argument, LAST_UNICAST_LID);
		return 0;
	case ARGP_KEY_END:
		if (state->arg_num < 2)
			argp_error(state, "name both ends, as in: anyverbs path 1 6");
		return 0;
	default:
		return ARGP_ERR_UNKNOWN;
	}
}

static void print_answer(const struct question *question, const struct subnet *subnet,
			 const struct ibv_path_record *record)
{
	if (!record)
		die("the subnet %s has no path from %s to %s", subnet->name, question->ends[0],
		    question->ends[1]);
	saquery_print(stdout, record);
}

static void ask_service(const struct question *question, struct live_subnet *live)
{
	struct subnet_look_up look_up = { question->query, subnet_oldest_answer(clock_now()) };
	struct ibv_path_record record;

	live_subnet_call(live, &(struct control_call){ .type = SUBNET_LOOK_UP,
						       .request = &look_up,
						       .request_length = sizeof(look_up),
						       .reply = &record,
						       .reply_room = sizeof(record) });
	print_answer(question, live->subnet, record.dlid ? &record : NULL);
}

static void work_out(const struct question *question, const char *name)
{
	struct subnet *subnet = subnet_load_or_die(name);
	struct ibv_path_record record;

	print_answer(question, subnet,
		     subnet_find_path(subnet, &question->query, &record) ? &record : NULL);
	free(subnet);
}

int command_path(int argc, char **argv)
{
	const struct argp_option options[] = {
		{ "subnet", 's', "SUBNET",
		  .doc = "Look in this subnet, not the running programs'" },
		{ 0 },
	};
	const struct argp parser = {
		.options = options,
		.parser = parse,
		.args_doc = "SOURCE DESTINATION",
		.doc = "Print the path record between two nodes, each given by LID or GID.",
	};
	struct question question = { 0 };
	struct live_subnet live;

	if (argp_parse(&parser, argc, argv, 0, NULL, &question))
		die("cannot read the options");
	if (question.subnet)
		work_out(&question, question.subnet);
	else if (live_subnet_open(&live))
		ask_service(&question, &live);
	else
		work_out(&question, settings()->subnet[0] ? settings()->subnet : "switch");
	return 0;
}
