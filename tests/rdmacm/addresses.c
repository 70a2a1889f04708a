/* Addresses and calls beyond those that Soft-RoCE and Debian's librdmacm can be asked about. */
#include <arpa/inet.h>
#include <dlfcn.h>
#include <infiniband/ib.h>
#include <netdb.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/time.h>
#include <unistd.h>

#include "rdmacm/abi.h"
#include "rdmacm/ends.h"

static void expect_connection(struct end *listener, enum rdma_port_space space,
			      const struct sockaddr *address)
{
	struct end *client = end_resolve(space, address);

	end_create_qp(client);
	assert_int_equal(rdma_connect(client->id, NULL), 0);

	struct end *server = end_accept(listener);

	expect_cm_event(client, RDMA_CM_EVENT_ESTABLISHED, 0);
	assert_int_equal(rdma_get_peer_addr(server->id)->sa_family, address->sa_family);
	expect_message(client, server);
}

TEST(every_address_of_this_host_reaches_a_wildcard_listener)
{
	static const char *const hosts[] = { "127.0.0.1", "127.0.1.1", "0.0.0.0", "10.77.0.1",
					     "::1",       "::",        "fd77::1" };
	struct end *listener = end_listen(RDMA_PS_TCP, "::");

	for (size_t i = 0; i < ARRAY_SIZE(hosts); i++)
		expect_connection(listener, RDMA_PS_TCP, address_of(hosts[i], port_of(listener)));
}

TEST(a_listener_on_one_address_hears_no_other)
{
	struct end *listener = end_listen(RDMA_PS_TCP, "127.0.0.1");

	expect_cm_event(end_connect(own_host(), port_of(listener)), RDMA_CM_EVENT_REJECTED,
			REASON_CONSUMER);
}

TEST(a_listener_that_starts_just_after_the_request_hears_it)
{
	/* A busy machine may take longer than the request waits. */
	for (uint16_t port = 5100; port < 5200; port++) {
		struct end *listener = end_open(RDMA_PS_TCP),
			   *client = end_connect(own_host(), port);
		struct pollfd both[] = { { listener->channel->fd, POLLIN, 0 },
					 { client->channel->fd, POLLIN, 0 } };

		assert_int_equal(rdma_bind_addr(listener->id, address_of(own_host(), port)), 0);
		assert_int_equal(rdma_listen(listener->id, 1), 0);
		assert_int_equal(poll(both, 2, PATIENCE_MS), 1);
		if (both[0].revents)
			return;
	}
	fail();
}

TEST(a_gid_is_an_address_in_the_ib_port_space)
{
	struct end *listener = end_open(RDMA_PS_IB);
	struct ibv_context **devices = rdma_get_devices(NULL);
	struct rdma_addrinfo *info,
		hints = { .ai_flags = RAI_PASSIVE | RAI_FAMILY | RAI_NUMERICHOST,
			  .ai_family = AF_IB,
			  .ai_port_space = RDMA_PS_IB };
	union ibv_gid gid;
	char text[INET6_ADDRSTRLEN];

	assert_int_equal(ibv_query_gid(devices[0], 1, 0, &gid), 0);
	rdma_free_devices(devices);
	assert_int_equal(rdma_getaddrinfo(inet_ntop(AF_INET6, &gid, text, sizeof(text)), "77",
					  &hints, &info),
			 0);
	assert_int_equal(info->ai_family, AF_IB);
	assert_int_equal(rdma_bind_addr(listener->id, info->ai_src_addr), 0);
	assert_int_equal(rdma_listen(listener->id, 1), 0);
	assert_int_equal(port_of(listener), 77);
	expect_connection(listener, RDMA_PS_IB, info->ai_src_addr);
	assert_int_equal(listener->event.param.conn.private_data_len, 92);
	rdma_freeaddrinfo(info);
}

TEST(options_reach_the_qp)
{
	struct end *listener = end_listen(RDMA_PS_TCP, own_host());
	struct end *client = end_resolve(RDMA_PS_TCP, address_of(own_host(), port_of(listener)));
	struct ibv_qp_attr attr;

	assert_int_equal(rdma_set_option(client->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT,
					 &(uint8_t){ 9 }, 1),
			 0);
	end_create_qp(client);
	assert_int_equal(rdma_connect(client->id, NULL), 0);
	assert_int_equal(ibv_query_qp(end_accept(listener)->id->qp, &attr, IBV_QP_TIMEOUT,
				      &(struct ibv_qp_init_attr){ 0 }),
			 0);
	assert_int_equal(attr.timeout, 9);
}

TEST(an_id_takes_its_messages_through_its_srq)
{
	struct end *listener = end_listen(RDMA_PS_TCP, own_host());
	struct end *client = end_connect(own_host(), port_of(listener));
	struct end *server = end_take_request(listener);

	assert_int_equal(rdma_create_srq(server->id, NULL,
					 &(struct ibv_srq_init_attr){ .attr = { 8, 1, 0 } }),
			 0);
	end_create_qp(server);
	assert_int_equal(rdma_accept(server->id, NULL), 0);
	expect_cm_event(client, RDMA_CM_EVENT_ESTABLISHED, 0);
	assert_true(client->event.param.conn.srq);
	expect_message(client, server);
	rdma_destroy_qp(server->id);
	rdma_destroy_srq(server->id);
}

static void send_and_leave(UNUSED struct process parent, void *port)
{
	struct end *client = end_connect(own_host(), *(uint16_t *)port);

	expect_cm_event(client, RDMA_CM_EVENT_ESTABLISHED, 0);
	fill(client->buffer, 100, 1);
	assert_int_equal(rdma_post_send(client->id, NULL, client->buffer, 100, client->mr, 0), 0);
	assert_int_equal(rdma_disconnect(client->id), 0);
}

TEST(what_a_peer_sent_arrives_before_its_disconnection)
{
	struct end *listener = end_listen(RDMA_PS_TCP, own_host());

	for (int round = 0; round < 20; round++) {
		struct process child =
			child_start(send_and_leave, &(uint16_t){ port_of(listener) });
		struct end *server = end_accept(listener);

		expect_cm_event(server, RDMA_CM_EVENT_ESTABLISHED, 0);
		expect_cm_event(server, RDMA_CM_EVENT_DISCONNECTED, 0);
		assert_true(is_filled(server->buffer, 100, 1));
		child_finish(child);
	}
}

TEST(disconnecting_before_the_handshake_ends_is_not_lost)
{
	struct end *listener = end_listen(RDMA_PS_TCP, own_host());
	struct end *client = end_connect(own_host(), port_of(listener));

	assert_int_equal(rdma_disconnect(end_accept(listener)->id), 0);
	expect_cm_event(client, RDMA_CM_EVENT_ESTABLISHED, 0);
	expect_cm_event(client, RDMA_CM_EVENT_DISCONNECTED, 0);
}

static void misuse_inherited(UNUSED struct process parent, void *argument)
{
	struct pair *pair = argument;

	expect_failure(rdma_disconnect(pair->client->id), EACCES);
	assert_int_equal(rdma_destroy_id(pair->client->id), 0);
	rdma_destroy_event_channel(pair->client->channel);
}

TEST(a_forked_child_cannot_disturb_its_parents_connection)
{
	struct pair pair = connect_pair(end_listen(RDMA_PS_TCP, own_host()));

	child_finish(child_start(misuse_inherited, &pair));
	expect_message(pair.client, pair.server);
	assert_false(is_readable(pair.server->channel->fd, 0));
}

static void ignore(UNUSED int signal)
{
}

static void *wait_for_ever(void *channel)
{
	struct rdma_cm_event *event;

	rdma_get_cm_event(channel, &event);
	return NULL;
}

TEST(a_wait_for_an_event_can_be_interrupted_or_cancelled)
{
	struct end *end = end_open(RDMA_PS_TCP);
	struct rdma_cm_event *event;
	pthread_t thread;
	void *result;

	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = ignore }, NULL);
	setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 2000 }, { 0, 2000 } }, NULL);
	expect_failure(rdma_get_cm_event(end->channel, &event), EINTR);
	setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL);

	assert_int_equal(pthread_create(&thread, NULL, wait_for_ever, end->channel), 0);
	assert_int_equal(pthread_cancel(thread), 0);
	assert_int_equal(pthread_join(thread, &result), 0);
	assert_ptr_equal(result, PTHREAD_CANCELED);
}

TEST(a_name_that_does_not_resolve_gives_the_resolvers_error)
{
	struct rdma_addrinfo *info;

	assert_int_equal(rdma_getaddrinfo("no number", "1",
					  &(struct rdma_addrinfo){ .ai_flags = RAI_NUMERICHOST },
					  &info),
			 EAI_NONAME);
}

static void *newer(const char *name)
{
	void *function = dlvsym(RTLD_DEFAULT, name, "RDMACM_1.4");

	assert_non_null(function);
	return function;
}

TEST(the_calls_of_release_60_raise_their_events)
{
	int (*resolve)(struct rdma_cm_id *, const char *, const char *, void *) =
		newer("rdma_resolve_addrinfo");
	int (*query)(struct rdma_cm_id *, struct rdma_addrinfo **) = newer("rdma_query_addrinfo");
	int (*write_event)(struct rdma_cm_id *, int, int, uint64_t) = newer("rdma_write_cm_event");
	struct end *end = end_open(RDMA_PS_TCP);
	struct rdma_addrinfo *info;

	assert_int_equal(resolve(end->id, own_host(), "99", NULL), 0);
	expect_cm_event(end, RDMA_CM_EVENT_ADDRINFO_RESOLVED, 0);
	assert_int_equal(query(end->id, &info), 0);
	assert_memory_equal(info->ai_dst_addr, address_of(own_host(), 99),
			    sizeof(struct sockaddr_in));
	rdma_freeaddrinfo(info);

	assert_int_equal(write_event(end->id, RDMA_CM_EVENT_USER, 5, 0x1234), 0);
	expect_cm_event(end, RDMA_CM_EVENT_USER, 5);
	assert_memory_equal(&end->event.param, &(uint64_t){ 0x1234 }, sizeof(uint64_t));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		CM_TEST(every_address_of_this_host_reaches_a_wildcard_listener),
		CM_TEST(a_listener_on_one_address_hears_no_other),
		CM_TEST(a_listener_that_starts_just_after_the_request_hears_it),
		CM_TEST(a_gid_is_an_address_in_the_ib_port_space),
		CM_TEST(options_reach_the_qp),
		CM_TEST(an_id_takes_its_messages_through_its_srq),
		CM_TEST(what_a_peer_sent_arrives_before_its_disconnection),
		CM_TEST(disconnecting_before_the_handshake_ends_is_not_lost),
		CM_TEST(a_forked_child_cannot_disturb_its_parents_connection),
		CM_TEST(a_wait_for_an_event_can_be_interrupted_or_cancelled),
		CM_TEST(a_name_that_does_not_resolve_gives_the_resolvers_error),
		CM_TEST(the_calls_of_release_60_raise_their_events),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
