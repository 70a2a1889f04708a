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
	{ "send-invalidate", IBV_WR_SEND_WITH_INV },
	{ "write", IBV_WR_RDMA_WRITE },
	{ "write-immediate", IBV_WR_RDMA_WRITE_WITH_IMM },
	{ "read", IBV_WR_RDMA_READ },
	{ "fetch-add", IBV_WR_ATOMIC_FETCH_AND_ADD },
	{ "compare-swap", IBV_WR_ATOMIC_CMP_AND_SWP },
	{ "atomic-write", IBV_WR_ATOMIC_WRITE },
	{ "bind-invalidate", IBV_WR_BIND_MW }, /* by turns */
	{ NULL },
};

static enum ibv_qp_type type;
static enum ibv_wr_opcode opcode;
static size_t room;
/* Each SEND with invalidate takes the next of the responder's windows, which then binds it again.
 */
static struct ibv_mw *windows[RECEIVES];
static uint32_t window_keys[RECEIVES];

static int look_up(const struct named *table, const char *name)
{
	for (; table->name; table++)
		if (strcmp(table->name, name) == 0)
			return table->value;
	errx(2, "%s is no type or operation", name);
}

static bool is_send(void)
{
	return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM ||
	       opcode == IBV_WR_SEND_WITH_INV;
}

static struct side *open_side(bool is_responder, struct process other)
{
	bool is_srd = type == IBV_QPT_DRIVER;
	/* The completion of a bind may wait behind those of all the receives. */
	uint32_t depth = is_responder ? RECEIVES << (opcode == IBV_WR_SEND_WITH_INV) : DEPTH;

	pin_to_core(is_responder);

	struct side *side =
		SIDE(.type = is_responder && type == IBV_QPT_XRC_SEND ? IBV_QPT_XRC_RECV : type,
		     .size = room, .depth = depth, .access = is_srd ? EFA_ACCESS : 0,
		     .send_ops = opcode == IBV_WR_ATOMIC_WRITE && !is_responder
					 ? IBV_QP_EX_WITH_ATOMIC_WRITE
					 : 0,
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

static void bind_window(struct side *side, uint32_t index, unsigned flags)
{
	if (!windows[index]) {
		windows[index] = must(ibv_alloc_mw(side->pd, IBV_MW_TYPE_2));
		window_keys[index] = ibv_inc_rkey(windows[index]->rkey);
	}

	struct ibv_mw_bind_info all = { side->mr, (uintptr_t)side->buffer, room,
					IBV_ACCESS_REMOTE_WRITE };
	struct ibv_send_wr wr = { .opcode = IBV_WR_BIND_MW,
				  .send_flags = flags,
				  .bind_mw = { windows[index], window_keys[index], all } };

	must_succeed(try_post(side, &wr));
}

static void prepare_for_message(struct side *side)
{
	static uint32_t number;

	if (opcode == IBV_WR_SEND_WITH_INV) {
		bind_window(side, number % RECEIVES, number % BATCH ? 0 : IBV_SEND_SIGNALED);
		number++;
	}
	post_receive(side, 0, room);
}

/* It makes no call while it is the target of one-sided requests. */
static void respond(struct process parent, UNUSED void *argument)
{
	struct side *side = open_side(true, parent);
	bool receives = is_send() || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
	struct ibv_wc wc[BATCH];

	for (int i = 0; receives && i < RECEIVES; i++)
		prepare_for_message(side);
	tell(parent, window_keys, sizeof(window_keys));
	for (uint32_t polls = 1;
	     receives && (polls % POLLS_PER_LOOK || !is_readable(parent.socket, 0)); polls++)
		for (int i = 0, count = ibv_poll_cq(side->cq, BATCH, wc); i < count; i++)
			if (wc[i].opcode & IBV_WC_RECV)
				prepare_for_message(side);
	meet(parent);
}

static void write_atomically(struct side *side, unsigned flags)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(side->qp);

	ibv_wr_start(qp);
	qp->wr_flags = flags;
	ibv_wr_atomic_write(qp, side->peer.rkey, side->peer.address, side->buffer);
	if (type == IBV_QPT_XRC_SEND)
		ibv_wr_set_xrc_srqn(qp, side->peer.srq_number);
	must_succeed(ibv_wr_complete(qp));
}

static void post_next(struct side *side, struct ibv_send_wr *wr)
{
	static uint32_t number;

	if (opcode == IBV_WR_SEND_WITH_INV)
		wr->invalidate_rkey = window_keys[number++ % RECEIVES];
	if (type == IBV_QPT_DRIVER && !is_send())
		post_rdma(side, opcode, 0, wr->sg_list->length);
	else if (opcode == IBV_WR_ATOMIC_WRITE)
		write_atomically(side, wr->send_flags);
	else if (opcode != IBV_WR_BIND_MW)
		must_succeed(try_post(side, wr));
	else if (++number % 2)
		bind_window(side, 0, wr->send_flags);
	else
		must_succeed(
			try_post(side, &(struct ibv_send_wr){ .opcode = IBV_WR_LOCAL_INV,
							      .send_flags = wr->send_flags,
							      .invalidate_rkey = window_keys[0] }));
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
			post_next(side, &wr);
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

	hear(child, window_keys, sizeof(window_keys));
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
