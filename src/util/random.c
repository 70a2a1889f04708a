#include "util/random.h"

#include <stdlib.h>

void random_fill(void *bytes, size_t length)
{
	arc4random_buf(bytes, length);
}

uint32_t random_draw(struct random_pool *pool)
{
	if (!pool->left) {
		random_fill(pool->numbers, sizeof(pool->numbers));
		pool->left = ARRAY_SIZE(pool->numbers);
	}
	return pool->numbers[--pool->left];
}
