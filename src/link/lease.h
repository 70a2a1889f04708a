/*
 * This process's QP numbers. It leases a block of them by listening on the socket named for that
 * block, so the kernel keeps leases unique and ends them with the process.
 */
#pragma once

#include "link/rings.h"

struct lease {
	struct watch listener;
	struct leases *leases;
};

struct leases {
	struct rings *rings;
	uint32_t numbers; /* every QP number is below this */
	uint32_t most;    /* that can be in use at once */
	/* The free numbers, in a random order at first, and then oldest first. */
	uint32_t *free;
	uint32_t head, count, size;
	uint64_t resume_at; /* when to call leases_resume(), or NEVER */
	struct lease blocks[BOARD_BLOCKS];
};

void leases_init(struct leases *leases, struct rings *rings, uint32_t numbers, uint32_t most);
void leases_finish(struct leases *leases);
/* In a forked child: closes the descriptors. */
void leases_drop(struct leases *leases);

/* Listens again where a lack of descriptors has stopped it. */
void leases_resume(struct leases *leases, uint64_t now);

/* The number for the next QP, or 0 after a refusal. leases_take() then uses it up. */
uint32_t leases_offer(struct leases *leases);
void leases_take(struct leases *leases);
void leases_give_back(struct leases *leases, uint32_t number);
