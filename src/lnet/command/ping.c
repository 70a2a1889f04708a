/* anyverbs-lnet ping: asks a node for its NIDs, as `lctl ping` does. */
#include <byteswap.h>
#include <stdlib.h>
#include <string.h>

#include "lnet/command/command.h"
#include "util/clock.h"

#define MAX_INTERFACES 200

struct arguments {
	struct lnet_options node;
	struct lnet_id host;
	uint64_t count;
};

union reply {
	struct lnet_ping_info info;
	uint8_t bytes[offsetof(struct lnet_ping_info, interfaces) +
		      MAX_INTERFACES * sizeof(((struct lnet_ping_info *)NULL)->interfaces[0])];
};

static error_t parse_option(int key, char *text, struct argp_state *state)
{
	struct arguments *arguments = state->input;

	if (key == ARGP_KEY_INIT)
		state->child_inputs[0] = &arguments->node;
	else if (key == 'n')
		arguments->count = parse_number(state, "count", text, 1, UINT32_MAX);
	else
		return parse_host(key, text, state, &arguments->host);
	return 0;
}

static void print_reply(const union reply *reply, const struct lnet_event *event, uint64_t time)
{
	const size_t first = offsetof(struct lnet_ping_info, interfaces);
	const size_t stride = sizeof(reply->info.interfaces[0]);
	bool swap = reply->info.magic == bswap_32(LNET_PING_MAGIC);
	uint32_t pid = swap ? bswap_32(reply->info.pid) : reply->info.pid;
	uint32_t count = swap ? bswap_32(reply->info.count) : reply->info.count;

	if (event->length < first || (reply->info.magic != LNET_PING_MAGIC && !swap))
		die("the reply from %s is not ping information", peer_format(event->peer).text);
	printf("reply in %.1f us:", (double)time / MICROSECOND);
	for (size_t i = 0; i < min_u64(count, (event->length - first) / stride); i++) {
		lnet_nid_t nid;

		memcpy(&nid, reply->bytes + first + i * stride, sizeof(nid));
		printf(" %s",
		       peer_format((struct lnet_id){ swap ? bswap_64(nid) : nid, pid }).text);
	}
	putchar('\n');
}

int command_ping(int argc, char **argv)
{
	static const struct argp_option options[] = {
		{ "count", 'n', "N", 0, "Pings to send; the first also connects (1)", 0 },
		{ 0 },
	};
	static const struct argp_child children[] = { { .argp = &node_parser }, { 0 } };
	static const struct argp parser = { .options = options,
					    .parser = parse_option,
					    .args_doc = "HOST",
					    .doc = "Ask a node for its NIDs, and time the reply.",
					    .children = children };
	struct arguments arguments = { .count = 1 };
	struct lnet_request request = { .portal = LNET_PING_PORTAL,
					.match_bits = LNET_PING_MATCH_BITS,
					.length = sizeof(union reply) };
	union reply reply = { 0 };
	struct lnet_node *node;

	argp_parse(&parser, argc, argv, 0, NULL, &arguments);
	node = open_node(&arguments.node);
	request.target = arguments.host;
	request.buffer = lnet_buffer_create(node, &(struct iovec){ &reply, sizeof(reply) }, 1);
	for (uint64_t i = 0; i < arguments.count; i++) {
		uint64_t start = clock_now();
		struct lnet_event event;

		if (!request.buffer || lnet_get(node, &request))
			die_of_transfer(request.target, errno);
		while (!lnet_poll(node, &event, 1, -1))
			;
		if (event.status)
			die_of_transfer(request.target, event.status);
		print_reply(&reply, &event, clock_now() - start);
	}
	lnet_close(node);
	return EXIT_SUCCESS;
}
