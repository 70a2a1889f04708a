/*
 * network_group GROUP OWN_ADDRESS [SERVER]
 *
 * Both ends attach to an IP multicast group and send one datagram to it. Each must receive both,
 * once.
 */
#include "network/peer.h"
#include "util/route.h"
#include "wire/burst.h"

#define RECEIVES 4

static struct peer peer;
static struct ibv_grh memory[RECEIVES];

static void send_to(const union ibv_gid *gid, uint32_t qp)
{
	struct ibv_ah_attr attr = { .grh = { *gid, .sgid_index = peer.gid_index, .hop_limit = 1 },
				    .is_global = 1,
				    .port_num = 1 };
	struct ibv_send_wr *bad,
		request = { .opcode = IBV_WR_SEND,
			    .wr.ud = { ibv_create_ah(peer.qp->pd, &attr), qp, PEER_QKEY } };

	require(request.wr.ud.ah && ibv_post_send(peer.qp, &request, &bad) == 0);
}

static uint32_t next_sender(void)
{
	struct ibv_wc completion;

	while (ibv_poll_cq(peer.cq, 1, &completion) == 0 || completion.opcode != IBV_WC_RECV)
		continue;
	require(completion.status == IBV_WC_SUCCESS);
	return completion.src_qp;
}

int main(int count, char **arguments)
{
	require(count == 3 || count == 4);

	union ibv_gid group = peer_gid_of(arguments[1]);
	struct ibv_recv_wr *bad;

	peer_connect(&peer, IBV_QPT_UD, arguments[2], arguments[3], memory, sizeof(memory));
	require(ibv_attach_mcast(peer.qp, &group, 0) == 0);
	for (int i = 0; i < RECEIVES; i++) {
		struct ibv_sge sge = { (uintptr_t)&memory[i], sizeof(memory[i]), peer.mr->lkey };

		require(!ibv_post_recv(
			peer.qp, &(struct ibv_recv_wr){ .sg_list = &sge, .num_sge = 1 }, &bad));
	}
	peer_meet(&peer);
	send_to(&group, MULTICAST_QP);

	uint32_t first = next_sender(), second = next_sender();

	require(first == peer.own.qp ? second == peer.other.qp
				     : first == peer.other.qp && second == peer.own.qp);
	peer_meet(&peer);
	for (struct ibv_wc completion; ibv_poll_cq(peer.cq, 1, &completion);)
		require(completion.opcode != IBV_WC_RECV);
	return 0;
}
