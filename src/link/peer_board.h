/* As much of a peer's board as has been needed. Zeroed memory is a board that has not come. */
#pragma once

#include "util/aperture.h"
#include "util/board.h"

struct peer_board {
	const struct board *head; /* all before its arrays; NULL if the board has not come */
	struct aperture front, qps, keys;
};

void peer_board_open(struct peer_board *board, int descriptor);
void peer_board_close(struct peer_board *board);

/* As board_find_qp(). It stays valid until the next call. */
const struct qp_record *peer_board_find_qp(struct peer_board *board, uint32_t number);
/* Copies the entry in a key's slot. Fails if the table was changing. */
bool peer_board_copy_key(struct peer_board *board, uint32_t key, struct key_entry *entry);
