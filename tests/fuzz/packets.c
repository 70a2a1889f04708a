/* Packets off the wire: through the ICRC check and the decoder, and on into a live transport. */
#include <stdlib.h>

#include "fuzz/victim.h"
#include "wire/icrc.h"
#include "wire/packet.h"

enum {
	TOGGLE_ROOM = VICTIM_ACTION_COUNT,
	ACTION_COUNT
};

static struct node *node;
static struct path path;
static bool is_full;
static uint8_t wire[BURST_MAX_BYTES + PACKET_MAX_OVERHEAD];

/* Whatever it has been told, the transport sends only well-formed packets. */
static bool send_burst(UNUSED struct path *unused, UNUSED const struct route *route,
		       const struct burst *burst, const void *payload)
{
	struct packet packet;

	if (burst->operation == BURST_READ_RESPONSE)
		victim_check_response(payload, burst->length);
	for (uint32_t index = 0; !is_full && index < burst_packet_count(burst); index++)
		require(packet_decode(&packet, wire, packet_encode(wire, burst, payload, index)));
	return !is_full;
}

static struct path *find_path(UNUSED struct transport *transport, UNUSED const struct route *route,
			      UNUSED uint32_t dest_qp)
{
	return &path;
}

static void take_packet(struct step step)
{
	static struct icrc_flow flow;
	struct sink *sink = &node->transport.sink;
	struct route origin = victim_origin();
	struct route ipv4 = { .sgid.raw = { [10] = 0xff, 0xff },
			      .dgid.raw = { [10] = 0xff, 0xff } };
	struct packet packet;

	if (!packet_decode(&packet, step.bytes, step.length))
		return;
	/* Anyone can make a right ICRC, so the verdict is ignored. */
	icrc_select(&flow, step.subject & 1 ? &origin : &ipv4, 0);
	icrc_check(&flow, step.subject, step.bytes, step.length);
	victim_aim(&packet.burst);
	packet.burst.psn &= PSN_MASK;
	sink->arrive(sink, &packet.burst, packet.payload, &origin);
}

static void run_step(struct step step)
{
	step.action %= ACTION_COUNT;
	if (step.action == VICTIM_ARRIVAL)
		take_packet(step);
	else if (step.action != TOGGLE_ROOM)
		victim_act(step);
	else if (!(is_full = !is_full))
		node->transport.sink.room(&node->transport.sink, &path);
	/* A link delivers in batches, with no flush in between. */
	if (step.action != VICTIM_ARRIVAL || !(step.subject & 2))
		victim_settle();
}

unsigned fuzz_run(const uint8_t *bytes, size_t length)
{
	static const struct path_ops ops = { .send = send_burst };
	static const struct victim_link link = { .find_path = find_path };

	if (!length)
		return 0;
	path_init(&path, &ops);
	path.max_window = 16;
	path.read_bytes = 1024;
	path.probe_delay = MILLISECOND;
	is_full = false;
	node = victim_start(bytes[0] & 1);
	victim_open(&link);
	steps_run(bytes + 1, length - 1, run_step);

	unsigned accepted = victim_end();

	require(!path.in_flight);
	return accepted;
}

/* Each packet's PSN counts from the one that is expected when it arrives. */
static void seed_arrival(const struct burst *burst, const void *payload)
{
	for (uint32_t index = 0; index < burst_packet_count(burst); index++) {
		struct burst shifted = *burst;

		shifted.psn -= index;
		seed_step(VICTIM_ARRIVAL, 0, wire, packet_encode(wire, &shifted, payload, index));
	}
}

void fuzz_seeds(void)
{
	victim_seeds(seed_arrival);
}
