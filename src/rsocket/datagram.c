#include "rsocket/datagram.h"

#include <stdlib.h>

#include "rsocket/datagram_peer.h"
#include "util/local.h"

enum {
	/* The longest datagram, with its header, that rdma-core has room for. */
	DATAGRAM_BYTES = 2048,
	GRH_BYTES = sizeof(struct ibv_grh),
	SLOT_BYTES = GRH_BYTES + DATAGRAM_BYTES,
	UDP_READS_AT_ONCE = 64,
};

/* A datagram that has yet to be read. */
struct arrival {
	union socket_address source;
	const uint8_t *bytes; /* NULL if there is none */
	uint32_t length;
};

/* Slots below `receives` take arrivals, in turn; the rest hold what is being sent, in turn. */
struct datagram {
	struct rsocket socket;
	int udp;
	struct ibv_pd *pd;
	struct ibv_qp *qp;
	struct ibv_mr *region;
	uint8_t (*slots)[SLOT_BYTES];
	uint32_t *lengths; /* of each arrival, with its header; 0 for one that failed */
	uint32_t mtu, receives, sends;
	uint32_t next_arrival, arrivals, next_send, sending;

	struct table peers;
	struct peer *connected;
	struct arrival by_udp;
	uint8_t udp_buffer[UDP_HEADER_ROOM + DATAGRAM_BYTES];
};

static struct datagram *to_datagram(struct rsocket *socket)
{
	return container_of(socket, struct datagram, socket);
}

int datagram_udp_socket(struct rsocket *socket)
{
	return to_datagram(socket)->udp;
}

static int post_receive(struct datagram *datagram, uint32_t slot)
{
	struct ibv_sge piece = { (uintptr_t)datagram->slots[slot], SLOT_BYTES,
				 datagram->region->lkey };
	struct ibv_recv_wr *bad, request = { .wr_id = slot, .sg_list = &piece, .num_sge = 1 };

	return ibv_post_recv(datagram->qp, &request, &bad);
}

static int start_qp(struct datagram *datagram)
{
	static const int masks[] = { [IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY,
				     [IBV_QPS_RTS] = IBV_QP_SQ_PSN };
	struct ibv_qp_attr attr = { .qkey = RDMA_UDP_QKEY, .port_num = PEER_PORT };
	struct ibv_port_attr port;
	int error = ibv_query_port(datagram->pd->context, PEER_PORT, &port);

	datagram->mtu = min_u64(128 << port.active_mtu, DATAGRAM_BYTES);
	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS && !error; attr.qp_state++)
		error = ibv_modify_qp(datagram->qp, &attr, IBV_QP_STATE | masks[attr.qp_state]);
	for (uint32_t slot = 0; slot < datagram->receives && !error; slot++)
		error = post_receive(datagram, slot);
	return error;
}

static int make_queues(struct datagram *datagram)
{
	const struct socket_options *options = &datagram->socket.options;

	datagram->receives =
		min_u64(options->receive_depth, options->receive_bytes / DATAGRAM_BYTES);
	datagram->sends = min_u64(options->send_depth, options->send_bytes / DATAGRAM_BYTES);

	size_t count = datagram->receives + datagram->sends;

	datagram->slots = calloc(count, SLOT_BYTES);
	datagram->lengths = calloc(datagram->receives, sizeof(*datagram->lengths));
	if (!datagram->slots || !datagram->lengths)
		return refuse(ENOMEM, "no memory for the socket's buffers");
	datagram->region = ibv_reg_mr(datagram->pd, datagram->slots, count * SLOT_BYTES,
				      IBV_ACCESS_LOCAL_WRITE);
	if (!datagram->region ||
	    socket_create_cq(&datagram->socket, datagram->pd->context, (int)count))
		return errno;

	struct ibv_qp_init_attr attr = { .send_cq = datagram->socket.cq,
					 .recv_cq = datagram->socket.cq,
					 .cap = { datagram->sends, datagram->receives, 1, 1, 0 },
					 .qp_type = IBV_QPT_UD,
					 .sq_sig_all = true };

	datagram->qp = ibv_create_qp(datagram->pd, &attr);
	return datagram->qp ? start_qp(datagram) : errno;
}

static void free_queues(struct datagram *datagram)
{
	if (datagram->qp)
		ibv_destroy_qp(datagram->qp);
	socket_destroy_cq(&datagram->socket);
	if (datagram->region)
		ibv_dereg_mr(datagram->region);
	free(datagram->slots);
	free(datagram->lengths);
	datagram->qp = NULL;
	datagram->region = NULL;
	datagram->slots = NULL;
	datagram->lengths = NULL;
}

/* The queues wait for the first peer, so that their sizes can be set until then. */
static struct peer *meet(struct datagram *datagram, const struct sockaddr *address)
{
	int error = datagram->qp ? 0 : make_queues(datagram);

	if (!error)
		return peer_find(&datagram->peers, datagram->udp, address);
	free_queues(datagram);
	errno = error;
	return NULL;
}

static int send_by_udp(struct datagram *datagram, const struct peer *peer, bool is_answer,
		       struct cursor *data)
{
	uint8_t bytes[UDP_HEADER_ROOM + DATAGRAM_BYTES];
	size_t header = peer_write_udp_header(bytes, peer, is_answer, datagram->qp->qp_num);
	struct cursor rest = *data;

	cursor_read(&rest, bytes + header, rest.left);
	if (sendto(datagram->udp, bytes, header + data->left, 0, &peer->address.any,
		   socket_address_length(peer->address.any.sa_family)) < 0)
		return errno;
	*data = rest;
	return 0;
}

static bool can_send(struct rsocket *socket)
{
	const struct datagram *datagram = to_datagram(socket);

	return !datagram->qp || datagram->sending < datagram->sends;
}

static int send_by_qp(struct datagram *datagram, const struct peer *peer, struct cursor *data)
{
	uint32_t slot = datagram->receives + datagram->next_send;
	uint8_t *bytes = datagram->slots[slot];
	size_t header = peer_write_header(bytes, peer);
	struct ibv_sge piece = { (uintptr_t)bytes, header + data->left, datagram->region->lkey };
	struct ibv_send_wr *bad, request = { .wr_id = slot,
					     .sg_list = &piece,
					     .num_sge = 1,
					     .opcode = IBV_WR_SEND,
					     .wr.ud = { peer->ah, peer->qp, RDMA_UDP_QKEY } };
	struct cursor rest = *data;

	cursor_read(&rest, bytes + header, rest.left);

	int error = ibv_post_send(datagram->qp, &request, &bad);

	if (error)
		return error;
	datagram->next_send = (datagram->next_send + 1) % datagram->sends;
	datagram->sending++;
	*data = rest;
	return 0;
}

static int send_datagram(struct rsocket *socket, struct cursor *data, const struct msghdr *message,
			 int flags)
{
	struct datagram *datagram = to_datagram(socket);
	size_t header = peer_header_bytes(socket->family);

	if (!message->msg_name && !datagram->connected)
		return refuse(EDESTADDRREQ,
			      "the datagram has no address; give one, or call rconnect");
	if (data->left > DATAGRAM_BYTES - header)
		return refuse(EMSGSIZE, "the datagram has %zu bytes, but the limit is %zu",
			      data->left, DATAGRAM_BYTES - header);

	struct peer *peer =
		message->msg_name ? meet(datagram, message->msg_name) : datagram->connected;

	if (!peer)
		return errno;
	/* A program that only sends must still hear the answer. */
	if (!peer->ah)
		socket_progress(socket);
	if (!peer->ah || header + data->left > datagram->mtu)
		return send_by_udp(datagram, peer, false, data);

	int error = socket_await(socket, can_send, flags);

	return error ? error : send_by_qp(datagram, peer, data);
}

static void complete(struct rsocket *socket, const struct ibv_wc *completion)
{
	struct datagram *datagram = to_datagram(socket);

	if (completion->wr_id >= datagram->receives) {
		datagram->sending--;
		return;
	}
	datagram->lengths[completion->wr_id] =
		completion->status == IBV_WC_SUCCESS ? completion->byte_len - GRH_BYTES : 0;
	datagram->arrivals++;
}

static void drop_arrival(struct datagram *datagram)
{
	post_receive(datagram, datagram->next_arrival);
	datagram->next_arrival = (datagram->next_arrival + 1) % datagram->receives;
	datagram->arrivals--;
}

/* Skips what is malformed, or is from a stranger to a connected socket. */
static struct arrival first_arrival(struct datagram *datagram)
{
	struct arrival arrival = { 0 };

	for (; datagram->arrivals; drop_arrival(datagram)) {
		const uint8_t *bytes = datagram->slots[datagram->next_arrival] + GRH_BYTES;
		uint32_t length = datagram->lengths[datagram->next_arrival];
		size_t header = peer_read_header(bytes, length, &arrival.source);

		if (header &&
		    (!datagram->connected || peer_is_at(datagram->connected, &arrival.source))) {
			arrival.bytes = bytes + header;
			arrival.length = length - header;
			break;
		}
	}
	return arrival;
}

/* Returns false once the UDP socket is empty. */
static bool read_udp(struct datagram *datagram)
{
	union socket_address source = { 0 };
	ssize_t length = recvfrom(datagram->udp, datagram->udp_buffer, sizeof(datagram->udp_buffer),
				  MSG_DONTWAIT, &source.any, &(socklen_t){ sizeof(source) });
	bool is_answer;
	uint32_t qp;

	if (length < 0)
		return errno != EAGAIN;

	size_t header = peer_read_udp_header(datagram->udp_buffer, length, &is_answer, &qp);
	struct peer *peer = header ? meet(datagram, &source.any) : NULL;

	if (!peer)
		return true;
	peer_learn_qp(peer, datagram->pd, qp);
	if (is_answer)
		return true;
	send_by_udp(datagram, peer, true, &(struct cursor){ 0 });
	datagram->by_udp =
		(struct arrival){ source, datagram->udp_buffer + header, length - header };
	socket_rouse(&datagram->socket);
	return true;
}

static bool can_receive(struct rsocket *socket)
{
	struct datagram *datagram = to_datagram(socket);

	return datagram->by_udp.bytes || first_arrival(datagram).bytes;
}

static short advance(struct rsocket *socket)
{
	struct datagram *datagram = to_datagram(socket);

	for (int i = 0; i < UDP_READS_AT_ONCE && !datagram->by_udp.bytes && read_udp(datagram); i++)
		continue;
	socket->extra_descriptor = datagram->by_udp.bytes ? -1 : datagram->udp;
	return (can_receive(socket) ? POLLIN | POLLRDNORM : 0) |
	       (can_send(socket) ? POLLOUT | POLLWRNORM : 0);
}

static int receive_datagram(struct rsocket *socket, struct cursor *room, struct msghdr *message,
			    int flags)
{
	struct datagram *datagram = to_datagram(socket);
	int error = socket_await(socket, can_receive, flags);

	if (error)
		return error;

	/* What came by UDP was sent first. */
	bool is_by_udp = datagram->by_udp.bytes;
	struct arrival arrival = is_by_udp ? datagram->by_udp : first_arrival(datagram);
	struct sockaddr_storage source;

	memcpy(&source, &arrival.source, sizeof(arrival.source));
	socket_give_address(message->msg_name, &message->msg_namelen, &source);
	message->msg_flags = arrival.length > room->left ? MSG_TRUNC : 0;
	cursor_write(room, arrival.bytes, min_u64(arrival.length, room->left));
	if (flags & MSG_PEEK)
		return 0;
	if (!is_by_udp) {
		drop_arrival(datagram);
		return 0;
	}
	datagram->by_udp.bytes = NULL;
	advance(socket);
	socket_rouse(socket);
	return 0;
}

static int bind_datagram(struct rsocket *socket, const struct sockaddr *address, socklen_t length)
{
	return bind(to_datagram(socket)->udp, address, length) ? errno : 0;
}

static int connect_datagram(struct rsocket *socket, const struct sockaddr *address,
			    socklen_t length)
{
	struct datagram *datagram = to_datagram(socket);
	struct peer *peer = meet(datagram, address);

	if (!peer || connect(datagram->udp, address, length))
		return errno;
	datagram->connected = peer;
	return 0;
}

static int get_name(struct rsocket *socket, bool of_peer, struct sockaddr_storage *address)
{
	socklen_t length = sizeof(*address);
	int udp = to_datagram(socket)->udp;

	return (of_peer ? getpeername(udp, (struct sockaddr *)address, &length)
			: getsockname(udp, (struct sockaddr *)address, &length))
		       ? errno
		       : 0;
}

static bool has_sent_all(struct rsocket *socket)
{
	return !to_datagram(socket)->sending;
}

static void close_datagram(struct rsocket *socket)
{
	socket_await_firmly(socket, has_sent_all);
}

static void release(struct rsocket *socket)
{
	struct datagram *datagram = to_datagram(socket);

	free_queues(datagram);
	peer_free_all(&datagram->peers);
	if (datagram->pd)
		ibv_dealloc_pd(datagram->pd);
	close_descriptor(&datagram->udp);
}

struct rsocket *datagram_create(int family)
{
	static const struct socket_ops ops = { .bind = bind_datagram,
					       .connect = connect_datagram,
					       .send = send_datagram,
					       .receive = receive_datagram,
					       .name = get_name,
					       .complete = complete,
					       .advance = advance,
					       .close = close_datagram,
					       .release = release };
	struct ibv_context **devices = rdma_get_devices(NULL);
	struct datagram *datagram =
		devices ? socket_create(sizeof(*datagram), &ops, family, SOCK_DGRAM) : NULL;

	if (datagram) {
		datagram->pd = ibv_alloc_pd(devices[0]);
		datagram->udp = datagram->pd ? socket(family, SOCK_DGRAM | SOCK_CLOEXEC, 0) : -1;
	}
	rdma_free_devices(devices);
	if (datagram && datagram->udp >= 0)
		return &datagram->socket;
	if (datagram)
		socket_drop(&datagram->socket);
	return NULL;
}
