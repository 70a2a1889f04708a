/*
 * A torus of up to three dimensions, with a switch and a node at each point. Nodes are numbered by
 * LID from 1, with the first coordinate changing fastest. Everything here is pure.
 *
 * A route corrects one dimension at a time, the shorter way round. Each ring has a dateline, on the
 * link from its last switch to its first. Bit d of a path's SL says that it crosses the dateline of
 * dimension d, and that bit picks its lane on each link of the dimension. No path on lane 0 uses
 * the dateline's link, and none on lane 1 reaches the far side of the ring, so neither lane can
 * close a cycle.
 */
#pragma once

#include "util/compiler.h"

enum {
	TORUS_DIMENSIONS = 3,
	/* The channels that leave one switch: two directions in each dimension, on two lanes. */
	TORUS_EXITS = TORUS_DIMENSIONS * 2 * 2,
};

struct torus {
	uint16_t radix[TORUS_DIMENSIONS]; /* 1 for a dimension that is not used */
};

/* One lane of a link, one way. Its number is (from - 1) * TORUS_EXITS + an exit of that switch. */
struct torus_channel {
	uint16_t from, to; /* the LIDs of the nodes at its two switches */
	uint8_t lane;
};

/* A packet on its way. */
struct torus_walk {
	const struct torus *torus;
	uint32_t at, goal; /* LIDs less 1 */
	uint32_t dimension, stride;
	uint8_t sl;
};

uint64_t torus_size(const struct torus *torus);
bool torus_has(const struct torus *torus, uint32_t lid);
/* The same in both directions. */
uint8_t torus_sl(const struct torus *torus, uint16_t slid, uint16_t dlid);

struct torus_walk torus_walk(const struct torus *torus, uint16_t slid, uint16_t dlid, uint8_t sl);
/* Takes one hop and gives its channel's number, or returns false on arrival. */
bool torus_step(struct torus_walk *walk, uint32_t *channel);
struct torus_channel torus_channel(const struct torus *torus, uint32_t number);
