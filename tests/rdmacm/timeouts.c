/* Peers that never answer. This runs with a short --cm-timeout. */
#include "rdmacm/ends.h"

static struct end *ask(struct end *listener)
{
	return end_connect(own_host(), port_of(listener));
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
	struct end *listener = end_listen(RDMA_PS_TCP, own_host());

	ask(listener);
	expect_cm_event(end_accept(listener), RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
}

TEST(a_disconnection_that_is_never_answered_still_ends)
{
	struct pair pair = connect_pair(end_listen(RDMA_PS_TCP, own_host()));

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
