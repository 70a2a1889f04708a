/* For tests of what holds whether or not a WRITE goes directly to the memory of its target. */
#pragma once

#include <sys/prctl.h>

#include "support/fixture.h"

/* A test with this as its state has a peer that cannot be written to directly. */
static bool by_ring = true;

static inline void choose_path(void *state)
{
	assert_int_equal(prctl(PR_SET_DUMPABLE, state != &by_ring), 0);
}

/* One timeout of a millisecond fails the QP. */
static inline struct side *haste(struct side *side)
{
	side->attr.timeout = 8;
	side->attr.retry_cnt = 0;
	return side;
}

static inline void succeed(struct side *side, enum ibv_wr_opcode opcode, size_t offset,
			   uint32_t length)
{
	post(side, opcode, offset, length);
	expect_completion(side, IBV_WC_SUCCESS);
}

#define ON_BOTH_PATHS(name)                                                                        \
	DEVICE_TEST(name),                                                                         \
	{                                                                                          \
#name "_by_ring", name, NULL, fixture_teardown, &by_ring                           \
	}
