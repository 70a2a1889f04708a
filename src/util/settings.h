/*
 * The options of `anyverbs run`. Each travels as an ANYVERBS_* variable, and one table serves the
 * command, which sets the variables, and the libraries, which read them.
 */
#pragma once

#include "util/fault_rule.h"
#include "util/profile.h"

enum device_kind {
	DEVICE_ROCE,
	DEVICE_IB,
	DEVICE_EFA,
};

enum {
	DEVICE_KIND_COUNT = DEVICE_EFA + 1
};

/* What --device calls each kind. Ends with NULL. */
extern const char *const device_kind_names[];

enum verbosity {
	VERBOSITY_QUIET = -1,
	VERBOSITY_NORMAL,
	VERBOSITY_VERBOSE,
};

struct settings {
	enum device_kind device;
	enum verbosity verbosity;
	char network[16];       /* the interface's name; empty while the network is closed */
	unsigned socket_buffer; /* bytes */
	unsigned cm_timeout;    /* milliseconds */
	unsigned max_datagram;  /* bytes; 0 for the device's own */
	unsigned srd_reorder;   /* percent */
	uint64_t seed;
	char subnet[4096]; /* as for subnet_load(); empty to join whichever there is */
	uint16_t node;     /* the LID; 0 for the subnet's first */
	bool path_sl;
	uint64_t path_lifetime; /* how old a cached path may be, in nanoseconds */
	char capture[4096];     /* the file; empty for none */
	bool strict;
	struct fault_rules faults;
	struct profile profile;
	char problem[400]; /* empty, or what is wrong with a variable */
};

struct setting {
	const char *option;   /* without the dashes */
	const char *variable; /* ANYVERBS_* */
	/*
	 * Its name in --help; NULL for a flag, whose variable is 1 or 0. If it ends in "..." the
	 * option may be repeated, and its variable has semicolons between the values.
	 */
	const char *argument;
	const char *help;
	/* Returns NULL, or what a valid value looks like. */
	const char *(*parse)(struct settings *settings, const char *value);
};

/* Ends with a zeroed entry. */
extern const struct setting setting_table[];

/* This process's settings, read from the environment on first use. */
const struct settings *settings(void);
