#include "subnet/torus.h"

uint64_t torus_size(const struct torus *torus)
{
	uint64_t size = 1;

	for (int dimension = 0; dimension < TORUS_DIMENSIONS; dimension++)
		size *= torus->radix[dimension];
	return size;
}

bool torus_has(const struct torus *torus, uint32_t lid)
{
	return lid >= 1 && lid <= torus_size(torus);
}

/* A tie avoids the dateline, so that the way back takes the same links. */
static bool crosses_dateline(uint32_t from, uint32_t to, uint32_t radix)
{
	return 2 * (from < to ? to - from : from - to) > radix;
}

uint8_t torus_sl(const struct torus *torus, uint16_t slid, uint16_t dlid)
{
	uint32_t from = slid - 1u, to = dlid - 1u;
	uint8_t sl = 0;

	for (int dimension = 0; dimension < TORUS_DIMENSIONS; dimension++) {
		uint32_t radix = torus->radix[dimension];

		sl |= crosses_dateline(from % radix, to % radix, radix) << dimension;
		from /= radix;
		to /= radix;
	}
	return sl;
}

static uint32_t neighbour(uint32_t at, uint32_t stride, uint32_t radix, bool is_down)
{
	uint32_t place = at / stride % radix;
	uint32_t next = (place + (is_down ? radix - 1 : 1)) % radix;

	return at - place * stride + next * stride;
}

struct torus_walk torus_walk(const struct torus *torus, uint16_t slid, uint16_t dlid, uint8_t sl)
{
	return (struct torus_walk){ torus, slid - 1u, dlid - 1u, .stride = 1, .sl = sl };
}

bool torus_step(struct torus_walk *walk, uint32_t *channel)
{
	for (; walk->dimension < TORUS_DIMENSIONS; walk->dimension++) {
		uint32_t radix = walk->torus->radix[walk->dimension];
		uint32_t from = walk->at / walk->stride % radix;
		uint32_t to = walk->goal / walk->stride % radix;

		if (from != to) {
			bool is_down = (to < from) != crosses_dateline(from, to, radix);
			uint32_t lane = walk->sl >> walk->dimension & 1;

			*channel =
				walk->at * TORUS_EXITS + walk->dimension * 4 + is_down * 2 + lane;
			walk->at = neighbour(walk->at, walk->stride, radix, is_down);
			return true;
		}
		walk->stride *= radix;
	}
	return false;
}

struct torus_channel torus_channel(const struct torus *torus, uint32_t number)
{
	uint32_t at = number / TORUS_EXITS, dimension = number % TORUS_EXITS / 4, stride = 1;

	for (uint32_t lower = 0; lower < dimension; lower++)
		stride *= torus->radix[lower];

	uint32_t next = neighbour(at, stride, torus->radix[dimension], number & 2);

	return (struct torus_channel){ (uint16_t)(at + 1), (uint16_t)(next + 1), number & 1 };
}
