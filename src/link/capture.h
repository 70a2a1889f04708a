/*
 * A pcap file to which any number of processes append. Each burst is one write(), straight from the
 * process that has it, so a crash loses nothing. The owner serialises calls.
 */
#pragma once

#include "wire/burst.h"
#include "wire/icrc.h"

struct capture {
	int file;
	uint64_t identity; /* the same in every process that has this file, and never 0 */
	bool is_infiniband;
	bool has_failed;
	struct icrc_flow flow;
	uint8_t records[2 * BURST_MAX_BYTES];
};

/* Takes over `file`, which came from capture_file_open(). Returns NULL without memory. */
struct capture *capture_create(int file, bool is_infiniband);
/* Harmless on NULL. */
void capture_destroy(struct capture *capture);

/* The burst may be anything that a peer sent. */
void capture_burst(struct capture *capture, const struct route *route, const struct burst *burst,
		   const void *payload, bool has_bad_icrc);
