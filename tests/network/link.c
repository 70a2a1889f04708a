/* The UDP link and the socket group, over the loopback interface. */
#include "support/unit.h"

#include <errno.h>
#include <net/if.h>
#include <poll.h>
#include <unistd.h>

#include "link/udp.h"
#include "service/socket_group.h"
#include "util/random.h"
#include "wire/frame.h"
#include "wire/packet.h"

#define BLOCK_SHIFT 12
#define PATIENCE_MS 10000

#define LOOPBACK_IPV4                                                                              \
	{                                                                                          \
		.raw = { [10] = 0xff, 0xff, 127, 0, 0, 1 }                                         \
	}

static const struct route routes[] = {
	{ LOOPBACK_IPV4, LOOPBACK_IPV4, .traffic_class = 0x68, .hop_limit = 9, .is_global = 1 },
	{ { .raw[15] = 1 },
	  { .raw[15] = 1 },
	  .traffic_class = 0x20,
	  .hop_limit = 3,
	  .is_global = 1 },
};

/* A process, as far as the link can tell. */
static struct end {
	struct sink sink;
	struct udp_link link;
	uint32_t qp;
	bool pauses, lacks_receives;
	size_t packets, bytes, paths_lost;
	struct burst last;
	struct route origin;
	uint8_t received[8 * BURST_MAX_BYTES];
} ends[2];

static struct socket_group group;
static uint8_t payload[BURST_MAX_BYTES];

static bool arrive(struct sink *sink, const struct burst *burst, const void *bytes,
		   const struct route *origin)
{
	struct end *end = container_of(sink, struct end, sink);

	assert_int_equal(burst->dest_qp >> BLOCK_SHIFT, end->qp >> BLOCK_SHIFT);
	memcpy(end->received + end->bytes, bytes, burst->length);
	end->bytes += burst->length;
	end->packets++;
	end->last = *burst;
	end->origin = *origin;
	return !end->pauses;
}

static bool should_wait(struct sink *sink, UNUSED const struct burst *burst)
{
	return container_of(sink, struct end, sink)->lacks_receives;
}

static void lost(struct sink *sink, UNUSED struct path *path)
{
	container_of(sink, struct end, sink)->paths_lost++;
}

static int open_ends(UNUSED void **state)
{
	struct udp_options options = { if_nametoindex("lo"), BLOCK_SHIFT, 10, 212992 };
	uint64_t seed = 1;

	for (size_t i = 0; i < sizeof(payload); i++)
		payload[i] = (uint8_t)random_next(&seed);
	assert_int_equal(group_open(&group, options.interface, BLOCK_SHIFT), 0);
	for (uint32_t i = 0, seat; i < ARRAY_SIZE(ends); i++) {
		struct end *end = &ends[i];

		*end = (struct end){ { .arrive = arrive, .should_wait = should_wait, .lost = lost },
				     .qp = (7 + i) << BLOCK_SHIFT };
		assert_int_equal(group_take_seat(&group, &seat), 0);
		assert_int_equal(group_steer(&group, end->qp >> BLOCK_SHIFT, seat), 0);
		assert_int_equal(udp_link_open(&end->link, &options, &end->sink, -1), 0);
		udp_link_set_socket(&end->link, group.seats[seat].socket);
	}
	return 0;
}

static int close_ends(UNUSED void **state)
{
	for (size_t i = 0; i < ARRAY_SIZE(ends); i++)
		udp_link_close(&ends[i].link);
	group_close(&group);
	return 0;
}

static void send_from(struct end *end, const struct route *route, struct burst burst)
{
	struct path *path = udp_link_path(&end->link, route, burst.dest_qp);

	assert_true(path->ops->send(path, route, &burst, payload));
}

static struct burst write_to(const struct end *end, uint16_t length)
{
	return (struct burst){ BURST_WRITE, BURST_FIRST | BURST_LAST, .mtu_shift = 10,
			       .length = length, .dest_qp = end->qp };
}

static struct burst ack_to(uint32_t qp, uint32_t psn)
{
	return (struct burst){ BURST_ACK, .dest_qp = qp, .psn = psn, .syndrome = ACK_UNLIMITED };
}

static void drain_once(struct end *end)
{
	while (!udp_link_drain(&end->link))
		assert_int_equal(
			poll(&(struct pollfd){ end->link.socket, POLLIN, 0 }, 1, PATIENCE_MS), 1);
}

static void await_packets(struct end *end, size_t count)
{
	while (end->packets < count)
		drain_once(end);
	assert_int_equal(end->packets, count);
}

static void send_and_check(const struct route *route)
{
	static const uint16_t lengths[] = { 32768, 32768, 1, 0, 1024, 1025, 32767, 8, 8, 4000 };
	struct end *receiver = &ends[1];
	size_t packets = receiver->packets = receiver->bytes = 0, offset = 0;

	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		send_from(&ends[0], route, write_to(receiver, lengths[i]));
		packets += packet_count(lengths[i], 10);
	}
	udp_link_flush(&ends[0].link);
	await_packets(receiver, packets);
	for (size_t i = 0; i < ARRAY_SIZE(lengths); offset += lengths[i++])
		assert_memory_equal(receiver->received + offset, payload, lengths[i]);
	assert_memory_equal(&receiver->origin, route, sizeof(*route));
}

TEST(bursts_arrive_whole_and_with_their_addressing_over_ipv4_and_ipv6)
{
	send_and_check(&routes[0]);
	send_and_check(&routes[1]);
}

TEST(they_do_so_without_segmentation_offload)
{
	ends[0].link.lacks_gso = true;
	send_and_check(&routes[0]);
}

TEST(a_sink_that_pauses_after_each_packet_loses_none)
{
	ends[1].pauses = true;
	send_and_check(&routes[0]);
}

TEST(each_process_gets_only_the_packets_for_its_own_qps)
{
	for (int i = 0; i < 20; i++)
		send_from(&ends[0], &routes[0], write_to(&ends[i % 2], 8));
	udp_link_flush(&ends[0].link);
	await_packets(&ends[0], 10);
	await_packets(&ends[1], 10);
}

TEST(reliable_packets_pass_unreliable_ones_that_wait_for_a_receive)
{
	struct burst unreliable = write_to(&ends[1], 100);

	unreliable.service = SERVICE_UC;
	ends[1].lacks_receives = ends[1].pauses = true;
	for (unreliable.psn = 1; unreliable.psn <= 3; unreliable.psn++)
		send_from(&ends[0], &routes[0], unreliable);
	send_from(&ends[0], &routes[0], write_to(&ends[1], 8));
	udp_link_flush(&ends[0].link);
	await_packets(&ends[1], 1);
	assert_int_equal(ends[1].last.service, SERVICE_RC);
	assert_false(udp_link_drain(&ends[1].link));

	ends[1].lacks_receives = false;
	for (uint32_t psn = 1; psn <= 3; psn++) {
		await_packets(&ends[1], 1 + psn);
		assert_int_equal(ends[1].last.psn, psn);
		assert_memory_equal(ends[1].received + ends[1].bytes - 100, payload, 100);
	}
}

TEST(a_later_ack_replaces_an_earlier_one_for_the_same_qp_only)
{
	send_from(&ends[0], &routes[0], ack_to(ends[1].qp + 1, 9));
	send_from(&ends[0], &routes[0], ack_to(ends[1].qp, 5));
	send_from(&ends[0], &routes[0], ack_to(ends[1].qp, 6));
	assert_true(ends[0].link.is_urgent);
	udp_link_flush(&ends[0].link);
	await_packets(&ends[1], 2);
	assert_int_equal(ends[1].last.psn, 6);
}

TEST(damaged_packets_are_counted_and_dropped)
{
	union socket_address port = gid_to_address(&routes[1].dgid, ROCE_UDP_PORT, 0);
	int sender = socket(AF_INET6, SOCK_DGRAM, 0);
	struct burst burst = write_to(&ends[1], 8);
	uint8_t bytes[8 + PACKET_MAX_OVERHEAD] = { 0 };
	size_t unsealed = packet_encode(bytes, &burst, payload, 0);

	assert_true(sendto(sender, bytes, unsealed, 0, &port.any, sizeof(port)) > 0);
	assert_true(sendto(sender, bytes, BTH_BYTES, 0, &port.any, sizeof(port)) > 0);
	close(sender);
	while (ends[1].link.counters.malformed + ends[1].link.counters.bad_icrc < 2)
		drain_once(&ends[1]);
	assert_int_equal(ends[1].link.counters.malformed, 1);
	assert_int_equal(ends[1].packets, 0);
}

TEST(datagrams_to_many_peers_do_not_pile_up_paths)
{
	for (uint32_t block = 100; block < 1100; block++)
		assert_non_null(udp_link_path(&ends[0].link, &routes[0], block << BLOCK_SHIFT));
	assert_in_range(ends[0].link.paths.count, 1, 128);
	assert_int_equal(ends[0].paths_lost + ends[0].link.paths.count, 1000);
}

TEST(a_second_group_cannot_join_the_port_even_as_the_same_user)
{
	static struct socket_group second;

	assert_int_equal(group_open(&second, group.interface, BLOCK_SHIFT), EADDRINUSE);
}

#define WITH_ENDS(test) cmocka_unit_test_setup_teardown(test, open_ends, close_ends)

int main(void)
{
	const struct CMUnitTest tests[] = {
		WITH_ENDS(bursts_arrive_whole_and_with_their_addressing_over_ipv4_and_ipv6),
		WITH_ENDS(they_do_so_without_segmentation_offload),
		WITH_ENDS(a_sink_that_pauses_after_each_packet_loses_none),
		WITH_ENDS(each_process_gets_only_the_packets_for_its_own_qps),
		WITH_ENDS(reliable_packets_pass_unreliable_ones_that_wait_for_a_receive),
		WITH_ENDS(a_later_ack_replaces_an_earlier_one_for_the_same_qp_only),
		WITH_ENDS(damaged_packets_are_counted_and_dropped),
		WITH_ENDS(datagrams_to_many_peers_do_not_pile_up_paths),
		WITH_ENDS(a_second_group_cannot_join_the_port_even_as_the_same_user),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
