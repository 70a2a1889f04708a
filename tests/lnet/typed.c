/* Typed work requests and fast registration. */
#include <infiniband/verbs_ext.h>
#include <string.h>

#include "support/fixture.h"

enum {
	WRITABLE = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE,
	EVERYTHING = WRITABLE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
};

#define SIGNALED .send_flags = IBV_SEND_SIGNALED

static void post_typed(struct side *side, const struct ibv_typed_wr *wr)
{
	const struct ibv_typed_wr *bad = NULL;

	assert_int_equal(ibv_post_typed_send(side->qp, wr, &bad), 0);
	assert_null(bad);
}

static void expect_refusal(struct side *side, const struct ibv_typed_wr *wr, int error)
{
	const struct ibv_typed_wr *bad = NULL;

	errno = 0;
	assert_int_equal(ibv_post_typed_send(side->qp, wr, &bad), error);
	assert_int_equal(errno, error);
	assert_ptr_equal(bad, wr);
}

static struct ibv_rdma_wr rdma_request(enum ibv_wr_opcode opcode, struct ibv_sge *sge,
				       uint64_t address, uint32_t rkey)
{
	return (struct ibv_rdma_wr){
		{ .sg_list = sge,
		  .num_sge = 1,
		  .kind = IBV_WR_KIND_RDMA,
		  .opcode = opcode,
		  SIGNALED },
		address,
		rkey,
	};
}

static struct ibv_atomic_wr atomic_request(enum ibv_wr_opcode opcode, struct ibv_sge *sge,
					   uint64_t address, uint32_t rkey)
{
	return (struct ibv_atomic_wr){
		{ .sg_list = sge,
		  .num_sge = 1,
		  .kind = IBV_WR_KIND_ATOMIC,
		  .opcode = opcode,
		  SIGNALED },
		.remote_addr = address,
		.compare_add = 5,
		.swap = 9,
		.rkey = rkey,
	};
}

static struct ibv_reg_wr register_request(struct ibv_mr *mr, uint32_t access)
{
	return (struct ibv_reg_wr){
		{ .kind = IBV_WR_KIND_REG, .opcode = IBV_WR_REG_MR, SIGNALED }, mr, mr->rkey, access
	};
}

static struct ibv_typed_wr invalidate_request(uint32_t key)
{
	return (struct ibv_typed_wr){ .opcode = IBV_WR_LOCAL_INV,
				      SIGNALED,
				      .invalidate_rkey = key };
}

static struct ibv_wc run(struct side *side, const struct ibv_typed_wr *wr,
			 enum ibv_wc_status status)
{
	post_typed(side, wr);
	return expect_completion(side, status);
}

/* Reads into, or writes from, the start of the side's buffer. */
static void access_remotely(struct side *side, enum ibv_wr_opcode opcode, const struct ibv_mr *mr,
			    uint64_t offset, uint32_t length, enum ibv_wc_status status)
{
	struct ibv_sge sge = side_sge(side, 0, length);
	struct ibv_rdma_wr wr = rdma_request(opcode, &sge, (uintptr_t)mr->addr + offset, mr->rkey);

	run(side, &wr.wr, status);
}

static struct ibv_mr *map(struct side *side, const struct iovec *fragments, uint32_t count)
{
	struct ibv_mr *mr = ibv_alloc_mr(side->pd, count);

	assert_non_null(mr);
	assert_int_equal(ibv_map_mr_sg(mr, fragments, count), 0);
	return mr;
}

static struct ibv_mr *enable(struct side *side, struct ibv_mr *mr, uint32_t access)
{
	struct ibv_reg_wr wr = register_request(mr, access);

	assert_int_equal(run(side, &wr.wr, IBV_WC_SUCCESS).opcode, IBV_WC_REG_MR);
	return mr;
}

static struct ibv_mr *map_first_page(struct side *side)
{
	return map(side, &(struct iovec){ side->buffer, 4096 }, 1);
}

static void make_pair(struct side **a, struct side **b)
{
	*a = SIDE(.size = 1 << 20);
	*b = SIDE(.size = 1 << 21);
	connect_sides(*a, *b);
}

TEST(kinds_mix_in_one_chain_and_run_in_order)
{
	struct side *a, *b;

	make_pair(&a, &b);

	uint64_t address = a->peer.address, *ours = (uint64_t *)a->buffer;
	struct ibv_sge sges[] = { side_sge(a, 0, 8), side_sge(a, 8, 8), side_sge(a, 16, 8),
				  side_sge(a, 24, 8), side_sge(a, 32, 8) };
	struct ibv_rdma_wr write = rdma_request(IBV_WR_RDMA_WRITE, &sges[0], address, a->peer.rkey);
	struct ibv_atomic_wr add =
		atomic_request(IBV_WR_ATOMIC_FETCH_AND_ADD, &sges[1], address, a->peer.rkey);
	struct ibv_atomic_wr swap =
		atomic_request(IBV_WR_ATOMIC_CMP_AND_SWP, &sges[2], address, a->peer.rkey);
	struct ibv_rdma_wr read = rdma_request(IBV_WR_RDMA_READ, &sges[3], address, a->peer.rkey);
	struct ibv_typed_wr send = { .wr_id = 7,
				     .sg_list = &sges[4],
				     .num_sge = 1,
				     .opcode = IBV_WR_SEND_WITH_IMM,
				     .send_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE,
				     .imm_data = 0x1234 };
	static const enum ibv_wc_opcode opcodes[] = { IBV_WC_RDMA_WRITE, IBV_WC_FETCH_ADD,
						      IBV_WC_COMP_SWAP, IBV_WC_RDMA_READ };

	ours[0] = 2;
	ours[4] = 44;
	sges[4].lkey = 0;
	swap.compare_add = 7;
	write.wr.next = &add.wr;
	add.wr.next = &swap.wr;
	swap.wr.next = &read.wr;
	read.wr.next = &send;
	post_receive(b, 8, 8);
	post_typed(a, &write.wr);
	for (size_t i = 0; i < ARRAY_SIZE(opcodes); i++)
		assert_int_equal(expect_completion(a, IBV_WC_SUCCESS).opcode, opcodes[i]);
	assert_int_equal(expect_completion(a, IBV_WC_SUCCESS).wr_id, 7);
	assert_int_equal(expect_completion(b, IBV_WC_SUCCESS).imm_data, 0x1234);
	assert_memory_equal(ours, ((uint64_t[]){ 2, 2, 7, 9 }), 4 * sizeof(*ours));
	assert_memory_equal(b->buffer, ((uint64_t[]){ 9, 44 }), 2 * sizeof(*ours));
}

TEST(a_datagram_needs_the_ud_kind)
{
	struct side *a = SIDE(.type = IBV_QPT_UD), *b = SIDE(.type = IBV_QPT_UD);

	connect_sides(a, b);

	struct ibv_sge sge = side_sge(a, 0, 100);
	struct ibv_ud_wr wr = { { .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND, SIGNALED },
				a->ah,
				a->peer.qp_number,
				FIXTURE_QKEY };

	expect_refusal(a, &wr.wr, EINVAL);
	wr.wr.kind = IBV_WR_KIND_UD;
	fill(a->buffer, 100, 1);
	post_receive(b, 0, 200);
	run(a, &wr.wr, IBV_WC_SUCCESS);
	expect_completion(b, IBV_WC_SUCCESS);
	assert_true(is_filled(b->buffer + sizeof(struct ibv_grh), 100, 1));
}

TEST(a_plain_send_names_an_xrc_srq)
{
	struct side *a = SIDE(.type = IBV_QPT_XRC_SEND), *b = SIDE(.type = IBV_QPT_XRC_RECV);

	connect_sides(a, b);
	post_receive(b, 0, 8);
	run(a,
	    &(struct ibv_typed_wr){
		    .opcode = IBV_WR_SEND, SIGNALED, .remote_srqn = a->peer.srq_number },
	    IBV_WC_SUCCESS);
	expect_completion(b, IBV_WC_SUCCESS);
}

TEST(a_down_cast_gives_only_the_requests_own_kind)
{
	struct ibv_atomic_wr wr = { 0 };

	for (int kind = 0; kind <= IBV_WR_KIND_REG + 1; kind++) {
		wr.wr.kind = kind;
		assert_ptr_equal(ibv_to_rdma_wr(&wr.wr), kind == IBV_WR_KIND_RDMA ? &wr : NULL);
		assert_ptr_equal(ibv_to_atomic_wr(&wr.wr), kind == IBV_WR_KIND_ATOMIC ? &wr : NULL);
		assert_ptr_equal(ibv_to_ud_wr(&wr.wr), kind == IBV_WR_KIND_UD ? &wr : NULL);
		assert_ptr_equal(ibv_to_reg_wr(&wr.wr), kind == IBV_WR_KIND_REG ? &wr : NULL);
	}
	assert_null(ibv_to_rdma_wr(NULL));
}

TEST(the_first_bad_request_is_reported_and_only_those_before_it_are_posted)
{
	struct side *a, *b;

	make_pair(&a, &b);

	struct ibv_sge sge = side_sge(a, 0, 8);
	struct ibv_rdma_wr first =
		rdma_request(IBV_WR_RDMA_WRITE, &sge, a->peer.address, a->peer.rkey);
	struct ibv_rdma_wr last = first;
	struct ibv_typed_wr bare = { .next = &last.wr, .opcode = IBV_WR_RDMA_WRITE };
	const struct ibv_typed_wr *bad;

	first.wr.next = &bare;
	assert_int_equal(ibv_post_typed_send(a->qp, &first.wr, &bad), EINVAL);
	assert_ptr_equal(bad, &bare);
	expect_completion(a, IBV_WC_SUCCESS);
	last.wr.wr_id = 5;
	assert_int_equal(run(a, &last.wr, IBV_WC_SUCCESS).wr_id, 5);

	for (unsigned opcode = IBV_WR_TSO; opcode <= UINT8_MAX; opcode++)
		expect_refusal(a, &(struct ibv_typed_wr){ .opcode = opcode }, EINVAL);
	expect_refusal(a, &(struct ibv_typed_wr){ .opcode = IBV_WR_BIND_MW }, EINVAL);
	expect_refusal(a, &(struct ibv_typed_wr){ .opcode = IBV_WR_SEND, .num_sge = 99 }, ENOMEM);
	expect_refusal(SIDE(), &last.wr, EINVAL);
	for (unsigned opcode = IBV_WR_ATOMIC_WRITE + 1; opcode <= IBV_WR_REG_MR; opcode++)
		assert_int_equal(try_post(a, &(struct ibv_send_wr){ .opcode = opcode }), EINVAL);
	last.wr.send_flags = 0;
	for (int i = 0; i < 64; i++)
		post_typed(a, &last.wr);
	expect_refusal(a, &last.wr, ENOMEM);
}

TEST(scattered_pages_read_and_write_as_one_range)
{
	enum {
		COUNT = 257,
		PAGE = 4096,
		LENGTH = 1 << 20
	};
	struct iovec pages[COUNT];
	struct side *a, *b;

	make_pair(&a, &b);
	/* Descending, and from 1 byte into the first page to 1 byte into the last. */
	for (size_t i = 0; i < COUNT; i++)
		pages[i] = (struct iovec){ b->buffer + (COUNT - i) * PAGE + !i,
					   i == COUNT - 1 ? 1 : PAGE - !i };

	struct ibv_mr *mr = enable(b, map(b, pages, COUNT), EVERYTHING);
	const uint8_t *expected = a->buffer;

	assert_ptr_equal(mr->addr, pages[0].iov_base);
	assert_int_equal(mr->length, LENGTH);
	fill(a->buffer, LENGTH, 1);
	access_remotely(a, IBV_WR_RDMA_WRITE, mr, 0, LENGTH, IBV_WC_SUCCESS);
	for (size_t i = 0; i < COUNT; expected += pages[i++].iov_len)
		assert_memory_equal(pages[i].iov_base, expected, pages[i].iov_len);
	assert_true(is_zero(b->buffer, PAGE) && is_zero(b->buffer + PAGE + 1, PAGE - 1));
	memset(a->buffer, 0, LENGTH);
	access_remotely(a, IBV_WR_RDMA_READ, mr, 0, LENGTH, IBV_WC_SUCCESS);
	assert_true(is_filled(a->buffer, LENGTH, 1));
	access_remotely(a, IBV_WR_RDMA_WRITE, mr, LENGTH - 1, 2, IBV_WC_REM_ACCESS_ERR);
}

TEST(one_chain_invalidates_registers_and_uses_a_local_key)
{
	struct side *a, *b;

	make_pair(&a, &b);

	struct ibv_mr *mr = ibv_alloc_mr(a->pd, 2);

	fill(a->buffer, a->size, 1);
	/* More rounds than there are keys. */
	for (size_t round = 0; round < 300; round++) {
		struct iovec halves[] = { { a->buffer + 5000 + round, 30 },
					  { a->buffer + round, 70 } };
		struct ibv_typed_wr invalidate = invalidate_request(mr->rkey);

		assert_int_equal(ibv_map_mr_sg(mr, halves, 2), 0);
		ibv_update_fast_reg_key(mr, ibv_inc_rkey(mr->rkey));
		assert_int_equal(mr->lkey, ibv_inc_rkey(invalidate.invalidate_rkey));

		struct ibv_reg_wr reg = register_request(mr, IBV_ACCESS_ZERO_BASED);
		struct ibv_sge sge = { 0, 100, mr->lkey };
		struct ibv_rdma_wr write =
			rdma_request(IBV_WR_RDMA_WRITE, &sge, a->peer.address, a->peer.rkey);

		invalidate.send_flags = reg.wr.send_flags = 0;
		invalidate.next = &reg.wr;
		reg.wr.next = &write.wr;
		run(a, round ? &invalidate : &reg.wr, IBV_WC_SUCCESS);
		assert_memory_equal(b->buffer, halves[0].iov_base, 30);
		assert_memory_equal(b->buffer + 30, halves[1].iov_base, 70);
	}
	assert_int_equal(ibv_dereg_mr(mr), 0);
}

TEST(a_scattered_region_takes_a_receive_and_an_atomic)
{
	struct side *a, *b;

	make_pair(&a, &b);

	struct iovec fragments[] = { { b->buffer + 800, 16 },
				     { b->buffer + 80, 12 },
				     { b->buffer, 12 } };
	struct ibv_mr *mr = enable(b, map(b, fragments, 3), EVERYTHING);
	struct ibv_sge ours = side_sge(a, 0, 8), theirs = { (uintptr_t)mr->addr, 40, mr->lkey };
	struct ibv_atomic_wr add =
		atomic_request(IBV_WR_ATOMIC_FETCH_AND_ADD, &ours, theirs.addr + 16, mr->rkey);

	run(a, &add.wr, IBV_WC_SUCCESS);
	assert_int_equal(*(uint64_t *)(b->buffer + 80), 5);
	fill(a->buffer, 40, 1);
	assert_int_equal(
		try_post_receive(b, &(struct ibv_recv_wr){ .sg_list = &theirs, .num_sge = 1 }), 0);
	assert_int_equal(perform(a, IBV_WR_SEND, 0, 40).status, IBV_WC_SUCCESS);
	expect_completion(b, IBV_WC_SUCCESS);
	assert_memory_equal(b->buffer, a->buffer + 28, 12);
	add.remote_addr += 8; /* half in one fragment and half in the next */
	post_typed(a, &add.wr);
	assert_int_not_equal(await_completion(a).status, IBV_WC_SUCCESS);
	assert_true(is_zero(b->buffer + 92, 4));
}

TEST(mapping_again_leaves_the_present_key_on_its_pages)
{
	struct side *a, *b;

	make_pair(&a, &b);

	struct iovec old[] = { { b->buffer + 100, 50 }, { b->buffer, 50 } };
	struct iovec next[] = { { b->buffer + 1100, 50 }, { b->buffer + 1000, 50 } };
	struct ibv_mr *mr = enable(b, map(b, old, 2), WRITABLE), before = *mr;

	assert_int_equal(ibv_map_mr_sg(mr, next, 2), 0);
	fill(a->buffer, 100, 1);
	access_remotely(a, IBV_WR_RDMA_WRITE, &before, 0, 100, IBV_WC_SUCCESS);
	assert_memory_equal(b->buffer, a->buffer + 50, 50);
	assert_true(is_zero(b->buffer + 1000, 200));
}

enum ending {
	NEVER_REGISTERED,
	INVALIDATED,
	INVALIDATED_BY_PEER,
	REPLACED,
	DEREGISTERED,
	READ_ONLY,
	ENDINGS
};

static void end_key(struct side *a, struct side *b, struct ibv_mr *mr, enum ending ending)
{
	struct ibv_typed_wr invalidate = invalidate_request(mr->rkey);

	if (ending != NEVER_REGISTERED)
		enable(b, mr, ending == READ_ONLY ? IBV_ACCESS_REMOTE_READ : WRITABLE);
	if (ending == INVALIDATED || ending == REPLACED)
		assert_int_equal(run(b, &invalidate, IBV_WC_SUCCESS).opcode, IBV_WC_LOCAL_INV);
	if (ending == REPLACED) {
		ibv_update_fast_reg_key(mr, ibv_inc_rkey(mr->rkey));
		enable(b, mr, WRITABLE);
	} else if (ending == INVALIDATED_BY_PEER) {
		invalidate.opcode = IBV_WR_SEND_WITH_INV;
		post_receive(b, 0, 0);
		run(a, &invalidate, IBV_WC_SUCCESS);
		assert_int_equal(expect_completion(b, IBV_WC_SUCCESS).invalidated_rkey, mr->rkey);
	} else if (ending == DEREGISTERED) {
		assert_int_equal(ibv_dereg_mr(mr), 0);
	}
}

TEST(a_stale_key_is_refused_at_once_and_writes_nothing)
{
	for (enum ending ending = 0; ending < ENDINGS; ending++) {
		struct side *a = SIDE(), *b = SIDE();

		connect_sides(a, b);

		struct ibv_mr *mr = map_first_page(b), stale = *mr;

		end_key(a, b, mr, ending);
		fill(a->buffer, 100, 1);
		access_remotely(a, IBV_WR_RDMA_WRITE, &stale, 0, 100, IBV_WC_REM_ACCESS_ERR);
		assert_true(is_zero(b->buffer, b->size));
	}
}

TEST(a_queued_register_request_fails_if_its_region_is_remapped_or_freed)
{
	struct side *a = SIDE(), *b = SIDE(), *c = SIDE(), *d = SIDE();

	connect_sides(a, b);
	connect_sides(c, d);

	/* Each send stays in front until its peer posts a receive. */
	struct ibv_mr *remapped = map_first_page(a), *freed = map_first_page(c);
	struct ibv_reg_wr first = register_request(remapped, 0),
			  second = register_request(freed, 0);

	first.wr.send_flags = second.wr.send_flags = IBV_SEND_SIGNALED | IBV_SEND_FENCE;
	post_typed(a, &(struct ibv_typed_wr){ .next = &first.wr, .opcode = IBV_WR_SEND });
	post_typed(c, &(struct ibv_typed_wr){ .next = &second.wr, .opcode = IBV_WR_SEND });
	expect_no_completion(a);
	assert_int_equal(ibv_map_mr_sg(remapped, &(struct iovec){ a->buffer, 1 }, 1), 0);
	assert_int_equal(ibv_dereg_mr(freed), 0);
	post_receive(b, 0, 0);
	post_receive(d, 0, 0);
	expect_completion(a, IBV_WC_MW_BIND_ERR);
	expect_completion(c, IBV_WC_MW_BIND_ERR);
}

TEST(a_valid_region_or_one_of_another_domain_cannot_be_registered)
{
	struct side *a = SIDE(), *b = SIDE(), *c = SIDE(), *d = SIDE();

	connect_sides(a, b);
	connect_sides(c, d);

	struct ibv_reg_wr valid = register_request(enable(a, map_first_page(a), 0), 0);
	struct ibv_reg_wr foreign = register_request(map_first_page(d), 0);

	run(a, &valid.wr, IBV_WC_MW_BIND_ERR);
	run(c, &foreign.wr, IBV_WC_MW_BIND_ERR);
}

TEST(bad_regions_lists_keys_and_access_are_refused_by_the_call)
{
	struct side *a, *b;

	make_pair(&a, &b);

	struct ibv_mr *mr = ibv_alloc_mr(a->pd, 1);
	struct iovec good[] = { { a->buffer, 8 }, { a->buffer, 8 } };
	struct ibv_reg_wr wr = register_request(mr, 0);

	assert_null(ibv_alloc_mr(a->pd, 0));
	assert_null(ibv_alloc_mr(a->pd, 65537));
	assert_int_equal(errno, EINVAL);
	assert_int_equal(ibv_map_mr_sg(mr, good, 0), EINVAL);
	assert_int_equal(ibv_map_mr_sg(mr, good, 2), EINVAL);
	assert_int_equal(ibv_map_mr_sg(a->mr, good, 1), EINVAL);
	assert_int_equal(ibv_map_mr_sg(mr, &(struct iovec){ NULL, 8 }, 1), EINVAL);
	assert_int_equal(ibv_map_mr_sg(mr, &(struct iovec){ a->buffer, 0 }, 1), EINVAL);
	assert_int_equal(ibv_map_mr_sg(mr, &(struct iovec){ a->buffer, SIZE_MAX }, 1), EINVAL);
	expect_refusal(a, &wr.wr, EINVAL);

	assert_int_equal(ibv_map_mr_sg(mr, good, 1), 0);
	wr.key ^= 0x100;
	expect_refusal(a, &wr.wr, EINVAL);
	wr = register_request(mr, IBV_ACCESS_REMOTE_WRITE);
	expect_refusal(a, &wr.wr, EINVAL);
	wr = register_request(mr, IBV_ACCESS_MW_BIND);
	expect_refusal(a, &wr.wr, EINVAL);
	wr = register_request(a->mr, 0);
	expect_refusal(a, &wr.wr, EINVAL);
	assert_int_equal(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, 0),
			 IBV_REREG_MR_ERR_INPUT);
	enable(a, mr, 0);
}

static void expect_no_support(struct ibv_context *context)
{
	const struct ibv_typed_wr wr = { 0 }, *bad = NULL;

	assert_int_equal(ibv_post_typed_send(&(struct ibv_qp){ .context = context }, &wr, &bad),
			 EOPNOTSUPP);
	assert_ptr_equal(bad, &wr);
	assert_int_equal(ibv_map_mr_sg(&(struct ibv_mr){ .context = context }, NULL, 0),
			 EOPNOTSUPP);
	errno = 0;
	assert_null(ibv_alloc_mr(&(struct ibv_pd){ .context = context }, 1));
	assert_int_equal(errno, EOPNOTSUPP);
}

TEST(a_device_without_the_table_or_with_an_older_one_answers_eopnotsupp)
{
	const struct verbs_context *ours = verbs_get_ctx(SIDE()->context);
	struct verbs_ext_ops table = *(const struct verbs_ext_ops *)ours->priv;
	struct verbs_context other = *ours;

	other._ABI_placeholder3 = 0;
	expect_no_support(&other.context);
	other = *ours;
	other.context.abi_compat = NULL;
	expect_no_support(&other.context);
	other = *ours;
	other.priv = (struct verbs_ex_private *)&table;
	table.size = offsetof(struct verbs_ext_ops, post_typed_send);
	expect_no_support(&other.context);
	table = (struct verbs_ext_ops){ .size = sizeof(table) };
	expect_no_support(&other.context);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		DEVICE_TEST(kinds_mix_in_one_chain_and_run_in_order),
		DEVICE_TEST(a_datagram_needs_the_ud_kind),
		DEVICE_TEST(a_plain_send_names_an_xrc_srq),
		DEVICE_TEST(a_down_cast_gives_only_the_requests_own_kind),
		DEVICE_TEST(the_first_bad_request_is_reported_and_only_those_before_it_are_posted),
		DEVICE_TEST(scattered_pages_read_and_write_as_one_range),
		DEVICE_TEST(one_chain_invalidates_registers_and_uses_a_local_key),
		DEVICE_TEST(a_scattered_region_takes_a_receive_and_an_atomic),
		DEVICE_TEST(mapping_again_leaves_the_present_key_on_its_pages),
		DEVICE_TEST(a_stale_key_is_refused_at_once_and_writes_nothing),
		DEVICE_TEST(a_queued_register_request_fails_if_its_region_is_remapped_or_freed),
		DEVICE_TEST(a_valid_region_or_one_of_another_domain_cannot_be_registered),
		DEVICE_TEST(bad_regions_lists_keys_and_access_are_refused_by_the_call),
		DEVICE_TEST(a_device_without_the_table_or_with_an_older_one_answers_eopnotsupp),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
