/*
 * SIGKILL at seeded moments. Two processes hold one conversation after another: they connect
 * through the CM, trade SENDs, WRITEs and READs whose every byte is checked, and part.
 */
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rdmacm/service.h"
#include "robust/common.h"
#include "util/clock.h"
#include "util/random.h"

enum {
	STEPS = 16, /* the last is a SEND */
	SLOT = 70000,
	RECEIVE = 1 << 8, /* in a wr_id, beside the step */
	PORT = 7471,
};

struct memory {
	uint8_t source[SLOT + STEPS];
	uint8_t read[STEPS][SLOT], arrived[STEPS][SLOT];
};

/* Sent as private data. */
struct offer {
	uint64_t address;
	uint32_t rkey;
};

struct conversation {
	struct rdma_event_channel *events;
	struct rdma_cm_id *id;
	struct ibv_mr *mr;
	struct offer ours, theirs;
	unsigned owed, failures; /* completions */
	bool has_ended;
};

static struct memory memory;

/* A doomed process counts its steps, so that its death falls alike on a slow or a fast machine. */
static struct doom {
	uint64_t steps; /* 0 if it is not doomed */
	uint64_t delay; /* after the last of them */
} doom;

static void take_step(void)
{
	struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL };
	struct itimerspec when = { .it_value = clock_to_timespec(doom.delay) };
	timer_t timer;

	if (!doom.steps || --doom.steps)
		return;
	assert_int_equal(timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
	assert_int_equal(timer_settime(timer, 0, &when, NULL), 0);
}

static enum ibv_wr_opcode opcode_of(unsigned step)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE_WITH_IMM,
						      IBV_WR_RDMA_READ };

	return opcodes[step % ARRAY_SIZE(opcodes)];
}

static uint32_t length_of(unsigned step)
{
	return SLOT >> step * 7 % 15;
}

/* Returns the event's type, and keeps the id and the offer that it brings. */
static enum rdma_cm_event_type next_event(struct conversation *talk)
{
	struct rdma_cm_event *event;

	take_step();
	if (!is_readable(talk->events->fd, PATIENCE_MS))
		fail_msg("no CM event came");
	assert_int_equal(rdma_get_cm_event(talk->events, &event), 0);

	enum rdma_cm_event_type type = event->event;
	bool is_request = type == RDMA_CM_EVENT_CONNECT_REQUEST;

	if (is_request)
		talk->id = event->id;
	if (is_request || (type == RDMA_CM_EVENT_ESTABLISHED && !talk->theirs.rkey))
		memcpy(&talk->theirs, event->param.conn.private_data, sizeof(talk->theirs));
	rdma_ack_cm_event(event);
	return type;
}

static struct rdma_conn_param prepare(struct conversation *talk)
{
	struct ibv_qp_init_attr attr = { .qp_type = IBV_QPT_RC,
					 .cap = { STEPS, STEPS, 1, 1, 0 },
					 .sq_sig_all = 1 };
	struct ibv_comp_channel *channel = ibv_create_comp_channel(talk->id->verbs);

	attr.send_cq = attr.recv_cq = ibv_create_cq(talk->id->verbs, 2 * STEPS, NULL, channel, 0);
	assert_int_equal(rdma_create_qp(talk->id, NULL, &attr), 0);
	memset(&memory, 0, sizeof(memory));
	fill(memory.source, sizeof(memory.source), 0);
	talk->mr = ibv_reg_mr(talk->id->pd, &memory, sizeof(memory), FIXTURE_ACCESS);
	assert_non_null(talk->mr);
	talk->ours = (struct offer){ (uintptr_t)&memory, talk->mr->rkey };
	for (unsigned step = 0; step < STEPS; step++) {
		struct ibv_sge sge = { (uintptr_t)memory.arrived[step], SLOT, talk->mr->lkey };
		struct ibv_recv_wr wr = { RECEIVE | step, NULL, &sge, 1 }, *bad;

		if (opcode_of(step) == IBV_WR_RDMA_READ)
			continue;
		assert_int_equal(ibv_post_recv(talk->id->qp, &wr, &bad), 0);
		talk->owed++;
	}
	return (struct rdma_conn_param){ .private_data = &talk->ours,
					 .private_data_len = sizeof(talk->ours),
					 .responder_resources = 4,
					 .initiator_depth = 4,
					 .retry_count = 1,
					 .rnr_retry_count = 7 };
}

static void post_step(struct conversation *talk, unsigned step)
{
	bool is_read = opcode_of(step) == IBV_WR_RDMA_READ;
	uint8_t *source = memory.source + step;
	uint8_t *remote = is_read ? source : memory.arrived[step];
	struct ibv_sge sge = { (uintptr_t)(is_read ? memory.read[step] : source), length_of(step),
			       talk->mr->lkey };
	/* The fence lets a peer that has the last message leave: the READs are over. */
	struct ibv_send_wr *bad,
		wr = { .wr_id = step,
		       .sg_list = &sge,
		       .num_sge = 1,
		       .opcode = opcode_of(step),
		       .send_flags = step == STEPS - 1 ? IBV_SEND_FENCE : 0,
		       .wr.rdma = { talk->theirs.address + (remote - (uint8_t *)&memory),
				    talk->theirs.rkey } };

	if (step % 8 == 0)
		take_step();
	assert_int_equal(ibv_post_send(talk->id->qp, &wr, &bad), 0);
	talk->owed++;
}

static void check_completion(struct conversation *talk, const struct ibv_wc *wc)
{
	unsigned step = wc->wr_id % RECEIVE;
	uint32_t length = length_of(step);

	if (talk->owed % 8 == 0)
		take_step();
	assert_true(talk->owed-- > 0);
	if (wc->status != IBV_WC_SUCCESS) {
		assert_true(wc->status == IBV_WC_RETRY_EXC_ERR ||
			    wc->status == IBV_WC_WR_FLUSH_ERR);
		talk->failures++;
	} else if (wc->wr_id & RECEIVE) {
		assert_int_equal(wc->byte_len, length);
		assert_memory_equal(memory.arrived[step], memory.source + step, length);
		assert_true(is_zero(memory.arrived[step] + length, SLOT - length));
	} else if (wc->opcode == IBV_WC_RDMA_READ) {
		assert_memory_equal(memory.read[step], memory.source + step, length);
	}
}

static void await_end(struct conversation *talk)
{
	enum rdma_cm_event_type type = next_event(talk);

	/* As with the kernel, a listener that dies before it has our last word rejects us. */
	if (type == RDMA_CM_EVENT_REJECTED)
		talk->failures++;
	else
		assert_string_equal(rdma_event_str(type), "RDMA_CM_EVENT_DISCONNECTED");
	talk->has_ended = true;
	rdma_disconnect(talk->id);
}

static void reap_all(struct conversation *talk)
{
	struct ibv_cq *cq = talk->id->qp->send_cq;
	struct ibv_wc wc;
	void *context;

	for (;;) {
		struct pollfd ready[] = { { cq->channel->fd, POLLIN, 0 },
					  { talk->has_ended ? -1 : talk->events->fd, POLLIN, 0 } };

		assert_int_equal(ibv_req_notify_cq(cq, 0), 0);
		while (ibv_poll_cq(cq, 1, &wc) == 1)
			check_completion(talk, &wc);
		if (!talk->owed)
			return;
		if (poll(ready, ARRAY_SIZE(ready), PATIENCE_MS) < 1)
			fail_msg("%u completions never came", talk->owed);
		if (ready[0].revents && ibv_get_cq_event(cq->channel, &cq, &context) == 0)
			ibv_ack_cq_events(cq, 1);
		if (ready[1].revents)
			await_end(talk);
	}
}

enum outcome {
	UNCONNECTED,
	BROKEN,
	WHOLE,
	OUTCOME_COUNT
};

static enum outcome converse(struct conversation *talk, bool is_connected, bool hangs_up)
{
	struct ibv_cq *cq = talk->id->qp->send_cq;
	struct ibv_comp_channel *channel = cq->channel;

	is_connected = is_connected && next_event(talk) == RDMA_CM_EVENT_ESTABLISHED;
	if (is_connected) {
		for (unsigned step = 0; step < STEPS; step++)
			post_step(talk, step);
		reap_all(talk);
		if (hangs_up)
			rdma_disconnect(talk->id);
		if (!talk->has_ended)
			await_end(talk);
	}
	take_step();
	rdma_destroy_qp(talk->id);
	assert_int_equal(ibv_dereg_mr(talk->mr) | ibv_destroy_cq(cq) |
				 ibv_destroy_comp_channel(channel) | rdma_destroy_id(talk->id),
			 0);
	rdma_destroy_event_channel(talk->events);
	return !is_connected ? UNCONNECTED : talk->failures ? BROKEN : WHOLE;
}

static struct sockaddr_in loopback(void)
{
	return (struct sockaddr_in){ .sin_family = AF_INET,
				     .sin_port = htobe16(PORT),
				     .sin_addr.s_addr = htobe32(INADDR_LOOPBACK) };
}

static enum outcome call(void)
{
	struct conversation talk = { .events = rdma_create_event_channel() };
	struct sockaddr_in address = loopback();

	assert_int_equal(rdma_create_id(talk.events, &talk.id, NULL, RDMA_PS_TCP), 0);
	assert_int_equal(rdma_resolve_addr(talk.id, NULL, (void *)&address, PATIENCE_MS), 0);
	assert_int_equal(next_event(&talk), RDMA_CM_EVENT_ADDR_RESOLVED);
	assert_int_equal(rdma_resolve_route(talk.id, PATIENCE_MS), 0);
	assert_int_equal(next_event(&talk), RDMA_CM_EVENT_ROUTE_RESOLVED);

	struct rdma_conn_param parameters = prepare(&talk);

	assert_int_equal(rdma_connect(talk.id, &parameters), 0);
	return converse(&talk, true, true);
}

static struct rdma_cm_id *start_listening(void)
{
	struct sockaddr_in address = loopback();
	struct rdma_cm_id *id;

	assert_int_equal(rdma_create_id(rdma_create_event_channel(), &id, NULL, RDMA_PS_TCP), 0);
	assert_int_equal(rdma_bind_addr(id, (void *)&address), 0);
	assert_int_equal(rdma_listen(id, 0), 0);
	return id;
}

static void stop_listening(struct rdma_cm_id *listener)
{
	struct rdma_event_channel *events = listener->channel;

	assert_int_equal(rdma_destroy_id(listener), 0);
	rdma_destroy_event_channel(events);
}

/* Returns false if the other process has died or spoken instead. */
static bool await_call(struct rdma_cm_id *listener, struct process other)
{
	struct pollfd ready[] = { { listener->channel->fd, POLLIN, 0 },
				  { other.socket, POLLIN, 0 } };

	assert_true(poll(ready, ARRAY_SIZE(ready), PATIENCE_MS) > 0);
	return !ready[1].revents;
}

static enum outcome answer(struct rdma_cm_id *listener)
{
	struct conversation talk = { .events = listener->channel };

	assert_int_equal(next_event(&talk), RDMA_CM_EVENT_CONNECT_REQUEST);
	talk.events = rdma_create_event_channel();
	assert_int_equal(rdma_migrate_id(talk.id, talk.events), 0);

	struct rdma_conn_param parameters = prepare(&talk);

	return converse(&talk, rdma_accept(talk.id, &parameters) == 0, false);
}

/* From 0 to about two conversations' time. */
static uint64_t random_moment(uint64_t *random)
{
	return 1 + random_below(random, 16 * MILLISECOND >> random_below(random, 3));
}

static void call_until_killed(UNUSED struct process parent, void *fate)
{
	doom = *(struct doom *)fate;
	take_step();
	for (;;)
		assert_int_equal(call(), WHOLE);
}

static void answer_until_killed(struct process parent, void *fate)
{
	struct rdma_cm_id *listener = start_listening();

	meet(parent);
	doom = *(struct doom *)fate;
	for (;;)
		assert_int_equal(answer(listener), WHOLE);
}

/* The outcomes are counted in `seen`. Only the death may spoil a conversation. */
static void outlive_one_peer(bool peer_calls, struct doom fate, unsigned seen[OUTCOME_COUNT])
{
	struct rdma_cm_id *listener = peer_calls ? start_listening() : NULL;
	struct process peer =
		child_start(peer_calls ? call_until_killed : answer_until_killed, &fate);
	enum outcome outcome = WHOLE;
	siginfo_t death;

	if (!peer_calls)
		meet(peer);
	while (outcome == WHOLE && (!peer_calls || await_call(listener, peer)))
		seen[outcome = peer_calls ? answer(listener) : call()]++;
	assert_true(is_readable(peer.socket, PATIENCE_MS));
	assert_int_equal(waitid(P_PID, peer.pid, &death, WEXITED | WNOWAIT), 0);
	assert_int_equal(death.si_status, SIGKILL);
	child_kill(peer);
	if (listener)
		stop_listening(listener);
}

TEST(a_killed_peer_costs_only_its_own_connections_and_leaves_nothing)
{
	unsigned seen[OUTCOME_COUNT] = { 0 }, kills = 0;
	uint64_t random = test_seed();
	struct side *a = SIDE(), *b = SIDE();

	connect_sides(a, b);
	write_and_read_back(a);
	stop_listening(start_listening());

	pid_t service;

	reach_service(&service);

	/* The direct path between our own two sides may yet open /proc/PID/mem. */
	unsigned ours = count_descriptors(getpid()) + 1, its = count_descriptors(service);

	for (; kills < quick_or_long(100, 1000); kills++) {
		/* Up to about a conversation and a half. */
		struct doom fate = { .steps = 1 + random_below(&random, 16) };

		fate.delay = 1 + random_below(&random, MILLISECOND >> kills % 5);
		outlive_one_peer(kills % 2, fate, seen);
		write_and_read_back(a);
	}
	print_message("%u kills: %u conversations were whole, %u broken and %u never began\n",
		      kills, seen[WHOLE], seen[BROKEN], seen[UNCONNECTED]);
	assert_true(seen[WHOLE] && seen[BROKEN] && seen[UNCONNECTED]);
	await_that(count_descriptors(getpid()) <= ours);
	await_that(count_descriptors(service) <= its);
}

static void answer_until_told(struct process parent, UNUSED void *argument)
{
	struct rdma_cm_id *listener = start_listening();

	meet(parent);
	while (await_call(listener, parent))
		assert_int_equal(answer(listener), WHOLE);
	meet(parent);
}

static void kill_service_soon(struct process parent, void *delay)
{
	struct timespec pause = clock_to_timespec(*(uint64_t *)delay);
	pid_t service;

	close(reach_service(&service));
	meet(parent);
	nanosleep(&pause, NULL);
	assert_int_equal(kill(service, SIGKILL), 0);
}

TEST(a_killed_service_costs_no_connection_old_or_new)
{
	struct process peer = child_start(answer_until_told, NULL);
	uint64_t random = test_seed();

	meet(peer);
	assert_int_equal(call(), WHOLE);

	unsigned descriptors = count_descriptors(getpid());

	for (unsigned kills = quick_or_long(100, 1000); kills; kills--) {
		uint64_t delay = random_moment(&random);
		struct process killer = child_start(kill_service_soon, &delay);

		meet(killer);
		while (!is_readable(killer.socket, 0))
			assert_int_equal(call(), WHOLE);
		child_finish(killer);
		assert_int_equal(call(), WHOLE);
	}
	await_that(count_descriptors(getpid()) <= descriptors);
	meet(peer);
	child_finish(peer);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		DEVICE_TEST(a_killed_peer_costs_only_its_own_connections_and_leaves_nothing),
		DEVICE_TEST(a_killed_service_costs_no_connection_old_or_new),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
