/*
 * Seeded traffic of every kind, both ways on several QPs, through bad weather and across the PSN
 * wrap. Each message has memory of its own, so at the end every byte of both nodes is known.
 */
#include <stdlib.h>

#include "transport/simulation.h"

enum {
	CONNECTIONS = 2,
	FLOWS = 2 * CONNECTIONS,
	MESSAGES = 60,
	GAP = 24,
	SEEDS = 12
};

struct message {
	struct work work, receive;
	bool needs_receive;
	uint32_t length;
	uint64_t original; /* what an atomic must find */
};

/* One direction of a connection. */
struct flow {
	struct endpoint *from, *to;
	struct node *source, *target;
	struct message messages[MESSAGES];
	uint32_t posted, completed, receives_posted, received;
};

struct traffic {
	struct simulation *simulation;
	struct flow flows[FLOWS];
	size_t used[2];
	uint8_t *expected[2];
};

static uint64_t roll(struct traffic *traffic, uint64_t bound)
{
	return random_below(&traffic->simulation->seed, bound);
}

static uint8_t *expected_at(struct traffic *traffic, const struct node *node, uint64_t address)
{
	return traffic->expected[node - traffic->simulation->nodes] +
	       (address - (uintptr_t)node->memory);
}

/* Fresh memory with random contents, at any alignment that is a multiple of `unit`. */
static uint64_t allot(struct traffic *traffic, struct node *node, uint32_t length, uint32_t unit)
{
	size_t *used = &traffic->used[node - traffic->simulation->nodes];
	uint8_t *start = node->memory + round_up(*used + roll(traffic, GAP), unit);

	*used = start + length - node->memory;
	assert_true(*used + sizeof(uint64_t) <= NODE_MEMORY);
	for (uint32_t at = 0; at < length; at += sizeof(uint64_t))
		memcpy(start + at, &(uint64_t){ random_next(&traffic->simulation->seed) },
		       min_u64(sizeof(uint64_t), length - at));
	memcpy(expected_at(traffic, node, (uintptr_t)start), start, length);
	return (uintptr_t)start;
}

static struct work scattered(struct traffic *traffic, struct node *node, uint32_t length)
{
	struct work work = { .sge_count = 1 + roll(traffic, NODE_SGES) };

	for (uint32_t i = 0; i < work.sge_count; i++) {
		uint32_t piece = i + 1 == work.sge_count ? length : roll(traffic, length + 1);

		work.sges[i] = (struct ibv_sge){ allot(traffic, node, piece, 1), piece, node->key };
		length -= piece;
	}
	return work;
}

/* Moves `length` bytes between the expected contents of a list and of flat memory. */
static void expect_copy(struct traffic *traffic, const struct node *node, const struct work *work,
			uint8_t *flat, uint32_t length, bool to_list)
{
	for (const struct ibv_sge *sge = work->sges; length; sge++) {
		uint32_t piece = min_u64(length, sge->length);
		uint8_t *listed = expected_at(traffic, node, sge->addr);

		memcpy(to_list ? listed : flat, to_list ? flat : listed, piece);
		flat += piece;
		length -= piece;
	}
}

static uint32_t random_length(struct traffic *traffic)
{
	static const uint32_t edges[] = {
		0, 1, 8, 16, 17, 256, 1024, 4096, 4097, 32768, 65536 + 3
	};

	return roll(traffic, 2) ? edges[roll(traffic, ARRAY_SIZE(edges))]
				: roll(traffic, 1 << roll(traffic, 18));
}

static void plan_atomic(struct traffic *traffic, struct flow *flow, struct message *message,
			uint64_t word)
{
	uint8_t *value = expected_at(traffic, flow->target, word);
	struct work *work = &message->work;
	uint64_t result;

	memcpy(&message->original, value, sizeof(uint64_t));
	work->address = word;
	work->swap_add = random_next(&traffic->simulation->seed);
	work->compare = message->original + roll(traffic, 2);
	if (work->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		result = message->original + work->swap_add;
	else
		result = work->compare == message->original ? work->swap_add : message->original;
	memcpy(value, &result, sizeof(result));
	expect_copy(traffic, flow->source, work, (uint8_t *)&message->original, sizeof(uint64_t),
		    true);
}

static void plan_message(struct traffic *traffic, struct flow *flow, struct message *message,
			 uint64_t word)
{
	static uint8_t flat[1 << 17];
	enum ibv_wr_opcode opcode = roll(traffic, IBV_WR_ATOMIC_FETCH_AND_ADD + 1);
	uint32_t length =
		opcodes[opcode].traits & OPCODE_ATOMIC ? sizeof(uint64_t) : random_length(traffic);
	struct work *work = &message->work;

	*work = scattered(traffic, flow->source, length);
	work->opcode = opcode;
	work->rkey = flow->target->key;
	work->immediate = roll(traffic, UINT32_MAX);
	work->flags = roll(traffic, 8) ? 0 : IBV_SEND_FENCE;
	message->length = length;
	message->needs_receive =
		opcode >= IBV_WR_RDMA_WRITE_WITH_IMM && opcode <= IBV_WR_SEND_WITH_IMM;
	if (opcodes[opcode].traits & OPCODE_ATOMIC) {
		plan_atomic(traffic, flow, message, word);
	} else if (opcodes[opcode].completes_as == IBV_WC_SEND) {
		message->receive = scattered(traffic, flow->target, length + roll(traffic, GAP));
		expect_copy(traffic, flow->source, work, flat, length, false);
		expect_copy(traffic, flow->target, &message->receive, flat, length, true);
	} else {
		work->address = allot(traffic, flow->target, length, 1);
		expect_copy(traffic, flow->source, work,
			    expected_at(traffic, flow->target, work->address), length,
			    opcode == IBV_WR_RDMA_READ);
	}
	work->id = message->receive.id = (uintptr_t)flow;
}

static void plan(struct traffic *traffic, int index, struct endpoint *ends[2])
{
	struct flow *flow = &traffic->flows[index];
	int side = index % 2;

	*flow = (struct flow){ .from = ends[side],
			       .to = ends[!side],
			       .source = &traffic->simulation->nodes[side],
			       .target = &traffic->simulation->nodes[!side] };

	uint64_t word = allot(traffic, flow->target, sizeof(uint64_t), sizeof(uint64_t));

	for (int i = 0; i < MESSAGES; i++)
		plan_message(traffic, flow, &flow->messages[i], word);
}

static void skip_to_receive(const struct flow *flow, uint32_t *index)
{
	while (*index < MESSAGES && !flow->messages[*index].needs_receive)
		++*index;
}

/* Receives are often late, so that RNR happens. */
static void post_some(struct traffic *traffic, struct flow *flow)
{
	for (uint64_t count = roll(traffic, 6); count && flow->posted < MESSAGES; count--)
		flow->posted += simulation_post(flow->from, &flow->messages[flow->posted].work);
	skip_to_receive(flow, &flow->receives_posted);
	if (flow->receives_posted < MESSAGES && !roll(traffic, 12))
		flow->receives_posted += simulation_post_receive(
			flow->to, &flow->messages[flow->receives_posted].receive);
}

static void check_list(struct traffic *traffic, const struct node *node, const struct work *work)
{
	for (const struct ibv_sge *sge = work->sges; sge < work->sges + work->sge_count; sge++)
		assert_int_equal(memcmp(to_pointer(sge->addr),
					expected_at(traffic, node, sge->addr), sge->length),
				 0);
}

/* Completions come once, in order, and only when the bytes are in place. */
static void check_completion(struct traffic *traffic, const struct ibv_wc *wc)
{
	struct flow *flow = to_pointer(wc->wr_id);
	bool is_receive = wc->opcode & IBV_WC_RECV;

	assert_int_equal(wc->status, IBV_WC_SUCCESS);
	skip_to_receive(flow, &flow->received);
	assert_true((is_receive ? flow->received : flow->completed) < MESSAGES);

	const struct message *message =
		&flow->messages[is_receive ? flow->received++ : flow->completed++];
	const struct work *work = &message->work;

	assert_int_equal(wc->byte_len, message->length);
	if (!is_receive)
		assert_int_equal(wc->opcode, opcodes[work->opcode].completes_as);
	else if (work->opcode != IBV_WR_SEND)
		assert_int_equal(wc->imm_data, work->immediate);
	check_list(traffic, flow->source, work);
	check_list(traffic, flow->target, &message->receive);
	if (opcodes[work->opcode].completes_as == IBV_WC_RDMA_WRITE)
		assert_int_equal(memcmp(to_pointer(work->address),
					expected_at(traffic, flow->target, work->address),
					message->length),
				 0);
}

static bool take_turn(struct traffic *traffic)
{
	bool is_done = true;
	struct ibv_wc wc = { 0 };

	for (struct flow *flow = traffic->flows; flow < traffic->flows + FLOWS; flow++) {
		post_some(traffic, flow);
		is_done &= flow->completed == MESSAGES;
	}
	simulation_step(traffic->simulation);
	for (int side = 0; side < 2; side++)
		while (cq_take(traffic->simulation->nodes[side].cq, 1, &wc, NULL))
			check_completion(traffic, &wc);
	assert_true(traffic->simulation->now < 60 * SECOND);
	return !is_done;
}

static void run_traffic(uint64_t seed, struct weather weather)
{
	struct traffic *traffic = calloc(1, sizeof(*traffic));
	struct simulation *simulation = traffic->simulation = simulation_start(seed, weather);
	struct endpoint *ends[2];

	for (int side = 0; side < 2; side++) {
		traffic->expected[side] = calloc(1, NODE_MEMORY);
		simulation->nodes[side].path.probe_delay =
			seed % 2 || weather.loss > 0.05 ? 100 * MICROSECOND : 0;
	}
	for (int flow = 0; flow < FLOWS; flow++) {
		if (flow % 2 == 0)
			simulation_connect(simulation, IBV_QPT_RC,
					   simulation_defaults(PSN_MASK - roll(traffic, 50),
							       1 + roll(traffic, IBV_MTU_4096)),
					   ends);
		plan(traffic, flow, ends);
	}
	while (take_turn(traffic))
		continue;
	/* Whatever duplicates are still about must change nothing, and then all must fall silent.
	 */
	while (simulation_step(simulation))
		assert_true(simulation->now < 61 * SECOND);
	for (int side = 0; side < 2; side++) {
		assert_int_equal(cq_count(simulation->nodes[side].cq), 0);
		assert_int_equal(memcmp(simulation->nodes[side].memory, traffic->expected[side],
					traffic->used[side] + GAP),
				 0);
		assert_true(ends[side]->requester.acked > PSN_MASK);
		free(traffic->expected[side]);
	}
	assert_int_equal(simulation->lost > 0, weather.loss > 0);
	simulation_end(simulation);
	free(traffic);
}

static void run_in(struct weather weather)
{
	const char *wanted = getenv("SEEDS");
	uint64_t seeds = wanted ? strtoull(wanted, NULL, 0) : SEEDS;

	for (uint64_t seed = 0; seed < seeds; seed++) {
		weather.cuts_packets = seed / 2 % 2;
		weather.room = seed / 4 % 3 * 3;
		run_traffic(seed, weather);
	}
}

TEST(every_byte_arrives_over_a_perfect_link)
{
	run_in((struct weather){ 0 });
}

TEST(every_byte_arrives_once_despite_loss)
{
	run_in((struct weather){ .loss = 0.03 });
}

TEST(every_byte_arrives_once_despite_duplicates)
{
	run_in((struct weather){ .duplication = 0.2 });
}

TEST(every_byte_arrives_in_order_despite_reordering)
{
	run_in((struct weather){ .reordering = 0.1 });
}

TEST(every_byte_arrives_once_and_in_order_through_a_storm)
{
	run_in((struct weather){ .loss = 0.15, .duplication = 0.1, .reordering = 0.1 });
}

TEST(uc_loses_whole_messages_and_damages_none)
{
	enum {
		LENGTH = 3000,
		COUNT = 400
	};
	struct simulation *simulation =
		simulation_start(7, (struct weather){ .loss = 0.05, .cuts_packets = true });
	struct node *source = &simulation->nodes[0], *target = &simulation->nodes[1];
	struct work receive = node_work(target, 0, 0, LENGTH);
	struct endpoint *ends[2];
	struct ibv_wc wc = { 0 };
	int delivered = 0;

	simulation_connect(simulation, IBV_QPT_UC,
			   simulation_defaults(PSN_MASK - 100, IBV_MTU_1024), ends);
	simulation_post_receive(ends[1], &receive);
	for (int i = 0; i < COUNT; i++) {
		struct work send = node_work(source, IBV_WR_SEND, 0, LENGTH);
		uint64_t lost = simulation->lost;

		memset(source->memory, i, LENGTH);
		simulation_post(ends[0], &send);
		assert_int_equal(simulation_await(simulation, source).status, IBV_WC_SUCCESS);
		while (simulation_step(simulation))
			continue;
		assert_int_equal(cq_take(target->cq, 1, &wc, NULL), simulation->lost == lost);
		if (simulation->lost != lost)
			continue;
		assert_int_equal(wc.byte_len, LENGTH);
		assert_memory_equal(source->memory, target->memory, LENGTH);
		simulation_post_receive(ends[1], &receive);
		delivered++;
	}
	assert_in_range(delivered, COUNT / 2, COUNT - 1);
	simulation_end(simulation);
}

/* At the smallest MTU each of these takes half of all PSNs, which is the most that can be told
 * apart. */
TEST(the_largest_messages_follow_each_other_at_the_smallest_mtu)
{
	struct simulation *simulation = simulation_start(3, (struct weather){ .room = 4 });
	struct node *source = &simulation->nodes[0], *target = &simulation->nodes[1];
	struct work send = { .opcode = IBV_WR_SEND,
			     .sges = { { 0, 1u << 31, region_create_null(source->pd)->ibv.lkey } },
			     .sge_count = 1 };
	struct work receive = { .sges = { { 0, 1u << 31,
					    region_create_null(target->pd)->ibv.lkey } },
				.sge_count = 1 };
	struct endpoint *ends[2];

	simulation_connect(simulation, IBV_QPT_RC, simulation_defaults(5, IBV_MTU_256), ends);
	for (int i = 0; i < 2; i++) {
		simulation_post_receive(ends[1], &receive);
		simulation_post(ends[0], &send);
	}
	for (int i = 0; i < 2; i++) {
		assert_int_equal(simulation_await(simulation, source).status, IBV_WC_SUCCESS);
		assert_int_equal(simulation_await(simulation, target).byte_len, 1u << 31);
	}
	assert_int_equal(ends[1]->qp.record->expected_psn, 5);
	assert_int_equal(ends[0]->qp.record->counters.retries, 0);
	simulation_end(simulation);
}

TEST(a_backlog_of_short_messages_does_not_starve_another_qp)
{
	struct simulation *simulation = simulation_start(1, (struct weather){ .room = 2 });
	struct work write = node_work(simulation->nodes, IBV_WR_RDMA_WRITE, 0, 0);
	struct ibv_qp_attr attr = simulation_defaults(0, IBV_MTU_1024);
	struct endpoint *busy[2], *modest[2];
	int ahead = 0;

	simulation_connect(simulation, IBV_QPT_RC, attr, busy);
	simulation_connect(simulation, IBV_QPT_RC, attr, modest);
	while (simulation_post(busy[0], &write))
		continue;
	simulation_post(modest[0], &write);
	while (simulation_await(simulation, simulation->nodes).qp_num != modest[0]->qp.number)
		ahead++;
	assert_in_range(ahead, 0, 8);
	simulation_end(simulation);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_byte_arrives_over_a_perfect_link),
		cmocka_unit_test(every_byte_arrives_once_despite_loss),
		cmocka_unit_test(every_byte_arrives_once_despite_duplicates),
		cmocka_unit_test(every_byte_arrives_in_order_despite_reordering),
		cmocka_unit_test(every_byte_arrives_once_and_in_order_through_a_storm),
		cmocka_unit_test(a_backlog_of_short_messages_does_not_starve_another_qp),
		cmocka_unit_test(uc_loses_whole_messages_and_damages_none),
		cmocka_unit_test(the_largest_messages_follow_each_other_at_the_smallest_mtu),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
