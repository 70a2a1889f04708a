/* SRD through the public verbs. */

#include "efa/sides.h"

static void expect_error(struct side *side, enum ibv_wc_status status, uint32_t vendor_err)
{
	assert_int_equal(expect_completion(side, status).vendor_err, vendor_err);
	assert_int_equal(qp_state_of(side->qp), IBV_QPS_RTS);
}

static void expect_delivery(struct side *from, struct side *to, uint32_t length)
{
	fill(from->buffer, length, length);
	post_receive(to, 0, length);
	assert_int_equal(perform(from, IBV_WR_SEND, 0, length).status, IBV_WC_SUCCESS);

	struct ibv_wc wc = expect_completion(to, IBV_WC_SUCCESS);

	assert_int_equal(wc.byte_len, length);
	assert_int_equal(wc.src_qp, from->qp->qp_num);
	assert_true(is_filled(to->buffer, length, length));
}

TEST(a_send_of_up_to_the_largest_datagram_arrives_with_no_prefix)
{
	struct side *a = srd_side(), *b = srd_side();

	connect_sides(a, b);
	expect_delivery(a, b, 1);
	expect_delivery(b, a, EFA_DATAGRAM);
	post(a, IBV_WR_SEND, 0, EFA_DATAGRAM + 1);
	expect_error(a, IBV_WC_LOC_LEN_ERR, 6);
	expect_delivery(a, b, EFA_DATAGRAM);
}

static void be_a_target(struct process parent, UNUSED void *argument)
{
	struct side *side = srd_side();

	fill(side->buffer + (2 << 20), 1 << 20, 2);
	connect_across(side, parent);
	post_receive(side, 0, 0);

	struct ibv_wc wc = expect_completion(side, IBV_WC_SUCCESS);

	assert_int_equal(wc.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
	assert_int_equal(wc.imm_data, 1 << 20);
	assert_int_equal(wc.byte_len, 1 << 20);
	assert_true(is_filled(side->buffer, 2 << 20, 1));
	meet(parent);
}

TEST(rdma_reaches_another_process_and_is_not_bound_by_the_datagram_size)
{
	struct process child = child_start(be_a_target, NULL);
	struct side *side = srd_side();

	connect_across(side, child);
	fill(side->buffer, 2 << 20, 1);
	post_rdma(side, IBV_WR_RDMA_WRITE, 0, 1 << 20);
	assert_int_equal(expect_completion(side, IBV_WC_SUCCESS).opcode, IBV_WC_RDMA_WRITE);
	post_rdma(side, IBV_WR_RDMA_WRITE_WITH_IMM, 1 << 20, 1 << 20);
	expect_completion(side, IBV_WC_SUCCESS);
	post_rdma(side, IBV_WR_RDMA_READ, 2 << 20, 1 << 20);
	assert_int_equal(expect_completion(side, IBV_WC_SUCCESS).opcode, IBV_WC_SEND);
	assert_true(is_filled(side->buffer + (2 << 20), 1 << 20, 2));
	meet(child);
	child_finish(child);

	/* The peer has exited. The first request may yet go to its ring. */
	assert_int_not_equal(perform(side, IBV_WR_SEND, 0, 8).status, IBV_WC_SUCCESS);
	post(side, IBV_WR_SEND, 0, 8);
	expect_error(side, IBV_WC_REM_INV_RD_REQ_ERR, 9);
}

TEST(each_failure_has_the_cards_code_and_leaves_both_qps_working)
{
	struct side *a = srd_side(), *b = srd_side();

	connect_sides(a, b);
	a->mr->lkey ^= 1;
	post(a, IBV_WR_SEND, 0, 100);
	expect_error(a, IBV_WC_LOC_PROT_ERR, 5);
	a->mr->lkey ^= 1;

	a->peer.rkey ^= 1;
	post_rdma(a, IBV_WR_RDMA_READ, 0, 100);
	expect_error(a, IBV_WC_REM_ACCESS_ERR, 7);
	post_rdma(a, IBV_WR_RDMA_WRITE, 0, 100000);
	expect_error(a, IBV_WC_REM_ACCESS_ERR, 7);

	post_receive(b, 0, 99);
	post(a, IBV_WR_SEND, 0, 100);
	expect_error(a, IBV_WC_REM_INV_REQ_ERR, 11);
	expect_error(b, IBV_WC_LOC_LEN_ERR, 6);

	b->mr->lkey ^= 1;
	post_receive(b, 0, 100);
	b->mr->lkey ^= 1;
	post(a, IBV_WR_SEND, 0, 100);
	expect_error(a, IBV_WC_BAD_RESP_ERR, 12);
	expect_error(b, IBV_WC_LOC_PROT_ERR, 5);

	expect_delivery(a, b, 100);
	expect_no_event(a->context);
	expect_no_event(b->context);
}

TEST(a_qp_that_is_missing_unready_or_has_another_qkey_is_a_bad_destination)
{
	struct side *a = srd_side(), *b = srd_side();
	struct ibv_qp_attr qkey = { .qkey = FIXTURE_QKEY };

	side_connect(a, side_contact(b));
	post(a, IBV_WR_SEND, 0, 8);
	expect_error(a, IBV_WC_REM_INV_RD_REQ_ERR, 9);

	b->attr.qkey = 7;
	side_connect(b, side_contact(a));
	post(a, IBV_WR_SEND, 0, 8);
	expect_error(a, IBV_WC_REM_INV_RD_REQ_ERR, 9);

	assert_int_equal(ibv_modify_qp(b->qp, &qkey, IBV_QP_QKEY), 0);
	expect_delivery(a, b, 8);

	assert_int_equal(ibv_destroy_qp(b->qp), 0);
	post(a, IBV_WR_SEND, 0, 8);
	expect_error(a, IBV_WC_REM_INV_RD_REQ_ERR, 9);
}

TEST(a_send_fails_once_its_rnr_retries_are_spent)
{
	struct side *a = srd_side(), *b = srd_side();
	struct ibv_qp_attr ready = { .qp_state = IBV_QPS_RTS, .rnr_retry = 3 };

	side_connect_until(a, side_contact(b), IBV_QPS_RTR);
	assert_int_equal(
		ibv_modify_qp(a->qp, &ready, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_RNR_RETRY), 0);
	side_connect(b, side_contact(a));
	post(a, IBV_WR_SEND, 0, 8);
	post(a, IBV_WR_SEND, 0, 8);
	expect_error(a, IBV_WC_RNR_RETRY_EXC_ERR, 10);
	expect_error(a, IBV_WC_RNR_RETRY_EXC_ERR, 10);
	expect_delivery(a, b, 100);
	expect_no_completion(b);
}

TEST(by_default_a_send_waits_for_a_receive_and_holds_up_no_other_destination)
{
	struct side *a = srd_side(), *slow = srd_side(), *quick = srd_side();

	connect_sides(a, slow);
	side_connect(quick, side_contact(a));
	post(a, IBV_WR_SEND, 4096, 8);
	a->peer = side_contact(quick);
	for (int i = 0; i < 3 * EFA_DEPTH; i++)
		expect_delivery(a, quick, 8);
	post_receive(slow, 0, 8);
	assert_int_equal(expect_completion(a, IBV_WC_SUCCESS).wr_id, 4096);
	expect_completion(slow, IBV_WC_SUCCESS);
}

TEST(moving_to_error_flushes_the_requests_of_every_destination)
{
	struct side *a = srd_side(), *b = srd_side(), *c = srd_side();
	uint64_t seen = 0;

	connect_sides(a, b);
	side_connect(c, side_contact(a));
	for (size_t i = 0; i < EFA_DEPTH; i++) {
		a->peer = side_contact(i % 2 ? b : c);
		post(a, IBV_WR_SEND, i, 8);
	}
	move_qp(a->qp, IBV_QPS_ERR);
	for (int i = 0; i < EFA_DEPTH; i++) {
		struct ibv_wc wc = expect_completion(a, IBV_WC_WR_FLUSH_ERR);

		assert_int_equal(wc.vendor_err, 1);
		seen |= UINT64_C(1) << wc.wr_id;
	}
	assert_int_equal(seen, UINT64_MAX);
	expect_no_completion(a);
}

TEST(a_message_that_is_held_back_goes_even_if_the_program_makes_no_more_calls)
{
	struct side *a = srd_side(), *b = srd_side();

	connect_sides(a, b);
	/* With the default seed, some of these are held; `a` never polls. */
	for (int i = 0; i < EFA_DEPTH; i++) {
		post_receive(b, 0, 8);
		assert_int_equal(ibv_req_notify_cq(b->cq, 0), 0);
		post(a, IBV_WR_SEND, 0, 8);
		assert_true(is_readable(b->channel->fd, PATIENCE_MS));

		struct ibv_cq *cq;
		void *context;

		assert_int_equal(ibv_get_cq_event(b->channel, &cq, &context), 0);
		ibv_ack_cq_events(cq, 1);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		DEVICE_TEST(a_send_of_up_to_the_largest_datagram_arrives_with_no_prefix),
		DEVICE_TEST(rdma_reaches_another_process_and_is_not_bound_by_the_datagram_size),
		DEVICE_TEST(each_failure_has_the_cards_code_and_leaves_both_qps_working),
		DEVICE_TEST(a_qp_that_is_missing_unready_or_has_another_qkey_is_a_bad_destination),
		DEVICE_TEST(a_send_fails_once_its_rnr_retries_are_spent),
		DEVICE_TEST(
			by_default_a_send_waits_for_a_receive_and_holds_up_no_other_destination),
		DEVICE_TEST(moving_to_error_flushes_the_requests_of_every_destination),
		DEVICE_TEST(
			a_message_that_is_held_back_goes_even_if_the_program_makes_no_more_calls),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
