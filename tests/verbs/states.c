/* The states of a QP: how it changes between them, and what it does in each. */
#include <errno.h>

#include "support/fixture.h"

static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_XRC_SEND,
					  IBV_QPT_XRC_RECV };

static int try_modify(struct side *side, enum ibv_qp_state state, int mask)
{
	side->attr.qp_state = state;
	return ibv_modify_qp(side->qp, &side->attr, mask);
}

static int try_move(struct side *side, enum ibv_qp_state state)
{
	return try_modify(side, state, IBV_QP_STATE);
}

/* A side that is its own peer, with the attributes to go on. */
static struct side *side_in(enum ibv_qp_type type, enum ibv_qp_state state)
{
	struct side *side = SIDE(.type = type);

	side_connect_until(side, side_contact(side), state > IBV_QPS_RTS ? IBV_QPS_RTS : state);
	if (state > IBV_QPS_RTS)
		move_qp(side->qp, state);
	return side;
}

static int try_send(struct side *side)
{
	struct ibv_sge sge = side_sge(side, 0, 0);
	struct ibv_send_wr wr = side_request(side, IBV_WR_SEND, &sge);

	return try_post(side, &wr);
}

#define TO(state) (1u << IBV_QPS_##state)

TEST(only_the_changes_in_the_specification_are_allowed)
{
	static const unsigned allowed[] = {
		[IBV_QPS_RESET] = TO(RESET) | TO(INIT),
		[IBV_QPS_INIT] = TO(RESET) | TO(ERR) | TO(INIT) | TO(RTR),
		[IBV_QPS_RTR] = TO(RESET) | TO(ERR) | TO(RTS),
		[IBV_QPS_RTS] = TO(RESET) | TO(ERR) | TO(RTS) | TO(SQD),
		[IBV_QPS_SQD] = TO(RESET) | TO(ERR) | TO(RTS) | TO(SQD),
		[IBV_QPS_ERR] = TO(RESET) | TO(ERR),
	};

	for (enum ibv_qp_type type = IBV_QPT_RC; type <= IBV_QPT_UD; type++) {
		for (unsigned from = 0; from < ARRAY_SIZE(allowed); from++) {
			for (unsigned to = 0; to <= IBV_QPS_UNKNOWN && allowed[from]; to++) {
				struct side *side = side_in(type, from);
				bool is_allowed = allowed[from] >> to & 1;
				int mask = to > from ? transition_mask(type, to) : IBV_QP_STATE;

				assert_int_equal(try_modify(side, to, mask),
						 is_allowed ? 0 : EINVAL);
				assert_int_equal(qp_state_of(side->qp), is_allowed ? to : from);
			}
		}
	}
}

TEST(each_required_attribute_is_required_and_a_stray_one_is_refused)
{
	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		struct side *side = side_in(types[i], IBV_QPS_RESET);

		for (enum ibv_qp_state to = IBV_QPS_INIT; to <= IBV_QPS_RTS; to++) {
			int mask = transition_mask(types[i], to);
			int stray = types[i] == IBV_QPT_UD ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY;

			for (int bit = IBV_QP_STATE << 1; bit <= mask; bit <<= 1)
				if (mask & bit)
					assert_int_equal(try_modify(side, to, mask & ~bit), EINVAL);
			assert_int_equal(try_modify(side, to, mask | stray), EINVAL);
			assert_int_equal(try_modify(side, to, mask | IBV_QP_CAP), EINVAL);
			assert_int_equal(qp_state_of(side->qp), to - 1);
			assert_int_equal(try_modify(side, to, mask), 0);
			assert_int_equal(side->qp->state, to);
		}
	}
}

#define EXPECT_REFUSED(to, member, value)                                                          \
	do {                                                                                       \
		struct side *side = side_in(IBV_QPT_RC, (to)-1);                                   \
		side->attr.member = (value);                                                       \
		assert_int_equal(try_modify(side, to, transition_mask(IBV_QPT_RC, to)), EINVAL);   \
		assert_int_equal(qp_state_of(side->qp), (to)-1);                                   \
	} while (0)

TEST(a_value_out_of_range_is_refused)
{
	EXPECT_REFUSED(IBV_QPS_INIT, port_num, 0);
	EXPECT_REFUSED(IBV_QPS_INIT, port_num, 2);
	EXPECT_REFUSED(IBV_QPS_INIT, pkey_index, side->port.pkey_tbl_len);
	EXPECT_REFUSED(IBV_QPS_RTR, path_mtu, 0);
	EXPECT_REFUSED(IBV_QPS_RTR, path_mtu, IBV_MTU_4096 + 1);
	EXPECT_REFUSED(IBV_QPS_RTR, dest_qp_num, 1 << 24);
	EXPECT_REFUSED(IBV_QPS_RTR, min_rnr_timer, 32);
	EXPECT_REFUSED(IBV_QPS_RTR, ah_attr.port_num, 2);
	EXPECT_REFUSED(IBV_QPS_RTS, timeout, 32);
}

TEST(a_query_gives_back_the_attributes)
{
	struct side *side = side_in(IBV_QPT_RC, IBV_QPS_RTS);
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	assert_int_equal(ibv_query_qp(side->qp, &attr, ~0, &init), 0);
	assert_int_equal(attr.dest_qp_num, side->qp->qp_num);
	assert_int_equal(attr.path_mtu, side->attr.path_mtu);
	assert_int_equal(attr.sq_psn, side->attr.sq_psn);
	assert_int_equal(attr.rq_psn, side->attr.rq_psn);
	assert_int_equal(attr.qp_access_flags, side->attr.qp_access_flags);
	assert_int_equal(attr.timeout, side->attr.timeout);
	assert_int_equal(attr.ah_attr.dlid, side->port.lid);
	assert_ptr_equal(init.send_cq, side->cq);
	assert_true(init.cap.max_send_wr >= 64 && init.cap.max_inline_data >= 256);
}

TEST(receives_are_taken_from_init_and_sends_from_rts)
{
	for (enum ibv_qp_type type = IBV_QPT_RC; type <= IBV_QPT_UD; type++) {
		for (enum ibv_qp_state at = IBV_QPS_RESET; at <= IBV_QPS_RTS; at++) {
			struct side *side = side_in(type, at);

			assert_int_equal(try_post_receive(side, &(struct ibv_recv_wr){ 0 }),
					 at >= IBV_QPS_INIT ? 0 : EINVAL);
			assert_int_equal(try_send(side), at == IBV_QPS_RTS ? 0 : EINVAL);
		}
	}
}

TEST(the_error_state_flushes_in_order_what_was_posted_and_what_follows)
{
	struct side *a = SIDE(), *b = SIDE();

	connect_sides(a, b);
	for (int i = 0; i < 3; i++)
		post(a, IBV_WR_SEND, i, 1);
	post_receive(a, 3, 1);
	move_qp(a->qp, IBV_QPS_ERR);
	post(a, IBV_WR_RDMA_WRITE, 4, 1);
	post_receive(a, 5, 1);
	for (int i = 0; i < 6; i++)
		assert_int_equal(expect_completion(a, IBV_WC_WR_FLUSH_ERR).wr_id, i);
	expect_no_event(a->context);
}

TEST(requests_before_a_faulty_one_succeed)
{
	struct side *a = SIDE(), *b = SIDE();
	struct ibv_sge good = side_sge(a, 0, a->size), bad = side_sge(a, 1, a->size);

	connect_sides(a, b);

	struct ibv_send_wr first = side_request(a, IBV_WR_RDMA_READ, &good);
	struct ibv_send_wr second = side_request(a, IBV_WR_RDMA_WRITE, &bad);

	first.next = &second;
	assert_int_equal(try_post(a, &first), 0);
	expect_completion(a, IBV_WC_SUCCESS);
	expect_completion(a, IBV_WC_LOC_PROT_ERR);
}

TEST(a_reset_forgets_work_and_completions_and_the_qp_works_again)
{
	struct side *a = SIDE(), *b = SIDE();

	connect_sides(a, b);
	post(a, IBV_WR_SEND, 1, 1);
	move_qp(a->qp, IBV_QPS_ERR);
	post_receive(b, 2, 0);
	move_qp(a->qp, IBV_QPS_RESET);
	move_qp(b->qp, IBV_QPS_RESET);
	expect_no_completion(a);
	a->attr.sq_psn = 1000;
	connect_sides(a, b);
	post_receive(b, 3, 8);
	assert_int_equal(perform(a, IBV_WR_SEND, 4, 8).wr_id, 4);
	assert_int_equal(expect_completion(b, IBV_WC_SUCCESS).wr_id, 3);
}

TEST(sqd_finishes_what_has_begun_and_holds_the_rest)
{
	struct side *a = SIDE(), *b = SIDE();

	connect_sides(a, b);
	post(a, IBV_WR_SEND, 1, 0);
	a->attr.en_sqd_async_notify = 1;
	assert_int_equal(try_modify(a, IBV_QPS_SQD, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY), 0);
	post(a, IBV_WR_RDMA_READ, 2, 0);
	expect_no_event(a->context);
	post_receive(b, 0, 0);
	assert_ptr_equal(expect_event(a->context, IBV_EVENT_SQ_DRAINED).element.qp, a->qp);
	assert_int_equal(expect_completion(a, IBV_WC_SUCCESS).wr_id, 1);
	expect_completion(b, IBV_WC_SUCCESS);
	/* It still responds, and its attributes may change. */
	assert_int_equal(perform(b, IBV_WR_RDMA_READ, 0, 8).status, IBV_WC_SUCCESS);
	assert_int_equal(try_modify(a, IBV_QPS_SQD, IBV_QP_STATE | IBV_QP_TIMEOUT), 0);
	expect_no_completion(a);
	assert_int_equal(try_move(a, IBV_QPS_RTS), 0);
	assert_int_equal(expect_completion(a, IBV_WC_SUCCESS).wr_id, 2);
}

TEST(sqe_goes_on_receiving_and_leads_back_to_rts)
{
	for (enum ibv_qp_type type = IBV_QPT_UC; type <= IBV_QPT_UD; type++) {
		struct side *a = SIDE(.type = type), *b = SIDE(.type = type);

		connect_sides(a, b);
		post_receive(a, 0, 100);
		post_receive(b, 0, 100);
		assert_int_equal(perform(a, IBV_WR_SEND, a->size, 1).status, IBV_WC_LOC_PROT_ERR);
		assert_int_equal(perform(a, IBV_WR_SEND, 0, 1).status, IBV_WC_WR_FLUSH_ERR);
		assert_int_equal(perform(b, IBV_WR_SEND, 0, 1).status, IBV_WC_SUCCESS);
		assert_int_equal(expect_completion(a, IBV_WC_SUCCESS).opcode, IBV_WC_RECV);
		assert_int_equal(try_move(a, IBV_QPS_RTS), 0);
		assert_int_equal(perform(a, IBV_WR_SEND, 0, 1).status, IBV_WC_SUCCESS);
		expect_completion(b, IBV_WC_SUCCESS);
	}
}

TEST(the_first_request_in_rtr_tells_that_communication_is_established)
{
	for (enum ibv_qp_type type = IBV_QPT_RC; type <= IBV_QPT_UC; type++) {
		struct side *a = SIDE(.type = type), *b = SIDE(.type = type);

		side_connect(a, side_contact(b));
		side_connect_until(b, side_contact(a), IBV_QPS_RTR);
		for (int i = 0; i < 2; i++) {
			post_receive(b, 0, 0);
			post(a, IBV_WR_SEND, 0, 0);
			expect_completion(b, IBV_WC_SUCCESS);
		}
		assert_ptr_equal(expect_event(b->context, IBV_EVENT_COMM_EST).element.qp, b->qp);
		expect_no_event(b->context);
	}
}

TEST(a_peer_that_does_not_listen_uses_up_the_retries)
{
	enum {
		IN_INIT,
		IN_ERROR,
		DESTROYED,
		OTHER_PEER,
		PSN_AHEAD,
		CASES
	};

	for (int which = 0; which < CASES; which++) {
		struct side *a = SIDE(), *b = SIDE();
		struct contact contact = side_contact(which == OTHER_PEER ? SIDE() : a);

		a->attr.timeout = 8;
		a->attr.retry_cnt = 2;
		contact.psn -= which == PSN_AHEAD;
		side_connect(a, side_contact(b));
		side_connect_until(b, contact, which == IN_INIT ? IBV_QPS_INIT : IBV_QPS_RTS);
		if (which == IN_ERROR)
			move_qp(b->qp, IBV_QPS_ERR);
		if (which == DESTROYED)
			assert_int_equal(ibv_destroy_qp(b->qp), 0);
		fill(a->buffer, 8, 1);
		assert_int_equal(perform(a, IBV_WR_RDMA_WRITE, 0, 8).status, IBV_WC_RETRY_EXC_ERR);
		assert_int_equal(qp_state_of(a->qp), IBV_QPS_ERR);
		assert_true(is_zero(b->buffer, 8));
	}
}

TEST(a_missing_receive_uses_up_the_rnr_retries_and_spares_the_responder)
{
	for (int writes = 0; writes < 2; writes++) {
		struct side *a = SIDE(), *b = SIDE();

		a->attr.rnr_retry = 2;
		connect_sides(a, b);
		fill(a->buffer, 8, 1);
		post(a, writes ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_SEND, 0, 8);
		expect_completion(a, IBV_WC_RNR_RETRY_EXC_ERR);
		assert_int_equal(qp_state_of(b->qp), IBV_QPS_RTS);
		assert_true(is_zero(b->buffer, 8));
		expect_no_event(b->context);
	}
}

TEST(a_larger_path_mtu_than_the_peer_has_is_an_invalid_request)
{
	struct side *a = SIDE(), *b = SIDE();

	b->attr.path_mtu = IBV_MTU_512;
	connect_sides(a, b);
	assert_int_equal(perform(a, IBV_WR_RDMA_WRITE, 0, 512).status, IBV_WC_SUCCESS);
	assert_int_equal(perform(a, IBV_WR_RDMA_WRITE, 0, 513).status, IBV_WC_REM_INV_REQ_ERR);
	expect_event(b->context, IBV_EVENT_QP_REQ_ERR);
}

TEST(a_datagram_with_the_wrong_q_key_is_dropped_and_counted)
{
	struct side *a = SIDE(.type = IBV_QPT_UD), *b = SIDE(.type = IBV_QPT_UD);
	struct ibv_sge sge = side_sge(a, 0, 1);
	struct ibv_port_attr port;

	connect_sides(a, b);
	post_receive(b, 0, 100);

	struct ibv_send_wr wr = side_request(a, IBV_WR_SEND, &sge);

	wr.wr.ud.remote_qkey++;
	assert_int_equal(try_post(a, &wr), 0);
	/* The high bit stands for the sender's own Q_Key. */
	wr.wr.ud.remote_qkey = 1u << 31;
	sge.length = 2;
	assert_int_equal(try_post(a, &wr), 0);
	assert_int_equal(expect_completion(b, IBV_WC_SUCCESS).byte_len, sizeof(struct ibv_grh) + 2);
	assert_int_equal(ibv_query_port(b->context, 1, &port), 0);
	assert_int_equal(port.qkey_viol_cntr, b->port.qkey_viol_cntr + 1);
}

TEST(two_qps_talk_within_one_partition_if_one_is_a_full_member)
{
	enum {
		FULL,
		LIMITED,
		OTHER
	};
	static const struct {
		uint16_t ours, theirs;
		bool talks;
	} cases[] = { { FULL, LIMITED, true },
		      { LIMITED, LIMITED, false },
		      { FULL, OTHER, false },
		      { OTHER, OTHER, true } };

	/* A RoCE port has only the default partition. */
	if (SIDE()->port.pkey_tbl_len <= OTHER)
		skip();
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct side *a = SIDE(), *b = SIDE();

		a->attr.timeout = 8;
		a->attr.pkey_index = cases[i].ours;
		b->attr.pkey_index = cases[i].theirs;
		connect_sides(a, b);
		post(a, IBV_WR_RDMA_WRITE, 0, 8);
		expect_completion(a, cases[i].talks ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		DEVICE_TEST(only_the_changes_in_the_specification_are_allowed),
		DEVICE_TEST(each_required_attribute_is_required_and_a_stray_one_is_refused),
		DEVICE_TEST(a_value_out_of_range_is_refused),
		DEVICE_TEST(a_query_gives_back_the_attributes),
		DEVICE_TEST(receives_are_taken_from_init_and_sends_from_rts),
		DEVICE_TEST(the_error_state_flushes_in_order_what_was_posted_and_what_follows),
		DEVICE_TEST(requests_before_a_faulty_one_succeed),
		DEVICE_TEST(a_reset_forgets_work_and_completions_and_the_qp_works_again),
		DEVICE_TEST(sqd_finishes_what_has_begun_and_holds_the_rest),
		DEVICE_TEST(sqe_goes_on_receiving_and_leads_back_to_rts),
		DEVICE_TEST(the_first_request_in_rtr_tells_that_communication_is_established),
		DEVICE_TEST(a_peer_that_does_not_listen_uses_up_the_retries),
		DEVICE_TEST(a_missing_receive_uses_up_the_rnr_retries_and_spares_the_responder),
		DEVICE_TEST(a_larger_path_mtu_than_the_peer_has_is_an_invalid_request),
		DEVICE_TEST(a_datagram_with_the_wrong_q_key_is_dropped_and_counted),
		DEVICE_TEST(two_qps_talk_within_one_partition_if_one_is_a_full_member),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
