#include "device/peers.h"

#include <stdlib.h>

static uint64_t address_key(uint32_t domain, const union ibv_gid *gid)
{
	return table_hash(gid, sizeof(*gid)) ^ domain;
}

static bool is_at(const struct peer *peer, uint32_t domain, const union ibv_gid *gid)
{
	return peer->domain == domain && gid_equal(&peer->gid, gid);
}

static struct peer *find(struct peers *peers, uint32_t domain, const union ibv_gid *gid)
{
	if (likely(peers->latest && is_at(peers->latest, domain, gid)))
		return peers->latest;
	for (struct table_node *node = table_find(&peers->by_address, address_key(domain, gid));
	     node; node = table_find_next(node)) {
		struct peer *peer = container_of(node, struct peer, by_address);

		if (is_at(peer, domain, gid))
			return peers->latest = peer;
	}
	return NULL;
}

static struct peer *add(struct peers *peers, uint32_t domain, const union ibv_gid *gid)
{
	struct peer *peer = malloc(sizeof(*peer));

	if (!peer)
		return NULL;
	*peer = (struct peer){ .gid = *gid, .domain = domain };
	peers->stranger.domain = 0;
	while (peers->next_number == NO_PEER_NUMBER ||
	       table_find(&peers->by_number, peers->next_number))
		peers->next_number++;
	table_insert(&peers->by_number, &peer->by_number, peers->next_number++);
	table_insert(&peers->by_address, &peer->by_address, address_key(domain, gid));
	return peer;
}

struct peer *peers_take(struct peers *peers, uint32_t domain, const union ibv_gid *gid)
{
	struct peer *peer = find(peers, domain, gid);

	if (!peer)
		peer = add(peers, domain, gid);
	if (peer)
		peer->handles++;
	return peer;
}

void peers_give_back(struct peers *peers, struct peer *peer)
{
	if (--peer->handles)
		return;
	table_remove(&peers->by_address, &peer->by_address);
	table_remove(&peers->by_number, &peer->by_number);
	peers->latest = NULL;
	free(peer);
}

uint16_t peers_number(struct peers *peers, uint32_t domain, const union ibv_gid *gid)
{
	struct peer *stranger = &peers->stranger;

	if (is_at(stranger, domain, gid))
		return NO_PEER_NUMBER;

	const struct peer *peer = find(peers, domain, gid);

	if (!peer)
		*stranger = (struct peer){ .gid = *gid, .domain = domain };
	return peer_number(peer);
}

void peers_finish(struct peers *peers)
{
	table_clear(&peers->by_address);
	table_clear(&peers->by_number);
}
