/* Two connection managers on a virtual clock, joined by a link that loses, repeats and reorders. */
#include <stdlib.h>
#include <string.h>

#include "service/cm_machine.h"
#include "support/unit.h"
#include "util/random.h"

enum {
	TIMEOUT = 20,
	MAX_FLIGHTS = 4096,
	MAX_OWNERS = 256
};

/* What a program has been told about one connection. */
struct owner {
	struct cm_connection *connection;
	unsigned heard[CM_SIDR_REP + 1], timeouts, timewait_exits;
	uint16_t reason;
};

struct host {
	struct cm_machine machine;
	struct cm_peer as_peer;
	struct owner owners[MAX_OWNERS];
	unsigned count, sent[CM_SIDR_REP + 1];
	bool is_listening;
};

static struct world {
	struct host hosts[2];
	struct flight {
		uint64_t arrives_at;
		struct host *from;
		uint8_t mad[CM_MAD_BYTES];
	} flights[MAX_FLIGHTS];
	unsigned flight_count;
	uint64_t now, seed;
	double loss, repetition;
} world;

static struct host *const client = &world.hosts[0], *const server = &world.hosts[1];

static struct host *other_than(const struct host *host)
{
	return host == client ? server : client;
}

static void send_message(struct cm_machine *machine, UNUSED const struct cm_peer *peer,
			 const struct cm_message *message)
{
	struct host *host = container_of(machine, struct host, machine);

	host->sent[message->kind]++;
	if (random_chance(&world.seed, world.loss))
		return;
	do {
		assert_true(world.flight_count < MAX_FLIGHTS);

		struct flight *flight = &world.flights[world.flight_count++];

		flight->arrives_at = world.now + random_below(&world.seed, MILLISECOND);
		flight->from = host;
		cm_encode(flight->mad, message);
	} while (random_chance(&world.seed, world.repetition));
}

static enum cm_verdict admit(struct cm_machine *machine, struct cm_connection *connection,
			     UNUSED const struct cm_message *request)
{
	struct host *host = container_of(machine, struct host, machine);

	if (!host->is_listening)
		return CM_NO_LISTENER;
	if (host->count == MAX_OWNERS)
		return CM_BUSY;
	connection->owner = &host->owners[host->count];
	host->owners[host->count].connection = connection;
	connection->local_id = ++host->count;
	return CM_ADMITTED;
}

static void report(UNUSED struct cm_machine *machine, struct cm_connection *connection,
		   enum cm_cause cause, const struct cm_message *message)
{
	struct owner *owner = connection->owner;

	assert_ptr_equal(owner->connection, connection);
	owner->timeouts += cause == CM_CAUSE_TIMEOUT;
	owner->timewait_exits += cause == CM_CAUSE_TIMEWAIT_EXIT;
	if (cause != CM_CAUSE_MESSAGE)
		return;
	/* However often it was sent. */
	assert_int_equal(++owner->heard[message->kind], 1);
	owner->reason = message->reason;
}

/* Delivers or expires the next thing that is due by `limit`. Returns false if there is none. */
static bool step(uint64_t limit)
{
	uint64_t next =
		min_u64(timers_next(&client->machine.timers), timers_next(&server->machine.timers));
	struct flight *first = NULL;
	struct cm_message message;

	for (unsigned i = 0; i < world.flight_count; i++)
		if (world.flights[i].arrives_at < next)
			next = (first = &world.flights[i])->arrives_at;
	if (next == NEVER || next > limit)
		return false;
	world.now = next;
	if (!first) {
		cm_expire(&client->machine, next);
		cm_expire(&server->machine, next);
		return true;
	}

	struct flight flight = *first;

	*first = world.flights[--world.flight_count];
	assert_true(cm_decode(&message, flight.mad));
	cm_receive(&other_than(flight.from)->machine, &flight.from->as_peer, &message, next);
	return true;
}

static void run_for(uint64_t time)
{
	uint64_t limit = world.now + time;

	while (step(limit))
		continue;
	world.now = limit;
}

static void run_until(const unsigned *count)
{
	while (!*count)
		assert_true(step(NEVER));
}

static void begin(uint64_t seed, double loss, double repetition)
{
	static const struct cm_ops ops = { send_message, admit, report };

	memset(world.hosts, 0, sizeof(world.hosts));
	world.flight_count = 0;
	world.now = 0;
	world.seed = seed;
	world.loss = loss;
	world.repetition = repetition;
	for (int i = 0; i < 2; i++) {
		world.hosts[i].machine.ops = &ops;
		world.hosts[i].as_peer =
			(struct cm_peer){ .route.dgid.raw = { i + 1 }, .timeout = TIMEOUT };
	}
	server->is_listening = true;
}

static void release(struct host *host, struct owner *owner)
{
	if (owner->connection)
		cm_release(&host->machine, owner->connection, world.now);
	owner->connection = NULL;
}

/* Once every owner has let go, both machines must come to rest holding nothing. */
static void finish(void)
{
	for (struct host *host = client; host <= server; host++) {
		host->is_listening = false;
		for (unsigned i = 0; i < host->count; i++)
			release(host, &host->owners[i]);
	}
	while (step(NEVER))
		continue;
	for (struct host *host = client; host <= server; host++) {
		assert_int_equal(host->machine.by_local_id.count + host->machine.by_remote_id.count,
				 0);
		table_clear(&host->machine.by_local_id);
		table_clear(&host->machine.by_remote_id);
	}
}

static bool say(struct host *host, struct owner *owner, enum cm_kind kind)
{
	struct cm_message message = { .kind = kind,
				      .mtu = IBV_MTU_1024,
				      .reason = kind == CM_REJ ? CM_REJ_CONSUMER : 0,
				      .ack_timeout = 17,
				      .local_timeout = TIMEOUT,
				      .remote_timeout = TIMEOUT,
				      .max_retries = CM_MAX_RETRIES };

	return cm_send(&host->machine, owner->connection, &message, world.now);
}

static struct owner *ask(struct host *host, enum cm_kind kind)
{
	struct owner *owner = &host->owners[host->count++];

	owner->connection =
		cm_create(&host->machine, host->count, owner, &other_than(host)->as_peer);
	assert_true(say(host, owner, kind));
	return owner;
}

static struct owner *const passive = &world.hosts[1].owners[0];

static struct owner *establish(void)
{
	struct owner *active = ask(client, CM_REQ);

	run_until(&passive->heard[CM_REQ]);
	assert_true(say(server, passive, CM_REP));
	run_until(&active->heard[CM_REP]);
	assert_true(say(client, active, CM_RTU));
	run_until(&passive->heard[CM_RTU]);
	return active;
}

TEST(a_connection_is_made_and_ended_once_through_loss_and_repetition)
{
	for (uint64_t seed = 0; seed < 2000; seed++) {
		begin(seed, 0.2, 0.3);

		struct owner *active = establish();

		assert_true(say(client, active, CM_DREQ));
		run_until(&passive->heard[CM_DREQ]);
		assert_true(say(server, passive, CM_DREQ));
		run_until(&active->heard[CM_DREP]);
		run_until(&active->timewait_exits);
		assert_int_equal(server->count, 1);
		assert_int_equal(active->timeouts + passive->timeouts, 0);
		finish();
	}
}

TEST(disconnections_that_cross_end_both_sides)
{
	begin(1, 0, 0);

	struct owner *active = establish();

	assert_true(say(client, active, CM_DREQ) && say(server, passive, CM_DREQ));
	run_for(SECOND);
	assert_int_equal(active->timewait_exits + passive->timewait_exits, 2);
	finish();
}

TEST(silence_is_asked_sixteen_times_for_as_long_as_the_kernel_waits)
{
	static const enum cm_kind kinds[] = { CM_REQ, CM_SIDR_REQ };

	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		begin(1, 1, 0);
		run_until(&ask(client, kinds[i])->timeouts);
		assert_int_equal(client->sent[kinds[i]], 16);
		assert_int_equal(world.now / SECOND, 68);
		finish();
	}
}

TEST(a_slow_listener_is_given_more_time_but_not_for_ever)
{
	begin(1, 0, 0);

	struct owner *active = ask(client, CM_REQ);

	run_for(600 * SECOND);
	assert_true(server->sent[CM_MRA]);
	assert_int_equal(active->timeouts, 0);
	run_for(600 * SECOND);
	assert_int_equal(active->timeouts, 1);
	finish();
}

TEST(a_request_that_is_withdrawn_is_rejected_at_the_listener)
{
	begin(1, 0, 0);

	struct owner *active = ask(client, CM_REQ);

	run_until(&passive->heard[CM_REQ]);
	release(client, active);
	run_until(&passive->heard[CM_REJ]);
	assert_int_equal(passive->reason, CM_REJ_TIMEOUT);
	assert_false(say(server, passive, CM_REP));
	finish();
}

TEST(a_third_host_cannot_end_a_connection)
{
	struct cm_message dreq = { .kind = CM_DREQ, .local_id = 1, .remote_id = 1 };

	begin(1, 0, 0);
	establish();
	world.loss = 1;
	cm_receive(&server->machine, &(struct cm_peer){ .route.dgid.raw = { 9 } }, &dreq,
		   world.now);
	assert_int_equal(passive->connection->state, CM_ESTABLISHED);
	cm_receive(&server->machine, &client->as_peer, &dreq, world.now);
	assert_int_equal(passive->connection->state, CM_DREQ_RECEIVED);
	finish();
}

static void act_at_random(struct host *host)
{
	enum cm_kind kind = CM_REQ + random_below(&world.seed, CM_SIDR_REP - CM_REQ + 1);
	struct owner *owner = &host->owners[random_below(&world.seed, host->count + 1)];
	uint64_t choice = random_below(&world.seed, 10);
	struct cm_message noise;
	uint8_t mad[CM_MAD_BYTES];

	if (choice == 0) {
		ask(host, kind & 1 ? CM_SIDR_REQ : CM_REQ);
	} else if (choice == 1) {
		cm_encode(mad, &(struct cm_message){ .kind = kind });
		for (size_t at = 24; at < sizeof(mad); at++)
			mad[at] = (uint8_t)random_next(&world.seed);
		assert_true(cm_decode(&noise, mad));
		noise.local_id %= 8;
		noise.remote_id %= 8;
		cm_receive(&host->machine, &other_than(host)->as_peer, &noise, world.now);
	} else if (owner->connection && choice == 2) {
		release(host, owner);
	} else if (owner->connection) {
		say(host, owner, kind);
	}
}

TEST(any_calls_and_any_messages_leave_nothing_behind)
{
	for (uint64_t seed = 0; seed < 1000; seed++) {
		begin(seed, 0.1, 0.1);
		client->is_listening = true;
		for (int i = 0; i < 150 && client->count + server->count < MAX_OWNERS - 1; i++) {
			act_at_random(&world.hosts[random_below(&world.seed, 2)]);
			run_for(random_chance(&world.seed, 0.95) ? MILLISECOND : 5 * SECOND);
		}
		finish();
	}
}

/* Offsets from the tables of the specification's chapter 12, after the 24 bytes of the MAD header.
 */
TEST(a_request_has_its_fields_where_the_specification_puts_them)
{
	struct cm_message decoded, request = { .kind = CM_REQ,
					       .local_id = 0x01020304,
					       .qp = 0xabcdef,
					       .responder_resources = 7,
					       .remote_timeout = 20,
					       .transport = CM_TRANSPORT_UC,
					       .flow_control = 1,
					       .route = { .flow_label = 0x12345 },
					       .rate = 0x16 };
	struct cm_ip_header ip = { .version = 4,
				   .source_port = 0x1234,
				   .source.raw = { [10] = 0xff, 0xff, 10, 0, 0, 1 } };
	uint8_t mad[CM_MAD_BYTES];

	cm_ip_encode(request.private_data, &ip);
	cm_encode(mad, &request);
	assert_memory_equal(mad, "\x01\x07\x02\x03", 4);
	assert_memory_equal(mad + 16, "\x00\x10", 2);
	assert_memory_equal(mad + 24, "\x01\x02\x03\x04", 4);
	assert_memory_equal(mad + 24 + 32, "\xab\xcd\xef\x07", 4);
	assert_int_equal(mad[24 + 43], 20 << 3 | 1 << 1 | 1);
	assert_memory_equal(mad + 24 + 88, "\x12\x34\x50\x16", 4);
	assert_memory_equal(mad + 24 + 140, "\x00\x40\x12\x34\0\0\0\0\0\0\0\0\0\0\0\0\x0a\0\0\x01",
			    20);
	assert_true(cm_decode(&decoded, mad));
	assert_int_equal(decoded.route.flow_label, 0x12345);
	assert_int_equal(decoded.transport, CM_TRANSPORT_UC);
	mad[2] = 1;
	assert_false(cm_decode(&decoded, mad));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_connection_is_made_and_ended_once_through_loss_and_repetition),
		cmocka_unit_test(disconnections_that_cross_end_both_sides),
		cmocka_unit_test(silence_is_asked_sixteen_times_for_as_long_as_the_kernel_waits),
		cmocka_unit_test(a_slow_listener_is_given_more_time_but_not_for_ever),
		cmocka_unit_test(a_request_that_is_withdrawn_is_rejected_at_the_listener),
		cmocka_unit_test(a_third_host_cannot_end_a_connection),
		cmocka_unit_test(any_calls_and_any_messages_leave_nothing_behind),
		cmocka_unit_test(a_request_has_its_fields_where_the_specification_puts_them),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
