/*
 * Copying payloads. On x86 the C library copies long runs with the processor's string instruction,
 * which is the best way between cores. But an emulated processor runs that a byte at a time, and
 * short copies, which use vector instructions, are then several times as fast.
 */
#pragma once

#include <string.h>

#include "util/compiler.h"

extern bool copy_is_faster_in_pieces;

/* Finds out which holds here, by copying one half of `scratch` to the other. Call it before
 * copying. */
void copy_calibrate(char *scratch, size_t size);
void copy_in_pieces(void *to, const void *from, size_t length);

static inline void copy_payload(void *to, const void *from, size_t length)
{
	if (unlikely(copy_is_faster_in_pieces))
		copy_in_pieces(to, from, length);
	else
		memcpy(to, from, length);
}
