/* anyverbs fault: changes the fault rules of a running program, and waits until they hold. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/snapshot.h"
#include "control/status.h"
#include "util/board.h"
#include "util/clock.h"
#include "util/local.h"

#define PATIENCE (3 * SECOND)

struct order {
	struct status_faults change;
	struct fault_rules rules;
};

static void take_rules(struct order *order, const char *text, struct argp_state *state)
{
	const char *expected = fault_rules_parse(&order->rules, text);

	if (expected)
		argp_error(state, "\"%s\" must be %s", text, expected);
}

static error_t parse(int key, char *argument, struct argp_state *state)
{
	struct order *order = state->input;
	char *end;

	if (key == 'c') {
		order->change.clears = true;
	} else if (key == ARGP_KEY_ARG && state->arg_num) {
		take_rules(order, argument, state);
	} else if (key == ARGP_KEY_ARG) {
		long pid = strtol(argument, &end, 10);

		if (*end || pid < 1 || pid > INT_MAX)
			argp_error(state,
				   "\"%s\" is not a process ID; `anyverbs status` lists them",
				   argument);
		order->change.pid = (int32_t)pid;
	} else if (key == ARGP_KEY_END) {
		if (!order->change.pid || (!order->rules.count && !order->change.clears))
			argp_error(state, "name a process, and then rules or --clear");
	} else {
		return ARGP_ERR_UNKNOWN;
	}
	return 0;
}

static const struct board *find_board(struct control *service, pid_t pid)
{
	struct status_process process = { 0 };
	int memory;

	while ((memory = service_next_board(service, &process)) >= 0 && process.pid != pid)
		close_descriptor(&memory);
	if (memory < 0)
		die("process %d does not have the device open; `anyverbs status` lists those that "
		    "do",
		    pid);

	const struct board *board = local_memory_map(memory, sizeof(*board), false);

	if (!board)
		die("cannot read the state of process %d: %m", pid);
	close_descriptor(&memory);
	return board;
}

static void deliver(struct control *service, struct order *order)
{
	struct status_faults *change = &order->change;
	const struct board *board = find_board(service, change->pid);
	uint32_t changes = board->fault_changes;
	size_t used = 0;

	if (!change->clears && board->faults.count + order->rules.count > MAX_FAULT_RULES)
		die("process %d has %u rules, and can have %d: use --clear", change->pid,
		    board->faults.count, MAX_FAULT_RULES);
	for (size_t i = 0; i < order->rules.count; i++)
		used += snprintf(change->rules + used, sizeof(change->rules) - used, "%s%s",
				 i ? ";" : "", order->rules.rules[i].text);
	service_call(service, &(struct control_call){ .type = STATUS_FAULTS,
						      .request = change,
						      .request_length = sizeof(*change) });
	for (uint64_t end = clock_now() + PATIENCE; board->fault_changes == changes; usleep(1000))
		if (clock_now() > end)
			die("process %d has not taken the change; if it is stopped, it will when "
			    "it "
			    "continues",
			    change->pid);
}

int command_fault(int argc, char **argv)
{
	char *doc =
		text_format("Add fault rules to a running program. `anyverbs status` counts how "
			    "often each has fired.\vRules:\n%s",
			    fault_forms);
	const struct argp parser = {
		.options =
			(const struct argp_option[]){
				{ .name = "clear",
				  .key = 'c',
				  .doc = "First remove its rules, and bring its port up" },
				{ 0 },
			},
		.parser = parse,
		.args_doc = "PID [RULE...]",
		.doc = doc,
	};
	struct order order = { 0 };
	struct control service = { 0 };

	argp_parse(&parser, argc, argv, 0, NULL, &order);
	free(doc);
	if (!service_connect(&service))
		die("no program of this user has the device open in this network namespace");
	deliver(&service, &order);
	control_close(&service);
	return EXIT_SUCCESS;
}
