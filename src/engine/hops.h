/* The cache of next hops. The service fills it, and has it emptied when the kernel's tables change.
 */
#pragma once

#include "control/control.h"
#include "control/host.h"
#include "util/table.h"

struct engine;

struct hops {
	struct control_user user;
	struct table table;
};

/* All of these need the engine lock. */

void hops_init(struct engine *engine);
void hops_forget(struct hops *hops);

/*
 * Finds where the kernel sends packets with this route. Returns 0 or a refusal. A known hop costs
 * no system call. For an unknown one it may wait some seconds, during which the engine is unlocked.
 */
int hops_find(struct engine *engine, const struct route *route, struct next_hop *hop);
