/*
 * network_farewell OWN_ADDRESS [SERVER]
 *
 * The server answers each SEND at once, so its ACKs come to wait for its answers. On the last SEND
 * it exits instead, closing nothing. That SEND must still succeed.
 */
#include <stdlib.h>

#include "network/peer.h"

#define ROUNDS 200

static struct peer peer;

static void send_nothing(void)
{
	struct ibv_send_wr *bad, request = { .opcode = IBV_WR_SEND };

	require(ibv_post_send(peer.qp, &request, &bad) == 0);
}

static void await(enum ibv_wc_opcode opcode)
{
	struct ibv_wc completion;

	do {
		while (ibv_poll_cq(peer.cq, 1, &completion) == 0)
			continue;
		require(completion.status == IBV_WC_SUCCESS);
	} while (completion.opcode != opcode);
}

int main(int count, char **arguments)
{
	static uint64_t memory;
	struct ibv_recv_wr *bad;
	bool is_server = count == 2;

	require(count == 2 || count == 3);
	peer_connect(&peer, IBV_QPT_RC, arguments[1], arguments[2], &memory, sizeof(memory));
	for (int i = 0; i <= ROUNDS; i++)
		require(ibv_post_recv(peer.qp, &(struct ibv_recv_wr){ 0 }, &bad) == 0);
	peer_meet(&peer);
	for (int i = 0; i < ROUNDS; i++) {
		if (is_server)
			await(IBV_WC_RECV);
		send_nothing();
		if (!is_server)
			await(IBV_WC_RECV);
	}
	if (is_server) {
		await(IBV_WC_RECV);
		exit(0);
	}
	/* The completion awaited next must not be an earlier SEND's. */
	while (ibv_poll_cq(peer.cq, 1, &(struct ibv_wc){ 0 }))
		continue;
	send_nothing();
	await(IBV_WC_SEND);
	return 0;
}
