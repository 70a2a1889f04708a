/* Completion queues, their events, and shared receive queues. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>

#include "support/fixture.h"
#include "util/clock.h"

/* A side that is its own peer, and whose QP completes on `cq`. */
static void loop_on(struct side *side, struct ibv_cq *cq)
{
	struct ibv_qp_init_attr init = {
		.send_cq = cq, .recv_cq = cq, .cap = { 64, 64, 1, 1, 0 }, .qp_type = IBV_QPT_RC
	};

	assert_non_null(cq);
	side->cq = cq;
	side->qp = ibv_create_qp(side->pd, &init);
	assert_non_null(side->qp);
	side_connect(side, side_contact(side));
}

/* Returns once `count` signalled WRITEs have completed, without polling their CQ. */
static void complete_writes(struct side *side, int count)
{
	struct ibv_qp_attr drain = { .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1 };

	for (int i = 0; i < count; i++)
		post(side, IBV_WR_RDMA_WRITE, i, 0);
	assert_int_equal(ibv_modify_qp(side->qp, &drain, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY),
			 0);
	expect_event(side->context, IBV_EVENT_SQ_DRAINED);
	move_qp(side->qp, IBV_QPS_RTS);
}

static void take_cq_event(struct side *side)
{
	struct ibv_cq *cq;
	void *context;

	assert_true(is_readable(side->channel->fd, PATIENCE_MS));
	assert_int_equal(ibv_get_cq_event(side->channel, &cq, &context), 0);
	assert_ptr_equal(cq, side->cq);
	assert_ptr_equal(context, side);
	ibv_ack_cq_events(cq, 1);
	assert_false(is_readable(side->channel->fd, 0));
}

TEST(arming_gives_one_event_for_the_next_completion_only)
{
	struct side *side = SIDE();

	side_connect(side, side_contact(side));
	complete_writes(side, 1);
	assert_int_equal(ibv_req_notify_cq(side->cq, 0), 0);
	assert_false(is_readable(side->channel->fd, 0));
	complete_writes(side, 2);
	take_cq_event(side);
}

TEST(arming_for_solicited_waits_for_a_solicited_message_or_an_error)
{
	struct side *a = SIDE(), *b = SIDE();
	struct ibv_sge sge = side_sge(a, 0, 0);

	connect_sides(a, b);
	for (int i = 0; i < 3; i++)
		post_receive(b, 0, 0);
	assert_int_equal(ibv_req_notify_cq(b->cq, 1), 0);
	assert_int_equal(perform(a, IBV_WR_SEND, 0, 0).status, IBV_WC_SUCCESS);
	assert_false(is_readable(b->channel->fd, 0));

	struct ibv_send_wr wr = side_request(a, IBV_WR_SEND, &sge);

	wr.send_flags |= IBV_SEND_SOLICITED;
	assert_int_equal(try_post(a, &wr), 0);
	take_cq_event(b);
	assert_int_equal(ibv_req_notify_cq(b->cq, 1), 0);
	move_qp(b->qp, IBV_QPS_ERR);
	take_cq_event(b);
}

TEST(descriptors_that_do_not_block_give_eagain)
{
	struct side *side = SIDE();
	struct ibv_async_event event;
	struct ibv_cq *cq;
	void *context;

	assert_int_equal(fcntl(side->channel->fd, F_SETFL, O_NONBLOCK), 0);
	assert_int_equal(fcntl(side->context->async_fd, F_SETFL, O_NONBLOCK), 0);
	assert_int_equal(ibv_get_cq_event(side->channel, &cq, &context), -1);
	assert_int_equal(errno, EAGAIN);
	assert_int_equal(ibv_get_async_event(side->context, &event), -1);
	assert_int_equal(errno, EAGAIN);
}

TEST(moderation_holds_an_event_back_until_its_count_or_its_period)
{
	struct side *side = SIDE();
	struct ibv_modify_cq_attr attr = { IBV_CQ_ATTR_MODERATE, { 4, 4000 } };
	uint64_t start = clock_now();

	side_connect(side, side_contact(side));
	assert_int_equal(ibv_modify_cq(side->cq, &attr), 0);
	assert_int_equal(ibv_req_notify_cq(side->cq, 0), 0);
	complete_writes(side, 3);
	take_cq_event(side);
	assert_true(clock_now() - start >= 4 * MILLISECOND);
	assert_int_equal(ibv_req_notify_cq(side->cq, 0), 0);
	complete_writes(side, 4);
	assert_true(is_readable(side->channel->fd, 0));
}

TEST(resizing_keeps_the_completions_in_order)
{
	struct side *side = SIDE(.lacks_qp = true);

	loop_on(side, ibv_create_cq(side->context, 5, side, NULL, 0));
	complete_writes(side, 5);
	assert_int_equal(poll_completion(side->cq).wr_id, 0);
	assert_int_equal(ibv_resize_cq(side->cq, 3), EINVAL);
	assert_int_equal(ibv_resize_cq(side->cq, 44), 0);
	assert_true(side->cq->cqe >= 44);
	complete_writes(side, 40);
	for (int i = 1; i < 45; i++)
		assert_int_equal(poll_completion(side->cq).wr_id, i < 5 ? i : i - 5);
}

TEST(one_completion_too_many_overruns_the_cq_and_fails_the_qp)
{
	struct side *side = SIDE(.lacks_qp = true);

	loop_on(side, ibv_create_cq(side->context, 4, side, NULL, 0));
	complete_writes(side, side->cq->cqe);
	expect_no_event(side->context);
	post(side, IBV_WR_RDMA_WRITE, 0, 0);
	assert_ptr_equal(expect_event(side->context, IBV_EVENT_CQ_ERR).element.cq, side->cq);
	assert_ptr_equal(expect_event(side->context, IBV_EVENT_QP_FATAL).element.qp, side->qp);
	assert_int_equal(qp_state_of(side->qp), IBV_QPS_ERR);
}

static uint64_t device_clock(struct ibv_context *context)
{
	struct ibv_values_ex values = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };

	assert_int_equal(ibv_query_rt_values_ex(context, &values), 0);
	return values.raw_clock.tv_nsec;
}

TEST(extended_polling_gives_each_completion_once_with_its_time)
{
	struct side *side = SIDE(.lacks_qp = true);
	struct ibv_cq_init_attr_ex attr = {
		.cqe = 64, .wc_flags = IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP
	};
	struct ibv_cq_ex *cq = ibv_create_cq_ex(side->context, &attr);
	struct ibv_poll_cq_attr none = { 0 };

	loop_on(side, ibv_cq_ex_to_cq(cq));
	assert_int_equal(ibv_start_poll(cq, &none), ENOENT);

	uint64_t earliest = device_clock(side->context);

	complete_writes(side, 40);

	uint64_t latest = device_clock(side->context);

	for (int i = 0; i < 35; i++) {
		assert_int_equal(i ? ibv_next_poll(cq) : ibv_start_poll(cq, &none), 0);
		assert_int_equal(cq->wr_id, i);
		assert_int_equal(cq->status, IBV_WC_SUCCESS);
		assert_int_equal(ibv_wc_read_opcode(cq), IBV_WC_RDMA_WRITE);
		assert_int_equal(ibv_wc_read_qp_num(cq), side->qp->qp_num);
		assert_in_range(ibv_wc_read_completion_ts(cq), earliest, latest);
		earliest = ibv_wc_read_completion_ts(cq);
	}
	ibv_end_poll(cq);
	assert_int_equal(poll_completion(side->cq).wr_id, 35);
	/* The rest go with their QP. */
	assert_int_equal(ibv_destroy_qp(side->qp), 0);
	assert_int_equal(ibv_start_poll(cq, &none), ENOENT);
}

TEST(only_polling_a_signalled_request_frees_the_send_queue)
{
	struct side *side = SIDE(.depth = 4);
	struct ibv_sge sge = side_sge(side, 0, 0);

	side_connect(side, side_contact(side));

	struct ibv_send_wr wr = side_request(side, IBV_WR_RDMA_WRITE, &sge);

	wr.send_flags = 0;
	for (int i = 0; i < 3; i++)
		assert_int_equal(try_post(side, &wr), 0);
	complete_writes(side, 1);
	assert_int_equal(try_post(side, &wr), ENOMEM);
	poll_completion(side->cq);
	expect_no_completion(side);
	for (int i = 0; i < 4; i++)
		assert_int_equal(try_post(side, &wr), 0);
}

static void *destroy_qp(void *qp)
{
	return ibv_destroy_qp(qp) ? NULL : qp;
}

TEST(destroying_waits_until_a_taken_event_is_acknowledged)
{
	struct side *side = SIDE(.has_srq = true);
	struct ibv_async_event event;
	struct timespec soon;
	pthread_t thread;
	void *result;

	side_connect(side, side_contact(side));
	move_qp(side->qp, IBV_QPS_ERR);
	assert_int_equal(ibv_get_async_event(side->context, &event), 0);
	assert_int_equal(pthread_create(&thread, NULL, destroy_qp, side->qp), 0);
	soon = clock_to_timespec(clock_read(CLOCK_REALTIME) + 50 * MILLISECOND);
	assert_int_equal(pthread_timedjoin_np(thread, &result, &soon), ETIMEDOUT);
	ibv_ack_async_event(&event);
	assert_int_equal(pthread_join(thread, &result), 0);
	assert_non_null(result);
}

TEST(an_event_that_was_never_taken_goes_with_its_object)
{
	struct side *side = SIDE(.has_srq = true);

	side_connect(side, side_contact(side));
	move_qp(side->qp, IBV_QPS_ERR);
	assert_true(is_readable(side->context->async_fd, 0));
	assert_int_equal(ibv_destroy_qp(side->qp), 0);
	expect_no_event(side->context);
}

TEST(an_object_in_use_cannot_be_destroyed)
{
	struct side *side = SIDE(.has_srq = true);

	assert_int_equal(ibv_destroy_srq(side->srq), EBUSY);
	assert_int_equal(ibv_destroy_cq(side->cq), EBUSY);
	assert_int_equal(ibv_destroy_qp(side->qp), 0);
	assert_int_equal(ibv_destroy_comp_channel(side->channel), EBUSY);
	assert_int_equal(ibv_destroy_cq(side->cq), 0);
	assert_int_equal(ibv_destroy_comp_channel(side->channel), 0);
	assert_int_equal(ibv_dereg_mr(side->mr), 0);
	assert_int_equal(ibv_dealloc_pd(side->pd), EBUSY);
	assert_int_equal(ibv_destroy_srq(side->srq), 0);
	assert_int_equal(ibv_dealloc_pd(side->pd), 0);
}

static uint64_t deliver(struct side *a, struct side *b)
{
	assert_int_equal(perform(a, IBV_WR_SEND, 0, 0).status, IBV_WC_SUCCESS);
	return expect_completion(b, IBV_WC_SUCCESS).wr_id;
}

TEST(an_srq_tells_once_when_it_falls_below_its_limit)
{
	struct side *a = SIDE(), *b = SIDE(.has_srq = true);
	struct ibv_srq_attr attr = { .srq_limit = 65 };

	connect_sides(a, b);
	for (int i = 0; i < 4; i++)
		post_receive(b, i, 0);
	assert_int_equal(ibv_modify_srq(b->srq, &attr, IBV_SRQ_LIMIT), EINVAL);
	attr.srq_limit = 3;
	assert_int_equal(ibv_modify_srq(b->srq, &attr, IBV_SRQ_LIMIT), 0);
	deliver(a, b);
	expect_no_event(b->context);
	deliver(a, b);
	assert_ptr_equal(expect_event(b->context, IBV_EVENT_SRQ_LIMIT_REACHED).element.srq, b->srq);
	deliver(a, b);
	expect_no_event(b->context);
	assert_int_equal(ibv_query_srq(b->srq, &attr), 0);
	assert_int_equal(attr.srq_limit, 0);
}

TEST(resizing_an_srq_keeps_its_receives_in_order)
{
	struct side *a = SIDE(), *b = SIDE(.has_srq = true, .depth = 4);
	struct ibv_srq_attr attr = { .max_wr = 2 };

	connect_sides(a, b);
	for (int i = 0; i < 4; i++)
		post_receive(b, i, 0);
	assert_int_equal(try_post_receive(b, &(struct ibv_recv_wr){ 0 }), ENOMEM);
	assert_int_equal(deliver(a, b), 0);
	post_receive(b, 4, 0);
	assert_int_equal(ibv_modify_srq(b->srq, &attr, IBV_SRQ_MAX_WR), EINVAL);
	attr.max_wr = 9;
	assert_int_equal(ibv_modify_srq(b->srq, &attr, IBV_SRQ_MAX_WR), 0);
	for (int i = 5; i < 10; i++)
		post_receive(b, i, 0);
	for (int i = 1; i < 10; i++)
		assert_int_equal(deliver(a, b), i);
}

TEST(the_receives_of_an_srq_are_in_its_own_domain_and_not_the_qps)
{
	struct side *a = SIDE(), *b = SIDE(.has_srq = true, .lacks_qp = true);
	struct ibv_pd *other = ibv_alloc_pd(b->context);
	struct ibv_qp_init_attr init = {
		.send_cq = b->cq, .recv_cq = b->cq, .srq = b->srq, .qp_type = IBV_QPT_RC
	};
	struct ibv_recv_wr receive = { 0 }, *bad;

	b->qp = ibv_create_qp(other, &init);
	connect_sides(a, b);
	assert_int_equal(ibv_post_recv(b->qp, &receive, &bad), EINVAL);
	post_receive(b, 0, 8);
	b->mr = ibv_reg_mr(other, b->buffer, b->size, FIXTURE_ACCESS);
	post_receive(b, 0, 8);
	assert_int_equal(perform(a, IBV_WR_SEND, 0, 8).status, IBV_WC_SUCCESS);
	assert_int_equal(perform(a, IBV_WR_SEND, 0, 8).status, IBV_WC_REM_OP_ERR);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		DEVICE_TEST(arming_gives_one_event_for_the_next_completion_only),
		DEVICE_TEST(arming_for_solicited_waits_for_a_solicited_message_or_an_error),
		DEVICE_TEST(descriptors_that_do_not_block_give_eagain),
		DEVICE_TEST(moderation_holds_an_event_back_until_its_count_or_its_period),
		DEVICE_TEST(resizing_keeps_the_completions_in_order),
		DEVICE_TEST(one_completion_too_many_overruns_the_cq_and_fails_the_qp),
		DEVICE_TEST(extended_polling_gives_each_completion_once_with_its_time),
		DEVICE_TEST(only_polling_a_signalled_request_frees_the_send_queue),
		DEVICE_TEST(destroying_waits_until_a_taken_event_is_acknowledged),
		DEVICE_TEST(an_event_that_was_never_taken_goes_with_its_object),
		DEVICE_TEST(an_object_in_use_cannot_be_destroyed),
		DEVICE_TEST(an_srq_tells_once_when_it_falls_below_its_limit),
		DEVICE_TEST(resizing_an_srq_keeps_its_receives_in_order),
		DEVICE_TEST(the_receives_of_an_srq_are_in_its_own_domain_and_not_the_qps),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
