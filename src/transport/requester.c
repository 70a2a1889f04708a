/* The requester's sending half: it starts requests in order, and cuts them into bursts. */
#include "transport/internal.h"

enum {
	/* Half of the PSNs: a peer could not tell more than this from duplicates. */
	MAX_PSNS_IN_FLIGHT = 1 << 23,
	/* With this many requests unfinished, the program is after throughput. */
	STREAMING_REQUESTS = 16,
	/* An invalidation searches no more requests than this for a use of its key. */
	MAX_OVERTAKEN = 64,
	/* Changing QPs misses the cache on both sides, and costs an ACK. */
	BURSTS_PER_TURN = 64,
};

static const struct {
	uint8_t operation, last_flags;
} wire_forms[OPCODE_COUNT] = {
	[IBV_WR_RDMA_WRITE] = { BURST_WRITE, 0 },
	[IBV_WR_RDMA_WRITE_WITH_IMM] = { BURST_WRITE, BURST_IMMEDIATE | BURST_SOLICITED },
	[IBV_WR_SEND] = { BURST_SEND, BURST_SOLICITED },
	[IBV_WR_SEND_WITH_IMM] = { BURST_SEND, BURST_IMMEDIATE | BURST_SOLICITED },
	[IBV_WR_SEND_WITH_INV] = { BURST_SEND, BURST_INVALIDATE | BURST_SOLICITED },
	[IBV_WR_RDMA_READ] = { BURST_READ, 0 },
	[IBV_WR_ATOMIC_CMP_AND_SWP] = { BURST_COMPARE_SWAP, 0 },
	[IBV_WR_ATOMIC_FETCH_AND_ADD] = { BURST_FETCH_ADD, 0 },
	[IBV_WR_ATOMIC_WRITE] = { BURST_ATOMIC_WRITE, 0 },
};

void requester_start(struct endpoint *endpoint, uint32_t psn)
{
	struct requester *requester = &endpoint->requester;

	requester->acked = requester->next_psn = requester->sent = requester->fresh_psn = psn;
	requester->retries = requester->rnr_retries = requester->probes = 0;
	requester->went_back = requester->is_probing = requester->is_suspicious = false;
	requester->silence = 0;
}

void requester_stop(struct endpoint *endpoint)
{
	struct requester *requester = &endpoint->requester;

	requester_start(endpoint, requester->sent & PSN_MASK);
	requester->next = requester->fresh = endpoint->qp.sends.tail;
	requester->reads = 0;
	requester->rnr_waiting = requester->is_draining = false;
	window_charge(endpoint, 0);
	list_remove(&requester->turn);
	alarm_cancel(endpoint->transport, &requester->alarm);
}

void requester_explain(const struct qp *qp, const struct request *request)
{
	const struct opcode *opcode = &opcodes[request->opcode];
	const char *reason = qp->object.device->reason;

	if (opcode->traits & OPCODE_LOCAL)
		explain("QP %#x: %s %s", qp->number, opcode->name, reason);
	else
		explain("QP %#x: %s of %u bytes %s", qp->number, opcode->name, request->length,
			reason);
}

void requester_fail(struct endpoint *endpoint, enum ibv_wc_status status)
{
	struct qp *qp = &endpoint->qp;

	if (endpoint_is_flow(endpoint)) {
		srd_fail(endpoint, status);
		return;
	}
	requester_explain(qp, request_at(qp, qp->sends.head));
	complete_send(endpoint, status);
	if (service_is_reliable(endpoint->service)) {
		endpoint_fail(endpoint);
		return;
	}
	/* An unreliable QP goes on receiving. */
	qp_set_state(qp, IBV_QPS_SQE);
	requester_stop(endpoint);
	flush_sends(endpoint);
}

void requester_check_drained(struct endpoint *endpoint)
{
	struct qp *qp = &endpoint->qp;

	if (likely(!endpoint->requester.is_draining) || qp->sends.head != endpoint->requester.fresh)
		return;
	endpoint->requester.is_draining = false;
	if (qp->attr.en_sqd_async_notify)
		qp_raise(qp, IBV_EVENT_SQ_DRAINED);
}

static enum step what_follows(const struct endpoint *endpoint)
{
	return endpoint->requester.next != endpoint->qp.sends.tail ? STEP_MORE : STEP_IDLE;
}

/* Completions come in order, so a faulty request waits for those before it, and is tried again. */
static COLD enum step fail_in_turn(struct endpoint *endpoint, enum ibv_wc_status status)
{
	if (endpoint->qp.sends.head == endpoint->requester.next)
		requester_fail(endpoint, status);
	return STEP_IDLE;
}

static COLD enum step fail_by_rule(struct endpoint *endpoint, const struct request *request)
{
	device_record_reason(device_of(endpoint), "fails as a \"status=\" fault asks");
	return fail_in_turn(endpoint, request->forced_status);
}

void endpoint_complete_directly(struct endpoint *endpoint)
{
	endpoint->requester.next = ++endpoint->requester.fresh;
	complete_send(endpoint, IBV_WC_SUCCESS);
}

static bool change_keys(struct endpoint *endpoint, const struct request *request)
{
	struct device *device = device_of(endpoint);
	const struct qp *qp = &endpoint->qp;

	if (request->opcode == IBV_WR_BIND_MW)
		return window_bind(device, qp->domain, qp->number, &request->binding);
	if (request->opcode == OPCODE_REGISTER)
		return fast_register(device, qp->domain, &request->registration);
	if (!key_can_invalidate(device, qp->domain, 0, request->immediate))
		return false;
	key_invalidate(device, request->immediate);
	return true;
}

/* Whether a request that has not completed might need the key, to retry or for its response. */
static bool is_key_needed(const struct endpoint *endpoint, uint32_t key)
{
	const struct qp *qp = &endpoint->qp;

	if (endpoint->requester.next - qp->sends.head > MAX_OVERTAKEN)
		return true;
	for (uint32_t index = qp->sends.head; index != endpoint->requester.next; index++) {
		const struct request *request = request_at(qp, index);

		for (unsigned i = 0; i < request->sge_count; i++)
			if (request->sges[i].lkey == key)
				return true;
	}
	return false;
}

/* Waiting for acknowledgements would empty the pipe once for each fast-registered transfer. */
static bool may_run_ahead(const struct endpoint *endpoint, const struct request *request)
{
	if (request->flags & IBV_SEND_FENCE)
		return false;
	return request->opcode == OPCODE_REGISTER || (request->opcode == IBV_WR_LOCAL_INV &&
						      !is_key_needed(endpoint, request->immediate));
}

/* One that runs while earlier requests are in flight takes no PSN, and completes after them. */
static NOINLINE enum step run_locally(struct endpoint *endpoint, const struct request *request)
{
	bool is_first = endpoint->qp.sends.head == endpoint->requester.next;

	if (!is_first && !may_run_ahead(endpoint, request))
		return STEP_IDLE;
	if (!change_keys(endpoint, request))
		return fail_in_turn(endpoint, IBV_WC_MW_BIND_ERR);
	endpoint->requester.has_run_ahead |= !is_first;
	if (is_first)
		endpoint_complete_directly(endpoint);
	else
		endpoint->requester.next = ++endpoint->requester.fresh;
	return what_follows(endpoint);
}

static bool length_is_valid(struct endpoint *endpoint, const struct request *request,
			    unsigned traits)
{
	struct device *device = device_of(endpoint);
	bool is_datagram = service_is_datagram(endpoint->service) && request_is_send(request);
	uint32_t limit = is_datagram ? device->port.max_datagram : device->port.max_transfer;

	if (unlikely(request->length > limit))
		return device_fault(device, "is longer than the port's largest %s of %u bytes",
				    is_datagram ? "datagram" : "message", limit);
	if (unlikely(traits & OPCODE_READS && request->sge_count > 1 &&
		     request->sge_count > device->model.attr.orig_attr.max_sge_rd))
		return device_fault(device, "has %u SGEs, but the device's max_sge_rd is %d",
				    request->sge_count, device->model.attr.orig_attr.max_sge_rd);
	if (unlikely(traits & OPCODE_ATOMIC && request->length != sizeof(uint64_t)))
		return device_fault(device, "needs a buffer of exactly 8 bytes");
	return true;
}

/* A bad key must change nothing at the peer. One entry's is checked when the first burst reads it.
 */
static bool keys_are_valid(struct endpoint *endpoint, const struct request *request,
			   unsigned traits)
{
	uint32_t right = traits & OPCODE_READS ? IBV_ACCESS_LOCAL_WRITE : ACCESS_LOCAL_READ;

	return (request->sge_count <= 1 && !(traits & OPCODE_READS)) ||
	       buffer_check(device_of(endpoint), request_buffer(&endpoint->qp, request),
			    request->length, right);
}

static void choose_path(struct endpoint *endpoint, const struct request *request)
{
	bool is_found = true;

	if (qp_is_datagram(&endpoint->qp))
		is_found = endpoint_find_path(endpoint, request_route(&endpoint->qp, request),
					      request->dest_qp);
	else if (unlikely(endpoint_is_cut_off(endpoint)) && endpoint->service == SERVICE_UC)
		is_found = endpoint_reconnect(endpoint);
	/* It will complete as a success. A peer may leave, but the first ought to be there. */
	if (unlikely(!is_found) && !counters_of(endpoint)->sent_messages)
		requester_explain(&endpoint->qp, request);
}

/*
 * An unreliable request completes as it leaves, and all of SRD's are signalled, so for those it
 * counts what is yet to be polled.
 */
static inline uint32_t unfinished_requests(const struct endpoint *endpoint)
{
	const struct qp *qp = &endpoint->owner->qp;

	if (service_is_reliable(endpoint->service) && !endpoint_is_flow(endpoint))
		return endpoint->requester.fresh - qp->sends.head;
	return qp->sends.tail - atomic_load_explicit(&qp->reaping.sends, memory_order_relaxed);
}

static inline void describe(struct burst *burst, struct endpoint *endpoint,
			    const struct request *request, uint32_t offset)
{
	burst_begin(burst, endpoint, wire_forms[request->opcode].operation,
		    endpoint->requester.next_psn);
	burst->address = request->address + offset;
	burst->rkey = request->rkey;
	burst->total = request->length;
	burst->srq = request->srq;
	/* A stream's queue runs low each time that the program catches up on its completions. */
	if (unfinished_requests(endpoint) > STREAMING_REQUESTS)
		endpoint->requester.streaming = 2 * STREAMING_REQUESTS;
	if (endpoint->requester.streaming) {
		endpoint->requester.streaming--;
		burst->flags = BURST_STREAMING;
	}
}

static inline uint8_t last_flags(const struct request *request)
{
	unsigned flags = BURST_LAST | wire_forms[request->opcode].last_flags;

	return request->flags & IBV_SEND_SOLICITED ? flags : flags & ~BURST_SOLICITED;
}

/* A burst of `packets` PSNs has gone; `ends` if it was its request's last. */
static inline enum step advance(struct endpoint *endpoint, uint32_t packets, bool ends)
{
	struct requester *requester = &endpoint->requester;

	requester->next_psn += packets;
	requester->sent = max_u64(requester->sent, requester->next_psn);
	requester->next += ends;
	if (service_is_reliable(endpoint->service)) {
		requester->ticket = endpoint->path->ticket;
		window_update(endpoint);
		if (unlikely(!alarm_is_set(&requester->alarm)))
			recovery_watch(endpoint);
	} else if (ends) {
		requester->acked = requester->next_psn;
		complete_send(endpoint, IBV_WC_SUCCESS);
		requester_check_drained(endpoint);
	}
	return what_follows(endpoint);
}

static inline bool awaits_probe(const struct endpoint *endpoint)
{
	return endpoint->requester.is_probing &&
	       endpoint->requester.next_psn != endpoint->requester.acked;
}

/* Sends `length` bytes of a SEND or WRITE, which take `packets` PSNs, as one burst. */
static ALWAYS_INLINE enum step send_piece(struct endpoint *endpoint, const struct request *request,
					  uint32_t offset, uint32_t length, uint32_t packets,
					  bool ends)
{
	const void *payload =
		request_view(&endpoint->qp, request, offset, length, endpoint->transport->scratch);
	struct burst burst;

	if (unlikely(!payload))
		return fail_in_turn(endpoint, IBV_WC_LOC_PROT_ERR);
	describe(&burst, endpoint, request, offset);
	burst.length = length;
	burst.immediate = request->immediate;
	burst.flags |= (offset ? 0 : BURST_FIRST) | (ends ? last_flags(request) : 0) |
		       (service_is_reliable(endpoint->service) ? BURST_ACK_REQUEST : 0);
	if (unlikely(!endpoint_transmit(endpoint, &endpoint->qp.route, &burst, payload, packets)))
		return STEP_BLOCKED;
	return advance(endpoint, packets, ends);
}

static enum step send_data(struct endpoint *endpoint, const struct request *request,
			   uint32_t offset)
{
	unsigned shift = endpoint->qp.mtu_shift;
	uint32_t length = min_u64(request->length - offset, BURST_MAX_BYTES);
	uint32_t packets = packet_count(length, shift);

	if (endpoint->path->max_window && service_is_reliable(endpoint->service)) {
		if (unlikely(awaits_probe(endpoint)))
			return STEP_IDLE;
		packets = window_allow(endpoint, packets, true);
		if (!packets)
			return STEP_BLOCKED;
		length = min_u64(length, packets << shift);
	}
	return send_piece(endpoint, request, offset, length, packets,
			  offset + length == request->length);
}

/* A READ, or a part of one, or an atomic. It takes the PSNs of its response. */
static enum step send_question(struct endpoint *endpoint, const struct request *request,
			       uint32_t offset)
{
	struct path *path = endpoint->path;
	uint32_t end = read_part_end(path, request, offset);
	uint32_t packets = packet_count(end - offset, endpoint->qp.mtu_shift);
	struct burst burst;
	struct burst_atomic operands = { request->swap_add, request->compare };

	/* A card takes a limit of 0 as 1. */
	if (endpoint->requester.reads &&
	    endpoint->requester.reads >= endpoint->qp.attr.max_rd_atomic)
		return STEP_IDLE;
	if (unlikely(awaits_probe(endpoint)))
		return STEP_IDLE;
	if (path->max_window && !window_allow(endpoint, packets, false))
		return STEP_BLOCKED;
	describe(&burst, endpoint, request, offset);
	burst.flags |= BURST_FIRST | BURST_LAST | BURST_ACK_REQUEST;
	burst.total = end - offset;
	burst.length = burst.operation == BURST_READ ? 0 : sizeof(operands);
	if (unlikely(!endpoint_transmit(endpoint, &endpoint->qp.route, &burst, &operands, 1)))
		return STEP_BLOCKED;
	endpoint->requester.reads++;
	return advance(endpoint, packets, end == request->length);
}

static enum step send_datagram(struct endpoint *endpoint, const struct request *request)
{
	struct alarm *alarm = &endpoint->requester.alarm;
	const void *payload = request_view(&endpoint->qp, request, 0, request->length,
					   endpoint->transport->scratch);
	struct burst burst;

	if (unlikely(!payload))
		return fail_in_turn(endpoint, IBV_WC_LOC_PROT_ERR);
	describe(&burst, endpoint, request, 0);
	burst.flags |= BURST_FIRST | last_flags(request);
	burst.mtu_shift = 0;
	burst.length = request->length;
	burst.dest_qp = request->dest_qp;
	burst.immediate = request->immediate;
	burst.qkey = request_qkey(&endpoint->qp, request);
	if (!endpoint_transmit(endpoint, request_route(&endpoint->qp, request), &burst, payload,
			       1) &&
	    !recovery_gives_up_datagram(endpoint))
		return STEP_BLOCKED;
	if (unlikely(alarm_is_set(alarm)))
		alarm_cancel(endpoint->transport, alarm);
	endpoint->requester.fresh_psn = request->psn + 1;
	return advance(endpoint, 1, true);
}

static COLD enum step send_skip(struct endpoint *endpoint, const struct request *request)
{
	uint32_t packets = request_end_psn(&endpoint->qp, request) - endpoint->requester.next_psn;
	struct burst burst;

	describe(&burst, endpoint, request, 0);
	srd_describe_skip(&burst, request, packets);
	if (!endpoint_transmit(endpoint, &endpoint->qp.route, &burst, NULL, 1))
		return STEP_BLOCKED;
	return advance(endpoint, packets, true);
}

static inline bool must_wait(const struct endpoint *endpoint, const struct request *request,
			     uint32_t packets)
{
	const struct requester *requester = &endpoint->requester;

	return endpoint->qp.state != IBV_QPS_RTS ||
	       (unlikely(requester->fresh_psn + packets - requester->acked > MAX_PSNS_IN_FLIGHT) &&
		requester->fresh_psn != requester->acked) ||
	       (unlikely(requester->reads) && request->flags & IBV_SEND_FENCE);
}

static inline void start(struct requester *requester, struct request *request, uint32_t packets)
{
	request->psn = requester->fresh_psn;
	requester->fresh_psn += packets;
	requester->fresh++;
}

static FLAT_APART enum step step_in_full(struct endpoint *endpoint, struct request *request)
{
	struct requester *requester = &endpoint->requester;
	const struct qp *qp = &endpoint->qp;
	unsigned traits = opcodes[request->opcode].traits;

	if (requester->next == requester->fresh) {
		uint32_t packets = packet_count(request->length, qp->mtu_shift);

		if (unlikely(must_wait(endpoint, request, packets)))
			return STEP_IDLE;
		if (unlikely(request->forced_status))
			return fail_by_rule(endpoint, request);
		if (unlikely(traits & OPCODE_LOCAL))
			return run_locally(endpoint, request);
		if (unlikely(!length_is_valid(endpoint, request, traits)))
			return fail_in_turn(endpoint, IBV_WC_LOC_LEN_ERR);
		if (unlikely(!keys_are_valid(endpoint, request, traits)))
			return fail_in_turn(endpoint, IBV_WC_LOC_PROT_ERR);

		const struct path *previous = endpoint->path;

		choose_path(endpoint, request);
		/* Finding a group's members takes in the service's notices, which may fail the QP.
		 */
		if (unlikely(qp->state != IBV_QPS_RTS))
			return STEP_IDLE;
		start(requester, request, packets);
		if (unlikely(endpoint->path != previous) &&
		    !list_is_empty(requester_turns(endpoint)))
			return STEP_MORE;
	} else if (unlikely(traits & OPCODE_LOCAL)) {
		requester->next++; /* it ran before the requester went back */
		return what_follows(endpoint);
	}

	uint32_t offset = (requester->next_psn - request->psn) << qp->mtu_shift;

	if (endpoint->service == SERVICE_UD)
		return send_datagram(endpoint, request);
	if (unlikely(request->flags & (REQUEST_WITHDRAWN | REQUEST_FAILED)))
		return send_skip(endpoint, request);
	if (traits & OPCODE_READS)
		return send_question(endpoint, request, offset);
	return send_data(endpoint, request, offset);
}

/*
 * Whether a request is a fresh SEND or WRITE of one packet from one buffer, for a ring. No check of
 * step_in_full() can refuse that, and no window or cut applies to it.
 */
static inline bool is_routine(const struct endpoint *endpoint, const struct request *request)
{
	const struct port *port = &device_of(endpoint)->port;
	uint32_t length = request->length;

	return endpoint->requester.next == endpoint->requester.fresh &&
	       !(opcodes[request->opcode].traits | request->forced_status |
		 (request->flags & (REQUEST_WITHDRAWN | REQUEST_FAILED))) &&
	       request->sge_count <= 1 && length <= 1u << endpoint->qp.mtu_shift &&
	       length <= port->max_datagram && length <= port->max_transfer &&
	       endpoint->service != SERVICE_UD && endpoint->path->is_local &&
	       !endpoint->path->max_window && !must_wait(endpoint, request, 1);
}

static ALWAYS_INLINE enum step step(struct endpoint *endpoint)
{
	struct requester *requester = &endpoint->requester;

	if (unlikely(requester->next == endpoint->qp.sends.tail || requester->rnr_waiting))
		return STEP_IDLE;

	struct request *request = request_at(&endpoint->qp, requester->next);

	if (unlikely(!is_routine(endpoint, request)))
		return step_in_full(endpoint, request);
	start(requester, request, 1);
	return send_piece(endpoint, request, 0, request->length, 1, true);
}

/* A datagram that is blocked may have reached part of a group, so it must keep its place. */
static inline bool turn_goes_on(const struct endpoint *endpoint, const struct path *path)
{
	return endpoint->path == path && endpoint->service != SERVICE_UD &&
	       request_at(&endpoint->qp, endpoint->requester.next)->length <=
		       BURST_MAX_BYTES / BURSTS_PER_TURN;
}

FLAT enum step requester_take_turn(struct endpoint *endpoint)
{
	const struct path *path = endpoint->path;
	enum step outcome;
	int bursts = 0;

	do
		outcome = step(endpoint);
	while (outcome == STEP_MORE && ++bursts < BURSTS_PER_TURN && turn_goes_on(endpoint, path));
	/* One that is blocked keeps its place, which must not go to one that has had its turn. */
	return outcome == STEP_BLOCKED && bursts ? STEP_MORE : outcome;
}

void requester_send(struct endpoint *endpoint)
{
	if (unlikely(!list_is_empty(requester_turns(endpoint)) || step(endpoint) != STEP_IDLE))
		requester_schedule(endpoint);
}

void endpoint_send(struct endpoint *endpoint)
{
	endpoint->qp.record->sends = endpoint->qp.sends.tail - endpoint->qp.sends.head;
	if (unlikely(endpoint->qp.state > IBV_QPS_SQD))
		flush_sends(endpoint);
	else if (unlikely(endpoint->flows))
		srd_send(endpoint);
	else
		requester_send(endpoint);
}
