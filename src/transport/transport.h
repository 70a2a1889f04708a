/*
 * The transport: the requester and responder of every QP. It does no I/O and reads no clock. Bursts
 * leave through paths and arrive at its sink, and only the two alarm calls are told the time.
 *
 * Every call holds the engine lock. Calls queue work that they cannot finish; before unlocking, the
 * caller runs transport_flush(), and transport_start_alarms() if transport_needs_time().
 */
#pragma once

#include "transport/endpoint.h"

enum {
	DIRECTORY_BITS = 12,
	DIRECTORY_SIZE = 1 << DIRECTORY_BITS
};

struct transport {
	struct device *device;
	struct sink sink;
	/* Returns the path to a QP, or NULL with device->reason set. */
	struct path *(*find_path)(struct transport *transport, const struct route *route,
				  uint32_t dest_qp);
	/* Unless NULL, it sees each request that is about to succeed. */
	void (*completing)(struct endpoint *endpoint, struct request *request);

	/* While `goal` is set, arrivals pause once that CQ holds `goal_count` completions. */
	const struct cq *goal;
	uint32_t goal_count;
	/* Set when a burst that the sink made wait may be offered again. The caller clears it. */
	bool wait_ended;

	/* Of every 2^32 SRD requests, this many let the next one overtake them. */
	uint32_t srd_overtaking;
	uint64_t srd_seed;
	/* Counts, so that no two flows of this process share one; from a random start, for others.
	 */
	uint32_t srd_identity;
	struct list holding; /* the flows of SRD QPs that keep a request back for that */

	struct list busy;    /* paths */
	struct list doomed;  /* endpoints whose CQ has overrun */
	struct list unarmed; /* alarms that have yet to learn the time */
	struct timers alarms;
	struct path nowhere; /* takes and loses everything */

	struct endpoint **directory[DIRECTORY_SIZE]; /* by QP number, in two levels */
	alignas(CACHE_LINE) char scratch[BURST_MAX_BYTES];
};

/* `transport` is zeroed memory; the caller then sets find_path. */
void transport_init(struct transport *transport, struct device *device);
void transport_finish(struct transport *transport);

void transport_serve(struct transport *transport);

static inline bool transport_is_busy(const struct transport *transport)
{
	return !list_is_empty(&transport->busy) || !list_is_empty(&transport->doomed);
}

/* Sends what is owed and queued, up to a budget; the transport stays busy if that runs out. */
static inline void transport_flush(struct transport *transport)
{
	if (transport_is_busy(transport))
		transport_serve(transport);
}

void transport_release_all(struct transport *transport);

/* The program has turned from posting to waiting, so nothing is kept back any longer. */
static inline void transport_release(struct transport *transport)
{
	if (unlikely(!list_is_empty(&transport->holding)))
		transport_release_all(transport);
}

static inline bool transport_needs_time(const struct transport *transport)
{
	return !list_is_empty(&transport->unarmed);
}

/* Starts the alarms that were set since the last call, and fires none. */
void transport_start_alarms(struct transport *transport, uint64_t now);
/* Fires those that are due. Whatever has arrived by `now` must have been given to the sink. */
void transport_run_alarms(struct transport *transport, uint64_t now);

static inline uint64_t transport_next_alarm(const struct transport *transport)
{
	return timers_next(&transport->alarms);
}

static inline struct endpoint *transport_find(const struct transport *transport, uint32_t number)
{
	struct endpoint **block =
		transport->directory[number >> DIRECTORY_BITS & (DIRECTORY_SIZE - 1)];

	return block ? block[number & (DIRECTORY_SIZE - 1)] : NULL;
}

/* Makes a QP with this unused number, whose record on the board is `record`. */
struct endpoint *endpoint_create(struct transport *transport, struct context *context,
				 struct ibv_qp_init_attr_ex *attr, uint32_t number,
				 struct qp_record *record);
/* Ends all its work. The object is then retired and freed like any other. */
void endpoint_finish(struct endpoint *endpoint);
int endpoint_modify(struct endpoint *endpoint, const struct ibv_qp_attr *attr, int mask);
void endpoint_query(struct endpoint *endpoint, struct ibv_qp_attr *attr);
/* Moves it to ERR and flushes its queues. */
void endpoint_fail(struct endpoint *endpoint);

/* The send queue's tail has moved. */
void endpoint_send(struct endpoint *endpoint);
/* Completes the only unfinished request, which the caller has carried out by other means. */
void endpoint_complete_directly(struct endpoint *endpoint);

int endpoint_post_receives(struct endpoint *endpoint, struct ibv_recv_wr *wr,
			   struct ibv_recv_wr **bad);
int srq_post_receives(struct srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
/* The queue is about to be freed. */
void receive_queue_dismiss(struct receive_queue *queue);
