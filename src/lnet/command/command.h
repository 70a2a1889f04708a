/* The subcommands of anyverbs-lnet, and what they share. They use only the library's public API. */
#pragma once

#include <anyverbs/lnet.h>
#include <argp.h>

#include "util/compiler.h"

/* Each is called as main() would be, and returns the exit status. */
int command_serve(int argc, char **argv);
int command_ping(int argc, char **argv);
int command_selftest(int argc, char **argv);

/* Prints "anyverbs-lnet: " and the message, and exits with status 1. */
_Noreturn PRINTF(1, 2) void die(const char *message, ...);
/* The same for a transfer that failed, with the likely remedy. */
_Noreturn void die_of_transfer(struct lnet_id peer, int error);

/* A child for a command's argp. Its input is a struct lnet_options. */
extern const struct argp node_parser;
/* Each of these ends the program with a usage error if the text is unfit. K and M are 2^10, 2^20.
 */
uint64_t parse_number(struct argp_state *state, const char *option, const char *text,
		      uint64_t least, uint64_t most);
/* Handles the keys that concern a command's one argument, HOST. */
error_t parse_host(int key, const char *text, struct argp_state *state, struct lnet_id *host);

struct lnet_node *open_node(const struct lnet_options *options);

struct peer_text {
	char text[LNET_NID_TEXT_SIZE + 12];
};

/* As LNet writes it: 12345-10.0.0.1@o2ib, with a U before the PID of a node that does not listen.
 */
struct peer_text peer_format(struct lnet_id peer);
