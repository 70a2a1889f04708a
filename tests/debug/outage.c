/* For faults.sh, which takes the port down for a while, and names the test as the argument. */
#include "support/fixture.h"

static enum ibv_port_state state_of(struct ibv_context *context)
{
	struct ibv_port_attr port;

	assert_int_equal(ibv_query_port(context, 1, &port), 0);
	return port.state;
}

TEST(reopen)
{
	for (int round = 0; round < 2; round++) {
		struct ibv_context *context = open_device();

		assert_int_equal(state_of(context), IBV_PORT_DOWN);
		assert_int_equal(ibv_close_device(context), 0);
	}
}

static void await_port(UNUSED struct process parent, UNUSED void *argument)
{
	struct ibv_context *context = open_device();

	if (state_of(context) == IBV_PORT_DOWN)
		expect_event(context, IBV_EVENT_PORT_ACTIVE);
}

TEST(inherit)
{
	struct ibv_context *context = open_device();

	child_finish(child_start(await_port, NULL));
	assert_int_equal(ibv_close_device(context), 0);
}

int main(UNUSED int argc, char **argv)
{
	const struct CMUnitTest tests[] = { DEVICE_TEST(reopen), DEVICE_TEST(inherit) };

	cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
