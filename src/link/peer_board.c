#include "link/peer_board.h"

void peer_board_open(struct peer_board *board, int descriptor)
{
	size_t size = sizeof(struct board);

	if (aperture_open(&board->front, descriptor, size, 0) &&
	    aperture_open(&board->qps, descriptor, size, offsetof(struct board, qps)) &&
	    aperture_open(&board->keys, descriptor, size, offsetof(struct board, keys)))
		board->head = aperture_at(&board->front, 0, offsetof(struct board, queues));
	if (!board->head)
		peer_board_close(board);
}

void peer_board_close(struct peer_board *board)
{
	aperture_close(&board->front);
	aperture_close(&board->qps);
	aperture_close(&board->keys);
	board->head = NULL;
}

const struct qp_record *peer_board_find_qp(struct peer_board *board, uint32_t number)
{
	const struct qp_record *place = board->head ? board_find_qp(board->head, number) : NULL;

	if (!place)
		return NULL;
	return aperture_at(&board->qps, (uintptr_t)place - (uintptr_t)board->head, sizeof(*place));
}

/* The reader of the sequence lock that device/keys.c writes under. */
bool peer_board_copy_key(struct peer_board *board, uint32_t key, struct key_entry *entry)
{
	const struct board *head = board->head;
	uint32_t version = atomic_load_explicit(&head->key_version, memory_order_acquire);
	size_t slot = key >> 8 & head->key_mask & (BOARD_KEY_SLOTS - 1);
	const struct key_entry *shared = aperture_at(
		&board->keys, offsetof(struct board, keys) + slot * sizeof(*entry), sizeof(*entry));

	if (!shared)
		return false;
	*entry = *shared;
	/* Orders the copy before the second look at the version. */
	atomic_thread_fence(memory_order_acquire);
	return !(version & 1) &&
	       version == atomic_load_explicit(&head->key_version, memory_order_relaxed);
}
