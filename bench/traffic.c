/*
 * Traffic that perftest cannot make: the extended interfaces, several SGEs, unaligned and uncached
 * buffers, idle objects, and threads. Prints messages a second, or with --latency microseconds one
 * way.
 */
#include <argp.h>
#include <pthread.h>
#include <sys/mman.h>

#include "support.h"

enum {
	SEND_DEPTH = 128,
	RECEIVE_DEPTH = 512,
	BATCH = 16,
	MAX_THREADS = 2,
	MAX_SGES = 8
};
enum {
	ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ
};

static struct {
	long size, count, sges, offset, footprint, threads, idle_qps, idle_regions;
	long signal_every, extended, latency, writes;
} job = { .size = 8, .count = 1000000, .sges = 1, .threads = 1, .signal_every = BATCH };

static const struct {
	const char *name, *help;
	long *value;
	bool is_flag;
} settings[] = {
	{ "size", "Bytes in each message", &job.size, false },
	{ "count", "Messages for each thread", &job.count, false },
	{ "sges", "Pieces in each message", &job.sges, false },
	{ "offset", "Bytes from a page's start to the sender's buffer", &job.offset, false },
	{ "footprint", "Bytes of memory to cycle through", &job.footprint, false },
	{ "threads", "Senders, each with a QP and a CQ", &job.threads, false },
	{ "signal-every", "Sends for each completion", &job.signal_every, false },
	{ "idle-qps", "QPs to make and not use", &job.idle_qps, false },
	{ "idle-regions", "Regions to register and not use", &job.idle_regions, false },
	{ "extended", "Use ibv_wr_* and ibv_start_poll", &job.extended, true },
	{ "latency", "Send back and forth", &job.latency, true },
	{ "write", "WRITE to a target that never polls", &job.writes, true },
};

struct lane {
	struct ibv_cq_ex *cq;
	struct ibv_qp *qp;
	struct ibv_qp_ex *builder;
	long sent, received; /* as far as completions tell */
};

static struct {
	pthread_barrier_t barrier;
	struct {
		uint32_t qps[MAX_THREADS], rkey;
		uint64_t address;
	} sides[2];
} * shared;

static int side;
static struct ibv_pd *pd;
static struct ibv_mr *region;
static struct lane lanes[MAX_THREADS];
static long places, stride;

static error_t parse(int key, char *argument, UNUSED struct argp_state *state)
{
	if (key < 256 || key >= 256 + (int)ARRAY_SIZE(settings))
		return ARGP_ERR_UNKNOWN;
	*settings[key - 256].value = argument ? strtol(argument, NULL, 0) : 1;
	return 0;
}

static void read_options(int count, char **arguments)
{
	struct argp_option options[ARRAY_SIZE(settings) + 1] = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(settings); i++)
		options[i] = (struct argp_option){ .name = settings[i].name,
						   .key = 256 + i,
						   .arg = settings[i].is_flag ? NULL : "N",
						   .doc = settings[i].help };
	argp_parse(&(struct argp){ .options = options, .parser = parse }, count, arguments, 0, NULL,
		   NULL);
	if (job.threads > MAX_THREADS || job.sges > MAX_SGES)
		errx(2, "at most %d threads and %d SGEs", MAX_THREADS, MAX_SGES);
}

static struct ibv_qp *make_qp(struct ibv_cq *cq, uint32_t sends, uint32_t receives)
{
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { sends, receives, job.sges, 1, 0 },
		.qp_type = IBV_QPT_RC,
		.comp_mask =
			IBV_QP_INIT_ATTR_PD | (job.extended ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.pd = pd,
		.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE,
	};

	return must(ibv_create_qp_ex(pd->context, &attr));
}

static inline uint64_t place(long index)
{
	return places == 1 ? 0 : index % places * stride;
}

static inline void post_receive(struct lane *lane, long index)
{
	struct ibv_sge sge = { (uintptr_t)region->addr + place(index), job.size, region->lkey };
	struct ibv_recv_wr *bad, wr = { .sg_list = &sge, .num_sge = 1 };

	must_succeed(ibv_post_recv(lane->qp, &wr, &bad));
}

static inline void post_send(struct lane *lane, long index, bool signalled)
{
	uint64_t local = (uintptr_t)region->addr + place(index) + job.offset;
	uint64_t remote = shared->sides[!side].address + place(index);
	uint32_t rkey = shared->sides[!side].rkey, piece = (uint32_t)job.size / (uint32_t)job.sges;
	struct ibv_sge sges[MAX_SGES];

	for (long i = 0; i < job.sges; i++)
		sges[i] = (struct ibv_sge){ local + i * piece,
					    i + 1 < job.sges ? piece : job.size - i * piece,
					    region->lkey };
	if (!job.extended) {
		struct ibv_send_wr *bad, wr;

		wr.wr_id = index + 1;
		wr.next = NULL;
		wr.sg_list = sges;
		wr.num_sge = job.sges;
		wr.opcode = job.writes ? IBV_WR_RDMA_WRITE : IBV_WR_SEND;
		wr.send_flags = signalled ? IBV_SEND_SIGNALED : 0;
		wr.wr.rdma.remote_addr = remote;
		wr.wr.rdma.rkey = rkey;
		must_succeed(ibv_post_send(lane->qp, &wr, &bad));
		return;
	}
	ibv_wr_start(lane->builder);
	lane->builder->wr_id = index + 1;
	lane->builder->wr_flags = signalled ? IBV_SEND_SIGNALED : 0;
	if (job.writes)
		ibv_wr_rdma_write(lane->builder, rkey, remote);
	else
		ibv_wr_send(lane->builder);
	ibv_wr_set_sge_list(lane->builder, job.sges, sges);
	must_succeed(ibv_wr_complete(lane->builder));
}

/* A send's wr_id is its number, from 1, and a receive's is 0. */
static inline void take(struct lane *lane, uint64_t wr_id, enum ibv_wc_status status)
{
	if (status)
		errx(1, "%s", ibv_wc_status_str(status));
	if (wr_id)
		lane->sent = wr_id;
	else
		post_receive(lane, RECEIVE_DEPTH + lane->received++);
}

static inline void poll_once(struct lane *lane)
{
	struct ibv_wc wc[BATCH];

	if (!job.extended) {
		for (int i = 0, count = ibv_poll_cq(ibv_cq_ex_to_cq(lane->cq), BATCH, wc);
		     i < count; i++)
			take(lane, wc[i].wr_id, wc[i].status);
	} else if (ibv_start_poll(lane->cq, &(struct ibv_poll_cq_attr){ 0 }) == 0) {
		do
			take(lane, lane->cq->wr_id, lane->cq->status);
		while (ibv_next_poll(lane->cq) == 0);
		ibv_end_poll(lane->cq);
	}
}

static void *stream(void *argument)
{
	struct lane *lane = argument;

	for (long posted = 0; side == 0 && lane->sent < job.count; poll_once(lane))
		for (; posted < job.count && posted - lane->sent < SEND_DEPTH; posted++)
			post_send(lane, posted,
				  (posted + 1) % job.signal_every == 0 || posted + 1 == job.count);
	while (side == 1 && !job.writes && lane->received < job.count)
		poll_once(lane);
	return NULL;
}

static void ping_pong(struct lane *lane)
{
	for (long trip = 0; trip < job.count; trip++) {
		if (side == 0)
			post_send(lane, trip, trip % BATCH == 0);
		while (lane->received == trip)
			poll_once(lane);
		if (side == 1)
			post_send(lane, trip, trip % BATCH == 0);
	}
}

static void set_up(void)
{
	pd = must(ibv_alloc_pd(
		must(ibv_open_device(*(struct ibv_device **)must(ibv_get_device_list(NULL))))));
	stride = round_up(job.size + job.offset, 4096);
	places = max_u64(job.footprint / stride, 1);
	region = must(ibv_reg_mr(
		pd, memset(must(aligned_alloc(4096, places * stride)), 1, places * stride),
		places * stride, ACCESS));
	shared->sides[side].address = (uintptr_t)region->addr;
	shared->sides[side].rkey = region->rkey;
	for (long i = 0; i < job.threads; i++) {
		struct lane *lane = &lanes[i];
		int size = SEND_DEPTH + RECEIVE_DEPTH;

		lane->cq = must(
			job.extended
				? ibv_create_cq_ex(pd->context,
						   &(struct ibv_cq_init_attr_ex){ .cqe = size })
				: (void *)ibv_create_cq(pd->context, size, NULL, NULL, 0));
		lane->qp = make_qp(ibv_cq_ex_to_cq(lane->cq), SEND_DEPTH, RECEIVE_DEPTH);
		lane->builder = job.extended ? must(ibv_qp_to_qp_ex(lane->qp)) : NULL;
		shared->sides[side].qps[i] = lane->qp->qp_num;
	}
	pthread_barrier_wait(&shared->barrier);
	for (long i = 0; i < job.threads; i++) {
		connect_qp(lanes[i].qp, shared->sides[!side].qps[i]);
		for (long index = 0; index < RECEIVE_DEPTH; index++)
			post_receive(&lanes[i], index);
	}
	for (long i = 0; i < job.idle_qps; i++)
		connect_qp(make_qp(ibv_cq_ex_to_cq(lanes->cq), 1, 1), shared->sides[!side].qps[0]);
	for (long i = 0; i < job.idle_regions; i++)
		must(ibv_reg_mr(pd, region->addr, 1, ACCESS));
	pthread_barrier_wait(&shared->barrier);
}

int main(int count, char **arguments)
{
	pthread_barrierattr_t between_processes;
	pthread_t second = 0;

	read_options(count, arguments);
	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	pthread_barrierattr_init(&between_processes);
	pthread_barrierattr_setpshared(&between_processes, PTHREAD_PROCESS_SHARED);
	pthread_barrier_init(&shared->barrier, &between_processes, 2);

	pid_t child = fork_pinned();

	side = !child;
	set_up();

	uint64_t start = clock_now();

	if (job.threads > 1)
		pthread_create(&second, NULL, stream, &lanes[1]);
	if (job.latency)
		ping_pong(lanes);
	else
		stream(lanes);
	if (job.threads > 1)
		pthread_join(second, NULL);

	double rate = per_second(job.count * job.threads, start);

	pthread_barrier_wait(&shared->barrier);
	return finish_pair(child, job.latency ? 1e6 / rate / 2 : rate);
}
