/* The specification's words for the constants of the verbs, for messages. None returns NULL. */
#pragma once

#include "util/compiler.h"

const char *qp_state_name(unsigned state);
const char *qp_type_name(unsigned type);

/* The entry of a sparse table of names, or "unknown". */
#define name_in(names, index) name_at(names, ARRAY_SIZE(names), (size_t)(index))

static inline const char *name_at(const char *const *names, size_t count, size_t index)
{
	return index < count && names[index] ? names[index] : "unknown";
}
