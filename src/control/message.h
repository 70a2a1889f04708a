/*
 * What a program and the service say to each other. Each message is one datagram: a header, then a
 * body whose layout its type names. A request that has a sequence number gets exactly one reply,
 * with the same number. A message without one is a notice, and may go either way.
 *
 * Types come in families. Each family has a header of its own in this folder and a file of its own
 * in the service. A body may grow at its end: the receiver ignores what it does not know.
 */
#pragma once

#include "util/compiler.h"

/* The name has no version in it, so that different releases meet and can say what is wrong. */
#define CONTROL_SERVICE_NAME "service"
/* Each client listens on a name that starts so, by which a restarted service learns of it. */
#define CONTROL_MEMBER_PREFIX "member/"
/* The same for an engine: a client that hands over status memory. */
#define CONTROL_ENGINE_PREFIX CONTROL_MEMBER_PREFIX "engine/"
/* Tells the service that descriptor CONTROL_LISTENER already has its name. */
#define CONTROL_ELECTED_OPTION "--elected"
#define CONTROL_LISTENER 3

#define CONTROL_MAX_BODY 16384
/* Room for a package version. The build refuses a longer one. */
#define CONTROL_PACKAGE_BYTES 28

enum control_family {
	FAMILY_SESSION,
	FAMILY_CM,
	FAMILY_MULTICAST,
	FAMILY_NETWORK,
	FAMILY_SUBNET,
	FAMILY_HOST,
	FAMILY_STATUS,
	FAMILY_XRC,
	FAMILY_COUNT,
};

/* What a client of this release speaks. */
#define CONTROL_FEATURES ((UINT64_C(1) << FAMILY_COUNT) - 1)

#define CONTROL_TYPE(family, index) ((family) << 8 | (index))
#define CONTROL_FAMILY(type) ((type) >> 8)

struct control_header {
	uint16_t type;
	uint16_t length; /* of the body */
	uint32_t sequence;
	int32_t error; /* in a reply: 0, or an errno value, and then the body is the reason as text
			*/
	uint32_t reserved;
};

/* A message as it was received. */
struct control_message {
	struct control_header header;
	_Alignas(8) char body[CONTROL_MAX_BODY];
	int descriptor; /* or -1; it is closed after the handler, unless that sets this to -1 */
};

enum {
	/* The first request: a control_greeting each way. The client's may bring a descriptor. */
	SESSION_GREET = CONTROL_TYPE(FAMILY_SESSION, 0),
	/* The client has restated all that it holds. No body. */
	SESSION_READY,
};

/* The header and the first two fields here stay as they are in every version of the protocol. */
struct control_greeting {
	uint32_t protocol;
	char package[CONTROL_PACKAGE_BYTES];
	uint64_t features;   /* a bit for each family that the sender speaks */
	uint32_t device;     /* from the client: its enum device_kind */
	int32_t pid;         /* the sender's, as it sees it */
	uint64_t token;      /* from the client: what the name of its member socket ends with */
	uint64_t only_looks; /* from the client: it is no reason for the service to stay on */
};

/* This process's greeting, as far as `protocol`, `package` and `pid` go. */
struct control_greeting control_greeting(void);

/* Both return 0 or an errno value: EAGAIN if they would block, EPIPE if the other end is gone. */
int control_write(int socket, const struct control_header *header, const void *body,
		  int descriptor);
int control_read(int socket, struct control_message *message);
