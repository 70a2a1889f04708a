/*
 * A process at the other end of the rings that sends any burst, and writes what it likes over the
 * slots, over the words that the two sides share, and over its own board.
 */
#include <sys/mman.h>
#include <unistd.h>

#include "fuzz/victim.h"
#include "link/rings.h"
#include "util/local.h"

enum action {
	SPOIL_SLOT = VICTIM_ACTION_COUNT, /* the bytes replace a slot near the next */
	SPOIL_WORD,                       /* or one of shared_words[] */
	SPOIL_BOARD,                      /* or one of board_parts[] */
	TOGGLE_SLEEP,
	PEER_READS,
	PEER_DIES,
	ACTION_COUNT,
};

/* In a step's subject. */
enum {
	NO_POLL = 0x80,
	THEIR_INLET = 0x40
};

#define PART(type, member)                                                                         \
	{                                                                                          \
		offsetof(type, member), sizeof(((type *)0)->member)                                \
	}

static const struct part {
	size_t offset, size;
} shared_words[] = { PART(struct ring, consumed),       PART(struct ring, consumer_sleep),
		     PART(struct ring, producer_sleep), PART(struct ring, produced),
		     PART(struct ring, produced_bytes), PART(struct ring, parking) },
  board_parts[] = { PART(struct board, block_size), PART(struct board, block_count),
		    PART(struct board, blocks), PART(struct board, notes[PEER_QP % BOARD_NOTES]),
		    PART(struct board, qps[0][0]) };

/* Each leases the block of QP numbers that is its index. */
static struct side {
	struct rings rings;
	int epoll, listener;
} sides[2], *const ours = &sides[0], *const theirs = &sides[1];

static struct outlet *their_outlet; /* NULL once they are dead */
static struct board *their_board;
static int board_descriptor;
static uint16_t lid;

static bool discard(UNUSED struct sink *sink, UNUSED const struct burst *burst,
		    UNUSED const void *payload, UNUSED const struct route *origin)
{
	return true;
}

static bool never(UNUSED struct sink *sink, UNUSED const struct burst *burst)
{
	return false;
}

static void ignore(UNUSED struct sink *sink, UNUSED struct path *path)
{
}

static struct path *find_path(UNUSED struct transport *transport, UNUSED const struct route *route,
			      UNUSED uint32_t dest_qp)
{
	struct outlet *outlet = ours->rings.by_block[theirs - sides];

	return outlet ? &outlet->path : NULL;
}

static void flush(void)
{
	rings_flush(&ours->rings);
}

static void side_open(struct side *side, struct sink *sink, struct board *board)
{
	memset(side, 0, sizeof(*side));
	side->epoll = epoll_create1(0);
	require(!rings_init(&side->rings, sink, side->epoll, board, board_descriptor, "fuzz"));
	side->listener = rings_listen(&side->rings, side - sides);
	require(side->listener >= 0);
}

static void side_listen(struct side *side)
{
	for (int events = 0; watch_dispatch(side->epoll); events++)
		require(events < RING_SLOTS);
}

static struct outlet *side_connect(struct side *from, struct side *to)
{
	struct outlet *outlet = rings_connect(&from->rings, to - sides);

	require(outlet);
	rings_accept(&to->rings, to->listener);
	side_listen(to);
	side_listen(from);
	return outlet;
}

static void side_close(struct side *side)
{
	rings_finish(&side->rings);
	close(side->listener);
	close(side->epoll);
}

static void send_burst(struct step step)
{
	static uint8_t payload[UINT16_MAX];
	struct route route = victim_origin();
	struct burst burst;

	step_take(&step, &burst, sizeof(burst));
	step_take(&step, payload, burst.length);
	victim_aim(&burst);
	their_outlet->path.ops->send(&their_outlet->path, &route, &burst, payload);
}

static void spoil_slot(struct step step)
{
	struct ring_end *end = &their_outlet->end;
	uint32_t index = end->position.slots + step.subject % 4;
	struct slot *slot = ring_slot(end->ring, index);

	step_take(&step, slot, sizeof(*slot));
	if (slot->contents != SLOT_ROUTE)
		victim_aim(&slot->burst);
	slot->dlid ^= lid;
	slot->mark ^= ring_mark(index);
	end->position.slots += index == end->position.slots;
}

static void spoil(void *base, struct part part, struct step step)
{
	step_take(&step, (char *)base + part.offset, part.size);
}

static void act_as_peer(struct step step)
{
	struct inlet *inlet = container_of(theirs->rings.inlets.next, struct inlet, end.link);
	struct ring *ring = step.subject & THEIR_INLET ? inlet->end.ring : their_outlet->end.ring;
	unsigned index = step.subject & ~(NO_POLL | THEIR_INLET);

	if (step.action == VICTIM_ARRIVAL) {
		send_burst(step);
	} else if (step.action == SPOIL_SLOT) {
		spoil_slot(step);
	} else if (step.action == SPOIL_WORD) {
		spoil(ring, shared_words[index % ARRAY_SIZE(shared_words)], step);
	} else if (step.action == SPOIL_BOARD) {
		spoil(their_board, board_parts[index % ARRAY_SIZE(board_parts)], step);
	} else if (step.action == PEER_READS) {
		rings_drain(&theirs->rings);
	} else {
		side_close(theirs);
		their_outlet = NULL;
		return;
	}
	rings_flush(&theirs->rings);
}

/* As the engine does before it sleeps: polls until there is nothing more. */
static void progress(void)
{
	side_listen(ours);
	rings_nudge(&ours->rings);
	for (int polls = 0; rings_poll(&ours->rings); polls++) {
		require(polls < 2 * RING_SLOTS);
		victim_settle();
	}
	rings_drain(&ours->rings);
	victim_settle();
}

static void run_step(struct step step)
{
	step.action %= ACTION_COUNT;
	if (step.action == TOGGLE_SLEEP)
		(ours->rings.sleep ? rings_wake : rings_sleep)(&ours->rings);
	else if (step.action != VICTIM_ARRIVAL && step.action < VICTIM_ACTION_COUNT)
		victim_act(step);
	else if (their_outlet)
		act_as_peer(step);
	if (!(step.subject & NO_POLL))
		progress();
}

unsigned fuzz_run(const uint8_t *bytes, size_t length)
{
	static const struct victim_link link = { find_path, flush };
	static struct sink deaf = {
		.arrive = discard, .should_wait = never, .room = ignore, .lost = ignore
	};

	if (!length)
		return 0;

	struct node *node = victim_start(bytes[0] & 1);

	their_board = local_memory_create("fuzz", sizeof(struct board), false, &board_descriptor);
	require(their_board);
	lid = node->device.board->lid = victim_origin().dlid;
	side_open(ours, &node->transport.sink, node->device.board);
	side_open(theirs, &deaf, their_board);
	side_connect(ours, theirs);
	their_outlet = side_connect(theirs, ours);
	victim_open(&link);
	steps_run(bytes + 1, length - 1, run_step);
	if (their_outlet)
		side_close(theirs);
	side_close(ours);
	munmap(their_board, sizeof(struct board));
	close(board_descriptor);
	return victim_end();
}

static void seed_arrival(const struct burst *burst, const void *payload)
{
	uint8_t bytes[sizeof(*burst) + ZONE_BYTES];

	memcpy(bytes, burst, sizeof(*burst));
	memcpy(bytes + sizeof(*burst), payload, burst->length);
	seed_step(VICTIM_ARRIVAL, 0, bytes, sizeof(*burst) + burst->length);
}

static void seed_spoiling(void)
{
	struct slot write = { .burst = { .operation = BURST_WRITE,
					 .flags = BURST_FIRST | BURST_LAST,
					 .pkey = UINT16_MAX,
					 .length = 8,
					 .source_qp = PEER_QP,
					 .address = IOVA,
					 .total = 8 },
			      .contents = SLOT_BURST | SLOT_ACK };

	seed_bytes("", 1);
	SEED_STEP(SPOIL_SLOT, 0, write);
	SEED_STEP(SPOIL_SLOT, 0, (struct slot){ .contents = SLOT_ROUTE });
	seed_step(TOGGLE_SLEEP, 0, NULL, 0);
	for (unsigned part = 0; part < ARRAY_SIZE(shared_words); part++) {
		SEED_STEP(SPOIL_WORD, part, (uint64_t){ ring_parked_before(2) });
		SEED_STEP(SPOIL_WORD, part | THEIR_INLET, (uint64_t){ UINT64_MAX });
		SEED_STEP(SPOIL_BOARD, part, (uint32_t){ PEER_QP });
		SEED_STEP(VICTIM_SEND, ROLE_RELIABLE, (struct victim_work){ IBV_WR_SEND, 100 });
		seed_step(PEER_READS, 0, NULL, 0);
		seed_step(VICTIM_WAIT, 0, NULL, 0);
	}
	SEED_STEP(SPOIL_SLOT, NO_POLL, write);
	seed_step(PEER_DIES, 0, NULL, 0);
	seed_end(2);
}

void fuzz_seeds(void)
{
	victim_seeds(seed_arrival);
	seed_spoiling();
}
