/*
 * For cmocka tests of the device, through the public verbs alone. Whatever goes wrong fails the
 * test. List tests with DEVICE_TEST(), which closes their sides and ends their children.
 *
 *	TEST(a_send_fills_a_receive)
 *	{
 *		struct side *a = SIDE(), *b = SIDE();
 *
 *		connect_sides(a, b);
 *		fill(a->buffer, 100, 1);
 *		post_receive(b, 0, 100);
 *		assert_int_equal(perform(a, IBV_WR_SEND, 0, 100).status, IBV_WC_SUCCESS);
 *		assert_int_equal(expect_completion(b, IBV_WC_SUCCESS).byte_len, 100);
 *		assert_memory_equal(a->buffer, b->buffer, 100);
 *	}
 */
#pragma once

#include <infiniband/verbs.h>
#include <sys/types.h>

#include "support/unit.h"
#include "util/compiler.h"

enum {
	/* How long any one wait may take. */
	PATIENCE_MS = 20000,
	FIXTURE_QKEY = 0x11112222,
	FIXTURE_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
			 IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND,
};

/* A field that is left 0 takes the default named here. */
struct side_options {
	enum ibv_qp_type type; /* RC. XRC_RECV comes with a domain and an SRQ */
	size_t size;           /* 64 KiB */
	unsigned access;       /* of the region: FIXTURE_ACCESS */
	uint32_t depth;        /* of each queue: 64 */
	uint64_t send_ops;     /* if any, the QP takes ibv_wr_*() */
	bool has_srq;
	bool lacks_qp; /* the test makes its own, and stores it in the side */
};

/* What a peer needs to know of a side. It may be sent to another process. */
struct contact {
	union ibv_gid gid;
	uint16_t lid;
	uint32_t qp_number, srq_number, psn;
	uint32_t rkey;
	uint64_t address;
};

/* One end of a conversation, in a context of its own. */
struct side {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq; /* for sends and receives */
	uint8_t *buffer;   /* zeroed whole pages */
	size_t size;
	struct ibv_mr *mr;
	struct ibv_xrcd *xrcd;
	struct ibv_srq *srq;
	struct ibv_qp *qp; /* takes 4 SGEs and 256 bytes inline */
	struct ibv_port_attr port;
	uint8_t gid_index;
	/* What connecting gives the QP. A test may change it first. */
	struct ibv_qp_attr attr;
	struct contact peer;
	struct ibv_ah *ah; /* of a connected UD side */
	struct side *next;
};

int fixture_teardown(void **state);
#define DEVICE_TEST(name) cmocka_unit_test_teardown(name, fixture_teardown)

/* The caller closes it. */
struct ibv_context *open_device(void);
struct side *side_open(struct side_options options);
#define SIDE(...) side_open((struct side_options){ __VA_ARGS__ })

struct contact side_contact(const struct side *side);
struct ibv_ah_attr side_route_to(const struct side *side, const struct contact *peer);
/* The attributes that a QP of this type needs in order to enter INIT, RTR or RTS. */
int transition_mask(enum ibv_qp_type type, enum ibv_qp_state state);
/* Takes the QP from RESET to `state`, or as near as its type goes. */
void side_connect_until(struct side *side, struct contact peer, enum ibv_qp_state state);
void side_connect(struct side *side, struct contact peer);
void connect_sides(struct side *a, struct side *b);

enum ibv_qp_state qp_state_of(struct ibv_qp *qp);
void move_qp(struct ibv_qp *qp, enum ibv_qp_state state);

/* Work. Its wr_id is its offset, which is the same in the side's buffer and in the peer's. */

struct ibv_sge side_sge(const struct side *side, size_t offset, uint32_t length);
/* A signalled request for the peer, with `sge` as its list. An atomic adds 1, or swaps 0 for 1. */
struct ibv_send_wr side_request(const struct side *side, enum ibv_wr_opcode opcode,
				struct ibv_sge *sge);
/* These two return what the verb does. */
int try_post(struct side *side, struct ibv_send_wr *wr);
int try_post_receive(struct side *side, struct ibv_recv_wr *wr);
void post(struct side *side, enum ibv_wr_opcode opcode, size_t offset, uint32_t length);
void post_receive(struct side *side, size_t offset, uint32_t length);
/* Posts, and returns the next completion. */
struct ibv_wc perform(struct side *side, enum ibv_wr_opcode opcode, size_t offset, uint32_t length);

/* Waiting. */

/* Spins on any CQ, and never arms it. */
struct ibv_wc poll_completion(struct ibv_cq *cq);
/* Arms the side's CQ and blocks, unless it has a completion already. */
struct ibv_wc await_completion(struct side *side);
struct ibv_wc expect_completion(struct side *side, enum ibv_wc_status status);
void expect_no_completion(struct side *side);
/* The context's next asynchronous event has this type. It is returned acknowledged. */
struct ibv_async_event expect_event(struct ibv_context *context, enum ibv_event_type type);
void expect_no_event(struct ibv_context *context);
bool is_readable(int descriptor, int milliseconds);

/* Two processes. */

struct process {
	pid_t pid;
	int socket;
};

/*
 * Runs body(parent, argument) in a forked child, which then calls _exit(0). A failed assertion
 * aborts it. It opens sides of its own.
 */
struct process child_start(void (*body)(struct process parent, void *argument), void *argument);
/* Waits for the child's end, which must be a success. */
void child_finish(struct process child);
void child_kill(struct process child);
/* Returns once every thread of the child has stopped. SIGCONT undoes it. */
void child_stop(struct process child);

void tell(struct process other, const void *data, size_t length);
void hear(struct process other, void *data, size_t length);
/* Returns when the other process has called it too. */
void meet(struct process other);
/*
 * Where only another process's word orders its requests and our own use of this side's memory,
 * ThreadSanitizer sees no order. Under it, this takes and drops the device's lock.
 */
void pass_through_device(struct side *side);
/* Meets, with that before and after. */
void meet_over(struct side *side, struct process other);
/* Both processes call it. On return both QPs are ready. */
void connect_across(struct side *side, struct process other);

/* Data. */

/* Writes bytes that depend on their place and on `seed`. None is 0. */
void fill(void *data, size_t length, unsigned seed);
bool is_filled(const void *data, size_t length, unsigned seed);
bool is_zero(const void *data, size_t length);
