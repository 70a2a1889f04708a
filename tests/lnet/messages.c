/* Wire layouts and NIDs. The expected bytes are written out from the layouts that Lustre defines.
 */
#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "lnet/command/histogram.h"
#include "lnet/core/message.h"
#include "support/unit.h"
#include "util/random.h"

/* LNet's header is little-endian from any sender. */
#define GET_HEADER                                                                                 \
	"0200000a00000500 0100000a00000500 39300000 39300080 02000000 00000000"                    \
	"1100000000000000 1200000000000000 1300000000000000 07000000 14000000 00001000 00000000"

static const char little_get_request[] =
	"911be90b 1200 d6 03 94000000 00000000"
	"0100000a00000500 0100000000000000 0200000a00000500 0200000000000000" GET_HEADER
	"2100000000000000 22000000 01000000 00001000 0010000000000000";
static const char big_get_request[] =
	"0be91b91 0012 d6 03 00000094 00000000"
	"000500000a000001 0000000000000001 000500000a000002 0000000000000002" GET_HEADER
	"0000000000000021 00000022 00000001 00100000 0000000000001000";

static struct fragment fragments[LNET_MAX_FRAGMENTS];

static size_t from_hex(uint8_t *bytes, const char *text)
{
	size_t length = 0;

	for (; *text; text += *text == ' ' ? 1 : 2)
		if (*text != ' ')
			bytes[length++] = strtoul((char[]){ text[0], text[1], 0 }, NULL, 16);
	return length;
}

/* From memory of exactly that length, so that a sanitizer sees any read past it. */
static const char *decode(struct message *message, const uint8_t *bytes, size_t length)
{
	uint8_t *copy = memcpy(malloc(max_u64(length, 1)), bytes, length);
	const char *problem;

	*message = (struct message){ .sink.fragments = fragments };
	problem = message_decode(message, copy, length);
	free(copy);
	return problem;
}

TEST(either_byte_order_is_read_and_the_hosts_is_written)
{
	const char *const forms[] = { little_get_request, big_get_request };
	uint8_t bytes[MESSAGE_MAX_BYTES], native[MESSAGE_MAX_BYTES];
	size_t length = from_hex(native, forms[BYTE_ORDER == BIG_ENDIAN]);
	struct message message;

	for (size_t i = 0; i < ARRAY_SIZE(forms); i++) {
		assert_null(decode(&message, bytes, from_hex(bytes, forms[i])));
		assert_int_equal(message.credits, 3);
		assert_int_equal(message.source.nid, 0x000500000a000001);
		assert_int_equal(message.target.stamp, 2);
		assert_int_equal(message.header.source.pid, 0x80003039);
		assert_int_equal(message.header.handle.cookie, 0x12);
		assert_int_equal(message.header.match_bits, 0x13);
		assert_int_equal(message.header.portal, 7);
		assert_int_equal(message.header.offset, 0x14);
		assert_int_equal(message.header.length, 1 << 20);
		assert_int_equal(message.cookie, 0x21);
		assert_int_equal(message.sink.key, 0x22);
		assert_int_equal(fragments[0].address, 0x1000);
		assert_int_equal(message_encode(bytes, &message), length);
		assert_memory_equal(bytes, native, length);
	}
}

TEST(every_type_has_its_length_and_is_refused_if_cut_short)
{
	static const uint32_t lengths[][2] = {
		{ MESSAGE_CONNREQ, 56 },         { MESSAGE_CONNACK, 56 },  { MESSAGE_NOOP, 48 },
		{ MESSAGE_IMMEDIATE, 120 + 9 },  { MESSAGE_PUT_REQ, 128 }, { MESSAGE_PUT_NAK, 60 },
		{ MESSAGE_PUT_ACK, 72 + 3084 },  { MESSAGE_PUT_DONE, 60 }, { MESSAGE_GET_DONE, 60 },
		{ MESSAGE_GET_REQ, 136 + 3084 },
	};
	uint8_t bytes[MESSAGE_MAX_BYTES] = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		struct message message = { .type = lengths[i][0],
					   .header = { .type = HEADER_PUT, .payload_bytes = 9 },
					   .sink = { 1, LNET_MAX_FRAGMENTS, fragments } };

		assert_int_equal(message_encode(bytes, &message), lengths[i][1]);
		assert_null(decode(&message, bytes, lengths[i][1]));
		for (uint32_t length = 0; length < lengths[i][1]; length++) {
			assert_non_null(decode(&message, bytes, length));
			memcpy(bytes + 8, &length, sizeof(length));
			assert_non_null(decode(&message, bytes, lengths[i][1]));
		}
	}
}

TEST(a_checksum_is_verified_whichever_sign_the_senders_chars_have)
{
	uint8_t bytes[MESSAGE_MAX_BYTES];
	size_t length = from_hex(bytes, little_get_request);
	struct message message;

	for (int is_signed = 0; is_signed < 2; is_signed++) {
		uint32_t sum = 0;

		memset(bytes + 12, 0, sizeof(sum));
		for (size_t i = 0; i < length; i++)
			sum = (sum << 1 | sum >> 31) + bytes[i] -
			      (is_signed && bytes[i] > 127 ? 256 : 0);
		memcpy(bytes + 12, &(uint32_t){ htole32(sum) }, sizeof(sum));
		assert_null(decode(&message, bytes, length));
		bytes[100] ^= 1;
		assert_string_equal(decode(&message, bytes, length), "its checksum is wrong");
	}
}

TEST(whatever_decodes_stays_within_its_bytes)
{
	uint8_t original[MESSAGE_MAX_BYTES], bytes[MESSAGE_MAX_BYTES];
	size_t length = from_hex(original, little_get_request);
	uint64_t seed = 1;
	struct message message;

	for (int i = 0; i < 100000; i++) {
		memcpy(bytes, original, length);
		bytes[6] = MESSAGE_NOOP + random_below(&seed, 9);
		bytes[random_below(&seed, length)] = random_next(&seed);
		if (!decode(&message, bytes, length))
			assert_true(message_encode(bytes, &message) <= length);
	}
}

TEST(a_reject_is_read_in_either_order_and_anything_else_is_fatal)
{
	uint8_t bytes[REJECT_BYTES];
	struct reject reject;

	from_hex(bytes, "0be91b91 0012 07 00 0000000000000005 0004 0101 00001000");
	reject = reject_decode(bytes, sizeof(bytes));
	reject_encode(bytes, &reject);
	reject = reject_decode(bytes, sizeof(bytes));
	assert_int_equal(reject.reason, REJECT_QUEUE_DEPTH);
	assert_int_equal(reject.stamp, 5);
	assert_int_equal(reject.limits.queue_depth, 4);
	assert_int_equal(reject.limits.fragments, 257);
	assert_int_equal(reject_decode(bytes, sizeof(bytes) - 1).reason, REJECT_FATAL);
	bytes[6] = REJECT_REASON_COUNT;
	assert_int_equal(reject_decode(bytes, sizeof(bytes)).reason, REJECT_FATAL);
}

TEST(nids_read_and_print_as_in_lustre)
{
	static const char *const same[][2] = {
		{ "10.0.0.1@o2ib", "10.0.0.1@o2ib" },
		{ "10.0.0.1", "10.0.0.1@o2ib" },
		{ "10.0.0.1@O2IB0", "10.0.0.1@o2ib" },
		{ "255.255.255.254@o2ib65535", "255.255.255.254@o2ib65535" },
	};
	static const char *const bad[] = { "",
					   "@o2ib",
					   "10.0.0.1@",
					   "10.0.0.1@tcp",
					   "10.0.0.1@o2ib-1",
					   "10.0.0.1@o2ib65536",
					   "10.0.0.1@o2ib1x" };
	char text[LNET_NID_TEXT_SIZE];
	lnet_nid_t nid;

	for (size_t i = 0; i < ARRAY_SIZE(same); i++) {
		assert_int_equal(lnet_nid_parse(same[i][0], &nid), 0);
		assert_string_equal(lnet_nid_format(nid, text), same[i][1]);
	}
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_int_equal(lnet_nid_parse(bad[i], &nid), EINVAL);
	assert_int_equal(lnet_nid_parse("10.0.0.1@o2ib3", &nid), 0);
	assert_int_equal(nid, 0x000500030a000001);
}

TEST(percentiles_are_right_to_two_percent)
{
	static struct histogram histogram;

	for (uint64_t value = 1; value <= 100000; value++)
		histogram_add(&histogram, value);
	assert_int_equal(histogram_percentile(&histogram, 0.0005), 50);
	assert_in_range(histogram_percentile(&histogram, 0.5), 49000, 50000);
	assert_in_range(histogram_percentile(&histogram, 0.99), 97020, 99000);
	histogram_add(&histogram, UINT64_MAX);
	assert_true(histogram_percentile(&histogram, 1) > UINT64_MAX / 100 * 98);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(either_byte_order_is_read_and_the_hosts_is_written),
		cmocka_unit_test(every_type_has_its_length_and_is_refused_if_cut_short),
		cmocka_unit_test(a_checksum_is_verified_whichever_sign_the_senders_chars_have),
		cmocka_unit_test(whatever_decodes_stays_within_its_bytes),
		cmocka_unit_test(a_reject_is_read_in_either_order_and_anything_else_is_fatal),
		cmocka_unit_test(nids_read_and_print_as_in_lustre),
		cmocka_unit_test(percentiles_are_right_to_two_percent),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
