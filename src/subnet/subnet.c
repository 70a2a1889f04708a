/* Looking things up in a subnet. */
#include "subnet/subnet.h"

#include <stdlib.h>

enum {
	PARTITION = 0x7fff,
	FULL_MEMBER = 0x8000,
	EXACTLY = 2 << 6,     /* the selector of an MTU, rate or lifetime */
	PACKET_LIFETIME = 16, /* a quarter of a second */
};

typedef int order_function(const void *a, const void *b);

/* The index of the first item that does not come before `key`. */
static size_t lower_bound(const void *key, const void *items, size_t count, size_t size,
			  order_function *order)
{
	size_t low = 0;

	while (low < count) {
		size_t middle = low + (count - low) / 2;

		if (order((const char *)items + middle * size, key) < 0)
			low = middle + 1;
		else
			count = middle;
	}
	return low;
}

static int compare(uint64_t a, uint64_t b)
{
	return (a > b) - (a < b);
}

static uint64_t record_rank(const struct ibv_path_record *record)
{
	return (uint64_t)be16toh(record->slid) << 32 | (uint64_t)be16toh(record->dlid) << 16 |
	       (~be16toh(record->pkey) & PARTITION);
}

int subnet_record_order(const void *a, const void *b)
{
	return compare(record_rank(a), record_rank(b));
}

static int lid_order(const void *a, const void *b)
{
	return compare(((const struct subnet_node *)a)->lid, ((const struct subnet_node *)b)->lid);
}

int subnet_gid_order(const void *a, const void *b)
{
	int order = memcmp(a, b, sizeof(union ibv_gid));

	return order ? order : lid_order(a, b);
}

static const struct subnet_node *listed_nodes(const struct subnet *subnet)
{
	return (const void *)&subnet->records[subnet->record_count];
}

struct subnet_node subnet_node_at(const struct subnet *subnet, uint32_t index)
{
	if (subnet->kind == SUBNET_RECORDS)
		return listed_nodes(subnet)[index];
	return (struct subnet_node){ gid_from_lid((uint16_t)(index + 1)), index + 1 };
}

/* The only node that can be the wanted one, if there is any. */
static struct subnet_node candidate(const struct subnet *subnet, const struct subnet_node *wanted)
{
	size_t count = subnet->node_count, index;

	if (subnet->kind != SUBNET_RECORDS) {
		index = (wanted->lid ? wanted->lid : be64toh(wanted->gid.global.interface_id)) - 1;
		return subnet_node_at(subnet, min_u64(index & UINT16_MAX, count - 1));
	}

	const struct subnet_node *nodes = listed_nodes(subnet) + (wanted->lid ? 0 : count);

	index = lower_bound(wanted, nodes, count, sizeof(*nodes),
			    wanted->lid ? lid_order : subnet_gid_order);
	return nodes[min_u64(index, count - 1)];
}

bool subnet_find_node(const struct subnet *subnet, uint32_t lid, const union ibv_gid *gid,
		      struct subnet_node *node)
{
	struct subnet_node wanted = { .lid = lid };
	bool has_gid = gid && !gid_is_zero(gid);

	if (has_gid)
		wanted.gid = *gid;
	*node = candidate(subnet, &wanted);
	return (lid || has_gid) && (!lid || node->lid == lid) &&
	       (!has_gid || gid_equal(&node->gid, gid));
}

/* `record` comes with its LIDs and P_Key set. */
static bool find_listed(const struct subnet *subnet, bool any_partition,
			struct ibv_path_record *record)
{
	size_t index = lower_bound(record, subnet->records, subnet->record_count, sizeof(*record),
				   subnet_record_order);
	const struct ibv_path_record *found = &subnet->records[index];

	if (index == subnet->record_count || found->slid != record->slid ||
	    found->dlid != record->dlid || (!any_partition && subnet_record_order(found, record)))
		return false;
	*record = *found;
	return true;
}

bool subnet_find_path(const struct subnet *subnet, const struct path_query *query,
		      struct ibv_path_record *record)
{
	struct subnet_node source, destination;

	if (!subnet_find_node(subnet, query->slid, &query->sgid, &source) ||
	    !subnet_find_node(subnet, query->dlid, &query->dgid, &destination))
		return false;
	*record = (struct ibv_path_record){
		.dgid = destination.gid,
		.sgid = source.gid,
		.dlid = htobe16((uint16_t)destination.lid),
		.slid = htobe16((uint16_t)source.lid),
		.reversible_numpath = IBV_PATH_RECORD_REVERSIBLE,
		.pkey = htobe16(FULL_MEMBER | (query->pkey ? query->pkey : PARTITION)),
		.mtu = EXACTLY | IBV_MTU_4096,
		.rate = EXACTLY | IBV_RATE_200_GBPS,
		.packetlifetime = EXACTLY | PACKET_LIFETIME,
	};
	if (subnet->kind == SUBNET_TORUS)
		record->qosclass_sl = htobe16(
			torus_sl(&subnet->torus, (uint16_t)source.lid, (uint16_t)destination.lid));
	return subnet->kind != SUBNET_RECORDS || find_listed(subnet, !query->pkey, record);
}

bool subnet_next_partition(const struct subnet *subnet, struct ibv_path_record *record)
{
	uint16_t partition = be16toh(record->pkey) & PARTITION;

	record->pkey = htobe16(partition - 1);
	return subnet->kind == SUBNET_RECORDS && partition && find_listed(subnet, true, record);
}
