/* What the transport's files call in each other. */
#pragma once

#include "device/memory.h"
#include "transport/transport.h"
#include "wire/packet.h"

/* The outcome of one turn at sending. */
enum step {
	STEP_IDLE,    /* nothing more to send for now */
	STEP_MORE,    /* more to send */
	STEP_BLOCKED, /* no room on the path, or in its window */
};

static inline struct device *device_of(const struct endpoint *endpoint)
{
	return endpoint->qp.object.device;
}

static inline struct qp_counters *counters_of(const struct endpoint *endpoint)
{
	return &endpoint->owner->qp.record->counters;
}

/* Sets the fields that all of an endpoint's bursts share: in place, since a copy would stall. */
static inline void burst_begin(struct burst *burst, const struct endpoint *endpoint,
			       unsigned operation, uint64_t psn)
{
	*burst = (struct burst){ 0 };
	burst->operation = operation;
	burst->service = endpoint->service;
	burst->mtu_shift = endpoint->qp.mtu_shift;
	burst->pkey = endpoint->qp.pkey;
	burst->dest_qp = endpoint->qp.attr.dest_qp_num;
	burst->psn = psn & PSN_MASK;
	burst->source_qp = endpoint->source_qp;
}

/* Gives a burst of `packets` to the endpoint's path, and returns false if that has no room. */
static inline bool endpoint_transmit(struct endpoint *endpoint, const struct route *route,
				     const struct burst *burst, const void *payload,
				     uint32_t packets)
{
	if (unlikely(!endpoint->path->ops->send(endpoint->path, route, burst, payload)))
		return false;
	counters_of(endpoint)->sent_packets += packets;
	return true;
}

/* Whether a burst with data is cut into packets as this QP would cut it. */
static inline bool burst_fits_mtu(const struct burst *burst, unsigned mtu_shift)
{
	uint32_t mtu = 1u << mtu_shift;

	if (burst_packet_count(burst) > 1 ? burst->mtu_shift != mtu_shift : burst->length > mtu)
		return false;
	return burst->flags & BURST_LAST || (burst->length && burst->length % mtu == 0);
}

static inline bool endpoint_is_flow(const struct endpoint *endpoint)
{
	return endpoint->owner != endpoint;
}

/* endpoint.c */

/* `endpoint` is zeroed but for its QP, and is followed by room for a receive. */
void endpoint_init(struct endpoint *endpoint, struct endpoint *owner, struct transport *transport,
		   uint8_t service);

/* transport.c: turns, paths and alarms. */

static inline void path_mark_busy(struct transport *transport, struct path *path)
{
	if (!list_is_linked(&path->busy))
		list_append(&transport->busy, &path->busy);
}

static inline void endpoint_queue_turn(struct endpoint *endpoint, struct list *queue,
				       struct list *turn)
{
	if (!list_is_linked(turn))
		list_append(queue, turn);
	path_mark_busy(endpoint->transport, endpoint->path);
}

static inline struct list *requester_turns(const struct endpoint *endpoint)
{
	struct path *path = endpoint->path;

	return unlikely(endpoint->service == SERVICE_UD) ? &path->datagrams : &path->waiting;
}

static inline void requester_schedule(struct endpoint *endpoint)
{
	if (endpoint->requester.next != endpoint->qp.sends.tail)
		endpoint_queue_turn(endpoint, requester_turns(endpoint), &endpoint->requester.turn);
}

void endpoint_set_path(struct endpoint *endpoint, struct path *path);
/* Looks the path up. Returns false, with device->reason set, if it leads nowhere. */
bool endpoint_find_path(struct endpoint *endpoint, const struct route *route, uint32_t dest_qp);

static inline bool endpoint_is_cut_off(const struct endpoint *endpoint)
{
	return endpoint->path == &endpoint->transport->nowhere;
}

static inline bool endpoint_reconnect(struct endpoint *endpoint)
{
	return endpoint_find_path(endpoint, &endpoint->qp.route, endpoint->qp.attr.dest_qp_num);
}

void alarm_init(struct alarm *alarm, void (*fire)(struct alarm *alarm));
void alarm_set(struct transport *transport, struct alarm *alarm, uint64_t delay);
void alarm_cancel(struct transport *transport, struct alarm *alarm);

static inline bool alarm_is_set(const struct alarm *alarm)
{
	return timer_is_running(&alarm->timer) || list_is_linked(&alarm->unarmed);
}

/* completions.c: every work request ends here. */

/* Where an endpoint's receives come from and complete: its own, or an XRC SRQ's. */
struct inbox {
	struct receive_queue *queue;
	struct cq *cq;
	struct reaping *reaping;
	uint32_t domain; /* for remote keys */
};

/* Returns false, with device->reason set, if an XRC endpoint has no such SRQ. */
bool inbox_find_xrc(struct endpoint *endpoint, uint32_t srq, struct inbox *inbox);

static inline bool inbox_find(struct endpoint *endpoint, uint32_t srq, struct inbox *inbox)
{
	struct qp *qp = &endpoint->qp;

	if (unlikely(!qp->receives))
		return inbox_find_xrc(endpoint, srq, inbox);
	*inbox = (struct inbox){ qp->receives, qp->receive_cq, &endpoint->owner->qp.reaping,
				 qp->domain };
	return true;
}

/* Completes the request at the queue's head. */
void complete_send(struct endpoint *endpoint, enum ibv_wc_status status);
/* Gives a request its completion, and leaves the endpoint's queue alone. */
void report_send(struct endpoint *endpoint, const struct request *request,
		 enum ibv_wc_status status);
/* The same for any request of an SRD QP. */
void report_shared_send(struct endpoint *owner, const struct request *request,
			enum ibv_wc_status status);
/* Completes responder.receive; `burst` ends its message, and `origin` is a datagram's. */
void complete_receive(struct endpoint *endpoint, const struct inbox *inbox,
		      const struct burst *burst, uint32_t length, const struct route *origin);
COLD void fail_receive(struct endpoint *endpoint, const struct inbox *inbox,
		       enum ibv_wc_status status);
void flush_sends(struct endpoint *endpoint);
void flush_receives(struct endpoint *endpoint);

/* requester.c: turns requests into bursts. */

void requester_start(struct endpoint *endpoint, uint32_t psn);
/* Forgets what is in flight, and goes on from the queue's tail. */
void requester_stop(struct endpoint *endpoint);
/* Sends one long burst, or a run of short ones. */
enum step requester_take_turn(struct endpoint *endpoint);
/* Sends at once if it is nobody else's turn. */
void requester_send(struct endpoint *endpoint);

/* Says that the request fails because of device->reason. */
COLD void requester_explain(const struct qp *qp, const struct request *request);
/* Fails the request at the head because of device->reason, and the QP with it. */
COLD void requester_fail(struct endpoint *endpoint, enum ibv_wc_status status);
/* Raises the event for SQD once every started request has completed. */
void requester_check_drained(struct endpoint *endpoint);

static inline uint64_t request_end_psn(const struct qp *qp, const struct request *request)
{
	return request->psn + packet_count(request->length, qp->mtu_shift);
}

/* Where the part of a READ that holds `offset` ends. Each part is a request of its own. */
static inline uint32_t read_part_end(const struct path *path, const struct request *request,
				     uint32_t offset)
{
	if (!path->read_bytes)
		return request->length;
	return min_u64(request->length, round_up(offset + UINT64_C(1), path->read_bytes));
}

/* completer.c: takes the responses. */

void completer_receive(struct endpoint *endpoint, const struct burst *burst, const void *payload);

/* recovery.c: all policy about silence, loss and waiting. */

void recovery_alarm(struct alarm *alarm);
void recovery_watch(struct endpoint *endpoint);
/* Sends again from the oldest PSN that is not acknowledged. */
void recovery_go_back(struct endpoint *endpoint);
/* Records that the RNR retries have run out. */
void recovery_blame_rnr(struct endpoint *endpoint);
void recovery_on_gap(struct endpoint *endpoint);
void recovery_on_rnr(struct endpoint *endpoint, unsigned timer_code);
void recovery_on_resume(struct endpoint *endpoint);
/* A datagram found no room. Returns whether it is to be dropped. */
bool recovery_gives_up_datagram(struct endpoint *endpoint);
/* Puts what the path knows of the peer's reasons in place of device->reason. */
void recovery_diagnose(struct endpoint *endpoint);

/* window.c: how much may be in flight on a path that can lose packets. */

/* How many of `wanted` packets may go now. A READ's cannot be divided. */
uint32_t window_allow(const struct endpoint *endpoint, uint32_t wanted, bool divisible);
void window_charge(struct endpoint *endpoint, uint32_t packets);
void window_on_progress(struct path *path, uint32_t packets);
void window_on_gap(struct path *path);
/* How much silence calls for a probe, or 0 if none does. */
uint64_t window_probe_delay(const struct path *path);

/* Makes the path count what the endpoint now has in flight. */
static inline void window_update(struct endpoint *endpoint)
{
	const struct requester *requester = &endpoint->requester;

	if (endpoint->path->max_window)
		window_charge(endpoint,
			      requester->is_probing ? 0 : requester->next_psn - requester->acked);
}

/* responder.c: checks and carries out the requests of a connected QP. */

void responder_receive(struct endpoint *endpoint, const struct burst *burst, const void *payload);
/* Counts a burst as dropped, and leaves device->reason for its sender. */
COLD void responder_drop(struct endpoint *endpoint);
/* Owes a fatal NAK because of device->reason. The QP fails once it is sent. */
COLD void responder_fail(struct endpoint *endpoint, uint8_t syndrome, bool raises_event);
/* Forgets the message in progress and all that is owed. */
void responder_stop(struct endpoint *endpoint);

/* answers.c: sends what the responder owes. */

void answers_owe_ack(struct endpoint *endpoint, uint8_t syndrome);
/* For a SEND or WRITE whose last packet lies `lag` PSNs before the latest that was accepted. */
void answers_ack_duplicate(struct endpoint *endpoint, uint32_t lag);
/* Returns false, with device->reason set, if the peer has too many requests outstanding. */
bool answers_have_room(struct endpoint *endpoint);
void answers_add(struct endpoint *endpoint, const struct answer *answer);
void answers_repeat(struct endpoint *endpoint, const struct burst *request);
enum step answers_step(struct endpoint *endpoint);

/* datagram.c: the UD responder. */

void datagram_receive(struct endpoint *endpoint, const struct burst *burst, const void *payload,
		      const struct route *origin);

/* flow.c, srd_requester.c and srd_responder.c: SRD. See flow.h. */

/* Flags of a request in a flow, for which a skip is sent instead. */
enum {
	REQUEST_WITHDRAWN = 1 << 6, /* it fails, unless the peer has accepted it */
	REQUEST_FAILED = 1 << 7,    /* and has had its completion */
};

size_t flows_size(void);
/* `memory` is that many zeroed bytes, which last as long as the QP. */
void flows_init(struct endpoint *owner, void *memory);
/* Ends every flow. Unless it `flushes`, their work gets no completion. */
void flows_close(struct flows *flows, bool flushes);

void srd_send(struct endpoint *owner);
/* Sends the request that the QP is holding back, if any. */
void srd_release(struct flows *flows);
/* These two take a flow's endpoint, and apply to the request at its head. */
COLD void srd_withdraw(struct endpoint *endpoint);
COLD void srd_fail(struct endpoint *endpoint, enum ibv_wc_status status);
void srd_describe_skip(struct burst *burst, const struct request *request, uint32_t packets);
/* `owner` is the QP with the burst's number, of any type, or NULL. */
void srd_receive(struct transport *transport, struct endpoint *owner, const struct burst *burst,
		 const void *payload, const struct route *origin);

/* starvation.c: what happens when a receive queue runs dry, and when it is filled again. */

void starvation_begin(struct endpoint *endpoint, struct receive_queue *queue);
bool starvation_should_wait(struct sink *sink, const struct burst *burst);
void starvation_alarm(struct alarm *alarm);
