#include "link/tap.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "util/faults.h"
#include "util/local.h"
#include "util/timer.h"
#include "wire/packet.h"

/* How long a packet waits for another to overtake it. */
#define REORDER_WAIT (1 * MILLISECOND)

enum {
	/* Like a switch with full buffers, the tap loses what it cannot hold. */
	MAX_HELD_BYTES = 64 << 20,
	/* What a ring needs in order to recover quickly, once it can lose packets. */
	LOSSY_WINDOW = 128,
	LOSSY_PROBE_DELAY = 1 * MILLISECOND,
	LOSSY_KINDS = FAULT_BIT(FAULT_DROP) | FAULT_BIT(FAULT_CORRUPT) | FAULT_BIT(FAULT_REORDER),
};

struct tap {
	struct sink *sink;
	struct sink inner; /* the transport's operations, which still take `sink` */
	struct rings *rings;
	struct capture *capture;
	struct list lanes;
	struct timers timers;
	struct watch clock;
	size_t held_bytes;
	bool is_sending;
};

/* A tapped path. Its packets leave in the order of its queue. */
struct lane {
	struct path_ops ops;
	const struct path_ops *inner;
	struct path *path;
	struct tap *tap;
	struct list link, queue;
	struct timer timer;
	bool is_blocked;

	/* Where the latest packet that a rule lost or delayed was going, and that rule. */
	uint32_t victim;
	char rule[FAULT_TEXT_SIZE];
};

struct parcel {
	struct list link;
	uint64_t due;
	bool lets_one_pass, is_captured;
	struct route route;
	struct burst burst;
	_Alignas(8) uint8_t payload[];
};

static struct lane *lane_of(const struct path *path)
{
	return container_of(path->ops, struct lane, ops);
}

static void discard(struct tap *tap, struct parcel *parcel)
{
	tap->held_bytes -= sizeof(*parcel) + parcel->burst.length;
	list_remove(&parcel->link);
	free(parcel);
}

static bool hand_on(struct lane *lane, const struct route *route, const struct burst *burst,
		    const void *payload)
{
	lane->tap->is_sending = true;

	bool is_taken = lane->inner->send(lane->path, route, burst, payload);

	lane->tap->is_sending = false;
	return is_taken;
}

static void record(struct tap *tap, const struct route *route, const struct burst *burst,
		   const void *payload)
{
	if (tap->capture)
		capture_burst(tap->capture, route, burst, payload, false);
}

/* Each packet is captured before it is sent, or its answer could get into the file first. */
static void pump(struct lane *lane, uint64_t now)
{
	struct tap *tap = lane->tap;

	list_for_each_safe(struct parcel, parcel, &lane->queue, link) {
		if (parcel->due > now) {
			timer_start(&tap->timers, &lane->timer, parcel->due);
			watch_set_timer(&tap->clock, timers_next(&tap->timers));
			return;
		}
		if (!parcel->is_captured)
			record(tap, &parcel->route, &parcel->burst, parcel->payload);
		parcel->is_captured = true;
		parcel->lets_one_pass = false;
		lane->is_blocked = !hand_on(lane, &parcel->route, &parcel->burst, parcel->payload);
		if (lane->is_blocked)
			return;
		discard(tap, parcel);
	}
}

/* Returns NULL if the burst is lost. */
static struct parcel *enqueue(struct lane *lane, const struct route *route,
			      const struct burst *burst, const void *payload)
{
	size_t size = sizeof(struct parcel) + burst->length;
	struct parcel *parcel = lane->tap->held_bytes < MAX_HELD_BYTES ? malloc(size) : NULL;
	struct parcel *last = container_of(lane->queue.previous, struct parcel, link);

	if (!parcel)
		return NULL;
	*parcel = (struct parcel){ .route = *route, .burst = *burst };
	if (burst->length)
		memcpy(parcel->payload, payload, burst->length);
	lane->tap->held_bytes += size;
	if (list_is_empty(&lane->queue) || !last->lets_one_pass) {
		list_append(&lane->queue, &parcel->link);
		return parcel;
	}
	last->lets_one_pass = false;
	last->due = 0;
	list_append(&last->link, &parcel->link);
	return parcel;
}

static struct fault_event describe(const struct tap *tap, const struct burst *burst)
{
	static const uint8_t opcodes[BURST_OPERATION_COUNT] = {
		[BURST_SEND] = FAULT_SEND,
		[BURST_WRITE] = FAULT_WRITE,
		[BURST_ATOMIC_WRITE] = FAULT_WRITE,
		[BURST_READ] = FAULT_READ,
		[BURST_READ_RESPONSE] = FAULT_READ,
		[BURST_COMPARE_SWAP] = FAULT_ATOMIC,
		[BURST_FETCH_ADD] = FAULT_ATOMIC,
		[BURST_ATOMIC_ACK] = FAULT_ATOMIC,
		[BURST_ACK] = FAULT_ACK,
	};
	/* SRD keeps something else above its 16 bits of QP number. */
	uint32_t qp = burst->service == SERVICE_SRD ? (uint16_t)burst->source_qp : burst->source_qp;
	const struct qp_record *record = board_find_qp(tap->rings->board, qp);

	return (struct fault_event){ .qp = qp,
				     .qp_serial = record ? record->serial : 0,
				     .opcode = opcodes[burst->operation] };
}

static void blame(struct lane *lane, const struct burst *burst, const struct fault_rule *rule)
{
	lane->victim = burst->dest_qp;
	memcpy(lane->rule, rule->text, sizeof(lane->rule));
}

static void disturb(struct lane *lane, const struct route *route, const struct burst *packet,
		    const void *payload, uint64_t now)
{
	struct fault_event event = describe(lane->tap, packet);
	struct fault_rule rule;

	if (faults_fire(FAULT_DROP, &event, &rule)) {
		blame(lane, packet, &rule);
		return;
	}

	bool is_corrupt = faults_fire(FAULT_CORRUPT, &event, &rule);

	/* The receiver's check of the ICRC would discard it. */
	if (is_corrupt && !rule.is_silent) {
		if (lane->tap->capture)
			capture_burst(lane->tap->capture, route, packet, payload, true);
		blame(lane, packet, &rule);
		return;
	}
	if (faults_fire(FAULT_DUPLICATE, &event, &rule))
		enqueue(lane, route, packet, payload);

	struct parcel *parcel = enqueue(lane, route, packet, payload);

	if (!parcel)
		return;
	if (is_corrupt && packet->length)
		parcel->payload[packet->length / 2] ^= 1;
	if (faults_fire(FAULT_DELAY, &event, &rule)) {
		parcel->due = now + rule.duration;
		blame(lane, packet, &rule);
	} else if (faults_fire(FAULT_REORDER, &event, &rule) && parcel->link.next == &lane->queue) {
		parcel->due = now + REORDER_WAIT;
		parcel->lets_one_pass = true;
	}
}

/* Rules act on packets, as a network does. */
static void disturb_each(struct lane *lane, const struct route *route, const struct burst *burst,
			 const uint8_t *payload, uint64_t now)
{
	uint32_t count = burst_packet_count(burst);

	if (faults_kinds & LOSSY_KINDS && !lane->path->max_window) {
		lane->path->max_window = LOSSY_WINDOW;
		lane->path->probe_delay = LOSSY_PROBE_DELAY;
	}
	for (uint32_t index = 0; index < count; index++) {
		uint32_t offset = index << burst->mtu_shift;
		struct burst packet = *burst;

		packet.psn = (burst->psn + index) & PSN_MASK;
		packet.length = index + 1 < count ? 1u << burst->mtu_shift : burst->length - offset;
		if (index)
			packet.flags &= ~BURST_FIRST;
		if (index + 1 < count)
			packet.flags &= BURST_FIRST | BURST_ACK_REQUEST | BURST_STREAMING;
		disturb(lane, route, &packet, offset ? payload + offset : payload, now);
	}
}

/* A link keeps room for ACKs, so that one is out before its completion is seen. */
static bool lets_ack_pass(const struct lane *lane)
{
	list_for_each(struct parcel, parcel, &lane->queue, link)
		if (burst_is_response(&parcel->burst))
			return false;
	return !(faults_kinds & FAULTS_ON_PACKETS);
}

static bool send_burst(struct path *path, const struct route *route, const struct burst *burst,
		       const void *payload)
{
	struct lane *lane = lane_of(path);
	uint64_t now = clock_now();

	/* The path to a multicast group sends through other paths. */
	if (lane->tap->is_sending)
		return lane->inner->send(path, route, burst, payload);
	if (faults_condition & FAULTS_PORT_DOWN)
		return true;
	if (lane->is_blocked) {
		if (burst->operation != BURST_ACK || !lets_ack_pass(lane) ||
		    !hand_on(lane, route, burst, payload))
			return false;
		record(lane->tap, route, burst, payload);
		return true;
	}
	if (faults_kinds & FAULTS_ON_PACKETS)
		disturb_each(lane, route, burst, payload, now);
	else
		enqueue(lane, route, burst, payload);
	pump(lane, now);
	return true;
}

static bool is_slow(struct path *path, uint32_t dest_qp, uint32_t ticket)
{
	struct lane *lane = lane_of(path);

	return lane->is_blocked || lane->inner->is_slow(path, dest_qp, ticket);
}

static void diagnose(struct path *path, uint32_t dest_qp, char *text, size_t room)
{
	struct lane *lane = lane_of(path);
	size_t length;

	if (faults_condition & FAULTS_PORT_DOWN) {
		snprintf(text, room, "was lost, because the fault \"port=down\" is in force");
		return;
	}
	if (lane->inner->diagnose)
		lane->inner->diagnose(path, dest_qp, text, room);
	length = strlen(text);
	if (lane->victim == dest_qp)
		snprintf(text + length, room - length, "; the fault \"%s\" struck packets to it",
			 lane->rule);
}

static bool is_tapped(const struct path *path)
{
	return path->ops->send == send_burst;
}

bool tap_path(struct tap *tap, struct path *path)
{
	if (is_tapped(path))
		return true;

	struct lane *lane = malloc(sizeof(*lane));

	if (!lane)
		return false;
	*lane = (struct lane){
		.ops = { send_burst, path->ops->is_slow ? is_slow : NULL, diagnose },
		.inner = path->ops,
		.path = path,
		.tap = tap,
	};
	list_init(&lane->queue);
	list_append(&tap->lanes, &lane->link);
	path->ops = &lane->ops;
	return true;
}

/* A ring carries no addresses for a connected QP, whose own lead the other way. */
static void record_arrival(struct tap *tap, const struct burst *burst, const void *payload,
			   const struct route *origin)
{
	const struct qp_record *qp = board_find_qp(tap->rings->board, burst->dest_qp);
	struct route route = origin ? *origin
			     : qp   ? route_reversed(&qp->route)
				    : (struct route){ 0 };
	const struct ring *ring = tap->rings->reading;

	if (!ring || ring->captured_to != tap->capture->identity)
		record(tap, &route, burst, payload);
}

static bool on_arrival(struct sink *sink, const struct burst *burst, const void *payload,
		       const struct route *origin)
{
	struct tap *tap = sink->tap;
	bool is_down = faults_condition & FAULTS_PORT_DOWN;

	if (tap->capture && !is_down)
		record_arrival(tap, burst, payload, origin);
	tap->rings->reading = NULL;
	return is_down || tap->inner.arrive(sink, burst, payload, origin);
}

static void on_room(struct sink *sink, struct path *path)
{
	struct tap *tap = sink->tap;

	if (is_tapped(path)) {
		lane_of(path)->is_blocked = false;
		pump(lane_of(path), clock_now());
	}
	tap->inner.room(sink, path);
}

static void on_lost(struct sink *sink, struct path *path)
{
	struct tap *tap = sink->tap;

	tap->inner.lost(sink, path);
	if (!is_tapped(path))
		return;

	struct lane *lane = lane_of(path);

	list_for_each_safe(struct parcel, parcel, &lane->queue, link)
		discard(tap, parcel);
	timer_stop(&tap->timers, &lane->timer);
	list_remove(&lane->link);
	path->ops = lane->inner;
	free(lane);
}

static void on_time(struct watch *watch, UNUSED uint32_t events)
{
	struct tap *tap = container_of(watch, struct tap, clock);
	uint64_t now = clock_now();

	for (struct timer *timer; (timer = timers_pop(&tap->timers, now));) {
		struct lane *lane = container_of(timer, struct lane, timer);

		if (!lane->is_blocked)
			pump(lane, now);
	}
	watch_set_timer(watch, timers_next(&tap->timers));
	tap->rings->needs_look = true;
}

void tap_flush(struct tap *tap)
{
	list_for_each(struct lane, lane, &tap->lanes, link)
		pump(lane, NEVER);
}

struct tap *tap_create(struct rings *rings, struct capture *capture)
{
	struct tap *tap = malloc(sizeof(*tap));
	struct sink *sink = rings->sink;

	if (!tap)
		return NULL;
	*tap = (struct tap){ sink, *sink, rings, capture, .clock.ready = on_time };
	errno = watch_start_timer(rings->epoll, &tap->clock);
	if (errno) {
		free(tap);
		return NULL;
	}
	list_init(&tap->lanes);
	sink->arrive = on_arrival;
	sink->room = on_room;
	sink->lost = on_lost;
	sink->tap = tap;
	rings->reading = NULL;
	rings->captured_to = capture ? capture->identity : 0;
	return tap;
}

void tap_drop(struct tap *tap)
{
	close_descriptor(&tap->clock.descriptor);
}

void tap_destroy(struct tap *tap)
{
	watch_end(tap->rings->epoll, &tap->clock);
	*tap->sink = tap->inner;
	free(tap);
}
