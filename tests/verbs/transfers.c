/* Every operation, when nothing goes wrong. */
#include <errno.h>
#include <string.h>

#include "support/fixture.h"

enum {
	SIZE = 1 << 18,
	IMMEDIATE = 0x01020304,
	GRH = sizeof(struct ibv_grh),

	DATAGRAM_OPS = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM,
	UNRELIABLE_OPS =
		DATAGRAM_OPS | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM,
	RELIABLE_OPS = UNRELIABLE_OPS | IBV_QP_EX_WITH_RDMA_READ |
		       IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD |
		       IBV_QP_EX_WITH_ATOMIC_WRITE,
};

static const struct pairing {
	enum ibv_qp_type requester, responder;
	uint64_t send_ops;
} pairings[] = {
	{ IBV_QPT_RC, IBV_QPT_RC, RELIABLE_OPS },
	{ IBV_QPT_XRC_SEND, IBV_QPT_XRC_RECV, RELIABLE_OPS },
	{ IBV_QPT_UC, IBV_QPT_UC, UNRELIABLE_OPS },
	{ IBV_QPT_UD, IBV_QPT_UD, DATAGRAM_OPS },
};

static const struct operation {
	enum ibv_wr_opcode opcode;
	uint64_t send_op;
	enum ibv_wc_opcode completion, arrival; /* 0 for no arrival */
	bool has_immediate;
} operations[] = {
	{ IBV_WR_SEND, IBV_QP_EX_WITH_SEND, IBV_WC_SEND, IBV_WC_RECV, false },
	{ IBV_WR_SEND_WITH_IMM, IBV_QP_EX_WITH_SEND_WITH_IMM, IBV_WC_SEND, IBV_WC_RECV, true },
	{ IBV_WR_RDMA_WRITE, IBV_QP_EX_WITH_RDMA_WRITE, IBV_WC_RDMA_WRITE, 0, false },
	{ IBV_WR_RDMA_WRITE_WITH_IMM, IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM, IBV_WC_RDMA_WRITE,
	  IBV_WC_RECV_RDMA_WITH_IMM, true },
	{ IBV_WR_RDMA_READ, IBV_QP_EX_WITH_RDMA_READ, IBV_WC_RDMA_READ, 0, false },
};

static void begin_request(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
	uint64_t address = wr->wr.rdma.remote_addr;

	if (wr->opcode == IBV_WR_SEND)
		ibv_wr_send(qp);
	else if (wr->opcode == IBV_WR_SEND_WITH_IMM)
		ibv_wr_send_imm(qp, wr->imm_data);
	else if (wr->opcode == IBV_WR_RDMA_WRITE)
		ibv_wr_rdma_write(qp, wr->wr.rdma.rkey, address);
	else if (wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
		ibv_wr_rdma_write_imm(qp, wr->wr.rdma.rkey, address, wr->imm_data);
	else if (wr->opcode == IBV_WR_RDMA_READ)
		ibv_wr_rdma_read(qp, wr->wr.rdma.rkey, address);
	else if (wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		ibv_wr_atomic_fetch_add(qp, wr->wr.atomic.rkey, address, wr->wr.atomic.compare_add);
	else
		ibv_wr_atomic_cmp_swp(qp, wr->wr.atomic.rkey, address, wr->wr.atomic.compare_add,
				      wr->wr.atomic.swap);
}

/* Posts the same request through ibv_wr_*(). */
static int try_build(struct side *side, struct ibv_send_wr *wr)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(side->qp);
	struct ibv_data_buf pieces[4];

	ibv_wr_start(qp);
	qp->wr_id = wr->wr_id;
	qp->wr_flags = wr->send_flags & ~IBV_SEND_INLINE;
	begin_request(qp, wr);
	if (side->ah)
		ibv_wr_set_ud_addr(qp, side->ah, wr->wr.ud.remote_qpn, wr->wr.ud.remote_qkey);
	if (side->peer.srq_number)
		ibv_wr_set_xrc_srqn(qp, side->peer.srq_number);
	for (int i = 0; i < wr->num_sge; i++)
		pieces[i] = (struct ibv_data_buf){ to_pointer(wr->sg_list[i].addr),
						   wr->sg_list[i].length };
	if (wr->send_flags & IBV_SEND_INLINE)
		ibv_wr_set_inline_data_list(qp, wr->num_sge, pieces);
	else
		ibv_wr_set_sge_list(qp, wr->num_sge, wr->sg_list);
	return ibv_wr_complete(qp);
}

static int (*const interfaces[])(struct side *, struct ibv_send_wr *) = { try_post, try_build };

/* Cuts the start of the buffer into three entries, of which the middle one is empty. */
static void cut(const struct side *side, uint32_t length, uint32_t at, struct ibv_sge *sges)
{
	sges[0] = side_sge(side, 0, at);
	sges[1] = side_sge(side, 0, 0);
	sges[2] = side_sge(side, at, length - at);
}

static void check_arrival(struct side *a, struct side *b, const struct operation *operation,
			  uint32_t length)
{
	struct ibv_wc wc = expect_completion(b, IBV_WC_SUCCESS);

	assert_int_equal(wc.wr_id, 9);
	assert_int_equal(wc.opcode, operation->arrival);
	assert_int_equal(wc.byte_len, length);
	assert_int_equal(wc.qp_num, b->qp->qp_num);
	assert_int_equal(!!(wc.wc_flags & IBV_WC_WITH_IMM), operation->has_immediate);
	assert_int_equal(!!(wc.wc_flags & IBV_WC_GRH), a->ah && !a->port.lid);
	if (operation->has_immediate)
		assert_int_equal(wc.imm_data, IMMEDIATE);
	if (a->ah)
		assert_int_equal(wc.src_qp, a->qp->qp_num);
}

/* Each bit of `variant` chooses one way of doing the same thing. */
static void transfer(struct side *a, struct side *b, const struct operation *operation,
		     uint32_t length, unsigned variant)
{
	bool reads = operation->opcode == IBV_WR_RDMA_READ;
	uint32_t header = a->ah ? GRH : 0;
	uint8_t *from = reads ? b->buffer : a->buffer, *to = reads ? a->buffer : b->buffer + header;
	struct ibv_sge sges[3] = { side_sge(a, 0, length) };
	struct ibv_sge rooms[3] = { side_sge(b, 0, header + length) };
	struct ibv_send_wr wr = side_request(a, operation->opcode, sges);
	struct ibv_recv_wr receive = { .wr_id = 9, .sg_list = rooms, .num_sge = 1 };

	fill(from, length + 8, variant);
	memset(to, 0, length + 8);
	wr.imm_data = IMMEDIATE;
	if (variant & 2) {
		cut(a, length, length / 3, sges);
		cut(b, header + length, length / 2, rooms);
		wr.num_sge = receive.num_sge = 3;
	}
	if (variant & 4 && !reads && length <= 256) {
		wr.send_flags |= IBV_SEND_INLINE;
		sges[0].lkey = 0;
	}
	if (operation->arrival)
		assert_int_equal(try_post_receive(b, &receive), 0);
	assert_int_equal(interfaces[variant & 1](a, &wr), 0);
	if (wr.send_flags & IBV_SEND_INLINE)
		memset(from, 0, length);
	assert_int_equal(expect_completion(a, IBV_WC_SUCCESS).opcode, operation->completion);
	if (operation->arrival) {
		check_arrival(a, b, operation, header + length);
	} else {
		/* An unreliable completion says nothing of the peer. */
		post_receive(b, 0, 0);
		assert_int_equal(perform(a, IBV_WR_SEND, 0, 0).status, IBV_WC_SUCCESS);
		expect_completion(b, IBV_WC_SUCCESS);
	}
	assert_true(is_filled(to, length, variant));
	assert_true(is_zero(to + length, 8));
}

TEST(every_type_moves_every_length_exactly_in_every_form)
{
	static const uint32_t lengths[] = { 0, 1, 7, 8, 9, 256, 1023, 1024, 1025, 32769, 200001 };

	for (const struct pairing *p = pairings; p < pairings + ARRAY_SIZE(pairings); p++) {
		struct side *a = SIDE(.type = p->requester, .size = SIZE, .send_ops = p->send_ops);
		struct side *b = SIDE(.type = p->responder, .size = SIZE);
		uint32_t longest = p->requester == IBV_QPT_UD ? 128u << a->port.active_mtu : SIZE;

		connect_sides(a, b);
		for (size_t i = 0; i < ARRAY_SIZE(operations); i++)
			for (size_t j = 0; j < ARRAY_SIZE(lengths) && lengths[j] <= longest; j++)
				for (unsigned k = 0; k < 8 && p->send_ops & operations[i].send_op;
				     k++)
					transfer(a, b, &operations[i], lengths[j], k);
	}
}

TEST(an_opcode_that_a_type_lacks_is_refused)
{
	for (const struct pairing *p = pairings; p < pairings + ARRAY_SIZE(pairings); p++) {
		struct side *a = SIDE(.type = p->requester);
		struct ibv_sge sge = side_sge(a, 0, 8);

		connect_sides(a, SIDE(.type = p->responder));
		/* An opcode's bit among the send operations is at its own number. */
		for (unsigned opcode = 0; opcode <= IBV_WR_ATOMIC_FETCH_AND_ADD; opcode++) {
			struct ibv_send_wr wr = side_request(a, opcode, &sge);

			if (!(p->send_ops >> opcode & 1))
				assert_int_equal(try_post(a, &wr), EINVAL);
		}
		assert_int_equal(try_post(a, &(struct ibv_send_wr){ .opcode = IBV_WR_TSO }),
				 EINVAL);
		assert_int_equal(try_post(a, &(struct ibv_send_wr){ .opcode = 200 }), EINVAL);
		expect_no_completion(a);
	}
}

TEST(atomics_return_the_old_value_and_leave_the_new)
{
	static const struct {
		enum ibv_wr_opcode opcode;
		enum ibv_wc_opcode completion;
		uint64_t before, compare_add, swap, after;
	} cases[] = {
		{ IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WC_FETCH_ADD, UINT32_MAX, 1, 0, 1ull << 32 },
		{ IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WC_FETCH_ADD, 5, UINT64_MAX, 0, 4 },
		{ IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WC_COMP_SWAP, 5, 5, 1ull << 63, 1ull << 63 },
		{ IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WC_COMP_SWAP, 5, 5 + (1ull << 32), 6, 5 },
	};

	for (unsigned variant = 0; variant < 4; variant++) {
		const struct pairing *p = &pairings[variant / 2];
		struct side *a = SIDE(.type = p->requester, .send_ops = p->send_ops);
		struct side *b = SIDE(.type = p->responder);
		struct ibv_sge sge = side_sge(a, 0, 8);

		connect_sides(a, b);
		for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
			struct ibv_send_wr wr = side_request(a, cases[i].opcode, &sge);

			*(uint64_t *)b->buffer = cases[i].before;
			wr.wr.atomic.compare_add = cases[i].compare_add;
			wr.wr.atomic.swap = cases[i].swap;
			assert_int_equal(interfaces[variant % 2](a, &wr), 0);
			assert_int_equal(expect_completion(a, IBV_WC_SUCCESS).opcode,
					 cases[i].completion);
			assert_int_equal(*(uint64_t *)a->buffer, cases[i].before);
			assert_int_equal(*(uint64_t *)b->buffer, cases[i].after);
		}
	}
}

TEST(an_atomic_write_stores_one_word)
{
	struct side *a = SIDE(.send_ops = RELIABLE_OPS), *b = SIDE();
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a->qp);
	uint8_t word[8];

	connect_sides(a, b);
	fill(word, sizeof(word), 1);
	ibv_wr_start(qp);
	qp->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_atomic_write(qp, b->mr->rkey, (uintptr_t)b->buffer, word);
	assert_int_equal(ibv_wr_complete(qp), 0);
	assert_int_equal(expect_completion(a, IBV_WC_SUCCESS).opcode, IBV_WC_ATOMIC_WRITE);
	assert_true(is_filled(b->buffer, 8, 1) && is_zero(b->buffer + 8, 8));
}

TEST(the_key_of_an_empty_write_or_read_is_not_checked)
{
	struct side *a = SIDE(), *b = SIDE();

	connect_sides(a, b);
	a->peer.rkey = a->peer.address = 0;
	assert_int_equal(perform(a, IBV_WR_RDMA_WRITE, 0, 0).status, IBV_WC_SUCCESS);
	assert_int_equal(perform(a, IBV_WR_RDMA_READ, 0, 0).status, IBV_WC_SUCCESS);
}

TEST(a_fenced_send_carries_what_the_read_before_it_brought)
{
	struct side *a = SIDE(.size = SIZE), *b = SIDE(.size = 2 * SIZE);
	struct ibv_sge sge = side_sge(a, 0, SIZE);

	connect_sides(a, b);

	struct ibv_send_wr read = side_request(a, IBV_WR_RDMA_READ, &sge);
	struct ibv_send_wr send = side_request(a, IBV_WR_SEND, &sge);

	fill(b->buffer, SIZE, 1);
	post_receive(b, SIZE, SIZE);
	read.next = &send;
	send.send_flags |= IBV_SEND_FENCE;
	assert_int_equal(try_post(a, &read), 0);
	expect_completion(b, IBV_WC_SUCCESS);
	assert_true(is_filled(b->buffer + SIZE, SIZE, 1));
}

TEST(a_chain_is_posted_up_to_its_bad_request)
{
	struct side *a = SIDE(), *b = SIDE();
	struct ibv_sge sges[] = { side_sge(a, 0, 8), side_sge(a, 8, 8), side_sge(a, 16, 8) };
	struct ibv_send_wr chain[3], *bad = NULL;

	connect_sides(a, b);
	fill(a->buffer, 24, 1);
	for (int i = 0; i < 3; i++) {
		chain[i] = side_request(a, i == 1 ? IBV_WR_TSO : IBV_WR_RDMA_WRITE, &sges[i]);
		chain[i].next = i < 2 ? &chain[i + 1] : NULL;
	}
	assert_int_equal(ibv_post_send(a->qp, chain, &bad), EINVAL);
	assert_ptr_equal(bad, &chain[1]);
	assert_int_equal(expect_completion(a, IBV_WC_SUCCESS).wr_id, 0);
	assert_int_equal(perform(a, IBV_WR_RDMA_READ, 32, 8).wr_id, 32);
	assert_true(is_filled(b->buffer, 8, 1) && is_zero(b->buffer + 8, 16));
}

TEST(a_batch_that_is_aborted_or_has_a_bad_request_posts_nothing)
{
	struct side *a = SIDE(.send_ops = RELIABLE_OPS), *b = SIDE();
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a->qp);

	connect_sides(a, b);
	fill(a->buffer, a->size, 1);
	qp->wr_flags = IBV_SEND_SIGNALED;
	for (int aborts = 0; aborts < 2; aborts++) {
		ibv_wr_start(qp);
		ibv_wr_rdma_write(qp, b->mr->rkey, (uintptr_t)b->buffer);
		ibv_wr_set_inline_data(qp, a->buffer, 8);
		if (aborts) {
			ibv_wr_abort(qp);
			continue;
		}
		ibv_wr_send(qp);
		ibv_wr_set_inline_data(qp, a->buffer, a->size);
		assert_int_equal(ibv_wr_complete(qp), ENOMEM);
	}
	assert_int_equal(perform(a, IBV_WR_RDMA_READ, 32, 8).wr_id, 32);
	assert_true(is_zero(b->buffer, b->size));
}

TEST(a_datagram_can_be_answered_from_its_completion)
{
	struct side *a = SIDE(.type = IBV_QPT_UD), *b = SIDE(.type = IBV_QPT_UD);

	connect_sides(a, b);
	post_receive(a, 0, GRH);
	post_receive(b, 0, GRH);
	post(a, IBV_WR_SEND, 0, 0);
	expect_completion(a, IBV_WC_SUCCESS);

	struct ibv_wc wc = expect_completion(b, IBV_WC_SUCCESS);

	b->ah = ibv_create_ah_from_wc(b->pd, &wc, (struct ibv_grh *)b->buffer, 1);
	assert_non_null(b->ah);
	post(b, IBV_WR_SEND, 0, 0);
	assert_int_equal(expect_completion(a, IBV_WC_SUCCESS).src_qp, b->qp->qp_num);
}

TEST(a_message_too_long_for_the_cache_lands_exactly_at_any_alignment)
{
	enum {
		LENGTH = (12 << 20) + 20011
	};
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE,
						      IBV_WR_RDMA_READ };
	struct side *a = SIDE(.size = 13 << 20), *b = SIDE(.size = 13 << 20);

	connect_sides(a, b);
	post_receive(b, 0, LENGTH);
	for (size_t i = 0; i < ARRAY_SIZE(opcodes); i++) {
		bool reads = opcodes[i] == IBV_WR_RDMA_READ;
		uint8_t *from = (reads ? b : a)->buffer, *to = (reads ? a : b)->buffer;
		size_t offset = 29 * i;

		fill(from, a->size, i);
		memset(to, 0, a->size);
		assert_int_equal(perform(a, opcodes[i], offset, LENGTH).status, IBV_WC_SUCCESS);
		assert_int_equal(memcmp(to + offset, from + offset, LENGTH), 0);
		assert_true(is_zero(to, offset) && is_zero(to + offset + LENGTH, 4096));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		DEVICE_TEST(every_type_moves_every_length_exactly_in_every_form),
		DEVICE_TEST(a_message_too_long_for_the_cache_lands_exactly_at_any_alignment),
		DEVICE_TEST(an_opcode_that_a_type_lacks_is_refused),
		DEVICE_TEST(atomics_return_the_old_value_and_leave_the_new),
		DEVICE_TEST(an_atomic_write_stores_one_word),
		DEVICE_TEST(the_key_of_an_empty_write_or_read_is_not_checked),
		DEVICE_TEST(a_fenced_send_carries_what_the_read_before_it_brought),
		DEVICE_TEST(a_chain_is_posted_up_to_its_bad_request),
		DEVICE_TEST(a_batch_that_is_aborted_or_has_a_bad_request_posts_nothing),
		DEVICE_TEST(a_datagram_can_be_answered_from_its_completion),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
