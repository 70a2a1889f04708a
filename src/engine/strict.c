/*
 * --strict: reports what works on a card only by luck.
 *
 * A send's buffer is the device's until the program has seen its completion, or a later one's. But
 * a program that has heard from its peer since may well know that the data has gone, so then only a
 * change before the request actually completed is reported.
 */
#include <inttypes.h>
#include <isa-l/crc.h>
#include <stdio.h>

#include "engine/engine.h"

#define UNDEFINED 0xa5a5a5a5u

/* Returns 0 if the buffer cannot be read, with device->reason set. */
static uint64_t fingerprint(struct endpoint *endpoint, const struct request *request)
{
	uint32_t crc = 0;

	for (uint64_t done = 0; done < request->length; done += BURST_MAX_BYTES) {
		uint32_t length = min_u64(request->length - done, BURST_MAX_BYTES);
		const void *data = request_view(&endpoint->qp, request, done, length,
						endpoint->transport->scratch);

		if (!data)
			return 0;
		crc = crc32_gzip_refl(crc, data, length);
	}
	return UINT64_C(1) << 32 | crc;
}

/* Other requests keep something else where these keep their fingerprint. */
static bool lends_buffer(const struct request *request)
{
	return !opcodes[request->opcode].traits && !(request->flags & IBV_SEND_INLINE);
}

static uint64_t messages_heard(const struct endpoint *endpoint)
{
	return endpoint->owner->qp.record->counters.received_messages;
}

static bool is_in_doubt(const struct endpoint *endpoint, const struct request *request)
{
	return lends_buffer(request) && request->fingerprint &&
	       request->heard == messages_heard(endpoint);
}

void strict_see_request(struct endpoint *endpoint, struct request *request)
{
	if (!lends_buffer(request))
		return;
	request->fingerprint = fingerprint(endpoint, request);
	request->heard = messages_heard(endpoint);
}

static void verify(struct endpoint *endpoint, struct request *request)
{
	uint64_t now = fingerprint(endpoint, request);

	if (now == request->fingerprint)
		return;
	request->fingerprint = 0;
	explain("strict: QP %#x: the buffer of a %s of %u bytes (wr_id %#" PRIx64
		") was %s before its completion was polled; a card may read it until then",
		endpoint->qp.number, opcodes[request->opcode].name, request->length, request->wr_id,
		now ? "changed" : "unmapped or deregistered");
}

void strict_see_completion(struct endpoint *endpoint, struct request *request)
{
	if (endpoint->owner->qp.state == IBV_QPS_RTS && lends_buffer(request) &&
	    request->fingerprint)
		verify(endpoint, request);
}

/* SRD completes in any order, and its slots may hold later requests by now. */
static void verify_reaped(const struct completion *completion)
{
	struct endpoint *endpoint = container_of(completion->reaping, struct endpoint, qp.reaping);
	struct qp *qp = &endpoint->qp;

	if (endpoint->flows || completion->wc.status != IBV_WC_SUCCESS)
		return;
	for (uint32_t index = qp->reaping.sends; index != completion->reaps; index++) {
		struct request *request = request_at(qp, index);

		if (is_in_doubt(endpoint, request))
			verify(endpoint, request);
		if (lends_buffer(request))
			request->fingerprint = 0;
	}
}

/* What ibv_poll_cq(3) does not promise. Programs for EFA may rely on a failure's opcode. */
static void scramble(struct device *device, struct completion *completion)
{
	struct ibv_wc *wc = &completion->wc;
	const struct endpoint *endpoint =
		transport_find(&container_of(device, struct engine, device)->transport, wc->qp_num);
	bool failed = wc->status != IBV_WC_SUCCESS;
	bool has_sender = !failed && !completion->is_send && endpoint &&
			  service_is_datagram(endpoint->service);
	bool has_length = !completion->is_send || wc->opcode == IBV_WC_RDMA_READ ||
			  wc->opcode == IBV_WC_COMP_SWAP || wc->opcode == IBV_WC_FETCH_ADD;

	if (failed || !has_length)
		wc->byte_len = UNDEFINED;
	if (failed || !(wc->wc_flags & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV)))
		wc->imm_data = UNDEFINED;
	if (!has_sender) {
		wc->src_qp = UNDEFINED;
		wc->slid = (uint16_t)UNDEFINED;
		wc->sl = wc->dlid_path_bits = (uint8_t)UNDEFINED;
	}
	wc->pkey_index = (uint16_t)UNDEFINED;
	if (failed)
		wc->wc_flags = UNDEFINED;
	if (failed && !model_is_efa(&device->model))
		wc->opcode = (uint8_t)UNDEFINED;
}

NOINLINE void strict_see_poll(struct cq *cq, uint32_t wanted)
{
	for (uint32_t i = 0; i < min_u64(wanted, cq_count(cq)); i++) {
		struct completion *completion = &cq->entries[(cq->head + i) & cq->mask];

		if (completion->is_send)
			verify_reaped(completion);
		scramble(cq->object.device, completion);
	}
}

static bool uses_key(const struct ibv_sge *sges, uint32_t count, uint32_t key)
{
	for (uint32_t i = 0; i < count; i++)
		if (sges[i].lkey == key && sges[i].length)
			return true;
	return false;
}

static uint32_t count_sends(struct endpoint *endpoint, uint32_t key)
{
	struct qp *qp = &endpoint->qp;
	uint32_t count = 0;

	for (uint32_t index = qp->reaping.sends; index != qp->sends.tail; index++) {
		struct request *request = request_at(qp, index);
		bool is_unfinished = index - qp->sends.head < qp->sends.tail - qp->sends.head;

		if (!uses_key(request->sges, request->sge_count, key) ||
		    !(is_unfinished || is_in_doubt(endpoint, request)))
			continue;
		count++;
		if (lends_buffer(request))
			request->fingerprint = 0;
	}
	return count;
}

static uint32_t count_receives(const struct receive_queue *queue, uint32_t key)
{
	uint32_t count = 0;

	for (uint32_t index = queue->head; index != queue->tail; index++)
		count += uses_key(receive_at(queue, index)->sges,
				  receive_at(queue, index)->sge_count, key);
	return count;
}

void strict_see_deregistration(const struct region *region)
{
	uint32_t key = region->ibv.lkey;

	list_for_each(struct endpoint, endpoint, &region->object.context->objects[OBJECT_QP],
		      qp.object.link) {
		const struct qp *qp = &endpoint->qp;

		if (qp->state < IBV_QPS_RTR || qp->state == IBV_QPS_ERR)
			continue;

		uint32_t sends = endpoint->flows ? 0 : count_sends(endpoint, key);
		uint32_t receives = qp->receives ? count_receives(qp->receives, key) : 0;

		if (sends || receives)
			explain("strict: the region with lkey %#x is deregistered while QP %#x has "
				"%u "
				"sends and %u receives outstanding in it: poll their completions, "
				"or "
				"destroy the QP, first",
				key, qp->number, sends, receives);
	}
}

void strict_report_leaks(const struct context *context, const char *when)
{
	char list[320] = "";
	size_t used = 0;

	for (int kind = 0; kind < OBJECT_KIND_COUNT && used < sizeof(list); kind++) {
		unsigned count = 0;

		list_for_each(struct object, object, &context->objects[kind], link)
			count += !object->is_librarys;
		if (count)
			used += snprintf(list + used, sizeof(list) - used, "%s%u %s%s",
					 used ? ", " : "", count, object_kind_name(kind),
					 count > 1 ? "s" : "");
	}
	if (used)
		explain("strict: not released %s: %s", when, list);
}
