/* All that is known of this user's programs on this host: what `status --json` prints. */
#pragma once

#include <jansson.h>

#include "control/control.h"
#include "control/status.h"

/* Connects to the service without starting one. Returns false if none is running. */
bool service_connect(struct control *service);
/* Makes a call, or dies with the service's reason. */
void service_call(struct control *service, struct control_call *call);
/* Steps `process`, which starts zeroed, and returns its board's descriptor; -1 after the last. */
int service_next_board(struct control *service, struct status_process *process);

/* Regions and windows can be very many, so a caller that will not show them leaves them out. */
json_t *snapshot_take(bool with_memory);
