/*
 * A live transport with a QP of each type, whose peer is the fuzzer. Its memory is cut into zones
 * with different rights. No byte that the peer may not write may change, what it may not touch at
 * all is poisoned for AddressSanitizer, and the transport must always come to rest.
 */
#pragma once

#include "fuzz/fuzz.h"
#include "transport/simulation.h"

enum {
	ZONE_BYTES = 4096,
	IOVA = 0x1000, /* where each zone begins, as its key sees it */
	PEER_QP = 0x200,
	QKEY = 0x1234,
	MTU_SHIFT = 8,
};

enum zone {
	ZONE_OPEN,
	ZONE_READ_ONLY,
	ZONE_WRITE_ONLY,
	ZONE_WINDOW,  /* its region is longer, and has no remote rights */
	ZONE_POSTED,  /* likewise; receives and requests use it */
	ZONE_LOCAL,   /* registered without remote rights, and never posted */
	ZONE_FOREIGN, /* in another protection domain */
	ZONE_GONE,    /* deregistered */
	ZONE_COUNT,
};

enum role {
	ROLE_RELIABLE, /* RC, or SRD on EFA */
	ROLE_UD,
	ROLE_UC, /* EFA has none from here on */
	ROLE_XRC_SEND,
	ROLE_XRC_RECEIVE,
	ROLE_COUNT,
};

/* What the program does between arrivals. A step's subject is the role of a QP. */
enum victim_action {
	VICTIM_ARRIVAL, /* for the target to deliver */
	VICTIM_SEND,    /* a victim_work */
	VICTIM_RECEIVE, /* likewise */
	VICTIM_WAIT,    /* for the next alarm */
	VICTIM_ACTION_COUNT,
};

struct victim_work {
	uint16_t opcode, length;
};

struct victim_link {
	struct path *(*find_path)(struct transport *transport, const struct route *route,
				  uint32_t dest_qp);
	void (*flush)(void); /* may be NULL */
};

/* Returns the node. It has no QPs until victim_open(), so the link can be set up in between. */
struct node *victim_start(bool is_efa);
void victim_open(const struct victim_link *link);
/* Checks the memory, and returns the number of messages taken and of requests that succeeded. */
unsigned victim_end(void);

/* Carries out any action but an arrival. */
void victim_act(struct step step);
/* Lets the transport do all that it can. */
void victim_settle(void);

/*
 * Makes a burst as likely to be believed as a real peer's: a small QP number or key stands for one
 * of the victim's, and the PSN counts from the one that it expects.
 */
void victim_aim(struct burst *burst);
/* The addressing of what the peer sends. */
struct route victim_origin(void);
/* Fails if these bytes, which are leaving, lie where the peer may not read. */
void victim_check_response(const void *payload, size_t length);

/*
 * Makes a seed for each thing that a peer can do. Each starts with a byte that says whether the
 * device is EFA, and `arrive` adds the steps that carry a burst.
 */
void victim_seeds(void (*arrive)(const struct burst *burst, const void *payload));
