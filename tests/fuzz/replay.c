/* Runs a target's seeds as a test, so that they stay valid and old faults stay fixed. */
#include <stdio.h>

#include "fuzz/fuzz.h"

static unsigned seeds, failures;

void fuzz_take_seed(const uint8_t *bytes, size_t length, unsigned accepted)
{
	unsigned found = fuzz_run_repeatably(bytes, length);

	if (found < accepted) {
		fprintf(stderr, "seed %u: %u things were accepted, not %u\n", seeds, found,
			accepted);
		failures++;
	}
	seeds++;
}

int main(void)
{
	fuzz_isolate();
	fuzz_seeds();
	return !seeds || failures;
}
