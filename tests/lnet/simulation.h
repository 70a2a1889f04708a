/*
 * The fabric of lnet/core/fabric.h on a virtual clock. Everything on a channel happens in order,
 * but after a seeded delay. Whatever a card would punish fails the test: a message for which the
 * peer has no receive, a write through a key that is not in force, a sink that is never revoked.
 */
#pragma once

#include "lnet/core/fabric.h"
#include "lnet/station.h"

struct world {
	uint64_t now;
	uint64_t tick; /* passes with each poll */
	uint64_t random;

	bool is_cut;           /* nothing crosses the network, and nobody is told */
	bool forgives;         /* a breach fails the connection, as on a card, and not the test */
	uint16_t least_port;   /* listening below it fails with EACCES */
	uint32_t unmappable;   /* mapping this many bytes fails with ENOMEM */
	uint32_t slow_address; /* whose search for a route never ends */
	void (*tamper)(struct message *message);        /* may change each message and greeting */
	void (*spoil)(uint8_t *bytes, uint32_t length); /* likewise, once it is encoded */
	double damage; /* the chance that a message has a byte of its headers spoiled */

	uint32_t messages[UINT8_MAX + 1];      /* sent so far, by type */
	uint32_t rejects[REJECT_REASON_COUNT]; /* likewise */
	uint32_t channels, mappings;           /* that exist */
	struct limits agreed;                  /* in the latest CONNACK */
};

extern struct world world;

/* Ends the stations, checks that they left nothing behind, and starts afresh. */
void world_reset(uint64_t seed);
/* Closes the station without a word to its peers. */
void world_crash(struct station *station);
void world_run(uint64_t duration);
