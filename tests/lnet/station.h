/* Nodes for tests, through the public API alone. They run on the device or on the simulation. */
#pragma once

#include <anyverbs/lnet.h>

#include "support/unit.h"
#include "util/compiler.h"

#define LOW_NID "10.77.0.1@o2ib"
#define HIGH_NID "127.0.0.1@o2ib"

enum {
	TEST_PORTAL = 7,
	UNTOUCHED = 0xee
};

struct station {
	struct lnet_node *node; /* NULL once closed */
	struct lnet_id id;      /* of a listener */
	bool is_frozen;         /* it does not poll */
	struct lnet_event *events;
	size_t taken, count;
};

/* Closes every station, and frees every block. */
int stations_teardown(void **state);

struct station *station_open(const char *nid, struct lnet_options options);
#define LISTENER(nid, ...) station_open(nid, (struct lnet_options){ .listen = true, __VA_ARGS__ })
#define CLIENT(nid, ...) station_open(nid, (struct lnet_options){ .listen = false, __VA_ARGS__ })
void station_close(struct station *station);

/* Lets every station poll once, and keeps their events. */
void stations_step(void);
/* Steps until the station has an event. */
struct lnet_event next_event(struct station *station);
struct lnet_event expect_end(struct station *station, enum lnet_event_type type, int status);

/* A buffer whose fragments lie in reverse order, with gaps that hold UNTOUCHED. */
struct block {
	struct lnet_buffer *buffer;
	uint32_t length, piece, pieces;
	uint8_t *memory;
	struct block *next;
};

/* Holds the pattern of `seed`. */
struct block *block_create(struct station *station, uint32_t length, uint32_t fragments,
			   unsigned seed);
/* Offers it for PUT and GET on TEST_PORTAL. */
struct block *block_attach(struct block *block, uint64_t match_bits, uint32_t more_options);
/* Whether the bytes from `offset` are those that a block made with `seed` has at `origin`. */
bool block_holds(const struct block *block, uint32_t offset, uint32_t length, unsigned seed,
		 uint32_t origin);
bool block_gaps_are_untouched(const struct block *block);

/* For the whole block, with an ACK, and with the block as its context. */
struct lnet_request request_for(struct block *block, const struct station *target,
				uint64_t match_bits);

/* Both PUT and GET `count` times each, all at once and of mixed sizes. All must end well, once. */
void flood_each_other(struct station *a, struct station *b, uint32_t count, uint64_t seed);
