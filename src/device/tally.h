/* Completion counters. Each tallies some kinds of the work of some QPs, signalled or not. */
#pragma once

#include "device/device.h"

/* The positions of the bits of enum ibv_qp_attach_comp_cntr_op. */
enum tally_kind {
	TALLY_SEND = 0,
	TALLY_RECEIVE = 1,
	TALLY_READ = 2,
	TALLY_WRITE = 4,
	TALLY_KIND_COUNT,
};

enum {
	TALLY_KINDS = 1 << TALLY_SEND | 1 << TALLY_RECEIVE | 1 << TALLY_READ | 1 << TALLY_WRITE
};

enum tally_column {
	TALLY_SUCCESSES,
	TALLY_ERRORS,
};

struct tally {
	struct object object; /* its users are the kinds of work that it is attached to */
	bool counts_bytes;    /* of successes, instead of requests */
	uint64_t values[2];   /* by column */
	struct {
		struct ibv_context *context;
		uint32_t handle;
	} ibv; /* the layout of struct ibv_comp_cntr */
};

struct qp;

int tally_check_device(const struct device *device);
struct tally *tally_create(struct context *context, bool counts_bytes);
/* `kinds` has a bit for each. It stays attached until the QP is destroyed. */
int tally_attach(struct tally *tally, struct qp *qp, uint32_t kinds);
void tally_detach_all(struct qp *qp);

/* For a QP that has tallies. */
COLD void tally_request(const struct qp *qp, unsigned opcode, uint32_t bytes, bool has_failed);
COLD void tally_receive(const struct qp *qp, uint32_t bytes, bool has_failed);
