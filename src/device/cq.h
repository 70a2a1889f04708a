/* Completion queues and their channels. */
#pragma once

#include "device/domain.h"

struct channel {
	struct object object;
	struct event_queue events;
	struct ibv_comp_channel ibv;
};

/* How far a QP's completions have been polled. As on hardware, polling frees send queue slots. */
struct reaping {
	_Atomic uint32_t sends; /* every request before this index is reaped */
	uint32_t unpolled;      /* the QP's entries in CQs */
};

/* A completion that an overrun has dropped may have reaped further already. */
static inline void reap_sends(struct reaping *reaping, uint32_t index)
{
	/* Release: ibv_wr_start() refills the freed slots without the lock. */
	if (likely((int32_t)(index - atomic_load_explicit(&reaping->sends, memory_order_relaxed)) >
		   0))
		atomic_store_explicit(&reaping->sends, index, memory_order_release);
}

struct completion {
	struct ibv_wc wc;
	struct reaping *reaping;
	uint32_t reaps; /* of a send: the index after its request */
	bool is_send;
};

/* What only the extended interface can read, kept only by a CQ that asks for it. */
struct completion_extra {
	union {
		uint64_t timestamp;
		union ibv_gid source; /* on EFA, which has no clock */
	};
};

enum {
	CQ_BATCH = 16
};

/* Completions on their way to ibv_start_poll(), which does not hold the engine lock. */
struct cq_batch {
	pthread_spinlock_t lock; /* held from start to end of a poll */
	uint32_t next, count;
	_Atomic uint32_t stale; /* a bit for each entry whose QP is gone */
	struct ibv_wc entries[CQ_BATCH];
	struct completion_extra extras[CQ_BATCH];
	void *vendor[4]; /* libefa's view of the CQ */
};

/* Which entry the program is reading. */
static inline uint32_t cq_batch_current(const struct cq_batch *batch)
{
	return (batch->next - 1) % CQ_BATCH;
}

enum cq_arming {
	CQ_UNARMED,
	CQ_ARMED_SOLICITED,
	CQ_ARMED,
};

struct cq {
	struct object object;
	_Atomic uint32_t count; /* may be read without the lock */
	uint32_t head, mask;
	enum cq_arming arming;
	struct completion *entries;
	struct queue_record *record;
	struct completion_extra *extras;
	struct cq_batch *batch; /* NULL unless it was made by ibv_create_cq_ex() */
	bool overrun, ignores_overrun, has_timestamps;

	struct channel *channel;
	struct pd *parent;
	struct event *event; /* made when arming, so that firing cannot fail */
	struct ibv_moderate_cq moderation;
	uint32_t moderated; /* completions whose event is being held back */
	struct timer timer;
	union {
		struct ibv_cq ibv;
		struct ibv_cq_ex ex;
	};
};

static inline struct cq *to_cq(struct ibv_cq *cq)
{
	return container_of(cq, struct cq, ibv);
}

static inline struct channel *to_channel(struct ibv_comp_channel *channel)
{
	return container_of(channel, struct channel, ibv);
}

static inline uint32_t cq_count(const struct cq *cq)
{
	return atomic_load_explicit(&cq->count, memory_order_relaxed);
}

static inline void cq_set_count(struct cq *cq, uint32_t count)
{
	atomic_store_explicit(&cq->count, count, memory_order_relaxed);
	cq->record->entries = count;
}

struct ibv_comp_channel *channel_create(struct context *context);
void channel_finish(struct object *object);

enum cq_features {
	CQ_EXTENDED = 1 << 0,
	CQ_WITH_SOURCES = 1 << 1, /* it keeps the GID of each sender */
};

struct cq *cq_create(struct context *context, const struct ibv_cq_init_attr_ex *attr,
		     unsigned features);
int cq_resize(struct cq *cq, int size);
int cq_modify(struct cq *cq, const struct ibv_modify_cq_attr *attr);
int cq_arm(struct cq *cq, bool solicited_only);
void cq_finish(struct object *object);

/* Removes the completions of a QP that is reset or destroyed. */
void cq_purge(struct cq *cq, struct reaping *reaping, uint32_t qp_number);
/* Fires the events that moderation has held back for long enough. */
void cq_run_timers(struct device *device, uint64_t now);

COLD void cq_overrun(struct cq *cq);
void cq_notice(struct cq *cq, const struct completion *completion, bool solicited);

/* Returns the next entry for the caller to fill and cq_commit(), or NULL if the CQ has overrun. */
static inline struct completion *cq_reserve(struct cq *cq)
{
	uint32_t count = cq_count(cq);

	if (unlikely(count == cq->mask || cq->overrun)) {
		cq_overrun(cq);
		return NULL;
	}
	return &cq->entries[(cq->head + count) & cq->mask];
}

static inline void cq_commit(struct cq *cq, struct completion *completion, bool solicited)
{
	completion->reaping->unpolled++;
	cq_set_count(cq, cq_count(cq) + 1);
	if (cq->arming || cq->has_timestamps)
		cq_notice(cq, completion, solicited);
}

/* Takes up to `wanted` completions. `extras` may be NULL. */
static inline uint32_t cq_take(struct cq *cq, uint32_t wanted, struct ibv_wc *wc,
			       struct completion_extra *extras)
{
	uint32_t count = cq_count(cq);
	uint32_t taken = min_u64(wanted, count);

	for (uint32_t i = 0; i < taken; i++) {
		uint32_t slot = (cq->head + i) & cq->mask;
		const struct completion *completion = &cq->entries[slot];

		wc[i] = completion->wc;
		if (extras && cq->extras)
			extras[i] = cq->extras[slot];
		completion->reaping->unpolled--;
		if (completion->is_send)
			reap_sends(completion->reaping, completion->reaps);
	}
	/* Starting over when empty keeps a huge CQ in a few cache lines. */
	cq->head = taken == count ? 0 : cq->head + taken;
	cq_set_count(cq, count - taken);
	return taken;
}
