/* Names into addresses: at once, or in a thread with the result as an event. */
#pragma once

#include "rdmacm/id.h"

/* The id is being destroyed, so nobody wants the result of its look-up. */
void lookup_abandon(struct id *id);
