#include "fuzz/victim.h"

#include <fcntl.h>
#include <sanitizer/asan_interface.h>

#include "device/window.h"

enum {
	GUARD_BYTES = 256,
	GUARD = 0xa5,
	FIRST_QP = 0x100,
	/* Far more than the longest queues need. */
	MAX_FLUSHES = 10000,
};

#define ACCESS_ALL (IBV_ACCESS_LOCAL_WRITE | ACCESS_REMOTE)

static const struct {
	uint32_t access, overhang; /* of its region */
	bool may_read, may_change;
} zones[ZONE_COUNT] = {
	[ZONE_OPEN] = { ACCESS_ALL, 0, true, true },
	[ZONE_READ_ONLY] = { IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ, 0, true, false },
	[ZONE_WRITE_ONLY] = { IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE, 0, false, true },
	[ZONE_WINDOW] = { IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND, GUARD_BYTES, true, true },
	[ZONE_POSTED] = { IBV_ACCESS_LOCAL_WRITE, GUARD_BYTES, false, true },
	[ZONE_LOCAL] = { IBV_ACCESS_LOCAL_WRITE, 0, false, false },
	[ZONE_FOREIGN] = { ACCESS_ALL, 0, false, false },
	[ZONE_GONE] = { ACCESS_ALL, 0, false, false },
};

#define TO_INIT (IBV_QP_PKEY_INDEX | IBV_QP_PORT)
#define TO_RTR (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)
#define RESPONDS (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define RETRIES (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC)

static const struct qp_kind {
	enum ibv_qp_type type;
	int to_init, to_rtr, to_rts;
} kinds[ROLE_COUNT] = {
	{ IBV_QPT_RC, IBV_QP_ACCESS_FLAGS, TO_RTR | RESPONDS, RETRIES },
	{ IBV_QPT_UD, IBV_QP_QKEY, 0, 0 },
	{ IBV_QPT_UC, IBV_QP_ACCESS_FLAGS, TO_RTR, 0 },
	{ IBV_QPT_XRC_SEND, IBV_QP_ACCESS_FLAGS, TO_RTR, RETRIES },
	{ IBV_QPT_XRC_RECV, IBV_QP_ACCESS_FLAGS, TO_RTR | RESPONDS, IBV_QP_TIMEOUT },
}, srd_kind = { IBV_QPT_DRIVER, IBV_QP_QKEY, 0, IBV_QP_RNR_RETRY };

static alignas(8) struct cell {
	uint8_t before[GUARD_BYTES], zone[ZONE_BYTES], after[GUARD_BYTES];
} memory[ZONE_COUNT];

static struct victim {
	struct simulation *simulation;
	struct node *node;
	const struct victim_link *link;
	struct ibv_xrcd *xrcd;
	struct srq *srq;
	struct endpoint *qps[ROLE_COUNT];
	uint32_t roles, keys[ZONE_COUNT];
	unsigned successes;
} victim;

static bool is_efa(void)
{
	return victim.simulation->weather.is_efa;
}

struct node *victim_start(bool efa)
{
	victim = (struct victim){ .simulation =
					  simulation_start(1, (struct weather){ .is_efa = efa }),
				  .roles = efa ? ROLE_UC : ROLE_COUNT };
	return victim.node = victim.simulation->nodes;
}

struct route victim_origin(void)
{
	const struct port *port = &victim.node->device.port;

	return (struct route){ port->gids[0].gid, port->gids[0].gid, .dlid = port->attr.lid,
			       .is_global = true };
}

static void add_zone(enum zone zone)
{
	struct node *node = victim.node;
	uint32_t overhang = zones[zone].overhang;
	struct extent extent = { (uintptr_t)memory[zone].zone - overhang, ZONE_BYTES + 2 * overhang,
				 IOVA - overhang, zones[zone].access };
	struct region *region = region_create(
		zone == ZONE_FOREIGN ? to_pd(pd_create(&node->context)) : node->pd, &extent);

	require(region);
	victim.keys[zone] = region->ibv.lkey;
	if (zone == ZONE_GONE)
		key_remove(&node->device, region->ibv.lkey);
	memset(&memory[zone], GUARD, sizeof(memory[zone]));
	ASAN_POISON_MEMORY_REGION(&memory[zone], sizeof(memory[zone]));
	if (zones[zone].may_read || zones[zone].may_change)
		ASAN_UNPOISON_MEMORY_REGION(memory[zone].zone, ZONE_BYTES);
}

static void add_window(void)
{
	struct ibv_mw *window = window_create(victim.node->pd, IBV_MW_TYPE_2);
	struct binding binding = { IOVA, ZONE_BYTES, window->rkey, victim.keys[ZONE_WINDOW],
				   ACCESS_REMOTE };

	require(window_bind(&victim.node->device, victim.node->pd->domain, FIRST_QP, &binding));
	victim.keys[ZONE_WINDOW] = binding.key;
}

static void add_xrc_domain(void)
{
	struct node *node = victim.node;

	victim.xrcd =
		xrcd_open(&node->context,
			  &(struct ibv_xrcd_init_attr){
				  IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT });

	struct ibv_srq_init_attr_ex attr = {
		.attr = { NODE_QUEUE_DEPTH, NODE_SGES, 0 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
			     IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
		.srq_type = IBV_SRQT_XRC,
		.pd = &node->pd->ibv,
		.xrcd = victim.xrcd,
		.cq = &node->cq->ibv,
	};
	struct ibv_srq *srq = srq_create(&node->context, &attr);

	require(srq);
	victim.srq = to_srq(srq);
}

static void add_qp(enum role role)
{
	const struct qp_kind *kind = is_efa() && role == ROLE_RELIABLE ? &srd_kind : &kinds[role];
	struct node *node = victim.node;
	struct ibv_qp_init_attr_ex init = {
		.send_cq = &node->cq->ibv,
		.recv_cq = &node->cq->ibv,
		.cap = { NODE_QUEUE_DEPTH, NODE_QUEUE_DEPTH, 2, 2, 0 },
		.qp_type = kind->type,
		.sq_sig_all = 1,
		.comp_mask = role == ROLE_XRC_RECEIVE ? IBV_QP_INIT_ATTR_XRCD : IBV_QP_INIT_ATTR_PD,
		.pd = &node->pd->ibv,
		.xrcd = victim.xrcd,
	};
	const int masks[] = { [IBV_QPS_INIT] = TO_INIT | kind->to_init,
			      [IBV_QPS_RTR] = kind->to_rtr,
			      [IBV_QPS_RTS] = IBV_QP_SQ_PSN | kind->to_rts };
	/* The PSNs soon wrap. */
	struct ibv_qp_attr attr = simulation_defaults(PSN_MASK - 1, IBV_MTU_256);
	struct endpoint *endpoint =
		endpoint_create(&node->transport, &node->context, &init, FIRST_QP + role,
				&node->device.board->qps[0][role]);

	require(endpoint);
	attr.qkey = QKEY;
	attr.dest_qp_num = PEER_QP;
	attr.ah_attr.is_global = true;
	attr.ah_attr.grh = (struct ibv_global_route){ victim_origin().sgid, .hop_limit = 1 };
	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		require(!endpoint_modify(endpoint, &attr, IBV_QP_STATE | masks[attr.qp_state]));
	victim.qps[role] = endpoint;
}

void victim_open(const struct victim_link *link)
{
	victim.link = link;
	victim.node->transport.find_path = link->find_path;
	/* An SRD flow's identity stands where the P_Key does, so this makes the two alike. */
	victim.node->transport.srd_identity = UINT16_MAX;
	for (int zone = 0; zone < ZONE_COUNT; zone++)
		add_zone(zone);
	if (!is_efa()) {
		add_window();
		add_xrc_domain();
	}
	for (uint32_t role = 0; role < victim.roles; role++)
		add_qp(role);
}

static bool is_untouched(const void *bytes, size_t length)
{
	return *(const uint8_t *)bytes == GUARD &&
	       !memcmp(bytes, (const char *)bytes + 1, length - 1);
}

unsigned victim_end(void)
{
	unsigned accepted = victim.successes;

	for (uint32_t role = 0; role < victim.roles; role++)
		accepted += victim.qps[role]->qp.record->counters.received_messages;
	simulation_end(victim.simulation);
	ASAN_UNPOISON_MEMORY_REGION(memory, sizeof(memory));
	for (int zone = 0; zone < ZONE_COUNT; zone++) {
		require(is_untouched(memory[zone].before, GUARD_BYTES));
		require(is_untouched(memory[zone].after, GUARD_BYTES));
		require(zones[zone].may_change || is_untouched(memory[zone].zone, ZONE_BYTES));
	}
	return accepted;
}

void victim_check_response(const void *payload, size_t length)
{
	uintptr_t offset = (uintptr_t)payload - (uintptr_t)memory;

	require(!length || offset >= sizeof(memory) || zones[offset / sizeof(*memory)].may_read);
}

void victim_settle(void)
{
	struct transport *transport = &victim.node->transport;
	struct ibv_wc completion;

	transport_release(transport);
	for (int flushes = 0; transport_is_busy(transport); flushes++) {
		require(flushes < MAX_FLUSHES);
		transport_flush(transport);
	}
	if (victim.link->flush)
		victim.link->flush();
	transport_start_alarms(transport, victim.simulation->now);
	while (cq_take(victim.node->cq, 1, &completion, NULL) > 0) {
		if (completion.status != IBV_WC_SUCCESS)
			continue;
		/* The ID of a receive is its length. */
		if (completion.opcode == IBV_WC_RECV)
			require(completion.byte_len <= completion.wr_id);
		victim.successes += !(completion.opcode & IBV_WC_RECV);
	}
}

/* The buffer has the two ends of its zone, so that an overrun of either piece meets a guard. */
static struct work make_work(struct step step)
{
	struct victim_work wanted;

	step_take(&step, &wanted, sizeof(wanted));

	uint32_t length = wanted.length % ZONE_BYTES, half = length / 2,
		 key = victim.keys[ZONE_POSTED];
	struct work work = { .opcode = wanted.opcode % IBV_WR_LOCAL_INV,
			     .id = length,
			     .sge_count = 2 };

	if (opcodes[work.opcode].traits & OPCODE_ATOMIC)
		half = length = sizeof(uint64_t);
	if (work.opcode == IBV_WR_RDMA_READ && is_efa())
		half = length; /* it takes only one piece */
	work.sges[0] = (struct ibv_sge){ IOVA + ZONE_BYTES - half, half, key };
	work.sges[1] = (struct ibv_sge){ IOVA, length - half, key };
	work.sge_count -= length == half;
	return work;
}

static void post_send(struct endpoint *endpoint, struct work work)
{
	struct qp *qp = &endpoint->qp;
	struct ah ah = { .route = victim_origin() };

	if (!qp->cap.max_send_wr || request_check_state(qp) ||
	    request_begin(qp, qp->sends.tail, work.opcode, work.id, 0))
		return;

	struct request *request = request_at(qp, qp->sends.tail);

	require(!request_set_sges(qp, request, work.sges, work.sge_count));
	request_set_atomic(request, 0, 0, 0, 0);
	request->immediate = request->srq = 0;
	if (qp_is_datagram(qp))
		require(!request_set_destination(qp, request, &ah.ibv, PEER_QP, QKEY));
	qp->sends.tail++;
	endpoint_send(endpoint);
}

static void post_receive(struct endpoint *endpoint, struct work work)
{
	struct ibv_recv_wr *bad, request = { work.sges[0].length + work.sges[1].length, NULL,
					     work.sges, (int)work.sge_count };

	if (endpoint->qp.xrcd)
		srq_post_receives(victim.srq, &request, &bad);
	else
		endpoint_post_receives(endpoint, &request, &bad);
}

void victim_act(struct step step)
{
	struct endpoint *endpoint = victim.qps[step.subject % victim.roles];
	struct transport *transport = &victim.node->transport;

	if (step.action == VICTIM_SEND) {
		post_send(endpoint, make_work(step));
	} else if (step.action == VICTIM_RECEIVE) {
		post_receive(endpoint, make_work(step));
	} else if (step.action == VICTIM_WAIT && transport_next_alarm(transport) != NEVER) {
		victim.simulation->now =
			max_u64(victim.simulation->now, transport_next_alarm(transport));
		transport_run_alarms(transport, victim.simulation->now);
	}
}

static uint32_t key_for(uint32_t key)
{
	return key < ZONE_COUNT ? victim.keys[key] : key;
}

void victim_aim(struct burst *burst)
{
	if (burst->dest_qp >= victim.roles)
		return;

	const struct endpoint *endpoint = victim.qps[burst->dest_qp];

	burst->dest_qp = endpoint->qp.number;
	if (burst->flags & BURST_INVALIDATE)
		burst->immediate = key_for(burst->immediate);
	if (!burst_is_response(burst))
		burst->rkey = key_for(burst->rkey);
	if (burst->service == SERVICE_XRC && victim.srq)
		burst->srq += victim.srq->by_number.key;
	if (!service_is_datagram(burst->service))
		burst->psn += burst_is_response(burst) ? endpoint->requester.acked
						       : endpoint->qp.record->expected_psn;
}
