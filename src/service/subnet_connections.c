/* The live connections on the subnet, read from the boards of the programs that are attached. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "service/subnet.h"
#include "util/board.h"
#include "util/local.h"

static void list_qp(FILE *list, const struct client *client, const struct qp_record *shared)
{
	if (!shared->number)
		return;

	struct qp_record qp = *shared;
	struct subnet_connection connection = { .pid = client->pid,
						.qp = qp.number,
						.dest_qp = qp.dest_qp,
						.slid = subnet_client_lid(client),
						.dlid = qp.route.dlid,
						.pkey = qp.pkey,
						.sl = qp.route.sl };

	if (qp.type != IBV_QPT_UD && qp.state >= IBV_QPS_RTR && qp.state < IBV_QPS_ERR)
		fwrite(&connection, sizeof(connection), 1, list);
}

static bool list_client(FILE *list, const struct client *client)
{
	struct board *board = local_memory_map(client->status_memory, sizeof(*board), false);

	if (!board)
		return false;

	uint64_t blocks = min_u64(board->block_count, BOARD_BLOCKS);
	uint64_t size = min_u64(board->block_size, BOARD_BLOCK_SIZE);

	for (uint64_t block = 0; block < blocks; block++)
		for (uint64_t index = 0; index < size; index++)
			list_qp(list, client, &board->qps[block][index]);
	munmap(board, sizeof(*board));
	return true;
}

void subnet_list_connections(struct request *request)
{
	char *bytes = NULL;
	size_t length = 0;
	FILE *list = open_memstream(&bytes, &length);
	bool is_whole = list;

	list_for_each(struct client, client, &service_clients, link)
		if (is_whole && subnet_client_lid(client) && client->status_memory >= 0)
			is_whole = list_client(list, client) && !ferror(list);
	if (list && fclose(list))
		is_whole = false;
	if (is_whole)
		subnet_reply_in_memory(request, length / sizeof(struct subnet_connection), bytes,
				       length);
	else
		request_refuse(request, errno, "the service cannot list the connections: %m");
	free(bytes);
}
