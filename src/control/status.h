/* What the debugging commands, and programs being debugged, ask of the service. */
#pragma once

#include "control/message.h"
#include "util/fault_rule.h"

enum {
	/* No body. The reply brings a file that holds what the service knows, as a JSON object. */
	STATUS_DESCRIBE = CONTROL_TYPE(FAMILY_STATUS, 0),
	/*
	 * A status_process, zeroed or from the previous reply. The reply is the next one and brings
	 * its board, or is empty after the last.
	 */
	STATUS_NEXT_PROCESS,
	/* No body. The reply is a qp_counters: the totals of all programs on the asker's device. */
	STATUS_COUNTERS,
	/* No body. It brings the file of the program's --capture. */
	STATUS_CAPTURE,
	/* A status_faults, which the service passes on to that program as a notice. */
	STATUS_FAULTS,
};

struct status_process {
	int32_t cursor;
	int32_t pid;
	uint32_t device;                     /* enum device_kind */
	char package[CONTROL_PACKAGE_BYTES]; /* these two are from its greeting */
	uint64_t features;
};

struct status_faults {
	int32_t pid;
	uint32_t clears; /* the earlier rules first */
	char rules[MAX_FAULT_RULES * FAULT_TEXT_SIZE];
};
