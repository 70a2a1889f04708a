/*
 * A test of error handling. The second of three sends is made to fail, and the test checks that
 * the sender learns which messages it must send again.
 *
 *	cc -o fault fault.c -lrdmacm -libverbs
 *	anyverbs run --fault status=RETRY_EXC_ERR,nth=2 ./fault
 */
#include "connect.h"

enum {
	MESSAGES = 3
};

static char message[64];

/* The code under test. Returns how many messages are sure to have arrived. */
static int send_all(struct rdma_cm_id *id, struct ibv_mr *region)
{
	int delivered = 0;

	for (int i = 0; i < MESSAGES; i++)
		CHECK(rdma_post_send(id, NULL, message, sizeof(message), region, 0) == 0);
	/* After one failure the QP is in its error state, and flushes the rest. */
	for (int i = 0; i < MESSAGES; i++) {
		enum ibv_wc_status status = await_send(id);

		printf("Message %d: %s\n", i + 1, ibv_wc_status_str(status));
		delivered += status == IBV_WC_SUCCESS;
	}
	return delivered;
}

static void client(struct rdma_cm_id *id)
{
	struct ibv_mr *region = rdma_reg_msgs(id, message, sizeof(message));

	CHECK(region != NULL);
	CHECK(rdma_connect(id, NULL) == 0);
	if (send_all(id, region) != 1)
		errx(EXIT_FAILURE, "exactly one message should have arrived; was --fault given?");
	rdma_dereg_mr(region);
}

static void server(struct rdma_cm_id *id)
{
	/* It stays registered for as long as a message may come. */
	struct ibv_mr *region = rdma_reg_msgs(id, message, sizeof(message));

	CHECK(region != NULL);
	for (int i = 0; i < MESSAGES; i++)
		CHECK(rdma_post_recv(id, NULL, message, sizeof(message), region) == 0);
	CHECK(rdma_accept(id, NULL) == 0);
	CHECK(await_receive(id) == IBV_WC_SUCCESS);
}

int main(void)
{
	return run_pair(server, client);
}
