/* What a peer can do to the victim, rightly or not. */
#include "fuzz/victim.h"

enum {
	WHOLE = BURST_FIRST | BURST_LAST | BURST_ACK_REQUEST,
	LONG = 600 /* three packets */
};

static void (*arrive)(const struct burst *burst, const void *payload);
static bool is_efa;

static void begin(void)
{
	seed_bytes(&is_efa, 1);
}

static void post(enum victim_action action, enum role role, enum ibv_wr_opcode opcode,
		 uint16_t length)
{
	SEED_STEP(action, role, (struct victim_work){ opcode, length });
}

static void deliver(enum role role, struct burst burst)
{
	static const uint8_t services[] = { SERVICE_RC, SERVICE_UD, SERVICE_UC, SERVICE_XRC,
					    SERVICE_XRC };
	static const uint8_t payload[LONG] = { 1 };

	burst.service = is_efa && role == ROLE_RELIABLE ? SERVICE_SRD : services[role];
	burst.flags |= WHOLE;
	burst.mtu_shift = service_is_datagram(burst.service) ? 12 : MTU_SHIFT;
	burst.pkey = UINT16_MAX;
	burst.dest_qp = role;
	burst.source_qp = PEER_QP;
	burst.qkey = service_is_datagram(burst.service) ? QKEY : 0;
	arrive(&burst, payload);
}

/* The last bytes of a zone, and then those one word further on. */
static void seed_access(enum role role, enum zone zone, unsigned operation, bool is_allowed)
{
	bool is_data = operation <= BURST_READ;
	uint32_t total = is_data ? LONG : sizeof(uint64_t);
	struct burst burst = { .operation = operation,
			       .length = operation == BURST_WRITE || operation == BURST_ATOMIC_WRITE
						 ? total
					 : is_data ? 0
						   : sizeof(struct burst_atomic),
			       .address = IOVA + ZONE_BYTES - total,
			       .rkey = zone,
			       .total = total };

	begin();
	deliver(role, burst);
	burst.address += sizeof(uint64_t);
	burst.psn = is_efa;
	deliver(role, burst);
	seed_end(is_allowed);
}

static void seed_accesses(void)
{
	for (enum zone zone = 0; zone < ZONE_COUNT; zone++) {
		bool is_open = zone == ZONE_OPEN || (zone == ZONE_WINDOW && !is_efa);

		seed_access(ROLE_RELIABLE, zone, BURST_WRITE, is_open || zone == ZONE_WRITE_ONLY);
		seed_access(ROLE_RELIABLE, zone, BURST_READ, is_open || zone == ZONE_READ_ONLY);
		if (!is_efa)
			seed_access(ROLE_RELIABLE, zone, BURST_FETCH_ADD, is_open);
	}
	if (is_efa)
		return;
	seed_access(ROLE_RELIABLE, ZONE_OPEN, BURST_ATOMIC_WRITE, true);
	seed_access(ROLE_UC, ZONE_OPEN, BURST_WRITE, true);
	seed_access(ROLE_UC, ZONE_WINDOW, BURST_WRITE, false);
	seed_access(ROLE_XRC_RECEIVE, ZONE_OPEN, BURST_COMPARE_SWAP, true);
}

static void seed_send(enum role role, uint16_t length, uint8_t flags)
{
	struct burst burst = {
		.operation = BURST_SEND, .flags = flags, .length = 4, .immediate = ZONE_WINDOW
	};

	begin();
	deliver(role, burst);
	for (int i = 0; i < 8; i++)
		seed_step(VICTIM_WAIT, role, NULL, 0);
	post(VICTIM_RECEIVE, role, 0, LONG);
	burst.length = length;
	deliver(role, burst);
	post(VICTIM_RECEIVE, role, 0, 2);
	burst.psn = is_efa;
	deliver(role, burst);
	seed_end(1);
}

static void seed_response(enum role role, enum ibv_wr_opcode opcode, struct burst response)
{
	begin();
	post(VICTIM_SEND, role, opcode, LONG);
	post(VICTIM_SEND, role, IBV_WR_SEND, LONG);
	seed_step(VICTIM_WAIT, role, NULL, 0);
	deliver(role, (struct burst){ .operation = BURST_ACK, .syndrome = NAK_SEQUENCE });
	deliver(role, response);
	deliver(role,
		(struct burst){ .operation = BURST_ACK, .syndrome = SYNDROME_RNR, .psn = is_efa });
	seed_end(1);
}

static void seed_requester(enum role role)
{
	seed_response(role, IBV_WR_RDMA_WRITE,
		      (struct burst){ .operation = BURST_ACK,
				      .syndrome = ACK_UNLIMITED,
				      .psn = is_efa ? 0 : 2 });
	seed_response(role, IBV_WR_RDMA_READ,
		      (struct burst){ .operation = BURST_READ_RESPONSE, .length = LONG });
	if (!is_efa)
		seed_response(role, IBV_WR_ATOMIC_FETCH_AND_ADD,
			      (struct burst){ .operation = BURST_ATOMIC_ACK });
}

void victim_seeds(void (*add_arrival)(const struct burst *burst, const void *payload))
{
	arrive = add_arrival;
	for (int efa = 0; efa < 2; efa++) {
		is_efa = efa;
		seed_accesses();
		seed_send(ROLE_RELIABLE, LONG, BURST_IMMEDIATE);
		seed_send(ROLE_UD, 100, BURST_SOLICITED);
		seed_requester(ROLE_RELIABLE);
	}
	is_efa = false;
	seed_send(ROLE_RELIABLE, 4, BURST_INVALIDATE);
	seed_send(ROLE_UC, LONG, 0);
	seed_send(ROLE_XRC_RECEIVE, LONG, 0);
	seed_requester(ROLE_XRC_SEND);
}
