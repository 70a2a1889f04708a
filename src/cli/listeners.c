/* anyverbs listeners. The connection manager's ports are not the kernel's, so ss does not show
 * them. */
#include <rdma/rdma_cma.h>
#include <stdlib.h>

#include "cli/command.h"
#include "control/cm.h"
#include "control/control.h"
#include "util/explain.h"
#include "util/settings.h"

static const char *space_name(unsigned space)
{
	switch (space) {
	case RDMA_PS_TCP:
		return "tcp";
	case RDMA_PS_UDP:
		return "udp";
	case RDMA_PS_IPOIB:
		return "ipoib";
	default:
		return "ib";
	}
}

static void print(const struct cm_listener *listener)
{
	const struct cm_binding *binding = &listener->binding;
	bool is_any_ipv4 = binding->family == AF_INET && gid_is_zero(&binding->address);

	printf("%-5s %5u %-6s %8d %s\n", space_name(binding->space), binding->port,
	       device_kind_names[listener->device], listener->pid,
	       is_any_ipv4 ? "0.0.0.0" : gid_format(&binding->address).text);
}

static error_t parse(int key, char *argument, struct argp_state *state)
{
	char *end;

	if (key != ARGP_KEY_ARG || state->arg_num)
		return ARGP_ERR_UNKNOWN;

	unsigned long port = strtoul(argument, &end, 10);

	if (*end || port < 1 || port > UINT16_MAX)
		argp_error(state, "PORT is \"%s\", but must be from 1 to 65535", argument);
	((struct cm_list *)state->input)->port = port;
	return 0;
}

int command_listeners(int argc, char **argv)
{
	static const struct argp parser = {
		.parser = parse,
		.args_doc = "[PORT]",
		.doc = "List the programs that listen through librdmacm on this host. With PORT, "
		       "list "
		       "only those on it, and fail if there are none: a script can wait for that.",
	};
	static struct cm_listener listeners[CM_MAX_LISTENERS];
	static struct control control;
	struct cm_list request = { 0 };
	struct control_call call = { .type = CM_LIST,
				     .request = &request,
				     .request_length = sizeof(request),
				     .reply = listeners,
				     .reply_room = sizeof(listeners) };

	argp_parse(&parser, argc, argv, 0, NULL, &request);

	int error = control_open(&control, &(struct control_options){ .epoll = -1,
								      .status_memory = -1,
								      .only_if_running = true });

	for (size_t count = CM_MAX_LISTENERS; !error && count == CM_MAX_LISTENERS;
	     request.skip += count) {
		error = control_call(&control, &call);
		count = error ? 0 : call.reply_length / sizeof(*listeners);
		if (count && !request.skip)
			puts("SPACE  PORT DEVICE      PID ADDRESS");
		for (size_t i = 0; i < count; i++)
			print(&listeners[i]);
	}
	if (error && error != ECONNREFUSED)
		die("%s", explain_last_refusal());
	return request.port && !request.skip ? EXIT_FAILURE : EXIT_SUCCESS;
}
