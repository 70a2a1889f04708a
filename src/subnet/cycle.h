/*
 * Finds credit loops on a torus. A packet holds a buffer of one channel while it waits for the
 * next, so traffic can deadlock only if those dependencies form a cycle. The owner serialises
 * calls.
 */
#pragma once

#include "subnet/torus.h"

struct dependencies;

/* The traffic `flow` holds `channel` while it waits for the channel of the next step. */
struct cycle_step {
	uint32_t channel, flow;
};

/* Returns NULL if there is no memory. */
struct dependencies *dependencies_create(const struct torus *torus);
void dependencies_destroy(struct dependencies *graph);

/* Adds traffic between two nodes of the torus. `flow` is the caller's name for it. */
void dependencies_add(struct dependencies *graph, uint16_t slid, uint16_t dlid, uint8_t sl,
		      uint32_t flow);
/*
 * Once all traffic is added: returns the length of a cycle that shares no channel with those found
 * before, or 0. `*steps` is good until the next call.
 */
size_t dependencies_next_cycle(struct dependencies *graph, const struct cycle_step **steps);
