/* Seccomp filters, resource limits and other users. It runs with the sandbox's powers. */
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "control/message.h"
#include "robust/common.h"
#include "util/board.h"
#include "util/local.h"
#include "util/random.h"
#include "util/version.h"

enum {
	OWNER = 65534,
	STRANGER = 65533
};

static void become(uid_t user)
{
	if (geteuid() == 0)
		assert_int_equal(setresuid(user, user, user), 0);
}

static void forbid(unsigned call)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { ARRAY_SIZE(filter), filter };

	assert_int_equal(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
	assert_int_equal(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

static void work_under_filters(UNUSED struct process parent, UNUSED void *argument)
{
	/* What container runtimes and systemd's sandboxes refuse. */
	static const unsigned calls[] = {
		SYS_process_vm_readv,
		SYS_process_vm_writev,
		SYS_ptrace,
		SYS_pidfd_getfd,
		SYS_sched_setattr,
		SYS_sched_setaffinity,
		SYS_userfaultfd,
		SYS_io_uring_setup,
		SYS_perf_event_open,
		SYS_bpf,
		SYS_mbind,
		SYS_unshare,
		SYS_getrandom,
	};
	static char bytes[8];

	for (size_t i = 0; i < ARRAY_SIZE(calls); i++)
		forbid(calls[i]);

	struct process peer = child_start(stand_by, NULL);
	struct side *side = SIDE();

	connect_across(side, peer);
	write_and_read_back(side);
	assert_null(ibv_reg_mr(side->pd, bytes, sizeof(bytes), IBV_ACCESS_ON_DEMAND));
	assert_int_equal(errno, EOPNOTSUPP);
	forbid(SYS_madvise);
	assert_null(ibv_reg_mr(side->pd, bytes, sizeof(bytes), 0));
	assert_int_equal(errno, EOPNOTSUPP);
}

TEST(a_seccomp_filter_costs_only_what_needs_the_calls_that_it_refuses)
{
	in_child(work_under_filters, NULL);
}

static void draw_without_the_kernel(UNUSED struct process parent, UNUSED void *argument)
{
	uint64_t first[2] = { 0 }, second[2] = { 0 };

	forbid(SYS_getrandom);
	forbid(SYS_openat);
	random_fill(first, sizeof(first));
	random_fill(second, sizeof(second));
	assert_true(first[0] != second[0] && first[1] != second[1] && first[0] != first[1]);
}

TEST(random_numbers_still_differ_with_no_way_to_the_kernels)
{
	in_child(draw_without_the_kernel, NULL);
}

static void set_limit(int resource, rlim_t value)
{
	struct rlimit limit;

	assert_int_equal(getrlimit(resource, &limit), 0);
	limit.rlim_cur = value;
	assert_int_equal(setrlimit(resource, &limit), 0);
}

/* Raises a limit step by step. Each refusal must leave nothing behind. */
static void open_within(int resource, rlim_t from, rlim_t step)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	unsigned descriptors = count_descriptors(getpid()), refusals = 0;
	struct ibv_context *context;
	struct rlimit before;

	getrlimit(resource, &before);
	do {
		assert_true(refusals < 100);
		set_limit(resource, from + refusals++ * step);
		errno = 0;
		context = ibv_open_device(list[0]);
		assert_true(context || errno == EMFILE || errno == ENOMEM || errno == EFBIG ||
			    errno == EAGAIN);
		set_limit(resource, before.rlim_cur);
		assert_true(!context || ibv_close_device(context) == 0);
		/* An explanation that is held back has a pipe, until a later call succeeds. */
		ibv_free_device_list(ibv_get_device_list(NULL));
		assert_int_equal(count_descriptors(getpid()), descriptors);
	} while (!context);
	assert_true(refusals > 1);
	ibv_free_device_list(list);
}

static void open_within_limits(UNUSED struct process parent, UNUSED void *argument)
{
	open_within(RLIMIT_NOFILE, 3, 1);
	open_within(RLIMIT_FSIZE, 1 << 20, 16 << 20);
	open_within(RLIMIT_AS, (read_field("/proc/self/status", "VmSize:") << 10) + (16 << 20),
		    8 << 20);
}

TEST(opening_under_too_low_a_limit_is_refused_and_leaves_nothing)
{
	in_child(open_within_limits, NULL);
}

static void expect_to_wait(struct side *side)
{
	post(side, IBV_WR_RDMA_READ, 0, 8);
	assert_int_equal(ibv_req_notify_cq(side->cq, 0), 0);
	assert_false(is_readable(side->channel->fd, 100));
}

static void connect_with_descriptors_in_flight(UNUSED struct process parent, UNUSED void *argument)
{
	become(OWNER);

	struct process peer = child_start(stand_by, NULL);
	struct side *side = impatient_side();
	int pair[2], passed = STDERR_FILENO;

	assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, pair), 0);
	/* Once the peer has its device, and so has nothing more to pass to the service. */
	assert_true(is_readable(peer.socket, PATIENCE_MS));
	for (int i = 0; i < 100; i++)
		assert_int_equal(local_send(pair[0], "", 1, &passed, 1), 0);
	set_limit(RLIMIT_NOFILE, 64);
	connect_across(side, peer);
	expect_to_wait(side);
	close(pair[1]);
	expect_completion(side, IBV_WC_SUCCESS);
}

TEST(a_ring_waits_until_the_kernel_will_pass_its_descriptor)
{
	in_child(connect_with_descriptors_in_flight, NULL);
}

static void stand_by_with_no_backlog(struct process parent, void *argument)
{
	/* It belongs to the sandbox's network namespace. */
	int backlog = open("/proc/sys/net/core/somaxconn", O_WRONLY | O_CLOEXEC);

	assert_int_equal(pwrite(backlog, "0", 1, 0), 1);

	/* Its QP makes the socket on which the process listens. */
	SIDE();
	assert_int_equal(pwrite(backlog, "4096", 4, 0), 4);
	stand_by(parent, argument);
}

static void fill_backlog(UNUSED struct process parent, void *contact)
{
	side_connect(SIDE(), *(struct contact *)contact);
}

TEST(a_stopped_peer_with_a_full_backlog_is_slow_and_not_dead)
{
	struct side *side = impatient_side();
	struct process peer = child_start(stand_by_with_no_backlog, NULL);
	struct contact ours = side_contact(side), theirs;

	hear(peer, &theirs, sizeof(theirs));
	tell(peer, &ours, sizeof(ours));
	meet(peer);
	child_stop(peer);
	in_child(fill_backlog, &theirs);
	side_connect(side, theirs);
	expect_to_wait(side);
	kill(peer.pid, SIGCONT);
	expect_completion(side, IBV_WC_SUCCESS);
}

static void stand_by_as_owner(struct process parent, UNUSED void *argument)
{
	become(OWNER);

	struct side *side = SIDE();

	connect_across(side, parent);
	meet(parent);
	assert_true(is_zero(side->buffer, side->size));
}

static void expect_to_be_hung_up_on(const char *name)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int length = snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "%s", name);
	int connection = socket(AF_UNIX, SOCK_SEQPACKET, 0);
	char byte;

	assert_int_equal(connect(connection, (struct sockaddr *)&address,
				 offsetof(struct sockaddr_un, sun_path) + 1 + length),
			 0);
	assert_true(is_readable(connection, PATIENCE_MS));
	assert_int_equal(recv(connection, &byte, 1, 0), 0);
	close(connection);
}

static void visit_as_stranger(UNUSED struct process parent, void *argument)
{
	struct process owner = *(struct process *)argument;
	char name[64];

	become(STRANGER);

	struct side *side = impatient_side();

	connect_across(side, owner);
	fill(side->buffer, 8, 1);
	assert_int_equal(perform(side, IBV_WR_RDMA_WRITE, 0, 8).status, IBV_WC_RETRY_EXC_ERR);
	snprintf(name, sizeof(name), "anyverbs/%d/%s", OWNER, CONTROL_SERVICE_NAME);
	expect_to_be_hung_up_on(name);
	snprintf(name, sizeof(name), "anyverbs/%d/%d/roce/%x", OWNER, ANYVERBS_PROTOCOL,
		 side->peer.qp_number / BOARD_BLOCK_SIZE);
	expect_to_be_hung_up_on(name);
	meet(owner);
}

TEST(another_users_process_is_refused)
{
	/* Only root can be two users. */
	if (geteuid() != 0)
		skip();

	struct process owner = child_start(stand_by_as_owner, NULL);

	in_child(visit_as_stranger, &owner);
	child_finish(owner);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		DEVICE_TEST(a_seccomp_filter_costs_only_what_needs_the_calls_that_it_refuses),
		DEVICE_TEST(random_numbers_still_differ_with_no_way_to_the_kernels),
		DEVICE_TEST(opening_under_too_low_a_limit_is_refused_and_leaves_nothing),
		DEVICE_TEST(a_ring_waits_until_the_kernel_will_pass_its_descriptor),
		DEVICE_TEST(a_stopped_peer_with_a_full_backlog_is_slow_and_not_dead),
		DEVICE_TEST(another_users_process_is_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
