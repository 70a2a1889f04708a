/* Programs that fork, exec, exit, stop, cancel threads and take signals at bad moments. */
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "robust/common.h"
#include "robust/descriptors.h"

/* For signal handlers, exit handlers and threads. */
static struct side *the_side;

static void expect_exit(struct process child)
{
	assert_true(is_readable(child.socket, PATIENCE_MS));
	child_finish(child);
}

static void expect_death_of_peer(struct side *side)
{
	/* A peer's memory may outlast its descriptors by a moment. */
	await_that(perform(side, IBV_WR_RDMA_READ, 0, 8).status == IBV_WC_RETRY_EXC_ERR);
}

static struct side *connect_impatiently(struct process other)
{
	struct side *side = impatient_side();

	connect_across(side, other);
	return side;
}

TEST(a_stopped_peer_uses_up_no_retries)
{
	struct process peer = child_start(stand_by, NULL);
	struct side *side = connect_impatiently(peer);

	child_stop(peer);
	post(side, IBV_WR_RDMA_READ, 0, 5000);
	assert_int_equal(ibv_req_notify_cq(side->cq, 0), 0);
	assert_false(is_readable(side->channel->fd, (int)quick_or_long(200, 60000)));
	kill(peer.pid, SIGCONT);
	expect_completion(side, IBV_WC_SUCCESS);
}

static void answer_sends(struct process parent, UNUSED void *argument)
{
	struct side *side = connect_impatiently(parent);

	for (;;) {
		post_receive(side, 0, 50000);
		post(side, IBV_WR_SEND, 0, 50000);
		assert_int_equal(poll_completion(side->cq).status, IBV_WC_SUCCESS);
		assert_int_equal(poll_completion(side->cq).status, IBV_WC_SUCCESS);
	}
}

TEST(a_peer_may_be_stopped_anywhere_in_its_traffic)
{
	struct process peer = child_start(answer_sends, NULL);
	struct side *side = connect_impatiently(peer);

	for (uint64_t stops = quick_or_long(10, 500); stops; stops--) {
		post_receive(side, 0, 50000);
		post(side, IBV_WR_SEND, 0, 50000);
		child_stop(peer);
		poll(NULL, 0, 30); /* several times what the retries allow */
		kill(peer.pid, SIGCONT);
		expect_completion(side, IBV_WC_SUCCESS);
		expect_completion(side, IBV_WC_SUCCESS);
	}
}

static void *poll_for_ever(UNUSED void *argument)
{
	struct ibv_wc wc;

	while (ibv_poll_cq(the_side->cq, 1, &wc) >= 0)
		pthread_testcancel();
	return NULL;
}

static void clean_up_and_start_afresh(UNUSED struct process parent, UNUSED void *argument)
{
	struct side *a = SIDE(), *b = SIDE();
	struct ibv_sge sge = side_sge(the_side, 0, 8);
	struct ibv_send_wr wr = side_request(the_side, IBV_WR_RDMA_WRITE, &sge);

	assert_int_equal(try_post(the_side, &wr), EINVAL);
	assert_int_equal(ibv_destroy_qp(the_side->qp), 0);
	assert_int_equal(ibv_close_device(the_side->context), 0);
	connect_sides(a, b);
	write_and_read_back(a);
}

TEST(children_leave_their_parents_connections_alone)
{
	struct process peer = child_start(stand_by, NULL);
	struct side *side = connect_impatiently(peer);
	pthread_t poller;

	the_side = SIDE(.send_ops = IBV_QP_EX_WITH_RDMA_WRITE);
	/* So the children are born with this QP's lock held. */
	ibv_wr_start(ibv_qp_to_qp_ex(the_side->qp));
	assert_int_equal(pthread_create(&poller, NULL, poll_for_ever, NULL), 0);
	for (uint64_t round = quick_or_long(10, 300); round; round--) {
		expect_exit(child_start(clean_up_and_start_afresh, NULL));
		assert_int_equal(system("true"), 0); /* NOLINT(cert-env33-c) */
		write_and_read_back(side);
	}
	pthread_cancel(poller);
	pthread_join(poller, NULL);
}

static void become_cat(struct process parent, UNUSED void *argument)
{
	connect_across(SIDE(), parent);
	meet(parent);
	dup2(parent.socket, STDIN_FILENO);
	execlp("cat", "cat", NULL);
	abort();
}

TEST(exec_ends_a_programs_qps)
{
	struct process peer = child_start(become_cat, NULL);
	struct side *side = connect_impatiently(peer);

	write_and_read_back(side);
	meet(peer);
	expect_death_of_peer(side);
}

static void become_daemon(struct process parent, UNUSED void *argument)
{
	connect_across(SIDE(), parent);
	meet(parent);
	assert_int_equal(daemon(0, 1), 0);
	parent.socket = dup2(parent.socket, 3);
	closefrom(4);
	stand_by(parent, NULL);
}

TEST(a_daemon_loses_its_parents_qps_and_can_make_its_own)
{
	struct process peer = child_start(become_daemon, NULL);
	struct side *side = connect_impatiently(peer);

	write_and_read_back(side);
	meet(peer);
	expect_death_of_peer(side);
	write_and_read_back(connect_impatiently(peer));
	meet(peer);
}

static void close_everything(struct process parent, UNUSED void *argument)
{
	struct side *side = SIDE();

	connect_across(side, parent);
	meet(parent);
	take_over_descriptors(&parent);
	assert_int_equal(ibv_close_device(side->context), 0);
	stand_by(parent, NULL);
	expect_descriptors_untouched();
}

TEST(a_program_that_closes_all_descriptors_can_open_the_device_again)
{
	struct process peer = child_start(close_everything, NULL);

	write_and_read_back(connect_impatiently(peer));
	meet(peer);
	write_and_read_back(connect_impatiently(peer));
	meet(peer);
	expect_exit(peer);
}

static void exit_while_polling(struct process parent, UNUSED void *argument)
{
	pthread_t pollers[3];

	the_side = SIDE();
	connect_across(the_side, parent);
	for (size_t i = 0; i < ARRAY_SIZE(pollers); i++)
		assert_int_equal(pthread_create(&pollers[i], NULL, poll_for_ever, NULL), 0);
	meet(parent);
	exit(0);
}

TEST(a_program_may_exit_while_its_threads_poll)
{
	for (uint64_t round = quick_or_long(5, 200); round; round--) {
		struct process peer = child_start(exit_while_polling, NULL);
		struct side *side = connect_impatiently(peer);

		for (int i = 0; i < 60; i++)
			post(side, IBV_WR_RDMA_WRITE, 0, 60000);
		meet(peer);
		expect_exit(peer);
	}
}

static void release_everything(void)
{
	ibv_destroy_qp(the_side->qp);
	ibv_dereg_mr(the_side->mr);
	ibv_close_device(the_side->context);
}

/* What a crash reporter does. */
static void fork_and_exit(UNUSED int number)
{
	int status = -1;

	if (fork() == 0)
		_exit(0);
	wait(&status);
	exit(status); /* NOLINT(bugprone-signal-handler,cert-sig30-c) */
}

static void fault_inside_a_verb(UNUSED struct process parent, UNUSED void *argument)
{
	the_side = SIDE();
	connect_sides(the_side, SIDE());
	atexit(release_everything);
	signal(SIGSEGV, fork_and_exit);
	mprotect(the_side->buffer, the_side->size, PROT_NONE);
	post(the_side, IBV_WR_SEND, 0, 1000);
	abort();
}

TEST(a_signal_handler_may_fork_and_exit_inside_a_verb)
{
	expect_exit(child_start(fault_inside_a_verb, NULL));
}

static void do_nothing(UNUSED int number)
{
}

static void interrupt_often(int flags)
{
	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = do_nothing, .sa_flags = flags },
		  NULL);
	setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 100 }, { 0, 100 } }, NULL);
}

static void take_signals(UNUSED struct process parent, UNUSED void *argument)
{
	struct ibv_async_event event;
	struct rdma_cm_event *cm_event;
	struct ibv_cq *cq;
	void *context;

	interrupt_often(0);

	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct side *a = SIDE(), *b = SIDE();

	assert_true(ibv_get_cq_event(a->channel, &cq, &context) == -1 && errno == EINTR);
	assert_true(ibv_get_async_event(a->context, &event) == -1 && errno == EINTR);
	assert_true(rdma_get_cm_event(channel, &cm_event) == -1 && errno == EINTR);

	/* The SEND fails after some milliseconds, since nothing is posted for it. */
	interrupt_often(SA_RESTART);
	a->attr.rnr_retry = 6;
	connect_sides(a, b);
	assert_int_equal(ibv_req_notify_cq(a->cq, 0), 0);
	post(a, IBV_WR_SEND, 0, 8);
	assert_int_equal(ibv_get_cq_event(a->channel, &cq, &context), 0);
	assert_int_equal(poll_completion(cq).status, IBV_WC_RNR_RETRY_EXC_ERR);
}

TEST(signals_end_or_restart_blocking_calls_as_they_do_a_read)
{
	expect_exit(child_start(take_signals, NULL));
}

/* Any cancellation point on the way would end the thread, perhaps with a lock held. */
static void *work_while_cancelled(void *is_done)
{
	struct ibv_cq *cq;
	void *context;

	pthread_cancel(pthread_self());

	struct side *a = SIDE(), *b = SIDE(), *datagrams = SIDE(.type = IBV_QPT_UD);
	struct rdma_event_channel *channel = rdma_create_event_channel();

	side_connect(datagrams, side_contact(datagrams));
	post(datagrams, IBV_WR_SEND, 0, 8);
	a->attr.timeout = 1;
	connect_sides(a, b);
	for (int i = 0; i < 1000; i++) {
		assert_int_equal(ibv_req_notify_cq(a->cq, 0), 0);
		post(a, IBV_WR_RDMA_WRITE, 0, 8);
		assert_int_equal(poll_completion(a->cq).status, IBV_WC_SUCCESS);
	}
	assert_int_equal(ibv_destroy_qp(b->qp), 0);
	post(a, IBV_WR_SEND, 0, 8);
	assert_int_equal(poll_completion(a->cq).status, IBV_WC_RETRY_EXC_ERR);
	assert_int_equal(ibv_destroy_qp(a->qp) | ibv_destroy_cq(a->cq), 0);
	assert_int_equal(ibv_close_device(a->context), 0);
	rdma_destroy_event_channel(channel);
	*(bool *)is_done = true;
	ibv_get_cq_event(b->channel, &cq, &context);
	return NULL;
}

static void cancel_a_thread(UNUSED struct process parent, UNUSED void *argument)
{
	bool is_done = false;
	pthread_t thread;
	void *result;

	assert_int_equal(pthread_create(&thread, NULL, work_while_cancelled, &is_done), 0);
	assert_int_equal(pthread_join(thread, &result), 0);
	assert_true(is_done);
	assert_ptr_equal(result, PTHREAD_CANCELED); /* NOLINT(performance-no-int-to-ptr) */

	struct side *a = SIDE();

	connect_sides(a, SIDE());
	write_and_read_back(a);
}

TEST(a_thread_is_cancelled_only_where_it_blocks)
{
	expect_exit(child_start(cancel_a_thread, NULL));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		DEVICE_TEST(a_stopped_peer_uses_up_no_retries),
		DEVICE_TEST(a_peer_may_be_stopped_anywhere_in_its_traffic),
		DEVICE_TEST(children_leave_their_parents_connections_alone),
		DEVICE_TEST(exec_ends_a_programs_qps),
		DEVICE_TEST(a_daemon_loses_its_parents_qps_and_can_make_its_own),
		DEVICE_TEST(a_program_that_closes_all_descriptors_can_open_the_device_again),
		DEVICE_TEST(a_program_may_exit_while_its_threads_poll),
		DEVICE_TEST(a_signal_handler_may_fork_and_exit_inside_a_verb),
		DEVICE_TEST(signals_end_or_restart_blocking_calls_as_they_do_a_read),
		DEVICE_TEST(a_thread_is_cancelled_only_where_it_blocks),
	};

	cmocka_set_test_filter(getenv("ONLY"));
	return cmocka_run_group_tests(tests, NULL, NULL);
}
