#include "subnet/administrator.h"

#include <infiniband/umad_sa_mcm.h>
#include <stdio.h>
#include <stdlib.h>

#define SA_STATUS(code) (UMAD_SA_STATUS_##code << 8)
#define HEADER_BYTES offsetof(struct umad_sa_packet, data)

/* The bits of a PathRecord's component mask. */
enum {
	PATH_SERVICE_ID = 3 << 0,
	PATH_DGID = 1 << 2,
	PATH_SGID = 1 << 3,
	PATH_DLID = 1 << 4,
	PATH_SLID = 1 << 5,
	PATH_REVERSIBLE = 1 << 11,
	PATH_PKEY = 1 << 13,
	PATH_SL = 1 << 15,
	/* Each of these comes right after the bit of its selector. */
	PATH_MTU = 1 << 17,
	PATH_RATE = 1 << 19,
	PATH_LIFETIME = 1 << 21,
};

enum {
	RESPONSE_TIME = 18, /* about a second */
	RMPP_DATA = 1,
	RMPP_FIRST_AND_LAST = 2 | 4,
};

struct exchange {
	const struct subnet *subnet;
	const struct umad_sa_packet *request;
	uint64_t mask;
	FILE *records;
	size_t count;
};

static void add_record(struct exchange *exchange, const void *record, size_t size)
{
	fwrite(record, size, 1, exchange->records);
	exchange->count++;
}

static uint16_t describe_class(struct exchange *exchange)
{
	struct umad_class_port_info info = {
		.base_ver = UMAD_BASE_VERSION,
		.class_ver = UMAD_SA_CLASS_VERSION,
		.cap_mask = htobe16(UMAD_SA_CAP_MASK_IS_UD_MCAST_SUP),
		.cap_mask2_resp_time = htobe32(RESPONSE_TIME),
	};

	add_record(exchange, &info, sizeof(info));
	return 0;
}

/* Rates are not numbered in order of speed. These are in Gb/s, rounded down. */
static unsigned rank(uint64_t component, uint8_t field)
{
	static const uint16_t speeds[] = { 0,   0,   2,  10,  30,  5,   20,  40,  60,
					   80,  120, 14, 56,  112, 168, 25,  100, 200,
					   300, 28,  50, 400, 600, 800, 1200 };
	uint8_t value = umad_sa_get_rate_mtu_or_life(field);

	return component == PATH_RATE && value < ARRAY_SIZE(speeds) ? speeds[value] : value;
}

static bool selects(uint64_t mask, uint64_t component, uint8_t wanted, uint8_t actual)
{
	if (!(mask & component))
		return true;
	switch (mask & component >> 1 ? wanted >> UMAD_SA_SELECTOR_SHIFT
				      : UMAD_SA_SELECTOR_EXACTLY) {
	case UMAD_SA_SELECTOR_GREATER_THAN:
		return rank(component, actual) > rank(component, wanted);
	case UMAD_SA_SELECTOR_LESS_THAN:
		return rank(component, actual) < rank(component, wanted);
	case UMAD_SA_SELECTOR_EXACTLY:
		return rank(component, actual) == rank(component, wanted);
	default:
		return true;
	}
}

static bool satisfies(const struct ibv_path_record *path, const struct ibv_path_record *wanted,
		      uint64_t mask)
{
	return (!(mask & PATH_SL) || path_record_sl(path) == path_record_sl(wanted)) &&
	       (!(mask & PATH_REVERSIBLE) ||
		!(wanted->reversible_numpath & ~path->reversible_numpath &
		  IBV_PATH_RECORD_REVERSIBLE)) &&
	       selects(mask, PATH_MTU, wanted->mtu, path->mtu) &&
	       selects(mask, PATH_RATE, wanted->rate, path->rate) &&
	       selects(mask, PATH_LIFETIME, wanted->packetlifetime, path->packetlifetime);
}

/* The nodes that one end of a query covers. */
struct end {
	uint32_t count;
	uint16_t lid; /* 0 for every node */
};

static struct end find_end(const struct subnet *subnet, bool has_lid, __be16 lid, bool has_gid,
			   const union ibv_gid *gid)
{
	struct subnet_node node;

	if (!has_lid && !has_gid)
		return (struct end){ .count = subnet->node_count };
	if (!subnet_find_node(subnet, has_lid ? be16toh(lid) : 0, has_gid ? gid : NULL, &node))
		return (struct end){ .count = 0 };
	return (struct end){ 1, (uint16_t)node.lid };
}

static uint16_t lid_at(const struct subnet *subnet, struct end end, uint64_t index)
{
	return end.lid ? end.lid : (uint16_t)subnet_node_at(subnet, (uint32_t)index).lid;
}

static uint16_t find_paths(struct exchange *exchange)
{
	const struct subnet *subnet = exchange->subnet;
	bool is_table = exchange->request->mad_hdr.method == UMAD_SA_METHOD_GET_TABLE;
	uint64_t mask = exchange->mask;
	struct ibv_path_record wanted, path;

	memcpy(&wanted, exchange->request->data, sizeof(wanted));

	struct end from =
		find_end(subnet, mask & PATH_SLID, wanted.slid, mask & PATH_SGID, &wanted.sgid);
	struct end to =
		find_end(subnet, mask & PATH_DLID, wanted.dlid, mask & PATH_DGID, &wanted.dgid);
	uint64_t pairs = (uint64_t)from.count * to.count;

	if (pairs > ADMINISTRATOR_MAX_RECORDS)
		return SA_STATUS(NO_RESOURCES);
	for (uint64_t pair = 0; pair < pairs; pair++) {
		struct path_query query = { .slid = lid_at(subnet, from, pair / to.count),
					    .dlid = lid_at(subnet, to, pair % to.count),
					    .pkey = mask & PATH_PKEY ? be16toh(wanted.pkey) : 0 };

		for (bool exists = subnet_find_path(subnet, &query, &path); exists;
		     exists = !query.pkey && subnet_next_partition(subnet, &path)) {
			if (!satisfies(&path, &wanted, mask))
				continue;
			if (mask & PATH_SERVICE_ID)
				path.service_id = wanted.service_id;
			add_record(exchange, &path, sizeof(path));
			if (!is_table)
				break;
		}
	}
	if (is_table || exchange->count == 1)
		return 0;
	return exchange->count ? SA_STATUS(TOO_MANY_RECORDS) : SA_STATUS(NO_RECORDS);
}

/* A datagram reaches each QP that is attached to its group, so membership needs no record. */
static uint16_t join_or_leave(struct exchange *exchange)
{
	const uint64_t required = UMAD_SA_MCM_COMP_MASK_MGID | UMAD_SA_MCM_COMP_MASK_PORT_GID |
				  UMAD_SA_MCM_COMP_MASK_JOIN_STATE;
	struct umad_sa_mcmember_record member;
	struct subnet_node node;
	union ibv_gid group, port;

	memcpy(&member, exchange->request->data, sizeof(member));
	memcpy(&group, member.mgid, sizeof(group));
	memcpy(&port, member.portgid, sizeof(port));
	if ((exchange->mask & required) != required)
		return SA_STATUS(INSUF_COMPS);
	if (group.raw[0] != 0xff || !subnet_find_node(exchange->subnet, 0, &port, &node))
		return SA_STATUS(INVALID_GID);
	member.mlid = htobe16(multicast_lid(&group));
	member.mtu = umad_sa_set_rate_mtu_or_life(UMAD_SA_SELECTOR_EXACTLY, IBV_MTU_4096);
	member.rate = umad_sa_set_rate_mtu_or_life(UMAD_SA_SELECTOR_EXACTLY, IBV_RATE_200_GBPS);
	member.pkt_life = umad_sa_set_rate_mtu_or_life(UMAD_SA_SELECTOR_EXACTLY, RESPONSE_TIME);
	member.scope_state = (uint8_t)(group.raw[1] << 4 | (member.scope_state & 0xf));
	add_record(exchange, &member, sizeof(member));
	return 0;
}

static const struct operation {
	uint16_t attribute;
	uint8_t method;
	uint8_t record_size;
	/* Returns the response's status. */
	uint16_t (*perform)(struct exchange *exchange);
} operations[] = {
	{ UMAD_ATTR_CLASS_PORT_INFO, UMAD_METHOD_GET, sizeof(struct umad_class_port_info),
	  describe_class },
	{ UMAD_SA_ATTR_PATH_REC, UMAD_METHOD_GET, sizeof(struct ibv_path_record), find_paths },
	{ UMAD_SA_ATTR_PATH_REC, UMAD_SA_METHOD_GET_TABLE, sizeof(struct ibv_path_record),
	  find_paths },
	{ UMAD_SA_ATTR_MCMEMBER_REC, UMAD_METHOD_SET, sizeof(struct umad_sa_mcmember_record),
	  join_or_leave },
	{ UMAD_SA_ATTR_MCMEMBER_REC, UMAD_SA_METHOD_DELETE, sizeof(struct umad_sa_mcmember_record),
	  join_or_leave },
};

static uint16_t perform(struct exchange *exchange, struct umad_sa_packet *response)
{
	const struct umad_hdr *header = &exchange->request->mad_hdr;

	if (header->base_version != UMAD_BASE_VERSION ||
	    header->class_version != UMAD_SA_CLASS_VERSION)
		return UMAD_STATUS_BAD_VERSION;
	for (size_t i = 0; i < ARRAY_SIZE(operations); i++) {
		if (operations[i].attribute == be16toh(header->attr_id) &&
		    operations[i].method == header->method) {
			response->attr_offset = htobe16(operations[i].record_size / 8);
			return operations[i].perform(exchange);
		}
	}
	return UMAD_STATUS_ATTR_NOT_SUPPORTED;
}

static uint8_t response_method(uint8_t method)
{
	return method == UMAD_METHOD_SET ? UMAD_METHOD_GET_RESP : method | UMAD_METHOD_RESP_MASK;
}

void *administrator_answer(const struct subnet *subnet, const struct umad_sa_packet *request,
			   size_t *length)
{
	struct umad_sa_packet head = { .mad_hdr = request->mad_hdr,
				       .comp_mask = request->comp_mask };
	struct exchange exchange = { subnet, request, .mask = be64toh(request->comp_mask) };
	char *records = NULL, *response = NULL;
	size_t bytes = 0;

	exchange.records = open_memstream(&records, &bytes);
	if (!exchange.records)
		return NULL;
	head.mad_hdr.method = response_method(request->mad_hdr.method);
	head.mad_hdr.status = htobe16(perform(&exchange, &head));

	bool failed = ferror(exchange.records);

	failed |= fclose(exchange.records) != 0;
	if (head.mad_hdr.status)
		bytes = 0;
	*length = sizeof(head);
	if (request->mad_hdr.method == UMAD_SA_METHOD_GET_TABLE && !head.mad_hdr.status) {
		*length = HEADER_BYTES + bytes;
		head.rmpp_hdr = (struct umad_rmpp_hdr){
			.rmpp_version = UMAD_RMPP_VERSION,
			.rmpp_type = RMPP_DATA,
			.rmpp_rtime_flags = UMAD_RMPP_FLAG_ACTIVE | RMPP_FIRST_AND_LAST,
			.seg_num = htobe32(1),
			.paylen_newwin = htobe32(
				(uint32_t)(*length - offsetof(struct umad_sa_packet, sm_key))),
		};
	}
	if (!failed && (response = calloc(1, *length))) {
		memcpy(response, &head, HEADER_BYTES);
		memcpy(response + HEADER_BYTES, records, bytes);
	}
	free(records);
	return response;
}
