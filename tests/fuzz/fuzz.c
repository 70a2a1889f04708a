#include "fuzz/fuzz.h"

#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "util/random.h"

enum {
	STEP_HEADER_BYTES = offsetof(struct step, length) + sizeof(uint16_t),
	MAX_STEPS = 256,
	MAX_SEED_BYTES = 1 << 16,
};

static uint8_t seed[MAX_SEED_BYTES];
static size_t seed_length;
static uint64_t random_state;

void fuzz_fail(const char *file, int line, const char *promise)
{
	fprintf(stderr, "%s:%d: broken: %s\n", file, line, promise);
	abort();
}

/* An input may name any address, so no target runs where one could lead somewhere. */
void fuzz_isolate(void)
{
	struct ifreq loopback = { .ifr_name = "lo", .ifr_flags = IFF_UP };

	require(unshare(CLONE_NEWNET) == 0 || unshare(CLONE_NEWUSER | CLONE_NEWNET) == 0);

	int control = socket(AF_INET, SOCK_DGRAM, 0);

	require(ioctl(control, SIOCSIFFLAGS, &loopback) == 0);
	close(control);
	setenv("CMOCKA_TEST_ABORT", "1", true);
}

/* Takes the place of util/random.c's, through the linker, which wants it exported. */
__attribute__((visibility("default"))) ssize_t
repeatable_getrandom(void *bytes, size_t length, unsigned flags) __asm__("__wrap_getrandom");

ssize_t repeatable_getrandom(void *bytes, size_t length, UNUSED unsigned flags)
{
	uint64_t number = random_next(&random_state);

	length = min_u64(length, sizeof(number));
	memcpy(bytes, &number, length);
	return (ssize_t)length;
}

unsigned fuzz_run_repeatably(const uint8_t *bytes, size_t length)
{
	random_state = 0;
	return fuzz_run(bytes, length);
}

void steps_run(const uint8_t *bytes, size_t length, void (*run)(struct step step))
{
	for (int count = 0; count < MAX_STEPS && length >= STEP_HEADER_BYTES; count++) {
		struct step step = { 0 };

		memcpy(&step, bytes, STEP_HEADER_BYTES);
		step.length = min_u64(step.length, length - STEP_HEADER_BYTES);

		uint8_t *copy = malloc(max_u64(step.length, 1));

		require(copy);
		step.bytes = memcpy(copy, bytes + STEP_HEADER_BYTES, step.length);
		run(step);
		free(copy);
		bytes += STEP_HEADER_BYTES + step.length;
		length -= STEP_HEADER_BYTES + step.length;
	}
}

void step_take(struct step *step, void *to, size_t size)
{
	size_t length = min_u64(size, step->length);

	memcpy(memset(to, 0, size), step->bytes, length);
	step->bytes += length;
	step->length -= length;
}

void seed_bytes(const void *bytes, size_t length)
{
	require(length <= sizeof(seed) - seed_length);
	if (length)
		memcpy(seed + seed_length, bytes, length);
	seed_length += length;
}

void seed_step(uint8_t action, uint8_t subject, const void *bytes, size_t length)
{
	seed_bytes(&(struct step){ action, subject, length, NULL }, STEP_HEADER_BYTES);
	seed_bytes(bytes, length);
}

void seed_end(unsigned accepted)
{
	fuzz_take_seed(seed, seed_length, accepted);
	seed_length = 0;
}
