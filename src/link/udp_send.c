/* Cuts bursts into packets, gathers those into batches, and decides when they leave. */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/udp.h>

#include "link/udp_timing.h"
#include "util/explain.h"
#include "wire/frame.h"

/* An ACK waits for a reply only where replies have been coming this fast. */
#define QUICK_REPLY (20 * MICROSECOND)
/* A stream that pauses only this long, as it does to wait for room in its QP, is still a stream. */
#define STREAM_PAUSE (100 * MICROSECOND)
/* More requests than this without an answer are a stream too, whichever QPs they come from. */
#define STREAM_LENGTH 8

struct send_request {
	struct iovec data;
	_Alignas(struct cmsghdr) char control[3 * CMSG_SPACE(sizeof(int))];
};

static void add_control(struct msghdr *message, int level, int type, const void *value, size_t size)
{
	struct cmsghdr *header = (void *)((char *)message->msg_control + message->msg_controllen);

	memset(header, 0, CMSG_SPACE(sizeof(int)));
	*header = (struct cmsghdr){ CMSG_LEN(size), level, type };
	memcpy(CMSG_DATA(header), value, size);
	message->msg_controllen += CMSG_SPACE(size);
}

/* Seals the batch's packets with the IPv4 IDs that they will get, and describes it to the kernel.
 */
static void prepare(struct udp_path *path, const struct udp_batch *batch, struct msghdr *message,
		    struct send_request *request)
{
	bool is_ipv4 = path->flow.is_ipv4;
	int level = is_ipv4 ? IPPROTO_IP : IPPROTO_IPV6;
	uint8_t *bytes = path->queue + batch->offset;

	for (uint32_t id = 0, at = 0; id < batch->count; id++, at += batch->segment)
		icrc_seal(&path->flow, id, bytes + at, min_u64(batch->segment, batch->length - at));
	request->data = (struct iovec){ bytes, batch->length };
	message->msg_iov = &request->data;
	message->msg_iovlen = 1;
	message->msg_control = request->control;
	if (batch->count > 1)
		add_control(message, IPPROTO_UDP, UDP_SEGMENT, &batch->segment, sizeof(uint16_t));
	if (batch->traffic_class)
		add_control(message, level, is_ipv4 ? IP_TOS : IPV6_TCLASS,
			    &(int){ batch->traffic_class }, sizeof(int));
	/* IP has no use for a limit of 0, so that leaves the host's default. */
	if (batch->hop_limit)
		add_control(message, level, is_ipv4 ? IP_TTL : IPV6_HOPLIMIT,
			    &(int){ batch->hop_limit }, sizeof(int));
}

/* Returns how many of the batches the kernel took, or -1. */
static int send_batches(struct udp_path *path, const struct udp_batch *batches, uint32_t count)
{
	union socket_address peer =
		gid_to_address(&path->key.dgid, ROCE_UDP_PORT, path->link->options.interface);
	struct mmsghdr messages[QUEUE_BATCHES];
	struct send_request requests[QUEUE_BATCHES];

	for (uint32_t i = 0; i < count; i++) {
		messages[i] = (struct mmsghdr){ .msg_hdr = { &peer, sizeof(peer) } };
		prepare(path, &batches[i], &messages[i].msg_hdr, &requests[i]);
	}

	int sent = sendmmsg(path->socket.descriptor, messages, count, 0);

	for (int i = 0; i < sent; i++)
		path->link->counters.packets_sent += batches[i].count;
	return sent;
}

/* Does without segmentation offload. Returns 1 once the whole batch has gone, or -1. */
static int send_singly(struct udp_path *path, struct udp_batch *batch)
{
	while (batch->count) {
		struct udp_batch single = *batch;

		single.count = 1;
		single.length = min_u64(batch->segment, batch->length);
		if (send_batches(path, &single, 1) < 0)
			return -1;
		batch->offset += single.length;
		batch->length -= single.length;
		batch->count--;
	}
	return 1;
}

static int send_some(struct udp_path *path)
{
	struct udp_batch *next = &path->batches[path->first_batch];

	if (unlikely(path->link->lacks_gso))
		return send_singly(path, next);

	int sent = send_batches(path, next, path->batch_count - path->first_batch);

	if (likely(sent > 0) || next->count == 1 || (errno != EIO && errno != EINVAL))
		return sent;
	/* The interface cannot segment, or else the packets are at fault and will say how. */
	sent = send_singly(path, next);
	path->link->lacks_gso = sent > 0;
	return sent;
}

static COLD void lose_batch(struct udp_path *path, int error)
{
	if (error != path->last_error)
		explain("packets from %s to %s are lost: %s", gid_format(&path->key.sgid).text,
			gid_format(&path->key.dgid).text, strerror(error));
	path->last_error = error;
	path->link->counters.send_failures += path->batches[path->first_batch++].count;
}

/* Returns false if the socket cannot be watched. */
static bool block(struct udp_path *path)
{
	struct epoll_event event = { EPOLLOUT, { .ptr = &path->socket } };

	path->is_blocked =
		epoll_ctl(path->link->epoll, EPOLL_CTL_ADD, path->socket.descriptor, &event) == 0;
	return path->is_blocked;
}

/* Empties the queue, unless the socket fills up first. */
static void transmit(struct udp_path *path)
{
	int saved = errno;
	int open_error = path->socket.descriptor < 0 ? udp_path_open_socket(path) : 0;

	while (!path->is_blocked && path->first_batch < path->batch_count) {
		int sent = open_error ? -1 : send_some(path);

		if (sent > 0) {
			path->first_batch += sent;
			path->last_error = 0;
		} else if (open_error || errno != EAGAIN || !block(path)) {
			lose_batch(path, open_error ? open_error : errno);
		}
	}
	if (!path->is_blocked)
		path->first_batch = path->batch_count = path->used = 0;
	errno = saved;
}

static bool batch_is_full(const struct udp_batch *batch)
{
	return batch->count == BATCH_MAX_PACKETS ||
	       batch->length + batch->segment > BATCH_MAX_BYTES;
}

static bool batch_takes(const struct udp_batch *batch, const struct route *route, size_t length)
{
	return length <= batch->segment && batch->length == batch->count * batch->segment &&
	       batch->traffic_class == route->traffic_class &&
	       batch->hop_limit == route->hop_limit && !batch_is_full(batch);
}

/* Begins a batch for the packet that lies just past the queue's end. */
static void begin_batch(struct udp_path *path, const struct route *route, size_t length)
{
	const uint8_t *packet = path->queue + path->used;

	/* Between batches is the place to send, since a batch costs much the same at any size. */
	if (path->batch_count >= QUEUE_BATCH_MARK || path->used >= QUEUE_BYTE_MARK) {
		transmit(path);
		memmove(path->queue + path->used, packet, length);
	}
	path->batches[path->batch_count++] = (struct udp_batch){
		.offset = path->used,
		.segment = length,
		.traffic_class = route->traffic_class,
		.hop_limit = route->hop_limit,
	};
}

static void enqueue(struct udp_path *path, const struct route *route, const struct burst *burst,
		    const void *payload)
{
	for (uint32_t i = 0, count = burst_packet_count(burst); i < count; i++) {
		size_t length = packet_encode(path->queue + path->used, burst, payload, i);

		if (!path->batch_count ||
		    !batch_takes(&path->batches[path->batch_count - 1], route, length))
			begin_batch(path, route, length);

		struct udp_batch *batch = &path->batches[path->batch_count - 1];

		batch->count++;
		batch->length += length;
		path->used += length;
		if (batch_is_full(batch))
			transmit(path);
	}
}

static void enqueue_ack(struct udp_path *path)
{
	if (path->has_ack)
		enqueue(path, &path->ack_route, &path->ack, NULL);
	path->has_ack = false;
}

static void hold_ack(struct udp_path *path, const struct route *route, const struct burst *ack)
{
	/* An SRD QP has many flows, which the other two fields tell apart. */
	if (path->ack.dest_qp != ack->dest_qp || path->ack.source_qp != ack->source_qp ||
	    path->ack.pkey != ack->pkey || psn_distance(ack->psn, path->ack.psn) < 0)
		enqueue_ack(path);
	path->ack = *ack;
	path->ack_route = *route;
	path->has_ack = true;
	path->ack_time = clock_now();
	path->link->is_urgent |= !path->expects_reply && !path->link->is_mid_batch;
}

static uint32_t count_unanswered(struct udp_path *path)
{
	if (path->responses_seen != path->link->responses)
		path->unanswered = 0;
	path->responses_seen = path->link->responses;
	return ++path->unanswered;
}

/* Learns what a request says about the program's habits, and returns whether it can wait. */
static bool note_request(struct udp_path *path, const struct burst *request)
{
	bool is_streaming = request->flags & BURST_STREAMING;

	if (request->flags & BURST_ACK_REQUEST) {
		timing_on_request(path, request);
		is_streaming |=
			request->flags & BURST_LAST && count_unanswered(path) > STREAM_LENGTH;
	}
	if (path->ack_time) {
		path->expects_reply = clock_now() - path->ack_time < QUICK_REPLY;
		path->ack_time = 0;
	}
	path->is_streaming |= is_streaming;
	if (!is_streaming && path->streamed_at && clock_now() - path->streamed_at > STREAM_PAUSE)
		path->streamed_at = 0;
	/* Nobody waits for the middle of a message while half a window is ahead of it. */
	return is_streaming || path->streamed_at ||
	       (!(request->flags & BURST_LAST) && path->path.in_flight > path->path.max_window / 2);
}

bool udp_path_send(struct path *base, const struct route *route, const struct burst *burst,
		   const void *payload)
{
	struct udp_path *path = container_of(base, struct udp_path, path);

	if (unlikely(path->is_blocked))
		return false;
	base->ticket++;
	if (!list_is_linked(&path->unsent))
		list_append(&path->link->unsent, &path->unsent);
	if (burst->operation == BURST_ACK && (burst->syndrome & SYNDROME_KIND) == SYNDROME_ACK) {
		hold_ack(path, route, burst);
		return true;
	}
	if (burst_is_response(burst))
		enqueue_ack(path); /* responses keep their order */
	path->link->is_urgent |= burst_is_response(burst) || !note_request(path, burst);
	enqueue(path, route, burst, payload);
	return true;
}

static void flush(struct udp_path *path)
{
	if (path->has_ack && path->ack_time)
		path->expects_reply = false;
	/* An ACK is short, so it can ride at the end of the last batch. */
	enqueue_ack(path);
	transmit(path);
	if (path->is_streaming)
		path->streamed_at = clock_now();
	path->is_streaming = false;
}

/* The peer has plenty to go on with, and its next ACK will let the transport fill the batch. */
static bool will_be_filled(const struct udp_path *path)
{
	return !list_is_empty(&path->path.waiting) && !path->has_ack && path->batch_count == 1 &&
	       path->path.in_flight > 4 * path->batches[0].count + BATCH_MAX_PACKETS;
}

void udp_link_flush(struct udp_link *link)
{
	list_for_each_safe(struct udp_path, path, &link->unsent, unsent) {
		if (!link->is_urgent && will_be_filled(path))
			continue;
		list_remove(&path->unsent);
		flush(path);
	}
	link->is_urgent = false;
}

void udp_path_writable(struct watch *watch, UNUSED uint32_t events)
{
	struct udp_path *path = container_of(watch, struct udp_path, socket);
	struct udp_link *link = path->link;

	epoll_ctl(link->epoll, EPOLL_CTL_DEL, watch->descriptor, NULL);
	path->is_blocked = false;
	flush(path);
	if (!path->is_blocked)
		link->sink->room(link->sink, &path->path);
}
