/*
 * Connect, and send a message.
 *
 *	cc -o send send.c -lrdmacm -libverbs && anyverbs run ./send
 */
#include "connect.h"

static void server(struct rdma_cm_id *id)
{
	char message[64] = "";
	struct ibv_mr *region = rdma_reg_msgs(id, message, sizeof(message));

	/* The receive must be waiting before the client can send. */
	CHECK(region != NULL);
	CHECK(rdma_post_recv(id, NULL, message, sizeof(message) - 1, region) == 0);
	CHECK(rdma_accept(id, NULL) == 0);
	CHECK(await_receive(id) == IBV_WC_SUCCESS);
	printf("The server received: %s\n", message);
	rdma_dereg_mr(region);
}

static void client(struct rdma_cm_id *id)
{
	char message[] = "hello over RDMA";
	struct ibv_mr *region = rdma_reg_msgs(id, message, sizeof(message));

	CHECK(region != NULL);
	CHECK(rdma_connect(id, NULL) == 0);
	CHECK(rdma_post_send(id, NULL, message, sizeof(message), region, 0) == 0);
	CHECK(await_send(id) == IBV_WC_SUCCESS);
	rdma_dereg_mr(region);
}

int main(void)
{
	return run_pair(server, client);
}
