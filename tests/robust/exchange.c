/*
 * A correct program, for the sanitizers, valgrind and odd surroundings to find no fault with.
 *
 *	robust_exchange server|client PORT
 *
 * The client WRITEs and SENDs. The server checks both, and answers with a SEND.
 */
#include <stdbool.h>
#include <string.h>

#include "../../examples/connect.h"

enum {
	LENGTH = 100000
};

struct memory {
	char written[LENGTH], sent[LENGTH];
};

struct offer {
	uint64_t address, rkey;
};

static void check_bytes(const char *bytes)
{
	for (size_t i = 0; i < LENGTH; i++)
		CHECK(bytes[i] == 'x');
}

static void serve(struct rdma_cm_id *id, struct memory *memory, struct ibv_mr *mr)
{
	struct offer offer = { (uintptr_t)memory->written, mr->rkey };
	struct rdma_conn_param parameters = { .private_data = &offer,
					      .private_data_len = sizeof(offer),
					      .rnr_retry_count = 7 };

	CHECK(rdma_accept(id, &parameters) == 0);
	/* As with a card, a thread checker sees no store that this pairs with. */
	while (!*((_Atomic uint64_t *)(memory->written + LENGTH) - 1))
		usleep(100);
	check_bytes(memory->written);
	CHECK(await_receive(id) == IBV_WC_SUCCESS);
	check_bytes(memory->sent);
	CHECK(rdma_post_send(id, NULL, memory->sent, LENGTH, mr, 0) == 0);
	CHECK(await_send(id) == IBV_WC_SUCCESS);
}

static void call(struct rdma_cm_id *id, struct memory *memory, struct ibv_mr *mr)
{
	struct offer offer;

	CHECK(rdma_connect(id, NULL) == 0);
	memcpy(&offer, id->event->param.conn.private_data, sizeof(offer));
	memset(memory->written, 'x', LENGTH);
	CHECK(rdma_post_write(id, NULL, memory->written, LENGTH, mr, 0, offer.address,
			      offer.rkey) == 0);
	CHECK(rdma_post_send(id, NULL, memory->written, LENGTH, mr, 0) == 0);
	CHECK(await_send(id) == IBV_WC_SUCCESS && await_send(id) == IBV_WC_SUCCESS);
	CHECK(await_receive(id) == IBV_WC_SUCCESS);
	check_bytes(memory->sent);
}

int main(int count, char **arguments)
{
	CHECK(count == 3);

	bool is_server = strcmp(arguments[1], "server") == 0;
	struct rdma_cm_id *first = create_endpoint(arguments[2], is_server ? RAI_PASSIVE : 0);
	struct rdma_cm_id *id = first;
	/* Left undefined, so that valgrind must see it filled. */
	struct memory *memory = malloc(sizeof(*memory));

	CHECK(memory);
	memset(memory->written + LENGTH - sizeof(uint64_t), 0, sizeof(uint64_t));
	if (is_server) {
		CHECK(rdma_listen(first, 1) == 0);
		CHECK(puts("listening") >= 0 && fflush(stdout) == 0);
		CHECK(rdma_get_request(first, &id) == 0);
	}

	struct ibv_mr *mr = rdma_reg_write(id, memory, sizeof(*memory));

	CHECK(mr && rdma_post_recv(id, NULL, memory->sent, LENGTH, mr) == 0);
	(is_server ? serve : call)(id, memory, mr);
	CHECK(rdma_disconnect(id) == 0 && rdma_dereg_mr(mr) == 0);
	rdma_destroy_ep(id);
	if (is_server)
		rdma_destroy_ep(first);
	free(memory);
	return 0;
}
