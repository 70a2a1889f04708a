/* Binding and invalidating memory windows. */
#include <errno.h>

#include "support/fixture.h"

enum {
	START = 1000,
	LENGTH = 100
};

/* `b` owns the window, and `a` uses it. */
static struct side *a, *b;

static struct ibv_mw *set_up(enum ibv_mw_type type)
{
	a = SIDE();
	b = SIDE();
	connect_sides(a, b);
	fill(a->buffer, a->size, 1);
	return ibv_alloc_mw(b->pd, type);
}

static struct ibv_mw_bind_info usual(void)
{
	return (struct ibv_mw_bind_info){ b->mr, (uintptr_t)b->buffer + START, LENGTH,
					  IBV_ACCESS_REMOTE_WRITE };
}

/* Leaves the new key in mw->rkey. */
static enum ibv_wc_status bind_window(struct ibv_mw *mw, struct ibv_mw_bind_info info)
{
	struct ibv_send_wr wr = { .opcode = IBV_WR_BIND_MW,
				  .send_flags = IBV_SEND_SIGNALED,
				  .bind_mw = { mw, ibv_inc_rkey(mw->rkey), info } };
	struct ibv_mw_bind request = { 0, IBV_SEND_SIGNALED, info };

	assert_int_equal(
		mw->type == IBV_MW_TYPE_1 ? ibv_bind_mw(b->qp, mw, &request) : try_post(b, &wr), 0);
	if (mw->type == IBV_MW_TYPE_2)
		mw->rkey = wr.bind_mw.rkey;

	struct ibv_wc wc = await_completion(b);

	assert_true(wc.status || wc.opcode == IBV_WC_BIND_MW);
	return wc.status;
}

static enum ibv_wc_status invalidate(struct side *side, enum ibv_wr_opcode opcode, uint32_t key)
{
	struct ibv_send_wr wr = { .opcode = opcode,
				  .send_flags = IBV_SEND_SIGNALED,
				  .invalidate_rkey = key };

	assert_int_equal(try_post(side, &wr), 0);
	return await_completion(side).status;
}

static enum ibv_wc_status write_with(uint32_t key)
{
	a->peer.rkey = key;
	return perform(a, IBV_WR_RDMA_WRITE, START, LENGTH).status;
}

TEST(a_window_grants_what_its_region_does_not_and_holds_the_region)
{
	for (enum ibv_mw_type type = IBV_MW_TYPE_1; type <= IBV_MW_TYPE_2; type++) {
		struct ibv_mw *mw = set_up(type);

		b->mr = ibv_reg_mr(b->pd, b->buffer, b->size,
				   IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
		assert_int_equal(bind_window(mw, usual()), IBV_WC_SUCCESS);
		assert_int_equal(write_with(mw->rkey), IBV_WC_SUCCESS);
		assert_memory_equal(a->buffer + START, b->buffer + START, LENGTH);
		assert_int_equal(ibv_dereg_mr(b->mr), EBUSY);

		uint32_t key = mw->rkey;

		assert_int_equal(ibv_dealloc_mw(mw), 0);
		assert_int_equal(ibv_dereg_mr(b->mr), 0);
		assert_int_equal(write_with(key), IBV_WC_REM_ACCESS_ERR);
	}
}

TEST(binding_a_type_1_window_again_ends_its_old_key)
{
	for (int unbinds = 0; unbinds < 2; unbinds++) {
		struct ibv_mw *mw = set_up(IBV_MW_TYPE_1);
		struct ibv_mw_bind_info info = usual();

		assert_int_equal(bind_window(mw, info), IBV_WC_SUCCESS);

		uint32_t old = mw->rkey;

		info.length = unbinds ? 0 : LENGTH;
		assert_int_equal(bind_window(mw, info), IBV_WC_SUCCESS);
		if (!unbinds)
			assert_int_equal(write_with(mw->rkey), IBV_WC_SUCCESS);
		assert_int_equal(write_with(unbinds ? mw->rkey : old), IBV_WC_REM_ACCESS_ERR);
	}
}

TEST(a_type_2_window_is_invalidated_locally_or_by_a_send_and_bound_again)
{
	for (int by_send = 0; by_send < 2; by_send++) {
		struct ibv_mw *mw = set_up(IBV_MW_TYPE_2);

		for (int round = 0; round < 2; round++) {
			assert_int_equal(bind_window(mw, usual()), IBV_WC_SUCCESS);
			assert_int_equal(write_with(mw->rkey), IBV_WC_SUCCESS);
			if (!by_send) {
				assert_int_equal(invalidate(b, IBV_WR_LOCAL_INV, mw->rkey), 0);
				continue;
			}
			post_receive(b, 0, 0);
			assert_int_equal(invalidate(a, IBV_WR_SEND_WITH_INV, mw->rkey), 0);

			struct ibv_wc wc = expect_completion(b, IBV_WC_SUCCESS);

			assert_int_equal(wc.wc_flags, IBV_WC_WITH_INV);
			assert_int_equal(wc.invalidated_rkey, mw->rkey);
		}
		assert_int_equal(write_with(mw->rkey), IBV_WC_REM_ACCESS_ERR);
	}
}

TEST(a_zero_based_window_starts_at_zero)
{
	struct ibv_mw *mw = set_up(IBV_MW_TYPE_2);
	struct ibv_mw_bind_info info = usual();

	info.mw_access_flags |= IBV_ACCESS_ZERO_BASED;
	assert_int_equal(bind_window(mw, info), IBV_WC_SUCCESS);
	a->peer.address = -(uint64_t)START;
	assert_int_equal(write_with(mw->rkey), IBV_WC_SUCCESS);
	assert_memory_equal(a->buffer + START, b->buffer + START, LENGTH);
}

TEST(only_a_type_2_window_is_tied_to_the_qp_that_bound_it)
{
	for (enum ibv_mw_type type = IBV_MW_TYPE_1; type <= IBV_MW_TYPE_2; type++) {
		struct ibv_mw *mw = set_up(type);
		struct ibv_qp_init_attr init = { .send_cq = b->cq,
						 .recv_cq = b->cq,
						 .qp_type = IBV_QPT_RC };

		assert_int_equal(bind_window(mw, usual()), IBV_WC_SUCCESS);
		b->qp = ibv_create_qp(b->pd, &init);
		a = SIDE();
		connect_sides(a, b);
		assert_int_equal(write_with(mw->rkey),
				 type == IBV_MW_TYPE_1 ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR);
	}
}

enum bad_bind {
	STARTS_BEFORE,
	ENDS_PAST,
	REGION_NOT_FOR_BINDING,
	REGION_READ_ONLY,
	REGION_IN_ANOTHER_DOMAIN,
	WINDOW_IN_ANOTHER_DOMAIN,
	ONLY_FOR_THE_OTHER_TYPE, /* zero-based; or already bound */
	BAD_BIND_COUNT,
};

static void spoil(enum bad_bind which, struct ibv_mw **mw, struct ibv_mw_bind_info *info)
{
	struct ibv_pd *other = ibv_alloc_pd(b->context);

	if (which == STARTS_BEFORE)
		info->addr = (uintptr_t)b->buffer - 1;
	else if (which == ENDS_PAST)
		info->length = b->size - START + 1;
	else if (which == REGION_NOT_FOR_BINDING)
		info->mr = ibv_reg_mr(b->pd, b->buffer, b->size, IBV_ACCESS_LOCAL_WRITE);
	else if (which == REGION_READ_ONLY)
		info->mr = ibv_reg_mr(b->pd, b->buffer, b->size, IBV_ACCESS_MW_BIND);
	else if (which == REGION_IN_ANOTHER_DOMAIN)
		info->mr = ibv_reg_mr(other, b->buffer, b->size, FIXTURE_ACCESS);
	else if (which == WINDOW_IN_ANOTHER_DOMAIN)
		*mw = ibv_alloc_mw(other, (*mw)->type);
	else if ((*mw)->type == IBV_MW_TYPE_1)
		info->mw_access_flags |= IBV_ACCESS_ZERO_BASED;
	else
		assert_int_equal(bind_window(*mw, *info), IBV_WC_SUCCESS);
}

TEST(a_bad_bind_fails_and_takes_the_qp_with_it)
{
	for (enum ibv_mw_type type = IBV_MW_TYPE_1; type <= IBV_MW_TYPE_2; type++) {
		for (enum bad_bind which = 0; which < BAD_BIND_COUNT; which++) {
			struct ibv_mw *mw = set_up(type);
			struct ibv_mw_bind_info info = usual();

			spoil(which, &mw, &info);
			/* The header itself compares the domains for ibv_bind_mw(). */
			if (type == IBV_MW_TYPE_1 && mw->pd != info.mr->pd)
				continue;
			assert_int_equal(bind_window(mw, info), IBV_WC_MW_BIND_ERR);
			assert_int_equal(qp_state_of(b->qp), IBV_QPS_ERR);
		}
	}
}

TEST(only_a_type_2_window_can_be_invalidated)
{
	for (int is_window = 0; is_window < 2; is_window++) {
		struct ibv_mw *mw = set_up(IBV_MW_TYPE_1);

		assert_int_equal(bind_window(mw, usual()), IBV_WC_SUCCESS);
		assert_int_equal(
			invalidate(b, IBV_WR_LOCAL_INV, is_window ? mw->rkey : b->mr->rkey),
			IBV_WC_MW_BIND_ERR);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		DEVICE_TEST(a_window_grants_what_its_region_does_not_and_holds_the_region),
		DEVICE_TEST(binding_a_type_1_window_again_ends_its_old_key),
		DEVICE_TEST(a_type_2_window_is_invalidated_locally_or_by_a_send_and_bound_again),
		DEVICE_TEST(a_zero_based_window_starts_at_zero),
		DEVICE_TEST(only_a_type_2_window_is_tied_to_the_qp_that_bound_it),
		DEVICE_TEST(a_bad_bind_fails_and_takes_the_qp_with_it),
		DEVICE_TEST(only_a_type_2_window_can_be_invalidated),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
