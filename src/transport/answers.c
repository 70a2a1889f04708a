/*
 * What a responder owes: READ responses and atomic results in PSN order, then one ACK or NAK for
 * everything else. They are state, not queued bursts, so taking a request never needs room to send.
 */
#include <stdlib.h>

#include "transport/internal.h"

/* Some programs have more outstanding than their peer allows for, and get away with it. */
enum {
	FEWEST_KEPT = 16
};

static struct answer *answer_at(const struct responder *responder, uint32_t index)
{
	return &responder->answers[index & (responder->kept - 1)];
}

static void schedule(struct endpoint *endpoint)
{
	struct responder *responder = &endpoint->responder;
	struct list *queue = &endpoint->path->answering;

	endpoint->qp.record->owes = true;
	/* A lone ACK goes to the front: there may be room for it when there is none for data. */
	endpoint_queue_turn(endpoint, responder->owed == responder->end ? queue->next : queue,
			    &responder->turn);
}

void answers_owe_ack(struct endpoint *endpoint, uint8_t syndrome)
{
	struct responder *responder = &endpoint->responder;

	responder->syndrome = syndrome;
	responder->ack_flags = 0;
	responder->ack_lag = 0;
	if (!responder->owes_ack) {
		responder->owes_ack = true;
		schedule(endpoint);
	}
}

/* Keeps enough to repeat the answer to whatever a requester can have outstanding. */
static COLD bool keep_more(struct responder *responder, uint32_t limit)
{
	uint32_t kept = next_power_of_two(max_u64(limit, FEWEST_KEPT));
	struct answer *answers = calloc(kept, sizeof(*answers));

	if (!answers)
		return false;
	for (uint32_t index = responder->end - responder->kept; index != responder->end; index++)
		answers[index & (kept - 1)] = *answer_at(responder, index);
	free(responder->answers);
	responder->answers = answers;
	responder->kept = kept;
	return true;
}

/*
 * The ACK usually names the latest PSN. But Soft-RoCE takes an ACK that names a READ or an atomic
 * for its response, and completes it without its data. So then it names the duplicate's own.
 */
void answers_ack_duplicate(struct endpoint *endpoint, uint32_t lag)
{
	struct responder *responder = &endpoint->responder;
	const struct answer *latest =
		responder->end ? answer_at(responder, responder->end - 1) : NULL;

	if (responder->owes_ack) {
		responder->ack_lag = min_u64(responder->ack_lag, lag);
		return;
	}
	answers_owe_ack(endpoint, ACK_UNLIMITED);
	if (latest &&
	    ((latest->first_psn + latest->packets) & PSN_MASK) == endpoint->qp.record->expected_psn)
		responder->ack_lag = lag;
}

bool answers_have_room(struct endpoint *endpoint)
{
	struct responder *responder = &endpoint->responder;
	uint8_t limit = endpoint->qp.attr.max_dest_rd_atomic;

	if (unlikely(responder->end - responder->fresh >= limit))
		return device_fault(device_of(endpoint),
				    "is one more READ or atomic than the peer's "
				    "max_dest_rd_atomic of %u allows",
				    limit);
	return likely(limit <= responder->kept) || keep_more(responder, limit) ||
	       device_fault(device_of(endpoint), "found the peer out of memory");
}

FLAT_APART void answers_add(struct endpoint *endpoint, const struct answer *answer)
{
	struct responder *responder = &endpoint->responder;

	/* The response acknowledges all that came before it. */
	responder->owes_ack = false;
	*answer_at(responder, responder->end++) = *answer;
	if (unlikely(responder->end - responder->owed > responder->kept))
		responder->owed++;
	/* Answering at once reads the memory before a later request can change it. */
	if (!list_is_empty(&endpoint->path->answering) || answers_step(endpoint) != STEP_IDLE)
		schedule(endpoint);
}

/* A repeated READ may ask for only the end of the original. */
static bool repeats(const struct endpoint *endpoint, const struct answer *answer,
		    const struct burst *request)
{
	uint32_t skipped = (request->psn - answer->first_psn) & PSN_MASK;

	if (skipped >= answer->packets ||
	    (request->operation == BURST_READ) != (answer->operation == BURST_READ_RESPONSE))
		return false;
	return request->operation != BURST_READ ||
	       packet_count(request->total, endpoint->qp.mtu_shift) <= answer->packets - skipped;
}

void answers_repeat(struct endpoint *endpoint, const struct burst *request)
{
	struct responder *responder = &endpoint->responder;

	for (uint32_t age = 1; age <= min_u64(responder->end, responder->kept); age++) {
		struct answer *answer = answer_at(responder, responder->end - age);

		if (!repeats(endpoint, answer, request))
			continue;
		/* One that is still on its way from an earlier packet covers this request too. */
		if (answer->is_owed && psn_distance(request->psn, answer->psn) > 0)
			return;
		if (request->operation == BURST_READ) {
			answer->value = request->address;
			answer->rkey = request->rkey;
			answer->left = request->total;
		}
		answer->psn = request->psn;
		answer->flags = BURST_FIRST;
		answer->is_owed = true;
		if (age > responder->end - responder->owed)
			responder->owed = responder->end - age;
		schedule(endpoint);
		return;
	}
}

static const void *view_memory(struct endpoint *endpoint, const struct answer *answer,
			       uint32_t length)
{
	struct device *device = device_of(endpoint);
	struct access access = { .key = answer->rkey,
				 .domain = answer->domain,
				 .qp = endpoint->qp.number,
				 .right = IBV_ACCESS_REMOTE_READ,
				 .address = answer->value,
				 .length = length };

	if (!length)
		return endpoint->transport->scratch;

	const struct key_entry *entry = key_check(device, access);

	return entry ? memory_view(device, entry, access.address, length,
				   endpoint->transport->scratch)
		     : NULL;
}

/* The memory went away after the READ was accepted. */
static COLD void abandon_read(struct endpoint *endpoint, struct answer *answer)
{
	struct responder *responder = &endpoint->responder;

	answer->is_owed = false;
	/* A stray repeat of a READ that was answered in full is no fault of either side. */
	if (responder->end - responder->owed > responder->end - responder->fresh)
		return;
	responder->fresh = responder->end = responder->owed;
	endpoint->qp.record->expected_psn = answer->psn;
	responder_fail(endpoint, NAK_REMOTE_ACCESS, true);
}

static bool send_answer(struct endpoint *endpoint, struct answer *answer)
{
	struct burst burst;
	uint32_t length = min_u64(answer->left, BURST_MAX_BYTES);
	uint32_t packets = packet_count(length, endpoint->qp.mtu_shift);
	const void *payload = view_memory(endpoint, answer, length);

	if (unlikely(!payload)) {
		abandon_read(endpoint, answer);
		return true;
	}
	burst_begin(&burst, endpoint, answer->operation, answer->psn);
	burst.flags = answer->flags | endpoint->responder.hints |
		      (length == answer->left ? BURST_LAST : 0);
	burst.length = length;
	burst.msn = answer->msn & PSN_MASK;
	burst.syndrome = ACK_UNLIMITED;
	if (answer->operation == BURST_ATOMIC_ACK)
		burst.original = answer->value;
	if (!endpoint_transmit(endpoint, &endpoint->qp.route, &burst, payload, packets))
		return false;
	counters_of(endpoint)->sent_bytes += length;
	answer->flags = 0;
	answer->psn = (answer->psn + packets) & PSN_MASK;
	answer->value += length;
	answer->left -= length;
	answer->is_owed = answer->left;
	return true;
}

static bool send_ack(struct endpoint *endpoint)
{
	struct responder *responder = &endpoint->responder;
	bool is_nak = responder->syndrome != ACK_UNLIMITED;
	struct burst burst;

	burst_begin(&burst, endpoint, BURST_ACK,
		    endpoint->qp.record->expected_psn - !is_nak - responder->ack_lag);
	burst.flags = BURST_FIRST | BURST_LAST | responder->hints | responder->ack_flags;
	burst.msn = responder->msn & PSN_MASK;
	burst.syndrome = responder->syndrome;
	if (!endpoint_transmit(endpoint, &endpoint->qp.route, &burst, NULL, 1))
		return false;
	responder->owes_ack = false;
	counters_of(endpoint)->naks_sent += is_nak;
	if (unlikely(responder->is_failing) && !endpoint_is_flow(endpoint))
		endpoint_fail(endpoint);
	return true;
}

enum step answers_step(struct endpoint *endpoint)
{
	struct responder *responder = &endpoint->responder;

	if (responder->owed != responder->end) {
		struct answer *answer = answer_at(responder, responder->owed);

		if (answer->is_owed && !send_answer(endpoint, answer))
			return STEP_BLOCKED;
		while (responder->owed != responder->end &&
		       !answer_at(responder, responder->owed)->is_owed)
			responder->fresh += responder->fresh == responder->owed++;
		if (responder->owed != responder->end)
			return STEP_MORE;
	}
	if (responder->owes_ack && !send_ack(endpoint))
		return STEP_BLOCKED;
	endpoint->qp.record->owes = false;
	return STEP_IDLE;
}
