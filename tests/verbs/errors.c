/*
 * What each fault in a request leads to, for every opcode and pairing of QPs that can have it: the
 * status at both ends, the event, both states, what is flushed, and that no memory changes.
 */
#include <stdio.h>
#include <sys/mman.h>

#include "support/fixture.h"

#define OP(name) (1u << IBV_WR_##name)

enum {
	SENDS = OP(SEND) | OP(SEND_WITH_IMM) | OP(SEND_WITH_INV),
	WRITES = OP(RDMA_WRITE) | OP(RDMA_WRITE_WITH_IMM),
	QUESTIONS = OP(RDMA_READ) | OP(ATOMIC_CMP_AND_SWP) | OP(ATOMIC_FETCH_AND_ADD),
	ATOMICS = OP(ATOMIC_CMP_AND_SWP) | OP(ATOMIC_FETCH_AND_ADD) | OP(ATOMIC_WRITE),
	ONE_SIDED = WRITES | QUESTIONS | ATOMICS,
	ALL = SENDS | ONE_SIDED,

	PAGE = 4096,
	SHORT = 64,
	LONG = 80000, /* several bursts */
	SIZE = 24 * PAGE,
	SPARE = SIZE - PAGE, /* where the second receive lies */
	FOLLOWER = 7,        /* the wr_id of the request behind the faulty one */
	NO_EVENT = -1,
};

static const struct pairing {
	const char *name;
	enum ibv_qp_type requester, responder;
	bool has_srq, is_reliable;
	unsigned opcodes;
} pairings[] = {
	{ "RC", IBV_QPT_RC, IBV_QPT_RC, false, true, ALL },
	{ "RC with an SRQ", IBV_QPT_RC, IBV_QPT_RC, true, true, ALL },
	{ "XRC", IBV_QPT_XRC_SEND, IBV_QPT_XRC_RECV, true, true, ALL },
	{ "UC", IBV_QPT_UC, IBV_QPT_UC, false, false, OP(SEND) | OP(SEND_WITH_IMM) | WRITES },
	{ "UD", IBV_QPT_UD, IBV_QPT_UD, false, false, OP(SEND) | OP(SEND_WITH_IMM) },
};

/* A request from `a` that would succeed at `b`, until a fault spoils it. */
struct scene {
	const struct pairing *pairing;
	struct side *a, *b;
	struct ibv_send_wr wr;
	struct ibv_sge sges[2], receive;
	uint64_t *address;
	uint32_t *rkey, length;
};

static uint32_t key_of(struct ibv_pd *pd, const struct side *side, unsigned access)
{
	struct ibv_mr *mr = ibv_reg_mr(pd, side->buffer, side->size, access);

	assert_non_null(mr);
	return mr->lkey;
}

static uint32_t foreign_key(const struct side *side)
{
	return key_of(ibv_alloc_pd(side->context), side, FIXTURE_ACCESS);
}

static uint32_t dead_key(const struct side *side)
{
	struct ibv_mr *mr = ibv_reg_mr(side->pd, side->buffer, side->size, FIXTURE_ACCESS);
	uint32_t key = mr->lkey;

	assert_int_equal(ibv_dereg_mr(mr), 0);
	return key;
}

/* Binds a type 1 window to the start of the side's buffer, through a QP of its own. */
static uint32_t window_key(struct side *side, size_t length, unsigned access)
{
	struct ibv_qp_init_attr init = { .send_cq = side->cq,
					 .recv_cq = side->cq,
					 .cap.max_send_wr = 1,
					 .qp_type = IBV_QPT_RC };
	struct ibv_mw *mw = ibv_alloc_mw(side->pd, IBV_MW_TYPE_1);
	struct ibv_mw_bind bind = { 0,
				    IBV_SEND_SIGNALED,
				    { side->mr, (uintptr_t)side->buffer, length, access } };
	struct side binder = *side;

	binder.qp = ibv_create_qp(side->pd, &init);
	side_connect(&binder, side_contact(&binder));
	assert_int_equal(ibv_bind_mw(binder.qp, mw, &bind), 0);
	expect_completion(side, IBV_WC_SUCCESS);
	return mw->rkey;
}

/* Points `*address` at pages that are in an on-demand region, and that nobody may touch. */
static uint32_t hole_key(const struct side *side, uint64_t *address)
{
	static void *hole;

	if (!hole)
		hole = mmap(NULL, SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	*address = (uintptr_t)hole;
	return key_of(side->pd, &(struct side){ .buffer = hole, .size = SIZE },
		      FIXTURE_ACCESS | IBV_ACCESS_ON_DEMAND);
}

static unsigned right_needed(const struct scene *scene)
{
	if (scene->wr.opcode == IBV_WR_RDMA_READ)
		return IBV_ACCESS_REMOTE_READ;
	return 1u << scene->wr.opcode & QUESTIONS ? IBV_ACCESS_REMOTE_ATOMIC
						  : IBV_ACCESS_REMOTE_WRITE;
}

/* The least that an atomic may be moved by is a word. */
static unsigned step(const struct scene *scene)
{
	return 1u << scene->wr.opcode & ATOMICS ? 8 : 1;
}

#define FAULT(name) static void name(struct scene *s)

FAULT(a_deregistered_lkey)
{
	s->sges[0].lkey = dead_key(s->a);
}

FAULT(an_lkey_of_another_domain)
{
	s->sges[0].lkey = foreign_key(s->a);
}

FAULT(a_window_as_the_lkey)
{
	s->sges[0].lkey = window_key(s->a, SIZE, IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ);
}

FAULT(a_buffer_that_starts_before_its_region)
{
	s->sges[0].addr--;
}

FAULT(a_buffer_that_ends_past_its_region)
{
	s->sges[0].addr += SIZE - s->length + 1;
}

FAULT(a_bad_last_entry)
{
	s->sges[0].length--;
	s->sges[1] = (struct ibv_sge){ s->sges[0].addr, 1, dead_key(s->a) };
	s->wr.num_sge = 2;
}

FAULT(a_response_into_a_read_only_buffer)
{
	s->sges[0].lkey = key_of(s->a->pd, s->a, 0);
}

FAULT(an_unmapped_on_demand_buffer)
{
	s->sges[0].lkey = hole_key(s->a, &s->sges[0].addr);
}

FAULT(a_message_one_byte_too_long)
{
	uint32_t limit = s->a->ah ? 128u << s->a->port.active_mtu : s->a->port.max_msg_sz;

	s->sges[0] = (struct ibv_sge){ 0, limit + 1, ibv_alloc_null_mr(s->a->pd)->lkey };
}

FAULT(an_atomic_with_a_short_buffer)
{
	s->sges[0].length = 4;
}

FAULT(an_atomic_with_a_long_buffer)
{
	s->sges[0].length = 16;
}

FAULT(a_deregistered_rkey)
{
	*s->rkey = dead_key(s->b);
}

FAULT(an_rkey_with_the_wrong_tag)
{
	*s->rkey = ibv_inc_rkey(*s->rkey);
}

FAULT(an_rkey_of_another_domain)
{
	*s->rkey = foreign_key(s->b);
}

FAULT(a_target_that_starts_before_its_region)
{
	*s->address -= step(s);
}

FAULT(a_target_that_ends_past_its_region)
{
	*s->address += SIZE - s->length + step(s);
}

FAULT(a_target_that_wraps_around)
{
	*s->address = -UINT64_C(8);
}

FAULT(a_region_without_the_right)
{
	*s->rkey = key_of(s->b->pd, s->b, FIXTURE_ACCESS & ~right_needed(s));
}

FAULT(a_target_that_ends_past_its_window)
{
	*s->rkey = window_key(s->b, s->length, right_needed(s));
	*s->address += step(s);
}

FAULT(a_window_without_the_right)
{
	*s->rkey = window_key(s->b, SIZE, s->b->attr.qp_access_flags & ~right_needed(s));
}

FAULT(an_unbound_window)
{
	*s->rkey = ibv_alloc_mw(s->b->pd, IBV_MW_TYPE_1)->rkey;
}

FAULT(an_unmapped_on_demand_target)
{
	*s->rkey = hole_key(s->b, s->address);
}

static void reconnect_responder(struct scene *s)
{
	move_qp(s->b->qp, IBV_QPS_RESET);
	side_connect(s->b, s->b->peer);
}

FAULT(a_qp_without_the_right)
{
	s->b->attr.qp_access_flags &= ~right_needed(s);
	reconnect_responder(s);
}

FAULT(a_qp_without_responder_resources)
{
	s->b->attr.max_dest_rd_atomic = 0;
	reconnect_responder(s);
}

FAULT(a_misaligned_atomic)
{
	*s->address += 4;
}

FAULT(a_receive_one_byte_too_short)
{
	s->receive.length--;
}

FAULT(a_receive_with_a_deregistered_lkey)
{
	s->receive.lkey = dead_key(s->b);
}

FAULT(a_receive_in_another_domain)
{
	s->receive.lkey = foreign_key(s->b);
}

FAULT(a_read_only_receive)
{
	s->receive.lkey = key_of(s->b->pd, s->b, 0);
}

FAULT(a_receive_that_ends_past_its_region)
{
	s->receive.addr += SIZE - s->receive.length + 1;
}

FAULT(an_unmapped_on_demand_receive)
{
	s->receive.lkey = hole_key(s->b, &s->receive.addr);
}

FAULT(invalidating_a_deregistered_key)
{
	s->wr.invalidate_rkey = dead_key(s->b);
}

FAULT(invalidating_an_ordinary_region)
{
	s->wr.invalidate_rkey = s->b->mr->rkey;
}

FAULT(invalidating_a_type_1_window)
{
	s->wr.invalidate_rkey = window_key(s->b, SIZE, IBV_ACCESS_REMOTE_READ);
}

struct outcome {
	bool is_local;              /* the request is never sent */
	enum ibv_wc_status request; /* on an unreliable QP, only a local fault shows */
	enum ibv_wc_status receive; /* success if none is blamed */
	int event;
};

static const struct outcome local_protection = { true, IBV_WC_LOC_PROT_ERR, 0, NO_EVENT },
			    local_length = { true, IBV_WC_LOC_LEN_ERR, 0, NO_EVENT },
			    denied = { false, IBV_WC_REM_ACCESS_ERR, 0, IBV_EVENT_QP_ACCESS_ERR },
			    invalid = { false, IBV_WC_REM_INV_REQ_ERR, 0, IBV_EVENT_QP_REQ_ERR },
			    too_short = { false, IBV_WC_REM_INV_REQ_ERR, IBV_WC_LOC_LEN_ERR,
					  NO_EVENT },
			    bad_receive = { false, IBV_WC_REM_OP_ERR, IBV_WC_LOC_PROT_ERR,
					    NO_EVENT },
			    bad_invalidation = { false, IBV_WC_REM_ACCESS_ERR, IBV_WC_MW_BIND_ERR,
						 NO_EVENT },
			    denied_with_immediate = { false, IBV_WC_REM_ACCESS_ERR,
						      IBV_WC_LOC_ACCESS_ERR, NO_EVENT };

#define ROW(fault, opcodes, outcome)                                                               \
	{                                                                                          \
#fault "_gives_" #outcome, fault, opcodes, &(outcome)                              \
	}

static const struct row {
	const char *name;
	void (*spoil)(struct scene *scene);
	unsigned opcodes;
	const struct outcome *outcome;
} rows[] = {
	ROW(a_deregistered_lkey, ALL, local_protection),
	ROW(an_lkey_of_another_domain, ALL, local_protection),
	ROW(a_window_as_the_lkey, ALL, local_protection),
	ROW(a_buffer_that_starts_before_its_region, ALL, local_protection),
	ROW(a_buffer_that_ends_past_its_region, ALL, local_protection),
	ROW(a_bad_last_entry, ALL, local_protection),
	ROW(a_response_into_a_read_only_buffer, QUESTIONS, local_protection),
	/* An atomic would have been carried out by the time that its response met the hole. */
	ROW(an_unmapped_on_demand_buffer, SENDS | WRITES | OP(RDMA_READ), local_protection),
	ROW(a_message_one_byte_too_long, ALL, local_length),
	ROW(an_atomic_with_a_short_buffer, ATOMICS, local_length),
	ROW(an_atomic_with_a_long_buffer, ATOMICS, local_length),

	ROW(a_deregistered_rkey, ONE_SIDED, denied),
	ROW(an_rkey_with_the_wrong_tag, ONE_SIDED, denied),
	ROW(an_rkey_of_another_domain, ONE_SIDED, denied),
	ROW(a_target_that_starts_before_its_region, ONE_SIDED, denied),
	ROW(a_target_that_ends_past_its_region, ONE_SIDED, denied),
	ROW(a_target_that_wraps_around, ONE_SIDED, denied),
	ROW(a_region_without_the_right, ONE_SIDED, denied),
	ROW(a_target_that_ends_past_its_window, ONE_SIDED, denied),
	ROW(a_window_without_the_right, ONE_SIDED, denied),
	ROW(an_unbound_window, ONE_SIDED, denied),
	ROW(an_unmapped_on_demand_target, ONE_SIDED, denied),
	ROW(a_qp_without_the_right, ONE_SIDED, invalid),
	ROW(a_qp_without_responder_resources, QUESTIONS, invalid),
	ROW(a_misaligned_atomic, ATOMICS, invalid),

	ROW(a_receive_one_byte_too_short, SENDS, too_short),
	ROW(a_receive_with_a_deregistered_lkey, SENDS, bad_receive),
	ROW(a_receive_in_another_domain, SENDS, bad_receive),
	ROW(a_read_only_receive, SENDS, bad_receive),
	ROW(a_receive_that_ends_past_its_region, SENDS, bad_receive),
	ROW(an_unmapped_on_demand_receive, SENDS, bad_receive),
	ROW(invalidating_a_deregistered_key, OP(SEND_WITH_INV), bad_invalidation),
	ROW(invalidating_an_ordinary_region, OP(SEND_WITH_INV), bad_invalidation),
	ROW(invalidating_a_type_1_window, OP(SEND_WITH_INV), bad_invalidation),
};

static void set_scene(struct scene *s, enum ibv_wr_opcode opcode)
{
	bool is_atomic = 1u << opcode & ATOMICS & QUESTIONS;

	s->a = SIDE(.type = s->pairing->requester, .size = SIZE);
	s->b = SIDE(.type = s->pairing->responder, .size = SIZE, .has_srq = s->pairing->has_srq);
	connect_sides(s->a, s->b);
	fill(s->a->buffer, SIZE, 1);
	fill(s->b->buffer, SIZE, 2);
	s->sges[0] = side_sge(s->a, 0, s->length);
	s->receive = side_sge(s->b, 0, s->length + (s->a->ah ? sizeof(struct ibv_grh) : 0));
	s->wr = side_request(s->a, opcode, s->sges);
	s->address = is_atomic ? &s->wr.wr.atomic.remote_addr : &s->wr.wr.rdma.remote_addr;
	s->rkey = is_atomic ? &s->wr.wr.atomic.rkey : &s->wr.wr.rdma.rkey;
	if (opcode == IBV_WR_SEND_WITH_INV)
		s->wr.invalidate_rkey = ibv_alloc_mw(s->b->pd, IBV_MW_TYPE_2)->rkey;
}

/* The faulty request is not signalled, and an empty SEND follows it. */
static void post_all(struct scene *s)
{
	struct ibv_sge nothing = side_sge(s->a, FOLLOWER, 0);
	struct ibv_send_wr follower = side_request(s->a, IBV_WR_SEND, &nothing);
	struct ibv_recv_wr receive = { .sg_list = &s->receive, .num_sge = 1 };

	assert_int_equal(try_post_receive(s->b, &receive), 0);
	post_receive(s->b, SPARE, PAGE);
	if (s->pairing->requester != IBV_QPT_XRC_SEND)
		post_receive(s->a, SPARE, PAGE);
	s->wr.send_flags = 0;
	s->wr.next = &follower;
	assert_int_equal(try_post(s->a, &s->wr), 0);
	s->wr.next = NULL;
}

static void expect_work(struct side *side, uint64_t wr_id, enum ibv_wc_status status)
{
	struct ibv_wc wc = expect_completion(side, status);

	assert_int_equal(wc.wr_id, wr_id);
	assert_int_equal(wc.qp_num, side->qp->qp_num);
}

static void check_requester(const struct scene *s, const struct outcome *outcome)
{
	bool is_reliable = s->pairing->is_reliable;

	if (!is_reliable && !outcome->is_local) {
		expect_work(s->a, FOLLOWER, IBV_WC_SUCCESS);
		assert_int_equal(qp_state_of(s->a->qp), IBV_QPS_RTS);
		return;
	}
	expect_work(s->a, 0, outcome->request);
	expect_work(s->a, FOLLOWER, IBV_WC_WR_FLUSH_ERR);
	if (s->pairing->requester == IBV_QPT_RC)
		expect_work(s->a, SPARE, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(qp_state_of(s->a->qp), is_reliable ? IBV_QPS_ERR : IBV_QPS_SQE);
}

static void check_failed_responder(const struct scene *s, const struct outcome *outcome)
{
	struct side *b = s->b;

	if (outcome->event != NO_EVENT)
		assert_ptr_equal(expect_event(b->context, outcome->event).element.qp, b->qp);
	if (outcome->receive || !b->srq)
		expect_work(b, 0, outcome->receive ? outcome->receive : IBV_WC_WR_FLUSH_ERR);
	/* An SRQ keeps its other receives for its other QPs. */
	if (!b->srq)
		expect_work(b, SPARE, IBV_WC_WR_FLUSH_ERR);
	else if (!b->xrcd)
		expect_event(b->context, IBV_EVENT_QP_LAST_WQE_REACHED);
	assert_int_equal(qp_state_of(b->qp), IBV_QPS_ERR);
}

static void check_responder(const struct scene *s, const struct outcome *outcome)
{
	/* Any stranger can send a long datagram, so that costs a receive and not the QP. */
	bool loses_receive = s->b->ah && outcome == &too_short;

	if (!outcome->is_local && (s->pairing->is_reliable || outcome->receive) && !loses_receive) {
		check_failed_responder(s, outcome);
		return;
	}
	if (loses_receive)
		expect_work(s->b, 0, outcome->receive);
	if (!outcome->is_local)
		expect_work(s->b, loses_receive ? SPARE : 0, IBV_WC_SUCCESS);
	assert_int_equal(qp_state_of(s->b->qp), s->b->xrcd ? IBV_QPS_RTR : IBV_QPS_RTS);
}

static char current_case[100];

static void run_case(const struct row *row, const struct pairing *pairing, unsigned opcode,
		     uint32_t length)
{
	struct scene scene = { .pairing = pairing, .length = length };
	const struct outcome *outcome = row->outcome;
	bool is_answered = row->spoil == an_unmapped_on_demand_buffer && opcode == IBV_WR_RDMA_READ;

	snprintf(current_case, sizeof(current_case), "%s, opcode %u, %u bytes", pairing->name,
		 opcode, length);
	/* Only a packet that has the immediate is known to be after a receive. */
	if (outcome == &denied && opcode == IBV_WR_RDMA_WRITE_WITH_IMM && length == SHORT &&
	    pairing->is_reliable)
		outcome = &denied_with_immediate;
	set_scene(&scene, opcode);
	row->spoil(&scene);
	post_all(&scene);
	check_requester(&scene, outcome);
	if (scene.b->xrcd && (!outcome->is_local || is_answered))
		expect_event(scene.b->context, IBV_EVENT_COMM_EST);
	/* The follower of a READ leaves before the response comes. */
	if (is_answered)
		expect_work(scene.b, 0, IBV_WC_SUCCESS);
	check_responder(&scene, outcome);
	for (struct side *side = scene.a; side; side = side == scene.a ? scene.b : NULL) {
		expect_no_completion(side);
		expect_no_event(side->context);
		assert_true(is_filled(side->buffer, SPARE, side == scene.a ? 1 : 2));
	}
	current_case[0] = '\0';
	assert_int_equal(fixture_teardown(NULL), 0);
}

static void run_row(void **state)
{
	const struct row *row = *state;

	for (const struct pairing *p = pairings; p < pairings + ARRAY_SIZE(pairings); p++) {
		for (unsigned opcode = 0; opcode <= IBV_WR_ATOMIC_WRITE; opcode++) {
			unsigned bit = 1u << opcode & row->opcodes & p->opcodes;

			if (bit)
				run_case(row, p, opcode, bit & ATOMICS ? 8 : SHORT);
			/* The key to invalidate comes last, when the data is in its receive. */
			if (bit & ~ATOMICS && p->requester != IBV_QPT_UD &&
			    row->outcome != &bad_invalidation)
				run_case(row, p, opcode, LONG);
		}
	}
}

static int end_row(void **state)
{
	if (current_case[0])
		print_error("the case was: %s\n", current_case);
	return fixture_teardown(state);
}

int main(void)
{
	struct CMUnitTest tests[ARRAY_SIZE(rows)];
	/* Keeps the device from stopping and starting for each case. */
	struct ibv_context *context = open_device();

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++)
		tests[i] = (struct CMUnitTest){ rows[i].name, run_row, NULL, end_row,
						(void *)&rows[i] };

	int failures = cmocka_run_group_tests(tests, NULL, NULL);

	ibv_close_device(context);
	return failures;
}
