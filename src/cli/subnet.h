/* What the commands that deal with the subnet share. Each of these dies if it fails. */
#pragma once

#include "control/subnet.h"

/* The running service's subnet. */
struct live_subnet {
	struct control control;
	struct subnet_status status;
	const struct subnet *subnet;
};

/* Returns false if no program is attached. */
bool live_subnet_open(struct live_subnet *live);
void live_subnet_call(struct live_subnet *live, struct control_call *call);

/* Returns memory to free(). */
struct subnet *subnet_load_or_die(const char *name);
/* Sees that --subnet, if given, loads, and makes a file's name absolute. */
void subnet_check_option(void);
/* Prints the wrong SLs and the credit loops. Returns whether there are none. */
bool subnet_check(const struct subnet *subnet, const struct subnet_connection *connections,
		  size_t count);
