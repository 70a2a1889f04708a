/* The EFA device's identity, limits and refusals, and libefa's calls. */
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs_ext.h>
#include <stdlib.h>
#include <string.h>

#include "efa/sides.h"

TEST(it_has_the_cards_identity_and_limits)
{
	struct side *side = bare_side();
	struct ibv_device_attr device;
	struct efadv_device_attr efa;
	uint32_t datagram = 0;

	assert_int_equal(ibv_query_device(side->context, &device), 0);
	assert_string_equal(ibv_get_device_name(side->context->device), "any_efa0");
	assert_int_equal(device.vendor_id, 0x1d0f);
	assert_int_equal(device.atomic_cap, IBV_ATOMIC_NONE);
	assert_int_equal(side->port.link_layer, IBV_LINK_LAYER_UNSPECIFIED);
	assert_int_equal(side->port.gid_tbl_len, 1);
	assert_int_equal(side->port.max_msg_sz, EFA_DATAGRAM);
	assert_int_equal(uv_query_port_max_datagram(side->context, 1, &datagram), 0);
	assert_int_equal(datagram, EFA_DATAGRAM);

	assert_int_equal(efadv_query_device(side->context, &efa, sizeof(efa)), 0);
	assert_int_equal(efa.max_sq_sge, 2);
	assert_int_equal(efa.max_rq_sge, 3);
	assert_int_equal(efa.inline_buf_size, 32);
	assert_int_equal(efa.max_rdma_size, 1 << 30);
	assert_int_equal(efa.device_caps, 0xf);
}

TEST(a_query_fills_just_the_size_that_the_caller_knows)
{
	struct side *side = bare_side();
	union {
		struct efadv_device_attr attr;
		uint8_t bytes[64];
	} room;
	size_t old = offsetof(struct efadv_device_attr, device_caps);

	memset(&room, 0xff, sizeof(room));
	assert_int_equal(efadv_query_device(side->context, &room.attr, 8), EINVAL);
	assert_int_equal(efadv_query_device(side->context, &room.attr, old), 0);
	assert_int_equal(room.attr.device_caps, UINT32_MAX);
	assert_int_equal(efadv_query_device(side->context, &room.attr, sizeof(room)), 0);
	assert_true(is_zero(room.bytes + 32, 32));
}

static void expect_refusal(const void *made, int error)
{
	assert_null(made);
	assert_int_equal(errno, error);
}

TEST(it_refuses_what_the_card_lacks)
{
	struct side *side = bare_side();
	struct ibv_qp_init_attr_ex attr = srd_attr(side);
	struct ibv_srq_init_attr srq = { .attr = { 1, 1, 0 } };

	expect_refusal(ibv_create_qp_ex(side->context, &attr), EOPNOTSUPP);
	attr.qp_type = IBV_QPT_RC;
	expect_refusal(ibv_create_qp_ex(side->context, &attr), EOPNOTSUPP);
	expect_refusal(create_srd(side, attr), EINVAL);
	attr = srd_attr(side);
	attr.send_ops_flags = IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
	expect_refusal(create_srd(side, attr), EOPNOTSUPP);
	attr = srd_attr(side);
	attr.cap.max_send_sge = 3;
	expect_refusal(create_srd(side, attr), EINVAL);
	attr = srd_attr(side);
	attr.cap.max_inline_data = 33;
	expect_refusal(create_srd(side, attr), EINVAL);
	expect_refusal(ibv_create_srq(side->pd, &srq), EOPNOTSUPP);
	expect_refusal(ibv_alloc_mw(side->pd, IBV_MW_TYPE_1), EOPNOTSUPP);
	expect_refusal(ibv_reg_mr(side->pd, side->buffer, 8, EFA_ACCESS | IBV_ACCESS_REMOTE_ATOMIC),
		       EOPNOTSUPP);
}

TEST(a_request_must_be_signalled_and_take_no_other_flag)
{
	struct side *side = srd_side();

	side_connect(side, side_contact(side));

	struct ibv_sge sge = side_sge(side, 0, 8);
	struct ibv_send_wr wr = side_request(side, IBV_WR_SEND, &sge);

	wr.send_flags = 0;
	assert_int_equal(try_post(side, &wr), EINVAL);
	wr.send_flags = IBV_SEND_SIGNALED | IBV_SEND_FENCE;
	assert_int_equal(try_post(side, &wr), EINVAL);
	wr.send_flags = IBV_SEND_SIGNALED | IBV_SEND_SOLICITED;
	assert_int_equal(try_post(side, &wr), EINVAL);
	wr.send_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE;
	wr.opcode = IBV_WR_RDMA_WRITE;
	assert_int_equal(try_post(side, &wr), EINVAL);
	wr.opcode = IBV_WR_SEND;
	assert_int_equal(try_post(side, &wr), 0);
}

TEST(qp_numbers_fit_16_bits_and_differ_modulo_max_qp)
{
	struct side *side = bare_side();
	bool is_taken[256] = { false };

	for (size_t i = 0; i < ARRAY_SIZE(is_taken); i++) {
		struct ibv_qp *qp = create_srd(side, srd_attr(side));

		assert_non_null(qp);
		assert_in_range(qp->qp_num, 2, UINT16_MAX);
		assert_false(is_taken[qp->qp_num % 256]);
		is_taken[qp->qp_num % 256] = true;
	}
	expect_refusal(create_srd(side, srd_attr(side)), ENOMEM);
}

static uint16_t number_of(struct ibv_ah *ah)
{
	struct efadv_ah_attr attr;

	assert_non_null(ah);
	assert_int_equal(efadv_query_ah(ah, &attr, sizeof(attr)), 0);
	return attr.ahn;
}

/* Returns the completion's slid, and in `*error` what reading its GID gave. */
static uint32_t receive_one(struct side *from, struct side *to, struct ibv_cq_ex *cq,
			    union ibv_gid *gid, int *error)
{
	post_receive(to, 0, 8);
	assert_int_equal(perform(from, IBV_WR_SEND, 0, 8).status, IBV_WC_SUCCESS);
	assert_int_equal(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }), 0);

	uint32_t slid = ibv_wc_read_slid(cq);

	*error = efadv_wc_read_sgid(efadv_cq_from_ibv_cq_ex(cq), gid);
	ibv_end_poll(cq);
	return slid;
}

TEST(a_sender_is_named_by_the_receivers_handle_to_it_or_else_by_its_gid)
{
	struct side *a = srd_side(), *b = bare_side();
	struct ibv_cq_init_attr_ex attr = { .cqe = 16, .wc_flags = IBV_WC_STANDARD_FLAGS };
	struct efadv_cq_init_attr efa = { .wc_flags = EFADV_WC_EX_WITH_SGID };
	struct ibv_cq_ex *cq = efadv_create_cq(b->context, &attr, &efa, sizeof(efa));
	union ibv_gid gid;
	int error;

	assert_non_null(cq);
	b->cq = ibv_cq_ex_to_cq(cq);
	b->qp = create_srd(b, srd_attr(b));
	connect_sides(a, b);

	struct ibv_ah *twin = ibv_create_ah(b->pd, &b->attr.ah_attr);

	assert_int_equal(number_of(twin), number_of(b->ah));
	b->attr.ah_attr.grh.dgid.raw[15]++;
	assert_int_not_equal(number_of(ibv_create_ah(b->pd, &b->attr.ah_attr)), number_of(twin));
	assert_int_equal(ibv_destroy_ah(b->ah), 0);
	assert_int_equal(receive_one(a, b, cq, &gid, &error), number_of(twin));
	assert_int_equal(error, -ENOENT);

	assert_int_equal(ibv_destroy_ah(twin), 0);
	assert_int_equal(receive_one(a, b, cq, &gid, &error), 0xffff);
	assert_int_equal(error, 0);
	assert_memory_equal(&gid, &b->peer.gid, sizeof(gid));
}

TEST(a_ud_datagram_of_the_largest_size_arrives_after_a_40_byte_prefix)
{
	struct side *side = bare_side();
	struct ibv_qp_init_attr_ex attr = srd_attr(side);

	attr.qp_type = IBV_QPT_UD;
	attr.send_ops_flags = IBV_QP_EX_WITH_SEND;
	side->qp = ibv_create_qp_ex(side->context, &attr);
	assert_non_null(side->qp);
	side_connect(side, side_contact(side));
	fill(side->buffer, EFA_DATAGRAM, 1);
	post_receive(side, 16384, 40 + EFA_DATAGRAM);
	assert_int_equal(perform(side, IBV_WR_SEND, 0, EFA_DATAGRAM).status, IBV_WC_SUCCESS);
	assert_int_equal(expect_completion(side, IBV_WC_SUCCESS).slid, number_of(side->ah));
	assert_true(is_filled(side->buffer + 16384 + 40, EFA_DATAGRAM, 1));
	assert_int_equal(perform(side, IBV_WR_SEND, 0, EFA_DATAGRAM + 1).vendor_err, 6);
	assert_int_equal(ibv_attach_mcast(side->qp, &(union ibv_gid){ .raw = { 0xff } }, 0xc000),
			 EOPNOTSUPP);
}

typedef int query(void *object, void *attr, uint32_t size);

static void *newer(const char *name, const char *version)
{
	void *function = dlvsym(RTLD_DEFAULT, name, version);

	assert_non_null(function);
	return function;
}

TEST(newer_calls_answer_and_those_for_hardware_rings_refuse)
{
	struct side *side = srd_side();
	uint64_t attr[8] = { 0 };
	int (*query_queues)(void *, void *, void *, uint32_t) =
		newer("efadv_query_qp_wqs", "EFA_1.4");
	void *(*create_counter)(void *, void *, void *, uint32_t) =
		newer("efadv_create_comp_cntr", "EFA_1.7");
	query *query_mr = newer("efadv_query_mr", "EFA_1.3");
	query *query_cq = newer("efadv_query_cq", "EFA_1.4");
	query *sq_depth = newer("efadv_get_max_sq_depth", "EFA_1.5");
	query *rq_depth = newer("efadv_get_max_rq_depth", "EFA_1.5");

	newer("efadv_qp_from_ibv_qp_ex", "EFA_1.6");
	assert_int_equal(query_mr(side->mr, attr, sizeof(attr)), 0);
	assert_int_equal(sq_depth(side->context, attr, sizeof(attr)), 4096);
	assert_int_equal(rq_depth(side->context, attr, sizeof(attr)), 32768);
	assert_int_equal(query_cq(side->cq, attr, sizeof(attr)), EOPNOTSUPP);
	assert_int_equal(query_queues(side->qp, attr, attr, sizeof(attr)), EOPNOTSUPP);
	expect_refusal(create_counter(side->context, attr, attr, sizeof(attr)), EOPNOTSUPP);
	attr[7] = 1;
	assert_int_equal(sq_depth(side->context, attr, sizeof(attr)), -EINVAL);
}

TEST(libefa_refuses_any_other_device)
{
	struct side *side = bare_side();
	struct efadv_device_attr attr;

	assert_int_equal(efadv_query_device(side->context, &attr, sizeof(attr)), EOPNOTSUPP);
	expect_refusal(create_srd(side, srd_attr(side)), EOPNOTSUPP);
}

int main(void)
{
	const struct CMUnitTest on_efa[] = {
		DEVICE_TEST(it_has_the_cards_identity_and_limits),
		DEVICE_TEST(a_query_fills_just_the_size_that_the_caller_knows),
		DEVICE_TEST(it_refuses_what_the_card_lacks),
		DEVICE_TEST(a_request_must_be_signalled_and_take_no_other_flag),
		DEVICE_TEST(qp_numbers_fit_16_bits_and_differ_modulo_max_qp),
		DEVICE_TEST(a_sender_is_named_by_the_receivers_handle_to_it_or_else_by_its_gid),
		DEVICE_TEST(a_ud_datagram_of_the_largest_size_arrives_after_a_40_byte_prefix),
		DEVICE_TEST(newer_calls_answer_and_those_for_hardware_rings_refuse),
	};
	const struct CMUnitTest elsewhere[] = { DEVICE_TEST(libefa_refuses_any_other_device) };
	const char *device = getenv("ANYVERBS_DEVICE");

	return device && strcmp(device, "efa") == 0 ? cmocka_run_group_tests(on_efa, NULL, NULL)
						    : cmocka_run_group_tests(elsewhere, NULL, NULL);
}
