/* What holds up one QP, process or queue must not hold up the others. */
#include <signal.h>
#include <string.h>
#include <sys/socket.h>

#include "verbs/rules.h"

static void write_until_refused(struct process parent, UNUSED void *state)
{
	struct side *side = SIDE();
	struct ibv_wc wc;

	connect_across(side, parent);
	fill(side->buffer, side->size, 1);
	do {
		post(side, IBV_WR_RDMA_WRITE, 0, 1024);
		wc = poll_completion(side->cq);
		tell(parent, "", 1);
	} while (wc.status == IBV_WC_SUCCESS);
	assert_int_equal(wc.status, IBV_WC_REM_ACCESS_ERR);
}

/* The writer spends much of its time in direct writes, so many stops find it in one. */
TEST(a_stopped_writer_neither_blocks_deregistration_nor_writes_after_it)
{
	for (int round = 0; round < 24; round++) {
		struct process child = child_start(write_until_refused, NULL);
		struct side *side = SIDE();

		choose_path(NULL);
		connect_across(side, child);
		for (int writes = 0; writes < 50 + round; writes++)
			hear(child, &(char){ 0 }, 1);
		child_stop(child);
		assert_int_equal(ibv_dereg_mr(side->mr), 0);
		side->mr = NULL;
		memset(side->buffer, 0, side->size);
		assert_int_equal(kill(child.pid, SIGCONT), 0);
		while (recv(child.socket, &(char){ 0 }, 1, 0) > 0)
			continue;
		child_finish(child);
		assert_true(is_zero(side->buffer, side->size));
		fixture_teardown(NULL);
	}
}

enum {
	MORE_THAN_A_RING = 4 << 20
};

static void offer_both_kinds(struct process parent, UNUSED void *state)
{
	connect_across(SIDE(.size = MORE_THAN_A_RING), parent);
	connect_across(SIDE(.type = IBV_QPT_UD), parent);
	meet(parent);
}

TEST(datagrams_do_not_wait_for_ever_behind_a_connection_to_a_stopped_peer)
{
	struct process child = child_start(offer_both_kinds, NULL);
	struct side *connected = SIDE(.size = MORE_THAN_A_RING),
		    *datagram = SIDE(.type = IBV_QPT_UD);

	connect_across(connected, child);
	connect_across(datagram, child);
	succeed(datagram, IBV_WR_SEND, 0, 8);
	child_stop(child);
	post(connected, IBV_WR_RDMA_WRITE, 0, MORE_THAN_A_RING);
	for (int i = 0; i < 3; i++)
		succeed(datagram, IBV_WR_SEND, 0, 1000);
	assert_int_equal(kill(child.pid, SIGCONT), 0);
	expect_completion(connected, IBV_WC_SUCCESS);
	meet(child);
	child_finish(child);
}

TEST(polling_what_an_ignored_overrun_left_does_not_fill_the_send_queue)
{
	struct side *a = SIDE(.type = IBV_QPT_UD, .lacks_qp = true), *b = SIDE(.type = IBV_QPT_UD);
	struct ibv_cq_init_attr_ex lossy = { .cqe = 3,
					     .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
					     .flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN };
	struct ibv_cq *cq = ibv_cq_ex_to_cq(ibv_create_cq_ex(a->context, &lossy));

	assert_non_null(cq);
	a->qp = ibv_create_qp(a->pd, &(struct ibv_qp_init_attr){ .send_cq = cq,
								 .recv_cq = cq,
								 .cap = { 16, 1, 1, 1, 0 },
								 .qp_type = IBV_QPT_UD });
	assert_non_null(a->qp);
	connect_sides(a, b);
	for (int i = 0; i < 100; i++)
		post(a, IBV_WR_SEND, 0, 8);
	assert_int_equal(poll_completion(cq).status, IBV_WC_SUCCESS);
	post(a, IBV_WR_SEND, 0, 8);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		DEVICE_TEST(a_stopped_writer_neither_blocks_deregistration_nor_writes_after_it),
		DEVICE_TEST(datagrams_do_not_wait_for_ever_behind_a_connection_to_a_stopped_peer),
		DEVICE_TEST(polling_what_an_ignored_overrun_left_does_not_fill_the_send_queue),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
