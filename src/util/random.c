#include "util/random.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <sys/random.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/explain.h"
#include "util/local.h"

/* Reads `device`, or asks getrandom() if that is -1. */
static bool fill_from(int device, char *bytes, size_t length)
{
	/* A signal may cut a long read short. */
	for (size_t done = 0; done < length;) {
		ssize_t got = device < 0 ? getrandom(bytes + done, length - done, 0)
					 : read(device, bytes + done, length - done);

		if (got > 0)
			done += (size_t)got;
		else if (got == 0 || errno != EINTR)
			return false;
	}
	return true;
}

/* These differ between calls and between processes, which is what names and keys need to work. */
static void fill_from_clock(char *bytes, size_t length)
{
	static _Atomic uint64_t calls;
	uint64_t call = calls++;
	uint64_t state = random_mix(clock_now() + random_mix((uintptr_t)&calls + call)) + getpid();

	if (!call)
		explain("getrandom is refused and /dev/urandom cannot be read, so keys can be "
			"guessed: allow one of them");
	for (size_t i = 0; i < length; i++)
		bytes[i] = (char)random_next(&state);
}

void random_fill(void *bytes, size_t length)
{
	if (fill_from(-1, bytes, length))
		return;

	/* A seccomp filter may refuse the call. */
	int device = open("/dev/urandom", O_RDONLY | O_CLOEXEC);

	if (device < 0 || !fill_from(device, bytes, length))
		fill_from_clock(bytes, length);
	close_descriptor(&device);
}

uint32_t random_draw(struct random_pool *pool)
{
	if (!pool->left) {
		random_fill(pool->numbers, sizeof(pool->numbers));
		pool->left = ARRAY_SIZE(pool->numbers);
	}
	return pool->numbers[--pool->left];
}
