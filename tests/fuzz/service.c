/*
 * The service, on a virtual clock: any request from any of a few clients, and any MAD from the
 * network. Once they have all gone it must fall idle, holding no memory or descriptor of theirs.
 * This file takes the place of service/loop.c.
 */
#include <infiniband/umad_sa.h>
#include <rdma/rdma_cma.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "control/host.h"
#include "control/multicast.h"
#include "control/network.h"
#include "control/status.h"
#include "control/subnet.h"
#include "control/xrc.h"
#include "fuzz/fuzz.h"
#include "service/core.h"
#include "service/mad.h"
#include "util/board.h"
#include "util/local.h"
#include "util/settings.h"

/* A step's subject is a client. */
enum action {
	REQUEST, /* a prefix, and the body */
	RAW,     /* a whole datagram */
	MAD,
	WAIT,
	HANG_UP,
	ACTION_COUNT,
};

enum gift {
	GIFT_NONE,
	GIFT_BOARD,
	GIFT_SUBNET,
	GIFT_BODY, /* memory that holds the request's body */
	GIFT_COUNT,
};

struct prefix {
	uint16_t type;
	uint8_t gift;
	uint8_t names_latest; /* the body starts with the endpoint that the client last heard of */
	uint32_t unused;
};

enum {
	CLIENTS = 3,
	PORT = 7471,
	MAX_TURNS = 100000,
};

static struct caller {
	int socket;
	uint32_t latest;
} callers[CLIENTS];

int service_epoll = -1;
static struct timers alarms;
static uint64_t now = SECOND;
static int gifts[GIFT_BODY] = { -1 };
static unsigned accepted;
static size_t holds;

int virtual_clock(clockid_t clock, struct timespec *time) __asm__("__wrap_clock_gettime");

int virtual_clock(UNUSED clockid_t clock, struct timespec *time)
{
	*time = clock_to_timespec(now);
	return 0;
}

void alarm_set(struct alarm *alarm, uint64_t deadline)
{
	if (deadline == NEVER)
		timer_stop(&alarms, &alarm->timer);
	else
		timer_start(&alarms, &alarm->timer, deadline);
}

void loop_hold(void)
{
	holds++;
}

void loop_release(void)
{
	require(holds--);
}

void loop_release_visitor(void)
{
	loop_release();
}

static void hear(struct caller *caller)
{
	struct control_message message;

	while (caller->socket >= 0 && !control_read(caller->socket, &message)) {
		const struct control_header *header = &message.header;

		accepted += !header->error;
		if (header->type == CM_EVENT && !header->sequence)
			caller->latest = ((struct cm_notice *)message.body)->endpoint;
		if (header->type == CM_BIND && !header->error)
			caller->latest = ((struct cm_binding *)message.body)->endpoint;
		close_descriptor(&message.descriptor);
	}
}

static bool ring_alarm(void)
{
	struct timer *timer = timers_pop(&alarms, now);
	struct alarm *alarm = timer ? container_of(timer, struct alarm, timer) : NULL;

	if (alarm)
		alarm->ring(alarm);
	return alarm;
}

static void settle(void)
{
	for (int turns = 0; ring_alarm() || watch_dispatch(service_epoll); turns++)
		require(turns < MAX_TURNS);
	for (int i = 0; i < CLIENTS; i++)
		hear(&callers[i]);
}

static bool await_alarm(void)
{
	if (timers_next(&alarms) == NEVER)
		return false;
	now = max_u64(now, timers_next(&alarms));
	return true;
}

static int socket_of(struct caller *caller)
{
	int pair[2];

	if (caller->socket < 0) {
		require(!socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, pair));
		client_create(pair[1], (pid_t)(caller - callers));
		*caller = (struct caller){ .socket = pair[0] };
	}
	return caller->socket;
}

static void send_request(struct caller *caller, struct step step)
{
	char body[CONTROL_MAX_BODY];
	struct prefix prefix;

	step_take(&step, &prefix, sizeof(prefix));

	struct control_header header = { .type = prefix.type,
					 .length = min_u64(step.length, sizeof(body)),
					 .sequence = 1 };
	enum gift gift = prefix.gift % GIFT_COUNT;
	int copy = gift == GIFT_BODY ? local_memory_copy("fuzz", step.bytes, step.length) : -1;

	step_take(&step, body, header.length);
	if (prefix.names_latest)
		memcpy(body, &caller->latest, sizeof(caller->latest));
	control_write(socket_of(caller), &header, body, gift == GIFT_BODY ? copy : gifts[gift]);
	close_descriptor(&copy);
}

static union ibv_gid host(uint8_t number)
{
	return (union ibv_gid){ .raw = { [10] = 0xff, 0xff, 127, 0, 0, number } };
}

static void take_mad(struct step step)
{
	struct cm_message message;
	uint8_t mad[CM_MAD_BYTES];

	step_take(&step, mad, sizeof(mad));
	if (cm_decode(&message, mad) && !message.remote_id) {
		message.remote_id = callers[step.subject % CLIENTS].latest;
		cm_encode(mad, &message);
	}
	mad_receive_from_network(&(struct route){ host(2), host(1), .is_global = true }, mad);
}

static void run_step(struct step step)
{
	struct caller *caller = &callers[step.subject % CLIENTS];

	step.action %= ACTION_COUNT;
	if (step.action == REQUEST)
		send_request(caller, step);
	else if (step.action == RAW)
		local_send(socket_of(caller), step.bytes, step.length, NULL, 0);
	else if (step.action == MAD)
		take_mad(step);
	else if (step.action == WAIT)
		await_alarm();
	else
		close_descriptor(&caller->socket);
	settle();
}

static void start_service(void)
{
	char problem[SUBNET_PROBLEM_SIZE];
	struct subnet *subnet = subnet_load("torus:4", problem);

	gifts[GIFT_SUBNET] = subnet_share(subnet);
	free(subnet);
	require(local_memory_create("fuzz", sizeof(struct board), false, &gifts[GIFT_BOARD]));
	service_epoll = epoll_create1(0);
	for (int i = 0; i < CLIENTS; i++)
		callers[i].socket = -1;
	for (int family = 0; family < FAMILY_COUNT; family++)
		if (service_families[family] && service_families[family]->start)
			service_families[family]->start();
	recovery_start();
}

unsigned fuzz_run(const uint8_t *bytes, size_t length)
{
	if (service_epoll < 0)
		start_service();
	accepted = 0;
	steps_run(bytes, length, run_step);
	for (int i = 0; i < CLIENTS; i++)
		close_descriptor(&callers[i].socket);
	settle();
	for (int turns = 0; await_alarm(); turns++) {
		require(turns < MAX_TURNS);
		settle();
	}
	require(!holds);

	/* Nothing else keeps this many open, so a leak shows within a few inputs. */
	int lowest = dup(service_epoll);

	require(lowest < 32);
	close(lowest);
	return accepted;
}

static void seed_request(uint8_t client, struct prefix prefix, const void *body, size_t length)
{
	uint8_t bytes[sizeof(prefix) + 1024];

	require(length <= sizeof(bytes) - sizeof(prefix));
	memcpy(bytes, &prefix, sizeof(prefix));
	memcpy(bytes + sizeof(prefix), body, length);
	seed_step(REQUEST, client, bytes, sizeof(prefix) + length);
}

#define GIVE(client, kind, what, ...)                                                              \
	seed_request(client, (struct prefix){ .type = (kind), .gift = (what) }, &(__VA_ARGS__),    \
		     sizeof(__VA_ARGS__))
#define ASK(client, kind, ...) GIVE(client, kind, GIFT_NONE, __VA_ARGS__)
#define ABOUT_LATEST(client, kind, ...)                                                            \
	seed_request(client, (struct prefix){ .type = (kind), .names_latest = true },              \
		     &(__VA_ARGS__), sizeof(__VA_ARGS__))

static void seed_greeting(uint8_t client, enum device_kind device)
{
	struct control_greeting greeting = control_greeting();

	greeting.pid = 1;
	greeting.device = device;
	GIVE(client, SESSION_GREET, GIFT_BOARD, greeting);
	ASK(client, SESSION_READY, (char){ 0 });
}

static struct cm_command command_for(enum cm_kind kind, enum rdma_port_space space)
{
	struct cm_command command = {
		.peer = { { host(1), host(1) }, .is_local = true, .timeout = 14 }
	};
	struct cm_message message = { .kind = kind,
				      .service_id = (uint64_t)space << 16 | PORT,
				      .local_id = 1,
				      .route = { host(2), host(1) },
				      .mtu = IBV_MTU_1024,
				      .max_retries = 2 };

	cm_ip_encode(message.private_data, &(struct cm_ip_header){ host(2), host(1), 1, 4 });
	cm_encode(command.mad, &message);
	return command;
}

static void seed_binding(uint8_t client, enum rdma_port_space space, uint16_t port)
{
	seed_greeting(client, DEVICE_ROCE);
	ASK(client, CM_BIND,
	    (struct cm_bind){ { .space = space,
				.port = port,
				.family = AF_INET,
				.is_datagram = space == RDMA_PS_UDP,
				.hears_network = true },
			      1 });
	if (port)
		ABOUT_LATEST(client, CM_LISTEN, (struct cm_listen){ 0 });
}

/* Client 0 listens, and makes the second of every two moves. */
static void seed_exchange(enum rdma_port_space space, const enum cm_kind *kinds, bool is_remote,
			  unsigned expected)
{
	seed_binding(0, space, PORT);
	seed_binding(1, space, 0);
	for (size_t move = 0; kinds[move]; move++) {
		struct cm_command command = command_for(kinds[move], space);

		if (is_remote && move % 2 == 0)
			SEED_STEP(MAD, 0, command.mad);
		else
			ABOUT_LATEST(move % 2 == 0, CM_SEND, command);
	}
	ASK(0, STATUS_DESCRIBE, (char){ 0 });
	seed_step(WAIT, 0, NULL, 0);
	seed_step(HANG_UP, 1, NULL, 0);
	ABOUT_LATEST(0, CM_ESTABLISH, (uint32_t){ 0 });
	ABOUT_LATEST(0, CM_DESTROY, (uint32_t){ 0 });
	seed_end(expected);
}

static void seed_restatements(void)
{
	seed_greeting(0, DEVICE_ROCE);
	for (int state = 0; state < CM_STATE_COUNT; state++) {
		struct cm_command request = command_for(CM_REQ, RDMA_PS_TCP);
		struct cm_statement statement = { .binding = { .endpoint = 1 + state,
							       .port = state % 2 * state },
						  .peer = request.peer,
						  .state = state };

		memcpy(statement.request, request.mad, CM_MAD_BYTES);
		memcpy(statement.reply, command_for(CM_REP, RDMA_PS_TCP).mad, CM_MAD_BYTES);
		ASK(0, CM_RESTATE, statement);
	}
	ASK(0, CM_LIST, (struct cm_list){ 0 });
	ASK(0, CM_LOCATE, (struct cm_binding){ .address = host(1) });
	seed_end(17);
}

static void seed_subnet(void)
{
	seed_greeting(0, DEVICE_IB);
	GIVE(0, SUBNET_ATTACH, GIFT_SUBNET, (struct subnet_place){ .lid = 2 });
	ASK(0, SUBNET_LOOK_UP, (struct subnet_look_up){ .query = { .slid = 1, .dlid = 3 } });
	ASK(0, SUBNET_MAD, (struct umad_sa_packet){ 0 });
	for (int type = SUBNET_CACHE; type < SUBNET_MAD; type++)
		GIVE(0, type, GIFT_SUBNET, (struct subnet_look_up){ 0 });
	GIVE(0, SUBNET_SET, GIFT_BODY,
	     (struct subnet){ .kind = SUBNET_TORUS, .torus = { { 3, 1, 1 } }, .node_count = 3 });
	ASK(0, SUBNET_LOOK_UP, (struct subnet_look_up){ .query = { .slid = 1, .dlid = 3 } });
	seed_greeting(1, DEVICE_IB);
	GIVE(1, SUBNET_RESTATE, GIFT_SUBNET, (struct subnet_place){ .lid = 2, .generation = 9 });
	seed_end(18);
}

static void seed_other_families(void)
{
	seed_greeting(0, DEVICE_ROCE);
	for (int type = MULTICAST_ATTACH; type <= MULTICAST_SUBSCRIBE; type++)
		ASK(0, type, (struct multicast_member){ .group.raw = { 0xff }, .qp = 2 });
	ASK(0, MULTICAST_ATTACH, (struct multicast_member){ .group.raw = { 0xff }, .qp = 3 });
	ASK(0, XRC_HOLD, (struct xrc_file){ .may_create = true });
	ASK(0, XRC_RELEASE, (struct xrc_file){ 0 });
	ASK(0, STATUS_NEXT_PROCESS, (struct status_process){ 0 });
	ASK(0, STATUS_COUNTERS, (char){ 0 });
	ASK(0, HOST_FIND_HOP, (struct hop_request){ host(1), host(1), .is_local = true });
	/* A shift that is too wide once became the terms of all. */
	ASK(0, NETWORK_JOIN, (struct network_join){ "lo", 1, 99 });
	ASK(0, NETWORK_STEER, (uint32_t){ 1 });
	ASK(0, NETWORK_JOIN, (struct network_join){ "lo", 1, 12 });
	ASK(0, NETWORK_STEER, (uint32_t){ 1 });
	SEED_STEP(RAW, 0, (struct control_header){ .type = STATUS_COUNTERS, .sequence = 1 });
	seed_end(14);
}

void fuzz_seeds(void)
{
	static const enum cm_kind whole[] = { CM_REQ, CM_REP, CM_RTU, CM_DREQ, CM_DREP, 0 },
				  refused[] = { CM_REQ, CM_REJ, 0 },
				  withdrawn[] = { CM_REQ, CM_MRA, CM_REJ, 0 },
				  resolved[] = { CM_SIDR_REQ, CM_SIDR_REP, 0 };

	for (int is_remote = 0; is_remote < 2; is_remote++) {
		seed_exchange(RDMA_PS_TCP, whole, is_remote, is_remote ? 16 : 22);
		seed_exchange(RDMA_PS_TCP, refused, is_remote, 12);
		seed_exchange(RDMA_PS_TCP, withdrawn, is_remote, 13);
		seed_exchange(RDMA_PS_UDP, resolved, is_remote, 12);
	}
	seed_restatements();
	seed_subnet();
	seed_other_families();
}
