/* The QP of an id: making it, and taking it through the states that its connection calls for. */
#pragma once

#include "rdmacm/id.h"

/* Takes the id's QP, if it has one, from INIT to RTS. Returns 0 or an errno value. */
int qp_connect(struct id *id);
/* Flushes the id's QP, if it has one. */
int qp_fail(struct id *id);
