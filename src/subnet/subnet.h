/*
 * An InfiniBand subnet: its nodes, and the path record between any two. A subnet is one block with
 * no pointers in it and never changes, so processes share it as sealed memory and any thread may
 * read it.
 */
#pragma once

#include <infiniband/sa.h>

#include "subnet/torus.h"
#include "util/route.h"

enum {
	SUBNET_PROBLEM_SIZE = 512
};

enum subnet_kind {
	SUBNET_SWITCH,  /* every unicast LID, with SL 0 */
	SUBNET_TORUS,   /* LIDs from 1 */
	SUBNET_RECORDS, /* what a file lists */
};

struct subnet_node {
	union ibv_gid gid;
	uint64_t lid;
};

struct subnet {
	char name[256];       /* as the user gave it */
	uint64_t fingerprint; /* of all that follows */
	uint16_t kind;        /* enum subnet_kind */
	struct torus torus;
	uint32_t node_count;
	uint32_t record_count;
	/*
	 * With SUBNET_RECORDS: these, by subnet_record_order(); then the nodes in order of LID; and
	 * the nodes again, in order of GID.
	 */
	struct ibv_path_record records[];
};

/* Each end is named by LID, by GID, or by both. What is zero is left open. */
struct path_query {
	union ibv_gid sgid, dgid;
	uint16_t slid, dlid, pkey;
	uint16_t reserved[1];
};

/*
 * Makes the subnet that `name` stands for: "switch", "torus:4x4" or a file of path records. Returns
 * memory to free(), or NULL after writing what is wrong to `problem`.
 */
struct subnet *subnet_load(const char *name, char problem[SUBNET_PROBLEM_SIZE]);
/* Whether subnet_load() would take `name` for a file's. */
bool subnet_names_file(const char *name);
size_t subnet_bytes(const struct subnet *subnet);

/* Returns a descriptor of sealed memory that holds a copy, or -1 and sets errno. */
int subnet_share(const struct subnet *subnet);
/* Maps and checks such memory. Returns NULL and sets errno if that fails. */
const struct subnet *subnet_map(int descriptor);
void subnet_unmap(const struct subnet *subnet);

/* `index` is below node_count, and LIDs grow with it. */
struct subnet_node subnet_node_at(const struct subnet *subnet, uint32_t index);
/* Finds the node that has this LID, unless 0, and this GID, unless NULL or zero. */
bool subnet_find_node(const struct subnet *subnet, uint32_t lid, const union ibv_gid *gid,
		      struct subnet_node *node);
/* Returns false if there is no such path. An open P_Key prefers the default partition. */
bool subnet_find_path(const struct subnet *subnet, const struct path_query *query,
		      struct ibv_path_record *record);
/* Replaces a path with the same two nodes' in the next lower partition, if they have one. */
bool subnet_next_partition(const struct subnet *subnet, struct ibv_path_record *record);

/* By source LID, then destination LID, then falling partition. */
int subnet_record_order(const void *a, const void *b);
/* By GID, then LID. */
int subnet_gid_order(const void *a, const void *b);

static inline uint8_t path_record_sl(const struct ibv_path_record *record)
{
	return be16toh(record->qosclass_sl) & 0xf;
}

/* What a record with some of its fields filled in asks for. */
static inline struct path_query path_query_from_record(const struct ibv_path_record *record)
{
	return (struct path_query){ .sgid = record->sgid,
				    .dgid = record->dgid,
				    .slid = be16toh(record->slid),
				    .dlid = be16toh(record->dlid),
				    .pkey = be16toh(record->pkey) };
}
