/* anyverbs-lnet serve: answers pings, and is the other end of any number of selftests. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "lnet/command/area.h"
#include "util/list.h"

struct arguments {
	struct lnet_options node;
	bool once;
};

/* One client's test. It lasts until the client disconnects. */
struct session {
	struct list in_server;
	struct lnet_id client;
	struct plan plan;
	struct lnet_buffer *plan_buffer; /* while the plan is on its way */
	struct area *areas;
	uint64_t transfers, damaged;
};

struct server {
	struct lnet_node *node;
	struct list sessions;
	bool has_seen_damage;
};

static struct session *find_session(struct server *server, struct lnet_id client)
{
	list_for_each(struct session, session, &server->sessions, in_server)
		if (session->client.nid == client.nid && session->client.pid == client.pid)
			return session;
	return NULL;
}

static void end_session(struct server *server, struct session *session)
{
	printf("%s has left after %" PRIu64 " transfers, %" PRIu64 " corrupt\n",
	       peer_format(session->client).text, session->transfers, session->damaged);
	server->has_seen_damage |= session->damaged != 0;
	list_remove(&session->in_server);
	areas_destroy(session->areas);
	free(session);
}

static int fetch_plan(struct server *server, struct lnet_id client)
{
	struct session *session = calloc(1, sizeof(*session));
	struct lnet_request request = { .target = client,
					.portal = PORTAL_PLAN,
					.length = sizeof(session->plan),
					.context = session };

	if (!session)
		return ENOMEM;
	request.buffer = lnet_buffer_create(server->node,
					    &(struct iovec){ &session->plan, request.length }, 1);
	if (!request.buffer || lnet_get(server->node, &request)) {
		if (request.buffer)
			lnet_buffer_destroy(request.buffer);
		free(session);
		return ENOMEM;
	}
	session->client = client;
	session->plan_buffer = request.buffer;
	list_append(&server->sessions, &session->in_server);
	return 0;
}

static int follow_plan(struct server *server, struct session *session)
{
	const struct plan *plan = &session->plan;
	struct lnet_match match = { .portal = PORTAL_DATA,
				    .initiator = session->client,
				    .context = session };
	int error = 0;

	session->plan = plan_convert(session->plan);
	if (!plan_is_valid(plan))
		return EINVAL;
	session->areas = areas_create(server->node, plan);
	if (!session->areas)
		return ENOMEM;
	match.options = plan->operation == OPERATION_PUT ? LNET_MATCH_PUT : LNET_MATCH_GET;
	for (uint32_t i = 0; !error && i < plan->concurrency; i++) {
		if (plan->operation == OPERATION_GET)
			area_fill_source(&session->areas[i], i);
		match.match_bits = i;
		error = lnet_buffer_attach(session->areas[i].buffer, &match);
	}
	return error;
}

static void on_plan(struct server *server, struct session *session, int status)
{
	int error = status ? status : follow_plan(server, session);

	lnet_buffer_destroy(session->plan_buffer);
	session->plan_buffer = NULL;
	note_send(server->node, session->client, NOTE_READY, (uint64_t)error);
	if (error)
		end_session(server, session);
}

static void on_note(struct server *server, const struct lnet_event *event)
{
	struct session *session = find_session(server, event->peer);

	if (event->match_bits == NOTE_START) {
		int error = session ? EALREADY : fetch_plan(server, event->peer);

		if (error)
			note_send(server->node, event->peer, NOTE_READY, (uint64_t)error);
	} else if (event->match_bits == NOTE_FINISH && session) {
		note_send(server->node, event->peer, NOTE_REPORT, session->damaged);
	}
}

/* The client reuses a buffer only after our ACK, and we poll again only after this check. */
static void on_data(struct session *session, const struct lnet_event *event)
{
	session->transfers++;
	if (event->type == LNET_EVENT_PUT &&
	    !area_check(&session->areas[event->match_bits], event->header_data, !session->damaged))
		session->damaged++;
}

static void on_event(struct server *server, const struct lnet_event *event)
{
	struct session *session = event->context;

	if (event->type == LNET_EVENT_DISCONNECT) {
		session = find_session(server, event->peer);
		/* A GET made after the client had left has yet to fail, and will end the session.
		 */
		if (session && !session->plan_buffer)
			end_session(server, session);
	} else if (event->type == LNET_EVENT_REPLY) {
		on_plan(server, session, event->status);
	} else if (event->type != LNET_EVENT_SEND && !event->status) {
		if (event->portal == PORTAL_NOTES)
			on_note(server, event);
		else
			on_data(session, event);
	}
}

static error_t parse_option(int key, UNUSED char *text, struct argp_state *state)
{
	struct arguments *arguments = state->input;

	if (key == ARGP_KEY_INIT)
		state->child_inputs[0] = &arguments->node;
	else if (key == '1')
		arguments->once = true;
	else
		return ARGP_ERR_UNKNOWN;
	return 0;
}

int command_serve(int argc, char **argv)
{
	static const struct argp_option options[] = {
		{ "once", '1', NULL, 0, "Exit when the first client has left", 0 },
		{ 0 },
	};
	static const struct argp_child children[] = { { .argp = &node_parser }, { 0 } };
	static const struct argp parser = { .options = options,
					    .parser = parse_option,
					    .doc = "Answer pings and selftests.",
					    .children = children };
	/* The client's depth decides, unless --depth sets a limit. */
	struct arguments arguments = { .node = { .listen = true, .queue_depth = UINT8_MAX } };
	struct server server = { .sessions = LIST_EMPTY_AT(server.sessions) };
	bool has_served = false;

	argp_parse(&parser, argc, argv, 0, NULL, &arguments);
	server.node = open_node(&arguments.node);
	if (notes_listen(server.node))
		die("cannot attach a buffer: %s", strerror(errno));
	printf("listening on port %u\n", lnet_port(server.node));
	while (!arguments.once || !has_served || !list_is_empty(&server.sessions)) {
		struct lnet_event events[64];
		size_t count = lnet_poll(server.node, events, ARRAY_SIZE(events), -1);

		for (size_t i = 0; i < count; i++) {
			on_event(&server, &events[i]);
			has_served |= events[i].type == LNET_EVENT_DISCONNECT;
		}
	}
	lnet_close(server.node);
	return server.has_seen_damage ? EXIT_FAILURE : EXIT_SUCCESS;
}
