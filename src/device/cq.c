#include "device/cq.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
	TIMESTAMPS =
		IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK,
	KNOWN_FLAGS = IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN,
};

struct ibv_comp_channel *channel_create(struct context *context)
{
	struct channel *channel = object_create(context, OBJECT_CHANNEL, sizeof(*channel));

	if (!channel)
		return NULL;
	if (event_queue_init(&channel->events))
		return object_abandon(&channel->object);
	channel->ibv.context = &context->verbs.context;
	channel->ibv.fd = channel->events.descriptor;
	return &channel->ibv;
}

void channel_finish(struct object *object)
{
	event_queue_finish(&container_of(object, struct channel, object)->events);
}

/* Gives the CQ new storage for at least `size` entries, keeping those that it holds. */
static int allocate(struct cq *cq, int size, bool with_extras)
{
	int limit = cq->object.device->model.attr.orig_attr.max_cqe;

	if (size < 1 || size > limit)
		return refuse(EINVAL, "cqe is %d, but must be from 1 to the device's max_cqe of %d",
			      size, limit);

	uint32_t slots = next_power_of_two(size + 1);
	struct completion *entries =
		storage_allocate(cq->parent, slots * sizeof(*entries), STORAGE_COMPLETIONS);
	struct completion_extra *extras = with_extras ? malloc(slots * sizeof(*extras)) : NULL;

	if (!entries || (with_extras && !extras)) {
		storage_free(entries);
		free(extras);
		return refuse(ENOMEM, "out of memory for %d completions", size);
	}
	for (uint32_t i = 0; i < cq_count(cq); i++) {
		entries[i] = cq->entries[(cq->head + i) & cq->mask];
		if (extras)
			extras[i] = cq->extras[(cq->head + i) & cq->mask];
	}
	storage_free(cq->entries);
	free(cq->extras);
	cq->entries = entries;
	cq->extras = extras;
	cq->head = 0;
	cq->mask = slots - 1;
	cq->ibv.cqe = (int)min_u64(cq->mask, limit);
	return 0;
}

static int check_creation(struct context *context, const struct ibv_cq_init_attr_ex *attr)
{
	uint64_t fields = IBV_WC_STANDARD_FLAGS;
	int vectors = context->verbs.context.num_comp_vectors;

	if (context->device->model.attr.completion_timestamp_mask)
		fields |= TIMESTAMPS;
	if (attr->comp_mask & ~(IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD))
		return refuse(EINVAL, "comp_mask %#x has unknown bits", attr->comp_mask);
	if (attr->wc_flags & ~fields)
		return refuse(EOPNOTSUPP,
			      "wc_flags asks for the fields %#" PRIx64 ", which %s cannot give",
			      attr->wc_flags & ~fields, context->device->model.name);
	if (attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS && attr->flags & ~KNOWN_FLAGS)
		return refuse(EOPNOTSUPP, "flags %#x has unknown bits", attr->flags);
	if (attr->comp_vector >= (uint32_t)vectors)
		return refuse(EINVAL, "comp_vector is %d, but must be from 0 to %d",
			      (int)attr->comp_vector, vectors - 1);
	if (attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD &&
	    (!attr->parent_domain || !to_pd(attr->parent_domain)->inner))
		return refuse(EINVAL, "parent_domain must come from ibv_alloc_parent_domain");
	if (attr->channel)
		return object_check_context(&to_channel(attr->channel)->object, context, "channel");
	return 0;
}

struct cq *cq_create(struct context *context, const struct ibv_cq_init_attr_ex *attr,
		     unsigned features)
{
	bool extended = features & CQ_EXTENDED;

	if (check_creation(context, attr))
		return NULL;

	struct cq *cq = object_create(context, OBJECT_CQ,
				      sizeof(*cq) + (extended ? sizeof(struct cq_batch) : 0));

	if (!cq)
		return NULL;
	cq->has_timestamps = attr->wc_flags & TIMESTAMPS;
	if (attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD)
		cq->parent = to_pd(attr->parent_domain);
	if (allocate(cq, (int)attr->cqe, cq->has_timestamps || features & CQ_WITH_SOURCES))
		return object_abandon(&cq->object);
	cq->record = board_add_queue(context->device->board, QUEUE_CQ, cq->object.handle);
	cq->record->max_entries = cq->ibv.cqe;
	if (extended) {
		cq->batch = (struct cq_batch *)(cq + 1);
		pthread_spin_init(&cq->batch->lock, PTHREAD_PROCESS_PRIVATE);
	}
	if (attr->channel) {
		cq->channel = to_channel(attr->channel);
		cq->channel->ibv.refcnt = (int)++cq->channel->object.users;
	}
	if (cq->parent)
		cq->parent->object.users++;
	cq->ignores_overrun = attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS &&
			      attr->flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN;
	cq->ibv.context = &context->verbs.context;
	cq->ibv.channel = attr->channel;
	cq->ibv.cq_context = attr->cq_context;
	cq->ibv.handle = cq->object.handle;
	return cq;
}

int cq_resize(struct cq *cq, int size)
{
	if (size > 0 && (uint32_t)size < cq_count(cq))
		return refuse(EINVAL, "cqe is %d, but the CQ holds %u completions: poll them first",
			      size, cq_count(cq));

	int error = allocate(cq, size, cq->extras);

	cq->record->max_entries = cq->ibv.cqe;
	return error;
}

void cq_finish(struct object *object)
{
	struct cq *cq = container_of(object, struct cq, object);

	if (cq->channel) {
		event_queue_forget(&cq->channel->events, object);
		cq->channel->ibv.refcnt = (int)--cq->channel->object.users;
	}
	if (cq->parent)
		cq->parent->object.users--;
	timer_stop(&object->device->moderation, &cq->timer);
	board_remove_queue(object->device->board, cq->record);
	free(cq->event);
	storage_free(cq->entries);
	free(cq->extras);
}

static void move_entry(struct cq *cq, uint32_t from, uint32_t to)
{
	from = (cq->head + from) & cq->mask;
	to = (cq->head + to) & cq->mask;
	cq->entries[to] = cq->entries[from];
	if (cq->extras)
		cq->extras[to] = cq->extras[from];
}

/* Uncounts the entry if it is the QP's, and returns whether it is. */
static bool drops(const struct cq *cq, uint32_t index, struct reaping *reaping)
{
	if (cq->entries[(cq->head + index) & cq->mask].reaping != reaping)
		return false;
	reaping->unpolled--;
	return true;
}

/* It works from both ends, since QPs mostly go in the order of their completions or its reverse. */
void cq_purge(struct cq *cq, struct reaping *reaping, uint32_t qp_number)
{
	uint32_t count = cq_count(cq), front = 0, back = count, left = reaping->unpolled;

	for (uint32_t i = 0; cq->batch && i < cq->batch->count; i++)
		if (cq->batch->entries[i].qp_num == qp_number)
			atomic_fetch_or(&cq->batch->stale, 1u << i);
	while (left && front < back) {
		uint32_t index = front <= count - back ? front++ : --back;

		left -= cq->entries[(cq->head + index) & cq->mask].reaping == reaping;
	}

	uint32_t first = front, end = back;

	while (front--)
		if (!drops(cq, front, reaping))
			move_entry(cq, front, --first);
	for (; back < count; back++)
		if (!drops(cq, back, reaping))
			move_entry(cq, back, end++);
	cq->head += first;
	cq_set_count(cq, end - first);
}

void cq_overrun(struct cq *cq)
{
	if (cq->overrun || cq->ignores_overrun)
		return;
	cq->overrun = true;
	cq->record->has_overrun = true;
	explain("CQ %u overran its %d entries, and is now unusable: poll it sooner, or make it as "
		"large as all its queues together",
		cq->object.handle, cq->ibv.cqe);
	event_raise(&cq->object, (struct ibv_async_event){ { .cq = &cq->ibv }, IBV_EVENT_CQ_ERR });
}

int cq_modify(struct cq *cq, const struct ibv_modify_cq_attr *attr)
{
	const struct ibv_cq_moderation_caps *limit = &cq->object.device->model.attr.cq_mod_caps;

	if (!limit->max_cq_count)
		return refuse(EOPNOTSUPP, "%s has no CQ moderation", cq->object.device->model.name);
	if (attr->attr_mask != IBV_CQ_ATTR_MODERATE)
		return refuse(EINVAL, "attr_mask is %#x, but must be IBV_CQ_ATTR_MODERATE",
			      attr->attr_mask);
	if (attr->moderate.cq_count > limit->max_cq_count ||
	    attr->moderate.cq_period > limit->max_cq_period)
		return refuse(EINVAL,
			      "cq_count and cq_period are %u and %u, but the device's limits are "
			      "%u and %u",
			      attr->moderate.cq_count, attr->moderate.cq_period,
			      limit->max_cq_count, limit->max_cq_period);
	cq->moderation = attr->moderate;
	return 0;
}

int cq_arm(struct cq *cq, bool solicited_only)
{
	if (!cq->channel)
		return 0;
	if (!cq->event)
		cq->event = calloc(1, sizeof(*cq->event));
	if (!cq->event)
		return refuse(ENOMEM, "out of memory for a completion event");
	if (cq->arming != CQ_ARMED)
		cq->arming = solicited_only ? CQ_ARMED_SOLICITED : CQ_ARMED;
	cq->record->is_armed = true;
	return 0;
}

static void fire(struct cq *cq)
{
	timer_stop(&cq->object.device->moderation, &cq->timer);
	cq->event->source = &cq->object;
	event_queue_add(cq->object.device, &cq->channel->events, cq->event);
	cq->event = NULL;
	cq->arming = CQ_UNARMED;
	cq->record->is_armed = false;
	cq->moderated = 0;
}

NOINLINE void cq_notice(struct cq *cq, const struct completion *completion, bool solicited)
{
	bool failed = completion->wc.status != IBV_WC_SUCCESS;

	if (cq->has_timestamps)
		cq->extras[completion - cq->entries].timestamp = clock_now();
	if (!cq->arming || (cq->arming == CQ_ARMED_SOLICITED && !solicited && !failed))
		return;
	if (++cq->moderated >= cq->moderation.cq_count || !cq->moderation.cq_period)
		fire(cq);
	else if (!timer_is_running(&cq->timer))
		timer_start(&cq->object.device->moderation, &cq->timer,
			    clock_now() + cq->moderation.cq_period * MICROSECOND);
}

void cq_run_timers(struct device *device, uint64_t now)
{
	for (struct timer *timer; (timer = timers_pop(&device->moderation, now));)
		fire(container_of(timer, struct cq, timer));
}
