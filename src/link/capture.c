#include "link/capture.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/capture_file.h"
#include "util/clock.h"
#include "util/explain.h"
#include "util/local.h"
#include "util/random.h"
#include "wire/bytes.h"
#include "wire/frame.h"
#include "wire/packet.h"

enum {
	VCRC_BYTES = 2,
	ERF_BYTES = 16,
	ERF_INFINIBAND = 21,
	ERF_VARYING_LENGTH = 4,
	/* RoCEv2 takes its source ports from the dynamic range. */
	FIRST_SOURCE_PORT = 0xc000,
	SMALLEST_MTU_SHIFT = 8,
	LARGEST_MTU_SHIFT = 12,
	RECORD_OVERHEAD = sizeof(struct capture_record) + ERF_BYTES + FRAME_MAX_BYTES +
			  PACKET_MAX_OVERHEAD + VCRC_BYTES,
};

_Static_assert(RECORD_OVERHEAD <= 1 << SMALLEST_MTU_SHIFT, "a burst's records fit twice its size");

struct capture *capture_create(int file, bool is_infiniband)
{
	struct capture *capture = calloc(1, sizeof(*capture));
	struct stat status;

	if (!capture || fstat(file, &status)) {
		close_descriptor(&file);
		free(capture);
		return NULL;
	}
	capture->file = file;
	capture->identity = random_mix(random_mix(status.st_dev) + status.st_ino) | 1;
	capture->is_infiniband = is_infiniband;
	return capture;
}

void capture_destroy(struct capture *capture)
{
	if (capture)
		close_descriptor(&capture->file);
	free(capture);
}

static bool can_be_encoded(const struct burst *burst)
{
	bool has_operands =
		burst->operation == BURST_COMPARE_SWAP || burst->operation == BURST_FETCH_ADD;

	return burst->service < SERVICE_COUNT && burst->operation < BURST_OPERATION_COUNT &&
	       burst->length <= BURST_MAX_BYTES && burst->mtu_shift <= LARGEST_MTU_SHIFT &&
	       (!burst->mtu_shift || burst->mtu_shift >= SMALLEST_MTU_SHIFT) &&
	       (!has_operands || burst->length == sizeof(struct burst_atomic));
}

static void store_erf(uint8_t *at, uint64_t time, size_t length)
{
	/* Seconds, in fixed point with 32 bits of fraction. */
	uint64_t stamp = htole64(time / SECOND << 32 | (time % SECOND << 32) / SECOND);

	at = store_bytes(at, &stamp, sizeof(stamp));
	at = store_be16(at, ERF_INFINIBAND << 8 | ERF_VARYING_LENGTH);
	store_be16(store_be16(store_be16(at, ERF_BYTES + length), 0), length);
}

/* Puts the link's headers before the packet, and seals it. Returns the size of the whole. */
static size_t wrap(struct capture *capture, const struct route *route, uint8_t *frame,
		   size_t length, uint64_t time)
{
	if (capture->is_infiniband) {
		size_t headers = ERF_BYTES + frame_infiniband(frame + ERF_BYTES, route, length);

		store_erf(frame, time, headers - ERF_BYTES + length + VCRC_BYTES);
		icrc_seal_infiniband(route, frame + headers, length);
		/* Each hop makes the VCRC anew, and no reader checks it. */
		store_be16(frame + headers + length, 0);
		return headers + length + VCRC_BYTES;
	}

	size_t headers = frame_roce(frame, route, FIRST_SOURCE_PORT, 0, length);

	icrc_select(&capture->flow, route, FIRST_SOURCE_PORT);
	icrc_seal(&capture->flow, 0, frame + headers, length);
	return headers + length;
}

static size_t header_bytes(const struct capture *capture, const struct route *route)
{
	if (capture->is_infiniband)
		return ERF_BYTES + LRH_BYTES + (route->is_global ? IPV6_HEADER_BYTES : 0);
	return (gid_is_ipv4(&route->dgid) ? IPV4_HEADER_BYTES : IPV6_HEADER_BYTES) +
	       UDP_HEADER_BYTES;
}

void capture_burst(struct capture *capture, const struct route *route, const struct burst *burst,
		   const void *payload, bool has_bad_icrc)
{
	uint64_t now = clock_read(CLOCK_REALTIME);
	size_t used = 0;

	if (capture->has_failed || !can_be_encoded(burst))
		return;
	for (uint32_t index = 0; index < burst_packet_count(burst); index++) {
		uint8_t *frame = capture->records + used + sizeof(struct capture_record);
		uint8_t *packet = frame + header_bytes(capture, route);
		size_t length = packet_encode(packet, burst, payload, index);
		uint32_t size = wrap(capture, route, frame, length, now);
		struct capture_record record = { now / SECOND, now % SECOND, size, size };

		packet[length - 1] ^= has_bad_icrc;
		memcpy(capture->records + used, &record, sizeof(record));
		used += sizeof(record) + size;
	}

	int error = capture_file_append(capture->file, capture->records, used);

	capture->has_failed = error;
	if (error)
		explain("the capture ends here, because its file cannot be written: %s",
			strerror(error));
}
