/*
 * A read-only view of part of another process's sparse shared memory. It maps only as far as has
 * been asked for, so a peer costs address space in proportion to what it uses.
 */
#pragma once

#include "util/compiler.h"

/* Zeroed memory is a closed aperture. */
struct aperture {
	char *memory;
	size_t start, end; /* offsets in the file */
};

/* Opens at `start` of a file that must be sealed at `file_size`. Returns whether it could. */
bool aperture_open(struct aperture *aperture, int descriptor, size_t file_size, size_t start);
void aperture_close(struct aperture *aperture);
bool aperture_widen(struct aperture *aperture, size_t end);

/*
 * The bytes at `offset`, which lie in the file and not before the start; or NULL if there is no
 * room to map them. It may move what earlier calls returned.
 */
static inline const void *aperture_at(struct aperture *aperture, size_t offset, size_t length)
{
	if (unlikely(offset + length > aperture->end) && !aperture_widen(aperture, offset + length))
		return NULL;
	return aperture->memory + (offset - aperture->start);
}
