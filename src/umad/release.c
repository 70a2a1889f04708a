/* This library needs no private call, but must bind one to load only with its own release. */
#include "verbs/private.h"

__attribute__((used)) static void (*const release)(struct ibv_context *) = anyverbs_catch_up;
