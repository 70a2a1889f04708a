/*
 * The responder of a connected QP. A burst passes its checks in the specification's order before
 * anything changes, and each failure has a name that decides what follows.
 */
#include <inttypes.h>

#include "transport/internal.h"

enum outcome {
	DONE,
	NOT_READY,       /* no receive is posted */
	INVALID_REQUEST, /* out of sequence, not enabled, or of the wrong length */
	ACCESS_DENIED,   /* by an rkey */
	RECEIVE_TOO_SHORT,
	RECEIVE_FAULT,    /* its lkey or range is bad */
	IMMEDIATE_DENIED, /* by an rkey, in a packet that has taken a receive */
	INVALIDATION_DENIED,
};

/* A burst on its way through the checks. */
struct arrival {
	struct endpoint *endpoint;
	struct device *device;
	const struct burst *burst;
	const void *payload;
	struct inbox inbox;
};

#define reject(arrival, outcome, ...)                                                              \
	(device_record_reason((arrival)->device, __VA_ARGS__), (outcome))

void responder_drop(struct endpoint *endpoint)
{
	struct qp_counters *counters = counters_of(endpoint);

	/* No completion will tell of this. Loss is normal, but not before anything has worked. */
	if (!counters->dropped++ && !counters->received_messages &&
	    !service_is_reliable(endpoint->service))
		explain("QP %#x drops the first message to reach it, which %s", endpoint->qp.number,
			device_of(endpoint)->reason);
	/* What follows a fatal request must not hide why that one failed. */
	if (!endpoint->responder.is_failing)
		device_leave_note(device_of(endpoint), endpoint->qp.number);
}

void responder_fail(struct endpoint *endpoint, uint8_t syndrome, bool raises_event)
{
	struct qp *qp = &endpoint->qp;

	responder_drop(endpoint);
	endpoint->responder.is_failing = true;
	qp->record->can_answer = false;
	answers_owe_ack(endpoint, syndrome);
	if (!raises_event || endpoint_is_flow(endpoint))
		return;
	explain("QP %#x fails: a request from QP %#x %s", qp->number, qp->attr.dest_qp_num,
		device_of(endpoint)->reason);
	qp_raise(qp,
		 syndrome == NAK_REMOTE_ACCESS ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);
}

void responder_stop(struct endpoint *endpoint)
{
	struct responder *responder = &endpoint->responder;

	responder->message = NO_MESSAGE;
	responder->owes_ack = responder->has_naked = false;
	responder->ack_flags = 0;
	responder->owed = responder->fresh = responder->end = 0;
	endpoint->qp.record->owes = false;
	list_remove(&responder->turn);
	if (alarm_is_set(&responder->patience))
		endpoint->transport->wait_ended = true;
	list_remove(&responder->starved);
	alarm_cancel(endpoint->transport, &responder->patience);
}

static inline enum outcome check_enabled(const struct arrival *arrival, uint32_t right)
{
	const struct qp *qp = &arrival->endpoint->qp;

	if (unlikely(!(qp->attr.qp_access_flags & right)))
		return reject(arrival, INVALID_REQUEST,
			      "needs %s, which the peer QP's qp_access_flags lack",
			      access_right_name(right));
	return DONE;
}

static ALWAYS_INLINE const struct key_entry *check_rkey(const struct arrival *arrival,
							uint32_t right, uint32_t rkey,
							uint64_t address, uint64_t length)
{
	return key_check(arrival->device, (struct access){ .key = rkey,
							   .domain = arrival->inbox.domain,
							   .qp = arrival->endpoint->qp.number,
							   .right = right,
							   .address = address,
							   .length = length });
}

/* A UC message that was cut short leaves its receive for the next. */
static inline bool has_receive(const struct arrival *arrival)
{
	return arrival->endpoint->responder.receive || receive_queue_count(arrival->inbox.queue);
}

static inline const struct receive *take_receive(const struct arrival *arrival)
{
	struct responder *responder = &arrival->endpoint->responder;

	if (!responder->receive)
		responder->receive = receive_queue_take(arrival->inbox.queue);
	return responder->receive;
}

/* The message goes on in a later burst, by when the receive's slot may have been reused. */
static NOINLINE void hold_receive(struct responder *responder)
{
	if (responder->receive != responder->held)
		memcpy(responder->held, responder->receive,
		       receive_size(responder->receive->sge_count));
	responder->receive = responder->held;
}

static inline void count_data(const struct arrival *arrival, uint32_t offset)
{
	const struct burst *burst = arrival->burst;
	struct responder *responder = &arrival->endpoint->responder;

	responder->offset = offset + burst->length;
	responder->message = burst->flags & BURST_LAST ? NO_MESSAGE : burst->operation;
	counters_of(arrival->endpoint)->received_bytes += burst->length;
}

static enum outcome take_send(const struct arrival *arrival)
{
	struct endpoint *endpoint = arrival->endpoint;
	const struct burst *burst = arrival->burst;
	uint32_t offset = burst->flags & BURST_FIRST ? 0 : endpoint->responder.offset;
	bool last = burst->flags & BURST_LAST,
	     invalidates = last && burst->flags & BURST_INVALIDATE;

	if (unlikely(!has_receive(arrival)))
		return NOT_READY;

	const struct receive *receive = take_receive(arrival);
	struct buffer buffer = { receive->sges, receive->sge_count, arrival->inbox.queue->domain };
	/* Only shared memory tells a SEND's whole length in advance. */
	uint64_t length = max_u64((uint64_t)offset + burst->length, burst->total);

	if (unlikely(!last || invalidates))
		hold_receive(&endpoint->responder);
	if (unlikely(length > receive->length))
		return reject(arrival, RECEIVE_TOO_SHORT, "does not fit the receive's %u bytes",
			      receive->length);
	if (unlikely(invalidates) && !key_can_invalidate(arrival->device, arrival->inbox.domain,
							 endpoint->qp.number, burst->immediate))
		return INVALIDATION_DENIED;
	if (unlikely(!buffer_write(arrival->device, buffer, offset, arrival->payload, burst->length,
				   burst->total)))
		return reject(arrival, RECEIVE_FAULT, "met a receive that %s",
			      arrival->device->reason);
	count_data(arrival, offset);
	if (unlikely(invalidates))
		key_invalidate(arrival->device, burst->immediate);
	if (last)
		complete_receive(endpoint, &arrival->inbox, burst, offset + burst->length, NULL);
	return DONE;
}

/* On the wire only a WRITE's last packet tells of its immediate, and the first is what fails. */
static COLD enum outcome deny_write(const struct arrival *arrival, bool notifies)
{
	unsigned service = arrival->endpoint->service;

	if (!notifies || burst_packet_count(arrival->burst) > 1 ||
	    (service != SERVICE_RC && service != SERVICE_XRC))
		return ACCESS_DENIED;
	take_receive(arrival);
	return IMMEDIATE_DENIED;
}

static enum outcome take_write(const struct arrival *arrival)
{
	struct responder *responder = &arrival->endpoint->responder;
	const struct burst *burst = arrival->burst;
	bool last = burst->flags & BURST_LAST, notifies = last && burst->flags & BURST_IMMEDIATE;
	enum outcome outcome = check_enabled(arrival, IBV_ACCESS_REMOTE_WRITE);

	if (outcome)
		return outcome;
	if (burst->flags & BURST_FIRST) {
		responder->offset = 0;
		responder->total = burst->total;
		responder->rkey = burst->rkey;
		responder->address = burst->address;
	}

	uint32_t offset = responder->offset, left = responder->total - offset;
	uint64_t address = responder->address + offset;

	if (unlikely(last ? burst->length != left : burst->length >= left))
		return reject(arrival, INVALID_REQUEST,
			      "does not carry the %u bytes that it announced", responder->total);
	if (unlikely(notifies && !has_receive(arrival)))
		return NOT_READY;
	/* The key of an empty WRITE is not looked at. Of any other, all that is left must fit. */
	if (left) {
		const struct key_entry *entry = check_rkey(arrival, IBV_ACCESS_REMOTE_WRITE,
							   responder->rkey, address, left);

		if (unlikely(!entry ||
			     !memory_write(arrival->device, entry, address, arrival->payload,
					   burst->length, responder->total)))
			return deny_write(arrival, notifies);
	}
	count_data(arrival, offset);
	if (notifies) {
		take_receive(arrival);
		complete_receive(arrival->endpoint, &arrival->inbox, burst, responder->total, NULL);
	}
	return DONE;
}

static enum outcome check_question(const struct arrival *arrival, uint32_t right)
{
	enum outcome outcome = check_enabled(arrival, right);

	if (!outcome && unlikely(!answers_have_room(arrival->endpoint)))
		return INVALID_REQUEST;
	return outcome;
}

static void answer(const struct arrival *arrival, unsigned operation, uint32_t packets,
		   uint64_t value)
{
	const struct burst *burst = arrival->burst;
	struct answer answer = { .first_psn = burst->psn,
				 .packets = packets,
				 .psn = burst->psn,
				 .msn = arrival->endpoint->responder.msn + 1,
				 .domain = arrival->inbox.domain,
				 .rkey = burst->rkey,
				 .left = operation == BURST_READ_RESPONSE ? burst->total : 0,
				 .operation = operation,
				 .flags = BURST_FIRST,
				 .is_owed = true,
				 .value = value };

	answers_add(arrival->endpoint, &answer);
}

static enum outcome take_read(const struct arrival *arrival, uint32_t packets)
{
	const struct burst *burst = arrival->burst;
	enum outcome outcome = check_question(arrival, IBV_ACCESS_REMOTE_READ);

	if (outcome)
		return outcome;
	if (unlikely(burst->total > arrival->device->port.max_transfer))
		return reject(arrival, INVALID_REQUEST,
			      "is longer than the peer's largest message");
	if (burst->total &&
	    !check_rkey(arrival, IBV_ACCESS_REMOTE_READ, burst->rkey, burst->address, burst->total))
		return ACCESS_DENIED;
	answer(arrival, BURST_READ_RESPONSE, packets, burst->address);
	return DONE;
}

static enum outcome find_word(const struct arrival *arrival, uint32_t right, uint32_t operands,
			      _Atomic uint64_t **word)
{
	const struct burst *burst = arrival->burst;

	if (burst->length != operands)
		return reject(arrival, INVALID_REQUEST, "has %u bytes of operands, not %u",
			      burst->length, operands);
	if (burst->address % sizeof(uint64_t))
		return reject(arrival, INVALID_REQUEST,
			      "has remote_addr %#" PRIx64 ", which is not a multiple of 8",
			      burst->address);

	const struct key_entry *entry =
		check_rkey(arrival, right, burst->rkey, burst->address, sizeof(uint64_t));

	*word = entry ? memory_word(arrival->device, entry, burst->address) : NULL;
	return *word ? DONE : ACCESS_DENIED;
}

static NOINLINE enum outcome take_atomic(const struct arrival *arrival)
{
	struct burst_atomic operands;
	_Atomic uint64_t *word;
	enum outcome outcome = check_question(arrival, IBV_ACCESS_REMOTE_ATOMIC);

	if (!outcome)
		outcome = find_word(arrival, IBV_ACCESS_REMOTE_ATOMIC, sizeof(operands), &word);
	if (outcome)
		return outcome;
	memcpy(&operands, arrival->payload, sizeof(operands));

	uint64_t original = operands.compare;

	if (arrival->burst->operation == BURST_FETCH_ADD)
		original = atomic_fetch_add(word, operands.swap_add);
	else
		atomic_compare_exchange_strong(word, &original, operands.swap_add);
	answer(arrival, BURST_ATOMIC_ACK, 1, original);
	return DONE;
}

static NOINLINE enum outcome take_atomic_write(const struct arrival *arrival)
{
	uint64_t value;
	_Atomic uint64_t *word;
	enum outcome outcome = check_enabled(arrival, IBV_ACCESS_REMOTE_WRITE);

	if (!outcome)
		outcome = find_word(arrival, IBV_ACCESS_REMOTE_WRITE, sizeof(value), &word);
	if (outcome)
		return outcome;
	memcpy(&value, arrival->payload, sizeof(value));
	atomic_store_explicit(word, value, memory_order_release);
	return DONE;
}

static inline enum outcome check_form(struct arrival *arrival)
{
	struct endpoint *endpoint = arrival->endpoint;
	struct responder *responder = &endpoint->responder;
	const struct burst *burst = arrival->burst;
	bool first = burst->flags & BURST_FIRST, is_data = burst->operation <= BURST_WRITE;

	if (unlikely(responder->message != (first ? NO_MESSAGE : burst->operation) ||
		     (!is_data &&
		      !(burst->flags & BURST_LAST && service_is_reliable(endpoint->service)))))
		return reject(arrival, INVALID_REQUEST,
			      "broke the sequence of first, middle and last packets");
	if (unlikely(!burst_fits_mtu(burst, endpoint->qp.mtu_shift)))
		return reject(arrival, INVALID_REQUEST,
			      "has packets that do not match the peer's path_mtu of %u bytes",
			      1u << endpoint->qp.mtu_shift);
	if (first)
		responder->srq = burst->srq;
	return inbox_find(endpoint, responder->srq, &arrival->inbox) ? DONE : INVALID_REQUEST;
}

static inline enum outcome execute(struct arrival *arrival, uint32_t packets)
{
	enum outcome outcome = check_form(arrival);

	if (unlikely(outcome))
		return outcome;
	switch (arrival->burst->operation) {
	case BURST_SEND:
		return take_send(arrival);
	case BURST_WRITE:
		return take_write(arrival);
	case BURST_READ:
		return take_read(arrival, packets);
	case BURST_ATOMIC_WRITE:
		return take_atomic_write(arrival);
	default:
		return take_atomic(arrival);
	}
}

static COLD void refuse_arrival(const struct arrival *arrival, enum outcome outcome)
{
	static const struct {
		uint8_t nak;
		enum ibv_wc_status receive; /* success if the failure is not the receive's */
	} consequences[] = {
		[INVALID_REQUEST] = { NAK_INVALID_REQUEST, IBV_WC_SUCCESS },
		[ACCESS_DENIED] = { NAK_REMOTE_ACCESS, IBV_WC_SUCCESS },
		[RECEIVE_TOO_SHORT] = { NAK_INVALID_REQUEST, IBV_WC_LOC_LEN_ERR },
		[RECEIVE_FAULT] = { NAK_REMOTE_OPERATION, IBV_WC_LOC_PROT_ERR },
		[IMMEDIATE_DENIED] = { NAK_REMOTE_ACCESS, IBV_WC_LOC_ACCESS_ERR },
		[INVALIDATION_DENIED] = { NAK_REMOTE_ACCESS, IBV_WC_MW_BIND_ERR },
	};
	struct endpoint *endpoint = arrival->endpoint;
	struct responder *responder = &endpoint->responder;
	enum ibv_wc_status status = consequences[outcome].receive;

	if (status)
		fail_receive(endpoint, &arrival->inbox, status);
	if (!service_is_reliable(endpoint->service)) {
		/* UC drops the rest of the message, and tells nobody. */
		responder->message = NO_MESSAGE;
		if (outcome == NOT_READY)
			device_record_reason(device_of(endpoint), "found no receive posted");
		if (status) {
			counters_of(endpoint)->dropped++;
			endpoint_fail(endpoint);
		} else {
			responder_drop(endpoint);
		}
	} else if (outcome == NOT_READY) {
		responder->has_naked = true;
		answers_owe_ack(endpoint, SYNDROME_RNR | endpoint->qp.attr.min_rnr_timer);
		starvation_begin(endpoint, arrival->inbox.queue);
	} else {
		responder_fail(endpoint, consequences[outcome].nak, !status);
	}
}

static bool is_question(const struct burst *burst)
{
	return burst->operation >= BURST_READ && burst->operation <= BURST_FETCH_ADD;
}

/* Takes a burst that starts at the expected PSN. */
static ALWAYS_INLINE void accept_burst(struct endpoint *endpoint,
				       const struct burst *restrict burst, const void *payload)
{
	struct responder *responder = &endpoint->responder;
	struct arrival arrival = { .endpoint = endpoint,
				   .device = device_of(endpoint),
				   .burst = burst,
				   .payload = payload };
	uint32_t packets = burst->operation == BURST_READ
				   ? packet_count(burst->total, endpoint->qp.mtu_shift)
				   : burst_packet_count(burst);

	responder->hints = burst->flags & BURST_STREAMING;

	enum outcome outcome = execute(&arrival, packets);

	if (unlikely(outcome)) {
		refuse_arrival(&arrival, outcome);
		return;
	}
	/* Sending a READ's response may have found its memory gone. */
	if (unlikely(responder->is_failing))
		return;
	endpoint->qp.record->expected_psn = (burst->psn + packets) & PSN_MASK;
	responder->has_naked = false;
	if (burst->flags & BURST_LAST) {
		responder->msn++;
		counters_of(endpoint)->received_messages++;
	}
	/* An ACK or NAK that has not left yet now speaks of this burst. */
	if ((burst->flags & BURST_ACK_REQUEST || responder->owes_ack) && !is_question(burst) &&
	    service_is_reliable(endpoint->service))
		answers_owe_ack(endpoint, ACK_UNLIMITED);
}

static COLD void explain_sequence(struct endpoint *endpoint, const struct burst *burst)
{
	device_record_reason(device_of(endpoint), "was ignored: the peer expects PSN %u and got %u",
			     endpoint->qp.record->expected_psn, burst->psn & PSN_MASK);
	device_leave_note(device_of(endpoint), endpoint->qp.number);
}

static NOINLINE void take_early(struct endpoint *endpoint, const struct burst *burst)
{
	struct responder *responder = &endpoint->responder;

	counters_of(endpoint)->dropped++;
	if (responder->has_naked)
		return;
	responder->has_naked = true;
	explain_sequence(endpoint, burst);
	answers_owe_ack(endpoint, NAK_SEQUENCE);
}

/* `repeated` of the burst's PSNs, or more than all, have been accepted before. */
static NOINLINE void take_duplicate(struct endpoint *endpoint, const struct burst *burst,
				    const void *payload, uint32_t repeated)
{
	struct burst rest = *burst;

	if (!counters_of(endpoint)->duplicates++)
		explain_sequence(endpoint, burst);
	if (is_question(burst)) {
		answers_repeat(endpoint, burst);
	} else if (repeated < burst_packet_count(burst)) {
		rest.flags &= ~BURST_FIRST;
		rest.psn = (burst->psn + repeated) & PSN_MASK;
		rest.length -= repeated << burst->mtu_shift;
		accept_burst(endpoint, &rest,
			     (const char *)payload + (repeated << burst->mtu_shift));
	} else {
		answers_ack_duplicate(endpoint, repeated - burst_packet_count(burst));
	}
}

static COLD void hear_first(struct endpoint *endpoint)
{
	if (!endpoint->responder.has_heard && endpoint->qp.state == IBV_QPS_RTR)
		qp_raise(&endpoint->qp, IBV_EVENT_COMM_EST);
	endpoint->responder.has_heard = true;
	if (endpoint_is_cut_off(endpoint) && service_is_reliable(endpoint->service) &&
	    !endpoint_reconnect(endpoint)) {
		device_record_reason(device_of(endpoint), "arrived, but the peer's answer %s",
				     device_of(endpoint)->reason);
		device_leave_note(device_of(endpoint), endpoint->qp.number);
	}
}

void responder_receive(struct endpoint *endpoint, const struct burst *restrict burst,
		       const void *payload)
{
	struct responder *responder = &endpoint->responder;
	int32_t ahead = psn_distance(burst->psn, endpoint->qp.record->expected_psn);

	if (unlikely(responder->is_failing))
		return;
	if (unlikely(!responder->has_heard || endpoint_is_cut_off(endpoint)))
		hear_first(endpoint);
	if (endpoint->service == SERVICE_UC) {
		/* UC takes any message from its start, and abandons one that has a gap. */
		if (burst->flags & BURST_FIRST || ahead)
			responder->message = NO_MESSAGE;
		ahead = 0;
	}
	if (likely(ahead == 0))
		accept_burst(endpoint, burst, payload);
	else if (ahead > 0)
		take_early(endpoint, burst);
	else
		take_duplicate(endpoint, burst, payload, -ahead);
}
