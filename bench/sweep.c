/*
 * bench_sweep TYPE OPERATION BYTES...: a stream of each size in turn, on one connection. Prints
 * messages a second, a line for each size.
 */
#include <string.h>

#include "efa/sides.h"
#include "support.h"

enum {
	DEPTH = 128,
	RECEIVES = 512,
	BATCH = 16,
	POLLS_PER_LOOK = 1 << 16,
};

struct named {
	const char *name;
	int value;
};

static const struct named types[] = {
	{ "RC", IBV_QPT_RC },        { "UC", IBV_QPT_UC },      { "UD", IBV_QPT_UD },
	{ "XRC", IBV_QPT_XRC_SEND }, { "SRD", IBV_QPT_DRIVER }, { NULL },
};

static const struct named operations[] = {
	{ "send", IBV_WR_SEND },
	{ "send-immediate", IBV_WR_SEND_WITH_IMM },
	{ "write", IBV_WR_RDMA_WRITE },
	{ "write-immediate", IBV_WR_RDMA_WRITE_WITH_IMM },
	{ "read", IBV_WR_RDMA_READ },
	{ "fetch-add", IBV_WR_ATOMIC_FETCH_AND_ADD },
	{ "compare-swap", IBV_WR_ATOMIC_CMP_AND_SWP },
	{ NULL },
};

static enum ibv_qp_type type;
static enum ibv_wr_opcode opcode;
static size_t room;

static int look_up(const struct named *table, const char *name)
{
	for (; table->name; table++)
		if (strcmp(table->name, name) == 0)
			return table->value;
	errx(2, "%s is no type or operation", name);
}

static bool is_send(void)
{
	return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
}

static struct side *open_side(bool is_responder, struct process other)
{
	bool is_srd = type == IBV_QPT_DRIVER;
	uint32_t depth = is_responder ? RECEIVES : DEPTH;

	pin_to_core(is_responder);

	struct side *side =
		SIDE(.type = is_responder && type == IBV_QPT_XRC_SEND ? IBV_QPT_XRC_RECV : type,
		     .size = room, .depth = depth, .access = is_srd ? EFA_ACCESS : 0,
		     .lacks_qp = is_srd);

	if (is_srd) {
		struct ibv_qp_init_attr_ex attr = srd_attr(side);

		attr.cap.max_send_wr = attr.cap.max_recv_wr = depth;
		side->qp = must(create_srd(side, attr));
	}
	side->attr.path_mtu = side->port.active_mtu;
	side->attr.max_rd_atomic = side->attr.max_dest_rd_atomic = DEPTH;
	memset(side->buffer, 1, room);
	connect_across(side, other);
	return side;
}

/* It makes no call while it is the target of one-sided requests. */
static void respond(struct process parent, UNUSED void *argument)
{
	struct side *side = open_side(true, parent);
	bool receives = is_send() || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
	struct ibv_wc wc[BATCH];

	for (int i = 0; receives && i < RECEIVES; i++)
		post_receive(side, 0, room);
	meet(parent);
	for (uint32_t polls = 1;
	     receives && (polls % POLLS_PER_LOOK || !is_readable(parent.socket, 0)); polls++)
		for (int count = ibv_poll_cq(side->cq, BATCH, wc); count > 0; count--)
			post_receive(side, 0, room);
	meet(parent);
}

static double stream(struct side *side, uint32_t size, long count)
{
	struct ibv_sge sge = side_sge(side, 0, size);
	struct ibv_send_wr wr = side_request(side, opcode, &sge);
	long each = type == IBV_QPT_DRIVER ? 1 : BATCH; /* requests for a completion */
	uint64_t start = clock_now();
	struct ibv_wc wc[BATCH];

	for (long posted = 0, done = 0; done < count;) {
		for (; posted < count && posted - done < DEPTH; posted++) {
			bool is_last = !((posted + 1) & (each - 1)) || posted + 1 == count;

			wr.send_flags = is_last ? IBV_SEND_SIGNALED : 0;
			if (type == IBV_QPT_DRIVER && !is_send())
				post_rdma(side, opcode, 0, size);
			else
				must_succeed(try_post(side, &wr));
		}
		for (int i = 0, taken = ibv_poll_cq(side->cq, BATCH, wc); i < taken;
		     i++, done += each)
			if (wc[i].status)
				errx(1, "%s", ibv_wc_status_str(wc[i].status));
	}
	return per_second(count, start);
}

int main(int count, char **arguments)
{
	if (count < 4)
		errx(2, "usage: bench_sweep TYPE OPERATION BYTES...");
	type = look_up(types, arguments[1]);
	opcode = look_up(operations, arguments[2]);
	for (int i = 3; i < count; i++)
		room = max_u64(room, strtoul(arguments[i], NULL, 0) + sizeof(struct ibv_grh));

	struct process child = child_start(respond, NULL);
	struct side *side = open_side(false, child);

	meet(child);
	for (int i = 3; i < count; i++) {
		uint32_t size = strtoul(arguments[i], NULL, 0);
		/* About 20 ms' worth, after a quarter as many to warm the cache. */
		long messages = max_u64(20 * MILLISECOND / (60 + size / 30), 4);

		stream(side, size, messages / 4);
		printf("%g\n", stream(side, size, messages));
	}
	meet(child);
	child_finish(child);
	return 0;
}
