/* libibumad's calls, from node 3 of a ring of six. */
#include <errno.h>
#include <infiniband/umad_sa.h>
#include <pthread.h>
#include <stdatomic.h>

#include "support/fixture.h"

enum {
	SA_LID = 1,
	MAD_BYTES = sizeof(struct umad_sa_packet),
	TABLE_BYTES = offsetof(struct umad_sa_packet, data) + 36 * 64,
};

static int port, agent;
static void *buffer;

/* The buffer holds a query for every path. */
static int set_up(UNUSED void **state)
{
	port = umad_open_port(NULL, 0);
	agent = umad_register(port, UMAD_CLASS_SUBN_ADM, UMAD_SA_CLASS_VERSION, 1, NULL);
	buffer = umad_alloc(1, umad_size() + TABLE_BYTES);
	*(struct umad_hdr *)umad_get_mad(buffer) =
		(struct umad_hdr){ UMAD_BASE_VERSION, UMAD_CLASS_SUBN_ADM, UMAD_SA_CLASS_VERSION,
				   UMAD_SA_METHOD_GET_TABLE,
				   .attr_id = htobe16(UMAD_SA_ATTR_PATH_REC) };
	umad_set_addr(buffer, SA_LID, 1, 0, (int)UMAD_QKEY);
	return agent < 0;
}

static int tear_down(UNUSED void **state)
{
	umad_free(buffer);
	return umad_close_port(port);
}

TEST(a_table_that_does_not_fit_waits_for_a_larger_buffer)
{
	int length = MAD_BYTES;

	assert_false(is_readable(umad_get_fd(port), 0));
	assert_int_equal(umad_send(port, agent, buffer, MAD_BYTES, 1000, 0), 0);
	assert_int_equal(umad_recv(port, buffer, &length, PATIENCE_MS), -ENOSPC);
	assert_int_equal(errno, ENOSPC);
	assert_int_equal(length, TABLE_BYTES);
	assert_true(is_readable(umad_get_fd(port), 0));
	assert_int_equal(umad_recv(port, buffer, &length, PATIENCE_MS), agent);
	assert_int_equal(((struct umad_hdr *)umad_get_mad(buffer))->method,
			 UMAD_SA_METHOD_GET_TABLE_RESP);
	assert_int_equal(umad_poll(port, 0), -ETIMEDOUT);
	assert_int_equal(umad_recv(port, buffer, &length, 0), -EWOULDBLOCK);
}

TEST(a_request_that_cannot_be_served_is_refused)
{
	assert_int_equal(umad_send(port + 100, agent, buffer, MAD_BYTES, 1000, 0), -EINVAL);
	assert_int_equal(umad_send(port, agent + 1, buffer, MAD_BYTES, 1000, 0), -EINVAL);
	assert_int_equal(umad_send(port, agent, buffer, MAD_BYTES + 1, 1000, 0), -EINVAL);
	umad_set_addr(buffer, SA_LID + 1, 1, 0, (int)UMAD_QKEY);
	assert_int_equal(umad_send(port, agent, buffer, MAD_BYTES, 1000, 0), -EHOSTUNREACH);
	((struct umad_hdr *)umad_get_mad(buffer))->mgmt_class = UMAD_CLASS_PERF_MGMT;
	assert_int_equal(umad_send(port, agent, buffer, MAD_BYTES, 1000, 0), -EOPNOTSUPP);
	assert_int_equal(umad_poll(port, 0), -ETIMEDOUT);
}

TEST(only_the_device_and_its_port_are_found)
{
	umad_port_t description;

	assert_int_equal(umad_open_port("mlx5_0", 1), -ENODEV);
	assert_int_equal(umad_get_port("any_ib0", 2, &description), -ENODEV);
	assert_int_equal(umad_get_port("any_ib0", 1, &description), 0);
	assert_int_equal(description.base_lid, 3);
	assert_int_equal(description.sm_lid, SA_LID);
	assert_int_equal(description.pkeys[1], 0x7fff);
	assert_int_equal(umad_release_port(&description), 0);
}

static void *exchange_while_cancelled(void *is_done)
{
	int length = TABLE_BYTES;

	pthread_cancel(pthread_self());
	*(bool *)is_done = umad_send(port, agent, buffer, MAD_BYTES, 1000, 0) == 0 &&
			   umad_recv(port, buffer, &length, 0) == agent;
	umad_poll(port, -1);
	return NULL;
}

TEST(a_thread_is_cancelled_only_where_it_waits)
{
	bool is_done = false;
	pthread_t thread;
	void *result;

	assert_int_equal(pthread_create(&thread, NULL, exchange_while_cancelled, &is_done), 0);
	pthread_join(thread, &result);
	assert_true(is_done && result == PTHREAD_CANCELED);
}

static void *keep_sending(void *is_over)
{
	while (!*(atomic_bool *)is_over)
		umad_send(port, agent, buffer, MAD_BYTES, 0, 0);
	return NULL;
}

static void register_an_agent(UNUSED struct process parent, UNUSED void *argument)
{
	assert_true(umad_register(port, UMAD_CLASS_SUBN_ADM, UMAD_SA_CLASS_VERSION, 1, NULL) >= 0);
}

TEST(a_child_that_is_forked_during_a_send_finds_no_lock_held)
{
	atomic_bool is_over = false;
	pthread_t thread;

	assert_int_equal(pthread_create(&thread, NULL, keep_sending, &is_over), 0);
	for (int i = 0; i < 20; i++) {
		struct process child = child_start(register_an_agent, NULL);

		assert_true(is_readable(child.socket, PATIENCE_MS));
		child_finish(child);
	}
	is_over = true;
	pthread_join(thread, NULL);
}

#define PORT_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		PORT_TEST(a_table_that_does_not_fit_waits_for_a_larger_buffer),
		PORT_TEST(a_request_that_cannot_be_served_is_refused),
		PORT_TEST(only_the_device_and_its_port_are_found),
		PORT_TEST(a_thread_is_cancelled_only_where_it_waits),
		PORT_TEST(a_child_that_is_forked_during_a_send_finds_no_lock_held),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
