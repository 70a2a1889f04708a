/*
 * The SA as management datagrams see it: ClassPortInfo, PathRecord queries, and multicast joins and
 * leaves. It keeps no state, since a group's LID follows from its GID.
 */
#pragma once

#include <infiniband/umad_sa.h>

#include "subnet/subnet.h"

/* The most records in one table, and the most pairs of nodes that a query may cover. */
enum {
	ADMINISTRATOR_MAX_RECORDS = 1 << 18
};

/*
 * Returns the response, to free(), or NULL if there is no memory. A table comes in one piece, as
 * the kernel delivers it once its segments have arrived.
 */
void *administrator_answer(const struct subnet *subnet, const struct umad_sa_packet *request,
			   size_t *length);
