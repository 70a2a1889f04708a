#include "cli/snapshot.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "cli/command.h"
#include "util/board.h"
#include "util/explain.h"
#include "util/local.h"
#include "util/names.h"
#include "util/settings.h"
#include "util/version.h"

struct process {
	struct status_process identity;
	struct board *board;
};

struct host {
	struct process *processes;
	size_t count;
};

bool service_connect(struct control *service)
{
	int error = control_open(service, &(struct control_options){ .epoll = -1,
								     .status_memory = -1,
								     .only_if_running = true });

	if (error && error != ECONNREFUSED)
		die("cannot reach the service: %s", explain_last_refusal());
	return !error;
}

void service_call(struct control *service, struct control_call *call)
{
	int error = control_call(service, call);

	if (error)
		die("%s", explain_last_refusal());
}

int service_next_board(struct control *service, struct status_process *process)
{
	struct status_process previous = *process;
	int memory;

	service_call(service, &(struct control_call){ .type = STATUS_NEXT_PROCESS,
						      .request = &previous,
						      .request_length = sizeof(previous),
						      .reply = process,
						      .reply_room = sizeof(*process),
						      .take = &memory });
	return memory;
}

/* Another process wrote the text: it may lack its end, be no UTF-8, or hold terminal controls. */
static json_t *foreign_text(const char *bytes, size_t size)
{
	char *text = text_format("%.*s", (int)size, bytes);
	json_t *string = json_string(text);
	bool is_utf8 = string;

	for (uint8_t *at = (uint8_t *)text; *at; at++) {
		if (at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0)
			at[0] = at[1] = '?';
		else if (*at < ' ' || *at == 0x7f || (*at > 0x7f && !is_utf8))
			*at = '?';
	}
	json_decref(string);
	string = json_string(text);
	free(text);
	return string;
}

static void set_number(json_t *object, const char *key, uint64_t value)
{
	json_object_set_new(object, key, json_integer((json_int_t)min_u64(value, INT64_MAX)));
}

static json_t *describe_counters(const struct qp_counters *counters)
{
	json_t *object = json_object();

	for (const struct counter *counter = counter_table; counter->name; counter++)
		set_number(object, counter->name, counter_read(counter, counters));
	return object;
}

static const struct process *find_peer(const struct host *host, const struct process *process,
				       const struct qp_record *qp, const struct qp_record **peer)
{
	for (size_t i = 0; i < host->count && qp->dest_qp; i++) {
		const struct process *other = &host->processes[i];

		*peer = board_find_qp(other->board, qp->dest_qp);
		if (other->identity.device == process->identity.device && *peer &&
		    (*peer)->number == qp->dest_qp && !qp->is_remote)
			return other;
	}
	*peer = NULL;
	return NULL;
}

static json_t *describe_peer(const struct qp_record *qp, const struct process *owner)
{
	if (!qp->dest_qp)
		return json_null();
	return json_pack("{s:I,s:o,s:o}", "qp", (json_int_t)qp->dest_qp, "address",
			 qp->route.is_global ? json_string(gid_format(&qp->route.dgid).text)
					     : json_sprintf("LID %u", qp->route.dlid),
			 "pid", owner ? json_integer(owner->identity.pid) : json_null());
}

static json_t *describe_qp(const struct host *host, const struct process *process,
			   struct qp_record *qp, struct qp_counters *totals)
{
	const struct note *note = &process->board->notes[qp->number % BOARD_NOTES];
	const struct qp_record *peer;
	const struct process *owner = find_peer(host, process, qp, &peer);
	json_t *object = json_pack("{s:I,s:s,s:s,s:o}", "number", (json_int_t)qp->number, "type",
				   qp_type_name(qp->type), "state", qp_state_name(qp->state),
				   "peer", describe_peer(qp, owner));

	if (peer && peer->dest_qp == qp->number)
		counters_receive_direct(&qp->counters, &peer->counters);
	counters_add(totals, &qp->counters);
	set_number(object, "pd", qp->domain);
	set_number(object, "send_cq", qp->send_cq);
	set_number(object, "receive_cq", qp->receive_cq);
	set_number(object, "srq", qp->srq);
	set_number(object, "sends", qp->sends);
	set_number(object, "max_sends", qp->max_sends);
	set_number(object, "receives", qp->receives);
	set_number(object, "max_receives", qp->max_receives);
	set_number(object, "expected_psn", qp->expected_psn);
	json_object_set_new(object, "counters", describe_counters(&qp->counters));
	json_object_set_new(object, "last_refusal",
			    note->qp == qp->number ? foreign_text(note->text, sizeof(note->text))
						   : json_null());
	return object;
}

static json_t *describe_queues(const struct board *board, enum queue_kind kind)
{
	json_t *queues = json_array();

	for (size_t slot = 0; slot < min_u64(board->queue_count, BOARD_QUEUES); slot++) {
		struct queue_record queue = board->queues[slot];

		if (queue.kind != kind)
			continue;

		json_t *object = json_object();

		set_number(object, "handle", queue.handle);
		set_number(object, "entries", queue.entries);
		set_number(object, "max_entries", queue.max_entries);
		if (kind == QUEUE_CQ)
			json_object_set_new(object, "state",
					    json_string(queue.has_overrun ? "overrun"
							: queue.is_armed  ? "armed"
									  : "unarmed"));
		json_array_append_new(queues, object);
	}
	return queues;
}

static json_t *describe_key(const struct key_entry *entry)
{
	static const char *const rights[] = { "local_write", "remote_write", "remote_read",
					      "remote_atomic", "mw_bind" };
	json_t *access = json_array();
	/* An address may not fit a JSON reader's integers. */
	json_t *object = json_pack("{s:I,s:s,s:o,s:o}", "key", (json_int_t)entry->key, "kind",
				   entry->kind == KEY_WINDOW ? "window" : "region", "address",
				   json_sprintf("0x%" PRIx64, entry->iova), "access", access);

	for (size_t bit = 0; bit < ARRAY_SIZE(rights); bit++)
		if (entry->rights >> bit & 1)
			json_array_append_new(access, json_string(rights[bit]));
	if (entry->backing == BACKING_ON_DEMAND)
		json_array_append_new(access, json_string("on_demand"));
	set_number(object, "length", entry->length);
	set_number(object, "pd", entry->domain);
	return object;
}

static json_t *describe_memory(const struct board *board)
{
	json_t *keys = json_array();

	for (size_t slot = 0; slot <= (board->key_mask & (BOARD_KEY_SLOTS - 1)); slot++) {
		struct key_entry entry = board->keys[slot];

		if (entry.kind != KEY_FREE)
			json_array_append_new(keys, describe_key(&entry));
	}
	return keys;
}

static json_t *describe_faults(const struct fault_report *report)
{
	json_t *rules = json_array();

	for (size_t i = 0; i < min_u64(report->count, MAX_FAULT_RULES); i++) {
		json_t *rule = json_pack("{s:o}", "rule",
					 foreign_text(report->rules[i].text, FAULT_TEXT_SIZE));

		set_number(rule, "matched", report->rules[i].matched);
		set_number(rule, "fired", report->rules[i].fired);
		json_array_append_new(rules, rule);
	}
	return rules;
}

/* By a signal or by a debugger. */
static bool is_stopped(pid_t pid)
{
	char *path = text_format("/proc/%d/stat", pid), line[256] = "";
	FILE *file = fopen(path, "re");

	free(path);
	if (!file)
		return false;

	const char *end = fgets(line, sizeof(line), file) ? strrchr(line, ')') : NULL;

	fclose(file);
	return end && (strncmp(end, ") T", 3) == 0 || strncmp(end, ") t", 3) == 0);
}

static json_t *describe_process(const struct host *host, const struct process *process,
				bool with_memory)
{
	const struct board *board = process->board;
	struct qp_counters totals = board->retired;
	json_t *qps = json_array();
	uint32_t cursor = 0;

	for (const struct qp_record *record; (record = board_next_qp(board, &cursor));) {
		struct qp_record copy = *record;

		json_array_append_new(qps, describe_qp(host, process, &copy, &totals));
	}
	return json_pack(
		"{s:i,s:o,s:o,s:I,s:s,s:b,s:o,s:o,s:o,s:o,s:o,s:o*}", "pid", process->identity.pid,
		"name", foreign_text(board->program, sizeof(board->program)), "userspace_version",
		foreign_text(process->identity.package, sizeof(process->identity.package)),
		"features", (json_int_t)(process->identity.features & INT64_MAX), "device",
		device_kind_names[process->identity.device % DEVICE_KIND_COUNT], "stopped",
		is_stopped(process->identity.pid), "counters", describe_counters(&totals), "qps",
		qps, "cqs", describe_queues(board, QUEUE_CQ), "srqs",
		describe_queues(board, QUEUE_SRQ), "faults", describe_faults(&board->faults), "mrs",
		with_memory ? describe_memory(board) : NULL);
}

static int compare_processes(const void *a, const void *b)
{
	return ((const struct process *)a)->identity.pid -
	       ((const struct process *)b)->identity.pid;
}

static void map_boards(struct control *service, struct host *host)
{
	struct status_process next = { 0 };

	for (int memory; (memory = service_next_board(service, &next)) >= 0;) {
		struct process process = { next,
					   local_memory_map(memory, sizeof(struct board), false) };

		if (!process.board)
			die("cannot read the state of process %d: %m", next.pid);
		close_descriptor(&memory);
		host->processes = reallocarray(host->processes, host->count + 1, sizeof(process));
		if (!host->processes)
			die("out of memory");
		host->processes[host->count++] = process;
	}
	if (host->count)
		qsort(host->processes, host->count, sizeof(struct process), compare_processes);
}

static void add_service(struct control *service, json_t *status)
{
	json_error_t error;
	int file;

	service_call(service, &(struct control_call){ .type = STATUS_DESCRIBE, .take = &file });

	FILE *stream = fdopen(file, "r");

	if (!stream)
		die("cannot read the service's status: %m");
	if (json_object_update_new(status, json_loadf(stream, 0, &error)))
		die("cannot read the service's status: %s", error.text);
	fclose(stream);
}

json_t *snapshot_take(bool with_memory)
{
	json_t *processes = json_array();
	json_t *status = json_pack("{s:s,s:n,s:o,s:[]}", "userspace_version", ANYVERBS_VERSION,
				   "service", "processes", processes, "connections");
	struct control service = { 0 };
	struct host host = { 0 };

	if (!service_connect(&service))
		return status;
	add_service(&service, status);
	map_boards(&service, &host);
	control_close(&service);
	for (size_t i = 0; i < host.count; i++)
		json_array_append_new(processes,
				      describe_process(&host, &host.processes[i], with_memory));
	for (size_t i = 0; i < host.count; i++)
		munmap(host.processes[i].board, sizeof(struct board));
	free(host.processes);
	return status;
}
