/* Starting the service, and talking to it. */
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "control/cm.h"
#include "control/control.h"
#include "rdmacm/service.h"
#include "util/pending.h"
#include "util/say.h"

static const struct control_options options = { .epoll = -1,
						.status_memory = -1,
						.program = SERVICE_PROGRAM };
static struct control control;

static int watch_process(pid_t pid)
{
	int process = (int)syscall(SYS_pidfd_open, pid, 0);

	assert_true(process >= 0);
	return process;
}

static int end_service(void **state)
{
	if (control.is_open) {
		int process = watch_process(control.service.pid);

		kill(control.service.pid, SIGKILL);
		is_readable(process, PATIENCE_MS);
		close(process);
	}
	control_close(&control);
	return fixture_teardown(state);
}

#define SERVICE_TEST(name) cmocka_unit_test_teardown(name, end_service)

/* Returns the length of one of the service's files under /proc. */
static size_t read_about_service(const char *name, char *text, size_t room)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/%s", control.service.pid, name);

	int file = open(path, O_RDONLY);
	ssize_t length = read(file, text, room - 1);

	assert_true(length >= 0);
	close(file);
	text[length] = '\0';
	return length;
}

static volatile sig_atomic_t disturbances;

static void disturb(void)
{
	disturbances++;
}

static void on_signal(UNUSED int signal)
{
	disturb();
}

TEST(the_program_that_starts_it_cannot_tell_and_passes_nothing_on)
{
	cpu_set_t all, one, theirs;
	char text[4096];
	int pipe_ends[2];

	assert_int_equal(sched_getaffinity(0, sizeof(all), &all), 0);
	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	assert_int_equal(sched_setaffinity(0, sizeof(one), &one), 0);
	assert_int_equal(pipe(pipe_ends), 0);
	pthread_atfork(disturb, disturb, disturb);
	signal(SIGCHLD, on_signal);
	signal(SIGTERM, SIG_IGN);

	assert_int_equal(control_open(&control, &options), 0);

	signal(SIGTERM, SIG_DFL);
	signal(SIGCHLD, SIG_DFL);
	sched_setaffinity(0, sizeof(all), &all);
	assert_int_equal(disturbances, 0);
	assert_int_equal(waitpid(-1, NULL, WNOHANG | __WALL), -1);
	close(pipe_ends[1]);
	assert_true(is_readable(pipe_ends[0], 0));
	assert_int_not_equal(getsid(control.service.pid), getsid(0));
	assert_int_equal(sched_getaffinity(control.service.pid, sizeof(theirs), &theirs), 0);
	assert_true(CPU_COUNT(&theirs) >= CPU_COUNT(&all));
	assert_int_equal(read_about_service("environ", text, sizeof(text)), 0);
	read_about_service("status", text, sizeof(text));
	assert_non_null(strstr(text, "SigBlk:\t0000000000000000"));
	assert_int_equal(strtoull(strstr(text, "SigIgn:") + 7, NULL, 16) & 1 << (SIGTERM - 1), 0);
}

static void report_service(struct process parent, UNUSED void *argument)
{
	meet(parent);
	assert_int_equal(control_open(&control, &options), 0);
	tell(parent, &control.service.pid, sizeof(pid_t));
}

TEST(programs_that_start_together_share_one_service)
{
	struct process children[6];
	pid_t theirs;

	for (size_t i = 0; i < ARRAY_SIZE(children); i++)
		children[i] = child_start(report_service, NULL);
	for (size_t i = 0; i < ARRAY_SIZE(children); i++)
		meet(children[i]);
	assert_int_equal(control_open(&control, &options), 0);
	for (size_t i = 0; i < ARRAY_SIZE(children); i++) {
		hear(children[i], &theirs, sizeof(theirs));
		assert_int_equal(theirs, control.service.pid);
		child_finish(children[i]);
	}
}

TEST(a_request_that_is_unknown_or_short_is_refused_and_the_next_is_served)
{
	assert_int_equal(control_open(&control, &options), 0);
	assert_true(control.service.features & 1 << FAMILY_CM);
	assert_int_equal(control_ask(&control, CONTROL_TYPE(FAMILY_CM, 200), NULL, 0, NULL, 0),
			 ENOSYS);
	assert_int_equal(control_ask(&control, CONTROL_TYPE(200, 0), NULL, 0, NULL, 0), ENOSYS);
	assert_int_equal(control_ask(&control, CM_BIND, "", 1, NULL, 0), EINVAL);
	assert_int_equal(control_ask(&control, CM_BIND, &(struct cm_bind){ 0 },
				     sizeof(struct cm_bind), NULL, 0),
			 0);
}

/* The holder leaves more messages unread than the service takes before it turns to the next. */
static void expect_port_freed(bool by_leaving)
{
	struct cm_bind bind = { .binding.port = 7471, .count = 1 };
	struct control_header header = { .type = CM_BIND, .length = sizeof(bind), .sequence = 1 };
	struct control holder = { 0 };
	struct control_message reply;
	struct cm_binding held;

	assert_int_equal(control_open(&control, &options), 0);
	assert_int_equal(control_open(&holder, &options), 0);
	assert_int_equal(control_ask(&holder, CM_BIND, &bind, sizeof(bind), &held, sizeof(held)),
			 0);

	pid_t service = stop_service();

	for (int i = 0; i < 20; i++)
		control_send(&holder, CM_ESTABLISH, &held.endpoint, sizeof(held.endpoint));
	if (by_leaving)
		control_close(&holder);
	else
		control_send(&holder, CM_DESTROY, &held.endpoint, sizeof(held.endpoint));
	assert_int_equal(control_write(control.watch.descriptor, &header, &bind, -1), 0);
	assert_int_equal(kill(service, SIGCONT), 0);
	assert_true(is_readable(control.watch.descriptor, PATIENCE_MS));
	assert_int_equal(control_read(control.watch.descriptor, &reply), 0);
	control_close(&holder);
	assert_int_equal(reply.header.error, 0);
}

TEST(a_port_is_free_once_its_holder_has_said_so)
{
	expect_port_freed(false);
}

TEST(a_port_is_free_once_its_holder_has_left)
{
	expect_port_freed(true);
}

/* Does what a program does that dies with a refusal untold. */
static void leave_with_witness(int output)
{
	char text[SAY_MAX_BYTES];
	int pipe_ends[2];
	pid_t pid;
	int witness = local_connect(PENDING_WITNESS_NAME, &pid);

	memset(text, 'x', sizeof(text));
	assert_int_equal(pipe2(pipe_ends, O_NONBLOCK), 0);
	assert_int_equal(write(pipe_ends[1], text, sizeof(text)), sizeof(text));
	close(pipe_ends[1]);
	assert_int_equal(local_send(witness, "", 1, (int[]){ pipe_ends[0], output }, 2), 0);
	close(pipe_ends[0]);
	assert_true(is_readable(witness, PATIENCE_MS));
	close(witness);
}

/* A terminal that is nearly full polls as writable, and then takes only part of a line. */
TEST(an_output_that_nobody_reads_does_not_hold_up_the_service)
{
	int terminal = posix_openpt(O_RDWR | O_NOCTTY);

	assert_int_equal(unlockpt(terminal), 0);

	int output = open(ptsname(terminal), O_WRONLY | O_NOCTTY);

	assert_true(output >= 0);
	assert_int_equal(control_open(&control, &options), 0);
	for (int line = 0; line < 200; line++)
		leave_with_witness(output);
	assert_true(is_readable(terminal, PATIENCE_MS));
	assert_false(fcntl(output, F_GETFL) & O_NONBLOCK);
	close(output);
	close(terminal);
}

static void play_another_release(struct process parent, UNUSED void *argument)
{
	struct control_greeting greeting = { .protocol = 9999, .package = "99.0" };
	struct control_message request;
	int listener = local_listen(CONTROL_SERVICE_NAME);
	pid_t pid;

	meet(parent);
	assert_true(is_readable(listener, PATIENCE_MS));

	int socket = local_accept(listener, &pid);

	assert_true(is_readable(socket, PATIENCE_MS));
	assert_int_equal(control_read(socket, &request), 0);
	request.header.length = sizeof(greeting);
	assert_int_equal(control_write(socket, &request.header, &greeting, -1), 0);
}

TEST(a_service_of_another_protocol_is_named_without_verbose)
{
	struct process child = child_start(play_another_release, NULL);
	int errors = dup(STDERR_FILENO), pipe_ends[2];
	char text[512] = "";

	meet(child);
	assert_int_equal(pipe2(pipe_ends, O_NONBLOCK), 0);
	dup2(pipe_ends[1], STDERR_FILENO);

	int error = control_open(&control, &options);

	dup2(errors, STDERR_FILENO);
	assert_int_equal(error, EPROTONOSUPPORT);
	assert_true(read(pipe_ends[0], text, sizeof(text) - 1) > 0);
	assert_non_null(strstr(text, "from 99.0 (protocol 9999)"));
	child_finish(child);
}

TEST(a_missing_or_unwanted_service_is_an_error)
{
	struct control_options changed = options;

	changed.program = "/nonexistent";
	assert_int_equal(control_open(&control, &changed), ENOENT);
	changed.only_if_running = true;
	assert_int_equal(control_open(&control, &changed), ECONNREFUSED);
}

static unsigned restatements;

static void count_restatement(UNUSED struct control_user *user)
{
	restatements++;
}

static struct control_user counter = { .restate = count_restatement };

static void open_watched(void)
{
	struct control_options watched = options;

	watched.epoll = epoll_create1(EPOLL_CLOEXEC);
	control_add_user(&control, &counter);
	assert_int_equal(control_open(&control, &watched), 0);
	restatements = 0;
}

static void handle_next_event(void)
{
	assert_true(is_readable(control.options.epoll, PATIENCE_MS));
	assert_true(watch_dispatch(control.options.epoll));
}

TEST(a_client_that_could_start_no_service_tries_again_by_itself)
{
	open_watched();
	control.options.program = "/nonexistent";
	kill_service();
	handle_next_event();
	assert_int_equal(restatements, 0);
	control.options.program = options.program;
	while (!restatements)
		handle_next_event();
}

/* Its successor connects to the client's member socket just before its own last reply is read. */
static void play_a_service_that_dies(struct process parent, void *member)
{
	struct control_greeting greeting = control_greeting();
	struct control_message request;
	int listener, successor = -1;
	pid_t pid;

	control_forget(&control);
	/* The last one's name may outlast its connections by a moment. */
	while ((listener = local_listen(CONTROL_SERVICE_NAME)) < 0)
		sched_yield();
	meet(parent);
	assert_true(is_readable(listener, PATIENCE_MS));

	int socket = local_accept(listener, &pid);

	while (successor < 0) {
		assert_true(is_readable(socket, PATIENCE_MS));
		assert_int_equal(control_read(socket, &request), 0);
		if (request.header.type == SESSION_READY)
			successor = local_connect(member, &pid);
		request.header.length = sizeof(greeting);
		assert_int_equal(control_write(socket, &request.header, &greeting, -1), 0);
	}
	meet(parent);
	assert_false(is_readable(successor, 0));
}

TEST(a_client_does_not_release_a_service_that_it_has_told_nothing)
{
	struct sockaddr_un address = { 0 };

	open_watched();
	assert_int_equal(getsockname(control.member, (struct sockaddr *)&address,
				     &(socklen_t){ sizeof(address) }),
			 0);
	kill_service();

	struct process child = child_start(play_a_service_that_dies,
					   strstr(address.sun_path + 1, CONTROL_MEMBER_PREFIX));

	meet(child);
	handle_next_event();
	meet(child);
	child_finish(child);
	control_close(&control);
}

TEST(it_exits_after_its_last_client)
{
	assert_int_equal(control_open(&control, &options), 0);

	int process = watch_process(control.service.pid);

	control_close(&control);
	assert_true(is_readable(process, PATIENCE_MS));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SERVICE_TEST(the_program_that_starts_it_cannot_tell_and_passes_nothing_on),
		SERVICE_TEST(programs_that_start_together_share_one_service),
		SERVICE_TEST(a_request_that_is_unknown_or_short_is_refused_and_the_next_is_served),
		SERVICE_TEST(a_port_is_free_once_its_holder_has_said_so),
		SERVICE_TEST(a_port_is_free_once_its_holder_has_left),
		SERVICE_TEST(an_output_that_nobody_reads_does_not_hold_up_the_service),
		SERVICE_TEST(a_service_of_another_protocol_is_named_without_verbose),
		SERVICE_TEST(a_missing_or_unwanted_service_is_an_error),
		SERVICE_TEST(a_client_that_could_start_no_service_tries_again_by_itself),
		SERVICE_TEST(a_client_does_not_release_a_service_that_it_has_told_nothing),
		SERVICE_TEST(it_exits_after_its_last_client),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
