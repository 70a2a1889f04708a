/* A client's socket: greeting it, handing its requests to their families, and writing to it. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "service/core.h"
#include "util/local.h"
#include "util/version.h"

/* A stopped client is owed a few notices for each object, far below this. */
#define BACKLOG_LIMIT ((size_t)256 << 20)

struct parcel {
	struct list link;
	int descriptor;
	struct control_header header;
	char body[];
};

struct list service_clients = LIST_EMPTY_AT(service_clients);

static void update_watch(struct client *client)
{
	watch_change(service_epoll, &client->watch,
		     (client->is_held ? 0 : EPOLLIN) | (client->backlog_bytes ? EPOLLOUT : 0));
}

/* The loop then sees the socket end, so no caller has the client freed under it. */
static void break_off(struct client *client)
{
	client->is_broken = true;
	shutdown(client->watch.descriptor, SHUT_RDWR);
}

static bool postpone(struct client *client, const struct control_header *header, const void *body,
		     int descriptor)
{
	size_t size = sizeof(struct parcel) + header->length;
	struct parcel *parcel = client->backlog_bytes < BACKLOG_LIMIT ? malloc(size) : NULL;

	if (!parcel)
		return false;
	parcel->header = *header;
	parcel->descriptor = descriptor < 0 ? -1 : fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
	if (header->length)
		memcpy(parcel->body, body, header->length);
	list_append(&client->backlog, &parcel->link);
	client->backlog_bytes += size;
	if (client->backlog_bytes == size)
		update_watch(client);
	return descriptor < 0 || parcel->descriptor >= 0;
}

static void drop_first_parcel(struct client *client)
{
	struct parcel *parcel = container_of(list_pop(&client->backlog), struct parcel, link);

	client->backlog_bytes -= sizeof(*parcel) + parcel->header.length;
	close_descriptor(&parcel->descriptor);
	free(parcel);
}

static void flush(struct client *client)
{
	while (!list_is_empty(&client->backlog)) {
		struct parcel *parcel = container_of(client->backlog.next, struct parcel, link);
		int error = control_write(client->watch.descriptor, &parcel->header, parcel->body,
					  parcel->descriptor);

		if (error == EAGAIN)
			return;
		if (error)
			break_off(client);
		drop_first_parcel(client);
	}
	update_watch(client);
}

static void post(struct client *client, struct control_header header, const void *body,
		 size_t length, int descriptor)
{
	if (client->is_broken)
		return;
	if (length > CONTROL_MAX_BODY) {
		break_off(client);
		return;
	}
	header.length = (uint16_t)length;

	int error = client->backlog_bytes
			    ? EAGAIN
			    : control_write(client->watch.descriptor, &header, body, descriptor);

	if (error && (error != EAGAIN || !postpone(client, &header, body, descriptor)))
		break_off(client);
}

void client_notify(struct client *client, uint16_t type, const void *body, size_t length,
		   int descriptor)
{
	post(client, (struct control_header){ .type = type }, body, length, descriptor);
}

static void answer(struct request *request, int error, const void *body, size_t length,
		   int descriptor)
{
	struct control_header header = { .type = request->type,
					 .sequence = request->sequence,
					 .error = error };

	if (request->sequence)
		post(request->client, header, body, length, descriptor);
	request->sequence = 0;
}

void request_reply(struct request *request, const void *body, size_t length, int descriptor)
{
	answer(request, 0, body, length, descriptor);
}

void request_refuse(struct request *request, int error, const char *reason, ...)
{
	char text[400];
	va_list arguments;

	va_start(arguments, reason);
	vsnprintf(text, sizeof(text), reason, arguments);
	va_end(arguments);
	answer(request, error, text, strlen(text), -1);
}

/* A client of another protocol gets our greeting, from which it explains, and nothing more. */
static void greet(struct request *request)
{
	struct client *client = request->client;
	struct control_greeting ours = control_greeting();

	for (int family = 0; family < FAMILY_COUNT; family++)
		if (service_families[family])
			ours.features |= UINT64_C(1) << family;
	request_reply(request, &ours, sizeof(ours), -1);
	if (list_is_linked(&client->link))
		return;
	memcpy(&client->greeting, request->body, min_u64(request->length, sizeof(ours)));
	client->greeting.package[sizeof(ours.package) - 1] = '\0';
	if (client->greeting.protocol != ANYVERBS_PROTOCOL)
		return;
	client->status_memory = request->descriptor;
	request->descriptor = -1;
	list_append(&service_clients, &client->link);
}

static void become_ready(struct request *request)
{
	struct client *client = request->client;

	if (client->is_ready)
		return;
	client->is_ready = true;
	client->is_held = recovery_holds_client(client);
	if (client->is_held)
		update_watch(client);
	for (int family = 0; family < FAMILY_COUNT; family++)
		if (service_families[family] && service_families[family]->client_ready)
			service_families[family]->client_ready(client);
}

const struct family session_family = {
	.handlers =
		(const struct handler[]){
			{ SESSION_GREET, offsetof(struct control_greeting, features), greet },
			{ SESSION_READY, 0, become_ready },
			{ 0 },
		},
};

void client_resume_all(void)
{
	list_for_each(struct client, client, &service_clients, link) {
		client->is_held = client->is_held && recovery_holds_client(client);
		update_watch(client);
	}
}

static const struct handler *find_handler(uint16_t type)
{
	unsigned family = CONTROL_FAMILY(type);

	if (family >= FAMILY_COUNT || !service_families[family])
		return NULL;
	for (const struct handler *handler = service_families[family]->handlers;
	     handler && handler->handle; handler++)
		if (handler->type == type)
			return handler;
	return NULL;
}

static void dispatch(struct client *client, const struct control_message *message)
{
	struct request request = { .client = client,
				   .body = message->body,
				   .length = message->header.length,
				   .descriptor = message->descriptor,
				   .type = message->header.type,
				   .sequence = message->header.sequence };
	const struct handler *handler = find_handler(request.type);

	if (request.type != SESSION_GREET && !list_is_linked(&client->link))
		request_refuse(&request, EPROTO,
			       "request %#x came before a greeting of protocol %d", request.type,
			       ANYVERBS_PROTOCOL);
	else if (!handler)
		request_refuse(&request, ENOSYS,
			       "the running service, from anyverbs %s, does not know request %#x",
			       ANYVERBS_VERSION, request.type);
	else if (request.length < handler->length)
		request_refuse(&request, EINVAL, "request %#x has %zu bytes, but needs %zu",
			       request.type, request.length, handler->length);
	else
		handler->handle(&request);
	request_reply(&request, NULL, 0, -1);
	close_descriptor(&request.descriptor);
}

static void destroy(struct client *client)
{
	bool was_greeted = list_is_linked(&client->link);

	client->is_broken = true;
	list_remove(&client->link);
	for (int family = 0; was_greeted && family < FAMILY_COUNT; family++)
		if (service_families[family] && service_families[family]->client_gone)
			service_families[family]->client_gone(client);
	while (!list_is_empty(&client->backlog))
		drop_first_parcel(client);
	watch_end(service_epoll, &client->watch);
	close_descriptor(&client->status_memory);
	if (client->greeting.only_looks)
		loop_release_visitor();
	else
		loop_release();
	free(client);
}

/* Returns false if there was nothing to read, or the client is gone. */
static bool serve_next(struct client *client)
{
	struct control_message message;
	int error = control_read(client->watch.descriptor, &message);

	if (error) {
		if (error != EAGAIN)
			destroy(client);
		return false;
	}
	client->is_being_served = true;
	dispatch(client, &message);
	client->is_being_served = false;
	return true;
}

/* One request a turn: the alarms that it sets ring before the next, and no client starves. */
static void serve(struct watch *watch, uint32_t events)
{
	struct client *client = container_of(watch, struct client, watch);

	if (events & EPOLLOUT)
		flush(client);
	if (events != EPOLLOUT)
		serve_next(client);
}

void client_catch_up(struct client *client)
{
	int bytes;

	if (client->is_being_served || ioctl(client->watch.descriptor, FIONREAD, &bytes))
		return;

	/* Enough for what is there and the socket's end, but a flood cannot keep us. */
	size_t reads = (size_t)bytes / sizeof(struct control_header) + 1;

	while (reads-- && !client->is_held && serve_next(client))
		continue;
}

void client_create(int socket, pid_t pid)
{
	struct client *client = malloc(sizeof(*client));

	if (!client) {
		close_descriptor(&socket);
		return;
	}
	*client = (struct client){ .pid = pid, .status_memory = -1, .watch = { socket, serve } };
	list_init(&client->link);
	list_init(&client->backlog);
	if (watch_start(service_epoll, &client->watch))
		free(client);
	else
		loop_hold();
}

bool client_has_hung_up(const struct client *client)
{
	return poll(&(struct pollfd){ .fd = client->watch.descriptor }, 1, 0) == 1;
}
