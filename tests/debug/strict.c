/* What --strict reports, and what it leaves alone. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "debug/hearing.h"

static struct side *a, *b;

static void connect_pair(enum ibv_qp_type type)
{
	a = SIDE(.type = type);
	b = SIDE(.type = type);
	connect_sides(a, b);
}

/* The fixture's objects are leaks, which most of these programs are not about. */
static void leave(void)
{
	_exit(EXIT_SUCCESS);
}

static void changing_a_buffer_before_its_completion_is_polled(void)
{
	connect_pair(IBV_QPT_RC);
	post_receive(b, 0, 100);
	post(a, IBV_WR_SEND, 0, 100);
	await_completion(b);
	a->buffer[99]++;
	await_completion(a);
}

static void changing_an_unsignalled_buffer_before_a_later_completion(void)
{
	connect_pair(IBV_QPT_UC);

	struct ibv_sge sge = side_sge(a, 0, 50000);
	struct ibv_send_wr wr = side_request(a, IBV_WR_RDMA_WRITE, &sge);

	wr.send_flags = 0;
	try_post(a, &wr);
	a->buffer[40000]++;
	perform(a, IBV_WR_RDMA_WRITE, 60000, 8);
}

static void changing_a_waiting_buffer_even_after_word_from_the_peer(void)
{
	connect_pair(IBV_QPT_RC);
	post(a, IBV_WR_SEND, 0, 100);
	a->buffer[0]++;
	post_receive(a, 1000, 8);
	perform(b, IBV_WR_SEND, 1000, 8);
	post_receive(b, 0, 100);
	await_completion(a);
	await_completion(a);
}

static void reusing_a_buffer_after_the_peers_reply_is_fine(void)
{
	connect_pair(IBV_QPT_RC);
	post_receive(a, 1000, 8);
	post_receive(b, 0, 100);
	post(a, IBV_WR_SEND, 0, 100);
	await_completion(b);
	perform(b, IBV_WR_SEND, 1000, 8);
	a->buffer[0]++;
	await_completion(a);
	await_completion(a);
	leave();
}

static void reusing_an_inline_buffer_is_fine(void)
{
	connect_pair(IBV_QPT_RC);

	struct ibv_sge sge = side_sge(a, 0, 100);
	struct ibv_send_wr wr = side_request(a, IBV_WR_RDMA_WRITE, &sge);

	wr.send_flags |= IBV_SEND_INLINE;
	try_post(a, &wr);
	a->buffer[0]++;
	await_completion(a);
	leave();
}

static void unmapping_a_buffer_that_is_being_sent(void)
{
	connect_pair(IBV_QPT_UC);
	post(a, IBV_WR_RDMA_WRITE, 0, 100);
	mprotect(a->buffer, a->size, PROT_NONE);
	await_completion(a);
}

static void unmapping_a_posted_receive(void)
{
	connect_pair(IBV_QPT_RC);
	post_receive(b, 0, 100);
	mprotect(b->buffer, b->size, PROT_NONE);
	perform(a, IBV_WR_SEND, 0, 100);
}

static void deregistering_with_requests_outstanding(void)
{
	connect_pair(IBV_QPT_RC);
	post_receive(a, 0, 8);
	post_receive(a, 8, 8);
	post(a, IBV_WR_SEND, 0, 8);
	ibv_dereg_mr(a->mr);
}

static void leaking_at_exit(void)
{
	SIDE();
}

static void leaking_at_close(void)
{
	struct ibv_context *context = open_device();

	ibv_alloc_pd(context);
	ibv_alloc_pd(context);
	ibv_close_device(context);
}

TEST(undefined_fields_are_scrambled_and_defined_ones_are_not)
{
	connect_pair(IBV_QPT_RC);
	post_receive(b, 0, 100);

	struct ibv_wc sent = perform(a, IBV_WR_SEND, 0, 60), received = await_completion(b);

	assert_int_equal(sent.opcode, IBV_WC_SEND);
	assert_int_not_equal(sent.byte_len, 60);
	assert_int_equal(received.byte_len, 60);
	assert_int_equal(received.wc_flags, 0);
	assert_int_not_equal(received.imm_data, 0);
	assert_int_not_equal(received.src_qp, a->qp->qp_num);
	assert_int_equal(perform(a, IBV_WR_RDMA_READ, 0, 70).byte_len, 70);

	post_receive(b, 24, 100);
	move_qp(b->qp, IBV_QPS_ERR);
	received = expect_completion(b, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(received.wr_id, 24);
	assert_int_equal(received.qp_num, b->qp->qp_num);
	assert_int_not_equal(received.opcode, IBV_WC_RECV);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SCENE(changing_a_buffer_before_its_completion_is_polled,
		      "strict: .* SEND of 100 bytes .* was changed before"),
		SCENE(changing_an_unsignalled_buffer_before_a_later_completion,
		      "WRITE of 50000 bytes .* was changed before"),
		SCENE(changing_a_waiting_buffer_even_after_word_from_the_peer,
		      "SEND of 100 bytes .* was changed before"),
		SCENE(reusing_a_buffer_after_the_peers_reply_is_fine, NULL),
		SCENE(reusing_an_inline_buffer_is_fine, NULL),
		SCENE(unmapping_a_buffer_that_is_being_sent, "was unmapped or deregistered before"),
		SCENE(unmapping_a_posted_receive,
		      "unmapped or protected while key .* still registered"),
		SCENE(deregistering_with_requests_outstanding,
		      "deregistered while .* 1 sends and 2 receives"),
		SCENE(leaking_at_exit, "not released at exit: 1 QP, 1 memory region, 1 CQ, "),
		SCENE(leaking_at_close,
		      "not released before ibv_close_device: 2 protection domains$"),
		DEVICE_TEST(undefined_fields_are_scrambled_and_defined_ones_are_not),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
