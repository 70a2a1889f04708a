/* libFuzzer's entry points. The seeds go into the folder that $FUZZ_CORPUS names, if any. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "fuzz/fuzz.h"

int start(int *count, char ***arguments) __asm__("LLVMFuzzerInitialize");
int run(const uint8_t *bytes, size_t length) __asm__("LLVMFuzzerTestOneInput");

void fuzz_take_seed(const uint8_t *bytes, size_t length, UNUSED unsigned accepted)
{
	static unsigned count;
	char name[PATH_MAX];

	snprintf(name, sizeof(name), "%s/seed-%03u", getenv("FUZZ_CORPUS"), count++);

	FILE *file = fopen(name, "we");

	require(file && fwrite(bytes, 1, length, file) == length && fclose(file) == 0);
}

int start(UNUSED int *count, UNUSED char ***arguments)
{
	if (getenv("FUZZ_CORPUS"))
		fuzz_seeds();
	fuzz_isolate();
	return 0;
}

int run(const uint8_t *bytes, size_t length)
{
	fuzz_run_repeatably(bytes, length);
	return 0;
}
