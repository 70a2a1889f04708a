/*
 * efa_stream send|send-lists|receive COUNT: numbered SRD messages of every size, from one process
 * to another, posted singly or a queue's worth at a time.
 * The two meet through files in the working folder. The receiver checks that each message comes
 * whole and exactly once, and prints the order in which they came.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "efa/sides.h"

enum {
	SLOT = 16384
};

static FILE *open_pipe(const char *name, const char *mode)
{
	mkfifo(name, 0600);

	FILE *pipe = fopen(name, mode);

	assert_non_null(pipe);
	return pipe;
}

static uint32_t length_of(const struct side *side, uint32_t number)
{
	return 1 + number * 997 % side->port.max_msg_sz;
}

static void post_messages(struct side *side, uint32_t first, uint32_t count)
{
	struct ibv_sge sges[EFA_DEPTH];
	struct ibv_send_wr list[EFA_DEPTH];

	for (uint32_t i = 0, number = first; i < count; i++, number++) {
		size_t offset = (size_t)number % EFA_DEPTH * SLOT;

		sges[i] = side_sge(side, offset, length_of(side, number));
		fill(side->buffer + offset, sges[i].length, number);
		list[i] = side_request(side, IBV_WR_SEND_WITH_IMM, &sges[i]);
		list[i].imm_data = number;
		list[i].next = i + 1 < count ? &list[i + 1] : NULL;
	}
	assert_int_equal(try_post(side, list), 0);
}

static void send_all(struct side *side, uint32_t count, bool in_lists)
{
	FILE *pipe = open_pipe("contact", "r");
	struct contact peer;

	assert_int_equal(fread(&peer, sizeof(peer), 1, pipe), 1);
	side_connect(side, peer);
	for (uint32_t number = 0; number < count;) {
		uint32_t batch = min_u64(EFA_DEPTH, count - number), each = in_lists ? batch : 1;

		for (uint32_t i = 0; i < batch; i += each, number += each)
			post_messages(side, number, each);
		for (uint32_t i = 0; i < batch; i++)
			expect_completion(side, IBV_WC_SUCCESS);
	}
	fclose(pipe);
	fclose(open_pipe("done", "w"));
}

static void receive_all(struct side *side, uint32_t count)
{
	struct contact self = side_contact(side);
	FILE *pipe = open_pipe("contact", "w");
	bool *has_come = calloc(count, sizeof(bool));
	uint32_t overtaken = 0, latest = 0;

	assert_non_null(has_come);
	side_connect(side, self);
	for (size_t slot = 0; slot < EFA_DEPTH; slot++)
		post_receive(side, slot * SLOT, SLOT);
	assert_int_equal(fwrite(&self, sizeof(self), 1, pipe), 1);
	fclose(pipe);
	for (uint32_t i = 0; i < count; i++) {
		struct ibv_wc wc = expect_completion(side, IBV_WC_SUCCESS);
		uint32_t number = wc.imm_data;

		assert_true(number < count && !has_come[number]);
		assert_int_equal(wc.byte_len, length_of(side, number));
		assert_true(is_filled(side->buffer + wc.wr_id, wc.byte_len, number));
		has_come[number] = true;
		overtaken += number < latest;
		latest = number;
		printf("%u ", number);
		post_receive(side, wc.wr_id, SLOT);
	}
	/* Until the sender has every ACK, it may repeat a message. */
	fclose(open_pipe("done", "r"));
	expect_no_completion(side);
	printf("\n%u came once each, %u of them late\n", count, overtaken);
	free(has_come);
}

int main(int count, char **arguments)
{
	if (count != 3)
		return EXIT_FAILURE;
	/* Outside a test, cmocka would fail in silence. */
	setenv("CMOCKA_TEST_ABORT", "1", 1);

	uint32_t messages = strtoul(arguments[2], NULL, 10);

	if (strcmp(arguments[1], "receive") == 0)
		receive_all(srd_side(), messages);
	else
		send_all(srd_side(), messages, strcmp(arguments[1], "send-lists") == 0);
	return fixture_teardown(NULL);
}
