/*
 * Polling a CQ. Between ibv_start_poll() and ibv_end_poll() a program may call any verb, so that
 * interface cannot hold the engine lock. It takes a batch as ibv_poll_cq() does, and reads from
 * that.
 */
#include "verbs/verb.h"

/* Returns whether the batch has a next completion. Its lock is held. */
static inline bool batch_has_more(struct cq_batch *batch)
{
	uint32_t stale = atomic_load_explicit(&batch->stale, memory_order_relaxed);

	while (unlikely(stale >> batch->next & 1))
		batch->next++;
	return batch->next < batch->count;
}

/*
 * Runs the transport for `wanted` completions. It takes up to that many into `wc`, or refills the
 * CQ's batch if `to_batch`. Sets `*yields` if the caller should.
 */
static inline uint32_t take(struct cq *cq, uint32_t wanted, struct ibv_wc *wc, bool to_batch,
			    bool *yields)
{
	struct engine *engine = engine_of(&cq->object);
	struct cq_batch *batch = cq->batch;
	uint32_t room = to_batch ? CQ_BATCH : wanted;
	enum poll_start start = engine_begin_poll(engine, cq, wanted);

	if (unlikely(start != POLL_TAKE)) {
		*yields = start == POLL_YIELD;
		return 0;
	}
	if (unlikely(engine->debugging.is_strict))
		strict_see_poll(cq, room);

	uint32_t count = cq_take(cq, room, wc, to_batch ? batch->extras : NULL);

	if (to_batch) {
		batch->next = 0;
		batch->count = count;
		atomic_store_explicit(&batch->stale, 0, memory_order_relaxed);
	}
	*yields = engine_end_poll(engine);
	return count;
}

/* What the extended interface took and did not hand out comes first. */
static NOINLINE uint32_t take_after_batch(struct cq *cq, uint32_t wanted, struct ibv_wc *wc,
					  bool *yields)
{
	struct cq_batch *batch = cq->batch;
	uint32_t count = 0;

	pthread_spin_lock(&batch->lock);
	while (count < wanted && batch_has_more(batch))
		wc[count++] = batch->entries[batch->next++];
	if (count < wanted)
		count += take(cq, wanted - count, wc + count, false, yields);
	pthread_spin_unlock(&batch->lock);
	return count;
}

/*
 * "Empty" must be recent. While the core is away a peer may answer and disconnect, and libfabric,
 * on seeing the disconnection first, reports the finished send as flushed. So a poll that yields
 * looks once more.
 */
enum {
	LOOKS = 2
};

FLAT int poll_cq(struct ibv_cq *ibv, int wanted, struct ibv_wc *wc)
{
	struct cq *cq = to_cq(ibv);

	if (verb_check_object(&cq->object))
		return -1;
	if (unlikely(wanted <= 0))
		return 0;
	for (int looks = 1;; looks++) {
		bool yields = false;
		uint32_t count = likely(!cq->batch) ? take(cq, wanted, wc, false, &yields)
						    : take_after_batch(cq, wanted, wc, &yields);

		if (count || likely(!yields) || looks == LOOKS)
			return (int)count;
		engine_yield(engine_of(&cq->object));
	}
}

static struct cq *from_extended(struct ibv_cq_ex *cq)
{
	return container_of(cq, struct cq, ex);
}

static bool refill(struct cq *cq, uint32_t wanted, bool *yields)
{
	take(cq, wanted, cq->batch->entries, true, yields);
	return batch_has_more(cq->batch);
}

static inline int present_next(struct cq *cq)
{
	const struct ibv_wc *wc = &cq->batch->entries[cq->batch->next++];

	cq->ex.wr_id = wc->wr_id;
	cq->ex.status = wc->status;
	return 0;
}

static int start_poll(struct ibv_cq_ex *extended, struct ibv_poll_cq_attr *attr)
{
	struct cq *cq = from_extended(extended);
	int error = verb_check_object(&cq->object);

	if (error)
		return error;
	if (unlikely(attr && attr->comp_mask))
		return refuse(EINVAL, "comp_mask is %#x, but must be 0", attr->comp_mask);
	for (int looks = 1;; looks++) {
		bool yields = false;

		pthread_spin_lock(&cq->batch->lock);
		if (batch_has_more(cq->batch) || refill(cq, CQ_BATCH, &yields))
			return present_next(cq);
		pthread_spin_unlock(&cq->batch->lock);
		if (likely(!yields) || looks == LOOKS)
			return ENOENT;
		engine_yield(engine_of(&cq->object));
	}
}

/* Only the start of a poll runs the transport, so that it cannot outrun the program's receives. */
static int next_poll(struct ibv_cq_ex *extended)
{
	struct cq *cq = from_extended(extended);
	bool yields;

	return batch_has_more(cq->batch) || (cq_count(cq) && refill(cq, 0, &yields))
		       ? present_next(cq)
		       : ENOENT;
}

static void end_poll(struct ibv_cq_ex *extended)
{
	pthread_spin_unlock(&from_extended(extended)->batch->lock);
}

static const struct ibv_wc *current(struct ibv_cq_ex *extended)
{
	const struct cq_batch *batch = from_extended(extended)->batch;

	return &batch->entries[cq_batch_current(batch)];
}

#define READER(type, field)                                                                        \
	static type read_##field(struct ibv_cq_ex *cq)                                             \
	{                                                                                          \
		return current(cq)->field;                                                         \
	}

READER(enum ibv_wc_opcode, opcode)
READER(uint32_t, vendor_err)
READER(uint32_t, byte_len)
READER(__be32, imm_data)
READER(uint32_t, qp_num)
READER(uint32_t, src_qp)
READER(unsigned, wc_flags)
READER(uint32_t, slid)
READER(uint8_t, sl)
READER(uint8_t, dlid_path_bits)

static uint64_t read_timestamp(struct ibv_cq_ex *extended)
{
	const struct cq_batch *batch = from_extended(extended)->batch;

	return batch->extras[current(extended) - batch->entries].timestamp;
}

static uint64_t read_wall_clock(struct ibv_cq_ex *extended)
{
	return read_timestamp(extended) + (clock_read(CLOCK_REALTIME) - clock_now());
}

void poll_set_extended_operations(struct ibv_cq_ex *cq)
{
	cq->start_poll = start_poll;
	cq->next_poll = next_poll;
	cq->end_poll = end_poll;
	cq->read_opcode = read_opcode;
	cq->read_vendor_err = read_vendor_err;
	cq->read_byte_len = read_byte_len;
	cq->read_imm_data = read_imm_data;
	cq->read_qp_num = read_qp_num;
	cq->read_src_qp = read_src_qp;
	cq->read_wc_flags = read_wc_flags;
	cq->read_slid = read_slid;
	cq->read_sl = read_sl;
	cq->read_dlid_path_bits = read_dlid_path_bits;
	cq->read_completion_ts = read_timestamp;
	cq->read_completion_wallclock_ns = read_wall_clock;
}
