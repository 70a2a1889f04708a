/* The service is killed at each step of a connection's life, and nobody notices. */
#include <glob.h>
#include <stdio.h>

#include "rdmacm/ends.h"
#include "rdmacm/service.h"
#include "robust/descriptors.h"
#include "util/random.h"

TEST(a_connection_outlives_a_new_service_at_every_step)
{
	struct end *listener = end_listen(RDMA_PS_TCP, own_host());

	kill_service();

	struct end *client = end_connect(own_host(), port_of(listener));

	kill_service();

	struct end *server = end_take_request(listener);

	kill_service();
	end_create_qp(server);
	assert_int_equal(rdma_accept(server->id, NULL), 0);
	kill_service();
	expect_cm_event(client, RDMA_CM_EVENT_ESTABLISHED, 0);
	kill_service();
	expect_cm_event(server, RDMA_CM_EVENT_ESTABLISHED, 0);
	kill_service();
	expect_message(client, server);
	assert_int_equal(rdma_disconnect(server->id), 0);
	kill_service();
	expect_cm_event(client, RDMA_CM_EVENT_DISCONNECTED, 0);
	assert_int_equal(rdma_disconnect(client->id), 0);
	kill_service();
	expect_cm_event(server, RDMA_CM_EVENT_DISCONNECTED, 0);
	assert_false(is_readable(listener->channel->fd, 0));
}

/* It only sleeps on its channel, so the library's thread must do all the restating. */
static void serve(struct process parent, UNUSED void *argument)
{
	struct end *listener = end_listen(RDMA_PS_TCP, own_host());

	tell(parent, &(uint16_t){ port_of(listener) }, sizeof(uint16_t));
	for (;;)
		end_accept(listener);
}

static struct end *connect_to(uint16_t port)
{
	struct end *client = end_connect(own_host(), port);

	expect_cm_event(client, RDMA_CM_EVENT_ESTABLISHED, 0);
	return client;
}

TEST(another_process_keeps_its_listener_and_its_port)
{
	struct process child = child_start(serve, NULL);
	uint16_t port;

	hear(child, &port, sizeof(port));
	for (int round = 0; round < 20; round++) {
		kill_service();
		expect_failure(
			rdma_bind_addr(end_open(RDMA_PS_TCP)->id, address_of(own_host(), port)),
			EADDRINUSE);
		connect_to(port);
	}
}

TEST(a_peer_that_dies_with_the_service_is_disconnected)
{
	struct process child = child_start(serve, NULL);
	uint16_t port;

	hear(child, &port, sizeof(port));

	struct end *client = connect_to(port);
	pid_t service = stop_service();

	child_kill(child);
	assert_int_equal(kill(service, SIGKILL), 0);
	expect_cm_event(client, RDMA_CM_EVENT_DISCONNECTED, 0);
}

TEST(a_stopped_program_delays_only_its_own_peers_and_requests)
{
	struct process stopped = child_start(serve, NULL), dying = child_start(serve, NULL);
	uint16_t stopped_port, dying_port;

	hear(stopped, &stopped_port, sizeof(stopped_port));
	hear(dying, &dying_port, sizeof(dying_port));

	struct end *kept = connect_to(stopped_port), *lost = connect_to(dying_port);

	child_stop(stopped);

	pid_t service = stop_service();

	child_kill(dying);
	assert_int_equal(kill(service, SIGKILL), 0);
	expect_cm_event(lost, RDMA_CM_EVENT_DISCONNECTED, 0);

	struct end *early = end_connect(own_host(), stopped_port);
	struct end *astray = end_connect(own_host(), dying_port);

	/* Longer than a request waits for a listener that nobody is expected to bring. */
	assert_false(is_readable(early->channel->fd, 100));
	assert_int_equal(kill(stopped.pid, SIGCONT), 0);
	expect_cm_event(early, RDMA_CM_EVENT_ESTABLISHED, 0);
	expect_cm_event(astray, RDMA_CM_EVENT_REJECTED, REASON_NO_SERVICE);
	assert_false(is_readable(kept->channel->fd, 0));
}

static void lose_ports(struct process parent, UNUSED void *argument)
{
	struct end *listener = end_listen(RDMA_PS_TCP, own_host()), *bound = end_open(RDMA_PS_TCP);

	assert_int_equal(rdma_bind_addr(bound->id, address_of(own_host(), 0)), 0);
	tell(parent, (uint16_t[]){ port_of(listener), port_of(bound) }, 2 * sizeof(uint16_t));
	meet(parent);
	expect_cm_event(listener, RDMA_CM_EVENT_ADDR_CHANGE, -EADDRINUSE);
	expect_failure(rdma_listen(bound->id, 1), EADDRINUSE);
}

TEST(a_program_that_comes_back_too_late_for_its_ports_is_told)
{
	struct process child = child_start(lose_ports, NULL);
	uint16_t ports[2];

	hear(child, ports, sizeof(ports));
	child_stop(child);
	kill_service();
	for (size_t i = 0; i < ARRAY_SIZE(ports); i++)
		assert_int_equal(
			rdma_bind_addr(end_open(RDMA_PS_TCP)->id, address_of(own_host(), ports[i])),
			0);
	assert_int_equal(kill(child.pid, SIGCONT), 0);
	meet(child);
	child_finish(child);
}

TEST(timewait_ends_under_a_new_service)
{
	struct pair pair = connect_pair(end_listen(RDMA_PS_TCP, own_host()));

	assert_int_equal(rdma_disconnect(pair.client->id), 0);
	expect_cm_event(pair.server, RDMA_CM_EVENT_DISCONNECTED, 0);

	pid_t service = stop_service();

	assert_int_equal(rdma_disconnect(pair.server->id), 0);
	assert_int_equal(kill(service, SIGKILL), 0);
	expect_cm_event(pair.server, RDMA_CM_EVENT_TIMEWAIT_EXIT, 0);
}

TEST(a_peer_that_is_stopped_keeps_its_connection_and_holds_up_nobody)
{
	struct process child = child_start(serve, NULL);
	uint16_t port;

	hear(child, &port, sizeof(port));

	struct end *client = connect_to(port);

	child_stop(child);
	kill_service();
	connect_pair(end_listen(RDMA_PS_TCP, own_host()));
	assert_false(is_readable(client->channel->fd, 0));
	child_kill(child);
	expect_cm_event(client, RDMA_CM_EVENT_DISCONNECTED, 0);
}

TEST(a_stopped_program_costs_each_new_service_no_more_than_the_last)
{
	struct process child = child_start(serve, NULL);
	char pattern[32];
	glob_t descriptors;
	pid_t service;

	hear(child, &(uint16_t){ 0 }, sizeof(uint16_t));
	end_open(RDMA_PS_TCP);
	child_stop(child);
	for (int round = 0; round < 8; round++)
		kill_service();
	close(reach_service(&service));
	snprintf(pattern, sizeof(pattern), "/proc/%d/fd/*", service);
	assert_int_equal(glob(pattern, 0, NULL, &descriptors), 0);
	assert_in_range(descriptors.gl_pathc, 1, 64);
	globfree(&descriptors);
}

static void close_everything(struct process parent, UNUSED void *argument)
{
	struct end *listener = end_listen(RDMA_PS_TCP, own_host()), *idle = end_open(RDMA_PS_TCP);
	uint16_t port = port_of(listener);

	take_over_descriptors(&parent);
	expect_failure(rdma_resolve_addr(idle->id, NULL, address_of(own_host(), port), 1), EBADF);
	expect_failure(rdma_get_cm_event(listener->channel, &(struct rdma_cm_event *){ NULL }),
		       EBADF);
	end_destroy_id(listener);
	rdma_destroy_event_channel(listener->channel);
	connect_pair(end_listen(RDMA_PS_TCP, own_host()));
	kill_service();

	struct pair pair = connect_pair(end_listen(RDMA_PS_TCP, own_host()));

	expect_message(pair.client, pair.server);
	expect_descriptors_untouched();
}

TEST(a_program_that_closes_all_descriptors_can_connect_again)
{
	child_finish(child_start(close_everything, NULL));
}

/* With no QPs and one channel, it needs few descriptors. */
static void answer_all(struct process parent, UNUSED void *argument)
{
	struct end *listener = end_listen(RDMA_PS_TCP, own_host());

	tell(parent, &(uint16_t){ port_of(listener) }, sizeof(uint16_t));
	for (struct rdma_cm_event *event; !rdma_get_cm_event(listener->channel, &event);
	     rdma_ack_cm_event(event))
		if (event->listen_id)
			assert_int_equal(
				rdma_accept(event->id, &(struct rdma_conn_param){ .qp_num = 2 }),
				0);
}

TEST(a_stopped_listener_takes_all_its_requests_later)
{
	enum {
		REQUESTS = 600
	}; /* more than its socket holds */
	struct process child = child_start(answer_all, NULL);
	struct end *shared = end_open(RDMA_PS_TCP);
	struct rdma_cm_id *ids[REQUESTS];
	uint16_t port;

	hear(child, &port, sizeof(port));
	child_stop(child);
	for (int i = 0; i < REQUESTS; i++) {
		assert_int_equal(rdma_create_id(shared->channel, &ids[i], NULL, RDMA_PS_TCP), 0);
		assert_int_equal(rdma_resolve_addr(ids[i], NULL, address_of(own_host(), port), 1),
				 0);
		expect_cm_event(shared, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
		assert_int_equal(rdma_resolve_route(ids[i], 1), 0);
		expect_cm_event(shared, RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
		assert_int_equal(rdma_connect(ids[i], &(struct rdma_conn_param){ .qp_num = 2 }), 0);
	}
	connect_pair(end_listen(RDMA_PS_TCP, own_host()));
	assert_int_equal(kill(child.pid, SIGCONT), 0);
	for (int i = 0; i < REQUESTS; i++)
		expect_cm_event(shared, RDMA_CM_EVENT_CONNECT_RESPONSE, 0);
	for (int i = 0; i < REQUESTS; i++)
		assert_int_equal(rdma_destroy_id(ids[i]), 0);
}

enum {
	CHURN = 100
};

/* Once in each round, somewhere in the time that a connection's life takes. */
static void keep_killing(struct process parent, UNUSED void *argument)
{
	for (uint64_t seed = 1;; meet(parent)) {
		usleep(random_below(&seed, 1 << random_below(&seed, 12)));
		kill_service();
	}
}

/* Half of its connections end with a disconnection, and half by being destroyed. */
static void serve_and_leave(struct process parent, UNUSED void *argument)
{
	struct end *listener = end_listen(RDMA_PS_TCP, own_host());

	tell(parent, &(uint16_t){ port_of(listener) }, sizeof(uint16_t));
	for (int round = 0; round < CHURN; round++) {
		struct end *server = end_accept(listener);

		expect_cm_event(server, RDMA_CM_EVENT_ESTABLISHED, 0);
		if (round % 2) {
			assert_int_equal(rdma_disconnect(server->id), 0);
			expect_cm_event(server, RDMA_CM_EVENT_DISCONNECTED, 0);
		}
		end_destroy_id(server);
	}
}

TEST(every_event_comes_once_while_the_service_dies_at_random)
{
	struct process child = child_start(serve_and_leave, NULL);
	uint16_t port;

	hear(child, &port, sizeof(port));

	struct process killer = child_start(keep_killing, NULL);

	for (int round = 0; round < CHURN; round++, meet(killer)) {
		struct end *client = connect_to(port);

		expect_cm_event(client, RDMA_CM_EVENT_DISCONNECTED, 0);
		end_destroy_id(client);
	}
	child_finish(child);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		CM_TEST(a_connection_outlives_a_new_service_at_every_step),
		CM_TEST(another_process_keeps_its_listener_and_its_port),
		CM_TEST(a_peer_that_dies_with_the_service_is_disconnected),
		CM_TEST(a_stopped_program_delays_only_its_own_peers_and_requests),
		CM_TEST(a_program_that_comes_back_too_late_for_its_ports_is_told),
		CM_TEST(timewait_ends_under_a_new_service),
		CM_TEST(a_peer_that_is_stopped_keeps_its_connection_and_holds_up_nobody),
		CM_TEST(a_stopped_program_costs_each_new_service_no_more_than_the_last),
		CM_TEST(a_program_that_closes_all_descriptors_can_connect_again),
		CM_TEST(a_stopped_listener_takes_all_its_requests_later),
		CM_TEST(every_event_comes_once_while_the_service_dies_at_random),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
