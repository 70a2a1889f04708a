/* Copies between a scatter list and flat memory. */
#pragma once

#include <string.h>
#include <sys/uio.h>

#include "util/compiler.h"

/* Both stop after `length` bytes, which the fragments must hold. */
static inline void gather(uint8_t *to, const struct iovec *from, size_t length)
{
	for (size_t part; length; length -= part, to += part, from++) {
		part = min_u64(length, from->iov_len);
		memcpy(to, from->iov_base, part);
	}
}

static inline void scatter(const struct iovec *to, const uint8_t *from, size_t length)
{
	for (size_t part; length; length -= part, from += part, to++) {
		part = min_u64(length, to->iov_len);
		memcpy(to->iov_base, from, part);
	}
}
