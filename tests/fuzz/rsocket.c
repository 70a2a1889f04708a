/*
 * A stream rsocket whose peer sends any hello and any immediate, and writes anything in the tables
 * that it may write; and the headers of datagram rsockets. The QP is this file's own, and fails the
 * run if the socket overfills it or sends from outside its outbox.
 */
#include <stdlib.h>

#include "fuzz/fuzz.h"
#include "rsocket/datagram_peer.h"
#include "rsocket/stream.h"

enum action {
	HELLO,
	IMMEDIATE, /* a uint32_t */
	TABLES,    /* the bytes replace the targets and the mappings */
	SEND,      /* each of these three takes a uint16_t length */
	RECEIVE,
	WRITE_MAPPED,
	MAP,
	COMPLETE, /* the oldest write */
	DATAGRAM,
	ACTION_COUNT,
};

enum {
	BUFFER_BYTES = 4096,
	DEPTH = 16,
	MAP_SLOTS = 2,
	OPERATION_SHIFT = 29,
};

static struct stream *stream;
static int descriptor;
static uint64_t writes[DEPTH], receive_id;
static unsigned posted, completed, accepted;
static bool has_announced_mapping;
static char bytes[UINT16_MAX];

static int post_send(UNUSED struct ibv_qp *qp, struct ibv_send_wr *request,
		     UNUSED struct ibv_send_wr **bad)
{
	const struct ibv_sge *piece = request->sg_list;
	uint64_t offset = piece->addr - (uintptr_t)stream->outbox;

	require(posted - completed < DEPTH);
	if (!(request->send_flags & IBV_SEND_INLINE))
		require(offset < BUFFER_BYTES && piece->length <= BUFFER_BYTES - offset);
	writes[posted++ % DEPTH] = request->wr_id;
	return 0;
}

static int post_receive(UNUSED struct ibv_qp *qp, struct ibv_recv_wr *request,
			UNUSED struct ibv_recv_wr **bad)
{
	receive_id = request->wr_id;
	return 0;
}

int no_cq(struct rsocket *socket, struct ibv_context *context,
	  int entries) __asm__("__wrap_socket_create_cq");

int no_cq(UNUSED struct rsocket *socket, UNUSED struct ibv_context *context, UNUSED int entries)
{
	return 0;
}

int rdma_create_qp(struct rdma_cm_id *id, UNUSED struct ibv_pd *pd,
		   UNUSED struct ibv_qp_init_attr *qp_init_attr)
{
	static struct ibv_context context = { .ops = { .post_send = post_send,
						       .post_recv = post_receive } };
	static struct ibv_qp qp = { .context = &context };

	id->qp = &qp;
	return 0;
}

void rdma_destroy_qp(struct rdma_cm_id *id)
{
	id->qp = NULL;
}

struct ibv_mr *ibv_reg_mr_iova2(UNUSED struct ibv_pd *pd, void *addr, size_t length,
				UNUSED uint64_t iova, UNUSED unsigned access)
{
	struct ibv_mr *region = malloc(sizeof(*region));

	require(region);
	*region = (struct ibv_mr){ .addr = addr, .length = length };
	return region;
}

struct ibv_mr *(ibv_reg_mr)(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, 0, access);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
	free(mr);
	return 0;
}

int ibv_query_qp(UNUSED struct ibv_qp *qp, UNUSED struct ibv_qp_attr *attr, UNUSED int attr_mask,
		 UNUSED struct ibv_qp_init_attr *init_attr)
{
	return 0;
}

static void close_stream(UNUSED struct rsocket *socket)
{
	stream_free_maps(stream);
}

static void release_stream(UNUSED struct rsocket *socket)
{
	stream_close_queues(stream);
}

static void take_immediate(struct step step)
{
	uint32_t immediate;

	step_take(&step, &immediate, sizeof(immediate));
	has_announced_mapping |= immediate >> OPERATION_SHIFT == OPERATION_MAPPING;
	stream_complete(&stream->socket, &(struct ibv_wc){ .wr_id = receive_id,
							   .imm_data = htobe32(immediate),
							   .wc_flags = IBV_WC_WITH_IMM });
}

static void transfer(struct step step)
{
	struct iovec vector = { bytes, 0 };
	struct msghdr message = { 0 };
	uint16_t length;

	step_take(&step, &length, sizeof(length));
	vector.iov_len = length;

	struct cursor cursor = { &vector, 0, length };

	if (step.action == WRITE_MAPPED) {
		ssize_t written =
			(ssize_t)riowrite(descriptor, bytes, length, step.subject, MSG_DONTWAIT);

		/* Until then, what is in the table may be half written. */
		require(written <= 0 || has_announced_mapping);
		accepted += written == length;
		return;
	}
	if (step.action == SEND)
		stream_send(&stream->socket, &cursor, &message, MSG_DONTWAIT);
	else
		stream_receive(&stream->socket, &cursor, &message, MSG_DONTWAIT);
	accepted += cursor.left < length;
	require(length - cursor.left <= BUFFER_BYTES);
}

static void take_datagram(struct step step)
{
	union socket_address source;
	bool is_answer;
	uint32_t qp;
	size_t by_qp = peer_read_header(step.bytes, step.length, &source);
	size_t by_udp = peer_read_udp_header(step.bytes, step.length, &is_answer, &qp);

	require(by_qp <= step.length && by_udp <= step.length);
	accepted += by_qp || by_udp;
}

static void run_step(struct step step)
{
	step.action %= ACTION_COUNT;
	if (step.action == HELLO && !stream->has_hello)
		accepted += !stream_take_hello(stream, step.bytes, step.length);
	else if (step.action == IMMEDIATE)
		take_immediate(step);
	else if (step.action == TABLES)
		step_take(&step, (void *)stream->targets, stream->inbox - (char *)stream->targets);
	else if (step.action >= SEND && step.action <= WRITE_MAPPED)
		transfer(step);
	else if (step.action == MAP)
		accepted += riomap(descriptor, bytes, sizeof(bytes), PROT_WRITE, 0, 0) == 0;
	else if (step.action == COMPLETE && completed != posted)
		stream_complete(&stream->socket,
				&(struct ibv_wc){ .wr_id = writes[completed++ % DEPTH] });
	else if (step.action == DATAGRAM)
		take_datagram(step);
	stream_advance(&stream->socket);
}

static struct hello open_stream(void)
{
	static const struct socket_ops ops = { .advance = stream_advance,
					       .close = close_stream,
					       .release = release_stream };
	static struct rdma_cm_id id;
	struct hello hello;

	stream = socket_create(sizeof(*stream), &ops, AF_INET, SOCK_STREAM);
	require(stream);

	struct socket_options *options = &stream->socket.options;

	options->send_bytes = options->receive_bytes = BUFFER_BYTES;
	options->send_depth = options->receive_depth = DEPTH;
	options->map_slots = MAP_SLOTS;
	stream->id = &id;
	stream->state = STREAM_CONNECTING;
	list_init(&stream->maps);
	require(!stream_open_queues(stream, &hello));
	descriptor = socket_publish(&stream->socket);
	posted = completed = accepted = 0;
	has_announced_mapping = false;
	return hello;
}

unsigned fuzz_run(const uint8_t *input, size_t length)
{
	open_stream();
	steps_run(input, length, run_step);
	rclose(descriptor);
	return accepted;
}

static void seed_stream(void)
{
	struct {
		struct target targets[TARGETS];
		struct mapping mapping;
	} tables = { { { .length = 300 }, { .length = 5000 } }, { .target.length = 1000 } };
	struct hello hello = open_stream();

	rclose(descriptor);
	hello.table.address = hello.buffer.address = 0;
	SEED_STEP(HELLO, 0, hello);
	for (int round = 0; round < 3; round++) {
		SEED_STEP(IMMEDIATE, 0, (uint32_t){ BUFFER_BYTES / 2 });
		SEED_STEP(RECEIVE, 0, (uint16_t){ BUFFER_BYTES });
		SEED_STEP(TABLES, 0, tables);
		SEED_STEP(SEND, 0, (uint16_t){ 1000 });
		SEED_STEP(WRITE_MAPPED, 0, (uint16_t){ 1 });
		SEED_STEP(IMMEDIATE, 0,
			  (uint32_t){ (uint32_t)OPERATION_MAPPING << OPERATION_SHIFT });
		SEED_STEP(WRITE_MAPPED, 0, (uint16_t){ 100 });
		seed_step(COMPLETE, 0, NULL, 0);
	}
	seed_step(MAP, 0, NULL, 0);
	for (uint32_t operation = OPERATION_CREDIT; operation <= OPERATION_CONTROL; operation++)
		SEED_STEP(IMMEDIATE, 0, (uint32_t){ operation << OPERATION_SHIFT });
	seed_end(1 + 3 * 3 + 1);
}

void fuzz_seeds(void)
{
	uint8_t header[UDP_HEADER_ROOM] = { 0 };

	seed_stream();
	for (int is_ipv4 = 0; is_ipv4 < 2; is_ipv4++) {
		struct peer peer = { 0 };

		peer.address.any.sa_family = peer.source.any.sa_family =
			is_ipv4 ? AF_INET : AF_INET6;
		seed_step(DATAGRAM, 0, header, peer_write_header(header, &peer));
		seed_step(DATAGRAM, 0, header, peer_write_udp_header(header, &peer, false, 1));
		seed_end(2);
	}
}
