/*
 * network_outage OWN_ADDRESS [SERVER]
 *
 * The client writes to the server, one request at a time, until the network fails it. The last
 * request must take as long to fail as the QP's timeout and retry count imply.
 */
#include <stdio.h>
#include <unistd.h>

#include "network/peer.h"
#include "util/clock.h"

static struct peer peer;

static enum ibv_wc_status write_once(void)
{
	struct ibv_sge sge = { peer.own.address, 8, peer.mr->lkey };
	struct ibv_send_wr *bad, request = { .sg_list = &sge,
					     .num_sge = 1,
					     .opcode = IBV_WR_RDMA_WRITE,
					     .wr.rdma = { peer.other.address, peer.other.rkey } };
	struct ibv_wc completion;

	require(ibv_post_send(peer.qp, &request, &bad) == 0);
	while (ibv_poll_cq(peer.cq, 1, &completion) == 0)
		usleep(100);
	return completion.status;
}

int main(int count, char **arguments)
{
	static uint64_t memory;
	uint64_t least = (PEER_RETRIES + 1) * (UINT64_C(4096) << PEER_TIMEOUT), began;
	enum ibv_wc_status status;

	require(count == 2 || count == 3);
	peer_connect(&peer, IBV_QPT_RC, arguments[1], arguments[2], &memory, sizeof(memory));
	peer_meet(&peer);
	if (count == 2)
		return pause();
	status = write_once();
	if (status)
		errx(1, "the first WRITE: %s", ibv_wc_status_str(status));
	dprintf(STDOUT_FILENO, "writing to QP %06x\n", peer.other.qp);
	do {
		began = clock_now();
		status = write_once();
	} while (status == IBV_WC_SUCCESS);

	uint64_t waited = clock_now() - began;

	printf("%s after %llu ms\n", ibv_wc_status_str(status),
	       (unsigned long long)(waited / MILLISECOND));
	require(status == IBV_WC_RETRY_EXC_ERR);
	/* The specification lets each timeout last from one to four times its nominal value. */
	require(waited >= least && waited <= 4 * least);
	return 0;
}
