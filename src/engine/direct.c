/*
 * The direct path. A program that spins on its own memory makes no verbs call, and waking its
 * engine's thread on a busy core is slow. So the requester does a lone WRITE itself, after the
 * responder's own checks against the peer's board. Whatever fails here takes the ring, which
 * produces the error.
 */
#include "device/memory.h"
#include "engine/engine.h"

/* So many writes with no pause between them are a stream, for which the ring is faster. */
enum {
	LONGEST_RUN = 4
};
/* Reading the clock delays a write, so unless a run has begun only one in this many is timed. */
enum {
	TIME_EVERY = 4
};

static bool peer_accepts(const struct endpoint *endpoint, const struct qp_record *peer,
			 uint16_t lid)
{
	const struct qp *qp = &endpoint->qp;
	bool is_in_step = qp->type == IBV_QPT_UC ||
			  (peer->dest_qp == qp->number &&
			   peer->expected_psn == (endpoint->requester.fresh_psn & PSN_MASK));

	/* In RTR the first request raises an event, which only the peer can do. */
	return peer->number == qp->attr.dest_qp_num && peer->type == qp->type && is_in_step &&
	       (peer->state == IBV_QPS_RTS || peer->state == IBV_QPS_SQD) && peer->can_answer &&
	       peer->access & IBV_ACCESS_REMOTE_WRITE && peer->mtu_shift == qp->mtu_shift &&
	       pkeys_match(peer->pkey, qp->pkey) && lid == qp->route.dlid &&
	       peer->route.dlid == qp->route.slid;
}

static bool check_and_write(struct endpoint *endpoint, struct outlet *outlet,
			    const struct qp_record *peer, const struct request *request,
			    const void *data)
{
	struct key_entry entry;
	struct access access = { .key = request->rkey,
				 .domain = peer->domain,
				 .qp = endpoint->qp.attr.dest_qp_num,
				 .right = IBV_ACCESS_REMOTE_WRITE,
				 .address = request->address,
				 .length = request->length };

	/* /proc/PID/mem ignores page protections, which on-demand memory must obey. */
	return !outlet->board.head->is_tapped &&
	       peer_accepts(endpoint, peer, outlet->board.head->lid) &&
	       peer_board_copy_key(&outlet->board, request->rkey, &entry) &&
	       key_permits(&entry, &access) && entry.backing == BACKING_PLAIN &&
	       outlet_write_directly(outlet, key_host_address(&entry, request->address), data,
				     request->length);
}

static bool is_part_of_a_stream(struct engine *engine, uint64_t now)
{
	engine->direct_run = now - engine->direct_ended_at < engine->direct_took / 2
				     ? engine->direct_run + 1
				     : 0;
	return engine->direct_run >= LONGEST_RUN;
}

/* Nothing acknowledges a UC request, so only an empty ring shows that it has landed. */
static bool earlier_requests_have_landed(const struct qp *qp, struct outlet *outlet)
{
	return qp->type == IBV_QPT_RC || (qp->type == IBV_QPT_UC && outlet_is_drained(outlet));
}

NOINLINE bool engine_write_directly(struct engine *engine, struct endpoint *endpoint)
{
	struct qp *qp = &endpoint->qp;
	const struct request *request = request_at(qp, qp->sends.head);
	struct outlet *outlet = outlet_of(endpoint->path);

	if (!outlet || !outlet_can_write_directly(outlet) ||
	    !earlier_requests_have_landed(qp, outlet) || qp->state != IBV_QPS_RTS ||
	    !request->length || request->length > BURST_MAX_BYTES)
		return false;

	const struct qp_record *peer = peer_board_find_qp(&outlet->board, qp->attr.dest_qp_num);
	uint64_t start =
		engine->direct_run || ++engine->direct_count % TIME_EVERY == 0 ? clock_now() : 0;
	const void *data = request_view(qp, request, 0, request->length, engine->transport.scratch);

	if (!peer || !data || (start && is_part_of_a_stream(engine, start)))
		return false;
	outlet_begin_direct(outlet);

	bool is_written = check_and_write(endpoint, outlet, peer, request, data);

	outlet_end_direct(outlet);
	if (!is_written)
		return false;
	engine->direct_ended_at = clock_now();
	if (start)
		engine->direct_took = engine->direct_ended_at - start;
	qp->record->counters.sent_packets++;
	qp->record->counters.direct_writes++;
	qp->record->counters.direct_bytes += request->length;
	endpoint_complete_directly(endpoint);
	return true;
}
