/* Keys that change in the send queue, while earlier requests are lost and sent again. */
#include "transport/simulation.h"

enum {
	TRANSFERS = 200,
	STEPS = 3, /* invalidate, register, move */
	REGIONS = 4,
	LENGTH = 3000,
	HALF = LENGTH / 2,
};

static void post_register(struct endpoint *endpoint, struct ibv_mr *mr, uint64_t id, unsigned flags)
{
	struct qp *qp = &endpoint->qp;
	struct request *request = request_at(qp, qp->sends.tail);

	assert_int_equal(request_begin(qp, qp->sends.tail, OPCODE_REGISTER, id, flags), 0);
	assert_int_equal(fast_prepare(&request->registration, mr, mr->rkey, IBV_ACCESS_LOCAL_WRITE),
			 0);
	qp->sends.tail++;
	endpoint_send(endpoint);
}

/* Its two halves are swapped. */
static struct ibv_mr *make_region(struct node *node, size_t number)
{
	uint8_t *start = node->memory + number * LENGTH;
	struct region *region = fast_create(node->pd, 2);

	assert_int_equal(
		fast_map(region, (struct iovec[]){ { start + HALF, HALF }, { start, HALF } }, 2),
		0);
	memset(start + HALF, 'a', HALF);
	memset(start, 'b', HALF);
	return &region->ibv;
}

/* Writes the region to a place of the transfer's own, or reads the first such place into it. */
static void post_transfer(struct simulation *simulation, struct endpoint *endpoint,
			  struct ibv_mr *mr, uint64_t number, bool reads)
{
	const struct node *target = &simulation->nodes[1];
	struct work invalidate = { .opcode = IBV_WR_LOCAL_INV,
				   .id = STEPS * number,
				   .immediate = mr->lkey,
				   .flags = IBV_SEND_SIGNALED };

	mr->lkey = mr->rkey = ibv_inc_rkey(mr->rkey);

	struct work move = { .opcode = reads ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
			     .id = STEPS * number + 2,
			     .sges = { { (uintptr_t)mr->addr, LENGTH, mr->lkey } },
			     .sge_count = 1,
			     .address = (uintptr_t)target->memory + (reads ? 0 : number * LENGTH),
			     .rkey = target->key,
			     .flags = IBV_SEND_SIGNALED };

	assert_true(simulation_post(endpoint, &invalidate));
	post_register(endpoint, mr, STEPS * number + 1, IBV_SEND_SIGNALED);
	assert_true(simulation_post(endpoint, &move));
}

static void run_transfers(uint64_t seed, struct weather weather)
{
	struct simulation *simulation = simulation_start(seed, weather);
	struct node *source = &simulation->nodes[0];
	const uint8_t *written = simulation->nodes[1].memory;
	struct ibv_mr *regions[REGIONS];
	struct endpoint *ends[2];
	uint64_t posted = 0;

	simulation_connect(simulation, IBV_QPT_RC, simulation_defaults(PSN_MASK - 20, IBV_MTU_1024),
			   ends);
	for (size_t i = 0; i < REGIONS; i++)
		regions[i] = make_region(source, i);
	for (uint64_t id = 0; id < STEPS * TRANSFERS; id++) {
		for (; posted < TRANSFERS && STEPS * (posted + 1) - id <= NODE_QUEUE_DEPTH;
		     posted++)
			post_transfer(simulation, ends[0], regions[random_below(&seed, REGIONS)],
				      posted, posted % 5 == 4);

		struct ibv_wc wc = simulation_await(simulation, source);

		assert_int_equal(wc.status, IBV_WC_SUCCESS);
		assert_int_equal(wc.wr_id, id);
	}
	for (size_t i = 0; i < TRANSFERS; i++, written += LENGTH)
		assert_true(i % 5 == 4 || (written[HALF - 1] == 'a' && written[HALF] == 'b'));
	simulation_end(simulation);
}

TEST(a_key_outlives_the_retries_that_need_it_and_completions_stay_in_order)
{
	for (uint64_t seed = 0; seed < 40; seed++)
		run_transfers(seed, (struct weather){ .loss = 0.03 * (double)(seed % 4),
						      .duplication = 0.05,
						      .reordering = 0.05,
						      .cuts_packets = seed % 8 < 4 });
}

TEST(a_registration_does_not_wait_for_acknowledgements_unless_it_is_fenced)
{
	for (unsigned flags = 0; flags <= IBV_SEND_FENCE; flags += IBV_SEND_FENCE) {
		struct simulation *simulation = simulation_start(1, (struct weather){ .loss = 1 });
		struct node *node = &simulation->nodes[0];
		struct work send = node_work(node, IBV_WR_SEND, 0, 8);
		struct ibv_mr *mr = make_region(node, 0);
		struct endpoint *ends[2];

		simulation_connect(simulation, IBV_QPT_RC, simulation_defaults(0, IBV_MTU_1024),
				   ends);
		assert_true(simulation_post(ends[0], &send));
		post_register(ends[0], mr, 0, flags);
		transport_flush(&node->transport);
		assert_int_equal(key_find(&node->device, mr->lkey)->rights == 0,
				 flags == IBV_SEND_FENCE);
		assert_int_equal(simulation_await(simulation, node).status, IBV_WC_RETRY_EXC_ERR);
		assert_int_equal(simulation_await(simulation, node).status, IBV_WC_WR_FLUSH_ERR);
		simulation_end(simulation);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(
			a_key_outlives_the_retries_that_need_it_and_completions_stay_in_order),
		cmocka_unit_test(
			a_registration_does_not_wait_for_acknowledgements_unless_it_is_fenced),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
