/*
 * Batches of UDP segments, through a real socket on loopback. The link must deliver just the sound
 * packets, whole and in order, wherever the sink asks for a pause.
 */
#include <net/if.h>
#include <netinet/udp.h>
#include <poll.h>

#include "fuzz/fuzz.h"
#include "link/udp.h"
#include "util/random.h"
#include "wire/frame.h"
#include "wire/icrc.h"
#include "wire/packet.h"

enum {
	SOURCE_PORT = 50000,
	MOST_SEGMENTS = 64,
	/* More than the link reads at once, and fewer than its socket holds. */
	MOST_UNREAD = 10,
	MOST_BYTES = 8192,
	PATIENCE_MS = 20000,
};

/* A step is a uint16_t segment size and a batch. Bit N of its subject spoils every 8th ICRC from N.
 */
enum action_flags {
	THEN_DRAIN = 1 << 0,
	WITH_PAUSES = 1 << 1,
};

struct tally {
	uint64_t segments, packets, hash;
};

static const struct route loopback = { .sgid.raw = { [10] = 0xff, 0xff, 127, 0, 0, 1 },
				       .dgid.raw = { [10] = 0xff, 0xff, 127, 0, 0, 1 } };
static struct udp_link receiver;
static struct tally sent, arrived;
static int sender = -1;
static unsigned unread;
static bool pauses;

static void count(struct tally *tally, const struct burst *burst, const void *payload)
{
	tally->packets++;
	tally->hash = random_mix(tally->hash + burst->psn) + table_hash(payload, burst->length);
}

static bool arrive(UNUSED struct sink *sink, const struct burst *burst, const void *payload,
		   const struct route *origin)
{
	require(gid_equal(&origin->sgid, &loopback.sgid) &&
		gid_equal(&origin->dgid, &loopback.dgid));
	count(&arrived, burst, payload);
	return !pauses || burst->psn % 2;
}

static void open_sockets(void)
{
	static struct sink sink = { .arrive = arrive };
	struct udp_options options = { .interface = if_nametoindex("lo"),
				       .mtu_shift = 12,
				       .socket_buffer = 1 << 20 };
	union socket_address from = gid_to_address(&loopback.sgid, SOURCE_PORT, 0);
	union socket_address to = gid_to_address(&loopback.dgid, ROCE_UDP_PORT, 0);

	require(!udp_link_open(&receiver, &options, &sink, -1));
	receiver.group_sink = &sink;
	udp_link_set_socket(&receiver, udp_socket_open(options.interface, true));
	sender = socket(AF_INET, SOCK_DGRAM, 0);
	require(receiver.socket >= 0 && !bind(sender, &from.any, sizeof(from.ipv4)) &&
		!connect(sender, &to.any, sizeof(to.ipv4)));
}

/* Every segment ends up in one counter. */
static uint64_t segments_counted(void)
{
	const struct packet_counters *counters = &receiver.counters;

	return counters->packets_received + counters->malformed + counters->bad_icrc +
	       counters->congestion_notices;
}

static void drain(void)
{
	while (segments_counted() < sent.segments)
		require(udp_link_drain(&receiver) ||
			poll(&(struct pollfd){ receiver.socket, POLLIN, 0 }, 1, PATIENCE_MS) == 1);
	require(!udp_link_drain(&receiver) && segments_counted() == sent.segments);
	require(arrived.packets == sent.packets && arrived.hash == sent.hash);
	unread = 0;
}

static void seal(uint8_t *bytes, size_t length, uint16_t index, bool spoils)
{
	static struct icrc_flow flow;
	struct packet packet;

	sent.segments++;
	if (!packet_decode(&packet, bytes, length))
		return;
	icrc_select(&flow, &loopback, SOURCE_PORT);
	icrc_seal(&flow, index, bytes, length);
	bytes[length - 1] ^= spoils;
	if (icrc_check(&flow, index, bytes, length))
		count(&sent, &packet.burst, packet.payload);
}

static void run_step(struct step step)
{
	static uint8_t bytes[MOST_BYTES];
	uint16_t wanted, index = 0;

	step_take(&step, &wanted, sizeof(wanted));

	size_t length = min_u64(step.length, sizeof(bytes)), at = 0;
	int size = (int)max_u64(wanted % MOST_BYTES, 1 + length / MOST_SEGMENTS);

	memcpy(bytes, step.bytes, length);
	do
		seal(bytes + at, min_u64(size, length - at), index, step.subject >> index % 8 & 1);
	while (index++, (at += size) < length);
	require(!setsockopt(sender, IPPROTO_UDP, UDP_SEGMENT, &size, sizeof(size)));
	require(send(sender, bytes, length, 0) == (ssize_t)length);
	pauses = step.action & WITH_PAUSES;
	if (++unread == MOST_UNREAD || step.action & THEN_DRAIN)
		drain();
}

unsigned fuzz_run(const uint8_t *bytes, size_t length)
{
	uint64_t before = arrived.packets;

	if (sender < 0)
		open_sockets();
	steps_run(bytes, length, run_step);
	drain();
	return arrived.packets - before;
}

/* Packets of one size but for the last, which is shorter. */
static void seed_batch(uint8_t action, uint8_t spoiled, uint32_t packets)
{
	static const uint8_t payload[64] = { 1, 2, 3 };
	struct {
		uint16_t size;
		uint8_t bytes[MOST_BYTES];
	} batch = { 0 };
	struct burst burst = { .operation = BURST_SEND,
			       .service = SERVICE_RC,
			       .flags = BURST_FIRST | BURST_LAST };
	size_t length = 0;

	for (; burst.psn < packets; burst.psn++) {
		burst.length = burst.psn + 1 < packets ? sizeof(payload) : 3;
		length += packet_encode(batch.bytes + length, &burst, payload, 0);
		batch.size = batch.size ? batch.size : length;
	}
	seed_step(action, spoiled, &batch, sizeof(batch.size) + length);
}

void fuzz_seeds(void)
{
	for (int action = 0; action <= (THEN_DRAIN | WITH_PAUSES); action++) {
		for (uint32_t packets = 0; packets <= MOST_UNREAD; packets++)
			seed_batch(action, 0, packets);
		seed_batch(action, 1 << 2, 8);
		seed_end(MOST_UNREAD * (MOST_UNREAD + 1) / 2 + 7);
	}
}
