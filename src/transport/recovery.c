/*
 * What the requester does about silence, loss and a peer that is not ready.
 *
 * The alarm is not moved for each acknowledgement. It runs for a whole period, and then looks
 * whether anything was acknowledged meanwhile, so the first timeout comes after one to two periods.
 * The specification allows up to four.
 */
#include "transport/internal.h"

enum {
	RNR_RETRY_FOR_EVER = 7,
	MAX_PROBES = 20
};

/* Like a card, the device has a shortest timeout: the one that local_ca_ack_delay reports. */
enum {
	SHORTEST_TIMEOUT = 8
};

#define SLOW_PEER_CHECK (10 * MILLISECOND)
#define LONG_RNR_WAIT (2 * SECOND)
#define SHORTEST_REAL_WAIT (50 * MICROSECOND) /* that a timer and a round trip come to */
#define DATAGRAM_PATIENCE (250 * MILLISECOND)

static uint64_t timeout_of(const struct qp *qp)
{
	return qp->attr.timeout ? UINT64_C(4096) << max_u64(qp->attr.timeout, SHORTEST_TIMEOUT)
				: NEVER;
}

/* The codes alternate between 10 and 15 microseconds times a power of two; 0 is the longest. */
static uint64_t rnr_delay(unsigned code)
{
	if (code == 0)
		code = 32;
	return (code % 2 && code > 1 ? 15 : 10) * MICROSECOND << code / 2;
}

static void set_alarm(struct endpoint *endpoint, uint64_t delay)
{
	endpoint->requester.has_progressed = false;
	if (delay != NEVER)
		alarm_set(endpoint->transport, &endpoint->requester.alarm, delay);
}

NOINLINE void recovery_watch(struct endpoint *endpoint)
{
	struct requester *requester = &endpoint->requester;
	uint64_t timeout = timeout_of(&endpoint->qp);
	uint64_t probe = window_probe_delay(endpoint->path);

	if (requester->has_progressed)
		requester->silence = requester->probes = 0;
	if (timeout != NEVER)
		timeout -= min_u64(timeout, requester->silence);
	set_alarm(endpoint, probe ? min_u64(probe << requester->probes, timeout) : timeout);
}

void recovery_go_back(struct endpoint *endpoint)
{
	struct requester *requester = &endpoint->requester;

	requester->next = endpoint->qp.sends.head;
	requester->next_psn = requester->acked;
	requester->reads = 0;
	window_update(endpoint);
	requester_schedule(endpoint);
}

static void retry(struct endpoint *endpoint)
{
	counters_of(endpoint)->retries++;
	recovery_go_back(endpoint);
}

void recovery_diagnose(struct endpoint *endpoint)
{
	struct path *path = endpoint->path;

	if (path->ops->diagnose)
		path->ops->diagnose(path, endpoint->qp.attr.dest_qp_num,
				    device_of(endpoint)->reason, REASON_SIZE);
}

/* Uses up one of the QP's retries, or fails the QP and returns false. */
static bool spend_retry(struct endpoint *endpoint)
{
	const struct qp *qp = &endpoint->qp;

	if (endpoint->requester.retries++ < qp->attr.retry_cnt)
		return true;
	/* Looking for a path that is missing says why it is. */
	if (!endpoint_is_cut_off(endpoint) || endpoint_reconnect(endpoint)) {
		device_record_reason(
			device_of(endpoint),
			"was not acknowledged by QP %#x in %u tries: check "
			"that it is in RTR or RTS, with this QP as its peer and its rq_psn",
			qp->attr.dest_qp_num, qp->attr.retry_cnt + 1);
		recovery_diagnose(endpoint);
	}
	requester_fail(endpoint, IBV_WC_RETRY_EXC_ERR);
	return false;
}

NOINLINE void recovery_on_gap(struct endpoint *endpoint)
{
	struct requester *requester = &endpoint->requester;

	/* Everything that was in flight behind the loss reports the same gap. */
	if (requester->went_back || requester->rnr_waiting || !spend_retry(endpoint))
		return;
	requester->went_back = true;
	requester->is_probing = false;
	window_on_gap(endpoint->path);
	retry(endpoint);
}

void recovery_blame_rnr(struct endpoint *endpoint)
{
	device_record_reason(device_of(endpoint),
			     "failed after %u RNR retries: the peer has posted no receive; post "
			     "one first, or set rnr_retry to 7",
			     endpoint->qp.attr.rnr_retry);
}

/* With rnr_retry 7 nothing ever fails, and the program just hangs. */
static void explain_long_wait(struct endpoint *endpoint, uint64_t delay)
{
	struct requester *requester = &endpoint->requester;
	uint64_t before = requester->rnr_psn == requester->acked ? requester->rnr_waited : 0;

	requester->rnr_psn = requester->acked;
	requester->rnr_waited = before + max_u64(delay, SHORTEST_REAL_WAIT);
	if (before >= LONG_RNR_WAIT || requester->rnr_waited < LONG_RNR_WAIT)
		return;
	device_record_reason(device_of(endpoint),
			     "has waited for seconds, and goes on waiting: the peer has posted no "
			     "receive to QP %#x",
			     endpoint->qp.attr.dest_qp_num);
	requester_explain(&endpoint->qp, request_at(&endpoint->qp, endpoint->qp.sends.head));
}

NOINLINE void recovery_on_rnr(struct endpoint *endpoint, unsigned timer_code)
{
	struct requester *requester = &endpoint->requester;
	uint8_t limit = endpoint->qp.attr.rnr_retry;

	if (requester->rnr_waiting)
		return;
	if (limit != RNR_RETRY_FOR_EVER && requester->rnr_retries >= limit) {
		recovery_blame_rnr(endpoint);
		if (endpoint_is_flow(endpoint))
			srd_withdraw(endpoint);
		else
			requester_fail(endpoint, IBV_WC_RNR_RETRY_EXC_ERR);
		return;
	}
	counters_of(endpoint)->rnr_waits++;
	explain_long_wait(endpoint, rnr_delay(timer_code));
	/* The peer is there, so what it ignored earlier no longer counts. */
	requester->retries = requester->probes = 0;
	requester->silence = 0;
	requester->went_back = requester->is_probing = requester->is_suspicious = false;
	requester->rnr_waiting = true;
	recovery_go_back(endpoint);
	set_alarm(endpoint, rnr_delay(timer_code));
}

/* Only a wait that runs its full time uses up an RNR retry. */
NOINLINE void recovery_on_resume(struct endpoint *endpoint)
{
	endpoint->requester.rnr_waiting = false;
	alarm_cancel(endpoint->transport, &endpoint->requester.alarm);
	requester_schedule(endpoint);
}

bool recovery_gives_up_datagram(struct endpoint *endpoint)
{
	if (endpoint->path->gave_up)
		return true;
	if (!alarm_is_set(&endpoint->requester.alarm))
		set_alarm(endpoint, DATAGRAM_PATIENCE);
	return false;
}

/*
 * Slow is not dead. A peer that has just caught up may have answered since arrivals were last
 * drained, so it must be found idle twice in a row.
 */
static bool excuse_slow_peer(struct endpoint *endpoint)
{
	struct requester *requester = &endpoint->requester;
	struct path *path = endpoint->path;

	if (!path->ops->is_slow)
		return false;

	bool is_slow = requester->next_psn == requester->acked ||
		       path->ops->is_slow(path, endpoint->qp.attr.dest_qp_num, requester->ticket);

	if (!is_slow && requester->is_suspicious) {
		requester->is_suspicious = false;
		return false;
	}
	requester->is_suspicious = !is_slow;
	set_alarm(endpoint, is_slow ? max_u64(timeout_of(&endpoint->qp), SLOW_PEER_CHECK) : 0);
	return true;
}

static void on_silence(struct endpoint *endpoint)
{
	struct requester *requester = &endpoint->requester;

	/* A retry that is still waiting for its turn has not been tried. */
	if (requester->next_psn == requester->acked && !endpoint->path->ops->is_slow) {
		recovery_watch(endpoint);
		return;
	}
	requester->silence += requester->alarm.delay;
	if (excuse_slow_peer(endpoint))
		return;
	if (requester->silence >= timeout_of(&endpoint->qp)) {
		requester->silence = 0;
		if (!spend_retry(endpoint))
			return;
	}
	if (endpoint_is_cut_off(endpoint))
		endpoint_reconnect(endpoint);
	requester->probes = min_u64(requester->probes + 1, MAX_PROBES);
	requester->is_probing = endpoint->path->max_window;
	retry(endpoint);
	recovery_watch(endpoint);
}

void recovery_alarm(struct alarm *alarm)
{
	struct endpoint *endpoint = container_of(alarm, struct endpoint, requester.alarm);
	struct requester *requester = &endpoint->requester;

	if (endpoint->service == SERVICE_UD) {
		endpoint->path->gave_up = true;
		requester_schedule(endpoint);
	} else if (requester->rnr_waiting) {
		requester->rnr_retries++;
		recovery_on_resume(endpoint);
	} else if (requester->acked == requester->sent) {
		/* Nothing is in flight, and the next burst sets the alarm again. */
	} else if (requester->has_progressed) {
		recovery_watch(endpoint);
	} else {
		on_silence(endpoint);
	}
}
