/* The steps of a connection that the program takes. */
#pragma once

#include "rdmacm/id.h"

/* Readies the id's QP, if it has one, and sends the RTU. Returns 0 or an errno value. */
int connect_confirm(struct id *id);
/* Sends the DREQ, or the DREP that is owed. */
void connect_finish(struct id *id);
