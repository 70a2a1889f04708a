/*
 * UD multicast. The service keeps each group's members on this host, and a sender's path gives each
 * of them a copy of its own, and the network one more. Every call holds the engine lock.
 */
#pragma once

#include "control/control.h"
#include "control/multicast.h"
#include "transport/transport.h"

struct engine;

struct multicast {
	struct control_user user;
	struct table attachments; /* of this process's QPs, by QP number */
	struct sink sink;         /* copies a datagram from the network to each of them */

	/* For sending: a path for each group, whose members are listed again when the bulletin
	 * changes. */
	const struct multicast_bulletin *bulletin;
	struct table fans;
};

/* Before the engine connects to the service. */
void multicast_init(struct engine *engine);
void multicast_finish(struct engine *engine);
/* In a forked child: closes the descriptors. */
void multicast_drop(struct engine *engine);

/* These return 0 or a refusal. A QP cannot be destroyed while it is attached. */
int multicast_attach(struct qp *qp, const union ibv_gid *group, uint16_t lid);
int multicast_detach(struct qp *qp, const union ibv_gid *group, uint16_t lid);
/* Its context is being closed. */
void multicast_detach_all(struct qp *qp);

/* The path to a group's members, or NULL with device->reason set. */
struct path *multicast_find_path(struct engine *engine, const union ibv_gid *group);
