/*
 * Getting ports from the service. A program that keeps connecting is given several at a time, which
 * saves each connection a round trip.
 */
#pragma once

#include "control/cm.h"

/* Ports for the wildcard address that no id has yet. Zeroed memory holds none. */
struct spare_ports {
	struct cm_binding wanted; /* what they are all good for */
	struct cm_binding granted[CM_MAX_BINDINGS];
	unsigned count, taken; /* how many are left, and how many have been used */
};

/* Returns 0 or a refusal. */
int ports_take(const struct cm_binding *wanted, struct cm_binding *granted);
void ports_restate(void);
