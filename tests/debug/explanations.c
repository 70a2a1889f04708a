/* When an explanation is printed, and when it is not. */
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "debug/hearing.h"
#include "robust/descriptors.h"

#define TOO_MUCH "ibv_create_qp: cap.max_inline_data is 5000"

static struct side *side;

static struct ibv_qp *create_qp(uint32_t inline_bytes)
{
	struct ibv_qp_init_attr attr = { .send_cq = side->cq,
					 .recv_cq = side->cq,
					 .cap.max_inline_data = inline_bytes,
					 .qp_type = IBV_QPT_RC };

	return ibv_create_qp(side->pd, &attr);
}

static void ask_for_too_much(void)
{
	side = SIDE(.lacks_qp = true);
	assert_null(create_qp(5000));
}

static void make_a_mistake(void)
{
	side = SIDE();
	assert_null(ibv_reg_mr(side->pd, side->buffer, 8, IBV_ACCESS_REMOTE_WRITE));
}

static void settling_for_less_is_quiet(void)
{
	ask_for_too_much();
	assert_non_null(create_qp(100));
}

static void going_on_with_other_work_is_quiet(void)
{
	ask_for_too_much();
	assert_non_null(ibv_alloc_pd(side->context));
	raise(SIGKILL);
}

static void going_on_through_another_library_is_quiet(void)
{
	ask_for_too_much();

	struct rdma_event_channel *channel = rdma_create_event_channel();

	assert_non_null(channel);
	rdma_destroy_event_channel(channel);
}

static void a_search_that_ends_on_a_failure_is_quiet(void)
{
	side = SIDE(.lacks_qp = true);
	for (uint32_t size = 1; (side->qp = create_qp(size)); size *= 2)
		ibv_destroy_qp(side->qp);
	exit(EXIT_SUCCESS);
}

static void correcting_a_mistake_is_quiet(void)
{
	make_a_mistake();
	assert_non_null(ibv_reg_mr(side->pd, side->buffer, 8, IBV_ACCESS_LOCAL_WRITE));
}

static void waiting_for_a_full_queue_is_quiet(void)
{
	side = SIDE(.depth = 1);
	connect_sides(side, SIDE());

	struct ibv_sge sge = side_sge(side, 0, 8);
	struct ibv_send_wr wr = side_request(side, IBV_WR_RDMA_WRITE, &sge);

	for (int round = 0; round < 100; round++) {
		assert_int_equal(try_post(side, &wr), 0);
		assert_int_equal(try_post(side, &wr), ENOMEM);
		await_completion(side);
	}
	assert_int_equal(try_post(side, &wr), 0);
}

static void ignoring_a_mistake_is_no_recovery(void)
{
	make_a_mistake();
	assert_non_null(ibv_alloc_pd(side->context));
	exit(EXIT_SUCCESS);
}

static void cleaning_up_is_no_recovery(void)
{
	ask_for_too_much();
	ibv_destroy_cq(side->cq);
	ibv_close_device(side->context);
}

static void giving_up_with_status_0_is_no_recovery(void)
{
	ask_for_too_much();
	exit(EXIT_SUCCESS);
}

static void *allocate_domain(void *context)
{
	return ibv_alloc_pd(context);
}

static void another_threads_work_is_no_recovery(void)
{
	pthread_t thread;

	ask_for_too_much();
	pthread_create(&thread, NULL, allocate_domain, side->context);
	pthread_join(thread, NULL);
}

static void then_abort(void)
{
	ask_for_too_much();
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
	abort();
}

static void then_be_killed(void)
{
	ask_for_too_much();
	raise(SIGKILL);
}

static void then_skip_the_exit_handlers(void)
{
	ask_for_too_much();
	_exit(EXIT_FAILURE);
}

static void then_fork(void)
{
	ask_for_too_much();
	if (fork() > 0)
		wait(NULL);
}

TEST(however_the_program_ends_it_is_told_once)
{
	void (*const programs[])(void) = { ask_for_too_much, then_abort, then_be_killed,
					   then_skip_the_exit_handlers, then_fork };

	for (size_t i = 0; i < ARRAY_SIZE(programs); i++) {
		struct hearing hearing;

		hearing_start(&hearing, programs[i]);
		hearing_await(&hearing, "^anyverbs: " TOO_MUCH);
		assert_int_equal(hearing_finish(&hearing), 1);
		fixture_teardown(NULL);
	}
}

static void then_stop(void)
{
	ask_for_too_much();
	raise(SIGSTOP);
}

TEST(a_program_that_hangs_is_told_and_not_again_at_its_exit)
{
	struct hearing hearing;

	hearing_start(&hearing, then_stop);
	hearing_await(&hearing, TOO_MUCH);
	waitpid(hearing.child.pid, NULL, WUNTRACED);
	kill(hearing.child.pid, SIGCONT);
	assert_int_equal(hearing_finish(&hearing), 1);
}

static void flood(void)
{
	side = SIDE();
	for (int i = 0; i < 1000; i++)
		try_post(side, &(struct ibv_send_wr){ 0 });
	try_post_receive(side, &(struct ibv_recv_wr){ 0 });
}

TEST(a_flood_is_cut_short_and_hides_nothing_else)
{
	struct hearing hearing;

	hearing_start(&hearing, flood);
	hearing_await(&hearing, "before posting sends .more like this are left out");
	hearing_await(&hearing, "before posting receives$");
	assert_int_equal(hearing_finish(&hearing), 6);
}

static void close_everything_after_a_mistake(void)
{
	make_a_mistake();
	take_over_descriptors(&(struct process){ .socket = STDIN_FILENO });
	assert_non_null(open_device());
	expect_descriptors_untouched();
	fputs("all is well\n", stderr);
}

TEST(a_program_that_closes_all_descriptors_is_told_and_keeps_its_new_ones)
{
	struct hearing hearing;

	hearing_start(&hearing, close_everything_after_a_mistake);
	hearing_await(&hearing, "ibv_reg_mr: ");
	hearing_await(&hearing, "all is well");
	hearing_finish(&hearing);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SCENE(settling_for_less_is_quiet, NULL),
		SCENE(going_on_with_other_work_is_quiet, NULL),
		SCENE(going_on_through_another_library_is_quiet, NULL),
		SCENE(a_search_that_ends_on_a_failure_is_quiet, NULL),
		SCENE(correcting_a_mistake_is_quiet, NULL),
		SCENE(waiting_for_a_full_queue_is_quiet, NULL),
		SCENE(ignoring_a_mistake_is_no_recovery, "ibv_reg_mr: "),
		SCENE(cleaning_up_is_no_recovery, TOO_MUCH),
		SCENE(giving_up_with_status_0_is_no_recovery, TOO_MUCH),
		SCENE(another_threads_work_is_no_recovery, TOO_MUCH),
		DEVICE_TEST(however_the_program_ends_it_is_told_once),
		DEVICE_TEST(a_program_that_hangs_is_told_and_not_again_at_its_exit),
		DEVICE_TEST(a_program_that_closes_all_descriptors_is_told_and_keeps_its_new_ones),
		DEVICE_TEST(a_flood_is_cut_short_and_hides_nothing_else),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
