/* A connected stream: its buffers, its credits, and its end. */
#include <byteswap.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "rsocket/stream.h"

#define OPERATION_SHIFT 29
#define VALUE_MASK ((1u << OPERATION_SHIFT) - 1)
#define RECEIVE_ID UINT64_MAX

enum {
	HELLO_VERSION = 1,
	HELLO_BIG_ENDIAN = 1 << 0,
	HELLO_HAS_MAPPINGS = 1 << 1,
	OWN_BYTE_ORDER = __BYTE_ORDER == __BIG_ENDIAN ? HELLO_BIG_ENDIAN : 0,
	LARGEST_EXACT_SLOTS = 128,

	/* Kept free of data in the send queue, so that credit can always be given. */
	CONTROL_SLOTS = 4,
	/* Control messages take a receive but no credit. */
	SPARE_RECEIVES = 8,
	/* A long send goes in pieces, so that copying overlaps the transfer. */
	LARGEST_WRITE = 32768,
};

static uint32_t immediate(enum operation operation, uint32_t value)
{
	return (uint32_t)operation << OPERATION_SHIFT | value;
}

static uint32_t half_inbox(const struct stream *stream)
{
	return stream->socket.options.receive_bytes / 2;
}

static struct target swap_target(struct target target, bool swaps)
{
	return swaps ? (struct target){ bswap_64(target.address), bswap_32(target.key),
					bswap_32(target.length) }
		     : target;
}

void stream_end(struct stream *stream, int failure)
{
	if (stream->state == STREAM_ENDED)
		return;
	stream->state = STREAM_ENDED;
	stream->socket.error = stream->failure = failure;
	socket_rouse(&stream->socket);
}

static int post_receive(struct stream *stream)
{
	struct ibv_recv_wr *bad, request = { .wr_id = RECEIVE_ID };

	return ibv_post_recv(stream->id->qp, &request, &bad);
}

/* `bytes` are in the outbox, unless they are few enough to go inline. */
static void post_write(struct stream *stream, uint32_t message, const void *bytes, struct target to)
{
	bool is_silent = message >> OPERATION_SHIFT == OPERATION_DIRECT ||
			 message == immediate(OPERATION_CONTROL, CONTROL_KEEP_ALIVE);
	struct ibv_sge piece = { (uintptr_t)bytes, to.length, stream->local_region->lkey };
	struct ibv_send_wr *bad, request = {
		.wr_id = message,
		.sg_list = &piece,
		.num_sge = to.length != 0,
		.opcode = is_silent ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_WRITE_WITH_IMM,
		.send_flags = to.length <= (uint32_t)stream->socket.options.inline_bytes
				      ? IBV_SEND_INLINE
				      : 0,
		.imm_data = htobe32(message),
		.wr.rdma = { to.address, to.key },
	};
	int error = ibv_post_send(stream->id->qp, &request, &bad);

	if (error)
		stream_end(stream, error);
}

static int make_buffers(struct stream *stream)
{
	struct socket_options *options = &stream->socket.options;
	size_t table = round_up(TARGETS * sizeof(struct target) +
					options->map_slots * sizeof(struct mapping),
				CACHE_LINE);
	char *block = calloc(1, table + options->receive_bytes);

	stream->targets = (struct target *)(void *)block;
	stream->outbox = malloc(options->send_bytes);
	stream->known_mappings = calloc(options->map_slots + 1, sizeof(struct mapping));
	if (!block || !stream->outbox || !stream->known_mappings)
		return refuse(ENOMEM, "no memory for the socket's buffers");
	stream->peer_mappings = (volatile struct mapping *)(stream->targets + TARGETS);
	stream->inbox = block + table;
	stream->remote_region = rdma_reg_write(stream->id, block, table + options->receive_bytes);
	stream->local_region = rdma_reg_msgs(stream->id, stream->outbox, options->send_bytes);
	if (!stream->remote_region || !stream->local_region)
		return errno;
	stream->outbox_free = options->send_bytes;
	stream->data_slots = options->send_depth - CONTROL_SLOTS;
	stream->control_slots = CONTROL_SLOTS;
	/* The hello offers the first half. */
	stream->unoffered = stream->offer_at = half_inbox(stream);
	stream->peer_target = 1;
	return 0;
}

static int make_qp(struct stream *stream)
{
	const struct socket_options *options = &stream->socket.options;
	int receives = options->receive_depth + SPARE_RECEIVES;
	int error = socket_create_cq(&stream->socket, stream->id->verbs,
				     options->send_depth + receives);
	struct ibv_qp_init_attr attr = { .send_cq = stream->socket.cq,
					 .recv_cq = stream->socket.cq,
					 .cap = { options->send_depth, receives, 1, 1,
						  options->inline_bytes },
					 .qp_type = IBV_QPT_RC,
					 .sq_sig_all = true };

	if (!error && rdma_create_qp(stream->id, NULL, &attr))
		error = errno;
	for (int i = 0; i < receives && !error; i++)
		error = post_receive(stream);
	return error;
}

int stream_open_queues(struct stream *stream, struct hello *ours)
{
	struct socket_options *options = &stream->socket.options;

	if (options->map_slots > LARGEST_EXACT_SLOTS)
		options->map_slots = (int)round_up(options->map_slots, 256);

	int error = make_buffers(stream);

	if (!error)
		error = make_qp(stream);
	if (error)
		return error;

	uint32_t key = stream->remote_region->rkey;

	*ours = (struct hello){
		.version = HELLO_VERSION,
		.flags = HELLO_HAS_MAPPINGS | OWN_BYTE_ORDER,
		.credits = htobe16(options->receive_depth),
		.map_slots = options->map_slots > LARGEST_EXACT_SLOTS
				     ? LARGEST_EXACT_SLOTS | options->map_slots >> 8
				     : options->map_slots,
		.table = swap_target((struct target){ (uintptr_t)stream->targets, key, TARGETS },
				     !OWN_BYTE_ORDER),
		.buffer = swap_target(
			(struct target){ (uintptr_t)stream->inbox, key, half_inbox(stream) },
			!OWN_BYTE_ORDER),
	};
	return 0;
}

void stream_close_queues(struct stream *stream)
{
	if (stream->id && stream->id->qp)
		rdma_destroy_qp(stream->id);
	socket_destroy_cq(&stream->socket);
	if (stream->remote_region)
		ibv_dereg_mr(stream->remote_region);
	if (stream->local_region)
		ibv_dereg_mr(stream->local_region);
	free((void *)stream->targets);
	free(stream->outbox);
	free(stream->known_mappings);
}

int stream_take_hello(struct stream *stream, const void *data, size_t length)
{
	struct hello hello = { 0 };

	if (length >= sizeof(hello))
		memcpy(&hello, data, sizeof(hello));
	if (hello.version != HELLO_VERSION || !hello.table.length)
		return refuse(EPROTO, "the peer is not an rsocket of version %d", HELLO_VERSION);
	stream->peer_table = swap_target(hello.table, !OWN_BYTE_ORDER);
	stream->peer_target %= stream->peer_table.length;
	stream->targets[0] = swap_target(hello.buffer, !OWN_BYTE_ORDER);
	stream->swaps_bytes = (hello.flags & HELLO_BIG_ENDIAN) != OWN_BYTE_ORDER;
	stream->send_limit = be16toh(hello.credits);
	if (hello.flags & HELLO_HAS_MAPPINGS)
		stream->peer_map_slots = hello.map_slots > LARGEST_EXACT_SLOTS
						 ? (hello.map_slots - LARGEST_EXACT_SLOTS) << 8
						 : hello.map_slots;
	stream->has_hello = true;
	return 0;
}

static void take_message(struct stream *stream, enum operation operation, uint32_t value)
{
	uint32_t offered =
		stream->socket.options.receive_bytes - stream->unread - stream->unoffered;

	if (operation == OPERATION_DATA && value > offered) {
		explain("an rsocket's peer sent %u bytes, but had room for %u", value, offered);
		stream_end(stream, EPROTO);
	} else if (operation == OPERATION_DATA) {
		stream->unread += value;
		stream->received++;
	} else if (operation == OPERATION_MAPPING) {
		stream->received += !(value & MAPPING_IS_FREE);
		stream_take_mapping(stream, value & ~MAPPING_IS_FREE);
	} else if (operation == OPERATION_CREDIT) {
		stream->send_limit = (uint16_t)value;
	} else if (operation == OPERATION_CONTROL && value == CONTROL_SHUTDOWN) {
		stream->receives_no_more = true;
	} else if (operation == OPERATION_CONTROL && value == CONTROL_DISCONNECT) {
		stream_end(stream, 0);
	}
}

static void take_send_completion(struct stream *stream, enum operation operation, uint32_t value)
{
	if (operation == OPERATION_CREDIT || operation == OPERATION_CONTROL)
		stream->control_slots++;
	else
		stream->data_slots++;
	if (operation == OPERATION_DATA || operation == OPERATION_DIRECT)
		stream->outbox_free += value;
}

void stream_complete(struct rsocket *socket, const struct ibv_wc *completion)
{
	struct stream *stream = to_stream(socket);
	bool is_receive = completion->wr_id == RECEIVE_ID;
	uint32_t message = is_receive ? be32toh(completion->imm_data) : (uint32_t)completion->wr_id;

	if (completion->status != IBV_WC_SUCCESS) {
		/* While connecting, the connection manager's event says more. */
		if (stream->state == STREAM_CONNECTED)
			stream_end(stream, ECONNRESET);
		return;
	}
	if (!is_receive) {
		take_send_completion(stream, message >> OPERATION_SHIFT, message & VALUE_MASK);
		return;
	}
	/* Data can outrun the last message of the handshake. */
	if (stream->state == STREAM_CONNECTING && stream->has_hello)
		stream->state = STREAM_CONNECTED;
	post_receive(stream);
	if (completion->wc_flags & IBV_WC_WITH_IMM)
		take_message(stream, message >> OPERATION_SHIFT, message & VALUE_MASK);
}

/* Offers each half of the inbox as it empties, and more messages when half of them are used. */
static void give_credit(struct stream *stream)
{
	int depth = stream->socket.options.receive_depth;

	while (stream->state == STREAM_CONNECTED && stream->control_slots) {
		struct target offer = { (uintptr_t)stream->inbox + stream->offer_at,
					stream->remote_region->rkey, half_inbox(stream) };
		struct target slot = { 0 };

		if (stream->unoffered >= offer.length) {
			slot = (struct target){ stream->peer_table.address +
							stream->peer_target * sizeof(offer),
						stream->peer_table.key, sizeof(offer) };
			stream->unoffered -= offer.length;
			stream->offer_at = offer.length - stream->offer_at;
			stream->peer_target = (stream->peer_target + 1) % stream->peer_table.length;
		} else if ((uint16_t)(stream->received - stream->credited) < depth / 2) {
			return;
		}
		offer = swap_target(offer, stream->swaps_bytes);
		stream->credited = stream->received;
		stream->control_slots--;
		post_write(stream,
			   immediate(OPERATION_CREDIT, (uint16_t)(stream->received + depth)),
			   &offer, slot);
	}
}

/* The peer may be writing this target now. Its last word lands last, and vouches for the address.
 */
static bool is_offered(volatile struct target *target)
{
	uint64_t word =
		atomic_load_explicit((volatile _Atomic uint64_t *)target + 1, memory_order_acquire);
	struct target seen;

	memcpy((char *)&seen + sizeof(seen.address), &word, sizeof(word));
	return seen.length;
}

static bool has_room(const struct stream *stream)
{
	return stream->state == STREAM_CONNECTED && stream->data_slots && stream->outbox_free &&
	       !stream->unannounced_maps && stream->sent != stream->send_limit &&
	       is_offered(&stream->targets[stream->target]);
}

static bool can_send(struct rsocket *socket)
{
	const struct stream *stream = to_stream(socket);

	return has_room(stream) || stream->state == STREAM_ENDED || stream->sends_no_more;
}

static bool can_receive(struct rsocket *socket)
{
	const struct stream *stream = to_stream(socket);

	return stream->unread || stream->state == STREAM_ENDED || stream->receives_no_more;
}

short stream_advance(struct rsocket *socket)
{
	struct stream *stream = to_stream(socket);

	if (stream->state == STREAM_LISTENING)
		return stream->accepted_count ? POLLIN | POLLRDNORM : 0;
	give_credit(stream);
	stream_announce_maps(stream);

	/* Programs stop reading at POLLHUP, so it waits for them to finish. */
	bool has_ended = stream->state == STREAM_ENDED && !stream->unread;

	return (can_receive(socket) ? POLLIN | POLLRDNORM : 0) |
	       (can_send(socket) ? POLLOUT | POLLWRNORM : 0) |
	       (has_ended || stream->receives_no_more ? POLLRDHUP : 0) | (has_ended ? POLLHUP : 0) |
	       (has_ended && stream->failure ? POLLERR : 0);
}

static int require_connection(const struct stream *stream)
{
	if (stream->state == STREAM_NEW || stream->state == STREAM_LISTENING)
		return refuse(ENOTCONN, "the rsocket is not connected; call rconnect or raccept");
	return 0;
}

int stream_await_room(struct stream *stream, int flags)
{
	int error = require_connection(stream);

	if (!error)
		error = socket_await(&stream->socket, can_send, flags);
	if (error)
		return error;
	if (stream->sends_no_more)
		return refuse(EPIPE, "the rsocket has been shut down for sending");
	if (stream->state == STREAM_ENDED)
		return stream->failure ? stream->failure
				       : refuse(ECONNRESET, "the rsocket's peer has closed it");
	return 0;
}

uint32_t stream_write_data(struct stream *stream, struct cursor *data, enum operation operation,
			   struct target to)
{
	uint32_t size = stream->socket.options.send_bytes;
	uint32_t room = min_u64(stream->outbox_free, size - stream->outbox_at);
	char *bytes = stream->outbox + stream->outbox_at;

	to.length = min_u64(min_u64(to.length, data->left), min_u64(room, LARGEST_WRITE));
	cursor_read(data, bytes, to.length);
	stream->outbox_at = (stream->outbox_at + to.length) % size;
	stream->outbox_free -= to.length;
	stream->data_slots--;
	if (operation == OPERATION_DATA) {
		volatile struct target *target = &stream->targets[stream->target];

		/* Before the write: once it lands, the peer may put a new offer in this very slot.
		 */
		target->address = to.address + to.length;
		if ((target->length -= to.length) == 0)
			stream->target = (stream->target + 1) % TARGETS;
		stream->sent++;
	}
	post_write(stream, immediate(operation, to.length), bytes, to);
	return to.length;
}

void stream_write_mapping(struct stream *stream, uint32_t slot, struct mapping mapping)
{
	const struct target *table = &stream->peer_table;
	uint64_t mappings = table->address + table->length * sizeof(struct target);

	mapping.offset = stream->swaps_bytes ? bswap_64(mapping.offset) : mapping.offset;
	mapping.target = swap_target(mapping.target, stream->swaps_bytes);
	stream->data_slots--;
	post_write(
		stream, immediate(OPERATION_MAPPING, slot | MAPPING_IS_FREE), &mapping,
		(struct target){ mappings + slot * sizeof(mapping), table->key, sizeof(mapping) });
}

int stream_send(struct rsocket *socket, struct cursor *data, const struct msghdr *message,
		int flags)
{
	struct stream *stream = to_stream(socket);

	if (message->msg_name)
		return refuse(EISCONN, "a stream rsocket takes no address with its data");
	do {
		int error = stream_await_room(stream, flags);

		if (error || !data->left)
			return error;
		/* Acquire: the length that was seen is the last part of an offer to land. */
		atomic_thread_fence(memory_order_acquire);
		stream_write_data(stream, data, OPERATION_DATA, stream->targets[stream->target]);
	} while (data->left);
	return 0;
}

static void read_inbox(struct stream *stream, struct cursor *room, bool consumes)
{
	uint32_t size = stream->socket.options.receive_bytes;
	uint32_t length = min_u64(stream->unread, room->left);
	uint32_t first = min_u64(length, size - stream->inbox_at);

	if (!length)
		return;
	cursor_write(room, stream->inbox + stream->inbox_at, first);
	cursor_write(room, stream->inbox, length - first);
	if (!consumes)
		return;
	stream->inbox_at = (stream->inbox_at + length) % size;
	stream->unread -= length;
	stream->unoffered += length;
	give_credit(stream);
}

int stream_receive(struct rsocket *socket, struct cursor *room, struct msghdr *message, int flags)
{
	struct stream *stream = to_stream(socket);
	int error = require_connection(stream);

	socket_give_address(message->msg_name, &message->msg_namelen,
			    &stream->id->route.addr.dst_storage);
	while (!error && room->left) {
		error = socket_await(socket, can_receive, flags);
		if (!error && !stream->unread)
			return stream->failure;
		read_inbox(stream, room, !(flags & MSG_PEEK));
		if ((flags & (MSG_WAITALL | MSG_PEEK)) != MSG_WAITALL)
			break;
	}
	return error;
}

static bool can_send_control(struct rsocket *socket)
{
	const struct stream *stream = to_stream(socket);

	return stream->state == STREAM_ENDED ||
	       (stream->state == STREAM_CONNECTED && stream->control_slots);
}

static bool has_sent_all(struct rsocket *socket)
{
	const struct stream *stream = to_stream(socket);

	return stream->state == STREAM_ENDED ||
	       stream->data_slots + stream->control_slots == socket->options.send_depth;
}

static void send_control(struct stream *stream, uint32_t control)
{
	if (stream->state != STREAM_CONNECTED || !stream->control_slots)
		return;
	stream->control_slots--;
	post_write(stream, immediate(OPERATION_CONTROL, control), NULL, (struct target){ 0 });
}

void stream_keep_alive(struct stream *stream)
{
	socket_progress(&stream->socket);
	send_control(stream, CONTROL_KEEP_ALIVE);
}

int stream_shut_down(struct stream *stream, int how)
{
	int error = require_connection(stream);

	if (error)
		return error;
	stream->sends_no_more |= how != SHUT_RD;
	stream->receives_no_more |= how != SHUT_WR;
	socket_rouse(&stream->socket);
	if (!stream->sends_no_more)
		return 0;

	bool is_final = stream->receives_no_more;

	socket_await_firmly(&stream->socket, can_send_control);
	send_control(stream, is_final ? CONTROL_DISCONNECT : CONTROL_SHUTDOWN);
	socket_await_firmly(&stream->socket, has_sent_all);
	if (is_final)
		stream_end(stream, 0);
	return 0;
}
