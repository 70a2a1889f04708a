/* Multicast between processes on one host. */

#include "rdmacm/ends.h"
#include "rdmacm/service.h"

enum {
	GROUP_LID = 0xc001,
	EVERY_QP = 0xffffff,
	GRH = sizeof(struct ibv_grh),
	BYTES = 64
};

static const union ibv_gid group = { .raw = { 0xff, 0x12, [15] = 1 } };

/* A UD side whose sends go to the group. */
static struct side *open_deep_member(uint32_t depth)
{
	struct side *side = SIDE(.type = IBV_QPT_UD, .depth = depth);
	struct ibv_ah_attr route = { .grh = { .dgid = group, .hop_limit = 1 },
				     .dlid = GROUP_LID,
				     .is_global = 1,
				     .port_num = 1 };

	side_connect(side, side_contact(side));
	side->ah = ibv_create_ah(side->pd, &route);
	assert_non_null(side->ah);
	side->peer.qp_number = EVERY_QP;
	return side;
}

static struct side *open_member(void)
{
	return open_deep_member(0);
}

static void send_to_group(struct side *side, unsigned seed)
{
	fill(side->buffer, BYTES, seed);
	assert_int_equal(perform(side, IBV_WR_SEND, 0, BYTES).status, IBV_WC_SUCCESS);
}

static void expect_datagram(struct side *side, unsigned seed)
{
	struct ibv_wc completion = expect_completion(side, IBV_WC_SUCCESS);
	const struct ibv_grh *header = (void *)side->buffer;

	assert_int_equal(completion.byte_len, GRH + BYTES);
	assert_true(completion.wc_flags & IBV_WC_GRH);
	assert_memory_equal(&header->dgid, &group, sizeof(group));
	assert_true(is_filled(side->buffer + GRH, BYTES, seed));
}

enum {
	ROUNDS = 50
};

/* In each round it is a member for the first datagram, and not for the second. */
static void come_and_go(struct process parent, UNUSED void *argument)
{
	struct side *side = open_member();

	for (unsigned round = 0; round < ROUNDS; round++) {
		post_receive(side, 0, GRH + BYTES);
		assert_int_equal(ibv_attach_mcast(side->qp, &group, GROUP_LID), 0);
		meet(parent);
		expect_datagram(side, round);
		assert_int_equal(ibv_detach_mcast(side->qp, &group, GROUP_LID), 0);
		meet(parent);
		meet(parent);
	}
}

TEST(a_send_reaches_whoever_has_attached_by_then)
{
	struct process children[] = { child_start(come_and_go, NULL),
				      child_start(come_and_go, NULL) };
	struct side *sender = open_member();

	for (unsigned round = 0; round < ROUNDS; round++) {
		for (int step = 0; step < 3; step++) {
			meet(children[0]);
			meet(children[1]);
			if (step == 0 && round % 10 == 9)
				kill_service();
			if (step < 2)
				send_to_group(sender, step ? ROUNDS : round);
		}
	}
	child_finish(children[0]);
	child_finish(children[1]);
}

TEST(a_qp_is_a_member_once_and_cannot_be_destroyed_meanwhile)
{
	struct side *member = open_member(), *sender = open_member();

	assert_int_equal(ibv_attach_mcast(member->qp, &group, GROUP_LID), 0);
	assert_int_equal(ibv_attach_mcast(member->qp, &group, GROUP_LID), 0);
	assert_int_equal(ibv_destroy_qp(member->qp), EBUSY);
	for (unsigned seed = 1; seed <= 2; seed++) {
		post_receive(member, 0, GRH + BYTES);
		send_to_group(sender, seed);
		expect_datagram(member, seed);
	}
	assert_int_equal(ibv_detach_mcast(member->qp, &group, GROUP_LID), 0);
	assert_int_equal(ibv_detach_mcast(member->qp, &group, GROUP_LID), EINVAL);
	assert_int_equal(
		ibv_attach_mcast(member->qp, &(union ibv_gid){ .raw = { 0xfe, 0x80 } }, GROUP_LID),
		EINVAL);
	assert_int_equal(ibv_attach_mcast(SIDE()->qp, &group, GROUP_LID), EINVAL);
}

static void attach_and_wait(struct process parent, UNUSED void *argument)
{
	assert_int_equal(ibv_attach_mcast(open_member()->qp, &group, GROUP_LID), 0);
	meet(parent);
	pause();
}

TEST(a_stopped_member_costs_the_others_no_datagram)
{
	struct process child = child_start(attach_and_wait, NULL);
	struct side *member = open_member(), *sender = open_member();

	meet(child);
	child_stop(child);
	assert_int_equal(ibv_attach_mcast(member->qp, &group, GROUP_LID), 0);
	/* Several times what a ring holds. */
	for (unsigned seed = 0; seed < 3000; seed++) {
		post_receive(member, 0, GRH + BYTES);
		send_to_group(sender, seed);
		expect_datagram(member, seed);
	}
}

enum {
	MORE_THAN_A_RING = 4000
};

TEST(a_second_sender_does_not_repeat_a_datagram_that_waits_for_one_member)
{
	struct side *member = open_member(), *first = open_member(), *second = open_member();
	struct process child = child_start(attach_and_wait, NULL);
	bool is_waiting = false;

	meet(child);
	child_stop(child);
	/* The latest member gets its copy first. */
	assert_int_equal(ibv_attach_mcast(member->qp, &group, GROUP_LID), 0);
	for (int i = 0; i < MORE_THAN_A_RING && !is_waiting; i++) {
		post_receive(member, 0, GRH + BYTES);
		post(first, IBV_WR_SEND, 0, BYTES);
		expect_completion(member, IBV_WC_SUCCESS);
		is_waiting = !ibv_poll_cq(first->cq, 1, &(struct ibv_wc){ 0 });
	}
	for (int spare = 0; spare < 8; spare++)
		post_receive(member, 0, GRH + BYTES);
	for (uint32_t length = 1; length <= 2; length++) {
		assert_int_equal(perform(second, IBV_WR_SEND, 0, length).status, IBV_WC_SUCCESS);
		assert_int_equal(expect_completion(member, IBV_WC_SUCCESS).byte_len, GRH + length);
	}
}

/* As mckey does, which asks for no completions. */
TEST(datagrams_leave_although_their_qp_is_destroyed_at_once)
{
	struct side *member = open_deep_member(MORE_THAN_A_RING);
	struct side *sender = open_deep_member(MORE_THAN_A_RING);
	struct ibv_sge sge = side_sge(sender, 0, BYTES);
	static struct ibv_send_wr flood[MORE_THAN_A_RING];

	for (int i = 0; i < MORE_THAN_A_RING; i++) {
		flood[i] = side_request(sender, IBV_WR_SEND, &sge);
		flood[i].next = i + 1 < MORE_THAN_A_RING ? &flood[i + 1] : NULL;
		post_receive(member, 0, GRH + BYTES);
	}
	assert_int_equal(ibv_attach_mcast(member->qp, &group, GROUP_LID), 0);
	assert_int_equal(try_post(sender, flood), 0);
	assert_int_equal(ibv_destroy_qp(sender->qp), 0);
	sender->qp = NULL;
	for (int i = 0; i < MORE_THAN_A_RING; i++)
		expect_completion(member, IBV_WC_SUCCESS);
}

static struct end *join(uint32_t flags)
{
	struct end *end = end_open(RDMA_PS_UDP);
	struct rdma_cm_join_mc_attr_ex attr = { RDMA_CM_JOIN_MC_ATTR_ADDRESS |
							RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
						flags, address_of("239.1.2.3", 0) };

	assert_int_equal(rdma_bind_addr(end->id, address_of(own_host(), 0)), 0);
	end_create_qp(end);
	assert_int_equal(rdma_join_multicast_ex(end->id, &attr, end), 0);
	expect_cm_event(end, RDMA_CM_EVENT_MULTICAST_JOIN, 0);
	assert_ptr_equal(end->event.param.ud.private_data, end);
	return end;
}

TEST(joining_by_address_attaches_all_but_a_send_only_member)
{
	struct end *member = join(RDMA_MC_JOIN_FLAG_FULLMEMBER);
	struct end *sender = join(RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER);
	struct rdma_ud_param *to = &sender->event.param.ud;
	struct ibv_ah *ah = ibv_create_ah(sender->id->pd, &to->ah_attr);

	fill(sender->buffer, BYTES, 1);
	assert_int_equal(rdma_post_ud_send(sender->id, NULL, sender->buffer, BYTES, sender->mr, 0,
					   ah, to->qp_num),
			 0);
	assert_int_equal(poll_completion(member->id->recv_cq).status, IBV_WC_SUCCESS);
	assert_true(is_filled(member->buffer + GRH, BYTES, 1));
	assert_int_equal(rdma_leave_multicast(member->id, address_of("239.1.2.3", 0)), 0);
	assert_int_equal(ibv_poll_cq(sender->id->recv_cq, 1, &(struct ibv_wc){ 0 }), 0);
	expect_failure(rdma_leave_multicast(member->id, address_of("239.1.2.3", 0)), EADDRNOTAVAIL);
	assert_int_equal(ibv_destroy_ah(ah), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		CM_TEST(a_send_reaches_whoever_has_attached_by_then),
		CM_TEST(a_qp_is_a_member_once_and_cannot_be_destroyed_meanwhile),
		CM_TEST(a_stopped_member_costs_the_others_no_datagram),
		CM_TEST(a_second_sender_does_not_repeat_a_datagram_that_waits_for_one_member),
		CM_TEST(datagrams_leave_although_their_qp_is_destroyed_at_once),
		CM_TEST(joining_by_address_attaches_all_but_a_send_only_member),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
