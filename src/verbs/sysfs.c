#include "verbs/sysfs.h"

#include <endian.h>
#include <inttypes.h>
#include <net/if.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#include "control/control.h"
#include "control/status.h"
#include "engine/subnet.h"
#include "util/board.h"
#include "util/explain.h"
#include "util/host.h"
#include "util/names.h"
#include "util/version.h"

static PRINTF(2, 3) int line(const struct sysfs_query *query, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vfprintf(query->out, format, arguments);
	va_end(arguments);
	fputc('\n', query->out);
	return 0;
}

/* Prints GUIDs and GIDs: groups of two bytes with colons between. */
static int groups(const struct sysfs_query *query, const void *value, size_t size)
{
	const uint8_t *bytes = value;

	for (size_t i = 0; i < size; i += 2)
		fprintf(query->out, "%02x%02x%c", bytes[i], bytes[i + 1],
			i + 2 < size ? ':' : '\n');
	return 0;
}

static int print_name(const struct sysfs_query *query)
{
	return line(query, "%s", query->model.name);
}

static int print_description(const struct sysfs_query *query)
{
	char host[64 + 1] = "";

	gethostname(host, sizeof(host) - 1);
	return line(query, "%s %s", host, query->model.name);
}

static int print_node_type(const struct sysfs_query *query)
{
	return line(query, query->model.node_type == IBV_NODE_CA ? "1: CA" : "7: unspecified");
}

static int print_guid(const struct sysfs_query *query)
{
	return groups(query, &query->port.guid, sizeof(query->port.guid));
}

static int print_firmware(const struct sysfs_query *query)
{
	return line(query, "%s", query->model.attr.orig_attr.fw_ver);
}

static int print_hardware_version(const struct sysfs_query *query)
{
	return line(query, "0x%x", query->model.attr.orig_attr.hw_ver);
}

static int print_vendor(const struct sysfs_query *query)
{
	return line(query, "0x%04x", query->model.attr.orig_attr.vendor_id & UINT16_MAX);
}

static int print_part(const struct sysfs_query *query)
{
	return line(query, "0x%04x", query->model.attr.orig_attr.vendor_part_id);
}

static int print_state(const struct sysfs_query *query)
{
	static const char *const names[] = { "NOP", "DOWN", "INIT", "ARMED", "ACTIVE" };

	return line(query, "%d: %s", query->port.attr.state,
		    name_in(names, query->port.attr.state));
}

static int print_physical_state(const struct sysfs_query *query)
{
	static const char *const names[] = { [2] = "Polling", [3] = "Disabled", [5] = "LinkUp" };
	uint8_t state = query->port.attr.phys_state;

	return line(query, "%u: %s", state, name_in(names, state));
}

static int print_link_layer(const struct sysfs_query *query)
{
	static const char *const names[] = {
		[IBV_LINK_LAYER_UNSPECIFIED] = "Unknown",
		[IBV_LINK_LAYER_INFINIBAND] = "InfiniBand",
		[IBV_LINK_LAYER_ETHERNET] = "Ethernet",
	};

	return line(query, "%s", name_in(names, query->port.attr.link_layer));
}

static int print_rate(const struct sysfs_query *query)
{
	struct port_rate rate = port_rate(&query->port);

	if (!rate.lanes)
		return EINVAL;
	return line(query, "%d%s Gb/sec (%dX %s)", rate.tenths / 10, rate.tenths % 10 ? ".5" : "",
		    rate.lanes, rate.name);
}

static int print_lid(const struct sysfs_query *query)
{
	return line(query, "0x%x", query->port.attr.lid);
}

static int print_lid_mask_count(const struct sysfs_query *query)
{
	return line(query, "%u", query->port.attr.lmc);
}

static int print_manager_lid(const struct sysfs_query *query)
{
	return line(query, "0x%x", query->port.attr.sm_lid);
}

static int print_manager_sl(const struct sysfs_query *query)
{
	return line(query, "%u", query->port.attr.sm_sl);
}

static int print_capabilities(const struct sysfs_query *query)
{
	return line(query, "0x%08x", query->port.attr.port_cap_flags);
}

static int print_pkey(const struct sysfs_query *query)
{
	return line(query, "0x%04x", query->model.pkeys[query->index]);
}

static int print_gid(const struct sysfs_query *query)
{
	return groups(query, &query->port.gids[query->index].gid, sizeof(union ibv_gid));
}

/* As in the kernel, an empty slot has a GID of zeroes, but no attributes. */
static int print_gid_type(const struct sysfs_query *query)
{
	if (query->index >= query->port.gid_count)
		return EINVAL;
	return line(query, port_is_ethernet(&query->port) ? "RoCE v2" : "IB/RoCE v1");
}

static int print_gid_interface(const struct sysfs_query *query)
{
	char name[IF_NAMESIZE];

	if (!if_indextoname(query->port.gids[query->index].interface, name))
		return EINVAL;
	return line(query, "%s", name);
}

/* Whatever the kind, the device reaches other hosts as a RoCE port's first GID does. */
static int print_main_interface(struct sysfs_query *query)
{
	int error;

	model_init(&query->model, DEVICE_ROCE);
	error = port_init(&query->port, &query->model);
	return error ? error : print_gid_interface(query);
}

/* Runs `ask` on a connection of its own, unless the service is not up. */
static void visit_service(void (*ask)(struct control *service, void *answer), void *answer)
{
	struct control_options options = { .epoll = -1,
					   .status_memory = -1,
					   .only_if_running = true };
	struct control service = { 0 };

	call_begin(NULL);
	if (control_open(&service, &options) == 0)
		ask(&service, answer);
	control_close(&service);
	call_end(0);
}

/* The totals of this user's programs on the device. */
static void ask_counters(struct control *service, void *counters)
{
	control_ask(service, STATUS_COUNTERS, NULL, 0, counters, sizeof(struct qp_counters));
}

static uint64_t fetch_counter(const char *name)
{
	struct qp_counters counters = { 0 };
	const struct counter *counter = counter_table;

	visit_service(ask_counters, &counters);
	while (strcmp(counter->name, name) != 0)
		counter++;
	return counter_read(counter, &counters);
}

static int print_counter(const struct sysfs_query *query)
{
	return line(query, "%" PRIu64, fetch_counter(query->file->text));
}

/* InfiniBand counts data in words of four bytes. */
static int print_words(const struct sysfs_query *query)
{
	return line(query, "%" PRIu64, fetch_counter(query->file->text) / 4);
}

static int print_features(const struct sysfs_query *query)
{
	return line(query, "%#" PRIx64, CONTROL_FEATURES);
}

static int print_os(const struct sysfs_query *query)
{
	return line(query, "%s", host_info().os);
}

static int print_kernel(const struct sysfs_query *query)
{
	return line(query, "%s", host_info().kernel);
}

static int print_from_service(const struct sysfs_query *query,
			      void (*tell)(struct control *service, void *out))
{
	long start = ftell(query->out);

	visit_service(tell, query->out);
	return ftell(query->out) == start ? line(query, "none") : 0;
}

static void tell_service_pid(struct control *service, void *out)
{
	fprintf(out, "%d\n", service->service.pid);
}

static int print_service_pid(const struct sysfs_query *query)
{
	return print_from_service(query, tell_service_pid);
}

static void tell_service_version(struct control *service, void *out)
{
	fprintf(out, "%.*s\n", CONTROL_PACKAGE_BYTES, service->service.package);
}

static int print_service_version(const struct sysfs_query *query)
{
	return print_from_service(query, tell_service_version);
}

static void tell_processes(struct control *service, void *out)
{
	struct status_process previous = { 0 }, next;

	while (!control_ask(service, STATUS_NEXT_PROCESS, &previous, sizeof(previous), &next,
			    sizeof(next)) &&
	       next.cursor) {
		fprintf(out, "%d %.*s %#" PRIx64 "\n", next.pid, CONTROL_PACKAGE_BYTES,
			next.package, next.features);
		previous = next;
	}
}

static int print_processes(const struct sysfs_query *query)
{
	return print_from_service(query, tell_processes);
}

const struct sysfs_file sysfs_files[] = {
	{ SYSFS_CLASS "_verbs/abi_version", .text = "6" },
	{ SYSFS_CLASS "_verbs/uverbs0/abi_version", .text = "1" },
	{ SYSFS_DEVICE_NAME, .print = print_name },

	{ "board_id", .text = "anyverbs" },
	{ "fw_ver", .print = print_firmware },
	{ "hca_type", .text = "anyverbs" },
	{ "host_info/features", .print = print_features },
	{ "host_info/kernel", .print = print_kernel },
	{ "host_info/os", .print = print_os },
	{ "host_info/processes", .print = print_processes },
	{ "host_info/service_pid", .print = print_service_pid },
	{ "host_info/service_version", .print = print_service_version },
	{ "host_info/userspace_version", .text = ANYVERBS_VERSION },
	{ "hw_rev", .print = print_hardware_version },
	{ "node_desc", .print = print_description },
	{ "node_guid", .print = print_guid },
	{ "node_type", .print = print_node_type },
	{ "sys_image_guid", .print = print_guid },

	{ ".pci/anyverbs/version", .text = ANYVERBS_VERSION }, /* in the driver's folder */
	{ SYSFS_HARDWARE "/device", .print = print_part },
	{ SYSFS_HARDWARE "/numa_node", .text = "-1" },
	{ SYSFS_HARDWARE "/vendor", .print = print_vendor },

	{ "ports/1/cap_mask", .print = print_capabilities },
	{ "ports/1/counters/port_rcv_data", .print = print_words, .text = "received_bytes" },
	{ "ports/1/counters/port_rcv_packets", .print = print_counter, .text = "received_packets" },
	{ "ports/1/counters/port_xmit_data", .print = print_words, .text = "sent_bytes" },
	{ "ports/1/counters/port_xmit_packets", .print = print_counter, .text = "sent_packets" },
	{ "ports/1/gid_attrs/ndevs", .print = print_gid_interface, .numbering = SYSFS_EACH_GID },
	{ "ports/1/gid_attrs/types", .print = print_gid_type, .numbering = SYSFS_EACH_GID },
	{ "ports/1/gids", .print = print_gid, .numbering = SYSFS_EACH_GID },
	{ "ports/1/hw_counters/completion_errors", .print = print_counter, .text = "errors" },
	{ "ports/1/hw_counters/dropped_requests", .print = print_counter, .text = "dropped" },
	{ "ports/1/hw_counters/duplicate_request", .print = print_counter, .text = "duplicates" },
	{ "ports/1/hw_counters/naks_sent", .print = print_counter, .text = "naks_sent" },
	{ "ports/1/hw_counters/rcvd_rnr_err", .print = print_counter, .text = "rnr_waits" },
	{ "ports/1/hw_counters/retries", .print = print_counter, .text = "retries" },
	{ "ports/1/lid", .print = print_lid },
	{ "ports/1/lid_mask_count", .print = print_lid_mask_count },
	{ "ports/1/link_layer", .print = print_link_layer },
	{ "ports/1/phys_state", .print = print_physical_state },
	{ "ports/1/pkeys", .print = print_pkey, .numbering = SYSFS_EACH_PKEY },
	{ "ports/1/rate", .print = print_rate },
	{ "ports/1/sm_lid", .print = print_manager_lid },
	{ "ports/1/sm_sl", .print = print_manager_sl },
	{ "ports/1/state", .print = print_state },
	{ 0 },
};

uint32_t sysfs_file_count(const struct sysfs_file *file, const struct model *model)
{
	switch (file->numbering) {
	case SYSFS_EACH_GID:
		return min_u64(model->port.gid_tbl_len, PORT_MAX_GIDS);
	case SYSFS_EACH_PKEY:
		return min_u64(model->port.pkey_tbl_len, DEVICE_MAX_PKEYS);
	default:
		return 1;
	}
}

/* Sets the query's file and index. */
static bool find_file(struct sysfs_query *query, const char *path)
{
	const char *number = strrchr(path, '/');

	for (query->file = sysfs_files; query->file->path; query->file++) {
		const struct sysfs_file *file = query->file;

		if (file->numbering == SYSFS_SINGLE) {
			if (strcmp(path, file->path) == 0)
				return true;
		} else if (number == path + strlen(file->path) &&
			   strncmp(path, file->path, strlen(file->path)) == 0) {
			query->index = strtoul(number + 1, NULL, 10);
			return query->index < sysfs_file_count(file, &query->model);
		}
	}
	return false;
}

int anyverbs_sysfs_print(const char *path, FILE *out)
{
	struct sysfs_query query = { .out = out };
	char folder[64];
	int length, error;

	if (strcmp(path, SYSFS_INTERFACE) == 0)
		return print_main_interface(&query);
	model_init(&query.model, settings()->device);
	error = engine_foresee_port(&query.port, &query.model);
	if (error)
		return error;
	query.port.attr = port_report(&query.port);

	length = snprintf(folder, sizeof(folder), SYSFS_CLASS "/%s/", query.model.name);
	if (!find_file(&query, strncmp(path, folder, length) == 0 ? path + length : path))
		return ENOENT;
	return query.file->print ? query.file->print(&query) : line(&query, "%s", query.file->text);
}
