#include "control/control.h"

#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "control/launch.h"
#include "util/clock.h"
#include "util/explain.h"
#include "util/local.h"
#include "util/random.h"
#include "util/settings.h"

/* The service never blocks, so only one that has been stopped takes this long. */
#define PATIENCE_SECONDS 30
/* How many services may die under one call before we give up. */
#define ATTEMPTS 8
/* After that, a watched connection goes on trying: more often than a new service waits for it. */
#define RETRY_PERIOD (500 * MILLISECOND)
/* Lets go of the owner's lock now and then under a flood of notices. */
#define NOTICES_AT_ONCE 64

static bool is_lost(int descriptor, uint64_t identity)
{
	return descriptor >= 0 && descriptor_identity(descriptor) != identity;
}

bool control_is_lost(const struct control *control)
{
	return control->is_open && (is_lost(control->member, control->member_identity) ||
				    is_lost(control->watch.descriptor, control->socket_identity));
}

/* Returns 0 when it is worth trying again, or ETIMEDOUT. */
static int await(const struct control *control, short events, uint64_t deadline)
{
	struct pollfd socket = { control->watch.descriptor, events, 0 };
	uint64_t now = clock_now();
	int cancellation;

	if (now >= deadline)
		return ETIMEDOUT;
	/* The owner's lock is held. */
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
	poll(&socket, 1, (int)((deadline - now) / MILLISECOND) + 1);
	pthread_setcancelstate(cancellation, NULL);
	return 0;
}

static int transmit(struct control *control, const struct control_header *header, const void *body,
		    int descriptor)
{
	uint64_t deadline = clock_now() + PATIENCE_SECONDS * SECOND;
	int error = control->watch.descriptor < 0 ? EPIPE : 0;

	while (!error &&
	       (error = control_write(control->watch.descriptor, header, body, descriptor))) {
		/* No event tells when fewer of this user's descriptors are on their way. */
		if (error == ETOOMANYREFS)
			poll(NULL, 0, 5);
		if (error == ETOOMANYREFS || error == EAGAIN)
			error = await(control, POLLOUT, deadline);
	}
	return error;
}

/* A reply that comes after its call has timed out ends here too. */
static void deliver(struct control *control, struct control_message *message)
{
	for (struct control_user *user = control->users; user; user = user->next)
		if (!message->header.sequence && user->notice &&
		    user->family == CONTROL_FAMILY(message->header.type))
			user->notice(user, message);
	close_descriptor(&message->descriptor);
}

static int take_reply(struct control_call *call, struct control_message *reply)
{
	if (call->take && !reply->header.error)
		*call->take = reply->descriptor;
	else
		close_descriptor(&reply->descriptor);
	if (reply->header.error)
		return refuse(reply->header.error, "%.*s", reply->header.length, reply->body);
	call->reply_length = min_u64(reply->header.length, call->reply_room);
	if (call->reply) {
		memset(call->reply, 0, call->reply_room);
		memcpy(call->reply, reply->body, call->reply_length);
	}
	return 0;
}

/* Returns 0, a refusal, or EPIPE if the service has gone. */
static int exchange(struct control *control, struct control_call *call)
{
	uint64_t deadline = clock_now() + PATIENCE_SECONDS * SECOND;
	struct control_message message;

	control->sequence = control->sequence % UINT32_MAX + 1;

	struct control_header header = { .type = call->type,
					 .length = (uint16_t)call->request_length,
					 .sequence = control->sequence };
	int error = transmit(control, &header, call->request, call->give ? *call->give : -1);

	while (!error) {
		error = control_read(control->watch.descriptor, &message);
		if (error == EAGAIN)
			error = await(control, POLLIN, deadline);
		else if (!error && message.header.sequence == header.sequence)
			return take_reply(call, &message);
		else if (!error)
			deliver(control, &message);
	}
	if (error == ETIMEDOUT)
		return refuse(error, "anyverbs-service has not answered for %d s; is it stopped?",
			      PATIENCE_SECONDS);
	if (error != EPIPE)
		return refuse(error, "cannot talk to anyverbs-service: %s", strerror(error));
	return error;
}

static int greet(struct control *control)
{
	struct control_greeting ours = control_greeting(), *theirs = &control->service;
	struct control_call call = { .type = SESSION_GREET,
				     .request = &ours,
				     .request_length = sizeof(ours),
				     .give = &control->options.status_memory,
				     .reply = theirs,
				     .reply_room = sizeof(*theirs) };

	ours.device = settings()->device;
	ours.features = CONTROL_FEATURES;
	ours.token = control->token;
	ours.only_looks = control->options.only_if_running;

	int error = exchange(control, &call);

	if (error || theirs->protocol == ours.protocol)
		return error;
	return refuse(EPROTONOSUPPORT,
		      "this is anyverbs %s (protocol %u), but the running service is from %.*s "
		      "(protocol %u); end the programs that use that release, or run in another "
		      "network namespace",
		      ours.package, ours.protocol, (int)sizeof(theirs->package), theirs->package,
		      theirs->protocol);
}

/* Returns 0, a refusal, or EPIPE to ask for another try. */
static int reach(struct control *control)
{
	pid_t pid;

	control->watch.descriptor = local_connect(CONTROL_SERVICE_NAME, &pid);
	control->socket_identity = descriptor_identity(control->watch.descriptor);
	if (control->watch.descriptor >= 0)
		return 0;
	if (errno == EACCES)
		return refuse(EACCES, "another user has taken the name of this user's service; run "
				      "in another network namespace");
	if (errno != ECONNREFUSED && errno != EAGAIN)
		return refuse(errno, "cannot connect to anyverbs-service: %s", strerror(errno));
	if (control->options.only_if_running)
		return refuse(ECONNREFUSED, "no program of this user has the device open");

	int error = launch_service(control->options.program);

	return error ? error : EPIPE;
}

static void hang_up(struct control *control)
{
	if (control->options.epoll >= 0) {
		watch_end(control->options.epoll, &control->watch);
		watch_end(control->options.epoll, &control->retry);
	}
	close_descriptor(&control->watch.descriptor);
}

/*
 * A new service holds a connection to our member socket for as long as it should wait for us.
 * Only the latest is kept: those before it are from services that have died.
 */
static void take_waiter(struct control *control)
{
	for (int next; (next = accept4(control->member, NULL, NULL, SOCK_CLOEXEC)) >= 0;
	     control->waiter = next)
		close_descriptor(&control->waiter);
}

static int restate_all(struct control *control)
{
	for (struct control_user *user = control->users; user; user = user->next)
		if (user->restate)
			user->restate(user);
	return exchange(control, &(struct control_call){ .type = SESSION_READY });
}

static int join_once(struct control *control)
{
	int error = reach(control);

	if (!error)
		error = greet(control);
	if (error)
		return error;

	/* Taken after the last reply, it might be that of a successor which has been told nothing.
	 */
	take_waiter(control);
	error = restate_all(control);
	if (!error)
		close_descriptor(&control->waiter);
	if (error || control->options.epoll < 0)
		return error;
	error = watch_start(control->options.epoll, &control->watch);
	return error ? refuse(error, "cannot watch the service: %s", strerror(error)) : 0;
}

/* Otherwise a program that only waits for events would never have a service again. */
static void retry_later(struct control *control)
{
	if (control->member >= 0 && !watch_start_timer(control->options.epoll, &control->retry))
		watch_set_timer(&control->retry, clock_now() + RETRY_PERIOD);
}

static int join(struct control *control)
{
	/* The owner's lock is held, so once the service is known to be failing we are brief. */
	int attempts = control->retry.descriptor >= 0 ? 3 : 2 * ATTEMPTS;
	int error = EPIPE;

	control->is_joining = true;
	hang_up(control);
	for (int attempt = 0; attempt < attempts && error == EPIPE; attempt++) {
		/* Whoever has bound the name may need a moment to listen, or to finish dying. */
		if (attempt > 1)
			poll(NULL, 0, attempt * attempt);
		error = join_once(control);
		if (error)
			hang_up(control);
	}
	control->is_joining = false;
	if (error)
		retry_later(control);
	if (error == EPIPE)
		return refuse(EIO, "anyverbs-service exits as soon as it starts; run it by hand to "
				   "see why");
	return error;
}

void control_poll(struct control *control)
{
	struct control_message message;

	if (!control->is_open || control_is_lost(control))
		return;
	if (control->retry.descriptor >= 0)
		join(control);
	for (int i = 0; i < NOTICES_AT_ONCE && control->watch.descriptor >= 0; i++) {
		int error = control_read(control->watch.descriptor, &message);

		if (error == EAGAIN)
			return;
		if (error == EPIPE)
			join(control);
		else if (!error)
			deliver(control, &message);
	}
}

static void on_ready(struct watch *watch, UNUSED uint32_t events)
{
	control_poll(container_of(watch, struct control, watch));
}

static void on_retry(struct watch *watch, UNUSED uint32_t events)
{
	control_poll(container_of(watch, struct control, retry));
}

void control_add_user(struct control *control, struct control_user *user)
{
	struct control_user **link = &control->users;

	while (*link && *link != user)
		link = &(*link)->next;
	if (!*link) {
		user->next = NULL;
		*link = user;
	}
}

static int become_member(struct control *control)
{
	char name[64];

	snprintf(name, sizeof(name), "%s%016" PRIx64,
		 control->options.status_memory >= 0 ? CONTROL_ENGINE_PREFIX
						     : CONTROL_MEMBER_PREFIX,
		 control->token);
	control->member = local_listen(name);
	control->member_identity = descriptor_identity(control->member);
	if (control->member < 0)
		return refuse(errno, "cannot make a local socket: %s", strerror(errno));
	return 0;
}

int control_open(struct control *control, const struct control_options *options)
{
	*control = (struct control){ .options = *options,
				     .users = control->users,
				     .watch = { -1, on_ready },
				     .retry = { -1, on_retry },
				     .member = -1,
				     .waiter = -1,
				     .is_open = true };
	random_fill(&control->token, sizeof(control->token));

	int error = join(control);

	/* A client that does not watch the service would keep its successor waiting. */
	if (!error && options->epoll >= 0)
		error = become_member(control);
	if (error)
		control_close(control);
	return error;
}

void control_forget(struct control *control)
{
	if (control->is_open && !control_is_lost(control)) {
		close_descriptor(&control->watch.descriptor);
		close_descriptor(&control->retry.descriptor);
		close_descriptor(&control->member);
		close_descriptor(&control->waiter);
	}
	control->is_open = false;
}

void control_close(struct control *control)
{
	if (control->is_open && !control_is_lost(control))
		hang_up(control);
	control_forget(control);
}

int control_call(struct control *control, struct control_call *call)
{
	if (!control->is_open)
		return refuse(ENODEV, "this process has not opened the device");
	if (control_is_lost(control))
		return refuse(EBADF, "the program has closed the device's descriptors: open the "
				     "device again");
	if (call->request_length > CONTROL_MAX_BODY)
		return refuse(EMSGSIZE, "a request of %zu bytes exceeds the service's limit of %d",
			      call->request_length, CONTROL_MAX_BODY);
	for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
		int error = exchange(control, call);

		if (error != EPIPE || control->is_joining)
			return error;
		error = join(control);
		if (error)
			return error;
	}
	return refuse(EIO, "anyverbs-service keeps dying on request %#x", call->type);
}

int control_ask(struct control *control, uint16_t type, const void *request, size_t length,
		void *reply, size_t room)
{
	return control_call(control, &(struct control_call){ .type = type,
							     .request = request,
							     .request_length = length,
							     .reply = reply,
							     .reply_room = room });
}

void control_send(struct control *control, uint16_t type, const void *body, size_t length)
{
	struct control_header header = { .type = type, .length = (uint16_t)length };

	if (!control->is_open || control_is_lost(control))
		return;
	/* An earlier try to reach a new service has failed. Restating stands for this notice. */
	if (control->watch.descriptor < 0 && !control->is_joining)
		join(control);
	else if (length <= CONTROL_MAX_BODY && transmit(control, &header, body, -1) == ETIMEDOUT)
		explain("anyverbs-service has read nothing for %d s; is it stopped?",
			PATIENCE_SECONDS);
}
