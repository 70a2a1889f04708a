/* The connection manager's family: joins clients' endpoints to the ports, the machine and QP 1. */
#include <errno.h>
#include <stdlib.h>

#include "service/cm_endpoint.h"
#include "service/mad.h"
#include "util/random.h"

/*
 * The kernel ignores requests beyond a listener's backlog, and their senders try again seconds
 * later. Queueing them gives the same events sooner; this only bounds what a flood can cost.
 */
#define MAX_UNANSWERED 65536

/*
 * Programs such as perftest let the client resolve while the server starts to listen, and count on
 * a fabric being slower than we are. So a request from this host waits a little for its listener.
 */
#define LISTENER_GRACE (50 * MILLISECOND)

struct early_request {
	struct list link;
	uint64_t deadline;
	struct cm_peer sender;
	struct cm_message message;
};

/* One client's endpoints. */
struct holdings {
	struct list endpoints;
	size_t unanswered;
};

static const struct cm_ops ops;
static struct cm_machine machine = { .ops = &ops };
struct table cm_endpoints;
static struct list early_requests = LIST_EMPTY_AT(early_requests);

static void ring(struct alarm *alarm)
{
	cm_expire(&machine, clock_now());
	alarm_set(alarm, timers_next(&machine.timers));
}

/* Follows every call of the machine. */
static void schedule(void)
{
	static struct alarm alarm = { .ring = ring };

	alarm_set(&alarm, timers_next(&machine.timers));
}

static bool is_unused(uint32_t number)
{
	return number && !table_find(&cm_endpoints, number) && !cm_find(&machine, number);
}

/* A random start keeps clear of an earlier service's numbers, which peers may remember. */
static uint32_t next_number(void)
{
	static uint32_t number;

	if (!number)
		random_fill(&number, sizeof(number));
	while (!is_unused(++number))
		continue;
	return number;
}

static uint32_t number_of(const struct endpoint *endpoint)
{
	return (uint32_t)endpoint->node.key;
}

static struct holdings *holdings_of(const struct client *client)
{
	return client->data[FAMILY_CM];
}

static struct endpoint *endpoint_create(struct client *client, uint32_t number)
{
	if (!holdings_of(client)) {
		client->data[FAMILY_CM] = calloc(1, sizeof(struct holdings));
		if (!holdings_of(client))
			return NULL;
		list_init(&holdings_of(client)->endpoints);
	}

	struct endpoint *endpoint = calloc(1, sizeof(*endpoint));

	if (!endpoint)
		return NULL;
	endpoint->client = client;
	table_insert(&cm_endpoints, &endpoint->node, number);
	list_append(&holdings_of(client)->endpoints, &endpoint->link);
	return endpoint;
}

static void mark_answered(struct endpoint *endpoint)
{
	holdings_of(endpoint->client)->unanswered -= endpoint->listener != 0;
	endpoint->listener = 0;
}

static void endpoint_destroy(struct endpoint *endpoint)
{
	mark_answered(endpoint);
	if (endpoint->connection)
		cm_release(&machine, endpoint->connection, clock_now());
	if (endpoint->port.binding.port)
		ports_unbind(&endpoint->port);
	table_remove(&cm_endpoints, &endpoint->node);
	list_remove(&endpoint->link);
	free(endpoint);
	schedule();
}

/* Whoever is in the way may have let go of the port, or left, without our having read so yet. */
static void hear_rivals(const struct endpoint *endpoint, const struct cm_binding *wanted)
{
	struct bound_port *rival;
	uint32_t heard = 0;

	while ((rival = ports_find_rival(&endpoint->port, wanted)) &&
	       rival->binding.endpoint != heard) {
		heard = rival->binding.endpoint;
		client_catch_up(container_of(rival, struct endpoint, port)->client);
	}
}

static int endpoint_bind(struct endpoint *endpoint, const struct cm_binding *binding)
{
	hear_rivals(endpoint, binding);
	endpoint->port.binding = *binding;
	endpoint->port.binding.endpoint = number_of(endpoint);
	endpoint->port.device = (uint8_t)endpoint->client->greeting.device;

	int error = ports_bind(&endpoint->port);

	if (error) {
		endpoint->port.binding.port = 0;
		endpoint->port.binding.is_listening = false;
	}
	return error;
}

/* The body of each request that uses this starts with the endpoint's number. */
static struct endpoint *find_endpoint(struct request *request)
{
	uint32_t number = *(const uint32_t *)request->body;
	struct table_node *node = table_find(&cm_endpoints, number);
	struct endpoint *endpoint = node ? container_of(node, struct endpoint, node) : NULL;

	if (endpoint && endpoint->client == request->client)
		return endpoint;
	request_refuse(request, ENOENT, "this process has no endpoint %#x", number);
	return NULL;
}

static void send_message(UNUSED struct cm_machine *unused, const struct cm_peer *peer,
			 const struct cm_message *message)
{
	uint8_t mad[CM_MAD_BYTES];

	cm_encode(mad, message);
	mad_send(peer, mad);
}

static enum cm_verdict admit(UNUSED struct cm_machine *unused, struct cm_connection *connection,
			     const struct cm_message *request)
{
	bool has_any;
	struct bound_port *port = ports_find_listener(request, &connection->peer, &has_any);

	if (!port && has_any)
		return CM_DECLINED;
	if (!port)
		return recovery_awaits_listeners() ? CM_BUSY : CM_NO_LISTENER;

	struct client *client = container_of(port, struct endpoint, port)->client;
	struct endpoint *endpoint = holdings_of(client)->unanswered < MAX_UNANSWERED
					    ? endpoint_create(client, next_number())
					    : NULL;

	if (!endpoint)
		return CM_BUSY;
	holdings_of(client)->unanswered++;
	endpoint->listener = port->binding.endpoint;
	endpoint->connection = connection;
	connection->owner = endpoint;
	connection->local_id = number_of(endpoint);
	return CM_ADMITTED;
}

const struct endpoint *cm_find_peer(const struct cm_connection *connection)
{
	const struct cm_connection *theirs =
		connection->peer.is_local ? cm_find(&machine, connection->remote_id) : NULL;

	return theirs ? theirs->owner : NULL;
}

static void report(UNUSED struct cm_machine *unused, struct cm_connection *connection,
		   enum cm_cause cause, const struct cm_message *message)
{
	struct endpoint *endpoint = connection->owner;
	const struct endpoint *other = cm_find_peer(connection);
	bool is_new = connection->state == CM_REQ_RECEIVED || connection->state == CM_SIDR_RECEIVED;
	struct cm_notice notice = { .endpoint = number_of(endpoint),
				    .listener = is_new ? endpoint->listener : 0,
				    .peer = connection->peer,
				    .cause = cause,
				    .state = connection->state,
				    .peer_token = other ? other->client->greeting.token : 0 };

	if (message->kind)
		cm_encode(notice.mad, message);
	client_notify(endpoint->client, CM_EVENT, &notice, sizeof(notice), -1);
}

static const struct cm_ops ops = { send_message, admit, report };

static bool lacks_listener(const struct cm_peer *sender, const struct cm_message *request)
{
	bool has_any;

	return !ports_find_listener(request, sender, &has_any) && !has_any;
}

/* Delivers those that now have a listener, or have waited long enough, unless they were withdrawn.
 */
static void review_early_requests(struct alarm *alarm)
{
	uint64_t now = clock_now(), next = NEVER;

	list_for_each_safe(struct early_request, early, &early_requests, link) {
		const struct cm_connection *asker = cm_find(&machine, early->message.local_id);
		bool is_wanted =
			asker && (asker->state == CM_REQ_SENT || asker->state == CM_SIDR_SENT);
		bool is_unheard = lacks_listener(&early->sender, &early->message);

		if (is_unheard && now < early->deadline) {
			next = min_u64(next, early->deadline);
			continue;
		}
		/* recovered() reviews these. */
		if (is_unheard && is_wanted && recovery_awaits_listeners())
			continue;
		if (is_wanted)
			cm_receive(&machine, &early->sender, &early->message, now);
		list_remove(&early->link);
		free(early);
	}
	alarm_set(alarm, next == NEVER ? NEVER : max_u64(next, now + MILLISECOND));
	schedule();
}

static struct alarm early_alarm = { .ring = review_early_requests };

static bool hold_if_early(const struct cm_peer *sender, const struct cm_message *message)
{
	if (!sender->is_local || (message->kind != CM_REQ && message->kind != CM_SIDR_REQ) ||
	    !lacks_listener(sender, message))
		return false;

	struct early_request *early = malloc(sizeof(*early));

	if (!early)
		return false;
	*early = (struct early_request){ .sender = *sender, .message = *message };
	early->deadline = clock_now() + min_u64(LISTENER_GRACE, cm_duration(sender->timeout));
	if (!timer_is_running(&early_alarm.timer))
		alarm_set(&early_alarm, early->deadline);
	list_append(&early_requests, &early->link);
	return true;
}

void cm_service_receive(const struct cm_peer *sender, const uint8_t mad[CM_MAD_BYTES])
{
	struct cm_message message;

	if (cm_decode(&message, mad) && !hold_if_early(sender, &message))
		cm_receive(&machine, sender, &message, clock_now());
	schedule();
}

static void refuse_port(struct request *request, int error, const struct cm_binding *binding)
{
	if (binding->port)
		request_refuse(
			request, error,
			"port %u of port space %#x is taken on this host; choose another, or "
			"0 for any free one",
			binding->port, binding->space);
	else
		request_refuse(
			request, error,
			"every port of port space %#x is taken; destroy ids that are finished",
			binding->space);
}

static int bind_new(struct client *client, const struct cm_binding *wanted,
		    struct cm_binding *granted)
{
	struct endpoint *endpoint = endpoint_create(client, next_number());
	int error = endpoint ? endpoint_bind(endpoint, wanted) : ENOMEM;

	if (!error)
		*granted = endpoint->port.binding;
	else if (endpoint)
		endpoint_destroy(endpoint);
	return error;
}

static void handle_bind(struct request *request)
{
	const struct cm_bind *bind = request->body;
	struct cm_binding granted[CM_MAX_BINDINGS];
	size_t count = 0;
	int error;

	do
		error = bind_new(request->client, &bind->binding, &granted[count]);
	while (!error && ++count < min_u64(bind->count, CM_MAX_BINDINGS));
	if (count)
		request_reply(request, granted, count * sizeof(*granted), -1);
	else if (error == ENOMEM)
		request_refuse(request, error, "the service is out of memory");
	else
		refuse_port(request, error, &bind->binding);
}

static void handle_listen(struct request *request)
{
	const struct cm_listen *listen = request->body;
	struct endpoint *endpoint = find_endpoint(request);

	if (!endpoint)
		return;
	if (!endpoint->port.binding.port) {
		request_refuse(
			request, EADDRINUSE,
			"the id's port was given away while this program was stopped and the "
			"service restarted; bind a new id");
		return;
	}

	struct cm_binding wanted = ports_as_listener(&endpoint->port, listen->family_only);

	hear_rivals(endpoint, &wanted);

	int error = ports_listen(&endpoint->port, listen->family_only);

	if (error)
		refuse_port(request, error, &endpoint->port.binding);
	else
		review_early_requests(&early_alarm);
}

static void handle_locate(struct request *request)
{
	uint16_t lid = ports_locate(request->body);

	request_reply(request, &lid, sizeof(lid), -1);
}

/* A command may cross a notice that makes it pointless. The machine then ignores it. */
static void handle_send(struct request *request)
{
	const struct cm_command *command = request->body;
	struct endpoint *endpoint = find_endpoint(request);
	struct cm_message message;

	if (!endpoint || !cm_decode(&message, command->mad))
		return;
	mark_answered(endpoint);
	if (!endpoint->connection)
		endpoint->connection =
			cm_create(&machine, command->endpoint, endpoint, &command->peer);
	if (endpoint->connection)
		cm_send(&machine, endpoint->connection, &message, clock_now());
	schedule();
}

static void handle_establish(struct request *request)
{
	struct endpoint *endpoint = find_endpoint(request);

	if (endpoint && endpoint->connection)
		cm_establish(&machine, endpoint->connection, clock_now());
	schedule();
}

static void handle_destroy(struct request *request)
{
	struct endpoint *endpoint = find_endpoint(request);

	if (endpoint)
		endpoint_destroy(endpoint);
}

static void handle_restate(struct request *request)
{
	const struct cm_statement *statement = request->body;
	uint32_t number = statement->binding.endpoint;
	struct endpoint *endpoint =
		is_unused(number) ? endpoint_create(request->client, number) : NULL;
	bool is_passive = !statement->binding.port;
	struct cm_message first, reply;

	if (!endpoint)
		return;
	/* A client that comes back late may have lost its port, but it keeps its connection. */
	if (!is_passive && endpoint_bind(endpoint, &statement->binding) &&
	    statement->binding.is_listening)
		client_notify(
			request->client, CM_EVENT,
			&(struct cm_notice){ .endpoint = number, .cause = CM_CAUSE_PORT_LOST },
			sizeof(struct cm_notice), -1);
	if (statement->state == CM_IDLE || statement->state >= CM_STATE_COUNT ||
	    !cm_decode(&first, statement->request))
		return;
	endpoint->connection = cm_create(&machine, number, endpoint, &statement->peer);
	if (!endpoint->connection)
		return;
	endpoint->peer_token = statement->peer_token;
	endpoint->connection->was_disconnected = statement->was_disconnected;
	cm_restore(&machine, endpoint->connection, statement->state, is_passive, &first,
		   cm_decode(&reply, statement->reply) ? &reply : NULL, clock_now());
	schedule();
}

static void client_gone(struct client *client)
{
	struct holdings *holdings = holdings_of(client);

	if (!holdings)
		return;
	list_for_each_safe(struct endpoint, endpoint, &holdings->endpoints, link)
		endpoint_destroy(endpoint);
	free(holdings);
}

/* Nobody spoke for a program that died, or let go, while there was no service. */
static void recovered(void)
{
	table_for_each(node, &cm_endpoints) {
		const struct endpoint *endpoint = container_of(node, struct endpoint, node);
		struct cm_connection *ours = endpoint->connection;

		if (!ours || !ours->peer.is_local || !ours->remote_id ||
		    recovery_awaits(endpoint->peer_token))
			continue;

		const struct cm_connection *theirs = cm_find(&machine, ours->remote_id);

		if (!theirs || theirs->state == CM_TIMEWAIT || theirs->state == CM_CLOSED)
			cm_lose_peer(&machine, ours, clock_now());
	}
	review_early_requests(&early_alarm);
}

const struct family cm_family = {
	.handlers =
		(const struct handler[]){
			{ CM_BIND, sizeof(struct cm_bind), handle_bind },
			{ CM_LISTEN, sizeof(struct cm_listen), handle_listen },
			{ CM_LOCATE, sizeof(struct cm_binding), handle_locate },
			{ CM_LIST, sizeof(struct cm_list), cm_handle_list },
			{ CM_SEND, sizeof(struct cm_command), handle_send },
			{ CM_ESTABLISH, sizeof(uint32_t), handle_establish },
			{ CM_DESTROY, sizeof(uint32_t), handle_destroy },
			{ CM_RESTATE, sizeof(struct cm_statement), handle_restate },
			{ 0 },
		},
	.client_gone = client_gone,
	.recovered = recovered,
	.describe = cm_describe,
};
