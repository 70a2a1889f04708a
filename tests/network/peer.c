#include "network/peer.h"

#include <netdb.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "util/route.h"

static struct addrinfo *resolve(const char *host)
{
	struct addrinfo hints = { .ai_flags = AI_PASSIVE,
				  .ai_family = host ? AF_UNSPEC : AF_INET,
				  .ai_socktype = SOCK_STREAM };
	struct addrinfo *found;

	require(getaddrinfo(host, PEER_PORT, &hints, &found) == 0);
	return found;
}

static int open_socket(const char *server)
{
	struct addrinfo *place = resolve(server);
	int first = socket(place->ai_family, SOCK_STREAM, 0), result = first;

	if (server) {
		require(connect(first, place->ai_addr, place->ai_addrlen) == 0);
	} else {
		setsockopt(first, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));
		require(bind(first, place->ai_addr, place->ai_addrlen) == 0 &&
			listen(first, 1) == 0);
		result = accept(first, NULL, NULL);
		close(first);
	}
	freeaddrinfo(place);
	return result;
}

static void swap(const struct peer *peer, const void *given, void *taken, ssize_t length)
{
	require(write(peer->socket, given, length) == length);
	require(recv(peer->socket, taken, length, MSG_WAITALL) == length);
}

void peer_meet(const struct peer *peer)
{
	swap(peer, "", &(char){ 0 }, 1);
}

union ibv_gid peer_gid_of(const char *address)
{
	struct addrinfo *found = resolve(address);
	union ibv_gid gid;

	gid_from_address(&gid, found->ai_addr);
	freeaddrinfo(found);
	return gid;
}

static void find_gid(struct peer *peer, const char *address)
{
	const char *announced = getenv("PEER_ANNOUNCES");
	union ibv_gid own = peer_gid_of(address), gid;

	peer->own.gid = announced ? peer_gid_of(announced) : own;
	for (peer->gid_index = 0;; peer->gid_index++) {
		require(ibv_query_gid(peer->context, 1, peer->gid_index, &gid) == 0);
		if (gid_equal(&gid, &own))
			return;
	}
}

static void create_qp(struct peer *peer, enum ibv_qp_type type, void *memory, size_t size)
{
	struct ibv_pd *pd = ibv_alloc_pd(peer->context);

	require(pd);
	peer->mr = ibv_reg_mr(pd, memory, size,
			      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
				      IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC);
	peer->cq = ibv_create_cq(peer->context, 2 * PEER_QUEUE_DEPTH, NULL, NULL, 0);
	require(peer->mr && peer->cq);
	peer->qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){
					     .send_cq = peer->cq,
					     .recv_cq = peer->cq,
					     .cap = { PEER_QUEUE_DEPTH, PEER_QUEUE_DEPTH, 1, 1 },
					     .qp_type = type,
					     .sq_sig_all = 1,
				     });
	require(peer->qp);
}

static void make_ready(struct peer *peer)
{
	enum {
		VECTOR = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN
	};
	/* What INIT, RTR and RTS need. */
	static const int masks[][3] = {
		[IBV_QPT_RC] = { IBV_QP_ACCESS_FLAGS,
				 VECTOR | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
				 IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
					 IBV_QP_MAX_QP_RD_ATOMIC },
		[IBV_QPT_UC] = { IBV_QP_ACCESS_FLAGS, VECTOR, 0 },
		[IBV_QPT_UD] = { IBV_QP_QKEY, 0, 0 },
	};
	static const int always[] = { IBV_QP_PKEY_INDEX | IBV_QP_PORT, 0, IBV_QP_SQ_PSN };
	struct ibv_qp_attr attr = {
		.path_mtu = peer->mtu,
		.qkey = PEER_QKEY,
		.rq_psn = peer->other.psn,
		.sq_psn = peer->own.psn,
		.dest_qp_num = peer->other.qp,
		.qp_access_flags =
			IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
		.ah_attr = { .grh = { peer->other.gid, .sgid_index = peer->gid_index,
				      .hop_limit = PEER_HOP_LIMIT,
				      .traffic_class = PEER_TRAFFIC_CLASS },
			     .is_global = 1,
			     .port_num = 1 },
		.max_rd_atomic = 8,
		.max_dest_rd_atomic = 8,
		.min_rnr_timer = 12,
		.port_num = 1,
		.timeout = PEER_TIMEOUT,
		.retry_cnt = PEER_RETRIES,
		.rnr_retry = 7,
	};

	for (int step = 0; step < 3; step++) {
		attr.qp_state = IBV_QPS_INIT + step;
		require(!ibv_modify_qp(peer->qp, &attr,
				       IBV_QP_STATE | always[step] |
					       masks[peer->qp->qp_type][step]));
	}
	if (peer->qp->qp_type == IBV_QPT_UD)
		require(peer->ah = ibv_create_ah(peer->qp->pd, &attr.ah_attr));
}

struct ibv_context *peer_open_device(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	require(devices && devices[0]);

	struct ibv_context *context = ibv_open_device(devices[0]);

	ibv_free_device_list(devices);
	require(context);
	return context;
}

void peer_connect(struct peer *peer, enum ibv_qp_type type, const char *address, const char *server,
		  void *memory, size_t size)
{
	struct ibv_port_attr port;

	*peer = (struct peer){ .context = peer_open_device() };
	require(ibv_query_port(peer->context, 1, &port) == 0);
	find_gid(peer, address);
	create_qp(peer, type, memory, size);
	peer->own.address = (uintptr_t)memory;
	peer->own.qp = peer->qp->qp_num;
	peer->own.psn = server ? 0xffff00 : 0x7fff80; /* so that both halves of the space wrap */
	peer->own.rkey = peer->mr->rkey;
	peer->own.mtu = port.active_mtu;
	peer->socket = open_socket(server);
	swap(peer, &peer->own, &peer->other, sizeof(peer->own));
	peer->mtu = min_u64(peer->own.mtu, peer->other.mtu);
	make_ready(peer);
}

void peer_close(struct peer *peer)
{
	struct ibv_pd *pd = peer->qp->pd;

	require(!peer->ah || ibv_destroy_ah(peer->ah) == 0);
	require(ibv_destroy_qp(peer->qp) == 0 && ibv_destroy_cq(peer->cq) == 0);
	require(ibv_dereg_mr(peer->mr) == 0 && ibv_dealloc_pd(pd) == 0);
	require(ibv_close_device(peer->context) == 0);
	close(peer->socket);
}
