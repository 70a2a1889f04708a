/* Packet headers and the ICRC. */
#include "support/unit.h"

#include <isa-l/crc.h>

#include "util/random.h"
#include "wire/bytes.h"
#include "wire/frame.h"
#include "wire/icrc.h"
#include "wire/opcode.h"
#include "wire/packet.h"

static const struct route ipv4_route = {
	.sgid.raw = { [10] = 0xff, 0xff, 10, 0, 0, 1 },
	.dgid.raw = { [10] = 0xff, 0xff, 10, 0, 0, 2 },
	.traffic_class = 0x68,
	.hop_limit = 64,
};

static const struct route ipv6_route = {
	.sgid.raw = { 0xfd, 0x77, [15] = 1 },
	.dgid.raw = { 0xfd, 0x77, [15] = 2 },
	.flow_label = 0x54321,
	.traffic_class = 0x68,
	.hop_limit = 64,
	.is_global = 1,
};

static void fill(uint64_t *seed, uint8_t *bytes, size_t length)
{
	for (size_t i = 0; i < length; i++)
		bytes[i] = (uint8_t)random_next(seed);
}

TEST(a_send_is_framed_as_scapy_frames_it)
{
	static const uint8_t expected[] = {
		0x45, 0x68, 0x00, 0x34, 0x12, 0x34, 0x40, 0x00, 0x40, 0x11, 0x14, 0x1b, 0x0a,
		0x00, 0x00, 0x01, 0x0a, 0x00, 0x00, 0x02, 0xc0, 0x00, 0x12, 0xb7, 0x00, 0x20,
		0x00, 0x00, 0x04, 0xf0, 0xff, 0xff, 0x00, 0x12, 0x34, 0x56, 0x80, 0xab, 0xcd,
		0xef, 0x68, 0x65, 0x6c, 0x6c, 0x6f, 0x00, 0x00, 0x00, 0x4a, 0x5c, 0xd9, 0xfc,
	};
	struct burst burst = {
		.operation = BURST_SEND,
		.flags = BURST_FIRST | BURST_LAST | BURST_SOLICITED | BURST_ACK_REQUEST,
		.mtu_shift = 10,
		.pkey = 0xffff,
		.length = 5,
		.dest_qp = 0x123456,
		.psn = 0xabcdef,
	};
	struct icrc_flow flow = { 0 };
	uint8_t frame[sizeof(expected)];
	uint8_t *packet = frame + IPV4_HEADER_BYTES + UDP_HEADER_BYTES;

	memset(frame, 0xaa, sizeof(frame));

	size_t length = packet_encode(packet, &burst, "hello", 0);

	assert_int_equal(frame_roce(frame, &ipv4_route, 0xc000, 0x1234, length) + length,
			 sizeof(frame));
	icrc_select(&flow, &ipv4_route, 0xc000);
	icrc_seal(&flow, 0x1234, packet, length);
	assert_memory_equal(frame, expected, sizeof(expected));
}

/* Whatever decodes must encode to the same bytes, but for reserved bits and padding. */
TEST(random_bytes_are_refused_or_survive_a_round_trip)
{
	uint64_t seed = 1;
	bool seen[256] = { false };

	for (int round = 0; round < 200000; round++) {
		uint8_t bytes[80], again[80];
		size_t length = random_below(&seed, sizeof(bytes) + 1);
		struct packet first, second;

		fill(&seed, bytes, sizeof(bytes));
		bytes[1] &= round % 2 ? 0xf0 : 0xc0;
		if (!packet_decode(&first, bytes, length))
			continue;
		seen[bytes[0]] = true;
		assert_int_equal(packet_encode(again, &first.burst, first.payload, 0), length);
		assert_int_equal(again[0], bytes[0]);
		assert_true(packet_decode(&second, again, length));
		assert_memory_equal(&first.burst, &second.burst, sizeof(first.burst));
		assert_memory_equal(first.payload, second.payload, first.burst.length);
	}
	for (unsigned value = 0; value < 256; value++)
		assert_int_equal(seen[value], opcode_from_value(&(struct opcode){ 0 }, value));
}

TEST(a_burst_is_cut_into_packets_that_each_carry_their_own_part)
{
	static const struct {
		uint8_t opcode;
		size_t length;
	} expected[] = { { 0xa6, 12 + 4 + 16 + 256 + 4 },
			 { 0xa7, 12 + 4 + 256 + 4 },
			 { 0xa9, 12 + 4 + 4 + 4 + 4 } };
	struct burst burst = {
		.operation = BURST_WRITE,
		.flags = BURST_FIRST | BURST_LAST | BURST_IMMEDIATE | BURST_ACK_REQUEST,
		.service = SERVICE_XRC,
		.mtu_shift = 8,
		.length = 513,
		.psn = PSN_MASK,
		.immediate = htobe32(0x01020304),
		.total = 513,
	};
	uint8_t payload[513], bytes[256 + PACKET_MAX_OVERHEAD];
	struct packet packet;

	fill(&(uint64_t){ 2 }, payload, sizeof(payload));
	assert_int_equal(burst_packet_count(&burst), 3);
	for (uint32_t i = 0; i < 3; i++) {
		assert_int_equal(packet_encode(bytes, &burst, payload, i), expected[i].length);
		assert_int_equal(bytes[0], expected[i].opcode);
		assert_true(packet_decode(&packet, bytes, expected[i].length));
		assert_int_equal(packet.burst.psn, (PSN_MASK + i) & PSN_MASK);
		assert_int_equal(!!(packet.burst.flags & BURST_ACK_REQUEST), i == 2);
		assert_memory_equal(packet.payload, payload + 256 * i, packet.burst.length);
	}
	assert_int_equal(load_be32(bytes + 16), 0x01020304);
}

TEST(malformed_packets_are_refused)
{
	static const struct {
		uint8_t opcode, second_byte;
		size_t length;
	} cases[] = {
		{ 0x04, 0x00, 12 }, /* no ICRC */
		{ 0x04, 0x00, 21 }, /* not whole words */
		{ 0x04, 0x01, 20 }, /* another version */
		{ 0x04, 0x30, 16 }, /* padding without payload */
		{ 0x0a, 0x00, 28 }, /* a short RETH */
		{ 0x11, 0x00, 24 }, /* an ACK with payload */
		{ 0x2c, 0x00, 32 }, /* a READ on UC */
		{ 0x60, 0x00, 32 }, /* a long message on UD */
		{ 0x44, 0x00, 32 }, /* RD */
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		uint8_t bytes[32] = { cases[i].opcode, cases[i].second_byte };

		assert_false(packet_decode(&(struct packet){ 0 }, bytes, cases[i].length));
	}
}

TEST(the_icrc_holds_for_any_ip_id_and_congestion_mark_but_not_for_damage)
{
	uint64_t seed = 3;
	struct icrc_flow sender = { 0 }, receiver = { 0 };
	int damage_missed = 0;

	for (int round = 0; round < 4000; round++) {
		const struct route *route = round % 4 ? &ipv4_route : &ipv6_route;
		uint8_t bytes[1100];
		size_t length = 16 + 4 * random_below(&seed, 271);

		fill(&seed, bytes, length);
		icrc_select(&sender, route, 50000);
		icrc_select(&receiver, route, 50000);
		icrc_seal(&sender, (uint16_t)random_next(&seed), bytes, length);
		bytes[4] ^= 0xc0;
		assert_true(icrc_check(&receiver, 0, bytes, length));
		icrc_select(&receiver, route, 50001);
		damage_missed += icrc_check(&receiver, 0, bytes, length);
		icrc_select(&receiver, route, 50000);
		bytes[5 + random_below(&seed, length - 5)] ^= 1 << random_below(&seed, 8);
		damage_missed += icrc_check(&receiver, 0, bytes, length);
	}
	/* One in 65536 of the 6000 IPv4 trials may pass. */
	assert_in_range(damage_missed, 0, 1);
}

TEST(the_infiniband_icrc_is_the_crc_of_the_masked_frame)
{
	uint8_t frame[FRAME_MAX_BYTES + 32];
	uint8_t *packet = frame + frame_infiniband(frame, &ipv6_route, 32);

	assert_int_equal(load_be16(frame + 4) * 4, sizeof(frame));
	fill(&(uint64_t){ 4 }, packet, 32);
	icrc_seal_infiniband(&ipv6_route, packet, 32);
	memset(frame, 0xff, LRH_BYTES + 4);
	frame[LRH_BYTES] = 0x6f;
	frame[LRH_BYTES + 7] = packet[4] = 0xff;
	assert_int_equal(crc32_gzip_refl(0, frame, sizeof(frame) - ICRC_BYTES),
			 __builtin_bswap32(load_be32(packet + 28)));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_send_is_framed_as_scapy_frames_it),
		cmocka_unit_test(random_bytes_are_refused_or_survive_a_round_trip),
		cmocka_unit_test(a_burst_is_cut_into_packets_that_each_carry_their_own_part),
		cmocka_unit_test(malformed_packets_are_refused),
		cmocka_unit_test(
			the_icrc_holds_for_any_ip_id_and_congestion_mark_but_not_for_damage),
		cmocka_unit_test(the_infiniband_icrc_is_the_crc_of_the_masked_frame),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
