/*
 * Write into another process's memory while it makes no call.
 *
 *	cc -o write write.c -lrdmacm -libverbs && anyverbs run ./write
 */
#include <sched.h>
#include <stdatomic.h>

#include "connect.h"

struct letter {
	char text[56];
	_Atomic uint64_t arrived; /* the last 8 bytes of a write land last */
};

/* What a writer must know. It travels as the private data of the server's reply. */
struct target {
	uint64_t address;
	uint64_t key;
};

static void server(struct rdma_cm_id *id)
{
	static struct letter letter;
	struct ibv_mr *region = rdma_reg_write(id, &letter, sizeof(letter));
	struct target target;
	struct rdma_conn_param reply = { .private_data = &target,
					 .private_data_len = sizeof(target) };

	CHECK(region != NULL);
	target = (struct target){ .address = (uintptr_t)&letter, .key = region->rkey };
	CHECK(rdma_accept(id, &reply) == 0);
	while (!letter.arrived)
		sched_yield();
	printf("The server found in its memory: %s\n", letter.text);
	rdma_dereg_mr(region);
}

static void client(struct rdma_cm_id *id)
{
	struct letter letter = { .text = "hello, one-sidedly", .arrived = 1 };
	struct ibv_mr *region = rdma_reg_msgs(id, &letter, sizeof(letter));
	struct target target;

	CHECK(region != NULL);
	CHECK(rdma_connect(id, NULL) == 0);
	memcpy(&target, id->event->param.conn.private_data, sizeof(target));
	CHECK(rdma_post_write(id, NULL, &letter, sizeof(letter), region, 0, target.address,
			      target.key) == 0);
	CHECK(await_send(id) == IBV_WC_SUCCESS);
	rdma_dereg_mr(region);
}

int main(void)
{
	return run_pair(server, client);
}
