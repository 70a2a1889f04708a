/* Completion queues, completion channels and their events. */
#include "verbs/private.h"
#include "verbs/verb.h"

EXPORT struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	if (verb_enter(context, __func__))
		return NULL;
	return verb_leave_with(context, channel_create(to_context(context)));
}

EXPORT int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	return verb_destroy(&to_channel(channel)->object, __func__);
}

EXPORT struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
				    struct ibv_comp_channel *channel, int comp_vector)
{
	struct ibv_cq_init_attr_ex attr = {
		.cqe = cqe, .cq_context = cq_context, .channel = channel, .comp_vector = comp_vector
	};

	if (verb_enter(context, __func__))
		return NULL;

	struct cq *cq = cq_create(to_context(context), &attr, 0);

	return verb_leave_with(context, cq ? &cq->ibv : NULL);
}

EXPORT struct ibv_cq_ex *anyverbs_create_cq(struct ibv_context *context, const char *name,
					    const struct ibv_cq_init_attr_ex *attr,
					    unsigned features)
{
	if (verb_enter(context, name))
		return NULL;

	struct cq *cq = cq_create(to_context(context), attr, CQ_EXTENDED | features);

	if (cq)
		poll_set_extended_operations(&cq->ex);
	return verb_leave_with(context, cq ? &cq->ex : NULL);
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	return anyverbs_create_cq(context, "ibv_create_cq_ex", attr, 0);
}

EXPORT int ibv_resize_cq(struct ibv_cq *cq, int cqe)
{
	int error = verb_enter_object(&to_cq(cq)->object, __func__);

	return error ? error : verb_leave(cq->context, cq_resize(to_cq(cq), cqe));
}

static int modify_cq(struct ibv_cq *cq, struct ibv_modify_cq_attr *attr)
{
	int error = verb_enter_object(&to_cq(cq)->object, "ibv_modify_cq");

	return error ? error : verb_leave(cq->context, cq_modify(to_cq(cq), attr));
}

EXPORT int ibv_destroy_cq(struct ibv_cq *cq)
{
	return verb_destroy(&to_cq(cq)->object, __func__);
}

static int req_notify_cq(struct ibv_cq *ibv, int solicited_only)
{
	struct cq *cq = to_cq(ibv);
	struct engine *engine = engine_of(&cq->object);
	int error = verb_check_object(&cq->object);

	if (error)
		return error;
	engine_lock(engine);
	error = cq_arm(cq, solicited_only);
	if (cq->channel)
		engine_expect_wait(engine, &cq->channel->events);
	engine_unlock(engine);
	return error ? errno = error : 0;
}

EXPORT int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
	struct channel *ours = to_channel(channel);
	struct event event;

	/* Under steady traffic the wait may never reach its read(). */
	pthread_testcancel();
	if (verb_check_object(&ours->object) ||
	    engine_wait_for_event(engine_of(&ours->object), &ours->events, true, &event))
		return -1;
	*cq = &container_of(event.source, struct cq, object)->ibv;
	*cq_context = (*cq)->cq_context;
	return 0;
}

EXPORT void ibv_ack_cq_events(struct ibv_cq *cq, unsigned int nevents)
{
	events_acknowledge(&to_cq(cq)->object, nevents);
}

void cq_set_operations(struct verbs_context *verbs)
{
	verbs->create_cq_ex = create_cq_ex;
	verbs->modify_cq = modify_cq;
	verbs->context.ops.poll_cq = poll_cq;
	verbs->context.ops.req_notify_cq = req_notify_cq;
}
