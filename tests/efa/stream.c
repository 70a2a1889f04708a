/*
 * efa_stream send|receive COUNT: numbered SRD messages of every size, from one process to another.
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

static void post_message(struct side *side, uint32_t number)
{
	size_t offset = (size_t)number % EFA_DEPTH * SLOT;
	struct ibv_sge sge = side_sge(side, offset, length_of(side, number));
	struct ibv_send_wr wr = side_request(side, IBV_WR_SEND_WITH_IMM, &sge);

	fill(side->buffer + offset, sge.length, number);
	wr.imm_data = number;
	assert_int_equal(try_post(side, &wr), 0);
}

static void send_all(struct side *side, uint32_t count)
{
	FILE *pipe = open_pipe("contact", "r");
	struct contact peer;

	assert_int_equal(fread(&peer, sizeof(peer), 1, pipe), 1);
	side_connect(side, peer);
	for (uint32_t number = 0; number < count;) {
		uint32_t batch = min_u64(EFA_DEPTH, count - number);

		for (uint32_t i = 0; i < batch; i++)
			post_message(side, number++);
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
	(strcmp(arguments[1], "send") == 0 ? send_all : receive_all)(
		srd_side(), strtoul(arguments[2], NULL, 10));
	return fixture_teardown(NULL);
}
