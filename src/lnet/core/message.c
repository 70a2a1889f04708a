#include "lnet/core/message.h"

#include <byteswap.h>
#include <endian.h>
#include <string.h>

#define MAGIC 0x0be91b91U
#define VERSION 0x12

enum {
	LENGTH_OFFSET = 8,
	CHECKSUM_OFFSET = 12,
	COMMON_BYTES = 48,
	HEADER_BYTES = 72,
	FRAGMENT_BYTES = 12,
};

/* What follows the common header, in this order. */
enum part {
	PART_LIMITS = 1 << 0,
	PART_HEADER = 1 << 1,
	PART_ECHO = 1 << 2,
	PART_COOKIE = 1 << 3,
	PART_STATUS = 1 << 4,
	PART_SINK = 1 << 5,
	PART_PAYLOAD = 1 << 6,
};

static const struct layout {
	uint8_t parts;
	uint8_t least_bytes; /* without fragments or payload; 0 for an unknown type */
} layouts[UINT8_MAX + 1] = {
	[MESSAGE_CONNREQ] = { PART_LIMITS, MESSAGE_GREETING_BYTES },
	[MESSAGE_CONNACK] = { PART_LIMITS, MESSAGE_GREETING_BYTES },
	[MESSAGE_NOOP] = { 0, COMMON_BYTES },
	[MESSAGE_IMMEDIATE] = { PART_HEADER | PART_PAYLOAD, MESSAGE_PAYLOAD_OFFSET },
	[MESSAGE_PUT_REQ] = { PART_HEADER | PART_COOKIE, 128 },
	[MESSAGE_PUT_NAK] = { PART_ECHO | PART_STATUS, 60 },
	[MESSAGE_PUT_ACK] = { PART_ECHO | PART_COOKIE | PART_SINK, 72 },
	[MESSAGE_PUT_DONE] = { PART_ECHO | PART_STATUS, 60 },
	[MESSAGE_GET_REQ] = { PART_HEADER | PART_COOKIE | PART_SINK, 136 },
	[MESSAGE_GET_DONE] = { PART_ECHO | PART_STATUS, 60 },
};

/* Writing. Each function returns the end of what it stored. */

static uint8_t *put16(uint8_t *at, uint16_t value)
{
	return mempcpy(at, &value, sizeof(value));
}

static uint8_t *put32(uint8_t *at, uint32_t value)
{
	return mempcpy(at, &value, sizeof(value));
}

static uint8_t *put64(uint8_t *at, uint64_t value)
{
	return mempcpy(at, &value, sizeof(value));
}

static uint8_t *put_limits(uint8_t *at, const struct limits *limits)
{
	at = put16(at, limits->queue_depth);
	at = put16(at, limits->fragments);
	return put32(at, limits->message_bytes);
}

static uint8_t *put_header(uint8_t *start, const struct header *header)
{
	uint8_t *at = memset(start, 0, HEADER_BYTES);

	at = put64(at, htole64(header->target.nid));
	at = put64(at, htole64(header->source.nid));
	at = put32(at, htole32(header->target.pid));
	at = put32(at, htole32(header->source.pid));
	at = put32(at, htole32(header->type));
	at = put32(at, htole32(header->payload_bytes));
	at = put64(at, htole64(header->handle.stamp));
	at = put64(at, htole64(header->handle.cookie));
	if (header->type != HEADER_REPLY)
		at = put64(at, htole64(header->match_bits));
	if (header->type == HEADER_PUT)
		at = put64(at, htole64(header->header_data));
	if (header->type == HEADER_PUT || header->type == HEADER_GET)
		at = put32(put32(at, htole32(header->portal)), htole32(header->offset));
	if (header->type == HEADER_ACK || header->type == HEADER_GET)
		put32(at, htole32(header->length));
	return start + HEADER_BYTES;
}

static uint8_t *put_sink(uint8_t *at, const struct descriptor *sink)
{
	at = put32(put32(at, sink->key), sink->count);
	for (uint32_t i = 0; i < sink->count; i++)
		at = put64(put32(at, sink->fragments[i].length), sink->fragments[i].address);
	return at;
}

uint32_t message_encode(uint8_t *bytes, const struct message *message)
{
	unsigned parts = layouts[message->type].parts;
	uint8_t *at = put16(put32(bytes, MAGIC), VERSION);

	*at++ = message->type;
	*at++ = message->credits;
	at = put64(at, 0); /* the length comes last, and the link has a checksum of its own */
	at = put64(put64(at, message->source.nid), message->source.stamp);
	at = put64(put64(at, message->target.nid), message->target.stamp);
	if (parts & PART_LIMITS)
		at = put_limits(at, &message->limits);
	if (parts & PART_HEADER)
		at = put_header(at, &message->header);
	if (parts & PART_ECHO)
		at = put64(at, message->echo);
	if (parts & PART_COOKIE)
		at = put64(at, message->cookie);
	if (parts & PART_STATUS)
		at = put32(at, (uint32_t)message->status);
	if (parts & PART_SINK)
		at = put_sink(at, &message->sink);
	if (parts & PART_PAYLOAD)
		at += message->header.payload_bytes;
	put32(bytes + LENGTH_OFFSET, (uint32_t)(at - bytes));
	return (uint32_t)(at - bytes);
}

void reject_encode(uint8_t bytes[REJECT_BYTES], const struct reject *reject)
{
	uint8_t *at = put16(put32(bytes, MAGIC), VERSION);

	*at++ = reject->reason;
	*at++ = 0;
	put_limits(put64(at, reject->stamp), &reject->limits);
}

/* Reading. The caller has checked the length. */

struct reader {
	const uint8_t *at;
	bool swap;
};

static void take(struct reader *reader, void *value, size_t size)
{
	memcpy(value, reader->at, size);
	reader->at += size;
}

static uint16_t take16(struct reader *reader)
{
	uint16_t value;

	take(reader, &value, sizeof(value));
	return reader->swap ? bswap_16(value) : value;
}

static uint32_t take32(struct reader *reader)
{
	uint32_t value;

	take(reader, &value, sizeof(value));
	return reader->swap ? bswap_32(value) : value;
}

static uint64_t take64(struct reader *reader)
{
	uint64_t value;

	take(reader, &value, sizeof(value));
	return reader->swap ? bswap_64(value) : value;
}

/* Learns the sender's byte order. */
static bool take_magic_and_version(struct reader *reader)
{
	uint32_t magic = take32(reader);

	reader->swap = magic == bswap_32(MAGIC);
	return (magic == MAGIC || reader->swap) && take16(reader) == VERSION;
}

static void take_limits(struct reader *reader, struct limits *limits)
{
	limits->queue_depth = take16(reader);
	limits->fragments = take16(reader);
	limits->message_bytes = take32(reader);
}

static void take_header(struct reader *outer, struct header *header)
{
	struct reader reader = { outer->at, .swap = BYTE_ORDER == BIG_ENDIAN };
	bool is_request;

	outer->at += HEADER_BYTES;
	header->target.nid = take64(&reader);
	header->source.nid = take64(&reader);
	header->target.pid = take32(&reader);
	header->source.pid = take32(&reader);
	header->type = take32(&reader);
	header->payload_bytes = take32(&reader);
	header->handle.stamp = take64(&reader);
	header->handle.cookie = take64(&reader);
	is_request = header->type == HEADER_PUT || header->type == HEADER_GET;
	header->match_bits = header->type != HEADER_REPLY ? take64(&reader) : 0;
	header->header_data = header->type == HEADER_PUT ? take64(&reader) : 0;
	header->portal = is_request ? take32(&reader) : 0;
	header->offset = is_request ? take32(&reader) : 0;
	header->length =
		header->type == HEADER_ACK || header->type == HEADER_GET ? take32(&reader) : 0;
}

static const char *take_sink(struct reader *reader, struct descriptor *sink, size_t bytes_left)
{
	sink->key = take32(reader);
	sink->count = take32(reader);
	if (sink->count < 1 || sink->count > LNET_MAX_FRAGMENTS)
		return "its descriptor has no fragments, or more than 257";
	if (sink->count * FRAGMENT_BYTES > bytes_left)
		return "it is too short for its fragments";
	for (uint32_t i = 0; i < sink->count; i++) {
		sink->fragments[i].length = take32(reader);
		sink->fragments[i].address = take64(reader);
	}
	return NULL;
}

/* The kernel sums plain chars, whose sign depends on its architecture and release. */
static bool checksum_matches(const uint8_t *bytes, size_t length, uint32_t wanted, bool is_signed)
{
	uint32_t sum = 0;

	for (size_t i = 0; i < length; i++) {
		sum = sum << 1 | sum >> 31;
		if (i < CHECKSUM_OFFSET || i >= CHECKSUM_OFFSET + sizeof(sum))
			sum += is_signed ? (uint32_t)(int8_t)bytes[i] : bytes[i];
	}
	return (sum ? sum : 1) == wanted;
}

static const char *take_body(struct reader *reader, struct message *message, size_t variable_bytes)
{
	unsigned parts = layouts[message->type].parts;

	if (parts & PART_LIMITS)
		take_limits(reader, &message->limits);
	if (parts & PART_HEADER)
		take_header(reader, &message->header);
	if (parts & PART_ECHO)
		message->echo = take64(reader);
	if (parts & PART_COOKIE)
		message->cookie = take64(reader);
	if (parts & PART_STATUS)
		message->status = (int32_t)take32(reader);
	if (parts & PART_SINK)
		return take_sink(reader, &message->sink, variable_bytes);
	if (parts & PART_PAYLOAD && message->header.payload_bytes > variable_bytes)
		return "it is too short for its payload";
	message->payload = reader->at;
	return NULL;
}

const char *message_decode(struct message *message, const uint8_t *bytes, size_t length)
{
	struct reader reader = { bytes, false };
	uint32_t claimed, checksum, least;

	if (length < COMMON_BYTES)
		return "it is shorter than a header";
	if (!take_magic_and_version(&reader))
		return "it is not version 0x12 of o2iblnd";
	message->type = *reader.at++;
	message->credits = *reader.at++;
	claimed = take32(&reader);
	checksum = take32(&reader);
	least = layouts[message->type].least_bytes;
	if (!least)
		return "its type is unknown";
	if (claimed < least || claimed > length)
		return "its length is wrong";
	if (checksum && !checksum_matches(bytes, claimed, checksum, false) &&
	    !checksum_matches(bytes, claimed, checksum, true))
		return "its checksum is wrong";
	message->source.nid = take64(&reader);
	message->source.stamp = take64(&reader);
	message->target.nid = take64(&reader);
	message->target.stamp = take64(&reader);
	return take_body(&reader, message, claimed - least);
}

struct reject reject_decode(const uint8_t *bytes, size_t length)
{
	struct reader reader = { bytes, false };
	struct reject reject = { .reason = REJECT_FATAL };

	if (length < REJECT_BYTES || !take_magic_and_version(&reader))
		return reject;
	if (*reader.at >= REJECT_RACE && *reader.at < REJECT_REASON_COUNT)
		reject.reason = *reader.at;
	reader.at += 2;
	reject.stamp = take64(&reader);
	take_limits(&reader, &reject.limits);
	return reject;
}
