/* The library on the device. It is built once for each technique, which TECHNIQUE names. */
#include <errno.h>

#include "lnet/core/fabric.h"
#include "lnet/station.h"
#include "support/fixture.h"

/* Our sinks always have one fragment. A kernel's may have many, so the linker lets us pretend. */
static bool describes_many_fragments;

struct descriptor __real_mapping_describe(struct mapping *mapping);
struct descriptor __wrap_mapping_describe(struct mapping *mapping);

struct descriptor __wrap_mapping_describe(struct mapping *mapping)
{
	static struct fragment parts[LNET_MAX_FRAGMENTS];
	struct descriptor whole = __real_mapping_describe(mapping);
	uint64_t address = whole.fragments->address, length = whole.fragments->length;

	if (!describes_many_fragments)
		return whole;
	for (uint32_t i = 0; i < LNET_MAX_FRAGMENTS; i++) {
		uint32_t start = length * i / LNET_MAX_FRAGMENTS;

		parts[i] = (struct fragment){ address + start,
					      length * (i + 1) / LNET_MAX_FRAGMENTS - start };
	}
	return (struct descriptor){ whole.key, LNET_MAX_FRAGMENTS, parts };
}

static void put_and_get_back(struct station *client, struct station *server, uint32_t length,
			     uint32_t fragments)
{
	struct block *source = block_create(client, length, fragments, 1);
	struct block *middle = block_attach(block_create(server, length, fragments, 2), 0, 0);
	struct block *sink = block_create(client, length, fragments, 3);
	struct lnet_request put = request_for(source, server, 0),
			    get = request_for(sink, server, 0);

	assert_int_equal(lnet_put(client->node, &put), 0);
	assert_int_equal(expect_end(client, LNET_EVENT_ACK, 0).length, length);
	assert_int_equal(expect_end(server, LNET_EVENT_PUT, 0).length, length);
	assert_true(block_holds(middle, 0, length, 1, 0) && block_gaps_are_untouched(middle));
	assert_int_equal(lnet_get(client->node, &get), 0);
	assert_int_equal(expect_end(client, LNET_EVENT_REPLY, 0).length, length);
	assert_int_equal(expect_end(server, LNET_EVENT_GET, 0).length, length);
	assert_true(block_holds(sink, 0, length, 1, 0) && block_gaps_are_untouched(sink));
	assert_int_equal(lnet_buffer_destroy(middle->buffer), 0);
}

TEST(every_size_arrives_whole_from_one_fragment_or_many)
{
	static const uint32_t sizes[] = { 0, 1, 3976, 3977, 4096, 65537, 1048575, 1048576, 5000 };
	struct station *client = CLIENT(LOW_NID), *server = LISTENER(LOW_NID);

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		put_and_get_back(client, server, sizes[i], 1);
		put_and_get_back(client, server, sizes[i], LNET_MAX_FRAGMENTS);
	}
	assert_string_equal(lnet_registration(client->node), TECHNIQUE);
}

TEST(a_sink_of_257_fragments_on_the_wire_is_filled)
{
	struct station *a = LISTENER(LOW_NID), *b = LISTENER(HIGH_NID);

	describes_many_fragments = true;
	put_and_get_back(a, b, LNET_MAX_TRANSFER, 3);
	flood_each_other(a, b, 40, 1);
	describes_many_fragments = false;
}

TEST(floods_in_both_directions_at_depth_2_never_deadlock)
{
	flood_each_other(LISTENER(LOW_NID, .queue_depth = 2), LISTENER(HIGH_NID, .queue_depth = 2),
			 1000, 1);
}

TEST(the_deepest_queue_works)
{
	flood_each_other(LISTENER(LOW_NID, .queue_depth = 255),
			 LISTENER(HIGH_NID, .queue_depth = 255), 500, 2);
}

TEST(offsets_and_truncation_move_only_the_bytes_named)
{
	struct station *client = CLIENT(LOW_NID), *server = LISTENER(LOW_NID);

	for (uint32_t unit = 10; unit <= 10000; unit *= 1000) {
		struct block *ours = block_create(client, 5 * unit, 7, 1);
		struct block *theirs = block_create(server, 4 * unit, 5, 2);
		struct lnet_request request = request_for(ours, server, unit);
		struct lnet_event event;

		block_attach(theirs, unit, LNET_MATCH_TRUNCATE);
		request.offset = unit;
		request.length = 3 * unit;
		request.remote_offset = 2 * unit;
		request.header_data = 77;
		assert_int_equal(lnet_put(client->node, &request), 0);
		assert_int_equal(expect_end(client, LNET_EVENT_ACK, 0).length, 2 * unit);
		event = expect_end(server, LNET_EVENT_PUT, 0);
		assert_int_equal(event.requested, 3 * unit);
		assert_int_equal(event.offset, 2 * unit);
		assert_int_equal(event.header_data, 77);
		assert_true(block_holds(theirs, 0, 2 * unit, 2, 0));
		assert_true(block_holds(theirs, 2 * unit, 2 * unit, 1, unit));

		request.offset = 0;
		request.remote_offset = 3 * unit;
		assert_int_equal(lnet_get(client->node, &request), 0);
		assert_int_equal(expect_end(client, LNET_EVENT_REPLY, 0).length, unit);
		expect_end(server, LNET_EVENT_GET, 0);
		assert_true(block_holds(ours, 0, unit, 1, 2 * unit));
		assert_true(block_holds(ours, unit, 4 * unit, 1, unit));

		request.remote_offset = 4 * unit;
		assert_int_equal(lnet_put(client->node, &request), 0);
		assert_int_equal(expect_end(client, LNET_EVENT_ACK, 0).length, 0);
		expect_end(server, LNET_EVENT_PUT, 0);
	}
}

TEST(a_request_takes_the_oldest_exact_match_and_then_a_wildcard)
{
	struct station *client = CLIENT(LOW_NID), *server = LISTENER(LOW_NID);
	const struct lnet_match once = { .portal = TEST_PORTAL,
					 .options = LNET_MATCH_PUT | LNET_MATCH_ONCE,
					 .match_bits = 0x15 };
	struct lnet_request request = request_for(block_create(client, 5000, 1, 1), server, 0x15);
	struct lnet_match matches[7] = { once, once, once, once, once, once, once };
	struct block *blocks[ARRAY_SIZE(matches)];

	matches[0].match_bits = 0x10;
	matches[0].ignore_bits = 0xf;
	matches[1].options = LNET_MATCH_GET;
	matches[2].initiator = server->id;
	matches[3].portal++;
	for (size_t i = 0; i < ARRAY_SIZE(matches); i++) {
		blocks[i] = block_create(server, i == 4 ? 4999 : 5000, 1, 2);
		assert_int_equal(lnet_buffer_attach(blocks[i]->buffer, &matches[i]), 0);
	}
	for (size_t i = 5; i < 8; i++) {
		assert_int_equal(lnet_put(client->node, &request), 0);
		expect_end(client, LNET_EVENT_ACK, 0);
		assert_ptr_equal(expect_end(server, LNET_EVENT_PUT, 0).buffer,
				 blocks[i % 7]->buffer);
	}
	assert_int_equal(lnet_put(client->node, &request), 0);
	expect_end(client, LNET_EVENT_ACK, ENODATA);
	lnet_buffer_detach(blocks[1]->buffer);
	assert_int_equal(lnet_get(client->node, &request), 0);
	expect_end(client, LNET_EVENT_REPLY, ENODATA);
	assert_int_equal(server->count, server->taken);
}

TEST(clients_that_share_a_nid_are_told_apart)
{
	struct station *server = LISTENER(LOW_NID),
		       *clients[] = { CLIENT(LOW_NID), CLIENT(LOW_NID) };
	struct block *block = block_attach(block_create(server, 8, 1, 1), 0, 0);

	for (size_t i = 0; i < ARRAY_SIZE(clients); i++) {
		struct lnet_request request = request_for(
			block_attach(block_create(clients[i], 8, 1, 2), 0, 0), server, 0);

		assert_int_equal(lnet_put(clients[i]->node, &request), 0);
		clients[i]->id = expect_end(server, LNET_EVENT_PUT, 0).peer;
		expect_end(clients[i], LNET_EVENT_ACK, 0);
	}
	for (size_t i = 0; i < ARRAY_SIZE(clients); i++) {
		struct lnet_request request = request_for(block, clients[i], 0);

		assert_int_equal(lnet_put(server->node, &request), 0);
		expect_end(clients[i], LNET_EVENT_PUT, 0);
		expect_end(server, LNET_EVENT_ACK, 0);
		station_close(clients[i]);
		assert_int_equal(expect_end(server, LNET_EVENT_DISCONNECT, ECONNRESET).peer.pid,
				 clients[i]->id.pid);
		assert_int_equal(lnet_put(server->node, &request), 0);
		expect_end(server, LNET_EVENT_ACK, ENOTCONN);
	}
}

TEST(a_node_reaches_itself)
{
	struct station *node = LISTENER(LOW_NID);
	struct block *sink = block_attach(block_create(node, 9000, 2, 2), 0, 0);
	struct lnet_request request = request_for(block_create(node, 9000, 3, 1), node, 0);

	assert_int_equal(lnet_put(node->node, &request), 0);
	expect_end(node, LNET_EVENT_PUT, 0);
	expect_end(node, LNET_EVENT_ACK, 0);
	assert_true(block_holds(sink, 0, 9000, 1, 0));
}

static void serve_until_killed(struct process parent, UNUSED void *argument)
{
	struct lnet_options options = { .listen = true };
	static uint8_t memory[LNET_MAX_TRANSFER];
	struct lnet_node *node = lnet_open(&options);
	struct lnet_match match = { .portal = TEST_PORTAL,
				    .options = LNET_MATCH_PUT | LNET_MATCH_GET };
	struct lnet_event event;

	assert_non_null(node);
	assert_int_equal(
		lnet_buffer_attach(
			lnet_buffer_create(node, &(struct iovec){ memory, sizeof(memory) }, 1),
			&match),
		0);
	meet(parent);
	while (lnet_poll(node, &event, 1, PATIENCE_MS))
		;
}

TEST(a_killed_peer_fails_each_pending_transfer_once_and_traffic_resumes_when_it_returns)
{
	enum {
		PENDING = 64
	};
	struct station *client = CLIENT(LOW_NID);
	struct block *block = block_create(client, 200000, 3, 1);
	struct lnet_request request = request_for(block, client, 0);

	for (int life = 0; life < 3; life++) {
		struct process server = child_start(serve_until_killed, NULL);
		bool has_ended[PENDING] = { false };

		meet(server);
		assert_int_equal(lnet_put(client->node, &request), 0);
		expect_end(client, LNET_EVENT_ACK, 0);
		child_stop(server);
		for (int i = 0; i < PENDING; i++) {
			request.length = i % 4 < 2 ? 100 : block->length;
			request.context = &has_ended[i];
			assert_int_equal((i % 2 ? lnet_put : lnet_get)(client->node, &request), 0);
		}
		assert_int_equal(lnet_buffer_destroy(block->buffer), EBUSY);
		child_kill(server);
		for (int i = 0; i < PENDING; i++) {
			struct lnet_event event = next_event(client);

			assert_int_equal(event.status, ECONNRESET);
			assert_false(*(bool *)event.context);
			*(bool *)event.context = true;
		}
		expect_end(client, LNET_EVENT_DISCONNECT, ECONNRESET);
	}
	assert_int_equal(lnet_buffer_destroy(block->buffer), 0);
}

TEST(a_server_that_leaves_in_mid_handshake_has_refused)
{
	struct station *client = CLIENT(LOW_NID, .port = 5000);
	struct station *server = LISTENER(HIGH_NID, .port = 5000);
	struct lnet_request request = request_for(block_create(client, 100, 1, 1), server, 0);
	struct lnet_event event;

	assert_int_equal(lnet_put(client->node, &request), 0);
	assert_int_equal(lnet_poll(client->node, &event, 1, 50), 0);
	station_close(server);
	expect_end(client, LNET_EVENT_ACK, ECONNREFUSED);
}

TEST(a_peer_that_is_not_polling_outlasts_many_keepalives)
{
	struct station *client = CLIENT(LOW_NID, .queue_depth = 2);
	struct station *server = LISTENER(HIGH_NID, .keepalive_ms = 1, .timeout_ms = 5000);
	struct lnet_request request = request_for(block_create(client, 100, 1, 1), server, 0);
	struct lnet_event event;

	block_attach(block_create(server, 100, 1, 2), 0, 0);
	for (int round = 0; round < 2; round++) {
		assert_int_equal(lnet_put(client->node, &request), 0);
		expect_end(client, LNET_EVENT_ACK, 0);
		expect_end(server, LNET_EVENT_PUT, 0);
		assert_int_equal(lnet_poll(server->node, &event, 1, 50), 0);
	}
}

static void expect_refusal(struct station *station, struct lnet_request request, int error)
{
	errno = 0;
	assert_int_equal(lnet_put(station->node, &request), error);
	assert_int_equal(errno, error);
	assert_int_equal(lnet_get(station->node, &request), error);
}

TEST(bad_requests_are_refused_and_have_no_event)
{
	struct station *a = LISTENER(LOW_NID), *b = CLIENT(LOW_NID);
	const struct lnet_request good =
		request_for(block_create(a, LNET_MAX_TRANSFER + 1, 1, 1), a, 0);
	struct lnet_request bad = good;
	struct lnet_event event;

	expect_refusal(a, bad, EMSGSIZE);
	bad.length = 2;
	expect_refusal(b, bad, EINVAL);
	bad.offset = LNET_MAX_TRANSFER;
	expect_refusal(a, bad, EINVAL);
	bad.offset = 0;
	bad.portal = LNET_PORTALS;
	expect_refusal(a, bad, EINVAL);
	expect_refusal(a, (struct lnet_request){ .target = a->id, .length = 1 }, EINVAL);
	expect_refusal(a, (struct lnet_request){ 0 }, EINVAL);
	expect_refusal(a, (struct lnet_request){ .target.nid = a->id.nid + (UINT64_C(1) << 32) },
		       ENETUNREACH);
	assert_int_equal(lnet_poll(a->node, &event, 1, 1), 0);
	assert_int_equal(lnet_buffer_destroy(good.buffer), 0);
}

TEST(bad_options_buffers_and_matches_are_refused)
{
	static struct iovec fragments[LNET_MAX_FRAGMENTS + 1];
	struct station *station = LISTENER(LOW_NID);
	struct lnet_buffer *buffer =
		lnet_buffer_create(station->node, fragments, LNET_MAX_FRAGMENTS);
	struct lnet_match match = { .portal = LNET_PING_PORTAL, .options = LNET_MATCH_PUT };

	assert_null(lnet_open(&(struct lnet_options){ .queue_depth = 1 }));
	assert_null(lnet_open(&(struct lnet_options){ .queue_depth = 256 }));
	assert_null(lnet_open(&(struct lnet_options){ .nid = 1 }));
	assert_int_equal(errno, EINVAL);
	assert_null(lnet_open(&(struct lnet_options){ .listen = true }));
	assert_int_equal(errno, EADDRINUSE);

	assert_null(lnet_buffer_create(station->node, fragments, ARRAY_SIZE(fragments)));
	assert_null(lnet_buffer_create(station->node, &(struct iovec){ NULL, 1 }, 1));
	assert_null(
		lnet_buffer_create(station->node, &(struct iovec){ &match, UINT64_C(1) << 32 }, 1));
	assert_int_equal(errno, EINVAL);

	assert_int_equal(lnet_buffer_attach(buffer, &match), EINVAL);
	match = (struct lnet_match){ .portal = 1, .options = LNET_MATCH_ONCE };
	assert_int_equal(lnet_buffer_attach(buffer, &match), EINVAL);
	match.options = LNET_MATCH_GET;
	assert_int_equal(lnet_buffer_attach(buffer, &match), 0);
	assert_int_equal(lnet_buffer_attach(buffer, &match), EBUSY);
}

static int teardown(void **state)
{
	return stations_teardown(state) | fixture_teardown(state);
}

#define CASE(name) cmocka_unit_test_teardown(name, teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		CASE(every_size_arrives_whole_from_one_fragment_or_many),
		CASE(a_sink_of_257_fragments_on_the_wire_is_filled),
		CASE(floods_in_both_directions_at_depth_2_never_deadlock),
		CASE(the_deepest_queue_works),
		CASE(offsets_and_truncation_move_only_the_bytes_named),
		CASE(a_request_takes_the_oldest_exact_match_and_then_a_wildcard),
		CASE(clients_that_share_a_nid_are_told_apart),
		CASE(a_node_reaches_itself),
		CASE(a_killed_peer_fails_each_pending_transfer_once_and_traffic_resumes_when_it_returns),
		CASE(a_server_that_leaves_in_mid_handshake_has_refused),
		CASE(a_peer_that_is_not_polling_outlasts_many_keepalives),
		CASE(bad_requests_are_refused_and_have_no_event),
		CASE(bad_options_buffers_and_matches_are_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
