#include "util/board.h"

#define COUNTER(name)                                                                              \
	{                                                                                          \
#name, offsetof(struct qp_counters, name)                                          \
	}

const struct counter counter_table[] = {
	COUNTER(sent_messages),     COUNTER(sent_packets),     COUNTER(sent_bytes),
	COUNTER(received_messages), COUNTER(received_packets), COUNTER(received_bytes),
	COUNTER(direct_writes),     COUNTER(direct_bytes),     COUNTER(retries),
	COUNTER(rnr_waits),         COUNTER(naks_sent),        COUNTER(duplicates),
	COUNTER(dropped),           COUNTER(errors),           { 0 },
};

void counters_add(struct qp_counters *sum, const struct qp_counters *more)
{
	for (const struct counter *counter = counter_table; counter->name; counter++)
		*(uint64_t *)((char *)sum + counter->offset) += counter_read(counter, more);
}

void counters_receive_direct(struct qp_counters *target, const struct qp_counters *requester)
{
	target->received_messages += requester->direct_writes;
	target->received_packets += requester->direct_writes;
	target->received_bytes += requester->direct_bytes;
}

const struct qp_record *board_next_qp(const struct board *board, uint32_t *cursor)
{
	uint32_t count = min_u64(board->block_count, BOARD_BLOCKS);
	uint32_t size = min_u64(board->block_size, BOARD_BLOCK_SIZE);

	while (*cursor < count * size) {
		const struct qp_record *record = &board->qps[*cursor / size][*cursor % size];

		++*cursor;
		if (record->number)
			return record;
	}
	return NULL;
}

struct qp_counters board_totals(const struct board *board)
{
	struct qp_counters totals = board->retired;
	uint32_t cursor = 0;

	for (const struct qp_record *record; (record = board_next_qp(board, &cursor));)
		counters_add(&totals, &record->counters);
	return totals;
}

struct queue_record *board_add_queue(struct board *board, enum queue_kind kind, uint32_t handle)
{
	uint32_t slot = board->free_queue ? board->free_queue - 1 : board->queue_count++;

	board->free_queue = board->queues[slot].next_free;
	board->queues[slot] = (struct queue_record){ .kind = kind, .handle = handle };
	return &board->queues[slot];
}

void board_remove_queue(struct board *board, struct queue_record *record)
{
	*record = (struct queue_record){ .next_free = board->free_queue };
	board->free_queue = record - board->queues + 1;
}
