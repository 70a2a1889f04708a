/* Peers that never answer. This runs with a short --cm-timeout. */
#include "rdmacm/ends.h"

enum {
	MOST_TRIES = 50
};

static struct end *ask(struct end *listener)
{
	return end_connect(own_host(), port_of(listener));
}

/* On a busy machine any step may be too late for so short a timeout, so set-ups are repeated. */
static struct pair accept_in_time(struct end *listener, unsigned *tries)
{
	struct pair pair;

	do {
		assert_true(++*tries <= MOST_TRIES);
		pair.client = ask(listener);
		pair.server = end_take_request(listener);
		end_create_qp(pair.server);
	} while (rdma_accept(pair.server->id, NULL));
	return pair;
}

TEST(a_request_that_is_never_answered_is_unreachable)
{
	struct end *listener = end_listen(RDMA_PS_TCP, own_host());

	expect_cm_event(ask(listener), RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
	/* Sixteen copies made one request. */
	end_take_request(listener);
	assert_false(is_readable(listener->channel->fd, 0));
}

TEST(a_reply_that_is_never_confirmed_is_unreachable)
{
	struct end *listener = end_listen(RDMA_PS_TCP, own_host()), *server;
	unsigned tries = 0;

	do
		server = accept_in_time(listener, &tries).server;
	while (take_cm_event(server) == RDMA_CM_EVENT_REJECTED);
	assert_int_equal(server->event.event, RDMA_CM_EVENT_UNREACHABLE);
	assert_int_equal(server->event.status, -ETIMEDOUT);
}

TEST(a_disconnection_that_is_never_answered_still_ends)
{
	struct end *listener = end_listen(RDMA_PS_TCP, own_host());
	struct pair pair;
	unsigned tries = 0;

	do
		pair = accept_in_time(listener, &tries);
	while (take_cm_event(pair.client) != RDMA_CM_EVENT_ESTABLISHED ||
	       take_cm_event(pair.server) != RDMA_CM_EVENT_ESTABLISHED);
	assert_int_equal(rdma_disconnect(pair.client->id), 0);
	expect_cm_event(pair.client, RDMA_CM_EVENT_DISCONNECTED, -ETIMEDOUT);
}

int main(int count, char **arguments)
{
	const struct CMUnitTest tests[] = {
		CM_TEST(a_request_that_is_never_answered_is_unreachable),
		CM_TEST(a_reply_that_is_never_confirmed_is_unreachable),
		CM_TEST(a_disconnection_that_is_never_answered_still_ends),
	};

	if (count > 1)
		cmocka_set_test_filter(arguments[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
