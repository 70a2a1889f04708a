/* A real card's limits and capabilities, read from what `ibv_devinfo -v` printed for it. */
#pragma once

#include <infiniband/verbs.h>

#include "util/compiler.h"

enum {
	PROFILE_MAX_FIELDS = 48
};

/* Zeroed memory is no profile. */
struct profile {
	bool is_loaded, is_built_in, is_infiniband;
	uint64_t stated; /* a bit for each field */
	uint64_t values[PROFILE_MAX_FIELDS];
};

/* What a profile can change. */
struct profile_limits {
	struct ibv_device_attr_ex device;
	struct ibv_port_attr port;
	uint32_t max_inline;
};

/*
 * `name` is a built-in profile's, or a file's. Returns NULL, or what a valid one would be, which
 * lasts until this thread's next call.
 */
const char *profile_load(struct profile *profile, const char *name);

/* Lowers each limit to the card's, and takes away what the card lacks. It adds nothing. */
void profile_apply(const struct profile *profile, struct profile_limits *limits);
