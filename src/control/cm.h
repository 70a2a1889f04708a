/*
 * What librdmacm says to the connection manager. The service owns the port spaces and runs the
 * protocol; the library writes and reads the MADs that mean something to a program.
 *
 * An endpoint is the service's half of an rdma_cm_id. Its number is its communication ID.
 */
#pragma once

#include "control/message.h"
#include "util/route.h"

enum {
	/* A cm_bind. The reply is one or more cm_bindings, each with a number and a port. */
	CM_BIND = CONTROL_TYPE(FAMILY_CM, 0),
	CM_LISTEN, /* a cm_listen */
	/* A cm_binding with a destination. The reply is the LID of the node that has it, or 0. */
	CM_LOCATE,
	CM_LIST, /* a cm_list. The reply is up to CM_MAX_LISTENERS cm_listeners. */
	/* The rest are notices. */
	CM_SEND,      /* a cm_command */
	CM_ESTABLISH, /* an endpoint's number, as a uint32_t: data has outrun the RTU */
	CM_DESTROY,   /* a number */
	CM_RESTATE,   /* a cm_statement */
	CM_EVENT,     /* a cm_notice, from the service */
};

/* Where a connection's MADs go. */
struct cm_peer {
	struct route route; /* from us to it */
	uint8_t device;     /* enum device_kind */
	uint8_t is_local;   /* it is on this host */
	uint8_t timeout;    /* how long it may take to answer; see cm_duration() */
};

struct cm_binding {
	union ibv_gid address; /* all zeros for any */
	uint32_t endpoint;
	uint16_t space; /* enum rdma_port_space */
	uint16_t port;  /* 0 asks for a free one */
	uint16_t family;
	uint16_t lid; /* of its program's node; 0 on Ethernet */
	uint8_t reuse_address, family_only, is_datagram, is_listening;
	uint8_t hears_network; /* its program was run with --network */
};

#define CM_MAX_BINDINGS 32

struct cm_bind {
	struct cm_binding binding;
	uint32_t count; /* how many such endpoints are wanted */
};

struct cm_listen {
	uint32_t endpoint, family_only;
};

struct cm_list {
	uint32_t port; /* 0 for all */
	uint32_t skip; /* how many the client has already */
};

struct cm_listener {
	struct cm_binding binding;
	int32_t pid;
	uint32_t device;
};

#define CM_MAX_LISTENERS (CONTROL_MAX_BODY / sizeof(struct cm_listener))

/* The service fills in the communication IDs and the transaction. */
struct cm_command {
	uint32_t endpoint;
	struct cm_peer peer; /* with a REQ or a SIDR_REQ */
	uint8_t mad[256];
};

struct cm_statement {
	struct cm_binding binding; /* its port is 0 for an endpoint that a request made */
	struct cm_peer peer;
	uint8_t state; /* enum cm_state */
	uint8_t request[256], reply[256];
	uint8_t was_disconnected; /* a DREQ has gone or come */
	uint64_t peer_token;      /* the latest that a notice gave */
};

enum cm_cause {
	CM_CAUSE_MESSAGE,
	CM_CAUSE_TIMEOUT,
	CM_CAUSE_TIMEWAIT_EXIT,
	CM_CAUSE_PORT_LOST, /* a listener was restated after its port had been given away */
};

struct cm_notice {
	uint32_t endpoint;
	uint32_t listener; /* unless 0, this is a request, and `endpoint` is new */
	struct cm_peer peer;
	uint8_t cause;
	uint8_t state;       /* the one that the connection is now in */
	uint8_t mad[256];    /* what came, or what went unanswered */
	uint64_t peer_token; /* from the greeting of the client at the other end, or 0 */
};
