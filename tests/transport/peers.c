/* What the kernel's Soft-RoCE sends, and what it needs to hear. */
#include "transport/simulation.h"

static struct burst latest_sent;

static bool record(UNUSED struct path *path, UNUSED const struct route *route,
		   const struct burst *burst, UNUSED const void *payload)
{
	latest_sent = *burst;
	return true;
}

/* The first node's QP, whose peer the test plays. */
static struct endpoint *start(struct simulation **simulation)
{
	static const struct path_ops ops = { .send = record };
	struct endpoint *ends[2];

	*simulation = simulation_start(1, (struct weather){ .cuts_packets = true });
	simulation_connect(*simulation, IBV_QPT_RC, simulation_defaults(0, IBV_MTU_1024), ends);
	(*simulation)->nodes[0].path.ops = &ops;
	return ends[0];
}

static void arrive(struct endpoint *endpoint, struct burst burst)
{
	struct sink *sink = &endpoint->transport->sink;
	struct burst_atomic operands = { 0 };

	burst.flags = BURST_FIRST | BURST_LAST | BURST_ACK_REQUEST;
	burst.pkey = endpoint->qp.pkey;
	burst.dest_qp = endpoint->qp.number;
	sink->arrive(sink, &burst, &operands, &endpoint->qp.route);
	transport_flush(endpoint->transport);
}

TEST(the_ack_of_a_duplicate_never_names_an_atomic)
{
	struct simulation *simulation;
	struct endpoint *endpoint = start(&simulation);
	const struct node *node = simulation->nodes;
	struct burst write = { BURST_WRITE, .psn = 0 };

	arrive(endpoint, write);
	arrive(endpoint, (struct burst){ BURST_FETCH_ADD, .psn = 1, .rkey = node->key,
					 .length = sizeof(struct burst_atomic),
					 .address = (uintptr_t)node->memory });
	assert_int_equal(latest_sent.operation, BURST_ATOMIC_ACK);
	arrive(endpoint, write);
	assert_int_equal(latest_sent.operation, BURST_ACK);
	assert_int_equal(latest_sent.psn, 0);

	arrive(endpoint, (struct burst){ BURST_WRITE, .psn = 2 });
	arrive(endpoint, write);
	assert_int_equal(latest_sent.psn, 2);
	simulation_end(simulation);
}

TEST(an_empty_read_response_acknowledges_an_atomic_write_and_no_other_write)
{
	struct simulation *simulation;
	struct endpoint *endpoint = start(&simulation);
	struct work atomic = node_work(simulation->nodes, IBV_WR_ATOMIC_WRITE, 0, 8);
	struct work plain = node_work(simulation->nodes, IBV_WR_RDMA_WRITE, 0, 8);

	simulation_post(endpoint, &atomic);
	simulation_post(endpoint, &plain);
	arrive(endpoint, (struct burst){ BURST_READ_RESPONSE, .psn = 0 });
	assert_int_equal(simulation_await(simulation, simulation->nodes).status, IBV_WC_SUCCESS);
	arrive(endpoint, (struct burst){ BURST_READ_RESPONSE, .psn = 1 });
	assert_int_equal(simulation_await(simulation, simulation->nodes).status,
			 IBV_WC_BAD_RESP_ERR);
	simulation_end(simulation);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_ack_of_a_duplicate_never_names_an_atomic),
		cmocka_unit_test(
			an_empty_read_response_acknowledges_an_atomic_write_and_no_other_write),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
