/* anyverbs status: one snapshot, as JSON or as tables. */
#include <stdlib.h>
#include <string.h>

#include "cli/columns.h"
#include "cli/command.h"
#include "cli/snapshot.h"

/* So many rows of one table are enough for people, unless they ask for all. */
enum {
	SHORT_TABLE = 20
};

struct options {
	bool json, all;
};

struct listing {
	const char *key, *plural;
	const struct column *columns;
};

static const struct column qp_columns[] = {
	{ "QP", "number", COLUMN_HEX, NULL },
	{ "TYPE", "type", COLUMN_TEXT, NULL },
	{ "STATE", "state", COLUMN_TEXT, NULL },
	{ "PEER", "peer.qp", COLUMN_HEX, NULL },
	{ "AT", "peer.address", COLUMN_TEXT, NULL },
	{ "PID", "peer.pid", COLUMN_NUMBER, NULL },
	{ "SQ", "sends", COLUMN_NUMBER, "max_sends" },
	{ "RQ", "receives", COLUMN_NUMBER, "max_receives" },
	{ "SENT", "counters.sent_messages", COLUMN_SCALED, NULL },
	{ "RECEIVED", "counters.received_messages", COLUMN_SCALED, NULL },
	{ "RETRIES", "counters.retries", COLUMN_SCALED, NULL },
	{ "RNR", "counters.rnr_waits", COLUMN_SCALED, NULL },
	{ "DROPPED", "counters.dropped", COLUMN_SCALED, NULL },
	{ 0 },
};

static const struct column cq_columns[] = {
	{ "CQ", "handle", COLUMN_NUMBER, NULL },
	{ "UNPOLLED", "entries", COLUMN_NUMBER, "max_entries" },
	{ "STATE", "state", COLUMN_TEXT, NULL },
	{ 0 },
};

static const struct column srq_columns[] = {
	{ "SRQ", "handle", COLUMN_NUMBER, NULL },
	{ "POSTED", "entries", COLUMN_NUMBER, "max_entries" },
	{ 0 },
};

static const struct column memory_columns[] = {
	{ "KEY", "key", COLUMN_HEX, NULL },
	{ "KIND", "kind", COLUMN_TEXT, NULL },
	{ "ADDRESS", "address", COLUMN_TEXT, NULL },
	{ "LENGTH", "length", COLUMN_NUMBER, NULL },
	{ "PD", "pd", COLUMN_NUMBER, NULL },
	{ "ACCESS", "access", COLUMN_TEXT, NULL },
	{ 0 },
};

static const struct column fault_columns[] = {
	{ "FAULT", "rule", COLUMN_TEXT, NULL },
	{ "MATCHED", "matched", COLUMN_NUMBER, NULL },
	{ "FIRED", "fired", COLUMN_NUMBER, NULL },
	{ 0 },
};

static const struct column connection_columns[] = {
	{ "PID", "pid", COLUMN_NUMBER, NULL },
	{ "ADDRESS", "address", COLUMN_TEXT, NULL },
	{ "PORT", "port", COLUMN_NUMBER, NULL },
	{ "STATE", "state", COLUMN_TEXT, NULL },
	{ "PEER", "peer.address", COLUMN_TEXT, NULL },
	{ "PEER-QP", "peer.qp", COLUMN_HEX, NULL },
	{ "PEER-PID", "peer.pid", COLUMN_NUMBER, NULL },
	{ 0 },
};

static const struct listing process_listings[] = {
	{ "qps", "QPs", qp_columns },          { "cqs", "CQs", cq_columns },
	{ "srqs", "SRQs", srq_columns },       { "mrs", "regions and windows", memory_columns },
	{ "faults", "faults", fault_columns },
};

static const struct listing connections = { "connections", "connections", connection_columns };

static void print_listing(const struct listing *listing, json_t *owner, bool all)
{
	json_t *rows = json_object_get(owner, listing->key);
	size_t count = json_array_size(rows);

	while (!all && json_array_size(rows) > SHORT_TABLE)
		json_array_remove(rows, json_array_size(rows) - 1);
	columns_print(stdout, "  ", listing->columns, rows);
	if (count > json_array_size(rows))
		printf("  and %zu more %s, which --all shows\n", count - json_array_size(rows),
		       listing->plural);
}

static const char *text_at(const json_t *object, const char *key)
{
	return json_string_value(column_value(object, key));
}

static void print_process(json_t *process, bool all)
{
	size_t index;
	json_t *qp;

	printf("\nProcess %lld (%s) on --device %s%s, userspace_version %s, features %#llx\n",
	       column_number(process, "pid"), text_at(process, "name"), text_at(process, "device"),
	       json_is_true(json_object_get(process, "stopped")) ? ", stopped" : "",
	       text_at(process, "userspace_version"), column_number(process, "features"));
	for (size_t i = 0; i < ARRAY_SIZE(process_listings); i++)
		print_listing(&process_listings[i], process, all);
	json_array_foreach(json_object_get(process, "qps"), index, qp)
		if (text_at(qp, "last_refusal"))
			printf("  The latest request that QP %#llx turned down %s\n",
			       column_number(qp, "number"), text_at(qp, "last_refusal"));
}

/* Whatever else a family of the service reports: "subnet: cache_hits 3, sa_queries 1". */
static void print_figures(json_t *status)
{
	const char *family, *name;
	json_t *figures, *value;

	json_object_foreach(status, family, figures) {
		const char *separator = ": ";

		if (!json_object_size(figures) || strcmp(family, "service") == 0)
			continue;
		printf("\n%s", family);
		json_object_foreach(figures, name, value) {
			printf("%s%s ", separator, name);
			json_dumpf(value, stdout, JSON_ENCODE_ANY);
			separator = ", ";
		}
		putchar('\n');
	}
}

static void print_status(json_t *status, bool all)
{
	json_t *processes = json_object_get(status, "processes"), *process;
	size_t index;

	printf("anyverbs %s", text_at(status, "userspace_version"));
	if (text_at(status, "service.version"))
		printf("; the service is process %lld, version %s\n",
		       column_number(status, "service.pid"), text_at(status, "service.version"));
	else
		puts("; the service is not running");
	if (!json_array_size(processes))
		puts("No program of this user has the device open in this network namespace.");
	json_array_foreach(processes, index, process)
		print_process(process, all);
	if (json_array_size(json_object_get(status, connections.key)))
		puts("\nConnection manager");
	print_listing(&connections, status, all);
	print_figures(status);
}

static error_t parse(int key, UNUSED char *argument, struct argp_state *state)
{
	struct options *options = state->input;

	if (key == 'j')
		options->json = true;
	else if (key == 'a')
		options->all = true;
	else
		return ARGP_ERR_UNKNOWN;
	return 0;
}

int command_status(int argc, char **argv)
{
	const struct argp parser = {
		.options =
			(const struct argp_option[]){
				{ .name = "json", .key = 'j', .doc = "Print everything, as JSON" },
				{ .name = "all", .key = 'a', .doc = "Do not shorten long tables" },
				{ 0 },
			},
		.parser = parse,
		.doc = "Show the programs that have the device open, with their QPs, queues, "
		       "memory "
		       "and connections. A program may be hung or stopped.",
	};
	struct options options = { 0 };

	argp_parse(&parser, argc, argv, 0, NULL, &options);

	json_t *status = snapshot_take(true);

	if (options.json) {
		json_dumpf(status, stdout, JSON_INDENT(2));
		putchar('\n');
	} else {
		print_status(status, options.all);
	}
	json_decref(status);
	return EXIT_SUCCESS;
}
