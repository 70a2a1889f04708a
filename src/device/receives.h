/* Receive queues: a QP's own, and shared ones. */
#pragma once

#include "device/cq.h"

struct receive {
	uint64_t wr_id;
	uint32_t length; /* saturates */
	uint32_t sge_count;
	struct ibv_sge sges[];
};

struct receive_queue {
	char *entries;
	uint32_t head, tail, mask, stride;
	uint32_t capacity, max_sge;
	uint32_t *shown; /* where the board gives its count */
	uint32_t domain;
	uint32_t limit; /* of an SRQ: fewer receives than this raise an event; 0 while unarmed */
	/* The transport's: whether one was taken lately, and who waits for the next. */
	bool in_use;
	struct list starved;
	struct pd *pd;
};

struct srq {
	struct object object;
	struct receive_queue queue;
	struct queue_record *record;
	struct pd *pd;
	/* XRC only. */
	struct xrcd *xrcd;
	struct cq *cq;
	struct table_node by_number;
	struct reaping reaping;
	struct ibv_srq ibv;
};

static inline struct srq *to_srq(struct ibv_srq *srq)
{
	return container_of(srq, struct srq, ibv);
}

static inline size_t receive_size(uint32_t sge_count)
{
	return sizeof(struct receive) + sge_count * sizeof(struct ibv_sge);
}

static inline uint32_t receive_queue_count(const struct receive_queue *queue)
{
	return queue->tail - queue->head;
}

static inline struct receive *receive_at(const struct receive_queue *queue, uint32_t index)
{
	return (struct receive *)(queue->entries + (size_t)(index & queue->mask) * queue->stride);
}

int receive_queue_init(struct receive_queue *queue, uint32_t capacity, uint32_t max_sge,
		       struct pd *pd);
void receive_queue_finish(struct receive_queue *queue);
/* Posts a chain of receives, up to the first that it refuses. */
int receive_queue_post(struct receive_queue *queue, struct ibv_recv_wr *wr,
		       struct ibv_recv_wr **bad);

COLD void srq_reach_limit(struct receive_queue *queue);

/* Takes from a queue that is not empty. The receive stays readable until the next post. */
static inline struct receive *receive_queue_take(struct receive_queue *queue)
{
	struct receive *receive = receive_at(queue, queue->head++);

	queue->in_use = true;
	*queue->shown = receive_queue_count(queue);
	if (unlikely(receive_queue_count(queue) < queue->limit))
		srq_reach_limit(queue);
	return receive;
}

struct ibv_srq *srq_create(struct context *context, struct ibv_srq_init_attr_ex *attr);
int srq_modify(struct srq *srq, struct ibv_srq_attr *attr, int mask);
struct ibv_srq_attr srq_query(const struct srq *srq);
struct srq *srq_find(const struct device *device, uint32_t number);
void srq_finish(struct object *object);
