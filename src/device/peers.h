/*
 * EFA's address handle numbers. All the handles to one GID in one protection domain share a number,
 * and a receive's completion names its sender by that number.
 */
#pragma once

#include "util/route.h"
#include "util/table.h"

enum {
	NO_PEER_NUMBER = 0xffff
};

struct peer {
	struct table_node by_address, by_number;
	union ibv_gid gid;
	uint32_t domain, handles;
};

/* Zeroed memory has none. */
struct peers {
	struct table by_address, by_number;
	struct peer *latest;
	struct peer stranger; /* the latest sender that had no handle; no domain is 0 */
	uint16_t next_number;
};

/* Counts one more handle, of fewer than NO_PEER_NUMBER in all. Returns NULL without memory. */
struct peer *peers_take(struct peers *peers, uint32_t domain, const union ibv_gid *gid);
void peers_give_back(struct peers *peers, struct peer *peer);
/* NO_PEER_NUMBER if the domain has no handle to this GID. */
uint16_t peers_number(struct peers *peers, uint32_t domain, const union ibv_gid *gid);
void peers_finish(struct peers *peers);

static inline uint16_t peer_number(const struct peer *peer)
{
	return peer ? (uint16_t)peer->by_number.key : NO_PEER_NUMBER;
}
