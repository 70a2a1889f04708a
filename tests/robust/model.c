/*
 * Random verbs from several threads and processes, against a model of memory and completions.
 *
 * Each thread is one end of an RC connection. Both ends draw the same numbers, so each knows what
 * the other does. In a round both post a batch at once, while the model runs the same requests one
 * by one with memcpy(). Then every completion and every byte must be as the model says.
 */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "robust/common.h"
#include "util/random.h"

enum {
	PROCESSES = 3,
	/* Each process meets every process, itself included. */
	LINKS = PROCESSES * (PROCESSES + 1) / 2,
	BATCH = 12,
	SLOT = 72 * 1024, /* more than two bursts */
	PIECES = 3,
};

struct memory {
	uint8_t target[2 * SLOT]; /* the peer's requests overlap freely here */
	uint8_t local[BATCH][SLOT], inbox[BATCH][SLOT];
};

struct step {
	enum ibv_wr_opcode opcode;
	unsigned flags;
	uint32_t length, offset, immediate;
	uint32_t cuts[PIECES - 1];
	uint64_t compare, operand;
	enum ibv_wc_status status;
};

struct batch {
	unsigned count;
	struct step steps[BATCH];
};

struct end {
	struct side *side;
	struct process other;
	unsigned index; /* 0 or 1 */
	uint64_t shared_random, own_random;
	struct memory models[2];
	struct batch batches[2];
	pthread_t thread;
};

static int sockets[LINKS][2];

static bool is_atomic(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
}

static bool is_send(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
}

static bool has_immediate(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

static bool takes_receive(const struct step *step)
{
	return !step->status && (is_send(step->opcode) || has_immediate(step->opcode));
}

static struct step draw_step(uint64_t *random)
{
	/* The first seven opcodes are those of every RC QP. */
	struct step step = { .opcode = random_below(random, IBV_WR_ATOMIC_FETCH_AND_ADD + 1) };
	bool only_reads = step.opcode == IBV_WR_RDMA_READ;

	step.length = random_below(random, 1 + (SLOT >> random_below(random, 15)));
	step.offset = random_below(random, SLOT >> random_below(random, 10));
	step.immediate = random_next(random);
	step.operand = random_next(random);
	for (unsigned i = 0; i < PIECES - 1; i++) {
		uint32_t from = i ? step.cuts[i - 1] : 0;

		step.cuts[i] = from + random_below(random, step.length - from + 1);
	}
	if (is_atomic(step.opcode)) {
		step.length = sizeof(uint64_t);
		step.offset -= step.offset % sizeof(uint64_t);
	} else if (!only_reads && step.length <= 256 && random_chance(random, 0.5)) {
		step.flags = IBV_SEND_INLINE;
	}
	if (random_chance(random, 0.5))
		step.flags |= IBV_SEND_SIGNALED;
	return step;
}

static void run_in_model(struct end *end, unsigned who, unsigned index)
{
	struct step *step = &end->batches[who].steps[index];
	uint8_t *local = end->models[who].local[index];
	uint8_t *remote = end->models[!who].target + step->offset;
	uint64_t word;

	if (is_send(step->opcode)) {
		memcpy(end->models[!who].inbox[index], local, step->length);
	} else if (step->opcode == IBV_WR_RDMA_READ) {
		memcpy(local, remote, step->length);
	} else if (!is_atomic(step->opcode)) {
		memcpy(remote, local, step->length);
	} else {
		memcpy(&word, memcpy(local, remote, sizeof(word)), sizeof(word));
		step->compare = word + step->operand % 2;
		if (step->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
			word += step->operand;
		else if (word == step->compare)
			word = step->operand;
		memcpy(remote, &word, sizeof(word));
	}
}

/* If `fails`, one request runs past the end of the region, and those behind it are flushed. */
static void draw_batch(struct end *end, unsigned who, bool fails)
{
	uint64_t *random = &end->shared_random;
	struct batch *batch = &end->batches[who];
	bool has_read = false;

	batch->count = 1 + random_below(random, BATCH >> random_below(random, 3));

	unsigned failure = fails ? random_below(random, batch->count) : BATCH;

	for (unsigned i = 0; i < batch->count; i++) {
		struct step *step = &batch->steps[i];

		*step = draw_step(random);
		if (i == failure)
			*step = (struct step){ .opcode = IBV_WR_RDMA_WRITE,
					       .length = step->length + 1,
					       .offset = end->side->size - step->length,
					       .status = IBV_WC_REM_ACCESS_ERR };
		/* Without a fence, a READ may see what a later request writes. */
		if (has_read && step->opcode != IBV_WR_RDMA_READ)
			step->flags |= IBV_SEND_FENCE;
		has_read = step->opcode == IBV_WR_RDMA_READ;
		if (i > failure)
			step->status = IBV_WC_WR_FLUSH_ERR;
		if (!step->status)
			run_in_model(end, who, i);
	}
	batch->steps[batch->count - 1].flags |= IBV_SEND_SIGNALED;
}

static struct ibv_send_wr build(const struct end *end, unsigned index, uint32_t lkey,
				struct ibv_sge sges[PIECES])
{
	const struct step *step = &end->batches[end->index].steps[index];
	uint64_t local = (uintptr_t)((struct memory *)end->side->buffer)->local[index];
	uint64_t remote = end->side->peer.address + step->offset;
	int pieces = is_atomic(step->opcode) ? 1 : 1 + (int)(step->immediate % PIECES);
	struct ibv_send_wr wr = { .wr_id = index,
				  .sg_list = sges,
				  .num_sge = pieces,
				  .opcode = step->opcode,
				  .send_flags = step->flags,
				  .imm_data = step->immediate,
				  .wr.rdma = { remote, end->side->peer.rkey } };

	for (int i = 0; i < pieces; i++) {
		uint32_t from = i ? step->cuts[i - 1] : 0;
		uint32_t to = i < pieces - 1 ? step->cuts[i] : step->length;

		sges[i] = (struct ibv_sge){ local + from, to - from, lkey };
	}
	if (is_atomic(step->opcode)) {
		bool adds = step->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;

		wr.wr.atomic.compare_add = adds ? step->operand : step->compare;
		wr.wr.atomic.swap = step->operand;
		wr.wr.atomic.rkey = end->side->peer.rkey;
	}
	return wr;
}

/* In chains of random length. */
static void post_requests(struct end *end, uint32_t lkey)
{
	struct ibv_send_wr requests[BATCH];
	struct ibv_sge sges[BATCH][PIECES];
	unsigned count = end->batches[end->index].count, first = 0;

	for (unsigned i = 0; i < count; i++) {
		requests[i] = build(end, i, lkey, sges[i]);
		if (i < count - 1 && random_chance(&end->own_random, 0.5)) {
			requests[i].next = &requests[i + 1];
			continue;
		}
		assert_int_equal(try_post(end->side, &requests[first]), 0);
		first = i + 1;
	}
}

static void post_receives(struct end *end)
{
	const struct batch *theirs = &end->batches[!end->index];

	for (unsigned i = 0; i < theirs->count; i++)
		if (takes_receive(&theirs->steps[i]))
			post_receive(end->side, offsetof(struct memory, inbox[i]), SLOT);
}

/* The first step from `index` on that is to give a completion to its sender, or to its receiver. */
static unsigned next_completed(const struct batch *batch, unsigned index, bool at_receiver)
{
	for (; index < batch->count; index++) {
		const struct step *step = &batch->steps[index];

		if (at_receiver ? takes_receive(step)
				: step->status || step->flags & IBV_SEND_SIGNALED)
			break;
	}
	return index;
}

static void check_receive(const struct ibv_wc *wc, const struct step *step, unsigned index)
{
	assert_int_equal(wc->status, IBV_WC_SUCCESS);
	assert_int_equal(wc->wr_id, offsetof(struct memory, inbox[index]));
	assert_int_equal(wc->opcode,
			 is_send(step->opcode) ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM);
	assert_int_equal(wc->byte_len, step->length);
	assert_int_equal(!!(wc->wc_flags & IBV_WC_WITH_IMM), has_immediate(step->opcode));
	if (has_immediate(step->opcode))
		assert_int_equal(wc->imm_data, step->immediate);
}

static void check_completions(struct end *end)
{
	const struct batch *ours = &end->batches[end->index], *theirs = &end->batches[!end->index];
	unsigned sent = next_completed(ours, 0, false), received = next_completed(theirs, 0, true);
	bool spins = random_chance(&end->own_random, 0.3);

	while (sent < ours->count || received < theirs->count) {
		struct ibv_wc wc =
			spins ? poll_completion(end->side->cq) : await_completion(end->side);

		if (wc.wr_id >= BATCH) {
			assert_true(received < theirs->count);
			check_receive(&wc, &theirs->steps[received], received);
			received = next_completed(theirs, received + 1, true);
		} else {
			assert_int_equal(wc.wr_id, sent);
			assert_int_equal(wc.status, ours->steps[sent].status);
			sent = next_completed(ours, sent + 1, false);
		}
	}
}

/* Control verbs, while the traffic of this thread and of the others is under way. */
static void meddle(struct end *end)
{
	struct side *side = end->side;
	struct ibv_qp_init_attr attr = { .send_cq = side->cq,
					 .recv_cq = side->cq,
					 .cap = { 1, 1, 1, 1, 0 },
					 .qp_type = IBV_QPT_RC };

	switch (random_below(&end->own_random, 8)) {
	case 0:
		assert_int_equal(
			ibv_resize_cq(side->cq, 2 * BATCH << random_below(&end->own_random, 5)), 0);
		break;
	case 1:
		assert_int_equal(ibv_destroy_qp(ibv_create_qp(side->pd, &attr)), 0);
		break;
	case 2:
		assert_int_equal(ibv_close_device(open_device()), 0);
		break;
	default:
		break;
	}
}

static void reconnect(struct end *end)
{
	struct side *side = end->side;

	move_qp(side->qp, IBV_QPS_RESET);
	assert_int_equal(ibv_dereg_mr(side->mr), 0);
	side->mr = ibv_reg_mr(side->pd, side->buffer, side->size, FIXTURE_ACCESS);
	side->attr.sq_psn = random_below(&end->own_random, 1 << 24);
	side->attr.path_mtu = IBV_MTU_256 + random_below(&end->shared_random, 5);
	side->attr.max_rd_atomic = 1 + random_below(&end->own_random, 16);
	connect_across(side, end->other);
}

static void play_round(struct end *end)
{
	struct side *side = end->side;
	unsigned culprit = random_below(&end->shared_random, 64);
	bool is_late = random_chance(&end->own_random, 0.2);
	/* A key that comes and goes with the round. */
	struct ibv_mr *mr = ibv_reg_mr(side->pd, side->buffer, side->size, IBV_ACCESS_LOCAL_WRITE);

	for (unsigned who = 0; who < 2; who++) {
		/* A failure ends both directions, so the other is silent then. */
		end->batches[who].count = 0;
		if (culprit != !who)
			draw_batch(end, who, culprit == who);
	}
	if (!is_late)
		post_receives(end);
	post_requests(end, mr->lkey);
	meddle(end);
	if (is_late)
		post_receives(end);
	check_completions(end);
	assert_int_equal(ibv_dereg_mr(mr), 0);
	meet_over(side, end->other);
	assert_true(memcmp(side->buffer, &end->models[end->index], sizeof(struct memory)) == 0);
	expect_no_completion(side);
	if (culprit == !end->index)
		expect_event(side->context, IBV_EVENT_QP_ACCESS_ERR);
	if (culprit < 2)
		reconnect(end);
	meet_over(side, end->other);
}

static void *play(void *argument)
{
	struct end *end = argument;

	for (size_t i = 0; i < sizeof(end->models); i += sizeof(uint64_t)) {
		uint64_t word = random_next(&end->shared_random);

		memcpy((char *)end->models + i, &word, sizeof(word));
	}
	memcpy(end->side->buffer, &end->models[end->index], sizeof(struct memory));
	connect_across(end->side, end->other);
	for (uint64_t rounds = quick_or_long(1000, 30000); rounds; rounds--)
		play_round(end);
	return NULL;
}

static void start_end(struct end *end, unsigned link, unsigned index)
{
	end->side = SIDE(.size = sizeof(struct memory));
	end->other.socket = sockets[link][index];
	end->index = index;
	end->shared_random = random_mix(test_seed() * LINKS + link);
	end->own_random = random_mix(end->shared_random + index);
	assert_int_equal(pthread_create(&end->thread, NULL, play, end), 0);
}

static void run_process(UNUSED struct process parent, void *argument)
{
	static struct end ends[PROCESSES + 1];
	unsigned self = *(unsigned *)argument, link = 0, count = 0;

	for (unsigned first = 0; first < PROCESSES; first++) {
		for (unsigned second = first; second < PROCESSES; second++, link++) {
			if (first == self)
				start_end(&ends[count++], link, 0);
			if (second == self)
				start_end(&ends[count++], link, 1);
		}
	}
	while (count)
		assert_int_equal(pthread_join(ends[--count].thread, NULL), 0);
}

TEST(random_verbs_from_many_threads_do_what_the_model_does)
{
	struct process children[PROCESSES];

	for (unsigned link = 0; link < LINKS; link++)
		assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets[link]), 0);
	for (unsigned self = 0; self < PROCESSES; self++)
		children[self] = child_start(run_process, &self);
	for (unsigned self = 0; self < PROCESSES; self++)
		child_finish(children[self]);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		DEVICE_TEST(random_verbs_from_many_threads_do_what_the_model_does),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
