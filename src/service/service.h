/*
 * What the service offers to its request families. It has one thread, and nothing in it may block.
 *
 * To add a family, give its messages a header in control/, define a struct family in a file here,
 * and name that in families.c.
 */
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "control/message.h"
#include "util/list.h"
#include "util/timer.h"
#include "util/watch.h"

struct client {
	struct list link; /* on service_clients, once greeted */
	pid_t pid;        /* 0 if it lies outside the service's PID namespace */
	struct control_greeting greeting;
	int status_memory;        /* the descriptor that came with the greeting, or -1 */
	void *data[FAMILY_COUNT]; /* each family's own */
	bool is_ready;            /* it has restated what it holds */

	/* Private to client.c. */
	struct watch watch;
	struct list backlog; /* what its socket had no room for */
	size_t backlog_bytes;
	bool is_held, is_broken, is_being_served;
};

static inline pid_t client_pid(const struct client *client)
{
	return client->pid ? client->pid : client->greeting.pid;
}

struct request {
	struct client *client;
	const void *body; /* aligned, and at least as long as the handler asks */
	size_t length;
	int descriptor; /* or -1; it is closed after the handler, unless that sets this to -1 */
	uint16_t type;
	uint32_t sequence; /* 0 for a notice, or once answered */
};

struct handler {
	uint16_t type;
	size_t length; /* the shortest valid body */
	/* Unless it replies or refuses, the client gets an empty reply. */
	void (*handle)(struct request *request);
};

/* Any function may be NULL. */
struct family {
	const struct handler *handlers; /* ends with a zeroed entry */
	/* Before the first client. */
	void (*start)(void);
	/* The client has restated what it holds. */
	void (*client_ready)(struct client *client);
	/* It has closed the device or died. Sending to it is harmless. */
	void (*client_gone)(struct client *client);
	/*
	 * Each client of an earlier service has come back or died, or requests wait for it no
	 * longer. It runs again as each late one settles.
	 */
	void (*recovered)(void);
	/* Adds members to the object that `anyverbs status` prints. */
	void (*describe)(json_t *status);
};

extern const struct family *const service_families[FAMILY_COUNT];
extern struct list service_clients;
/* For watch_start(). */
extern int service_epoll;

/* These never block and never free the client. A descriptor, unless -1, stays the caller's. */
void request_reply(struct request *request, const void *body, size_t length, int descriptor);
PRINTF(3, 4) void request_refuse(struct request *request, int error, const char *reason, ...);
void client_notify(struct client *client, uint16_t type, const void *body, size_t length,
		   int descriptor);

/* Whether it has closed the device or died, which client_gone() may not have heard yet. */
bool client_has_hung_up(const struct client *client);
/*
 * Serves now what a client has sent already, for a request whose answer depends on that. It may
 * free the client. It does nothing to one whose own request is being handled.
 */
void client_catch_up(struct client *client);

/* Zeroed memory with `ring` set is a stopped alarm. */
struct alarm {
	struct timer timer;
	void (*ring)(struct alarm *alarm);
};

/* Starts or moves it. A deadline of 0 rings once the current handler returns; NEVER stops it. */
void alarm_set(struct alarm *alarm, uint64_t deadline);

/* Whether clients of an earlier service may yet come back to restate what they hold. */
bool recovery_is_pending(void);
/* Whether one that is not an engine may, and so could bring a listener. */
bool recovery_awaits_listeners(void);
/* Whether the one with this token in its greeting may. */
bool recovery_awaits(uint64_t token);
