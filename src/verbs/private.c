#include "verbs/private.h"

#include "verbs/verb.h"

EXPORT void anyverbs_catch_up(struct ibv_context *context)
{
	struct engine *engine = context_engine(to_context(context));

	engine_lock(engine);
	engine_catch_up(engine);
	engine_unlock(engine);
}

EXPORT bool anyverbs_find_path(struct ibv_context *context, const struct path_query *query,
			       uint64_t asked, struct ibv_path_record *record)
{
	struct engine *engine = context_engine(to_context(context));

	engine_lock(engine);

	bool is_found = subnet_member_find_path(&engine->subnet, *query, asked, record);

	engine_unlock(engine);
	return is_found;
}

EXPORT void anyverbs_keep_pd(struct ibv_pd *pd)
{
	to_pd(pd)->object.is_librarys = true;
}
