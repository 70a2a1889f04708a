#include "support/fixture.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "util/clock.h"

enum {
	MAX_CHILDREN = 64
};

static struct side *sides;
static struct process children[MAX_CHILDREN];

int fixture_teardown(UNUSED void **state)
{
	int result = 0;

	for (size_t i = 0; i < MAX_CHILDREN; i++)
		if (children[i].pid)
			child_kill(children[i]);
	while (sides) {
		struct side *side = sides;

		sides = side->next;
		/* Closing a context ends all its objects. */
		if (side->context)
			result |= ibv_close_device(side->context);
		if (side->buffer)
			munmap(side->buffer, side->size);
		free(side);
	}
	return result;
}

struct ibv_context *open_device(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);

	assert_true(list && list[0]);

	struct ibv_context *context = list ? ibv_open_device(list[0]) : NULL;

	ibv_free_device_list(list);
	assert_non_null(context);
	return context;
}

static void add_xrc_domain(struct side *side)
{
	struct ibv_xrcd_init_attr attr = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
		.fd = -1,
		.oflags = O_CREAT,
	};

	side->xrcd = ibv_open_xrcd(side->context, &attr);
	assert_non_null(side->xrcd);
}

static void add_srq(struct side *side, uint32_t depth)
{
	struct ibv_srq_init_attr_ex attr = {
		.attr = { .max_wr = depth, .max_sge = 4 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD,
		.srq_type = IBV_SRQT_BASIC,
		.pd = side->pd,
	};

	if (side->xrcd) {
		attr.comp_mask |= IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
		attr.srq_type = IBV_SRQT_XRC;
		attr.xrcd = side->xrcd;
		attr.cq = side->cq;
	}
	side->srq = ibv_create_srq_ex(side->context, &attr);
	assert_non_null(side->srq);
}

static void add_qp(struct side *side, const struct side_options *options)
{
	struct ibv_qp_init_attr_ex attr = { .qp_type = options->type };

	if (side->xrcd) {
		attr.comp_mask = IBV_QP_INIT_ATTR_XRCD;
		attr.xrcd = side->xrcd;
	} else {
		attr.comp_mask = IBV_QP_INIT_ATTR_PD |
				 (options->send_ops ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0);
		attr.pd = side->pd;
		attr.send_ops_flags = options->send_ops;
		attr.send_cq = attr.recv_cq = side->cq;
		attr.srq = side->srq;
		attr.cap = (struct ibv_qp_cap){ options->depth, options->depth, 4, 4, 256 };
	}
	side->qp = ibv_create_qp_ex(side->context, &attr);
	assert_non_null(side->qp);
}

static void add_memory(struct side *side, const struct side_options *options)
{
	void *buffer = mmap(NULL, options->size, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	assert_true(buffer != MAP_FAILED);
	side->buffer = buffer;
	side->size = options->size;
	side->mr = ibv_reg_mr(side->pd, buffer, side->size, options->access);
	assert_non_null(side->mr);
}

struct side *side_open(struct side_options options)
{
	struct side *side = calloc(1, sizeof(*side));

	if (!side)
		abort();
	side->next = sides;
	sides = side;
	options.type = options.type ? options.type : IBV_QPT_RC;
	options.size = options.size ? options.size : 1 << 16;
	options.access = options.access ? options.access : FIXTURE_ACCESS;
	options.depth = options.depth ? options.depth : 64;

	side->context = open_device();
	assert_int_equal(ibv_query_port(side->context, 1, &side->port), 0);
	side->gid_index = side->port.link_layer == IBV_LINK_LAYER_ETHERNET;
	side->pd = ibv_alloc_pd(side->context);
	side->channel = ibv_create_comp_channel(side->context);
	assert_true(side->pd && side->channel);
	side->cq = ibv_create_cq(side->context, 2 * options.depth, side, side->channel, 0);
	assert_non_null(side->cq);
	add_memory(side, &options);
	if (options.type == IBV_QPT_XRC_RECV)
		add_xrc_domain(side);
	if (options.has_srq || side->xrcd)
		add_srq(side, options.depth);
	if (!options.lacks_qp)
		add_qp(side, &options);
	side->attr = (struct ibv_qp_attr){
		.port_num = 1,
		.qkey = FIXTURE_QKEY,
		.qp_access_flags = FIXTURE_ACCESS & ~IBV_ACCESS_MW_BIND,
		.path_mtu = IBV_MTU_1024,
		.sq_psn = 0xfffff0, /* soon wraps */
		.max_rd_atomic = 16,
		.max_dest_rd_atomic = 16,
		.min_rnr_timer = 12,
		.timeout = 14,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};
	return side;
}

struct contact side_contact(const struct side *side)
{
	struct contact contact;

	memset(&contact, 0, sizeof(contact));
	assert_int_equal(ibv_query_gid(side->context, 1, side->gid_index, &contact.gid), 0);
	if (side->xrcd)
		assert_int_equal(ibv_get_srq_num(side->srq, &contact.srq_number), 0);
	contact.lid = side->port.lid;
	contact.qp_number = side->qp->qp_num;
	contact.psn = side->attr.sq_psn;
	contact.rkey = side->mr->rkey;
	contact.address = (uintptr_t)side->buffer;
	return contact;
}

struct ibv_ah_attr side_route_to(const struct side *side, const struct contact *peer)
{
	return (struct ibv_ah_attr){
		.port_num = 1,
		.dlid = peer->lid,
		.is_global = !peer->lid,
		.grh = { .dgid = peer->gid, .sgid_index = side->gid_index, .hop_limit = 64 },
	};
}

int transition_mask(enum ibv_qp_type type, enum ibv_qp_state state)
{
	bool is_datagram = type == IBV_QPT_UD || type == IBV_QPT_DRIVER;
	bool requests = type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND;
	bool responds = type == IBV_QPT_RC || type == IBV_QPT_XRC_RECV;
	int mask = IBV_QP_STATE;

	if (state == IBV_QPS_INIT)
		mask |= IBV_QP_PKEY_INDEX | IBV_QP_PORT |
			(is_datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
	if (state == IBV_QPS_RTR && !is_datagram)
		mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			(responds ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
	if (state == IBV_QPS_RTS)
		mask |= IBV_QP_SQ_PSN | (requests || responds ? IBV_QP_TIMEOUT : 0) |
			(requests ? IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC
				  : 0);
	return mask;
}

void side_connect_until(struct side *side, struct contact peer, enum ibv_qp_state state)
{
	enum ibv_qp_type type = side->qp->qp_type;
	struct ibv_qp_attr *attr = &side->attr;

	side->peer = peer;
	attr->ah_attr = side_route_to(side, &peer);
	attr->dest_qp_num = peer.qp_number;
	attr->rq_psn = peer.psn;
	if (type == IBV_QPT_XRC_RECV && state > IBV_QPS_RTR)
		state = IBV_QPS_RTR;
	for (enum ibv_qp_state next = IBV_QPS_INIT; next <= state; next++) {
		attr->qp_state = next;
		assert_int_equal(ibv_modify_qp(side->qp, attr, transition_mask(type, next)), 0);
	}
	if (type == IBV_QPT_UD || type == IBV_QPT_DRIVER) {
		side->ah = ibv_create_ah(side->pd, &attr->ah_attr);
		assert_non_null(side->ah);
	}
}

void side_connect(struct side *side, struct contact peer)
{
	side_connect_until(side, peer, IBV_QPS_RTS);
}

void connect_sides(struct side *a, struct side *b)
{
	side_connect(a, side_contact(b));
	side_connect(b, side_contact(a));
}

enum ibv_qp_state qp_state_of(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;

	assert_int_equal(ibv_query_qp(qp, &attr, IBV_QP_STATE, &init), 0);
	return attr.qp_state;
}

void move_qp(struct ibv_qp *qp, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .qp_state = state };

	assert_int_equal(ibv_modify_qp(qp, &attr, IBV_QP_STATE), 0);
}

struct ibv_sge side_sge(const struct side *side, size_t offset, uint32_t length)
{
	return (struct ibv_sge){ (uintptr_t)side->buffer + offset, length, side->mr->lkey };
}

struct ibv_send_wr side_request(const struct side *side, enum ibv_wr_opcode opcode,
				struct ibv_sge *sge)
{
	const struct contact *peer = &side->peer;
	uint64_t offset = sge->addr - (uintptr_t)side->buffer;
	struct ibv_send_wr wr = {
		.wr_id = offset,
		.sg_list = sge,
		.num_sge = 1,
		.opcode = opcode,
		.send_flags = IBV_SEND_SIGNALED,
		.qp_type.xrc.remote_srqn = peer->srq_number,
	};

	if (side->ah) {
		wr.wr.ud.ah = side->ah;
		wr.wr.ud.remote_qpn = peer->qp_number;
		wr.wr.ud.remote_qkey = FIXTURE_QKEY;
	} else if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
		wr.wr.atomic.remote_addr = peer->address + offset;
		wr.wr.atomic.rkey = peer->rkey;
		wr.wr.atomic.compare_add = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
		wr.wr.atomic.swap = 1;
	} else {
		wr.wr.rdma.remote_addr = peer->address + offset;
		wr.wr.rdma.rkey = peer->rkey;
	}
	return wr;
}

int try_post(struct side *side, struct ibv_send_wr *wr)
{
	struct ibv_send_wr *bad;

	return ibv_post_send(side->qp, wr, &bad);
}

int try_post_receive(struct side *side, struct ibv_recv_wr *wr)
{
	struct ibv_recv_wr *bad;

	return side->srq ? ibv_post_srq_recv(side->srq, wr, &bad)
			 : ibv_post_recv(side->qp, wr, &bad);
}

void post(struct side *side, enum ibv_wr_opcode opcode, size_t offset, uint32_t length)
{
	struct ibv_sge sge = side_sge(side, offset, length);
	struct ibv_send_wr wr = side_request(side, opcode, &sge);

	assert_int_equal(try_post(side, &wr), 0);
}

void post_receive(struct side *side, size_t offset, uint32_t length)
{
	struct ibv_sge sge = side_sge(side, offset, length);
	struct ibv_recv_wr wr = { .wr_id = offset, .sg_list = &sge, .num_sge = 1 };

	assert_int_equal(try_post_receive(side, &wr), 0);
}

struct ibv_wc perform(struct side *side, enum ibv_wr_opcode opcode, size_t offset, uint32_t length)
{
	post(side, opcode, offset, length);
	return await_completion(side);
}

struct ibv_wc poll_completion(struct ibv_cq *cq)
{
	uint64_t deadline = clock_now() + PATIENCE_MS * UINT64_C(1000000);
	struct ibv_wc wc;
	int count;

	while (!(count = ibv_poll_cq(cq, 1, &wc)) && clock_now() < deadline)
		sched_yield();
	assert_int_equal(count, 1);
	return wc;
}

bool is_readable(int descriptor, int milliseconds)
{
	return poll(&(struct pollfd){ .fd = descriptor, .events = POLLIN }, 1, milliseconds) == 1;
}

struct ibv_wc await_completion(struct side *side)
{
	bool is_armed = false;
	struct ibv_wc wc;
	int count;

	while (!(count = ibv_poll_cq(side->cq, 1, &wc))) {
		struct ibv_cq *cq;
		void *context;

		if (is_armed) {
			if (!is_readable(side->channel->fd, PATIENCE_MS))
				fail_msg("no completion came");
			assert_int_equal(ibv_get_cq_event(side->channel, &cq, &context), 0);
			ibv_ack_cq_events(cq, 1);
		} else {
			assert_int_equal(ibv_req_notify_cq(side->cq, 0), 0);
		}
		is_armed = !is_armed;
	}
	assert_int_equal(count, 1);
	return wc;
}

struct ibv_wc expect_completion(struct side *side, enum ibv_wc_status status)
{
	struct ibv_wc wc = await_completion(side);

	assert_string_equal(ibv_wc_status_str(wc.status), ibv_wc_status_str(status));
	return wc;
}

void expect_no_completion(struct side *side)
{
	struct ibv_wc wc;

	if (ibv_poll_cq(side->cq, 1, &wc))
		fail_msg("a completion came: %s", ibv_wc_status_str(wc.status));
}

static struct ibv_async_event take_event(struct ibv_context *context)
{
	struct ibv_async_event event;

	assert_int_equal(ibv_get_async_event(context, &event), 0);
	ibv_ack_async_event(&event);
	return event;
}

struct ibv_async_event expect_event(struct ibv_context *context, enum ibv_event_type type)
{
	if (!is_readable(context->async_fd, PATIENCE_MS))
		fail_msg("no event came: %s", ibv_event_type_str(type));

	struct ibv_async_event event = take_event(context);

	assert_string_equal(ibv_event_type_str(event.event_type), ibv_event_type_str(type));
	return event;
}

void expect_no_event(struct ibv_context *context)
{
	if (is_readable(context->async_fd, 0))
		fail_msg("an event came: %s", ibv_event_type_str(take_event(context).event_type));
}

static struct process *find_child(pid_t pid)
{
	for (size_t i = 0; i < MAX_CHILDREN; i++)
		if (children[i].pid == pid)
			return &children[i];
	abort();
}

struct process child_start(void (*body)(struct process parent, void *argument), void *argument)
{
	struct process *child = find_child(0);
	int pair[2];

	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair), 0);
	fflush(NULL);

	pid_t pid = fork();

	assert_true(pid >= 0);
	if (!pid) {
		close(pair[0]);
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		/* Or cmocka would go on to the next test in the child too. */
		setenv("CMOCKA_TEST_ABORT", "1", 1);
		signal(SIGSEGV, SIG_DFL);
		signal(SIGBUS, SIG_DFL);
		body((struct process){ getppid(), pair[1] }, argument);
		_exit(0);
	}
	close(pair[1]);
	*child = (struct process){ pid, pair[0] };
	return *child;
}

static int reap(struct process child)
{
	int status = -1;

	waitpid(child.pid, &status, 0);
	close(child.socket);
	find_child(child.pid)->pid = 0;
	return status;
}

void child_finish(struct process child)
{
	assert_int_equal(reap(child), 0);
}

void child_kill(struct process child)
{
	kill(child.pid, SIGKILL);

	int status = reap(child);

	/* A crash prints nothing, and would show only as a later failure of the parent. */
	if (WIFSIGNALED(status) && WTERMSIG(status) != SIGKILL)
		print_error("a child had died already: %s\n", strsignal(WTERMSIG(status)));
}

void child_stop(struct process child)
{
	int status;

	assert_int_equal(kill(child.pid, SIGSTOP), 0);
	assert_int_equal(waitpid(child.pid, &status, WUNTRACED), child.pid);
	assert_true(WIFSTOPPED(status));
}

void tell(struct process other, const void *data, size_t length)
{
	if (send(other.socket, data, length, MSG_NOSIGNAL) != (ssize_t)length)
		fail_msg("cannot reach the other process: %s", strerror(errno));
}

void hear(struct process other, void *data, size_t length)
{
	if (!is_readable(other.socket, PATIENCE_MS))
		fail_msg("the other process says nothing");
	assert_int_equal(recv(other.socket, data, length, MSG_WAITALL), length);
}

void meet(struct process other)
{
	char byte = 0;

	tell(other, &byte, 1);
	hear(other, &byte, 1);
}

void pass_through_device(UNUSED struct side *side)
{
#ifdef __SANITIZE_THREAD__
	assert_int_equal(ibv_dealloc_pd(ibv_alloc_pd(side->context)), 0);
#endif
}

void meet_over(struct side *side, struct process other)
{
	pass_through_device(side);
	meet(other);
	pass_through_device(side);
}

void connect_across(struct side *side, struct process other)
{
	struct contact contact = side_contact(side);

	tell(other, &contact, sizeof(contact));
	hear(other, &contact, sizeof(contact));
	side_connect(side, contact);
	meet(other);
}

/* The period, 251, divides no packet or page size. */
static uint8_t byte_at(size_t index, unsigned seed)
{
	return 1 + (index + seed) % 251;
}

void fill(void *data, size_t length, unsigned seed)
{
	for (size_t i = 0; i < length; i++)
		((uint8_t *)data)[i] = byte_at(i, seed);
}

bool is_filled(const void *data, size_t length, unsigned seed)
{
	for (size_t i = 0; i < length; i++)
		if (((const uint8_t *)data)[i] != byte_at(i, seed))
			return false;
	return true;
}

bool is_zero(const void *data, size_t length)
{
	const uint8_t *bytes = data;

	return !length || (!bytes[0] && !memcmp(bytes, bytes + 1, length - 1));
}
