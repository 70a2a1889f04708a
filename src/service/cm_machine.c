#include "service/cm_machine.h"

#include <stdlib.h>

#define IN(state) (1u << (state))
#define HANDSHAKE (IN(CM_REQ_SENT) | IN(CM_REQ_RECEIVED) | IN(CM_REP_SENT) | IN(CM_REP_RECEIVED))
/* The states in which `last` awaits an answer. */
#define AWAITING (IN(CM_REQ_SENT) | IN(CM_REP_SENT) | IN(CM_DREQ_SENT) | IN(CM_SIDR_SENT))

/* An MRA asks for 16 times the usual wait. */
#define MRA_EXTENSION 4
/* Half a second, for a request that names no path. */
#define SIDR_TIMEWAIT 17

struct rule {
	enum cm_kind kind;
	unsigned from;
	enum cm_state to;
};

static const struct rule sending[] = {
	{ CM_REQ, IN(CM_IDLE), CM_REQ_SENT },
	{ CM_REP, IN(CM_REQ_RECEIVED), CM_REP_SENT },
	{ CM_RTU, IN(CM_REP_RECEIVED), CM_ESTABLISHED },
	{ CM_REJ, HANDSHAKE, CM_TIMEWAIT },
	{ CM_DREQ, IN(CM_ESTABLISHED), CM_DREQ_SENT },
	{ CM_DREP, IN(CM_DREQ_RECEIVED), CM_TIMEWAIT },
	{ CM_SIDR_REQ, IN(CM_IDLE), CM_SIDR_SENT },
	{ CM_SIDR_REP, IN(CM_SIDR_RECEIVED), CM_TIMEWAIT },
	{ 0 },
};

/* The owner hears of each of these. Anything else is a duplicate, or late. */
static const struct rule receiving[] = {
	{ CM_REQ, IN(CM_IDLE), CM_REQ_RECEIVED },
	{ CM_REP, IN(CM_REQ_SENT), CM_REP_RECEIVED },
	{ CM_RTU, IN(CM_REP_SENT), CM_ESTABLISHED },
	{ CM_REJ, HANDSHAKE | IN(CM_ESTABLISHED) | IN(CM_DREQ_SENT), CM_TIMEWAIT },
	{ CM_DREQ, IN(CM_REP_SENT) | IN(CM_ESTABLISHED) | IN(CM_DREQ_SENT), CM_DREQ_RECEIVED },
	{ CM_DREP, IN(CM_DREQ_SENT), CM_TIMEWAIT },
	{ CM_SIDR_REQ, IN(CM_IDLE), CM_SIDR_RECEIVED },
	{ CM_SIDR_REP, IN(CM_SIDR_SENT), CM_TIMEWAIT },
	{ 0 },
};

/* What is said for an owner that leaves, as the kernel says it. */
static const struct farewell {
	uint16_t kind, reason;
} farewells[CM_STATE_COUNT] = {
	[CM_REQ_SENT] = { CM_REJ, CM_REJ_TIMEOUT },
	[CM_REQ_RECEIVED] = { CM_REJ, CM_REJ_CONSUMER },
	[CM_REP_SENT] = { CM_REJ, CM_REJ_CONSUMER },
	[CM_REP_RECEIVED] = { CM_REJ, CM_REJ_CONSUMER },
	[CM_ESTABLISHED] = { CM_DREQ, 0 },
	[CM_DREQ_RECEIVED] = { CM_DREP, 0 },
	[CM_SIDR_RECEIVED] = { CM_SIDR_REP, CM_SIDR_REJECTED },
};

static const struct rule *find_rule(const struct rule *rule, unsigned kind, enum cm_state state)
{
	while (rule->from && (rule->kind != kind || !(rule->from & IN(state))))
		rule++;
	return rule->from ? rule : NULL;
}

static bool is_request(const struct cm_message *message)
{
	return message->kind == CM_REQ || message->kind == CM_SIDR_REQ;
}

/* Communication IDs are unique within a host. */
static bool same_host(const struct cm_peer *a, const struct cm_peer *b)
{
	return a->is_local ? b->is_local
			   : !b->is_local && gid_equal(&a->route.dgid, &b->route.dgid);
}

struct cm_connection *cm_find(const struct cm_machine *machine, uint32_t local_id)
{
	struct table_node *node = table_find(&machine->by_local_id, local_id);

	return node ? container_of(node, struct cm_connection, by_local_id) : NULL;
}

/* The sender of a request, or of a REJ that withdraws one, does not know our ID. */
static struct cm_connection *find_addressee(const struct cm_machine *machine,
					    const struct cm_peer *sender,
					    const struct cm_message *message)
{
	if (!is_request(message) && (message->kind != CM_REJ || message->remote_id)) {
		struct cm_connection *found = cm_find(machine, message->remote_id);
		bool ids_agree =
			found && (!found->remote_id || found->remote_id == message->local_id);

		return ids_agree && same_host(&found->peer, sender) ? found : NULL;
	}
	for (struct table_node *node = table_find(&machine->by_remote_id, message->local_id); node;
	     node = table_find_next(node)) {
		struct cm_connection *found =
			container_of(node, struct cm_connection, by_remote_id);

		if (same_host(&found->peer, sender))
			return found;
	}
	return NULL;
}

static void destroy(struct cm_machine *machine, struct cm_connection *connection)
{
	timer_stop(&machine->timers, &connection->timer);
	table_remove(&machine->by_local_id, &connection->by_local_id);
	if (connection->is_passive)
		table_remove(&machine->by_remote_id, &connection->by_remote_id);
	free(connection);
}

static void become_passive(struct cm_machine *machine, struct cm_connection *connection)
{
	connection->is_passive = true;
	table_insert(&machine->by_remote_id, &connection->by_remote_id, connection->remote_id);
}

static void start_timer(struct cm_machine *machine, struct cm_connection *connection, uint64_t now)
{
	timer_start(&machine->timers, &connection->timer, now + cm_duration(connection->wait));
}

static void enter(struct cm_machine *machine, struct cm_connection *connection, enum cm_state state,
		  uint64_t now)
{
	connection->state = state;
	connection->was_disconnected |= state == CM_DREQ_SENT || state == CM_DREQ_RECEIVED;
	connection->wait = state == CM_TIMEWAIT ? connection->timewait : connection->peer.timeout;
	connection->retries_left = connection->max_retries;
	if (IN(state) & (AWAITING | IN(CM_TIMEWAIT)))
		start_timer(machine, connection, now);
	else
		timer_stop(&machine->timers, &connection->timer);
}

static void report(struct cm_machine *machine, struct cm_connection *connection,
		   enum cm_cause cause, const struct cm_message *message)
{
	if (connection->owner)
		machine->ops->report(machine, connection, cause, message);
}

static void learn_from_request(struct cm_connection *connection, const struct cm_message *request)
{
	bool is_sidr = request->kind == CM_SIDR_REQ;

	connection->max_retries = is_sidr ? CM_MAX_RETRIES : request->max_retries;
	connection->timewait = is_sidr ? SIDR_TIMEWAIT : request->ack_timeout;
}

static void learn_from_own(struct cm_connection *connection, const struct cm_message *message)
{
	if (is_request(message)) {
		learn_from_request(connection, message);
		connection->guid = message->guid;
	}
	if (is_request(message) || message->kind == CM_DREQ)
		connection->transaction = (uint64_t)message->kind << 32 | connection->local_id;
}

static void learn_from_peer(struct cm_connection *connection, const struct cm_message *message)
{
	if (is_request(message))
		learn_from_request(connection, message);
	if (is_request(message) || message->kind == CM_DREQ)
		connection->transaction = message->transaction;
	if (is_request(message) || message->kind == CM_REP) {
		connection->remote_id = message->local_id;
		connection->remote_qp = message->qp ? message->qp : message->xrc_qp;
	}
	if (message->kind == CM_REQ)
		connection->peer.timeout = message->local_timeout;
}

static void address(const struct cm_connection *connection, struct cm_message *message)
{
	message->local_id = connection->local_id;
	message->remote_id = connection->remote_id;
	message->transaction = connection->transaction;
	if (message->kind == CM_DREQ)
		message->qp = connection->remote_qp;
	if (message->kind == CM_REJ || message->kind == CM_MRA)
		message->about = connection->state == CM_REQ_RECEIVED   ? CM_ABOUT_REQ
				 : connection->state == CM_REP_RECEIVED ? CM_ABOUT_REP
									: CM_ABOUT_OTHER;
	if (message->kind == CM_REJ && message->reason == CM_REJ_TIMEOUT) {
		message->guid = connection->guid;
		message->detail_length = sizeof(message->guid);
	}
}

static void compose(struct cm_connection *connection, const struct cm_message *message)
{
	learn_from_own(connection, message);
	connection->last = *message;
	address(connection, &connection->last);
}

static void repeat(struct cm_machine *machine, const struct cm_connection *connection)
{
	machine->ops->send(machine, &connection->peer, &connection->last);
}

struct cm_connection *cm_create(struct cm_machine *machine, uint32_t local_id, void *owner,
				const struct cm_peer *peer)
{
	struct cm_connection *connection = malloc(sizeof(*connection));

	if (!connection)
		return NULL;
	*connection = (struct cm_connection){ .owner = owner, .peer = *peer, .local_id = local_id };
	table_insert(&machine->by_local_id, &connection->by_local_id, local_id);
	return connection;
}

bool cm_send(struct cm_machine *machine, struct cm_connection *connection,
	     const struct cm_message *message, uint64_t now)
{
	static const struct cm_message drep = { .kind = CM_DREP };

	if (message->kind == CM_DREQ && connection->state == CM_DREQ_RECEIVED)
		message = &drep;

	const struct rule *rule = find_rule(sending, message->kind, connection->state);

	if (!rule)
		return false;
	compose(connection, message);
	enter(machine, connection, rule->to, now);
	repeat(machine, connection);
	return true;
}

static bool advance(struct cm_machine *machine, struct cm_connection *connection,
		    const struct cm_message *message, uint64_t now)
{
	const struct rule *rule = find_rule(receiving, message->kind, connection->state);
	bool has_asked_to_end = connection->state == CM_DREQ_SENT;

	if (!rule)
		return false;
	learn_from_peer(connection, message);
	enter(machine, connection, rule->to, now);
	/* Two DREQs have crossed, so there is no need to ask the owner. */
	if (has_asked_to_end && message->kind == CM_DREQ)
		cm_send(machine, connection, &(struct cm_message){ .kind = CM_DREP }, now);
	report(machine, connection, CM_CAUSE_MESSAGE, message);
	return true;
}

void cm_establish(struct cm_machine *machine, struct cm_connection *connection, uint64_t now)
{
	advance(machine, connection, &(struct cm_message){ .kind = CM_RTU }, now);
}

void cm_release(struct cm_machine *machine, struct cm_connection *connection, uint64_t now)
{
	const struct farewell *farewell = &farewells[connection->state];
	struct cm_message message = { .kind = farewell->kind, .reason = farewell->reason };

	connection->owner = NULL;
	cm_send(machine, connection, &message, now);
	if (connection->state != CM_DREQ_SENT && connection->state != CM_TIMEWAIT)
		destroy(machine, connection);
}

/* Answers for a connection that does not exist. */
static void answer(struct cm_machine *machine, const struct cm_peer *sender,
		   const struct cm_message *message, enum cm_kind kind, enum cm_reason reason)
{
	struct cm_message reply = { .kind = kind,
				    .transaction = message->transaction,
				    .service_id = message->service_id,
				    .local_id = message->remote_id,
				    .remote_id = message->local_id,
				    .reason = reason };

	machine->ops->send(machine, sender, &reply);
}

static enum cm_verdict admit(struct cm_machine *machine, const struct cm_peer *sender,
			     const struct cm_message *request, uint64_t now)
{
	struct cm_connection *connection = malloc(sizeof(*connection));

	if (!connection)
		return CM_BUSY;
	*connection = (struct cm_connection){ .peer = *sender, .remote_id = request->local_id };

	enum cm_verdict verdict = machine->ops->admit(machine, connection, request);

	if (verdict != CM_ADMITTED) {
		free(connection);
		return verdict;
	}
	table_insert(&machine->by_local_id, &connection->by_local_id, connection->local_id);
	become_passive(machine, connection);
	advance(machine, connection, request, now);
	return verdict;
}

static void turn_away(struct cm_machine *machine, const struct cm_peer *sender,
		      const struct cm_message *request, enum cm_verdict verdict)
{
	bool is_declined = verdict == CM_DECLINED;

	if (verdict == CM_ADMITTED || verdict == CM_BUSY)
		return;
	if (request->kind == CM_REQ)
		answer(machine, sender, request, CM_REJ,
		       is_declined ? CM_REJ_CONSUMER : CM_REJ_INVALID_SERVICE);
	else
		answer(machine, sender, request, CM_SIDR_REP,
		       is_declined ? CM_SIDR_REJECTED : CM_SIDR_UNSUPPORTED);
}

static void receive_from_stranger(struct cm_machine *machine, const struct cm_peer *sender,
				  const struct cm_message *message, uint64_t now)
{
	bool has_valid_mtu = message->mtu >= IBV_MTU_256 && message->mtu <= IBV_MTU_4096;

	if (message->kind == CM_DREQ)
		answer(machine, sender, message, CM_DREP, 0);
	else if (message->kind == CM_REQ && !has_valid_mtu)
		answer(machine, sender, message, CM_REJ, CM_REJ_INVALID_MTU);
	else if (is_request(message))
		turn_away(machine, sender, message, admit(machine, sender, message, now));
}

/* The peer has not heard from us: says again what we said, or that the owner needs more time. */
static void receive_duplicate(struct cm_machine *machine, struct cm_connection *connection,
			      const struct cm_message *message)
{
	static const unsigned answers[CM_SIDR_REP + 1] = {
		[CM_REQ] = IN(CM_REP) | IN(CM_REJ),
		[CM_REP] = IN(CM_RTU) | IN(CM_REJ),
		[CM_SIDR_REQ] = IN(CM_SIDR_REP),
	};
	enum cm_state state = connection->state;
	bool is_over = state == CM_TIMEWAIT || state == CM_CLOSED;

	if ((message->kind == CM_REQ && state == CM_REQ_RECEIVED) ||
	    (message->kind == CM_REP && state == CM_REP_RECEIVED)) {
		struct cm_message mra = { .kind = CM_MRA };

		mra.local_timeout = min_u64(connection->peer.timeout + MRA_EXTENSION, 31);
		address(connection, &mra);
		machine->ops->send(machine, &connection->peer, &mra);
	} else if (message->kind == CM_DREQ && is_over) {
		answer(machine, &connection->peer, message, CM_DREP, 0);
	} else if (message->kind == CM_REQ && is_over && connection->last.kind != CM_REJ) {
		answer(machine, &connection->peer, message, CM_REJ, CM_REJ_STALE);
	} else if (answers[message->kind] & IN(connection->last.kind)) {
		repeat(machine, connection);
	}
}

/* Only the first MRA restarts the wait, or a slow peer could be asked for ever. */
static void extend_wait(struct cm_machine *machine, struct cm_connection *connection,
			const struct cm_message *mra, uint64_t now)
{
	enum cm_state waiting = mra->about == CM_ABOUT_REQ ? CM_REQ_SENT : CM_REP_SENT;

	if (connection->state != waiting || connection->wait >= mra->local_timeout)
		return;
	connection->wait = mra->local_timeout;
	start_timer(machine, connection, now);
}

void cm_receive(struct cm_machine *machine, const struct cm_peer *sender,
		const struct cm_message *message, uint64_t now)
{
	struct cm_connection *connection = find_addressee(machine, sender, message);

	if (!connection)
		receive_from_stranger(machine, sender, message, now);
	else if (message->kind == CM_MRA)
		extend_wait(machine, connection, message, now);
	else if (!advance(machine, connection, message, now))
		receive_duplicate(machine, connection, message);
}

static void expire(struct cm_machine *machine, struct cm_connection *connection, uint64_t now)
{
	if (connection->state == CM_TIMEWAIT) {
		enter(machine, connection, CM_CLOSED, now);
		if (!connection->owner)
			destroy(machine, connection);
		else if (connection->was_disconnected)
			report(machine, connection, CM_CAUSE_TIMEWAIT_EXIT, &connection->last);
	} else if (connection->retries_left) {
		connection->retries_left--;
		start_timer(machine, connection, now);
		repeat(machine, connection);
	} else {
		enter(machine, connection, CM_TIMEWAIT, now);
		report(machine, connection, CM_CAUSE_TIMEOUT, &connection->last);
	}
}

void cm_expire(struct cm_machine *machine, uint64_t now)
{
	struct timer *timer;

	while ((timer = timers_pop(&machine->timers, now)))
		expire(machine, container_of(timer, struct cm_connection, timer), now);
}

void cm_restore(struct cm_machine *machine, struct cm_connection *connection, enum cm_state state,
		bool is_passive, const struct cm_message *request, const struct cm_message *reply,
		uint64_t now)
{
	if (is_passive) {
		learn_from_peer(connection, request);
		become_passive(machine, connection);
		if (reply)
			compose(connection, reply);
	} else {
		compose(connection, request);
		if (reply)
			learn_from_peer(connection, reply);
		if (state == CM_ESTABLISHED)
			compose(connection, &(struct cm_message){ .kind = CM_RTU });
	}
	if (state == CM_DREQ_SENT)
		compose(connection, &(struct cm_message){ .kind = CM_DREQ });
	enter(machine, connection, state, now);
	if (IN(state) & AWAITING && connection->last.kind)
		repeat(machine, connection);
	else if (IN(state) & AWAITING)
		enter(machine, connection, CM_CLOSED, now);
}

void cm_lose_peer(struct cm_machine *machine, struct cm_connection *connection, uint64_t now)
{
	struct cm_message farewell = { .kind = CM_REJ, .reason = CM_REJ_TIMEOUT };

	if (connection->state == CM_ESTABLISHED)
		farewell = (struct cm_message){ .kind = CM_DREQ };
	else if (connection->state == CM_DREQ_SENT)
		farewell = (struct cm_message){ .kind = CM_DREP };
	advance(machine, connection, &farewell, now);
}
