/*
 * Big jobs. Each runs at a tenth of its size and then whole, and prints the processor time and the
 * memory that one item took. Memory is held to its budget here; time is only shown.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "robust/common.h"
#include "util/clock.h"

enum {
	QP_BUDGET = 2048,
	QP_QUEUES = 800, /* one request, one receive, and the answers to 16 READs */
	PEER_BUDGET = 3 << 19,
	PEER_ADDRESS_SPACE = 4 << 20,
	MAX_PROCESSES = 64,
};

struct usage {
	uint64_t time, memory, address_space;
};

static struct usage usage_now(void)
{
	return (struct usage){ clock_read(CLOCK_PROCESS_CPUTIME_ID),
			       read_field("/proc/self/smaps_rollup", "Rss:") << 10,
			       read_field("/proc/self/status", "VmSize:") << 10 };
}

static struct usage report(const char *what, uint64_t count, struct usage before)
{
	count = max_u64(count, 1);

	struct usage now = usage_now();
	struct usage each = {
		(now.time - before.time) / count,
		(max_u64(now.memory, before.memory) - before.memory) / count,
		(max_u64(now.address_space, before.address_space) - before.address_space) / count
	};

	print_message("%ju %s: %ju ns, %ju bytes and %ju of address space each\n", (uintmax_t)count,
		      what, (uintmax_t)each.time, (uintmax_t)each.memory,
		      (uintmax_t)each.address_space);
	fflush(stdout);
	return each;
}

static void expect_within(UNUSED uint64_t used, UNUSED uint64_t budget)
{
	/* A sanitizer has memory of its own for each byte of ours. */
#ifndef SANITIZED
	assert_in_range(used, 0, budget);
#endif
}

static void at_two_sizes(void (*job)(struct process parent, void *size), uint64_t size)
{
	uint64_t tenth = size / 10;

	in_child(job, &tenth);
	in_child(job, &size);
}

static struct ibv_qp *create_qp(struct side *side)
{
	struct ibv_qp_init_attr attr = { .send_cq = side->cq,
					 .recv_cq = side->cq,
					 .cap = { 1, 1, 1, 1, 0 },
					 .qp_type = IBV_QPT_RC };

	return ibv_create_qp(side->pd, &attr);
}

/* Each QP talks to itself. At the end all are destroyed with completions left in their one CQ. */
static void use_qps(UNUSED struct process parent, void *size)
{
	uint64_t count = *(uint64_t *)size;
	struct ibv_qp **qps = calloc(count, sizeof(struct ibv_qp *));
	struct side *side = SIDE();

	connect_sides(side, SIDE());
	write_and_read_back(side);

	struct usage start = usage_now();

	for (uint64_t i = 0; i < count; i++) {
		assert_non_null(side->qp = qps[i] = create_qp(side));
		side_connect(side, side_contact(side));
		post(side, IBV_WR_RDMA_READ, 0, 8);
		assert_int_equal(poll_completion(side->cq).status, IBV_WC_SUCCESS);
	}
	expect_within(report("QPs connected and used", count, start).memory, QP_BUDGET + QP_QUEUES);
	assert_int_equal(ibv_resize_cq(side->cq, (int)count), 0);
	for (uint64_t i = 0; i < count; i++) {
		side->qp = qps[i];
		post_receive(side, i, 0);
		move_qp(side->qp, IBV_QPS_ERR);
	}
	start = usage_now();
	for (uint64_t i = 0; i < count / 2 - 1; i++)
		assert_int_equal(ibv_destroy_qp(qps[i]) | ibv_destroy_qp(qps[count - 1 - i]), 0);
	report("QPs destroyed", count, start);
	assert_int_equal(poll_completion(side->cq).wr_id, count / 2 - 1);
	assert_int_equal(poll_completion(side->cq).wr_id, count / 2);
	expect_no_completion(side);
	free(qps);
}

TEST(a_hundred_thousand_qps)
{
	at_two_sizes(use_qps, 100000);
}

/* The peer is another process, which may find each key on our board. */
static void offer_regions(struct process parent, void *size)
{
	uint64_t count = *(uint64_t *)size;
	struct side *side = SIDE();
	struct usage start = usage_now();

	for (uint64_t i = 0; i < count; i++)
		assert_non_null(side->mr =
					ibv_reg_mr(side->pd, side->buffer, 8192, FIXTURE_ACCESS));
	expect_within(report("regions registered", count, start).memory, 512);
	connect_across(side, parent);
	meet(parent);
	start = usage_now();
	assert_int_equal(ibv_close_device(side->context), 0);
	report("regions released", count, start);
}

static void use_regions(UNUSED struct process parent, void *size)
{
	struct process peer = child_start(offer_regions, size);
	struct side *side = SIDE();

	is_readable(peer.socket, -1);
	connect_across(side, peer);
	for (int i = 0; i < 100; i++)
		write_and_read_back(side);
	meet(peer);
	child_finish(peer);
}

TEST(a_million_regions)
{
	at_two_sizes(use_regions, quick_or_long(200000, 1000000));
}

TEST(the_qp_after_the_last_is_refused_until_one_is_destroyed)
{
	struct side *side = SIDE();
	struct ibv_device_attr device;

	assert_int_equal(ibv_query_device(side->context, &device), 0);
	for (int count = 1; count < device.max_qp; count++)
		assert_non_null(create_qp(side));
	assert_null(create_qp(side));
	assert_int_equal(errno, ENOMEM);
	assert_int_equal(ibv_destroy_qp(side->qp), 0);
	assert_non_null(create_qp(side));
}

static struct {
	uint64_t count, self;
	struct contact (*contacts)[MAX_PROCESSES]; /* shared: [owner][peer] */
} job;

enum {
	SHARE = 64 * 1024,
	LAPS = 10 /* enough to touch all of a ring */
};

static void take_part(struct process parent, UNUSED void *argument)
{
	struct side *side = SIDE(.size = job.count * SHARE, .depth = MAX_PROCESSES);
	struct ibv_qp *qps[MAX_PROCESSES] = { 0 };
	struct contact *own = job.contacts[job.self];

	/* The usual limit, which also bounds how many descriptors can be on their way. */
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 1024, 1024 });
	fill(side->buffer + job.self * SHARE, SHARE, job.self);
	for (uint64_t peer = 0; peer < job.count; peer++) {
		side->qp = qps[peer] = create_qp(side);
		own[peer] = side_contact(side);
	}
	meet(parent);

	struct usage start = usage_now();

	hear(parent, &(char){ 0 }, 1);
	for (uint64_t peer = 0; peer < job.count; peer++) {
		side->qp = qps[peer];
		side_connect(side, job.contacts[peer][job.self]);
	}
	meet(parent);
	hear(parent, &(char){ 0 }, 1);
	for (int lap = 0; lap < LAPS; lap++) {
		for (uint64_t peer = 0; peer < job.count; peer++) {
			side->qp = qps[peer];
			side->peer = job.contacts[peer][job.self];
			if (peer != job.self)
				post(side, IBV_WR_RDMA_WRITE, job.self * SHARE, SHARE);
		}
		for (uint64_t peer = 1; peer < job.count; peer++)
			expect_completion(side, IBV_WC_SUCCESS);
	}
	meet(parent);
	is_readable(parent.socket, -1);
	pass_through_device(side);
	for (uint64_t peer = 0; peer < job.count; peer++)
		assert_true(is_filled(side->buffer + peer * SHARE, SHARE, peer));
	if (job.self)
		return;

	struct usage each = report("peers", job.count, start);

	expect_within(each.memory, PEER_BUDGET);
	/* The C library may reserve an arena for the device's thread. */
	expect_within(each.address_space, PEER_ADDRESS_SPACE + (128 << 20) / job.count);
}

static void talk_all_to_all(UNUSED struct process parent, void *size)
{
	struct process children[MAX_PROCESSES];

	job.count = *(uint64_t *)size;
	job.contacts = mmap(NULL, MAX_PROCESSES * sizeof(*job.contacts), PROT_READ | PROT_WRITE,
			    MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	for (job.self = 0; job.self < job.count; job.self++)
		children[job.self] = child_start(take_part, NULL);
	for (int barrier = 0; barrier < 3; barrier++) {
		for (uint64_t i = 0; i < job.count; i++) {
			is_readable(children[i].socket, -1);
			meet(children[i]);
		}
		for (uint64_t i = 0; i < job.count && barrier < 2; i++)
			tell(children[i], "", 1);
	}
	for (uint64_t i = 0; i < job.count; i++) {
		tell(children[i], "", 1);
		child_finish(children[i]);
	}
}

TEST(sixty_four_processes_all_to_all)
{
	at_two_sizes(talk_all_to_all, quick_or_long(24, MAX_PROCESSES));
}

static void send_huge_messages(UNUSED struct process parent, void *size)
{
	uint32_t length = *(uint64_t *)size;
	struct side *a = SIDE(.size = length), *b = SIDE(.size = length);
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
						      IBV_WR_SEND };

	connect_sides(a, b);
	post_receive(b, 0, length);
	fill(a->buffer, length, 1);

	struct usage start = usage_now();

	for (size_t i = 0; i < ARRAY_SIZE(opcodes); i++) {
		memset((opcodes[i] == IBV_WR_RDMA_READ ? a : b)->buffer, 0, length);
		assert_int_equal(perform(a, opcodes[i], 0, length).status, IBV_WC_SUCCESS);
		assert_true(memcmp(a->buffer, b->buffer, length) == 0);
	}
	expect_within(report("MiB moved", 3 * (uint64_t)(length >> 20), start).memory,
		      PEER_BUDGET / (length >> 20));
	assert_true(is_filled(b->buffer, length, 1));
	assert_int_equal(expect_completion(b, IBV_WC_SUCCESS).byte_len, length);
}

TEST(a_message_of_two_gibibytes)
{
	at_two_sizes(send_huge_messages, quick_or_long(100 << 20, 1u << 31));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		DEVICE_TEST(a_hundred_thousand_qps),
		DEVICE_TEST(a_million_regions),
		DEVICE_TEST(sixty_four_processes_all_to_all),
		DEVICE_TEST(a_message_of_two_gibibytes),
		DEVICE_TEST(the_qp_after_the_last_is_refused_until_one_is_destroyed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
