/* The device leaves the program alone: its children, its signals and its threads. */
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "verbs/rules.h"

static void clean_up_what_was_inherited(struct process parent, void *inherited)
{
	struct side *side = inherited;

	meet(parent);
	assert_true(is_filled(side->buffer, side->size, 6));
	assert_int_equal(ibv_poll_cq(side->cq, 1, &(struct ibv_wc){ 0 }), -1);
	assert_int_equal(ibv_destroy_qp(side->qp), 0);
	assert_int_equal(ibv_dereg_mr(side->mr), 0);
	memset(side->buffer, 0, side->size);
	assert_int_equal(ibv_close_device(side->context), 0);
}

TEST(a_forked_child_has_its_own_copy_of_a_region_and_harms_nothing)
{
	struct side *a = SIDE(), *b = SIDE();

	connect_sides(a, b);
	fill(b->buffer, b->size, 6);

	struct process child = child_start(clean_up_what_was_inherited, b);

	fill(a->buffer, a->size, 7);
	succeed(a, IBV_WR_RDMA_WRITE, 0, a->size);
	meet(child);
	child_finish(child);
	memset(a->buffer, 0, a->size);
	succeed(a, IBV_WR_RDMA_READ, 0, a->size);
	assert_true(is_filled(a->buffer, a->size, 7));
}

static void leave_a_child_behind(struct process parent, UNUSED void *state)
{
	connect_across(SIDE(), parent);
	meet(parent);
	if (fork() == 0)
		tell(parent, "", 1);
	/* Both stay until the test closes its end. */
	is_readable(parent.socket, -1);
}

TEST(a_forked_child_does_not_hide_the_death_of_its_parent)
{
	struct process child = child_start(leave_a_child_behind, NULL);
	struct side *side = haste(SIDE());

	connect_across(side, child);
	succeed(side, IBV_WR_RDMA_READ, 0, 8);
	meet(child);
	hear(child, &(char){ 0 }, 1);
	child_stop(child);
	assert_int_equal(kill(child.pid, SIGKILL), 0);
	assert_int_equal(perform(side, IBV_WR_RDMA_READ, 0, 8).status, IBV_WC_RETRY_EXC_ERR);
}

static void wait_for_signal(struct process parent, UNUSED void *state)
{
	struct sigaction action;
	sigset_t set;
	int taken;

	for (int number = 1; number <= SIGSYS; number++)
		signal(number, SIG_DFL);

	struct side *side = SIDE();

	/* If the device's thread did not block it too, it would end the process. */
	sigemptyset(&set);
	sigaddset(&set, SIGUSR1);
	pthread_sigmask(SIG_BLOCK, &set, NULL);
	connect_across(side, parent);
	meet(parent);
	assert_int_equal(sigwait(&set, &taken), 0);
	for (int number = 1; number <= SIGSYS; number++) {
		assert_int_equal(sigaction(number, NULL, &action), 0);
		assert_true(action.sa_handler == SIG_DFL);
	}
}

TEST(the_device_neither_handles_nor_takes_signals)
{
	struct process child = child_start(wait_for_signal, NULL);
	struct side *side = SIDE();

	connect_across(side, child);
	succeed(side, IBV_WR_RDMA_READ, 0, 8);
	assert_int_equal(kill(child.pid, SIGUSR1), 0);
	meet(child);
	child_finish(child);
}

static void *be_cancelled(void *argument)
{
	struct side *side = argument;
	struct ibv_cq *cq;
	void *context;

	pthread_cancel(pthread_self());
	assert_int_equal(ibv_req_notify_cq(side->cq, 0), 0);
	post(side, IBV_WR_RDMA_WRITE, 0, 8);
	post(side, IBV_WR_RDMA_READ, side->size, 8);
	assert_int_equal(poll_completion(side->cq).status, IBV_WC_SUCCESS);
	assert_int_equal(poll_completion(side->cq).status, IBV_WC_LOC_PROT_ERR);
	assert_int_equal(ibv_destroy_comp_channel(ibv_create_comp_channel(side->context)), 0);
	assert_int_equal(ibv_destroy_qp(side->qp), 0);
	side->qp = NULL;
	ibv_get_cq_event(side->channel, &cq, &context);
	return NULL;
}

static void cancel_a_thread(struct process parent, UNUSED void *state)
{
	struct side *side = SIDE();
	pthread_t thread;
	void *result;

	connect_across(side, parent);
	meet(parent);
	assert_int_equal(pthread_create(&thread, NULL, be_cancelled, side), 0);
	assert_int_equal(pthread_join(thread, &result), 0);
	assert_true(result == PTHREAD_CANCELED); /* NOLINT(performance-no-int-to-ptr) */
	assert_null(side->qp);
	assert_int_equal(ibv_close_device(side->context), 0);
}

TEST(a_thread_is_cancelled_only_where_it_waits_for_an_event)
{
	choose_path(*state);

	struct process child = child_start(cancel_a_thread, NULL);

	connect_across(SIDE(), child);
	meet(child);
	child_finish(child);
	choose_path(NULL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		DEVICE_TEST(a_forked_child_has_its_own_copy_of_a_region_and_harms_nothing),
		DEVICE_TEST(a_forked_child_does_not_hide_the_death_of_its_parent),
		DEVICE_TEST(the_device_neither_handles_nor_takes_signals),
		ON_BOTH_PATHS(a_thread_is_cancelled_only_where_it_waits_for_an_event),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
