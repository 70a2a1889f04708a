/* Completion counters. */
#include <errno.h>
#include <sched.h>

#include "verbs/newer.h"

#define COUNTER_CALL(name) NEWER(name, "IBVERBS_1.18")

enum {
	SENDS = 1 << 0,
	RECEIVES = 1 << 1,
	READS = 1 << 2,
	WRITES = 1 << 4,
	REMOTE_WRITES = 1 << 5,
};

static int attach(struct side *side, struct ibv_comp_cntr *counter, uint32_t operations)
{
	struct counter_attachment attr = { .op_mask = operations };

	return COUNTER_CALL(ibv_qp_attach_comp_cntr)(side->qp, counter, (void *)&attr);
}

static struct ibv_comp_cntr *count(struct side *side, uint32_t operations, bool bytes)
{
	struct counter_request attr = { .counts_bytes = bytes };
	struct ibv_comp_cntr *counter =
		COUNTER_CALL(ibv_create_comp_cntr)(side->context, (void *)&attr);

	assert_non_null(counter);
	assert_int_equal(attach(side, counter, operations), 0);
	return counter;
}

static uint64_t successes(struct ibv_comp_cntr *counter)
{
	uint64_t value;

	assert_int_equal(COUNTER_CALL(ibv_read_comp_cntr)(counter, &value), 0);
	return value;
}

static uint64_t errors(struct ibv_comp_cntr *counter)
{
	uint64_t value;

	assert_int_equal(COUNTER_CALL(ibv_read_err_comp_cntr)(counter, &value), 0);
	return value;
}

TEST(counters_tally_their_own_work_signalled_or_not)
{
	struct side *a = SIDE(), *b = SIDE();
	struct ibv_comp_cntr *requests = count(a, SENDS | READS, false);
	struct ibv_comp_cntr *written = count(a, WRITES, true);
	struct ibv_comp_cntr *received = count(b, RECEIVES, true);
	struct ibv_sge sge = side_sge(a, 0, 100);

	connect_sides(a, b);
	post_receive(b, 0, 200);
	post_receive(b, 0, 200);

	struct ibv_send_wr quiet = side_request(a, IBV_WR_RDMA_WRITE, &sge);

	quiet.send_flags = 0;
	assert_int_equal(try_post(a, &quiet), 0);
	post(a, IBV_WR_SEND, 0, 30);
	post(a, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8);
	post(a, IBV_WR_RDMA_READ, 0, 8);
	while (successes(requests) < 2)
		sched_yield();
	assert_int_equal(successes(written), 100);
	assert_int_equal(successes(received), 30);
	post(a, IBV_WR_RDMA_WRITE, a->size, 1);
	move_qp(b->qp, IBV_QPS_ERR);
	assert_int_equal(successes(requests), 2);
	assert_int_equal(errors(requests), 0);
	assert_int_equal(errors(written), 1);
	assert_int_equal(errors(received), 1);
}

TEST(a_counter_is_set_and_added_to_and_wraps)
{
	struct ibv_comp_cntr *counter = count(SIDE(), SENDS, false);

	assert_int_equal(COUNTER_CALL(ibv_set_comp_cntr)(counter, UINT64_MAX), 0);
	assert_int_equal(COUNTER_CALL(ibv_inc_comp_cntr)(counter, 3), 0);
	assert_int_equal(COUNTER_CALL(ibv_set_err_comp_cntr)(counter, 5), 0);
	assert_int_equal(COUNTER_CALL(ibv_inc_err_comp_cntr)(counter, 1), 0);
	assert_int_equal(successes(counter), 2);
	assert_int_equal(errors(counter), 6);
}

TEST(a_counter_is_attached_early_and_once_and_stays_until_the_qp_goes)
{
	struct side *side = SIDE();
	struct ibv_comp_cntr *counter = count(side, SENDS, false);
	struct counter_limits limits;

	assert_int_equal(COUNTER_CALL(_ibv_query_comp_cntr_caps)(side->context, (void *)&limits,
								 sizeof(limits)),
			 0);
	assert_int_equal(limits.supported_qp_attach_ops, SENDS | RECEIVES | READS | WRITES);
	assert_int_equal(attach(side, counter, REMOTE_WRITES), EOPNOTSUPP);
	assert_int_equal(attach(side, counter, SENDS | READS), EBUSY);
	assert_int_equal(attach(SIDE(), counter, READS), EINVAL);
	side_connect(side, side_contact(side));
	assert_int_equal(attach(side, counter, READS), EINVAL);
	assert_int_equal(COUNTER_CALL(ibv_destroy_comp_cntr)(counter), EBUSY);
	assert_int_equal(ibv_destroy_qp(side->qp), 0);
	assert_int_equal(COUNTER_CALL(ibv_destroy_comp_cntr)(counter), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		DEVICE_TEST(counters_tally_their_own_work_signalled_or_not),
		DEVICE_TEST(a_counter_is_set_and_added_to_and_wraps),
		DEVICE_TEST(a_counter_is_attached_early_and_once_and_stays_until_the_qp_goes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
