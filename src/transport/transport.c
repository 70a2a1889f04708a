/* Whose turn it is on each path, which QP an arrival is for, and the alarms. */
#include <stdlib.h>

#include "transport/internal.h"
#include "util/names.h"

/* Turns on one path in one flush: few enough that arrivals are not kept waiting for long. */
enum {
	TURNS_PER_FLUSH = 16,
	ACKS_PER_TURN = 64
};

void alarm_init(struct alarm *alarm, void (*fire)(struct alarm *alarm))
{
	list_init(&alarm->unarmed);
	alarm->fire = fire;
}

void alarm_cancel(struct transport *transport, struct alarm *alarm)
{
	list_remove(&alarm->unarmed);
	timer_stop(&transport->alarms, &alarm->timer);
}

void alarm_set(struct transport *transport, struct alarm *alarm, uint64_t delay)
{
	alarm_cancel(transport, alarm);
	alarm->delay = delay;
	list_append(&transport->unarmed, &alarm->unarmed);
}

NOINLINE void transport_start_alarms(struct transport *transport, uint64_t now)
{
	while (!list_is_empty(&transport->unarmed)) {
		struct alarm *alarm =
			container_of(list_pop(&transport->unarmed), struct alarm, unarmed);

		timer_start(&transport->alarms, &alarm->timer, now + alarm->delay);
	}
}

void transport_run_alarms(struct transport *transport, uint64_t now)
{
	for (struct timer *timer; (timer = timers_pop(&transport->alarms, now));) {
		struct alarm *alarm = container_of(timer, struct alarm, timer);

		alarm->fire(alarm);
	}
}

/* Puts an endpoint that has had its turn where it belongs: one that was blocked stays first. */
static void requeue(struct list *queue, struct list *turn, enum step step)
{
	if (step != STEP_IDLE && !list_is_linked(turn))
		list_append(step == STEP_BLOCKED ? queue->next : queue, turn);
}

/* Each of these gives one turn, and returns whether another could follow. */
static bool serve_responses(struct path *path)
{
	/* An ACK is too cheap to count as a whole turn, and must be out before the next unlock. */
	for (int acks = 0; acks < ACKS_PER_TURN && !list_is_empty(&path->answering); acks++) {
		struct list *turn = list_pop(&path->answering);
		enum step step = answers_step(container_of(turn, struct endpoint, responder.turn));

		requeue(&path->answering, turn, step);
		if (step != STEP_IDLE)
			return step == STEP_MORE;
	}
	return !list_is_empty(&path->answering);
}

static bool serve_requests(struct path *path, struct list *turns)
{
	if (list_is_empty(turns))
		return false;

	struct list *turn = list_pop(turns);
	struct endpoint *endpoint = container_of(turn, struct endpoint, requester.turn);
	enum step step = requester_take_turn(endpoint);

	if (endpoint->path == path)
		requeue(turns, turn, step);
	else
		requester_schedule(endpoint);
	return !list_is_empty(turns) && (step != STEP_BLOCKED || endpoint->path != path);
}

/* Returns whether the budget ran out. A blocked path is left alone until there is room. */
static bool serve_path(struct path *path)
{
	struct list *turns[] = { &path->waiting, &path->datagrams };
	bool responses = true, requests[] = { true, true };

	for (int turn = 0; turn < TURNS_PER_FLUSH && (responses || requests[0] || requests[1]);
	     turn++) {
		responses = responses && serve_responses(path);
		for (int i = 0, kind = path->datagrams_first; i < 2; i++, kind = !kind) {
			uint32_t ticket = path->ticket;

			requests[kind] = requests[kind] && serve_requests(path, turns[kind]);
			/* Or the same kind would take every scrap of room. */
			if (path->ticket != ticket)
				path->datagrams_first = !kind;
		}
	}
	return responses || requests[0] || requests[1];
}

NOINLINE void transport_serve(struct transport *transport)
{
	struct list *last = transport->busy.previous;

	for (bool more = !list_is_empty(&transport->busy); more;) {
		struct path *path = container_of(list_pop(&transport->busy), struct path, busy);

		more = &path->busy != last;
		if (serve_path(path))
			path_mark_busy(transport, path);
	}
	while (!list_is_empty(&transport->doomed)) {
		struct endpoint *endpoint =
			container_of(list_pop(&transport->doomed), struct endpoint, doomed);

		qp_raise(&endpoint->qp, IBV_EVENT_QP_FATAL);
		endpoint_fail(endpoint);
	}
}

void endpoint_set_path(struct endpoint *endpoint, struct path *path)
{
	struct list *requests = &endpoint->requester.turn, *responses = &endpoint->responder.turn;
	bool requesting = list_is_linked(requests), responding = list_is_linked(responses);

	window_charge(endpoint, 0);
	list_remove(requests);
	list_remove(responses);
	list_remove(&endpoint->user);
	list_append(&path->users, &endpoint->user);
	endpoint->path = path;
	endpoint->requester.ticket = path->ticket;
	endpoint->qp.record->can_answer = path->is_local;
	endpoint->qp.record->is_remote = path->max_window && !path->is_local;
	if (requesting)
		endpoint_queue_turn(endpoint, requester_turns(endpoint), requests);
	if (responding)
		endpoint_queue_turn(endpoint, &path->answering, responses);
}

NOINLINE bool endpoint_find_path(struct endpoint *endpoint, const struct route *route,
				 uint32_t dest_qp)
{
	struct transport *transport = endpoint->transport;
	struct path *found = transport->find_path(transport, route, dest_qp);
	struct path *path = found ? found : &transport->nowhere;

	if (path != endpoint->path)
		endpoint_set_path(endpoint, path);
	return found;
}

static void on_room(struct sink *sink, struct path *path)
{
	path->gave_up = false;
	path_mark_busy(container_of(sink, struct transport, sink), path);
}

static void on_lost(struct sink *sink, struct path *path)
{
	struct transport *transport = container_of(sink, struct transport, sink);

	while (!list_is_empty(&path->users))
		endpoint_set_path(container_of(path->users.next, struct endpoint, user),
				  &transport->nowhere);
	list_remove(&path->busy);
}

/* A connected QP hears only its peer. Unreliable traffic on this host need not name its source. */
static bool is_from_peer(struct endpoint *endpoint, const struct burst *burst,
			 const struct route *origin)
{
	const struct qp *qp = &endpoint->qp;

	if (origin)
		return gid_equal(&origin->sgid, &qp->route.dgid) ||
		       device_fault(device_of(endpoint),
				    "came from %s, but the peer QP is connected to %s",
				    gid_format(&origin->sgid).text,
				    gid_format(&qp->route.dgid).text);
	if (likely(burst->source_qp == qp->attr.dest_qp_num) || endpoint->service == SERVICE_UC)
		return true;
	return device_fault(device_of(endpoint),
			    "was ignored: the peer QP's dest_qp_num is %#x, not %#x",
			    qp->attr.dest_qp_num, burst->source_qp);
}

static bool is_acceptable(struct endpoint *endpoint, const struct burst *burst,
			  const struct route *origin)
{
	const struct qp *qp = &endpoint->qp;
	struct device *device = device_of(endpoint);

	if (unlikely(qp->state < IBV_QPS_RTR || qp->state == IBV_QPS_ERR))
		return device_fault(device, "was ignored: the peer QP is %sin %s",
				    qp->state == IBV_QPS_ERR ? "" : "still ",
				    qp_state_name(qp->state));
	if (unlikely(burst->service != endpoint->service))
		return device_fault(device, "was ignored: the peer QP's type is %s",
				    qp_type_name(qp->type));
	if (unlikely(!pkeys_match(burst->pkey, qp->pkey))) {
		device->port.attr.bad_pkey_cntr++;
		return device_fault(device,
				    "was ignored: its P_Key %#06x does not match the peer's %#06x",
				    burst->pkey, qp->pkey);
	}
	if (qp_is_datagram(qp))
		return origin || device_fault(device, "was ignored: it has no source address");
	return is_from_peer(endpoint, burst, origin);
}

static FLAT bool on_arrival(struct sink *sink, const struct burst *restrict burst,
			    const void *payload, const struct route *origin)
{
	struct transport *transport = container_of(sink, struct transport, sink);
	struct endpoint *endpoint = transport_find(transport, burst->dest_qp);

	if (unlikely(burst->operation >= BURST_OPERATION_COUNT || burst->mtu_shift > 12 ||
		     burst->length > BURST_MAX_BYTES))
		return true;
	if (likely(endpoint))
		counters_of(endpoint)->received_packets += burst_packet_count(burst);
	if (unlikely(burst->service == SERVICE_SRD)) {
		srd_receive(transport, endpoint, burst, payload, origin);
	} else if (unlikely(!endpoint)) {
		return true;
	} else if (unlikely(!is_acceptable(endpoint, burst, origin))) {
		if (!burst_is_response(burst))
			responder_drop(endpoint);
	} else if (burst_is_response(burst)) {
		completer_receive(endpoint, burst, payload);
	} else if (endpoint->service == SERVICE_UD) {
		datagram_receive(endpoint, burst, payload, origin);
	} else {
		responder_receive(endpoint, burst, payload);
	}
	return !transport->goal || cq_count(transport->goal) < transport->goal_count;
}

static bool lose(UNUSED struct path *path, UNUSED const struct route *route,
		 UNUSED const struct burst *burst, UNUSED const void *payload)
{
	return true;
}

void transport_init(struct transport *transport, struct device *device)
{
	static const struct path_ops nowhere = { .send = lose };

	transport->device = device;
	transport->sink = (struct sink){ .arrive = on_arrival,
					 .should_wait = starvation_should_wait,
					 .room = on_room,
					 .lost = on_lost };
	transport->srd_identity = random_draw(&device->random);
	list_init(&transport->holding);
	list_init(&transport->busy);
	list_init(&transport->doomed);
	list_init(&transport->unarmed);
	path_init(&transport->nowhere, &nowhere);
}

void transport_finish(struct transport *transport)
{
	for (size_t block = 0; block < DIRECTORY_SIZE; block++)
		free(transport->directory[block]);
}
