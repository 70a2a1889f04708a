/*
 * A program's connection to the service. The owner serialises calls, and the handlers of its epoll
 * set, with a lock of its own.
 *
 * The service keeps nothing that its clients cannot restate. If it dies, the connection starts
 * another, and each user says again what it holds. The new service serves no other request until
 * every client has done so.
 */
#pragma once

#include "control/message.h"
#include "util/watch.h"

/* One module's share in a connection. Either function may be NULL. */
struct control_user {
	enum control_family family;
	/* A notice of that family. It may run inside control_call(), so it may not make one. */
	void (*notice)(struct control_user *user, struct control_message *message);
	/* The service is new. This may call and send, and need not mind if either fails. */
	void (*restate)(struct control_user *user);
	struct control_user *next;
};

struct control_options {
	int epoll;            /* where to watch for notices and the service's death; or -1 */
	int status_memory;    /* handed over with each greeting, and still the caller's; or -1 */
	bool only_if_running; /* fail with ECONNREFUSED rather than start the service */
	const char *program;  /* see launch_service() */
};

/* Zeroed memory is a closed connection with no users. */
struct control {
	struct control_options options;
	struct control_greeting service; /* what the service said of itself */
	struct control_user *users;
	struct watch watch;
	struct watch retry; /* a timer, while no service can be reached */
	int member;         /* the socket by which a new service finds us, or -1 */
	int waiter;         /* its connection to that, until we have restated everything; or -1 */
	uint64_t token;     /* by which every service knows us */
	uint64_t socket_identity, member_identity;
	uint32_t sequence;
	bool is_open, is_joining;
};

struct control_call {
	uint16_t type;
	const void *request;
	size_t request_length;
	const int *give; /* a descriptor to send a copy of, or NULL */
	void *reply;     /* what the service does not fill is zeroed */
	size_t reply_room;
	int *take;           /* where to put the reply's descriptor, or -1; or NULL */
	size_t reply_length; /* set by the call */
};

/* May come before control_open(). A user stays for good, and adding it again is harmless. */
void control_add_user(struct control *control, struct control_user *user);

/* Connects, after starting the service if there is none. Returns 0 or a refusal. */
int control_open(struct control *control, const struct control_options *options);
/* The service lets go of all that this client held. Harmless on a closed connection. */
void control_close(struct control *control);
/* The same for a forked child, which must leave its parent's epoll set alone. */
void control_forget(struct control *control);
/* Whether the program has closed its descriptors. Their numbers are then never used again. */
bool control_is_lost(const struct control *control);

/*
 * Sends a request and waits for its reply. If the service dies, asks the next one. Returns 0, or a
 * refusal that gives the service's reason.
 */
int control_call(struct control *control, struct control_call *call);
/* The same, for a call with no descriptors and a reply of fixed size. */
int control_ask(struct control *control, uint16_t type, const void *request, size_t length,
		void *reply, size_t room);
/*
 * Sends a notice. It is lost if the service has died, so first record whatever the next one must be
 * told.
 */
void control_send(struct control *control, uint16_t type, const void *body, size_t length);
/* Handles the notices that have arrived, and the service's death, without waiting for more. */
void control_poll(struct control *control);
