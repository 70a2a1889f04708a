#include "verbs/private.h"

#include "verbs/verb.h"

EXPORT void anyverbs_catch_up(struct ibv_context *context)
{
	struct engine *engine = context_engine(to_context(context));

	engine_lock(engine);
	engine_catch_up(engine);
	engine_unlock(engine);
}
