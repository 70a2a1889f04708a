/*
 * The subcommands of `anyverbs`. Each has a file of its own and a row in the table in main.c. It is
 * called as main() would be, with "anyverbs NAME" in argv[0], and returns the exit status.
 */
#pragma once

#include <argp.h>

#include "util/compiler.h"

int command_run(int argc, char **argv);
int command_env(int argc, char **argv);
int command_devices(int argc, char **argv);
int command_listeners(int argc, char **argv);
int command_path(int argc, char **argv);
int command_subnet(int argc, char **argv);
int command_status(int argc, char **argv);
int command_top(int argc, char **argv);
int command_fault(int argc, char **argv);
int command_doctor(int argc, char **argv);

/* Prints "anyverbs: " and the message, and exits with status 1. */
_Noreturn PRINTF(1, 2) void die(const char *message, ...);
/* asprintf() that dies if there is no memory. */
PRINTF(1, 2) char *text_format(const char *format, ...);

/*
 * A child for a command's argp, with every option in the table of settings. It checks each value
 * and sets its ANYVERBS_* variable, so settings() must not be called before parsing ends.
 */
const struct argp *options_parser(void);
