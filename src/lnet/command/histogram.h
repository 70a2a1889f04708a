/* Counts values in constant space, and gives percentiles to within 2%. Zeroed memory is empty. */
#pragma once

#include "util/compiler.h"

/* Each doubling of the value has this many buckets. */
#define HISTOGRAM_BITS 6

struct histogram {
	uint64_t total, largest;
	uint64_t counts[(64 - HISTOGRAM_BITS + 1) << HISTOGRAM_BITS];
};

static inline void histogram_add(struct histogram *histogram, uint64_t value)
{
	unsigned shift = 63 - HISTOGRAM_BITS - __builtin_clzll(value | 1 << HISTOGRAM_BITS);

	histogram->counts[((uint64_t)shift << HISTOGRAM_BITS) + (value >> shift)]++;
	histogram->total++;
	histogram->largest = max_u64(histogram->largest, value);
}

/* The lower end of the bucket that has `fraction` of the values in it or below. */
static inline uint64_t histogram_percentile(const struct histogram *histogram, double fraction)
{
	uint64_t bucket = 0, shift;

	for (uint64_t seen = histogram->counts[0];
	     (double)seen < fraction * (double)histogram->total;)
		seen += histogram->counts[++bucket];
	shift = max_u64(bucket >> HISTOGRAM_BITS, 1) - 1;
	return (bucket - (shift << HISTOGRAM_BITS)) << shift;
}
