/* XRC domains, and the SRQs and receive QPs that are shared through them. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "rdmacm/service.h"
#include "support/fixture.h"

static struct ibv_xrcd *open_domain(struct ibv_context *context, const char *name, int flags)
{
	struct ibv_xrcd_init_attr attr = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
					   open(name, O_RDONLY | O_CREAT | O_CLOEXEC, 0600),
					   flags };
	struct ibv_xrcd *xrcd = ibv_open_xrcd(context, &attr);

	close(attr.fd);
	return xrcd;
}

/* A side with an SRQ in the file's domain, and no QP. */
static struct side *join(const char *name, int flags)
{
	struct side *side = SIDE(.lacks_qp = true);
	struct ibv_srq_init_attr_ex attr = {
		.attr = { .max_wr = 4, .max_sge = 1 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
			     IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
		.srq_type = IBV_SRQT_XRC,
		.pd = side->pd,
		.xrcd = open_domain(side->context, name, flags),
		.cq = side->cq,
	};

	side->xrcd = attr.xrcd;
	side->srq = ibv_create_srq_ex(side->context, &attr);
	assert_non_null(side->srq);
	return side;
}

static struct side *with_qp(struct side *side)
{
	struct ibv_qp_init_attr_ex attr = { .qp_type = IBV_QPT_XRC_RECV,
					    .comp_mask = IBV_QP_INIT_ATTR_XRCD,
					    .xrcd = side->xrcd };

	side->qp = ibv_create_qp_ex(side->context, &attr);
	assert_non_null(side->qp);
	return side;
}

static struct ibv_qp *open_qp(struct side *side, uint32_t number)
{
	struct ibv_qp_open_attr attr = { IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD |
						 IBV_QP_OPEN_ATTR_CONTEXT | IBV_QP_OPEN_ATTR_TYPE,
					 number, side->xrcd, side, IBV_QPT_XRC_RECV };

	return ibv_open_qp(side->context, &attr);
}

static void aim_at(struct side *sender, const struct side *receiver)
{
	assert_int_equal(ibv_get_srq_num(receiver->srq, &sender->peer.srq_number), 0);
}

static void deliver(struct side *sender, struct side *receiver)
{
	aim_at(sender, receiver);
	post_receive(receiver, 0, 8);
	assert_int_equal(perform(sender, IBV_WR_SEND, 0, 8).status, IBV_WC_SUCCESS);
	expect_completion(receiver, IBV_WC_SUCCESS);
}

TEST(one_connection_reaches_every_srq_of_its_domain_and_no_other)
{
	struct side *sender = SIDE(.type = IBV_QPT_XRC_SEND);
	struct side *first = with_qp(join("domain", O_CREAT)), *second = join("domain", 0);

	connect_sides(sender, first);
	deliver(sender, first);
	deliver(sender, second);
	/* The SRQ that a request names also decides whose keys it may use. */
	sender->peer.rkey = second->mr->rkey;
	sender->peer.address = (uintptr_t)second->buffer;
	assert_int_equal(perform(sender, IBV_WR_RDMA_READ, 0, 8).status, IBV_WC_SUCCESS);
	aim_at(sender, join("another", O_CREAT));
	assert_int_equal(perform(sender, IBV_WR_SEND, 0, 8).status, IBV_WC_REM_INV_REQ_ERR);
}

TEST(a_receive_qp_lives_until_its_last_handle_goes)
{
	struct side *sender = SIDE(.type = IBV_QPT_XRC_SEND);
	struct side *maker = with_qp(join("domain", O_CREAT)), *opener = join("domain", 0);
	uint32_t number = maker->qp->qp_num;

	assert_null(open_qp(join("another", O_CREAT), number));
	assert_int_equal(errno, EINVAL);
	opener->qp = open_qp(opener, number);
	assert_non_null(opener->qp);
	assert_ptr_equal(opener->qp->qp_context, opener);
	connect_sides(sender, opener);
	assert_int_equal(qp_state_of(maker->qp), IBV_QPS_RTR);
	deliver(sender, maker);
	assert_ptr_equal(expect_event(maker->context, IBV_EVENT_COMM_EST).element.qp, maker->qp);
	assert_ptr_equal(expect_event(opener->context, IBV_EVENT_COMM_EST).element.qp, opener->qp);
	assert_int_equal(ibv_close_device(maker->context), 0);
	maker->context = NULL;
	deliver(sender, opener);
	assert_int_equal(ibv_destroy_srq(opener->srq), 0);
	assert_int_equal(ibv_close_xrcd(opener->xrcd), EBUSY);
	assert_int_equal(ibv_destroy_qp(opener->qp), 0);
	assert_null(open_qp(opener, number));
	assert_int_equal(ibv_close_xrcd(opener->xrcd), 0);
}

TEST(neither_end_takes_the_work_of_the_other)
{
	struct side *sender = SIDE(.type = IBV_QPT_XRC_SEND);
	struct side *receiver = SIDE(.type = IBV_QPT_XRC_RECV);
	struct ibv_recv_wr receive = { 0 }, *bad;

	connect_sides(sender, receiver);
	assert_int_equal(ibv_post_recv(sender->qp, &receive, &bad), EINVAL);
	assert_int_equal(ibv_post_recv(receiver->qp, &receive, &bad), EINVAL);
	assert_int_equal(try_post(receiver, &(struct ibv_send_wr){ .opcode = IBV_WR_SEND }),
			 EINVAL);
}

static void hold_domain(struct process parent, UNUSED void *argument)
{
	struct contact contact = side_contact(with_qp(join("domain", O_CREAT | O_EXCL)));

	tell(parent, &contact, sizeof(contact));
	meet(parent);
}

TEST(a_file_has_a_domain_while_any_process_has_it_open)
{
	struct ibv_context *context = SIDE()->context;
	struct contact contact;

	assert_null(open_domain(context, "domain", 0));

	struct process child = child_start(hold_domain, NULL);

	hear(child, &contact, sizeof(contact));
	assert_null(open_domain(context, "domain", O_CREAT | O_EXCL));

	struct ibv_xrcd *xrcd = open_domain(context, "domain", 0);

	assert_non_null(xrcd);
	assert_int_equal(ibv_close_xrcd(xrcd), 0);
	child_kill(child);
	assert_non_null(open_domain(context, "domain", O_CREAT | O_EXCL));
}

TEST(a_domain_outlives_the_service)
{
	struct process child = child_start(hold_domain, NULL);
	struct ibv_context *context = SIDE()->context;
	struct contact contact;

	hear(child, &contact, sizeof(contact));
	kill_service();
	assert_null(open_domain(context, "domain", O_CREAT | O_EXCL));
	assert_non_null(open_domain(context, "domain", 0));
}

TEST(the_qp_and_the_srq_of_another_process_are_refused)
{
	struct process child = child_start(hold_domain, NULL);
	struct contact contact;

	hear(child, &contact, sizeof(contact));

	struct side *sender = SIDE(.type = IBV_QPT_XRC_SEND), *side = with_qp(join("domain", 0));

	assert_null(open_qp(side, contact.qp_number));
	assert_int_equal(errno, EOPNOTSUPP);
	connect_sides(sender, side);
	sender->peer.srq_number = contact.srq_number;
	assert_int_equal(perform(sender, IBV_WR_SEND, 0, 8).status, IBV_WC_REM_INV_REQ_ERR);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		DEVICE_TEST(one_connection_reaches_every_srq_of_its_domain_and_no_other),
		DEVICE_TEST(a_receive_qp_lives_until_its_last_handle_goes),
		DEVICE_TEST(neither_end_takes_the_work_of_the_other),
		DEVICE_TEST(a_file_has_a_domain_while_any_process_has_it_open),
		DEVICE_TEST(a_domain_outlives_the_service),
		DEVICE_TEST(the_qp_and_the_srq_of_another_process_are_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
