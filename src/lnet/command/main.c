#include <ctype.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "lnet/command/command.h"
#include "util/version.h"

EXPORT const char *argp_program_version = "anyverbs-lnet " ANYVERBS_VERSION;

void die(const char *message, ...)
{
	va_list arguments;

	fputs("anyverbs-lnet: ", stderr);
	va_start(arguments, message);
	vfprintf(stderr, message, arguments);
	va_end(arguments);
	fputc('\n', stderr);
	exit(EXIT_FAILURE);
}

static const char *remedy(int error)
{
	switch (error) {
	case ECONNREFUSED:
		return "; start `anyverbs-lnet serve` there, with the same --port";
	case EHOSTUNREACH:
	case ENETUNREACH:
	case ENODEV:
		return "; between hosts, both ends need `anyverbs run --network IFACE`";
	case EPROTO:
		return "; the peer has another NID or speaks another protocol";
	case ECONNRESET:
		return "; the peer has gone";
	case ETIMEDOUT:
		return "; nothing answered within --timeout";
	default:
		return "";
	}
}

void die_of_transfer(struct lnet_id peer, int error)
{
	char nid[LNET_NID_TEXT_SIZE];

	die("%s: %s%s", lnet_nid_format(peer.nid, nid), strerror(error), remedy(error));
}

struct peer_text peer_format(struct lnet_id peer)
{
	char nid[LNET_NID_TEXT_SIZE];
	struct peer_text result;

	snprintf(result.text, sizeof(result.text), "%s%u-%s", peer.pid > INT32_MAX ? "U" : "",
		 peer.pid & INT32_MAX, lnet_nid_format(peer.nid, nid));
	return result;
}

uint64_t parse_number(struct argp_state *state, const char *option, const char *text,
		      uint64_t least, uint64_t most)
{
	char *end;
	uint64_t value = strtoull(text, &end, 10);
	int unit = toupper((unsigned char)*end);
	unsigned shift = unit == 'K' ? 10 : unit == 'M' ? 20 : 0;

	if (!isdigit((unsigned char)*text) || end[shift ? 1 : 0] || value > most >> shift ||
	    value << shift < least)
		argp_error(state, "--%s is \"%s\"; use a whole number from %" PRIu64 " to %" PRIu64,
			   option, text, least, most);
	return value << shift;
}

static lnet_nid_t parse_nid(struct argp_state *state, const char *text)
{
	lnet_nid_t nid = 0;
	int error = lnet_nid_parse(text, &nid);

	if (error == EINVAL)
		argp_error(state, "\"%s\" is not HOST, HOST@o2ib or HOST@o2ibN", text);
	else if (error)
		die("\"%s\" has no IPv4 address", text);
	return nid;
}

error_t parse_host(int key, const char *text, struct argp_state *state, struct lnet_id *host)
{
	if (key == ARGP_KEY_NO_ARGS)
		argp_error(state, "name the host on which `anyverbs-lnet serve` runs");
	if (key != ARGP_KEY_ARG || state->arg_num)
		return ARGP_ERR_UNKNOWN;
	*host = (struct lnet_id){ parse_nid(state, text), LNET_PID_LUSTRE };
	return 0;
}

enum {
	KEY_NID = 0x200,
	KEY_PORT,
	KEY_DEPTH,
	KEY_TIMEOUT
};

static error_t parse_node_option(int key, char *text, struct argp_state *state)
{
	struct lnet_options *options = state->input;

	switch (key) {
	case KEY_NID:
		options->nid = parse_nid(state, text);
		return 0;
	case KEY_PORT:
		options->port = parse_number(state, "port", text, 1, UINT16_MAX);
		return 0;
	case KEY_DEPTH:
		options->queue_depth = parse_number(state, "depth", text, 2, UINT8_MAX);
		return 0;
	case KEY_TIMEOUT:
		options->timeout_ms = 1000 * parse_number(state, "timeout", text, 1, 86400);
		options->transaction_timeout_ms = options->timeout_ms;
		return 0;
	default:
		return ARGP_ERR_UNKNOWN;
	}
}

static const struct argp_option node_options[] = {
	{ "nid", KEY_NID, "NID", 0, "This end's NID (default: any address of this host)", 0 },
	{ "port", KEY_PORT, "N", 0, "The service's port (default: 987, or 10987 without root)", 0 },
	{ "depth", KEY_DEPTH, "N", 0, "Messages in flight each way (8; serve admits up to 255)",
	  0 },
	{ "timeout", KEY_TIMEOUT, "SECONDS", 0, "How long to wait for the peer (50)", 0 },
	{ 0 },
};

const struct argp node_parser = { .options = node_options, .parser = parse_node_option };

struct lnet_node *open_node(const struct lnet_options *options)
{
	struct lnet_node *node = lnet_open(options);

	if (node)
		return node;
	if (errno == EADDRINUSE)
		die("another server has the port; stop it, or choose another with --port");
	if (errno == EACCES && options->listen)
		die("only root may listen on a port below 1024; choose another with --port");
	if (errno == EADDRNOTAVAIL)
		die("--nid is not an address of this host");
	die("no RDMA device with a connection manager: %s; `anyverbs run --verbose` says why",
	    strerror(errno));
}

static const struct {
	const char *name;
	int (*run)(int argc, char **argv);
} commands[] = {
	{ "serve", command_serve },
	{ "ping", command_ping },
	{ "selftest", command_selftest },
};

static error_t run_command(int key, char *text, struct argp_state *state)
{
	char name[32];

	if (key == ARGP_KEY_NO_ARGS)
		argp_usage(state);
	if (key != ARGP_KEY_ARG)
		return ARGP_ERR_UNKNOWN;
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
		if (strcmp(text, commands[i].name) != 0)
			continue;
		snprintf(name, sizeof(name), "anyverbs-lnet %s", commands[i].name);
		state->argv[state->next - 1] = name;
		exit(commands[i].run(state->argc - state->next + 1, state->argv + state->next - 1));
	}
	argp_error(state, "\"%s\" is not serve, ping or selftest", text);
	return EINVAL;
}

int main(int argc, char **argv)
{
	static const struct argp parser = {
		.parser = run_command,
		.args_doc = "serve [--once]\nping HOST\nselftest HOST [OPTION...]",
		.doc = "Lustre's LNet over RDMA, in user space. Each command has its own --help.",
	};

	setlinebuf(stdout);
	return argp_parse(&parser, argc, argv, ARGP_IN_ORDER, NULL, NULL);
}
