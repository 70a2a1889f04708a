/* The service's notices about the subnet, to an ib device. */
#include <stdlib.h>

#include "control/subnet.h"
#include "fuzz/engine_notices.h"

unsigned fuzz_run(const uint8_t *bytes, size_t length)
{
	setenv("ANYVERBS_DEVICE", "ib", true);
	return engine_notices_run(FAMILY_SUBNET, bytes, length);
}

void fuzz_seeds(void)
{
	const uint8_t changed = (uint8_t)SUBNET_CHANGED;

	SEED_STEP(changed, MEMORY, (struct subnet_place){ .lid = 2, .generation = 1 });
	SEED_STEP(changed, MEMORY, (struct subnet_place){ .lid = 0, .generation = 2 });
	SEED_STEP(changed, NO_DESCRIPTOR, (struct subnet_place){ .lid = 3, .generation = 3 });
	seed_step(changed, MEMORY, "", 1);
	SEED_STEP(changed, MEMORY, (struct subnet_place){ .lid = 1, .generation = 4 });
	seed_end(2);
}
