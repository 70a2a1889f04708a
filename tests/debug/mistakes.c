/* The mistakes that beginners make, and what each is told with no option given. */
#include <rdma/rdma_cma.h>

#include "debug/hearing.h"

#define HEX "0x[0-9a-f]+"

static struct side *a, *b;

/* Their retries are soon used up. */
static void open_pair(enum ibv_qp_type type)
{
	a = SIDE(.type = type);
	b = SIDE(.type = type);
	a->attr.timeout = 8;
	a->attr.retry_cnt = 1;
}

static void connect_pair(enum ibv_qp_type type)
{
	open_pair(type);
	connect_sides(a, b);
}

static void move_to(enum ibv_qp_state state, int left_out)
{
	a->attr.qp_state = state;
	ibv_modify_qp(a->qp, &a->attr, transition_mask(IBV_QPT_RC, state) & ~left_out);
}

static void open_in_init(void)
{
	open_pair(IBV_QPT_RC);
	side_connect_until(a, side_contact(b), IBV_QPS_INIT);
}

static void post_changed(enum ibv_wr_opcode opcode, struct ibv_sge sge, unsigned flags)
{
	struct ibv_send_wr wr = side_request(a, opcode, &sge);

	wr.send_flags |= flags;
	if (try_post(a, &wr) == 0)
		await_completion(a);
}

static void create_qp_with(struct ibv_qp_cap cap, bool has_cq)
{
	a = SIDE(.lacks_qp = true);
	ibv_create_qp(a->pd, &(struct ibv_qp_init_attr){ .send_cq = has_cq ? a->cq : NULL,
							 .recv_cq = a->cq,
							 .cap = cap,
							 .qp_type = IBV_QPT_RC });
}

static void querying_port_0(void)
{
	ibv_query_port(open_device(), 0, &(struct ibv_port_attr){ 0 });
}

static void remote_write_without_local_write(void)
{
	a = SIDE();
	ibv_reg_mr(a->pd, a->buffer, 100, IBV_ACCESS_REMOTE_WRITE);
}

static void registering_a_constant_for_writing(void)
{
	ibv_reg_mr(SIDE()->pd, (void *)"constant", 8, IBV_ACCESS_LOCAL_WRITE);
}

static void a_cq_of_no_entries(void)
{
	ibv_create_cq(open_device(), 0, NULL, NULL, 0);
}

static void a_qp_without_a_send_cq(void)
{
	create_qp_with((struct ibv_qp_cap){ .max_send_wr = 1 }, false);
}

static void a_send_queue_past_the_limit(void)
{
	create_qp_with((struct ibv_qp_cap){ .max_send_wr = 1000000 }, true);
}

static void skipping_init(void)
{
	open_pair(IBV_QPT_RC);
	move_to(IBV_QPS_RTR, 0);
}

static void leaving_an_attribute_out_of_the_mask(void)
{
	open_in_init();
	move_to(IBV_QPS_RTR, IBV_QP_MIN_RNR_TIMER);
}

static void addressing_by_lid_on_roce(void)
{
	open_in_init();
	a->attr.ah_attr.is_global = 0;
	move_to(IBV_QPS_RTR, 0);
}

static void leaving_the_peers_gid_empty(void)
{
	open_in_init();
	a->attr.ah_attr.grh.dgid = (union ibv_gid){ 0 };
	move_to(IBV_QPS_RTR, 0);
}

static void mixing_gid_indexes(void)
{
	open_in_init();
	a->attr.ah_attr.grh.sgid_index = 0;
	move_to(IBV_QPS_RTR, 0);
}

static void giving_the_mtu_in_bytes(void)
{
	open_in_init();
	a->attr.path_mtu = 1024;
	move_to(IBV_QPS_RTR, 0);
}

static void sending_before_rts(void)
{
	open_in_init();
	post_changed(IBV_WR_SEND, side_sge(a, 0, 8), 0);
}

static void receiving_before_init(void)
{
	try_post_receive(SIDE(), &(struct ibv_recv_wr){ 0 });
}

static void never_signalling(void)
{
	connect_pair(IBV_QPT_RC);

	struct ibv_sge sge = side_sge(a, 0, 8);
	struct ibv_send_wr wr = side_request(a, IBV_WR_RDMA_WRITE, &sge);

	wr.send_flags = 0;
	while (try_post(a, &wr) == 0)
		continue;
}

static void too_much_inline_data(void)
{
	connect_pair(IBV_QPT_RC);
	post_changed(IBV_WR_SEND, side_sge(a, 0, 2000), IBV_SEND_INLINE);
}

static void reading_through_a_uc_qp(void)
{
	connect_pair(IBV_QPT_UC);
	post_changed(IBV_WR_RDMA_READ, side_sge(a, 0, 8), 0);
}

static void sending_from_unregistered_memory(void)
{
	connect_pair(IBV_QPT_RC);
	post_changed(IBV_WR_SEND, (struct ibv_sge){ (uintptr_t)a->buffer, 8, 0 }, 0);
}

static void a_key_from_another_domain(void)
{
	connect_pair(IBV_QPT_RC);
	post_changed(IBV_WR_SEND, side_sge(b, 0, 8), 0);
}

static void writing_past_the_peers_region(void)
{
	connect_pair(IBV_QPT_RC);
	a->peer.address += b->size - 4000;
	perform(a, IBV_WR_RDMA_WRITE, 0, 4096);
}

static void an_rkey_in_the_wrong_byte_order(void)
{
	connect_pair(IBV_QPT_RC);
	a->peer.rkey = __builtin_bswap32(a->peer.rkey) ^ 0x100;
	perform(a, IBV_WR_RDMA_WRITE, 0, 8);
}

static void a_region_without_remote_read(void)
{
	a = SIDE();
	b = SIDE(.access = IBV_ACCESS_LOCAL_WRITE);
	connect_sides(a, b);
	perform(a, IBV_WR_RDMA_READ, 0, 8);
}

static void a_qp_without_remote_write(void)
{
	open_pair(IBV_QPT_RC);
	b->attr.qp_access_flags = 0;
	connect_sides(a, b);
	perform(a, IBV_WR_RDMA_WRITE, 0, 8);
}

static void a_misaligned_atomic(void)
{
	connect_pair(IBV_QPT_RC);
	perform(a, IBV_WR_ATOMIC_FETCH_AND_ADD, 4, 8);
}

static void sending_before_the_peer_is_ready(void)
{
	open_pair(IBV_QPT_RC);
	side_connect(a, side_contact(b));
	side_connect_until(b, side_contact(a), IBV_QPS_INIT);
	perform(a, IBV_WR_SEND, 0, 8);
}

static void psns_that_do_not_match(void)
{
	open_pair(IBV_QPT_RC);
	a->attr.sq_psn = 5;
	side_connect(b, side_contact(a));
	a->attr.sq_psn = 9;
	side_connect(a, side_contact(b));
	perform(a, IBV_WR_RDMA_WRITE, 0, 8);
}

static void connecting_the_peer_to_itself(void)
{
	open_pair(IBV_QPT_RC);
	side_connect(a, side_contact(b));
	side_connect(b, side_contact(b));
	perform(a, IBV_WR_RDMA_WRITE, 0, 8);
}

static void mtus_that_do_not_match(void)
{
	open_pair(IBV_QPT_RC);
	a->attr.path_mtu = IBV_MTU_4096;
	connect_sides(a, b);
	perform(a, IBV_WR_RDMA_WRITE, 0, 8192);
}

static void a_peer_on_another_host_without_the_network(void)
{
	open_pair(IBV_QPT_RC);

	struct contact peer = side_contact(b);

	peer.gid.raw[15]++;
	side_connect(a, peer);
	perform(a, IBV_WR_RDMA_WRITE, 0, 8);
}

static void no_receive_and_no_retries(void)
{
	open_pair(IBV_QPT_RC);
	a->attr.rnr_retry = 0;
	connect_sides(a, b);
	perform(a, IBV_WR_SEND, 0, 8);
}

static void no_receive_and_endless_retries(void)
{
	connect_pair(IBV_QPT_RC);
	perform(a, IBV_WR_SEND, 0, 8);
}

static void a_receive_that_is_too_short(void)
{
	connect_pair(IBV_QPT_RC);
	post_receive(b, 0, 10);
	perform(a, IBV_WR_SEND, 0, 100);
}

static void no_room_for_the_grh(void)
{
	connect_pair(IBV_QPT_UD);
	post_receive(b, 0, 100);
	post(a, IBV_WR_SEND, 0, 100);
	await_completion(b);
}

static void a_datagram_past_the_mtu(void)
{
	connect_pair(IBV_QPT_UD);
	perform(a, IBV_WR_SEND, 0, 5000);
}

static void qkeys_that_do_not_match(void)
{
	open_pair(IBV_QPT_UD);
	b->attr.qkey = 7;
	connect_sides(a, b);
	post_receive(b, 0, 100);
	post(a, IBV_WR_SEND, 0, 8);
	await_completion(b);
}

static void a_datagram_before_any_receive(void)
{
	connect_pair(IBV_QPT_UD);
	post(a, IBV_WR_SEND, 0, 8);
	await_completion(b);
}

static void a_datagram_to_nobody(void)
{
	connect_pair(IBV_QPT_UD);
	a->peer.qp_number ^= 0x400000;
	perform(a, IBV_WR_SEND, 0, 8);
}

static void a_cq_that_is_too_small(void)
{
	connect_pair(IBV_QPT_UD);
	assert_int_equal(ibv_resize_cq(a->cq, 1), 0);
	for (int i = 0; i < 8; i++)
		post(a, IBV_WR_SEND, 0, 8);
}

static void destroying_a_cq_before_its_qp(void)
{
	ibv_destroy_cq(SIDE()->cq);
}

static void not_acknowledging_events(void)
{
	struct ibv_cq *cq;
	void *context;

	connect_pair(IBV_QPT_RC);
	ibv_req_notify_cq(a->cq, 0);
	post(a, IBV_WR_RDMA_WRITE, 0, 8);
	ibv_get_cq_event(a->channel, &cq, &context);
	ibv_destroy_qp(a->qp);
	ibv_destroy_cq(a->cq);
}

static void connecting_where_nothing_listens(void)
{
	struct rdma_addrinfo *address;
	struct rdma_cm_id *id;
	struct ibv_qp_init_attr attr = { .cap = { 1, 1, 1, 1, 0 } };

	assert_int_equal(rdma_getaddrinfo("127.0.0.1", "7471",
					  &(struct rdma_addrinfo){ .ai_port_space = RDMA_PS_TCP },
					  &address),
			 0);
	assert_int_equal(rdma_create_ep(&id, address, NULL, &attr), 0);
	rdma_connect(id, NULL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SCENE(querying_port_0,
		      "^anyverbs: ibv_query_port: port_num is 0, .* only port is 1"),
		SCENE(remote_write_without_local_write,
		      "ibv_reg_mr: .* needs IBV_ACCESS_LOCAL_WRITE"),
		SCENE(registering_a_constant_for_writing, "not all mapped for writing"),
		SCENE(a_cq_of_no_entries, "ibv_create_cq: cqe is 0, but must be from 1"),
		SCENE(a_qp_without_a_send_cq, "ibv_create_qp: send_cq is NULL"),
		SCENE(a_send_queue_past_the_limit, "max_send_wr is 1000000, .* max_qp_wr is 32768"),
		SCENE(skipping_init, "cannot go from RESET to RTR: the order is"),
		SCENE(leaving_an_attribute_out_of_the_mask,
		      "INIT to RTR also needs IBV_QP_MIN_RNR_TIMER"),
		SCENE(addressing_by_lid_on_roce, "needs is_global = 1; .* use --device ib"),
		SCENE(leaving_the_peers_gid_empty, "grh.dgid is all zeroes"),
		SCENE(mixing_gid_indexes, "not of one IP version: choose another sgid_index"),
		SCENE(giving_the_mtu_in_bytes, "path_mtu is 1024, but must be .*IBV_MTU_256"),
		SCENE(sending_before_rts, "is in INIT: move it to RTS"),
		SCENE(receiving_before_init, "is in RESET: move it to INIT"),
		SCENE(never_signalling, "send queue is full .* a signalled request"),
		SCENE(too_much_inline_data, "2000 bytes are inline, .* max_inline_data"),
		SCENE(reading_through_a_uc_qp, "a UC QP cannot do READ"),
		SCENE(sending_from_unregistered_memory, "uses lkey 0, which is not registered"),
		SCENE(a_key_from_another_domain, "in another protection domain"),
		SCENE(writing_past_the_peers_region,
		      "WRITE of 4096 bytes ends 96 bytes past the region with rkey " HEX
		      ".* in process [0-9]+"),
		SCENE(an_rkey_in_the_wrong_byte_order,
		      "WRITE of 8 bytes uses rkey " HEX ", which is not registered"),
		SCENE(a_region_without_remote_read,
		      "READ of 8 bytes needs IBV_ACCESS_REMOTE_READ, which the region"),
		SCENE(a_qp_without_remote_write,
		      "WRITE of 8 bytes .* the peer QP's qp_access_flags lack"),
		SCENE(a_misaligned_atomic,
		      "of 8 bytes has remote_addr " HEX ", which is not a multiple of 8"),
		SCENE(sending_before_the_peer_is_ready, "the peer QP is still in INIT"),
		SCENE(psns_that_do_not_match, "the peer expects PSN 5 and got 9"),
		SCENE(connecting_the_peer_to_itself,
		      "the peer QP's dest_qp_num is " HEX ", not " HEX),
		SCENE(mtus_that_do_not_match, "WRITE of 8192 bytes .* the peer's path_mtu of 1024"),
		SCENE(a_peer_on_another_host_without_the_network,
		      "no address of this host: .* --network"),
		SCENE(no_receive_and_no_retries, "the peer has posted no receive"),
		SCENE(no_receive_and_endless_retries,
		      "goes on waiting: the peer has posted no receive"),
		SCENE(a_receive_that_is_too_short,
		      "SEND of 100 bytes does not fit the receive's 10 bytes"),
		SCENE(no_room_for_the_grh, "and its 40-byte GRH do not fit"),
		SCENE(a_datagram_past_the_mtu, "longer than the port's largest datagram of 4096"),
		SCENE(qkeys_that_do_not_match, "has remote_qkey " HEX ", but the QP's qkey is 0x7"),
		SCENE(a_datagram_before_any_receive,
		      "drops the first message .* no receive posted"),
		SCENE(a_datagram_to_nobody, "went to QP " HEX ", which no process"),
		SCENE(a_cq_that_is_too_small, "overran its 1 entries"),
		SCENE(destroying_a_cq_before_its_qp, "ibv_destroy_cq: the CQ is still used by"),
		SCENE(not_acknowledging_events, "waits until its 1 events are acknowledged"),
		SCENE(connecting_where_nothing_listens, "nothing listens on port 7471"),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
