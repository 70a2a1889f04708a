/*
 * The events and errors that the kernel gives. This program passes unchanged on Soft-RoCE, with
 * TEST_ADDRESS set to an address of the device in 10.77.0.0/24.
 */
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "rdmacm/ends.h"

TEST(private_data_and_depths_cross_in_both_directions)
{
	struct end *listener = end_listen(RDMA_PS_TCP, "0.0.0.0");
	struct end *client = end_resolve(RDMA_PS_TCP, address_of(own_host(), port_of(listener)));
	uint8_t request[56], reply[196];
	struct ibv_qp_attr attr;

	fill(request, sizeof(request), 1);
	fill(reply, sizeof(reply), 2);
	end_create_qp(client);
	assert_int_equal(
		rdma_connect(client->id, &(struct rdma_conn_param){ request, sizeof(request), 3, 5,
								    1, 6, 4, 0, 0 }),
		0);

	struct end *server = end_take_request(listener);
	const struct rdma_conn_param *asked = &listener->event.param.conn;

	assert_int_equal(asked->private_data_len, sizeof(request));
	assert_memory_equal(listener->data, request, sizeof(request));
	assert_int_equal(asked->responder_resources, 5);
	assert_int_equal(asked->initiator_depth, 3);
	assert_int_equal(asked->qp_num, client->id->qp->qp_num);
	assert_memory_equal(rdma_get_peer_addr(server->id), rdma_get_local_addr(client->id), 8);
	assert_memory_equal(rdma_get_local_addr(server->id), rdma_get_peer_addr(client->id), 8);

	end_create_qp(server);
	assert_int_equal(rdma_accept(server->id, &(struct rdma_conn_param){ reply, sizeof(reply), 4,
									    2, 1, 0, 7, 0, 0 }),
			 0);
	expect_cm_event(client, RDMA_CM_EVENT_ESTABLISHED, 0);
	assert_int_equal(client->event.param.conn.private_data_len, sizeof(reply));
	assert_memory_equal(client->data, reply, sizeof(reply));
	expect_cm_event(server, RDMA_CM_EVENT_ESTABLISHED, 0);
	assert_int_equal(server->event.param.conn.private_data_len, 0);

	assert_int_equal(
		ibv_query_qp(client->id->qp, &attr, IBV_QP_STATE, &(struct ibv_qp_init_attr){ 0 }),
		0);
	assert_int_equal(attr.max_rd_atomic, 4);
	assert_int_equal(attr.max_dest_rd_atomic, 2);
	assert_int_equal(attr.retry_cnt, 6);
	assert_int_equal(attr.rnr_retry, 7);
	expect_message(client, server);
	expect_message(server, client);
}

TEST(too_much_private_data_is_refused)
{
	struct end *client = end_resolve(RDMA_PS_TCP, address_of(own_host(), 5000));

	end_create_qp(client);
	expect_failure(
		rdma_connect(client->id, &(struct rdma_conn_param){ .private_data = client->buffer,
								    .private_data_len = 57 }),
		EINVAL);
}

TEST(a_port_without_a_listener_rejects)
{
	struct end *client = end_connect(own_host(), 5000);

	expect_cm_event(client, RDMA_CM_EVENT_REJECTED, REASON_NO_SERVICE);
	assert_int_equal(qp_state_of(client->id->qp), IBV_QPS_ERR);
}

TEST(a_rejection_carries_private_data)
{
	struct end *listener = end_listen(RDMA_PS_TCP, own_host());
	struct end *client = end_connect(own_host(), port_of(listener));

	assert_int_equal(rdma_reject(end_take_request(listener)->id, "busy", 5), 0);
	expect_cm_event(client, RDMA_CM_EVENT_REJECTED, REASON_CONSUMER);
	assert_int_equal(client->event.param.conn.private_data_len, 148);
	assert_string_equal(client->data, "busy");
}

TEST(destroying_a_listener_rejects_the_requests_it_has_not_taken)
{
	struct end *listener = end_listen(RDMA_PS_TCP, own_host());
	struct end *client = end_connect(own_host(), port_of(listener));

	assert_true(is_readable(listener->channel->fd, PATIENCE_MS));
	end_destroy_id(listener);
	assert_false(is_readable(listener->channel->fd, 0));
	expect_cm_event(client, RDMA_CM_EVENT_REJECTED, REASON_CONSUMER);
}

TEST(a_silent_address_is_an_address_error)
{
	struct end *client = end_open(RDMA_PS_TCP);

	assert_int_equal(rdma_resolve_addr(client->id, NULL, address_of("10.77.0.99", 5000), 200),
			 0);
	expect_cm_event(client, RDMA_CM_EVENT_ADDR_ERROR, -ETIMEDOUT);
}

TEST(an_address_with_no_route_fails_at_once)
{
	struct end *client = end_open(RDMA_PS_TCP);

	expect_failure(rdma_resolve_addr(client->id, NULL, address_of("192.0.2.1", 5000), 200),
		       ENETUNREACH);
}

TEST(a_disconnection_ends_when_the_peer_has_answered)
{
	struct pair pair = connect_pair(end_listen(RDMA_PS_TCP, own_host()));

	assert_int_equal(rdma_disconnect(pair.client->id), 0);
	assert_int_equal(poll_completion(pair.client->id->recv_cq).status, IBV_WC_WR_FLUSH_ERR);
	expect_cm_event(pair.server, RDMA_CM_EVENT_DISCONNECTED, 0);
	assert_int_equal(qp_state_of(pair.server->id->qp), IBV_QPS_RTS);
	assert_false(is_readable(pair.client->channel->fd, 0));
	assert_int_equal(rdma_disconnect(pair.server->id), 0);
	expect_cm_event(pair.client, RDMA_CM_EVENT_DISCONNECTED, 0);
	expect_cm_event(pair.client, RDMA_CM_EVENT_TIMEWAIT_EXIT, 0);
	expect_cm_event(pair.server, RDMA_CM_EVENT_TIMEWAIT_EXIT, 0);
}

/* How far a child gets before it is killed. */
enum stage {
	ANSWERED,
	ESTABLISHED
};

static void client_to_kill(struct process parent, void *stage)
{
	uint16_t port;

	hear(parent, &port, sizeof(port));

	struct end *client = end_connect(own_host(), port);

	if (*(enum stage *)stage == ESTABLISHED)
		expect_cm_event(client, RDMA_CM_EVENT_ESTABLISHED, 0);
	else
		assert_true(is_readable(client->channel->fd, PATIENCE_MS));
	meet(parent);
	pause();
}

static struct end *kill_client_at(enum stage stage)
{
	struct process child = child_start(client_to_kill, &stage);
	struct end *listener = end_listen(RDMA_PS_TCP, own_host());

	tell(child, &(uint16_t){ port_of(listener) }, sizeof(uint16_t));

	struct end *server = end_accept(listener);

	if (stage == ESTABLISHED)
		expect_cm_event(server, RDMA_CM_EVENT_ESTABLISHED, 0);
	meet(child);
	child_kill(child);
	return server;
}

TEST(a_killed_peer_is_disconnected)
{
	expect_cm_event(kill_client_at(ESTABLISHED), RDMA_CM_EVENT_DISCONNECTED, 0);
}

TEST(a_client_killed_before_it_confirms_rejects)
{
	expect_cm_event(kill_client_at(ANSWERED), RDMA_CM_EVENT_REJECTED, REASON_CONSUMER);
}

static void server_to_kill(struct process parent, UNUSED void *argument)
{
	struct end *listener = end_listen(RDMA_PS_TCP, own_host());

	tell(parent, &(uint16_t){ port_of(listener) }, sizeof(uint16_t));
	end_take_request(listener);
	meet(parent);
	pause();
}

TEST(a_server_killed_before_it_answers_rejects)
{
	struct process child = child_start(server_to_kill, NULL);
	uint16_t port;

	hear(child, &port, sizeof(port));

	struct end *client = end_connect(own_host(), port);

	meet(child);
	child_kill(child);
	expect_cm_event(client, RDMA_CM_EVENT_REJECTED, REASON_CONSUMER);
}

static struct ibv_qp *own_qp(struct end *end, struct ibv_cq *cq)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_RC
	};
	struct ibv_qp *qp = ibv_create_qp(end->id->pd, &attr);

	assert_non_null(qp);
	return qp;
}

static void take_to(struct end *end, struct ibv_qp *qp, enum ibv_qp_state last)
{
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= last; state++) {
		struct ibv_qp_attr attr = { .qp_state = state };
		int mask;

		assert_int_equal(rdma_init_qp_attr(end->id, &attr, &mask), 0);
		assert_int_equal(ibv_modify_qp(qp, &attr, mask), 0);
	}
}

TEST(a_program_may_own_its_qps_and_let_data_establish_the_connection)
{
	struct end *listener = end_listen(RDMA_PS_TCP, own_host());
	struct end *client = end_resolve(RDMA_PS_TCP, address_of(own_host(), port_of(listener)));
	struct ibv_cq *cq = ibv_create_cq(client->id->verbs, 4, NULL, NULL, 0);
	struct ibv_qp *active = own_qp(client, cq), *passive = own_qp(client, cq);
	struct ibv_send_wr *bad,
		write = { .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED };

	assert_int_equal(
		rdma_connect(client->id, &(struct rdma_conn_param){ .retry_count = 7,
								    .qp_num = active->qp_num }),
		0);

	struct end *server = end_take_request(listener);

	take_to(server, passive, IBV_QPS_RTR);
	assert_int_equal(
		rdma_accept(server->id, &(struct rdma_conn_param){ .qp_num = passive->qp_num }), 0);
	expect_cm_event(client, RDMA_CM_EVENT_CONNECT_RESPONSE, 0);
	take_to(client, active, IBV_QPS_RTS);
	assert_int_equal(ibv_post_send(active, &write, &bad), 0);
	assert_int_equal(poll_completion(cq).status, IBV_WC_SUCCESS);
	/* Soft-RoCE does not raise this. */
	if (strncmp(ibv_get_device_name(cq->context->device), "rxe", 3) != 0)
		assert_ptr_equal(expect_event(cq->context, IBV_EVENT_COMM_EST).element.qp, passive);
	assert_int_equal(rdma_notify(server->id, IBV_EVENT_COMM_EST), 0);
	expect_cm_event(server, RDMA_CM_EVENT_ESTABLISHED, 0);
	expect_failure(rdma_notify(server->id, IBV_EVENT_COMM_EST), EISCONN);
	assert_int_equal(rdma_establish(client->id), 0);
	assert_int_equal(ibv_destroy_qp(active) | ibv_destroy_qp(passive) | ibv_destroy_cq(cq), 0);
}

TEST(a_datagram_service_answers_rejects_or_is_missing)
{
	struct end *listener = end_listen(RDMA_PS_UDP, own_host()), *clients[3];

	for (size_t i = 0; i < ARRAY_SIZE(clients); i++) {
		clients[i] = end_resolve(RDMA_PS_UDP,
					 address_of(own_host(), i < 2 ? port_of(listener) : 5000));
		end_create_qp(clients[i]);
	}
	assert_int_equal(rdma_connect(clients[0]->id, NULL), 0);

	struct end *server = end_accept(listener);

	assert_int_equal(listener->event.param.ud.private_data_len, 180);
	expect_cm_event(clients[0], RDMA_CM_EVENT_ESTABLISHED, 0);
	assert_int_equal(clients[0]->event.param.ud.qp_num, server->id->qp->qp_num);
	assert_int_equal(clients[0]->event.param.ud.qkey, RDMA_UDP_QKEY);

	assert_int_equal(rdma_connect(clients[1]->id, NULL), 0);
	assert_int_equal(rdma_reject(end_take_request(listener)->id, NULL, 0), 0);
	expect_cm_event(clients[1], RDMA_CM_EVENT_UNREACHABLE, 2);
	assert_int_equal(rdma_connect(clients[2]->id, NULL), 0);
	expect_cm_event(clients[2], RDMA_CM_EVENT_UNREACHABLE, 1);
}

static int bind_new(enum rdma_port_space space, const char *host, uint16_t port)
{
	return rdma_bind_addr(end_open(space)->id, address_of(host, port));
}

TEST(a_port_is_taken_once_in_each_space)
{
	struct end *first = end_listen(RDMA_PS_TCP, own_host());
	uint16_t port = port_of(first);

	expect_failure(bind_new(RDMA_PS_TCP, own_host(), port), EADDRINUSE);
	expect_failure(bind_new(RDMA_PS_TCP, "0.0.0.0", port), EADDRNOTAVAIL);
	expect_failure(bind_new(RDMA_PS_TCP, "10.77.0.99", 5000), EADDRNOTAVAIL);
	assert_int_equal(bind_new(RDMA_PS_UDP, own_host(), port), 0);
	end_destroy_id(first);
	assert_int_equal(bind_new(RDMA_PS_TCP, own_host(), port), 0);
}

TEST(ids_may_share_a_port_until_one_listens)
{
	struct end *sharers[] = { end_open(RDMA_PS_TCP), end_open(RDMA_PS_TCP) };

	for (size_t i = 0; i < ARRAY_SIZE(sharers); i++) {
		assert_int_equal(rdma_set_option(sharers[i]->id, RDMA_OPTION_ID,
						 RDMA_OPTION_ID_REUSEADDR, &(int){ 1 },
						 sizeof(int)),
				 0);
		assert_int_equal(rdma_bind_addr(sharers[i]->id, address_of(own_host(), 5001)), 0);
	}
	expect_failure(rdma_listen(sharers[0]->id, 1), EADDRINUSE);
	end_destroy_id(sharers[1]);
	assert_int_equal(rdma_listen(sharers[0]->id, 1), 0);
}

TEST(the_ipv6_wildcard_hears_ipv4_unless_told_not_to)
{
	struct end *exclusive = end_open(RDMA_PS_TCP);

	assert_int_equal(connect_pair(end_listen(RDMA_PS_TCP, "::"))
				 .server->id->route.addr.src_addr.sa_family,
			 AF_INET);
	assert_int_equal(rdma_set_option(exclusive->id, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY,
					 &(int){ 1 }, sizeof(int)),
			 0);
	assert_int_equal(rdma_bind_addr(exclusive->id, address_of("::", 0)), 0);
	assert_null(exclusive->id->verbs);
	assert_int_equal(rdma_listen(exclusive->id, 1), 0);
	expect_cm_event(end_connect(own_host(), port_of(exclusive)), RDMA_CM_EVENT_REJECTED,
			REASON_CONSUMER);
}

TEST(queued_events_follow_their_id_to_another_channel)
{
	struct end *from = end_open(RDMA_PS_TCP), *to = end_open(RDMA_PS_TCP);
	struct rdma_cm_event *event;

	assert_int_equal(rdma_resolve_addr(from->id, NULL, address_of(own_host(), 5000), 2000), 0);
	assert_true(is_readable(from->channel->fd, PATIENCE_MS));
	assert_int_equal(rdma_migrate_id(from->id, to->channel), 0);
	assert_int_equal(fcntl(from->channel->fd, F_SETFL, O_NONBLOCK), 0);
	expect_failure(rdma_get_cm_event(from->channel, &event), EAGAIN);
	expect_cm_event(to, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
	assert_ptr_equal(to->event.id, from->id);
	end_destroy_id(from);
}

static void *take_event(void *channel)
{
	struct rdma_cm_event *event;

	rdma_get_cm_event(channel, &event);
	return NULL;
}

TEST(a_thread_that_comes_too_late_to_a_destroyed_channel_waits)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_event *event;
	pthread_t thread;
	void *result;

	assert_non_null(channel);
	rdma_destroy_event_channel(channel);
	assert_int_equal(rdma_get_cm_event(channel, &event), -1);
	assert_int_equal(errno, EBADF);
	assert_int_equal(pthread_create(&thread, NULL, take_event, channel), 0);
	/* Only the wait heeds it. */
	pthread_cancel(thread);
	assert_int_equal(pthread_join(thread, &result), 0);
	assert_ptr_equal(result, PTHREAD_CANCELED);
}

TEST(calls_out_of_order_are_refused)
{
	struct end *end = end_open(RDMA_PS_TCP);

	assert_int_equal(rdma_bind_addr(end->id, address_of(own_host(), 0)), 0);
	expect_failure(rdma_bind_addr(end->id, address_of(own_host(), 0)), EINVAL);
	expect_failure(rdma_resolve_route(end->id, 100), EINVAL);
	expect_failure(rdma_connect(end->id, &(struct rdma_conn_param){ 0 }), EINVAL);
	expect_failure(rdma_accept(end->id, &(struct rdma_conn_param){ 0 }), EINVAL);
	expect_failure(rdma_disconnect(end->id), EINVAL);
	expect_failure(rdma_set_option(end->id, RDMA_OPTION_ID, 99, &(int){ 0 }, sizeof(int)),
		       ENOSYS);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		CM_TEST(private_data_and_depths_cross_in_both_directions),
		CM_TEST(too_much_private_data_is_refused),
		CM_TEST(a_port_without_a_listener_rejects),
		CM_TEST(a_rejection_carries_private_data),
		CM_TEST(destroying_a_listener_rejects_the_requests_it_has_not_taken),
		CM_TEST(a_silent_address_is_an_address_error),
		CM_TEST(an_address_with_no_route_fails_at_once),
		CM_TEST(a_disconnection_ends_when_the_peer_has_answered),
		CM_TEST(a_killed_peer_is_disconnected),
		CM_TEST(a_client_killed_before_it_confirms_rejects),
		CM_TEST(a_server_killed_before_it_answers_rejects),
		CM_TEST(a_program_may_own_its_qps_and_let_data_establish_the_connection),
		CM_TEST(a_datagram_service_answers_rejects_or_is_missing),
		CM_TEST(a_port_is_taken_once_in_each_space),
		CM_TEST(ids_may_share_a_port_until_one_listens),
		CM_TEST(the_ipv6_wildcard_hears_ipv4_unless_told_not_to),
		CM_TEST(queued_events_follow_their_id_to_another_channel),
		CM_TEST(a_thread_that_comes_too_late_to_a_destroyed_channel_waits),
		CM_TEST(calls_out_of_order_are_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
