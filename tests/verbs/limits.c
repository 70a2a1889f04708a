/* Every advertised maximum can be reached and cannot be passed, and what is absent is refused. */
#include <errno.h>
#include <string.h>

#include "verbs/newer.h"

static struct ibv_device_attr_ex extended;
static const struct ibv_device_attr *const device = &extended.orig_attr;

static struct side *measured(struct side *side)
{
	assert_int_equal(ibv_query_device_ex(side->context, NULL, &extended), 0);
	return side;
}

static struct ibv_qp *qp_with(struct side *side, struct ibv_qp_cap cap)
{
	struct ibv_qp_init_attr init = {
		.send_cq = side->cq, .recv_cq = side->cq, .cap = cap, .qp_type = IBV_QPT_RC
	};

	return ibv_create_qp(side->pd, &init);
}

static struct ibv_srq *srq_with(struct side *side, uint32_t depth, uint32_t sges)
{
	return ibv_create_srq(side->pd, &(struct ibv_srq_init_attr){ .attr = { depth, sges, 0 } });
}

static void *make_qp(struct side *side)
{
	return qp_with(side, (struct ibv_qp_cap){ 0 });
}

static void *make_cq(struct side *side)
{
	return ibv_create_cq(side->context, 1, NULL, NULL, 0);
}

static void *make_region(struct side *side)
{
	return ibv_reg_mr(side->pd, side->buffer, 1, IBV_ACCESS_ON_DEMAND);
}

static void *make_pd(struct side *side)
{
	return ibv_alloc_pd(side->context);
}

static void *make_window(struct side *side)
{
	return ibv_alloc_mw(side->pd, IBV_MW_TYPE_1);
}

static void *make_ah(struct side *side)
{
	return ibv_create_ah(side->pd, &side->attr.ah_attr);
}

static void *make_counter(struct side *side)
{
	return NEWER(ibv_create_comp_cntr, "IBVERBS_1.18")(side->context,
							   (void *)&(struct counter_request){ 0 });
}

static void *make_srq(struct side *side)
{
	return srq_with(side, 1, 1);
}

TEST(as_many_objects_can_be_made_as_the_device_says)
{
	static const struct {
		void *(*make)(struct side *side);
		const int *limit;
		int in_a_side;
	} kinds[] = {
		{ make_qp, &extended.orig_attr.max_qp, 1 },
		{ make_cq, &extended.orig_attr.max_cq, 1 },
		{ make_region, &extended.orig_attr.max_mr, 1 },
		{ make_pd, &extended.orig_attr.max_pd, 1 },
		{ make_window, &extended.orig_attr.max_mw, 0 },
		{ make_ah, &extended.orig_attr.max_ah, 0 },
		{ make_counter, &extended.orig_attr.max_cq, 0 },
		{ make_srq, &extended.orig_attr.max_srq, 0 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		struct side *side = measured(SIDE());
		int count = kinds[i].in_a_side;

		side_connect(side, side_contact(side));
		while (count <= *kinds[i].limit && kinds[i].make(side))
			count++;
		assert_int_equal(errno, ENOMEM);
		assert_int_equal(count, *kinds[i].limit);
		assert_int_equal(perform(side, IBV_WR_RDMA_READ, 0, 8).status, IBV_WC_SUCCESS);
		assert_int_equal(fixture_teardown(NULL), 0);
	}
}

TEST(a_size_one_past_its_limit_is_refused)
{
	struct side *side = measured(SIDE());
	uint32_t depth = device->max_qp_wr + 1, sges = device->max_sge + 1;
	int vectors = side->context->num_comp_vectors;
	const struct ibv_qp_cap caps[] = {
		{ .max_send_wr = depth }, { .max_recv_wr = depth },    { .max_send_sge = sges },
		{ .max_recv_sge = sges }, { .max_inline_data = 1025 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(caps); i++) {
		assert_null(qp_with(side, caps[i]));
		assert_int_equal(errno, EINVAL);
	}
	assert_null(srq_with(side, device->max_srq_wr + 1, 1));
	assert_null(srq_with(side, 1, device->max_srq_sge + 1));
	assert_null(ibv_create_cq(side->context, device->max_cqe + 1, NULL, NULL, 0));
	assert_null(ibv_create_cq(side->context, 0, NULL, NULL, 0));
	assert_null(ibv_create_cq(side->context, 1, NULL, NULL, vectors));
	assert_non_null(ibv_create_cq(side->context, 1, NULL, NULL, vectors - 1));
	assert_int_equal(ibv_resize_cq(side->cq, device->max_cqe + 1), EINVAL);
}

TEST(moderation_goes_as_far_as_the_device_says)
{
	struct side *side = measured(SIDE());
	struct ibv_modify_cq_attr attr = { IBV_CQ_ATTR_MODERATE,
					   { extended.cq_mod_caps.max_cq_count,
					     extended.cq_mod_caps.max_cq_period } };

	assert_int_equal(ibv_modify_cq(side->cq, &attr), 0);
	attr.moderate.cq_period++;
	assert_int_equal(ibv_modify_cq(side->cq, &attr), EINVAL);
}

static int attach(struct ibv_qp *qp, int group)
{
	union ibv_gid gid = { .raw = { 0xff, 0x0e, [14] = group >> 8, [15] = group & 0xff } };

	return ibv_attach_mcast(qp, &gid, 0xc000);
}

TEST(as_many_groups_and_members_are_taken_as_the_device_says)
{
	struct side *side = measured(SIDE(.type = IBV_QPT_UD));

	assert_int_equal(device->max_total_mcast_qp_attach, device->max_mcast_grp);
	for (int group = 0; group <= device->max_mcast_grp; group++)
		assert_int_equal(attach(side->qp, group),
				 group < device->max_mcast_grp ? 0 : ENOMEM);
	assert_int_equal(fixture_teardown(NULL), 0);
	side = SIDE();

	struct ibv_qp_init_attr init = { .send_cq = side->cq,
					 .recv_cq = side->cq,
					 .qp_type = IBV_QPT_UD };

	for (int member = 0; member <= device->max_mcast_qp_attach; member++)
		assert_int_equal(attach(ibv_create_qp(side->pd, &init), 0),
				 member < device->max_mcast_qp_attach ? 0 : ENOMEM);
}

TEST(the_deepest_queues_fill_and_take_no_more)
{
	struct side *side = measured(SIDE());
	struct ibv_recv_wr receive = { 0 }, *bad;
	uint32_t depth = device->max_qp_wr;

	assert_int_equal(ibv_resize_cq(side->cq, 2 * depth), 0);
	side->qp = qp_with(side, (struct ibv_qp_cap){ depth, depth, 1, 1, 0 });
	side_connect(side, side_contact(side));
	for (uint32_t i = 0; i < depth; i++)
		post_receive(side, 0, 0);
	assert_int_equal(try_post_receive(side, &receive), ENOMEM);
	for (uint32_t i = 0; i < depth; i++)
		post(side, IBV_WR_SEND, 0, 0);
	assert_int_equal(try_post(side, &(struct ibv_send_wr){ .opcode = IBV_WR_SEND }), ENOMEM);
	for (uint32_t i = 0; i < 2 * depth; i++)
		expect_completion(side, IBV_WC_SUCCESS);

	struct ibv_srq *srq = srq_with(side, device->max_srq_wr, 1);

	for (int i = 0; i < device->max_srq_wr; i++)
		assert_int_equal(ibv_post_srq_recv(srq, &receive, &bad), 0);
	assert_int_equal(ibv_post_srq_recv(srq, &receive, &bad), ENOMEM);
}

TEST(the_largest_cq_fills)
{
	struct side *side = measured(SIDE());

	assert_int_equal(ibv_resize_cq(side->cq, device->max_cqe), 0);
	side_connect(side, side_contact(side));
	move_qp(side->qp, IBV_QPS_ERR);
	for (int i = 0; i < device->max_cqe; i++)
		post_receive(side, 0, 0);
	expect_no_event(side->context);
	post_receive(side, 0, 0);
	expect_event(side->context, IBV_EVENT_CQ_ERR);
}

TEST(the_longest_lists_and_inline_data_are_carried)
{
	struct side *a = measured(SIDE()), *b = SIDE();
	int most = device->max_sge;
	struct ibv_sge from[65], to[65];

	assert_in_range(most, 1, ARRAY_SIZE(from) - 1);
	assert_int_equal(device->max_sge_rd, most);
	assert_int_equal(device->max_srq_sge, most);
	a->qp = qp_with(a, (struct ibv_qp_cap){ 4, 4, most, most, 1024 });
	b->qp = qp_with(b, (struct ibv_qp_cap){ 4, 4, most, most, 0 });
	assert_non_null(srq_with(b, 1, most));
	connect_sides(a, b);
	fill(a->buffer, a->size, 1);
	for (int i = 0; i <= most; i++) {
		from[i] = side_sge(a, 3 * i, 3);
		to[i] = side_sge(b, 5 * i, 5);
	}

	struct ibv_send_wr wr = side_request(a, IBV_WR_SEND, from);
	struct ibv_recv_wr receive = { .sg_list = to, .num_sge = most + 1 };

	wr.num_sge = most + 1;
	assert_int_equal(try_post(a, &wr), ENOMEM);
	assert_int_equal(try_post_receive(b, &receive), EINVAL);
	wr.num_sge = receive.num_sge = most;
	assert_int_equal(try_post_receive(b, &receive) | try_post(a, &wr), 0);
	expect_completion(a, IBV_WC_SUCCESS);
	memset(a->buffer, 0, 3 * most);
	wr.opcode = IBV_WR_RDMA_READ;
	assert_int_equal(try_post(a, &wr), 0);
	expect_completion(a, IBV_WC_SUCCESS);
	assert_true(is_filled(a->buffer, a->size, 1));

	wr = side_request(a, IBV_WR_RDMA_WRITE, from);
	wr.send_flags |= IBV_SEND_INLINE;
	from->length = 1025;
	assert_int_equal(try_post(a, &wr), ENOMEM);
	from->length = 1024;
	assert_int_equal(try_post(a, &wr), 0);
	expect_completion(a, IBV_WC_SUCCESS);
	assert_true(is_filled(b->buffer, 1024, 1));
}

TEST(the_most_reads_are_in_flight_at_once)
{
	struct side *side = measured(SIDE(.depth = 512));
	struct ibv_qp_attr *attr = &side->attr;

	attr->max_rd_atomic = device->max_qp_init_rd_atom;
	attr->max_dest_rd_atomic = device->max_qp_rd_atom;
	side_connect(side, side_contact(side));
	for (int i = 0; i < 512; i++)
		post(side, IBV_WR_RDMA_READ, 0, side->size);
	for (int i = 0; i < 512; i++)
		expect_completion(side, IBV_WC_SUCCESS);
	move_qp(side->qp, IBV_QPS_SQD);
	attr->max_rd_atomic++;
	attr->max_dest_rd_atomic++;
	assert_int_equal(ibv_modify_qp(side->qp, attr, IBV_QP_MAX_QP_RD_ATOMIC), EINVAL);
	assert_int_equal(ibv_modify_qp(side->qp, attr, IBV_QP_MAX_DEST_RD_ATOMIC), EINVAL);
}

/* Null regions stand in for all of it but the end. */
TEST(the_largest_message_and_datagram_arrive)
{
	for (int datagram = 0; datagram < 2; datagram++) {
		enum ibv_qp_type type = datagram ? IBV_QPT_UD : IBV_QPT_RC;
		struct side *a = SIDE(.type = type), *b = SIDE(.type = type);
		uint32_t length = datagram ? 128u << a->port.active_mtu : a->port.max_msg_sz;
		uint32_t header = datagram ? sizeof(struct ibv_grh) : 0;
		struct ibv_sge from[] = { { 0, length - 8, ibv_alloc_null_mr(a->pd)->lkey },
					  side_sge(a, 0, 8) };
		struct ibv_sge to[] = { { 0, header + length - 8, ibv_alloc_null_mr(b->pd)->lkey },
					side_sge(b, 0, 8) };

		a->attr.path_mtu = b->attr.path_mtu = IBV_MTU_256;
		connect_sides(a, b);
		fill(a->buffer, 8, 1);

		struct ibv_send_wr wr = side_request(a, IBV_WR_SEND, from);

		wr.num_sge = 2;
		assert_int_equal(
			try_post_receive(b, &(struct ibv_recv_wr){ .sg_list = to, .num_sge = 2 }),
			0);
		assert_int_equal(try_post(a, &wr), 0);
		expect_completion(a, IBV_WC_SUCCESS);
		assert_int_equal(expect_completion(b, IBV_WC_SUCCESS).byte_len, header + length);
		assert_true(is_filled(b->buffer, 8, 1));
	}
}

TEST(all_device_memory_can_be_had_and_given_back)
{
	struct ibv_context *context = measured(SIDE())->context;
	struct ibv_alloc_dm_attr all = { .length = extended.max_dm_size }, more = { .length = 1 };
	struct ibv_dm *dm = ibv_alloc_dm(context, &all);

	assert_non_null(dm);
	assert_null(ibv_alloc_dm(context, &more));
	assert_int_equal(errno, ENOMEM);
	assert_int_equal(ibv_free_dm(dm), 0);
	assert_non_null(ibv_alloc_dm(context, &all));
}

TEST(the_tables_of_the_port_end_where_it_says)
{
	struct side *side = SIDE();
	__typeof__(&ibv_query_port_speed) query_speed = NEWER(ibv_query_port_speed, "IBVERBS_1.16");
	union ibv_gid gid;
	uint64_t speed;
	__be16 pkey;

	assert_int_equal(ibv_query_gid(side->context, 1, side->port.gid_tbl_len - 1, &gid), 0);
	assert_int_equal(ibv_query_gid(side->context, 1, side->port.gid_tbl_len, &gid), -1);
	assert_int_equal(ibv_query_pkey(side->context, 1, side->port.pkey_tbl_len - 1, &pkey), 0);
	assert_int_equal(ibv_query_pkey(side->context, 1, side->port.pkey_tbl_len, &pkey), -1);
	assert_int_equal(ibv_query_port(side->context, 2, &side->port), EINVAL);
	assert_int_equal(query_speed(side->context, 2, &speed), EINVAL);
	assert_int_equal(query_speed(side->context, 1, &speed), 0);
	assert_int_equal(speed, 2000); /* four lanes of HDR */
}

#define EXPECT_UNSUPPORTED(call)                                                                   \
	do {                                                                                       \
		errno = 0;                                                                         \
		assert_null(call);                                                                 \
		assert_int_equal(errno, EOPNOTSUPP);                                               \
	} while (0)

TEST(what_the_device_lacks_is_refused_as_unsupported)
{
	struct side *side = SIDE();
	struct ibv_context *context = side->context;
	struct ibv_qp_init_attr raw = { .send_cq = side->cq,
					.recv_cq = side->cq,
					.qp_type = IBV_QPT_RAW_PACKET };
	struct ibv_srq_init_attr_ex tags = { .attr.max_wr = 1,
					     .comp_mask = IBV_SRQ_INIT_ATTR_TYPE,
					     .srq_type = IBV_SRQT_TM };

	EXPECT_UNSUPPORTED(ibv_create_qp(side->pd, &raw));
	EXPECT_UNSUPPORTED(ibv_create_srq_ex(context, &tags));
	EXPECT_UNSUPPORTED(ibv_create_flow(side->qp, &(struct ibv_flow_attr){ 0 }));
	EXPECT_UNSUPPORTED(ibv_create_wq(context, &(struct ibv_wq_init_attr){ 0 }));
	EXPECT_UNSUPPORTED(ibv_create_counters(context, &(struct ibv_counters_init_attr){ 0 }));
	EXPECT_UNSUPPORTED(ibv_import_device(context->cmd_fd));
	EXPECT_UNSUPPORTED(ibv_import_pd(context, side->pd->handle));
	EXPECT_UNSUPPORTED(NEWER(ibv_alloc_dmah, "IBVERBS_1.15")(context, NULL));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		DEVICE_TEST(as_many_objects_can_be_made_as_the_device_says),
		DEVICE_TEST(a_size_one_past_its_limit_is_refused),
		DEVICE_TEST(moderation_goes_as_far_as_the_device_says),
		DEVICE_TEST(as_many_groups_and_members_are_taken_as_the_device_says),
		DEVICE_TEST(the_deepest_queues_fill_and_take_no_more),
		DEVICE_TEST(the_largest_cq_fills),
		DEVICE_TEST(the_longest_lists_and_inline_data_are_carried),
		DEVICE_TEST(the_most_reads_are_in_flight_at_once),
		DEVICE_TEST(the_largest_message_and_datagram_arrive),
		DEVICE_TEST(all_device_memory_can_be_had_and_given_back),
		DEVICE_TEST(the_tables_of_the_port_end_where_it_says),
		DEVICE_TEST(what_the_device_lacks_is_refused_as_unsupported),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
