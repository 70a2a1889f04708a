/*
 * network_exercise rc|uc|ud COUNT OWN_ADDRESS [SERVER]
 *
 * Two ends each post the same seeded list of COUNT requests at the other, of every kind that the QP
 * type has, and check that every byte and every completion came once and in order. It uses only the
 * public verbs, so either end may be any RDMA device.
 */
#include <endian.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "network/peer.h"
#include "util/random.h"
#include "util/route.h"

#define POOL_BYTES ((size_t)512 * 1024)
#define GRH_BYTES 40
#define RECEIVE_MARK (UINT64_C(1) << 32)
/* Few enough that an RC sender meets RNR now and then. */
#define RC_RECEIVES 16

struct step {
	enum ibv_wr_opcode opcode;
	uint32_t length;
	uint32_t from;   /* in the pool */
	size_t place;    /* where its bytes land, on whichever side they do */
	uint64_t before; /* atomics: the counter that it must find */
};

/* The registered memory starts so; the places of the steps follow. */
struct arena {
	uint64_t counter;
	uint8_t pool[POOL_BYTES];
};

static struct peer peer;
static enum ibv_qp_type type;
static struct step *steps;
static uint32_t count;
static uint64_t atomic_count;
static uint8_t *memory, *expected;

static bool is_atomic(const struct step *step)
{
	return step->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ||
	       step->opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
}

static bool has_immediate(const struct step *step)
{
	return step->opcode == IBV_WR_SEND_WITH_IMM || step->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

static bool takes_receive(const struct step *step)
{
	return step->opcode == IBV_WR_SEND || has_immediate(step);
}

static uint32_t pick_length(uint64_t *seed)
{
	/* What is unreliable must fit in the buffers on its way. */
	uint32_t longest = type == IBV_QPT_UD ? 1024 : type == IBV_QPT_UC ? 5000 : 200000;

	switch (random_below(seed, 16)) {
	case 0:
		return random_below(seed, longest + 1);
	case 1:
	case 2:
		return min_u64(1024 * random_below(seed, 9), longest);
	default:
		return random_below(seed, min_u64(4 << random_below(seed, 12), longest));
	}
}

/* Returns the size of the memory that the steps need. */
static size_t plan(void)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND,
		IBV_WR_SEND_WITH_IMM,
		IBV_WR_RDMA_WRITE_WITH_IMM,
		IBV_WR_RDMA_WRITE,
		IBV_WR_RDMA_READ,
		IBV_WR_ATOMIC_FETCH_AND_ADD,
		IBV_WR_ATOMIC_CMP_AND_SWP,
	};
	size_t kinds = type == IBV_QPT_UD ? 2 : type == IBV_QPT_UC ? 4 : ARRAY_SIZE(opcodes);
	size_t end = sizeof(struct arena);
	uint64_t seed = 1;

	require(steps = calloc(count, sizeof(*steps)));
	for (struct step *step = steps; step < steps + count; step++) {
		/* The last one tells the other end that all have landed. */
		step->opcode = opcodes[step + 1 < steps + count ? random_below(&seed, kinds) : 0];
		step->length = is_atomic(step) ? sizeof(uint64_t) : pick_length(&seed);
		step->from = random_below(&seed, POOL_BYTES - step->length);
		step->place = round_up(end + GRH_BYTES, 8) + (is_atomic(step) ? 0 : step->from % 8);
		step->before = is_atomic(step) ? atomic_count++ : 0;
		end = step->place + step->length;
	}
	return end + GRH_BYTES;
}

static void fill_memory(size_t size)
{
	uint64_t seed = 2;

	require((memory = calloc(1, size)) && (expected = calloc(1, size)));

	uint8_t *pool = ((struct arena *)(void *)memory)->pool;

	for (size_t i = 0; i < POOL_BYTES; i += sizeof(seed))
		memcpy(pool + i, &(uint64_t){ random_next(&seed) }, sizeof(seed));
	memcpy(expected, memory, sizeof(struct arena));
	memcpy(expected, &atomic_count, sizeof(atomic_count));
	for (const struct step *step = steps; step < steps + count; step++)
		memcpy(expected + step->place,
		       is_atomic(step) ? (const void *)&step->before : pool + step->from,
		       step->length);
}

static void post_request(uint32_t index)
{
	const struct step *step = &steps[index];
	size_t source = offsetof(struct arena, pool) + step->from;
	bool fetches = step->opcode == IBV_WR_RDMA_READ || is_atomic(step);
	struct ibv_sge sge = { (uintptr_t)memory + (fetches ? step->place : source), step->length,
			       peer.mr->lkey };
	struct ibv_send_wr *bad, request = { .wr_id = index,
					     .sg_list = &sge,
					     .num_sge = step->length > 0,
					     .opcode = step->opcode,
					     .imm_data = htobe32(index) };

	if (type == IBV_QPT_UD) {
		request.wr.ud.ah = peer.ah;
		request.wr.ud.remote_qpn = peer.other.qp;
		request.wr.ud.remote_qkey = PEER_QKEY;
	} else if (is_atomic(step)) {
		request.wr.atomic.remote_addr = peer.other.address;
		request.wr.atomic.rkey = peer.other.rkey;
		request.wr.atomic.compare_add =
			step->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? 1 : step->before;
		request.wr.atomic.swap = step->before + 1;
	} else {
		request.wr.rdma.remote_addr = peer.other.address + (fetches ? source : step->place);
		request.wr.rdma.rkey = peer.other.rkey;
	}
	require(ibv_post_send(peer.qp, &request, &bad) == 0);
}

static uint32_t next_receive(uint32_t index)
{
	while (index < count && !takes_receive(&steps[index]))
		index++;
	return index;
}

static uint32_t grh_bytes(void)
{
	return type == IBV_QPT_UD ? GRH_BYTES : 0;
}

static void post_receive(void)
{
	static uint32_t index;

	index = next_receive(index);
	if (index == count)
		return;

	const struct step *step = &steps[index];
	struct ibv_sge sge = { (uintptr_t)memory + step->place - grh_bytes(),
			       step->length + grh_bytes(), peer.mr->lkey };
	struct ibv_recv_wr *bad, request = { RECEIVE_MARK | index++, NULL, &sge, sge.length > 0 };

	require(ibv_post_recv(peer.qp, &request, &bad) == 0);
}

/* A reply made from the GRH must lead back to the sender, in the class that it used. */
static void check_grh(struct ibv_wc *completion, uint8_t *bytes)
{
	struct ibv_ah_attr reply;
	struct ibv_grh grh;

	memcpy(&grh, bytes, GRH_BYTES);
	memset(bytes, 0, GRH_BYTES);
	require(completion->wc_flags & IBV_WC_GRH && completion->src_qp == peer.other.qp);
	require(ibv_init_ah_from_wc(peer.context, 1, completion, &grh, &reply) == 0);
	require(gid_equal(&reply.grh.dgid, &peer.other.gid));
	require(reply.grh.sgid_index == peer.gid_index);
	require(reply.grh.traffic_class == PEER_TRAFFIC_CLASS);
}

static void check_receive(struct ibv_wc *completion, uint32_t index)
{
	const struct step *step = &steps[index];

	require(completion->wr_id == (RECEIVE_MARK | index));
	require(completion->byte_len == step->length + grh_bytes());
	require(!!(completion->wc_flags & IBV_WC_WITH_IMM) == has_immediate(step));
	require(!has_immediate(step) || completion->imm_data == htobe32(index));
	require(memcmp(memory + step->place, expected + step->place, step->length) == 0);
	if (type == IBV_QPT_UD)
		check_grh(completion, memory + step->place - GRH_BYTES);
}

static void run(void)
{
	uint32_t posted = 0, completed = 0, received = next_receive(0);
	struct ibv_wc completion;

	while (completed < count || received < count) {
		while (posted < count && posted - completed < 64)
			post_request(posted++);
		if (ibv_poll_cq(peer.cq, 1, &completion) != 1) {
			sched_yield();
			continue;
		}
		if (completion.status)
			errx(1, "request %#llx: %s", (unsigned long long)completion.wr_id,
			     ibv_wc_status_str(completion.status));
		if (completion.wr_id & RECEIVE_MARK) {
			check_receive(&completion, received);
			received = next_receive(received + 1);
			post_receive();
			continue;
		}

		const struct step *step = &steps[completed];

		require(completion.wr_id == completed++);
		if (step->opcode == IBV_WR_RDMA_READ || is_atomic(step))
			require(!memcmp(memory + step->place, expected + step->place,
					step->length));
	}
}

int main(int argument_count, char **arguments)
{
	require(argument_count == 4 || argument_count == 5);
	type = !strcmp(arguments[1], "rc")   ? IBV_QPT_RC
	       : !strcmp(arguments[1], "uc") ? IBV_QPT_UC
					     : IBV_QPT_UD;
	count = strtoul(arguments[2], NULL, 10);

	size_t size = plan();

	fill_memory(size);
	peer_connect(&peer, type, arguments[3], arguments[4], memory, size);
	for (int i = 0; i < (type == IBV_QPT_RC ? RC_RECEIVES : PEER_QUEUE_DEPTH); i++)
		post_receive();
	peer_meet(&peer);
	run();
	peer_meet(&peer);
	require(ibv_poll_cq(peer.cq, 1, &(struct ibv_wc){ 0 }) == 0);
	require(memcmp(memory, expected, size) == 0);
	peer_close(&peer);
	printf("%u requests and %zu bytes checked\n", count, size - sizeof(struct arena));
	return 0;
}
