#include "verbs/verb.h"

int verb_refuse_inherited(const struct object *object)
{
	if (engine_of(object)->is_abandoned)
		return refuse(EINVAL,
			      "the %s ended when the program closed the device's descriptors: make "
			      "another",
			      object_kind_name(object->kind));
	return refuse(
		EINVAL,
		"the %s was made before fork(), and stays the parent's: make another in the child",
		object_kind_name(object->kind));
}

static int lock_for_verb(struct engine *engine)
{
	return lock_take_unless_interrupted(&engine->lock) ? 0 : call_end(engine_refuse_handler());
}

int verb_enter(struct ibv_context *context, const char *name)
{
	struct context *ours = to_context(context);
	int error = call_begin(name);

	if (error)
		return error;
	if (unlikely(ours->device->inherited) && (error = engine_attach(ours)))
		return call_end(error);
	return lock_for_verb(context_engine(ours));
}

int verb_enter_object(struct object *object, const char *name)
{
	int error = call_begin(name);

	if (error)
		return error;
	if (object->device->inherited)
		return call_end(verb_refuse_inherited(object));
	return lock_for_verb(engine_of(object));
}

int verb_leave(struct ibv_context *context, int error)
{
	engine_unlock(context_engine(to_context(context)));
	return call_end(error);
}

void *verb_leave_with(struct ibv_context *context, void *made)
{
	verb_leave(context, made ? 0 : errno);
	return made;
}

int verb_destroy(struct object *object, const char *name)
{
	/* A child that runs its parent's clean-up must harm nothing. */
	if (object->device->inherited)
		return 0;

	int error = verb_enter_object(object, name);

	if (error)
		return error;
	/* The number of a channel's descriptor may be the program's by now. */
	if (object->kind == OBJECT_CHANNEL && !engine_check_descriptors(engine_of(object)))
		return verb_leave(&object->context->verbs.context, 0);
	error = verb_leave(&object->context->verbs.context, engine_destroy(object));
	if (!error)
		engine_free(object);
	return error;
}

int verb_unsupported(const char *name, const char *feature)
{
	int error = call_begin(name);

	return error ? error
		     : call_end(refuse(EOPNOTSUPP, "the device does not support %s", feature));
}
