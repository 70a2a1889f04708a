/*
 * LNet: bytes for its decoders, and two live nodes whose messages are changed on the way. Each
 * transfer must end exactly once, with nothing written outside its buffer and nothing left behind.
 */
#include "fuzz/fuzz.h"
#include "lnet/simulation.h"
#include "util/clock.h"

enum action {
	DECODE,
	PUT, /* a uint16_t length; the subject is the node that asks */
	GET,
	SPOIL, /* the bytes are XORed into the message that comes after `subject` others */
	ACTION_COUNT,
};

enum {
	MAX_TRANSFERS = 16,
	MAX_SPOILED = 64,
	MAX_STEPS = 2000,
	HEADER_BYTES = 160,
};

static struct run {
	struct station *stations[2];
	struct block *ours[MAX_TRANSFERS], *theirs[MAX_TRANSFERS];
	uint8_t masks[MAX_SPOILED][HEADER_BYTES];
	unsigned transfers, ended, messages, accepted;
} run;

static void spoil(uint8_t *bytes, uint32_t length)
{
	for (uint32_t i = 0; run.messages < MAX_SPOILED && i < min_u64(length, HEADER_BYTES); i++)
		bytes[i] ^= run.masks[run.messages][i];
	run.messages++;
}

static void decode(struct step step)
{
	struct fragment fragments[LNET_MAX_FRAGMENTS];
	struct message message = { .sink.fragments = fragments };
	char text[LNET_NID_TEXT_SIZE * 2] = "";
	lnet_nid_t nid;

	require(reject_decode(step.bytes, step.length).reason < REJECT_REASON_COUNT);
	if (!message_decode(&message, step.bytes, step.length)) {
		run.accepted++;
		require(message.type != MESSAGE_IMMEDIATE ||
			message.payload + message.header.payload_bytes <= step.bytes + step.length);
	}
	step_take(&step, text, sizeof(text) - 1);
	run.accepted += !lnet_nid_parse(text, &nid);
}

static void submit(struct step step)
{
	struct station *from = run.stations[step.subject & 1],
		       *to = run.stations[~step.subject & 1];
	unsigned number = run.transfers++;
	uint16_t length;

	step_take(&step, &length, sizeof(length));
	length %= 2 * MESSAGE_MAX_BYTES;
	run.ours[number] = block_create(from, length, 3, 1);
	run.theirs[number] = block_attach(block_create(to, length, 2, 2), number, 0);

	struct lnet_request request = request_for(run.ours[number], to, number);

	require(!(step.action == PUT ? lnet_put : lnet_get)(from->node, &request));
}

static void run_step(struct step step)
{
	step.action %= ACTION_COUNT;
	if (step.action == DECODE)
		decode(step);
	else if (step.action == SPOIL)
		step_take(&step, run.masks[step.subject % MAX_SPOILED], HEADER_BYTES);
	else if (run.transfers < MAX_TRANSFERS)
		submit(step);
}

static void take_event(struct lnet_event event)
{
	for (unsigned number = 0; number < run.transfers; number++) {
		struct block *block = run.ours[number];

		if (event.context != block)
			continue;
		require(block->buffer && event.length <= block->length);
		block->buffer = NULL;
		run.ended++;
		run.accepted += !event.status;
	}
}

unsigned fuzz_run(const uint8_t *bytes, size_t length)
{
	world_reset(1);
	world.forgives = true;
	world.spoil = spoil;
	run = (struct run){ .stations = { LISTENER(LOW_NID, .queue_depth = 4),
					  LISTENER(HIGH_NID, .queue_depth = 4) } };
	steps_run(bytes, length, run_step);
	for (int steps = 0; run.ended < run.transfers; steps++) {
		require(steps < MAX_STEPS);
		/* What has not ended by now is waiting for a timeout. */
		if (steps == MAX_STEPS / 10)
			world.tick = SECOND / 4;
		stations_step();
		for (int side = 0; side < 2; side++)
			while (run.stations[side]->taken < run.stations[side]->count)
				take_event(next_event(run.stations[side]));
	}
	for (unsigned number = 0; number < run.transfers; number++)
		require(block_gaps_are_untouched(run.ours[number]) &&
			block_gaps_are_untouched(run.theirs[number]));
	world_reset(1);
	return run.accepted;
}

static void seed_encodings(void)
{
	static const uint8_t types[] = { MESSAGE_CONNREQ, MESSAGE_NOOP,    MESSAGE_IMMEDIATE,
					 MESSAGE_PUT_REQ, MESSAGE_PUT_ACK, MESSAGE_GET_REQ,
					 MESSAGE_GET_DONE };
	struct fragment fragments[] = { { 0, 1 }, { 8, 1 } };
	uint8_t bytes[MESSAGE_MAX_BYTES];

	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		struct message message = { .type = types[i],
					   .source.nid = 1,
					   .header.type = types[i] == MESSAGE_GET_REQ ? HEADER_GET
										      : HEADER_PUT,
					   .sink = { 1, ARRAY_SIZE(fragments), fragments } };

		seed_step(DECODE, 0, bytes, message_encode(bytes, &message));
		seed_end(1);
	}
	reject_encode(bytes, &(struct reject){ .reason = REJECT_STALE });
	seed_step(DECODE, 0, bytes, REJECT_BYTES);
	SEED_STEP(DECODE, 0, "10.77.0.1@o2ib3");
	seed_end(1);
}

void fuzz_seeds(void)
{
	static const uint8_t no_change[HEADER_BYTES];

	seed_encodings();
	for (uint8_t message = 0; message < 10; message++) {
		SEED_STEP(message % 2 ? PUT : GET, 0, (uint16_t){ 5000 });
		SEED_STEP(message % 3 ? PUT : GET, message > 6, (uint16_t){ 100 });
		SEED_STEP(SPOIL, message, no_change);
		seed_end(2);
	}
}
