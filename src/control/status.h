/* What the debugging commands, and programs being debugged, ask of the service. */
#pragma once

#include "control/message.h"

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
};

struct status_process {
	int32_t cursor;
	int32_t pid;
	uint32_t device;                     /* enum device_kind */
	char package[CONTROL_PACKAGE_BYTES]; /* these two are from its greeting */
	uint64_t features;
};
