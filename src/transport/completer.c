/* The requester's other half: it takes ACKs, NAKs and responses, and completes requests. */
#include "transport/internal.h"

/* Everything before `psn` is known to have arrived, which is more than was known. */
static void move_on(struct endpoint *endpoint, uint64_t psn)
{
	struct requester *requester = &endpoint->requester;

	if (endpoint->path->max_window)
		window_on_progress(endpoint->path, psn - requester->acked);
	requester->acked = psn;
	/* A late response may overtake a retry. */
	if (unlikely(requester->next_psn < psn)) {
		requester->next_psn = psn;
		requester->next = endpoint->qp.sends.head;
	}
	requester->has_progressed = true;
	requester->went_back = requester->is_probing = requester->is_suspicious = false;
	requester->retries = requester->rnr_retries = 0;
	if (unlikely(requester->rnr_waiting))
		recovery_on_resume(endpoint);
	window_update(endpoint);
	requester_check_drained(endpoint);
	requester_schedule(endpoint);
}

/* Completes the oldest request, and the local ones behind it, which have run already. */
static inline void succeed(struct endpoint *endpoint)
{
	struct requester *requester = &endpoint->requester;
	const struct qp *qp = &endpoint->qp;

	complete_send(endpoint, IBV_WC_SUCCESS);
	while (unlikely(requester->has_run_ahead) && qp->sends.head != requester->fresh &&
	       opcodes[request_at(qp, qp->sends.head)->opcode].traits & OPCODE_LOCAL) {
		requester->next += requester->next == qp->sends.head;
		complete_send(endpoint, IBV_WC_SUCCESS);
	}
}

/* Acknowledges the PSNs before `psn`. Returns false if it stopped at a response that is missing. */
static bool acknowledge(struct endpoint *endpoint, uint64_t psn)
{
	struct qp *qp = &endpoint->qp;
	uint64_t acked = endpoint->requester.acked;

	while (acked < psn) {
		const struct request *request = request_at(qp, qp->sends.head);
		uint64_t end = request_end_psn(qp, request);

		if (opcodes[request->opcode].traits & OPCODE_READS)
			break;
		acked = min_u64(end, psn);
		if (acked == end)
			succeed(endpoint);
	}
	if (acked != endpoint->requester.acked)
		move_on(endpoint, acked);
	return acked >= psn;
}

static COLD void take_fatal_nak(struct endpoint *endpoint, uint8_t syndrome)
{
	static const struct {
		enum ibv_wc_status status;
		const char *reason;
	} naks[] = {
		[NAK_INVALID_REQUEST &
		 SYNDROME_VALUE] = { IBV_WC_REM_INV_REQ_ERR,
				     "was refused as invalid: check the peer's qp_access_flags, "
				     "path MTU and receive size" },
		[NAK_REMOTE_ACCESS &
			SYNDROME_VALUE] = { IBV_WC_REM_ACCESS_ERR,
					    "was denied access: check the rkey, the range, and the "
					    "access flags of the peer's region" },
		[NAK_REMOTE_OPERATION & SYNDROME_VALUE] = { IBV_WC_REM_OP_ERR,
							    "failed at the peer: check the lkey "
							    "and range of its receive" },
	};
	unsigned code = syndrome & SYNDROME_VALUE;

	if (code >= ARRAY_SIZE(naks)) {
		device_record_reason(device_of(endpoint), "got the unknown NAK %#x", syndrome);
		requester_fail(endpoint, IBV_WC_BAD_RESP_ERR);
		return;
	}
	device_record_reason(device_of(endpoint), "%s", naks[code].reason);
	recovery_diagnose(endpoint);
	requester_fail(endpoint, naks[code].status);
}

/* An ACK names the last PSN that arrived, and a NAK the first that was not accepted. */
static void take_syndrome(struct endpoint *endpoint, uint8_t syndrome, uint64_t psn)
{
	unsigned kind = syndrome & SYNDROME_KIND;

	if (!acknowledge(endpoint, psn + (kind == SYNDROME_ACK)) || syndrome == NAK_SEQUENCE)
		recovery_on_gap(endpoint);
	else if (kind == SYNDROME_RNR)
		recovery_on_rnr(endpoint, syndrome & SYNDROME_VALUE);
	else if (kind == SYNDROME_NAK)
		take_fatal_nak(endpoint, syndrome);
}

static void take_ack(struct endpoint *endpoint, const struct burst *burst, int64_t ahead)
{
	struct requester *requester = &endpoint->requester;

	if (ahead >= 0)
		take_syndrome(endpoint, burst->syndrome, requester->acked + ahead);
	if (unlikely(burst->flags & BURST_RESUME) && requester->rnr_waiting)
		recovery_on_resume(endpoint);
}

static bool response_is_valid(struct endpoint *endpoint, const struct request *request,
			      const struct burst *burst, uint32_t offset, uint32_t length)
{
	unsigned expected =
		request->opcode == IBV_WR_RDMA_READ ? BURST_READ_RESPONSE : BURST_ATOMIC_ACK;
	uint32_t left = request->length - offset;
	uint32_t mtu = 1u << endpoint->qp.mtu_shift;

	if (unlikely(!(opcodes[request->opcode].traits & OPCODE_READS) ||
		     burst->operation != expected))
		return device_fault(device_of(endpoint),
				    "got the response to another kind of request");
	if (unlikely(length > left || (length < left && (!length || length % mtu)) ||
		     packet_count(length, endpoint->qp.mtu_shift) > burst_packet_count(burst)))
		return device_fault(
			device_of(endpoint),
			"got a response of the wrong length: both QPs need the same path_mtu");
	return true;
}

/* `skipped` packets at the start of the burst have been seen before. */
static void take_response(struct endpoint *endpoint, const struct burst *burst, const void *payload,
			  uint32_t skipped)
{
	struct requester *requester = &endpoint->requester;
	struct qp *qp = &endpoint->qp;
	const struct request *request = request_at(qp, qp->sends.head);
	uint32_t offset = (requester->acked - request->psn) << qp->mtu_shift;
	uint32_t length = burst->length - (skipped << burst->mtu_shift);
	uint64_t original = burst->original;

	payload = (const char *)payload + (skipped << burst->mtu_shift);
	if (burst->operation == BURST_ATOMIC_ACK) {
		payload = &original;
		length = sizeof(original);
	}
	if (!response_is_valid(endpoint, request, burst, offset, length)) {
		requester_fail(endpoint, IBV_WC_BAD_RESP_ERR);
		return;
	}

	bool ends = offset + length == request->length;
	uint64_t psn = requester->acked + packet_count(length, qp->mtu_shift);

	if (unlikely(psn > requester->sent))
		return;
	if (unlikely(!buffer_write(device_of(endpoint), request_buffer(qp, request), offset,
				   payload, length, request->length))) {
		requester_fail(endpoint, IBV_WC_LOC_PROT_ERR);
		return;
	}
	/* After going back, only what has been asked for again is counted as in flight. */
	if (offset + length == read_part_end(endpoint->path, request, offset) &&
	    psn <= requester->next_psn && requester->reads)
		requester->reads--;
	if (ends)
		succeed(endpoint);
	move_on(endpoint, psn);
}

/* Linux acknowledges an atomic write with an empty READ response. */
static bool answers_atomic_write(const struct endpoint *endpoint, const struct burst *burst)
{
	return burst->operation == BURST_READ_RESPONSE && !burst->length &&
	       request_at(&endpoint->qp, endpoint->qp.sends.head)->opcode == IBV_WR_ATOMIC_WRITE;
}

FLAT_APART void completer_receive(struct endpoint *endpoint, const struct burst *burst,
				  const void *payload)
{
	struct requester *requester = &endpoint->requester;
	int64_t ahead = psn_distance(burst->psn, requester->acked);

	/* Nothing is in flight, or this answers something that was never sent. */
	if (requester->acked == requester->sent ||
	    ahead >= (int64_t)(requester->sent - requester->acked) ||
	    !service_is_reliable(endpoint->service))
		return;
	if (burst->operation == BURST_ACK)
		take_ack(endpoint, burst, ahead);
	else if (ahead > 0 && !acknowledge(endpoint, requester->acked + ahead))
		recovery_on_gap(endpoint);
	else if (ahead >= 0 && unlikely(answers_atomic_write(endpoint, burst)))
		acknowledge(endpoint, requester->acked + 1);
	else if (ahead + burst_packet_count(burst) > 0)
		take_response(endpoint, burst, payload, ahead < 0 ? -ahead : 0);
}
