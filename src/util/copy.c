#include "util/copy.h"

#include "util/clock.h"

enum {
	PIECE = 2048, /* the most that glibc never gives to the string instruction */
	TRIALS = 4,
	/* Real processors do both about as fast, and noise must not tip the choice. */
	MARGIN = 2,
};

bool copy_is_faster_in_pieces;

NOINLINE void copy_in_pieces(void *to, const void *from, size_t length)
{
	for (size_t done = 0; done < length; done += PIECE) {
		size_t piece = min_u64(length - done, PIECE);

		/* With a known bound on the size, the compiler would use the string instruction. */
		__asm__("" : "+r"(piece));
		memcpy((char *)to + done, (const char *)from + done, piece);
	}
}

static uint64_t time_copy(bool in_pieces, char *scratch, size_t half)
{
	uint64_t start = clock_now();

	if (in_pieces)
		copy_in_pieces(scratch, scratch + half, half);
	else
		memcpy(scratch, scratch + half, half);
	return clock_now() - start;
}

void copy_calibrate(char *scratch, size_t size)
{
	uint64_t whole = NEVER, in_pieces = NEVER;

	for (int trial = 0; trial < TRIALS; trial++) {
		whole = min_u64(whole, time_copy(false, scratch, size / 2));
		in_pieces = min_u64(in_pieces, time_copy(true, scratch, size / 2));
	}
	copy_is_faster_in_pieces = whole > MARGIN * in_pieces;
}
