/*
 * How every verb begins and ends. The files of this folder are the exported ABI, and are thin: the
 * rules are the device's, and the work is the engine's.
 */
#pragma once

#include "engine/engine.h"

/* The header wraps these exported functions in macros of the same names. */
#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

/*
 * Begin a control verb: each returns 0 with the engine lock held, or the error to fail with. A
 * forked child may go on using a context, and its PDs, but no other object of its parent's.
 */
int verb_enter(struct ibv_context *context, const char *name);
int verb_enter_object(struct object *object, const char *name);

/* End it, with 0 or an error; or with what it made, or NULL and errno. */
int verb_leave(struct ibv_context *context, int error);
void *verb_leave_with(struct ibv_context *context, void *made);

static inline struct ibv_mr *verb_leave_with_region(struct ibv_context *context,
						    struct region *region)
{
	return verb_leave_with(context, region ? &region->ibv : NULL);
}

/* The whole of a verb that destroys an object. */
int verb_destroy(struct object *object, const char *name);
/* The whole of a verb that the device does not have. Returns EOPNOTSUPP. */
int verb_unsupported(const char *name, const char *feature);

COLD int verb_refuse_inherited(const struct object *object);

/* All that a verb on the data path checks before it takes the lock itself. */
static inline int verb_check_object(const struct object *object)
{
	return unlikely(object->device->inherited) ? verb_refuse_inherited(object) : 0;
}

/* Each file fills in the context's operations for its own verbs. */
void query_set_operations(struct verbs_context *verbs);
void memory_set_operations(struct verbs_context *verbs);
void mapped_set_operations(struct verbs_context *verbs);
void unsupported_set_operations(struct verbs_context *verbs);
void cq_set_operations(struct verbs_context *verbs);
void srq_set_operations(struct verbs_context *verbs);
void qp_set_operations(struct verbs_context *verbs);
void post_set_operations(struct verbs_context *verbs);
void extension_set_operations(struct verbs_context *verbs);
void poll_set_extended_operations(struct ibv_cq_ex *cq);
void builder_set_operations(struct ibv_qp_ex *qp);

int poll_cq(struct ibv_cq *cq, int wanted, struct ibv_wc *wc);
/* The whole of a verb that reads one slot of the GID table, which may be empty. */
int verb_query_gid(struct ibv_context *context, const char *name, uint32_t port, uint32_t index,
		   struct ibv_gid_entry *entry);

/* Takes the engine lock for posting, if the QP's state allows it. The send queue's lock is held. */
static inline int verb_lock_for_posting(struct qp *qp)
{
	int error = verb_check_object(&qp->object);

	if (unlikely(error))
		return error;
	engine_lock(engine_of(&qp->object));
	error = request_check_state(qp);
	if (unlikely(error))
		engine_unlock(engine_of(&qp->object));
	return error;
}

/* Returns 0 with every lock held that posting needs, or a refusal with none. */
static inline int verb_begin_posting(struct qp *qp)
{
	if (qp->sends.is_extended) {
		/* A forked child's copy of this lock may be held for good. */
		if (unlikely(qp->object.device->inherited))
			return verb_refuse_inherited(&qp->object);
		pthread_spin_lock(&qp->sends.lock);
	}

	int error = verb_lock_for_posting(qp);

	if (unlikely(error) && qp->sends.is_extended)
		pthread_spin_unlock(&qp->sends.lock);
	return error;
}

/* Posts the `count` requests that are filled in beyond the send queue's tail, and unlocks. */
static inline void verb_end_posting(struct endpoint *endpoint, uint32_t count)
{
	struct qp *qp = &endpoint->qp;
	struct engine *engine = engine_of(&qp->object);

	qp->sends.tail += count;
	if (unlikely(engine->debugging.tap))
		debugging_see_requests(engine, endpoint, count);
	/* Before anything can complete: the thread that sees it may destroy the QP. */
	if (qp->sends.is_extended)
		pthread_spin_unlock(&qp->sends.lock);
	if (likely(count))
		engine_send(engine, endpoint);
	engine_end_post(engine, qp, count);
}
