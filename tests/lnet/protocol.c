/* The protocol's core on the simulated fabric: credits, handshakes, timeouts and bad peers. */
#include <errno.h>

#include "lnet/simulation.h"
#include "util/clock.h"

enum {
	SMALL = 100,
	LARGE = 10000
};

static int start_afresh(UNUSED void **state)
{
	world_reset(1);
	return 0;
}

/* Submits a transfer of `length` bytes, for which the target has a buffer. */
static struct block *submit(struct station *from, struct station *to, bool is_put, uint32_t length)
{
	static uint64_t match_bits;
	struct block *block = block_create(from, length, 2, 1);
	struct lnet_request request = request_for(block, to, ++match_bits);

	if (to->node)
		block_attach(block_create(to, length, 1, 2), match_bits, 0);
	assert_int_equal(is_put ? lnet_put(from->node, &request) : lnet_get(from->node, &request),
			 0);
	return block;
}

static void expect_traffic(struct station *from, struct station *to)
{
	submit(from, to, true, LARGE);
	expect_end(from, LNET_EVENT_ACK, 0);
	expect_end(to, LNET_EVENT_PUT, 0);
}

static void expect_silence(struct station *station, uint64_t duration)
{
	world_run(duration);
	assert_int_equal(station->count, station->taken);
}

TEST(floods_in_both_directions_never_deadlock_or_overrun_a_receive_queue)
{
	static const uint32_t depths[] = { 2, 2, 2, 3, 8, 255 };

	for (uint64_t seed = 0; seed < 60; seed++) {
		world_reset(seed);
		flood_each_other(
			LISTENER(LOW_NID, .queue_depth = depths[seed % ARRAY_SIZE(depths)]),
			LISTENER(HIGH_NID, .queue_depth = 255), 100, seed);
		assert_true(world.now < 2 * SECOND);
	}
}

TEST(one_way_traffic_gets_its_credits_back_in_noops)
{
	struct station *client = CLIENT(LOW_NID), *server = LISTENER(HIGH_NID);
	struct lnet_request request = request_for(block_create(client, SMALL, 1, 1), server, 0);

	block_attach(block_create(server, SMALL, 1, 2), 0, 0);
	request.acknowledge = false;
	for (request.header_data = 0; request.header_data < 400; request.header_data++)
		assert_int_equal(lnet_put(client->node, &request), 0);
	for (uint64_t i = 0; i < 400; i++)
		assert_int_equal(expect_end(server, LNET_EVENT_PUT, 0).header_data, i);
	/* Each returns from half the depth to all of it. */
	assert_in_range(world.messages[MESSAGE_NOOP], 400 / 8 - 1, 400 / 4);
}

static void withhold_answers(struct message *message)
{
	if (message->type == MESSAGE_GET_DONE)
		message->type = MESSAGE_NOOP;
}

TEST(credits_alone_do_not_send_a_request_whose_answer_would_have_no_receive)
{
	struct station *client = CLIENT(LOW_NID), *server = LISTENER(HIGH_NID);

	world.tamper = withhold_answers;
	for (int i = 0; i < 20; i++)
		submit(client, server, false, LARGE);
	expect_silence(client, 100 * MILLISECOND);
	assert_int_equal(world.messages[MESSAGE_GET_REQ], 8);
}

TEST(the_largest_immediate_has_3976_bytes)
{
	struct station *client = CLIENT(LOW_NID), *server = LISTENER(HIGH_NID);

	for (uint32_t extra = 0; extra < 2; extra++) {
		submit(client, server, true, 3976 + extra);
		expect_end(client, LNET_EVENT_ACK, 0);
		submit(client, server, false, 3976 + extra);
		expect_end(client, LNET_EVENT_REPLY, 0);
		assert_int_equal(world.messages[MESSAGE_PUT_REQ], extra);
		assert_int_equal(world.messages[MESSAGE_GET_REQ], extra);
	}
}

TEST(simultaneous_connects_go_to_the_higher_nid)
{
	uint32_t races = 0;

	for (uint64_t seed = 0; seed < 100; seed++) {
		world_reset(seed);
		flood_each_other(LISTENER(LOW_NID), LISTENER(HIGH_NID), 2, seed);
		world_run(10 * MILLISECOND);
		if (world.rejects[REJECT_RACE])
			assert_int_equal(world.channels, 2);
		races += world.rejects[REJECT_RACE];
	}
	assert_true(races > 10);
}

TEST(the_lower_nid_wins_after_twenty_races)
{
	struct station *low = LISTENER(LOW_NID), *high = LISTENER(HIGH_NID);

	world.slow_address = (uint32_t)high->id.nid;
	world.tick = MILLISECOND;
	flood_each_other(low, high, 2, 1);
	assert_int_equal(world.rejects[REJECT_RACE], 20);
}

TEST(a_reject_lowers_the_queue_depth_to_the_acceptors)
{
	expect_traffic(CLIENT(LOW_NID, .queue_depth = 32), LISTENER(HIGH_NID, .queue_depth = 4));
	assert_int_equal(world.rejects[REJECT_QUEUE_DEPTH], 1);
	assert_int_equal(world.agreed.queue_depth, 4);
}

static struct message forged;

static void forge_request(struct message *message)
{
	if (message->type != MESSAGE_CONNREQ)
		return;
	message->limits = forged.limits;
	message->source.nid ^= forged.source.nid;
	message->target.nid ^= forged.target.nid;
	message->target.stamp = forged.target.stamp;
	world.tamper = NULL;
}

TEST(an_unfit_request_is_rejected_with_its_reason)
{
	static const struct {
		struct message request;
		enum reject_reason reason;
		int status;
	} cases[] = {
		{ { .limits = { 8, 258, 4096 } }, REJECT_FRAGMENTS, EPROTO },
		{ { .limits = { 9, 257, 4096 } }, REJECT_QUEUE_DEPTH, EPROTO },
		{ { .limits = { 8, 257, 4097 } }, REJECT_FATAL, EPROTO },
		{ { .limits = { 0, 257, 4096 } }, REJECT_FATAL, EPROTO },
		{ { .limits = { 8, 257, 4096 }, .target.nid = UINT64_C(1) << 32 },
		  REJECT_FATAL,
		  EPROTO },
		{ { .limits = { 8, 257, 4096 }, .source.nid = 2 }, REJECT_FATAL, EPROTO },
		{ { .limits = { 8, 257, 4096 }, .target.stamp = 2 }, REJECT_STALE, 0 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct station *client;

		world_reset(i);
		forged = cases[i].request;
		world.tamper = forge_request;
		client = CLIENT(LOW_NID);
		submit(client, LISTENER(HIGH_NID), true, SMALL);
		expect_end(client, LNET_EVENT_ACK, cases[i].status);
		assert_int_equal(world.rejects[cases[i].reason], 1);
	}
}

TEST(a_peers_smaller_messages_are_respected)
{
	struct station *client = CLIENT(LOW_NID), *server = LISTENER(HIGH_NID);

	forged = (struct message){ .limits = { 8, 257, 512 } };
	world.tamper = forge_request;
	submit(client, server, true, 500);
	expect_end(client, LNET_EVENT_ACK, 0);
	assert_int_equal(world.messages[MESSAGE_PUT_REQ], 1);
}

TEST(a_client_finds_a_server_that_may_not_bind_the_lustre_port)
{
	struct station *server;

	world.least_port = 1024;
	server = LISTENER(HIGH_NID);
	assert_int_equal(lnet_port(server->node), LNET_UNPRIVILEGED_PORT);
	expect_traffic(CLIENT(LOW_NID), server);
	assert_null(lnet_open(&(struct lnet_options){ .listen = true, .port = LNET_PORT }));
	assert_int_equal(errno, EACCES);
}

TEST(with_no_listener_transfers_fail_within_two_seconds)
{
	struct station *client = CLIENT(LOW_NID), *server = LISTENER(HIGH_NID);

	station_close(server);
	submit(client, server, true, SMALL);
	submit(client, server, false, LARGE);
	expect_end(client, LNET_EVENT_ACK, ECONNREFUSED);
	expect_end(client, LNET_EVENT_REPLY, ECONNREFUSED);
	assert_true(world.now < 3 * SECOND);
	expect_silence(client, SECOND);
}

TEST(a_connect_that_gets_no_answer_times_out)
{
	struct station *client = CLIENT(LOW_NID), *server = LISTENER(HIGH_NID);

	world.is_cut = true;
	world.tick = MILLISECOND;
	submit(client, server, true, SMALL);
	expect_silence(client, 49 * SECOND);
	expect_end(client, LNET_EVENT_ACK, ETIMEDOUT);
	assert_true(world.now < 52 * SECOND);
}

TEST(a_connect_is_not_timed_while_it_waits_for_its_own_user_to_poll)
{
	struct station *client = CLIENT(LOW_NID), *server = LISTENER(HIGH_NID);

	submit(client, server, true, SMALL);
	world.now += 60 * SECOND;
	expect_end(client, LNET_EVENT_ACK, 0);
}

/* Each of `count` transfers ends once, and then the connection. Returns how many failed. */
static uint32_t expect_each_to_end_once(struct station *station, uint32_t count, int error)
{
	uint32_t failed = 0;

	for (uint32_t i = 0; i < count; i++) {
		struct lnet_event event = next_event(station);
		struct block *block = event.context;

		assert_true(event.type == LNET_EVENT_ACK || event.type == LNET_EVENT_REPLY);
		assert_true(!event.status || event.status == error);
		assert_non_null(block->buffer);
		assert_int_equal(lnet_buffer_destroy(block->buffer), 0);
		block->buffer = NULL;
		failed += event.status != 0;
	}
	expect_end(station, LNET_EVENT_DISCONNECT, error);
	return failed;
}

static void submit_a_mix(struct station *from, struct station *to, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++)
		submit(from, to, i % 2, i % 4 < 2 ? SMALL : LARGE);
}

TEST(a_peer_that_dies_at_any_moment_fails_each_transfer_once_and_may_return)
{
	for (uint64_t seed = 0; seed < 80; seed++) {
		struct station *client, *server;
		bool is_silent = seed % 2;

		world_reset(seed);
		client = CLIENT(LOW_NID, .queue_depth = 2, .timeout_ms = 50, .keepalive_ms = 20);
		server = LISTENER(HIGH_NID);
		expect_traffic(client, server);
		submit_a_mix(client, server, 40);
		for (uint64_t step = 0; step < seed / 2; step++)
			stations_step();
		if (is_silent)
			world_crash(server);
		else
			station_close(server);
		assert_true(expect_each_to_end_once(client, 40,
						    is_silent ? ETIMEDOUT : ECONNRESET) > 0);
		expect_traffic(client, LISTENER(HIGH_NID));
		expect_silence(client, 10 * MILLISECOND);
	}
}

TEST(a_new_stamp_ends_the_connection_to_a_restarted_peer_at_once)
{
	struct station *survivor = LISTENER(LOW_NID), *peer = LISTENER(HIGH_NID);

	expect_traffic(survivor, peer);
	world_crash(peer);
	submit_a_mix(survivor, peer, 20);
	peer = LISTENER(HIGH_NID);
	submit(peer, survivor, true, LARGE);
	assert_int_equal(expect_each_to_end_once(survivor, 20, ESTALE), 20);
	expect_end(survivor, LNET_EVENT_PUT, 0);
	expect_end(peer, LNET_EVENT_ACK, 0);
	expect_traffic(survivor, peer);
	assert_true(world.now < 2 * SECOND);
}

TEST(a_restarted_peer_that_had_two_connections_is_reported_once)
{
	uint32_t doubled = 0;

	for (uint64_t seed = 0; seed < 100; seed++) {
		struct station *survivor, *peer;

		world_reset(seed);
		survivor = LISTENER(LOW_NID);
		peer = LISTENER(HIGH_NID);
		flood_each_other(survivor, peer, 2, seed);
		world_run(10 * MILLISECOND);
		doubled += world.channels == 4;
		survivor->taken = survivor->count;
		world_crash(peer);
		submit(LISTENER(HIGH_NID), survivor, true, SMALL);
		expect_end(survivor, LNET_EVENT_DISCONNECT, ESTALE);
		expect_end(survivor, LNET_EVENT_PUT, 0);
	}
	assert_true(doubled > 0);
}

TEST(an_idle_connection_is_kept_alive_and_a_dead_one_is_noticed)
{
	struct station *client = CLIENT(LOW_NID), *server = LISTENER(HIGH_NID);

	expect_traffic(client, server);
	world.tick = 10 * MILLISECOND;
	expect_silence(client, 99 * SECOND);
	assert_int_equal(world.messages[MESSAGE_NOOP], 0);
	expect_silence(client, 203 * SECOND);
	assert_int_equal(world.messages[MESSAGE_NOOP], 2 * 3);
	world_crash(server);
	expect_end(client, LNET_EVENT_DISCONNECT, ETIMEDOUT);
}

TEST(keepalives_do_not_use_up_the_receives_of_a_peer_that_is_not_polling)
{
	struct station *client = CLIENT(LOW_NID), *server = LISTENER(HIGH_NID);

	expect_traffic(client, server);
	world.tick = 100 * MILLISECOND;
	client->is_frozen = true;
	expect_silence(server, 3000 * SECOND);
	client->is_frozen = false;
	expect_traffic(client, server);

	client->is_frozen = true;
	expect_silence(server, 1000 * SECOND);
	world_crash(client);
	expect_end(server, LNET_EVENT_DISCONNECT, ETIMEDOUT);
}

TEST(a_peer_that_stops_returning_credits_times_out)
{
	struct station *client = CLIENT(LOW_NID, .queue_depth = 2), *server = LISTENER(HIGH_NID);

	expect_traffic(client, server);
	server->is_frozen = true;
	world.tick = 10 * MILLISECOND;
	for (int i = 0; i < 3; i++)
		submit(client, server, true, SMALL);
	expect_silence(client, 49 * SECOND);
	assert_int_equal(expect_each_to_end_once(client, 3, ETIMEDOUT), 3);
	assert_true(world.now < 52 * SECOND);
}

TEST(a_long_queue_that_keeps_moving_never_times_out)
{
	struct station *a = LISTENER(LOW_NID, .queue_depth = 2, .timeout_ms = 20);

	flood_each_other(a, LISTENER(HIGH_NID, .timeout_ms = 20), 2000, 1);
	assert_true(world.now > SECOND + 60 * MILLISECOND);
}

/* The server's own requests take every other credit, so it falls behind with its ACKs. */
TEST(a_peer_with_a_deep_queue_is_not_blamed_for_the_acks_that_we_owe)
{
	enum {
		COUNT = 200000
	};
	struct station *a = LISTENER(LOW_NID), *b = LISTENER(HIGH_NID);
	struct lnet_request to_b = request_for(block_attach(block_create(a, 1, 1, 1), 0, 0), b, 0);
	struct lnet_request to_a = request_for(block_attach(block_create(b, 1, 1, 1), 0, 0), a, 0);

	expect_traffic(a, b);
	to_a.acknowledge = false;
	for (int i = 0; i < COUNT; i++)
		assert_false(lnet_put(a->node, &to_b) || lnet_put(b->node, &to_a));
	for (int acknowledged = 0; acknowledged < COUNT;) {
		struct lnet_event event = next_event(a);

		assert_int_equal(event.status, 0);
		acknowledged += event.type == LNET_EVENT_ACK;
		if (a->taken == a->count)
			a->taken = a->count = b->taken = b->count = 0;
	}
}

TEST(a_small_request_that_matches_nothing_times_out_alone)
{
	struct station *client = CLIENT(LOW_NID), *server = LISTENER(HIGH_NID);
	struct lnet_request request = request_for(block_create(client, SMALL, 1, 1), server, 0);

	world.tick = 10 * MILLISECOND;
	assert_int_equal(lnet_get(client->node, &request), 0);
	expect_silence(client, 149 * SECOND);
	expect_end(client, LNET_EVENT_REPLY, ETIMEDOUT);
	expect_traffic(client, server);
	assert_int_equal(world.messages[MESSAGE_CONNREQ], 1);
}

TEST(memory_that_cannot_be_mapped_fails_only_its_transfer)
{
	struct station *client = CLIENT(LOW_NID, .queue_depth = 2), *server = LISTENER(HIGH_NID);

	world.unmappable = LARGE + 1;
	for (int i = 0; i < 5; i++) {
		submit(client, server, true, LARGE + 1);
		expect_end(client, LNET_EVENT_ACK, ENOMEM);
		expect_end(server, LNET_EVENT_PUT, ENOMEM);
		submit(client, server, false, LARGE + 1);
		expect_end(client, LNET_EVENT_REPLY, ENOMEM);
	}
	expect_traffic(client, server);
}

TEST(data_that_has_arrived_counts_although_its_sender_leaves_at_once)
{
	for (uint64_t seed = 0; seed < 50; seed++) {
		struct station *client, *server;
		struct lnet_request request;
		struct block *sink;

		world_reset(seed);
		client = CLIENT(LOW_NID);
		server = LISTENER(HIGH_NID);
		sink = block_attach(block_create(server, LARGE, 1, 2), 0, 0);
		request = request_for(block_create(client, LARGE, 1, 1), server, 0);
		request.acknowledge = false;
		assert_int_equal(lnet_put(client->node, &request), 0);
		expect_end(client, LNET_EVENT_SEND, 0);
		station_close(client);
		assert_int_equal(expect_end(server, LNET_EVENT_PUT, 0).length, LARGE);
		assert_true(block_holds(sink, 0, LARGE, 1, 0));
	}
}

static void return_too_many_credits(struct message *message)
{
	if (message->type == MESSAGE_PUT_ACK)
		message->credits = 2;
}

static void change_the_stamp(struct message *message)
{
	message->source.stamp += message->type == MESSAGE_PUT_ACK;
}

static void answer_another_cookie(struct message *message)
{
	message->echo++;
}

static void answer_with_the_wrong_type(struct message *message)
{
	if (message->type == MESSAGE_PUT_ACK)
		message->type = MESSAGE_GET_DONE;
}

static void claim_too_many_bytes(struct message *message)
{
	if (message->type == MESSAGE_PUT_ACK) {
		message->type = MESSAGE_PUT_NAK;
		message->status = LARGE + 1;
	}
}

static void agree_to_a_greater_depth(struct message *message)
{
	message->limits.queue_depth += message->type == MESSAGE_CONNACK;
}

TEST(a_peer_that_breaks_the_protocol_loses_its_connection)
{
	static void (*const offences[])(struct message *) = {
		return_too_many_credits,    change_the_stamp,     answer_another_cookie,
		answer_with_the_wrong_type, claim_too_many_bytes, agree_to_a_greater_depth,
	};

	for (size_t i = 0; i < ARRAY_SIZE(offences); i++) {
		struct station *client;

		world_reset(i);
		world.tamper = offences[i];
		client = CLIENT(LOW_NID);
		submit(client, LISTENER(HIGH_NID), true, LARGE);
		expect_end(client, LNET_EVENT_ACK, EPROTO);
	}
}

TEST(spoiled_messages_never_lose_or_repeat_an_event_or_write_outside_a_buffer)
{
	const struct lnet_options options = {
		.listen = true, .queue_depth = 2, .timeout_ms = 20, .transaction_timeout_ms = 20
	};

	for (uint64_t seed = 0; seed < 300; seed++) {
		struct station *a, *b;

		world_reset(seed);
		world.forgives = true;
		world.damage = 0.05;
		world.tick = 100 * MICROSECOND;
		a = station_open(LOW_NID, options);
		b = station_open(HIGH_NID, options);
		submit_a_mix(a, b, 24);
		for (uint32_t ended = 0; ended < 24;) {
			struct lnet_event event = next_event(a);
			struct block *block = event.context;

			if (event.type == LNET_EVENT_DISCONNECT)
				continue;
			assert_non_null(block->buffer);
			assert_true(event.length <= block->length);
			assert_true(block_gaps_are_untouched(block));
			block->buffer = NULL;
			ended++;
		}
		while (b->taken < b->count) {
			struct lnet_event event = next_event(b);

			assert_true(!event.context || block_gaps_are_untouched(event.context));
		}
	}
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, start_afresh, start_afresh)

int main(void)
{
	const struct CMUnitTest tests[] = {
		CASE(floods_in_both_directions_never_deadlock_or_overrun_a_receive_queue),
		CASE(one_way_traffic_gets_its_credits_back_in_noops),
		CASE(credits_alone_do_not_send_a_request_whose_answer_would_have_no_receive),
		CASE(the_largest_immediate_has_3976_bytes),
		CASE(simultaneous_connects_go_to_the_higher_nid),
		CASE(the_lower_nid_wins_after_twenty_races),
		CASE(a_reject_lowers_the_queue_depth_to_the_acceptors),
		CASE(an_unfit_request_is_rejected_with_its_reason),
		CASE(a_peers_smaller_messages_are_respected),
		CASE(a_client_finds_a_server_that_may_not_bind_the_lustre_port),
		CASE(with_no_listener_transfers_fail_within_two_seconds),
		CASE(a_connect_that_gets_no_answer_times_out),
		CASE(a_connect_is_not_timed_while_it_waits_for_its_own_user_to_poll),
		CASE(a_peer_that_dies_at_any_moment_fails_each_transfer_once_and_may_return),
		CASE(a_new_stamp_ends_the_connection_to_a_restarted_peer_at_once),
		CASE(a_restarted_peer_that_had_two_connections_is_reported_once),
		CASE(an_idle_connection_is_kept_alive_and_a_dead_one_is_noticed),
		CASE(keepalives_do_not_use_up_the_receives_of_a_peer_that_is_not_polling),
		CASE(a_peer_that_stops_returning_credits_times_out),
		CASE(a_long_queue_that_keeps_moving_never_times_out),
		CASE(a_peer_with_a_deep_queue_is_not_blamed_for_the_acks_that_we_owe),
		CASE(a_small_request_that_matches_nothing_times_out_alone),
		CASE(memory_that_cannot_be_mapped_fails_only_its_transfer),
		CASE(data_that_has_arrived_counts_although_its_sender_leaves_at_once),
		CASE(a_peer_that_breaks_the_protocol_loses_its_connection),
		CASE(spoiled_messages_never_lose_or_repeat_an_event_or_write_outside_a_buffer),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
