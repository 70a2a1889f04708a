/* What the device promises about progress, ordering, stopped peers and idleness. */
#include <fcntl.h>
#include <glob.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/clock.h"
#include "verbs/rules.h"

enum {
	LARGE = 1 << 20,
	/* How long a thing that must not happen is waited for: a hundred of haste()'s timeouts. */
	A_WHILE_MS = 100,
};

static uint64_t field(const char *status, const char *name)
{
	const char *line = strstr(status, name);

	assert_non_null(line);
	return line ? strtoull(line + strlen(name), NULL, 10) : 0;
}

/* ThreadSanitizer has a thread that ticks. It is neither the first nor named as the device's. */
static bool belongs_to_sanitizer(UNUSED const char *status, UNUSED pid_t pid)
{
#ifdef __SANITIZE_THREAD__
	return !strstr(status, "Name:\tanyverbs\n") && field(status, "\nPid:") != (uint64_t)pid;
#else
	return false;
#endif
}

/* A number that stays the same only while every thread of the process sleeps. */
static uint64_t activity_of(pid_t pid)
{
	char text[8192];
	uint64_t sum = 0;
	glob_t threads;

	snprintf(text, sizeof(text), "/proc/%d/task/*/status", pid);
	assert_int_equal(glob(text, 0, NULL, &threads), 0);
	for (size_t i = 0; i < threads.gl_pathc; i++) {
		FILE *file = fopen(threads.gl_pathv[i], "re");

		assert_non_null(file);
		text[fread(text, 1, sizeof(text) - 1, file)] = '\0';
		fclose(file);
		if (belongs_to_sanitizer(text, pid))
			continue;
		sum += field(text, "\nvoluntary_ctxt_switches:") +
		       field(text, "\nnonvoluntary_ctxt_switches:");
		if (strstr(text, "\nState:\tR"))
			sum += clock_now();
	}
	globfree(&threads);
	return sum;
}

/* Returns once no thread of the process has run for this long. */
static void await_stillness(pid_t pid, int milliseconds)
{
	for (int waited = 0; waited < PATIENCE_MS; waited += milliseconds) {
		uint64_t before = activity_of(pid);

		poll(NULL, 0, milliseconds);
		if (activity_of(pid) == before)
			return;
	}
	fail_msg("process %d never stays asleep for %d ms", pid, milliseconds);
}

/* One-sided means one-sided. */

static void check_target(struct side *side)
{
	assert_int_equal(*(uint64_t *)side->buffer, 2);
	assert_true(is_filled(side->buffer + 8, side->size - 8, 3));
}

static void never_poll(struct process parent, void *state)
{
	choose_path(state);

	struct side *side = SIDE(.size = LARGE);

	connect_across(side, parent);
	meet_over(side, parent);
	check_target(side);
}

static void poll_and_then_block(struct process parent, void *state)
{
	choose_path(state);

	struct side *side = SIDE(.size = LARGE);

	connect_across(side, parent);
	post_receive(side, 0, 0);
	assert_int_equal(poll_completion(side->cq).status, IBV_WC_SUCCESS);
	for (int i = 0; i < 1000; i++)
		expect_no_completion(side);
	meet(parent);
	meet_over(side, parent);
	check_target(side);
}

static void work_on_target(struct side *side)
{
	fill(side->buffer + 8, LARGE - 8, 3);
	succeed(side, IBV_WR_RDMA_WRITE, 8, 64);
	succeed(side, IBV_WR_RDMA_WRITE, 72, LARGE - 72);
	succeed(side, IBV_WR_ATOMIC_CMP_AND_SWP, 0, 8);
	succeed(side, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8);
	memset(side->buffer, 0, LARGE);
	succeed(side, IBV_WR_RDMA_READ, 0, LARGE);
	check_target(side);
}

TEST(a_target_that_never_polls_is_written_read_and_added_to)
{
	struct process child = child_start(never_poll, *state);
	struct side *side = haste(SIDE(.size = LARGE));

	connect_across(side, child);
	work_on_target(side);
	meet(child);
	child_finish(child);
}

TEST(a_target_that_polls_and_then_blocks_is_served_too)
{
	struct process child = child_start(poll_and_then_block, *state);
	struct side *side = haste(SIDE(.size = LARGE));

	connect_across(side, child);
	succeed(side, IBV_WR_SEND, 0, 0);
	meet(child);
	work_on_target(side);
	meet(child);
	child_finish(child);
}

TEST(a_forked_child_opens_the_device_for_itself)
{
	struct side *side = SIDE(.size = LARGE);
	struct process child = child_start(never_poll, *state);

	connect_across(side, child);
	work_on_target(side);
	meet(child);
	child_finish(child);
}

static const uint32_t lengths[] = { 8, 16, 1000, 4096, 32768, 100000 };

enum {
	ROUNDS = 20 * ARRAY_SIZE(lengths)
};

static void await_word(const void *word)
{
	while (!atomic_load((const _Atomic uint64_t *)word))
		sched_yield();
}

/* Each round is two messages, of which only the second's last word is watched. */
static void watch_last_word(struct process parent, void *state)
{
	choose_path(state);

	struct side *side = SIDE(.size = LARGE);

	connect_across(side, parent);
	for (unsigned round = 0; round < ROUNDS; round++) {
		size_t length = 2 * lengths[round % ARRAY_SIZE(lengths)];

		await_word(side->buffer + length - 8);
		/* A direct WRITE is made by the kernel, unseen. */
		pass_through_device(side);
		assert_true(is_filled(side->buffer, length, round));
		memset(side->buffer, 0, length);
		meet(parent);
		assert_true(is_zero(side->buffer, length));
		meet_over(side, parent);
	}
}

TEST(messages_land_in_order_and_their_last_bytes_last_and_once)
{
	struct process child = child_start(watch_last_word, *state);
	struct side *side = SIDE(.size = LARGE);

	connect_across(side, child);
	for (unsigned round = 0; round < ROUNDS; round++) {
		uint32_t length = lengths[round % ARRAY_SIZE(lengths)];

		fill(side->buffer, 2 * length, round);
		post(side, IBV_WR_RDMA_WRITE, 0, length);
		post(side, IBV_WR_RDMA_WRITE, length, length);
		expect_completion(side, IBV_WC_SUCCESS);
		expect_completion(side, IBV_WC_SUCCESS);
		meet(child);
		meet(child);
	}
	child_finish(child);
}

/* A completion is true. */

static void receive_and_exit(struct process parent, UNUSED void *state)
{
	struct side *side = SIDE();

	connect_across(side, parent);
	post_receive(side, 0, side->size);
	assert_int_equal(poll_completion(side->cq).status, IBV_WC_SUCCESS);
}

TEST(a_send_succeeds_though_its_receiver_exits_at_once)
{
	for (int round = 0; round < 10; round++) {
		struct process child = child_start(receive_and_exit, NULL);
		struct side *side = haste(SIDE());

		connect_across(side, child);
		succeed(side, IBV_WR_SEND, 0, round % 2 ? side->size : 8);
		child_finish(child);
	}
}

static void send_and_exit(struct process parent, void *type)
{
	struct side *side = SIDE(.type = *(enum ibv_qp_type *)type);

	connect_across(side, parent);
	meet(parent);
	fill(side->buffer, 1000, 4);
	post(side, IBV_WR_SEND, 0, 1000);
	assert_int_equal(poll_completion(side->cq).status, IBV_WC_SUCCESS);
}

TEST(a_message_arrives_though_its_sender_exits_at_once)
{
	for (int round = 0; round < 12; round++) {
		enum ibv_qp_type type = IBV_QPT_RC + round % 3;
		struct process child = child_start(send_and_exit, &type);
		struct side *side = SIDE(.type = type);

		connect_across(side, child);
		post_receive(side, 0, 2000);
		meet(child);
		child_finish(child);

		uint32_t length = expect_completion(side, IBV_WC_SUCCESS).byte_len;

		assert_true(is_filled(side->buffer + length - 1000, 1000, 4));
	}
}

enum {
	REVOCATIONS = 30,
	REVOKED_BYTES = 32768,
};

/* Watches the first word, so as to return while a WRITE is landing: a race, on purpose. */
__attribute__((no_sanitize("thread"), noinline)) static void await_third_write(struct side *side)
{
	while (*(volatile uint64_t *)side->buffer < 3)
		sched_yield();
}

/* Withdraws the memory in the midst of the writes: by the region, the QP or its state in turn. */
static void revoke_access(struct process parent, void *state)
{
	choose_path(state);
	for (int round = 0; round < REVOCATIONS; round++) {
		struct side *side = SIDE();

		connect_across(side, parent);
		await_third_write(side);
		if (round % 3 == 0)
			assert_int_equal(ibv_dereg_mr(side->mr), 0);
		else if (round % 3 == 1)
			assert_int_equal(ibv_destroy_qp(side->qp), 0);
		else
			move_qp(side->qp, IBV_QPS_RESET);
		for (size_t i = REVOKED_BYTES; i--;)
			((volatile uint8_t *)side->buffer)[i] = 0;
		meet(parent);
		assert_true(is_zero(side->buffer, side->size));
	}
}

TEST(nothing_touches_memory_once_it_is_withdrawn)
{
	struct process child = child_start(revoke_access, *state);

	for (int round = 0; round < REVOCATIONS; round++) {
		struct side *side = haste(SIDE());
		struct ibv_wc wc = { 0 };

		connect_across(side, child);
		for (uint64_t count = 1; wc.status == IBV_WC_SUCCESS; count++) {
			fill(side->buffer, REVOKED_BYTES, 5);
			*(uint64_t *)side->buffer = count;
			wc = perform(side, IBV_WR_RDMA_WRITE, 0, REVOKED_BYTES);
		}
		assert_int_equal(wc.status,
				 round % 3 ? IBV_WC_RETRY_EXC_ERR : IBV_WC_REM_ACCESS_ERR);
		meet(child);
	}
	child_finish(child);
}

/* Slow is not dead. */

static void wait_to_be_stopped(struct process parent, void *state)
{
	choose_path(state);

	struct side *side = SIDE();

	connect_across(side, parent);
	post_receive(side, 0, 0);
	meet(parent);
	meet(parent);
}

static struct side *face_stopped_peer(struct process child)
{
	struct side *side = haste(SIDE());

	connect_across(side, child);
	meet(child);
	succeed(side, IBV_WR_RDMA_READ, 0, 8);
	await_stillness(child.pid, 10);
	child_stop(child);
	return side;
}

static void expect_patience(struct side *side)
{
	poll(NULL, 0, A_WHILE_MS);
	expect_no_completion(side);
}

TEST(a_stopped_peer_uses_up_no_retries)
{
	struct process child = child_start(wait_to_be_stopped, NULL);
	struct side *side = face_stopped_peer(child);

	post(side, IBV_WR_SEND, 0, 0);
	/* More than the ring holds. */
	for (int i = 0; i < 60; i++)
		post(side, IBV_WR_RDMA_WRITE, 0, side->size);
	expect_patience(side);
	assert_int_equal(kill(child.pid, SIGCONT), 0);
	for (int i = 0; i <= 60; i++)
		expect_completion(side, IBV_WC_SUCCESS);
	meet(child);
	child_finish(child);
}

TEST(a_stopped_peer_that_is_killed_fails_the_request)
{
	struct process child = child_start(wait_to_be_stopped, NULL);
	struct side *side = face_stopped_peer(child);

	post(side, IBV_WR_SEND, 0, 0);
	expect_patience(side);
	child_kill(child);
	expect_completion(side, IBV_WC_RETRY_EXC_ERR);
}

/* This also shows that the tests above do take both paths. */
TEST(a_write_to_a_stopped_peer_lands_only_where_the_kernel_allows_access)
{
	struct process child = child_start(wait_to_be_stopped, *state);
	struct side *side = face_stopped_peer(child);
	char name[32];

	snprintf(name, sizeof(name), "/proc/%d/mem", child.pid);

	int memory = open(name, O_RDWR | O_CLOEXEC);

	post(side, IBV_WR_RDMA_WRITE, 0, 8);
	if (memory < 0) {
		expect_patience(side);
		assert_int_equal(kill(child.pid, SIGCONT), 0);
	} else {
		close(memory);
		assert_ptr_not_equal(*state, &by_ring);
	}
	expect_completion(side, IBV_WC_SUCCESS);
}

enum denial {
	WRONG_KEY,
	PAST_THE_END,
	REGION_FORBIDS,
	OTHER_DOMAIN,
	QP_FORBIDS,
	DENIAL_COUNT,
};

static void deny_writing(struct process parent, void *argument)
{
	enum denial denial = *(enum denial *)argument;
	struct side *side = SIDE();
	struct ibv_pd *pd = denial == OTHER_DOMAIN ? ibv_alloc_pd(side->context) : side->pd;
	struct ibv_mr *mr =
		ibv_reg_mr(pd, side->buffer, denial == PAST_THE_END ? 7 : 8,
			   denial == REGION_FORBIDS ? IBV_ACCESS_LOCAL_WRITE : FIXTURE_ACCESS);
	uint32_t key = denial == WRONG_KEY ? ibv_inc_rkey(mr->rkey) : mr->rkey;

	if (denial == QP_FORBIDS)
		side->attr.qp_access_flags = IBV_ACCESS_REMOTE_READ;
	connect_across(side, parent);
	meet(parent);
	tell(parent, &key, sizeof(key));
	meet(parent);
	assert_true(is_zero(side->buffer, side->size));
}

TEST(a_direct_write_is_checked_as_the_responder_would_check_it)
{
	for (enum denial denial = 0; denial < DENIAL_COUNT; denial++) {
		struct process child = child_start(deny_writing, &denial);
		struct side *side = face_stopped_peer(child);

		hear(child, &side->peer.rkey, sizeof(side->peer.rkey));
		fill(side->buffer, 8, 8);
		post(side, IBV_WR_RDMA_WRITE, 0, 8);
		assert_int_equal(kill(child.pid, SIGCONT), 0);
		expect_completion(side, denial == QP_FORBIDS ? IBV_WC_REM_INV_REQ_ERR
							     : IBV_WC_REM_ACCESS_ERR);
		meet(child);
		child_finish(child);
	}
}

/* Idle is free. */

static void work_and_then_rest(struct process parent, UNUSED void *state)
{
	struct side *side = SIDE();

	connect_across(side, parent);
	post_receive(side, 0, 0);
	post_receive(side, 0, 0);
	post(side, IBV_WR_RDMA_READ, 0, 8);
	poll_completion(side->cq);
	poll_completion(side->cq);
	meet(parent);
	meet(parent);
}

TEST(an_idle_program_never_wakes)
{
	struct process child = child_start(work_and_then_rest, NULL);
	struct side *side = SIDE();

	connect_across(side, child);
	succeed(side, IBV_WR_SEND, 0, 0);
	meet(child);
	await_stillness(child.pid, A_WHILE_MS);
	await_stillness(child.pid, 1100);
	meet(child);
	child_finish(child);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		ON_BOTH_PATHS(a_target_that_never_polls_is_written_read_and_added_to),
		ON_BOTH_PATHS(a_target_that_polls_and_then_blocks_is_served_too),
		ON_BOTH_PATHS(messages_land_in_order_and_their_last_bytes_last_and_once),
		DEVICE_TEST(a_send_succeeds_though_its_receiver_exits_at_once),
		DEVICE_TEST(a_message_arrives_though_its_sender_exits_at_once),
		ON_BOTH_PATHS(nothing_touches_memory_once_it_is_withdrawn),
		ON_BOTH_PATHS(a_forked_child_opens_the_device_for_itself),
		DEVICE_TEST(a_stopped_peer_uses_up_no_retries),
		DEVICE_TEST(a_stopped_peer_that_is_killed_fails_the_request),
		ON_BOTH_PATHS(a_write_to_a_stopped_peer_lands_only_where_the_kernel_allows_access),
		DEVICE_TEST(a_direct_write_is_checked_as_the_responder_would_check_it),
		DEVICE_TEST(an_idle_program_never_wakes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
