#include "device/receives.h"

#include <stdlib.h>

#include "device/memory.h"

/* Gives the queue new storage, keeping the receives that it holds. */
static int allocate(struct receive_queue *queue, uint32_t capacity)
{
	struct receive_queue old = *queue;
	uint32_t slots = next_power_of_two(capacity);
	char *entries =
		storage_allocate(queue->pd, (size_t)slots * queue->stride, STORAGE_RECEIVES);

	if (!entries)
		return refuse(ENOMEM, "out of memory for %u receives", capacity);
	queue->entries = entries;
	queue->mask = slots - 1;
	queue->capacity = capacity;
	for (uint32_t index = old.head; index != old.tail; index++)
		memcpy(receive_at(queue, index), receive_at(&old, index), queue->stride);
	storage_free(old.entries);
	return 0;
}

int receive_queue_init(struct receive_queue *queue, uint32_t capacity, uint32_t max_sge,
		       struct pd *pd)
{
	*queue = (struct receive_queue){
		.stride = receive_size(max_sge), .max_sge = max_sge, .domain = pd->domain, .pd = pd
	};
	list_init(&queue->starved);
	return allocate(queue, capacity);
}

void receive_queue_finish(struct receive_queue *queue)
{
	storage_free(queue->entries);
}

static inline int post_one(struct receive_queue *queue, const struct ibv_recv_wr *wr)
{
	struct receive *receive = receive_at(queue, queue->tail);
	uint64_t length = 0;

	if (unlikely(receive_queue_count(queue) >= queue->capacity))
		return refuse(ENOMEM,
			      "the receive queue is full with its %u requests: wait for "
			      "completions, or raise max_recv_wr",
			      queue->capacity);
	if (unlikely((uint32_t)wr->num_sge > queue->max_sge))
		return refuse(EINVAL,
			      "num_sge is %d, but the receive queue was made with max_recv_sge %u",
			      wr->num_sge, queue->max_sge);
	for (int i = 0; i < wr->num_sge; i++)
		length += sge_copy(&receive->sges[i], &wr->sg_list[i]);
	receive->wr_id = wr->wr_id;
	receive->length = min_u64(length, UINT32_MAX);
	receive->sge_count = wr->num_sge;
	queue->tail++;
	*queue->shown = receive_queue_count(queue);
	return 0;
}

int receive_queue_post(struct receive_queue *queue, struct ibv_recv_wr *wr,
		       struct ibv_recv_wr **bad)
{
	for (; wr; wr = wr->next) {
		int error = post_one(queue, wr);

		if (unlikely(error)) {
			*bad = wr;
			return error;
		}
	}
	return 0;
}

void srq_reach_limit(struct receive_queue *queue)
{
	struct srq *srq = container_of(queue, struct srq, queue);

	queue->limit = 0;
	event_raise(&srq->object,
		    (struct ibv_async_event){ { .srq = &srq->ibv }, IBV_EVENT_SRQ_LIMIT_REACHED });
}

struct srq *srq_find(const struct device *device, uint32_t number)
{
	struct table_node *node = table_find(&device->xrc_srqs, number);

	return node ? container_of(node, struct srq, by_number) : NULL;
}

static int check_depth(const struct device *device, uint32_t max_wr)
{
	uint32_t limit = device->model.attr.orig_attr.max_srq_wr;

	if (max_wr < 1 || max_wr > limit)
		return refuse(EINVAL,
			      "max_wr is %u, but must be from 1 to the device's max_srq_wr of %u",
			      max_wr, limit);
	return 0;
}

static int check_xrc(struct context *context, const struct ibv_srq_init_attr_ex *attr)
{
	uint32_t needed = IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;

	if ((attr->comp_mask & needed) != needed || !attr->xrcd || !attr->cq)
		return refuse(EINVAL, "an XRC SRQ needs xrcd and cq, and their bits in comp_mask");

	int error = object_check_context(&to_xrcd(attr->xrcd)->object, context, "xrcd");

	return error ? error : object_check_context(&to_cq(attr->cq)->object, context, "cq");
}

static int check_creation(struct context *context, const struct ibv_srq_init_attr_ex *attr,
			  enum ibv_srq_type type)
{
	uint32_t max_sge = context->device->model.attr.orig_attr.max_srq_sge;

	if (attr->comp_mask >= IBV_SRQ_INIT_ATTR_RESERVED)
		return refuse(EINVAL, "comp_mask %#x has unknown bits", attr->comp_mask);
	if (type != IBV_SRQT_BASIC && type != IBV_SRQT_XRC)
		return refuse(EOPNOTSUPP,
			      "srq_type is %d, but only basic and XRC SRQs are supported", type);
	if (!(attr->comp_mask & IBV_SRQ_INIT_ATTR_PD) || !attr->pd)
		return refuse(EINVAL, "an SRQ needs pd, and IBV_SRQ_INIT_ATTR_PD in comp_mask");
	if (attr->attr.max_sge > max_sge)
		return refuse(EINVAL, "max_sge is %u, but the device's max_srq_sge is %u",
			      attr->attr.max_sge, max_sge);

	int error = check_depth(context->device, attr->attr.max_wr);

	if (!error)
		error = object_check_context(&to_pd(attr->pd)->object, context, "pd");
	return !error && type == IBV_SRQT_XRC ? check_xrc(context, attr) : error;
}

static void join_xrc_domain(struct srq *srq, const struct ibv_srq_init_attr_ex *attr)
{
	struct device *device = srq->object.device;
	uint32_t number;

	do
		number = random_draw(&device->random) >> 8;
	while (!number || srq_find(device, number));
	table_insert(&device->xrc_srqs, &srq->by_number, number);
	srq->xrcd = to_xrcd(attr->xrcd);
	srq->xrcd->object.users++;
	srq->cq = to_cq(attr->cq);
	srq->cq->object.users++;
}

struct ibv_srq *srq_create(struct context *context, struct ibv_srq_init_attr_ex *attr)
{
	enum ibv_srq_type type =
		attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE ? attr->srq_type : IBV_SRQT_BASIC;
	struct srq *srq = object_create(context, OBJECT_SRQ, sizeof(*srq));

	if (!srq)
		return NULL;
	if (check_creation(context, attr, type) ||
	    receive_queue_init(&srq->queue, attr->attr.max_wr, max_u64(attr->attr.max_sge, 1),
			       to_pd(attr->pd)))
		return object_abandon(&srq->object);
	attr->attr.max_sge = srq->queue.max_sge;
	srq->record = board_add_queue(context->device->board, QUEUE_SRQ, srq->object.handle);
	srq->record->max_entries = srq->queue.capacity;
	srq->queue.shown = &srq->record->entries;
	srq->pd = to_pd(attr->pd);
	srq->pd->object.users++;
	if (type == IBV_SRQT_XRC)
		join_xrc_domain(srq, attr);
	srq->ibv.context = &context->verbs.context;
	srq->ibv.srq_context = attr->srq_context;
	srq->ibv.pd = attr->pd;
	srq->ibv.handle = srq->object.handle;
	return &srq->ibv;
}

int srq_modify(struct srq *srq, struct ibv_srq_attr *attr, int mask)
{
	struct receive_queue *queue = &srq->queue;
	uint32_t capacity = mask & IBV_SRQ_MAX_WR ? attr->max_wr : queue->capacity;
	uint32_t limit = mask & IBV_SRQ_LIMIT ? attr->srq_limit : queue->limit;
	int error = check_depth(srq->object.device, capacity);

	if (error)
		return error;
	if (mask & ~(IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT))
		return refuse(EINVAL, "srq_attr_mask %#x has unknown bits", mask);
	if (mask & IBV_SRQ_MAX_WR &&
	    !(srq->object.device->model.attr.orig_attr.device_cap_flags & IBV_DEVICE_SRQ_RESIZE))
		return refuse(EINVAL,
			      "IBV_SRQ_MAX_WR needs IBV_DEVICE_SRQ_RESIZE, which the device lacks");
	if (limit > capacity)
		return refuse(EINVAL, "srq_limit is %u, but the SRQ holds only %u receives", limit,
			      capacity);
	if (capacity < receive_queue_count(queue))
		return refuse(EINVAL, "max_wr is %u, but %u receives are posted", capacity,
			      receive_queue_count(queue));
	if (mask & IBV_SRQ_MAX_WR)
		error = allocate(queue, capacity);
	if (!error)
		queue->limit = limit;
	srq->record->max_entries = queue->capacity;
	return error;
}

struct ibv_srq_attr srq_query(const struct srq *srq)
{
	return (struct ibv_srq_attr){ srq->queue.capacity, srq->queue.max_sge, srq->queue.limit };
}

void srq_finish(struct object *object)
{
	struct srq *srq = container_of(object, struct srq, object);

	if (srq->xrcd) {
		table_remove(&object->device->xrc_srqs, &srq->by_number);
		cq_purge(srq->cq, &srq->reaping, 0);
		srq->xrcd->object.users--;
		srq->cq->object.users--;
	}
	srq->pd->object.users--;
	board_remove_queue(object->device->board, srq->record);
	receive_queue_finish(&srq->queue);
}
