/* When a requester gives up, on the virtual clock. */
#include "transport/simulation.h"

static struct simulation *start_sending(struct weather weather, struct ibv_qp_attr attr,
					struct endpoint *ends[2])
{
	struct simulation *simulation = simulation_start(1, weather);
	struct work send = node_work(&simulation->nodes[0], IBV_WR_SEND, 0, 8);

	simulation_connect(simulation, IBV_QPT_RC, attr, ends);
	simulation_post(ends[0], &send);
	simulation_post(ends[0], &send);
	return simulation;
}

static void expect_failure(struct simulation *simulation, enum ibv_wc_status status, uint64_t after)
{
	assert_int_equal(simulation_await(simulation, simulation->nodes).status, status);
	assert_in_range(simulation->now, after, after + 200 * MICROSECOND);
	assert_int_equal(simulation_await(simulation, simulation->nodes).status,
			 IBV_WC_WR_FLUSH_ERR);
	simulation_end(simulation);
}

TEST(a_cut_link_fails_after_one_timeout_for_each_try)
{
	struct ibv_qp_attr attr = simulation_defaults(0, IBV_MTU_1024);
	struct endpoint *ends[2];

	attr.timeout = 14;
	for (attr.retry_cnt = 0; attr.retry_cnt <= 7; attr.retry_cnt++)
		expect_failure(start_sending((struct weather){ .loss = 1 }, attr, ends),
			       IBV_WC_RETRY_EXC_ERR, (attr.retry_cnt + 1) * (UINT64_C(4096) << 14));
}

TEST(probes_neither_hasten_nor_delay_the_failure)
{
	struct simulation *simulation =
		simulation_start(1, (struct weather){ .loss = 1, .cuts_packets = true });
	struct work send = node_work(simulation->nodes, IBV_WR_SEND, 0, 8);
	struct endpoint *ends[2];

	simulation->nodes[0].path.probe_delay = 100 * MICROSECOND;
	simulation_connect(simulation, IBV_QPT_RC, simulation_defaults(0, IBV_MTU_1024), ends);
	simulation_post(ends[0], &send);
	simulation_post(ends[0], &send);
	expect_failure(simulation, IBV_WC_RETRY_EXC_ERR, 8 * (UINT64_C(4096) << 10));
}

TEST(a_qp_whose_peer_is_gone_does_not_hold_the_window_from_others)
{
	struct simulation *simulation =
		simulation_start(1, (struct weather){ .cuts_packets = true });
	struct work write = node_work(simulation->nodes, IBV_WR_RDMA_WRITE, 0, 1 << 20);
	struct ibv_qp_attr attr = simulation_defaults(0, IBV_MTU_1024);
	struct endpoint *dead[2], *live[2];

	attr.timeout = 18;
	simulation->nodes[0].path.probe_delay = 100 * MICROSECOND;
	simulation_connect(simulation, IBV_QPT_RC, attr, dead);
	simulation_connect(simulation, IBV_QPT_RC, attr, live);
	endpoint_fail(dead[1]);
	write.address = (uintptr_t)simulation->nodes[1].memory;
	write.rkey = simulation->nodes[1].key;
	simulation_post(dead[0], &write);
	simulation_post(live[0], &write);
	assert_int_equal(simulation_await(simulation, simulation->nodes).status, IBV_WC_SUCCESS);
	assert_true(simulation->now < 10 * MILLISECOND);
	simulation_end(simulation);
}

TEST(a_retry_that_cannot_leave_yet_is_not_counted)
{
	struct weather weather = { .loss = 1, .cuts_packets = true };
	struct endpoint *ends[2];
	struct simulation *simulation =
		start_sending(weather, simulation_defaults(0, IBV_MTU_1024), ends);
	struct node *node = simulation->nodes;
	struct work receive = node_work(&simulation->nodes[1], 0, 0, 8);

	/* The first try is lost, and then others keep the path full for many timeouts. */
	simulation->weather.loss = 0;
	node->on_the_way = simulation->weather.room = 8;
	while (simulation->now < SECOND)
		assert_true(simulation_step(simulation));
	node->on_the_way = 0;
	node->transport.sink.room(&node->transport.sink, &node->path);
	simulation_post_receive(ends[1], &receive);
	assert_int_equal(simulation_await(simulation, node).status, IBV_WC_SUCCESS);
	simulation_end(simulation);
}

TEST(a_timeout_of_zero_waits_for_ever_without_waking)
{
	struct ibv_qp_attr attr = simulation_defaults(0, IBV_MTU_1024);
	struct endpoint *ends[2];

	attr.timeout = 0;

	struct simulation *simulation = start_sending((struct weather){ .loss = 1 }, attr, ends);

	assert_false(simulation_step(simulation));
	assert_int_equal(cq_count(simulation->nodes[0].cq), 0);
	simulation_end(simulation);
}

TEST(rnr_retries_wait_for_the_responders_timer)
{
	static const struct {
		uint8_t code;
		uint64_t microseconds;
	} timers[] = { { 0, 655360 }, { 1, 10 }, { 12, 640 }, { 13, 960 }, { 31, 491520 } };
	struct ibv_qp_attr attr = simulation_defaults(0, IBV_MTU_1024);
	struct endpoint *ends[2];

	for (size_t i = 0; i < ARRAY_SIZE(timers); i++) {
		attr.min_rnr_timer = timers[i].code;
		for (attr.rnr_retry = 0; attr.rnr_retry < 7; attr.rnr_retry += 3)
			expect_failure(start_sending((struct weather){ 0 }, attr, ends),
				       IBV_WC_RNR_RETRY_EXC_ERR,
				       attr.rnr_retry * timers[i].microseconds * MICROSECOND);
	}
}

TEST(posting_a_receive_ends_a_local_peers_rnr_wait)
{
	struct ibv_qp_attr attr = simulation_defaults(0, IBV_MTU_1024);
	struct endpoint *ends[2];

	attr.min_rnr_timer = 0;

	struct simulation *simulation = start_sending((struct weather){ 0 }, attr, ends);
	struct work receive = node_work(&simulation->nodes[1], 0, 0, 8);

	while (!ends[0]->requester.rnr_waiting)
		assert_true(simulation_step(simulation));
	simulation_post_receive(ends[1], &receive);
	assert_int_equal(simulation_await(simulation, simulation->nodes).status, IBV_WC_SUCCESS);
	assert_true(simulation->now < MILLISECOND);
	simulation_end(simulation);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_cut_link_fails_after_one_timeout_for_each_try),
		cmocka_unit_test(probes_neither_hasten_nor_delay_the_failure),
		cmocka_unit_test(a_qp_whose_peer_is_gone_does_not_hold_the_window_from_others),
		cmocka_unit_test(a_retry_that_cannot_leave_yet_is_not_counted),
		cmocka_unit_test(a_timeout_of_zero_waits_for_ever_without_waking),
		cmocka_unit_test(rnr_retries_wait_for_the_responders_timer),
		cmocka_unit_test(posting_a_receive_ends_a_local_peers_rnr_wait),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
