/* What libibverbs offers to our other libraries, and to no program. */
#pragma once

#include <infiniband/verbs.h>

/* Takes in all that peers on this host have sent by now. */
void anyverbs_catch_up(struct ibv_context *context);
