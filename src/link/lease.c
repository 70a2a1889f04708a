#include "link/lease.h"

#include <stdlib.h>

#include "util/explain.h"
#include "util/local.h"
#include "util/random.h"

void leases_init(struct leases *leases, struct rings *rings, uint32_t numbers, uint32_t most)
{
	*leases = (struct leases){
		.rings = rings, .numbers = numbers, .most = most, .resume_at = NEVER
	};
	for (size_t i = 0; i < BOARD_BLOCKS; i++)
		leases->blocks[i].listener.descriptor = -1;
}

void leases_finish(struct leases *leases)
{
	for (size_t i = 0; i < BOARD_BLOCKS; i++)
		watch_end(leases->rings->epoll, &leases->blocks[i].listener);
	free(leases->free);
}

void leases_drop(struct leases *leases)
{
	for (size_t i = 0; i < BOARD_BLOCKS; i++)
		close_descriptor(&leases->blocks[i].listener.descriptor);
}

static void on_connection(struct watch *watch, UNUSED uint32_t events)
{
	struct leases *leases = container_of(watch, struct lease, listener)->leases;

	if (rings_accept(leases->rings, watch->descriptor))
		return;
	/* It would stay ready, and whoever handles descriptors would never let go of the lock. */
	watch_change(leases->rings->epoll, watch, 0);
	leases->resume_at = clock_now() + RETRY_EVERY;
}

void leases_resume(struct leases *leases, uint64_t now)
{
	if (leases->resume_at > now)
		return;
	leases->resume_at = NEVER;
	for (size_t i = 0; i < leases->rings->board->block_count; i++)
		watch_change(leases->rings->epoll, &leases->blocks[i].listener, EPOLLIN);
}

/* Returns the block, or 0 with errno set. Block 0 holds the management QPs. */
static uint32_t lease_any_block(struct leases *leases, struct lease *lease)
{
	uint32_t blocks = leases->numbers / leases->rings->board->block_size - 1;
	uint32_t start;

	random_fill(&start, sizeof(start));
	*lease = (struct lease){ { -1, on_connection }, leases };
	for (uint32_t tries = 0; tries < blocks; tries++) {
		uint32_t block = 1 + (start % blocks + tries) % blocks;

		lease->listener.descriptor = rings_listen(leases->rings, block);
		if (lease->listener.descriptor >= 0)
			return watch_start(leases->rings->epoll, &lease->listener) ? 0 : block;
		if (errno != EADDRINUSE)
			break;
	}
	return 0;
}

/* `numbers` holds random words, and gets the `count` numbers from `first` in their order. */
static void shuffle(uint32_t *numbers, uint32_t count, uint32_t first)
{
	for (uint32_t i = 0; i < count; i++) {
		uint32_t other = numbers[i] % (i + 1);

		numbers[i] = numbers[other];
		numbers[other] = first + i;
	}
}

static void add_block(struct leases *leases)
{
	struct board *board = leases->rings->board;
	uint32_t size = board->block_size;
	uint32_t *numbers = malloc((leases->size + size) * sizeof(*numbers));
	uint32_t block = numbers ? lease_any_block(leases, &leases->blocks[board->block_count]) : 0;

	if (!block) {
		free(numbers);
		return;
	}
	random_fill(numbers, size * sizeof(*numbers));
	shuffle(numbers, size, block * size);
	for (uint32_t i = 0; i < leases->count; i++)
		numbers[size + i] = leases->free[(leases->head + i) % leases->size];
	free(leases->free);
	leases->free = numbers;
	leases->head = 0;
	leases->count += size;
	leases->size += size;
	board->blocks[board->block_count++] = block * size;
}

uint32_t leases_offer(struct leases *leases)
{
	const struct board *board = leases->rings->board;

	/* Numbers in reserve delay the reuse of each, so that late traffic finds no new QP. */
	if (leases->count <= board->block_size / 4 && leases->size < leases->most &&
	    board->block_count < BOARD_BLOCKS)
		add_block(leases);
	if (leases->count)
		return leases->free[leases->head];
	if (leases->size >= leases->most)
		explain_refusal(ENOMEM,
				"one more QP would pass the device's max_qp of %u: destroy some",
				leases->most);
	else if (errno == EADDRINUSE)
		explain_refusal(ENOMEM, "other processes on this host have leased every QP number");
	else
		explain_refusal(errno, "cannot lease QP numbers: %s", strerror(errno));
	return 0;
}

void leases_take(struct leases *leases)
{
	leases->head = (leases->head + 1) % leases->size;
	leases->count--;
}

void leases_give_back(struct leases *leases, uint32_t number)
{
	leases->free[(leases->head + leases->count++) % leases->size] = number;
}
