/*
 * What programs and the command say to the subnet administrator (SA), and a program's membership of
 * the subnet. A subnet travels as a descriptor from subnet_share().
 */
#pragma once

#include "control/control.h"
#include "subnet/cache.h"

enum {
	/*
	 * A subnet_place with only `lid` set, or not even that, and the subnet that the program
	 * asks for, if any. The reply is the whole place, with the subnet that is in force.
	 */
	SUBNET_ATTACH = CONTROL_TYPE(FAMILY_SUBNET, 0),
	SUBNET_RESTATE, /* the latest place and subnet that an earlier service gave; likewise */
	SUBNET_CHANGED, /* a notice from the service, in the form of those replies */
	SUBNET_CACHE,   /* the reply brings a struct path_cache */
	SUBNET_LOOK_UP, /* a subnet_look_up. The reply is a record, zeroed if there is no path. */
	SUBNET_SET,     /* no body, and a subnet */
	SUBNET_STATUS,  /* the reply is a subnet_status, with the subnet */
	/* The reply is a count, as a uint64_t, and brings that many subnet_connections. */
	SUBNET_CONNECTIONS,
	/* A MAD for the SA. The reply is the response's length, as a uint64_t, and brings it. */
	SUBNET_MAD,
};

#define SUBNET_UNUSED                                                                              \
	"no program has the ib device open, so there is no subnet; give --subnet to `anyverbs "    \
	"run`"

struct subnet_place {
	union ibv_gid gid;
	uint64_t generation; /* grows with each change of the subnet */
	uint64_t founder; /* the fingerprint of the first subnet that a program asked for, or 0 */
	uint16_t lid, sm_lid;
	uint32_t reserved;
};

struct subnet_look_up {
	struct path_query query;
	uint64_t oldest; /* the earliest time from which an answer will do */
};

struct subnet_status {
	uint64_t programs; /* that are attached */
	uint64_t cache_hits, sa_queries;
	uint64_t generation; /* 0 until someone chooses a subnet */
};

/* One end of a connection: a QP that is ready to receive or to send. */
struct subnet_connection {
	int32_t pid;
	uint32_t qp, dest_qp;
	uint16_t slid, dlid, pkey;
	uint16_t sl;
};

/* Calls hold the lock of the connection's owner. */
struct subnet_member {
	/* Set by the owner. It runs when `place` is that of a new subnet, and may not call. */
	void (*changed)(struct subnet_member *member);
	struct subnet_place place; /* its LID is 0 while detached */

	struct control *control;
	struct control_user user;
	int subnet;               /* kept for the next service */
	struct path_cache *cache; /* mapped by the first look-up */
};

/* Attaches where this process's settings say, for as long as `control` stays open. */
int subnet_member_open(struct subnet_member *member, struct control *control);
/* Harmless if it is not open. */
void subnet_member_close(struct subnet_member *member);
/* The same for a forked child, which has none of the mappings. */
void subnet_member_forget(struct subnet_member *member);

/*
 * Finds a path, from this node unless the query names a source. `asked` is when the caller began to
 * want it. Returns false if there is none, or if the service cannot be reached.
 */
bool subnet_member_find_path(struct subnet_member *member, struct path_query query, uint64_t asked,
			     struct ibv_path_record *record);

/* Gives the place that attaching would, without attaching. Returns false if there is none. */
bool subnet_member_foresee(struct subnet_place *place);

/*
 * Opens a connection that leaves the subnet as it is, and gives the status and the subnet, to
 * unmap. Returns 0 or a refusal. If no service is running, `*subnet` is NULL and there are no
 * programs.
 */
int subnet_visit(struct control *control, struct subnet_status *status,
		 const struct subnet **subnet);
/* A place for the LID, or for the first node if that is 0, but with no generation or founder. */
struct subnet_place subnet_place_in(const struct subnet *subnet, uint16_t lid);
/* The `oldest` that this process's settings give a look-up that began at `asked`. */
uint64_t subnet_oldest_answer(uint64_t asked);
