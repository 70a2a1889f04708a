#include "util/random.h"

#include <sys/random.h>

void random_fill(void *bytes, size_t length)
{
	/* A signal may cut a long read short. */
	for (size_t done = 0; done < length;) {
		ssize_t got = getrandom((char *)bytes + done, length - done, 0);

		done += got > 0 ? (size_t)got : 0;
	}
}

uint32_t random_draw(struct random_pool *pool)
{
	if (!pool->left) {
		random_fill(pool->numbers, sizeof(pool->numbers));
		pool->left = ARRAY_SIZE(pool->numbers);
	}
	return pool->numbers[--pool->left];
}
