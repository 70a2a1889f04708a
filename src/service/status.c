/*
 * The status family. It hands out the programs' boards and leaves reading them to the asker, so a
 * report needs nothing from a program that is hung or stopped.
 */
#include "control/status.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "service/capture.h"
#include "service/witness.h"
#include "util/board.h"
#include "util/local.h"
#include "util/settings.h"
#include "util/version.h"

/* The counters of the programs that have left. */
static struct qp_counters departed[DEVICE_KIND_COUNT];

static void handle_describe(struct request *request)
{
	json_t *status =
		json_pack("{s:{s:i,s:s}}", "service", "pid", getpid(), "version", ANYVERBS_VERSION);
	int file = memfd_create("anyverbs-status", MFD_CLOEXEC);

	for (int family = 0; status && family < FAMILY_COUNT; family++)
		if (service_families[family] && service_families[family]->describe)
			service_families[family]->describe(status);

	char *text = json_dumps(status, JSON_COMPACT);

	if (text && file >= 0 && pwrite(file, text, strlen(text), 0) == (ssize_t)strlen(text))
		request_reply(request, NULL, 0, file);
	else
		request_refuse(request, ENOMEM, "the service is out of memory or descriptors");
	free(text);
	json_decref(status);
	close_descriptor(&file);
}

static bool has_board(const struct client *client)
{
	return client->status_memory >= 0 && client->greeting.device < DEVICE_KIND_COUNT;
}

/* The boards' descriptors give an order that stays the same while programs come and go. */
static void handle_next_process(struct request *request)
{
	const struct status_process *previous = request->body;
	const struct client *next = NULL;

	list_for_each(struct client, client, &service_clients, link)
		if (has_board(client) && client->status_memory >= previous->cursor &&
		    (!next || client->status_memory < next->status_memory))
			next = client;
	if (!next)
		return;

	struct status_process process = { .cursor = next->status_memory + 1,
					  .pid = client_pid(next),
					  .device = next->greeting.device,
					  .features = next->greeting.features };

	memcpy(process.package, next->greeting.package, sizeof(process.package));
	request_reply(request, &process, sizeof(process), next->status_memory);
}

static void add_totals(struct qp_counters *sum, const struct client *client)
{
	struct board *board = local_memory_map(client->status_memory, sizeof(*board), false);

	if (!board)
		return;

	struct qp_counters totals = board_totals(board);

	counters_add(sum, &totals);
	counters_receive_direct(sum, &totals);
	munmap(board, sizeof(*board));
}

static void handle_counters(struct request *request)
{
	uint32_t device = request->client->greeting.device % DEVICE_KIND_COUNT;
	struct qp_counters sum = departed[device];

	list_for_each(struct client, client, &service_clients, link)
		if (has_board(client) && client->greeting.device == device)
			add_totals(&sum, client);
	request_reply(request, &sum, sizeof(sum), -1);
}

static void handle_faults(struct request *request)
{
	const struct status_faults *change = request->body;
	struct client *found = NULL;

	list_for_each(struct client, client, &service_clients, link) {
		if (!has_board(client) || client_pid(client) != change->pid)
			continue;
		if (found) {
			request_refuse(request, ENOTUNIQ,
				       "programs in several PID namespaces have the ID %d; give "
				       "the one that you mean --fault when it starts",
				       change->pid);
			return;
		}
		found = client;
	}
	if (found)
		client_notify(found, STATUS_FAULTS, change, sizeof(*change), -1);
	else
		request_refuse(request, ESRCH, "process %d does not have the device open",
			       change->pid);
}

static void client_gone(struct client *client)
{
	captures_release(client);
	if (has_board(client))
		add_totals(&departed[client->greeting.device], client);
}

const struct family status_family = {
	.handlers =
		(const struct handler[]){
			{ STATUS_DESCRIBE, 0, handle_describe },
			{ STATUS_NEXT_PROCESS, sizeof(struct status_process), handle_next_process },
			{ STATUS_COUNTERS, 0, handle_counters },
			{ STATUS_CAPTURE, 0, captures_add },
			{ STATUS_FAULTS, sizeof(struct status_faults), handle_faults },
			{ 0 },
		},
	.start = witness_start,
	.client_gone = client_gone,
};
