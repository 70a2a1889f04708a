/* Every operation, when nothing goes wrong. */
#include "support/fixture.h"

TEST(a_send_fills_a_receive_on_every_type)
{
	static const enum ibv_qp_type types[][2] = {
		{ IBV_QPT_RC, IBV_QPT_RC },
		{ IBV_QPT_UC, IBV_QPT_UC },
		{ IBV_QPT_UD, IBV_QPT_UD },
		{ IBV_QPT_XRC_SEND, IBV_QPT_XRC_RECV },
	};

	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		struct side *a = SIDE(.type = types[i][0]), *b = SIDE(.type = types[i][1]);
		size_t header = types[i][0] == IBV_QPT_UD ? sizeof(struct ibv_grh) : 0;

		connect_sides(a, b);
		fill(a->buffer, 100, 1);
		post_receive(b, 0, 200);
		assert_int_equal(perform(a, IBV_WR_SEND, 0, 100).status, IBV_WC_SUCCESS);
		assert_int_equal(expect_completion(b, IBV_WC_SUCCESS).byte_len, header + 100);
		assert_true(is_filled(b->buffer + header, 100, 1));
	}
}

static void be_written_to(struct process parent, UNUSED void *argument)
{
	struct side *side = SIDE();

	connect_across(side, parent);
	meet(parent);
	assert_true(is_filled(side->buffer, side->size, 2));
}

TEST(a_write_reaches_another_process)
{
	struct process child = child_start(be_written_to, NULL);
	struct side *side = SIDE();

	connect_across(side, child);
	fill(side->buffer, side->size, 2);
	assert_int_equal(perform(side, IBV_WR_RDMA_WRITE, 0, side->size).status, IBV_WC_SUCCESS);
	meet(child);
	child_finish(child);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		DEVICE_TEST(a_send_fills_a_receive_on_every_type),
		DEVICE_TEST(a_write_reaches_another_process),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
