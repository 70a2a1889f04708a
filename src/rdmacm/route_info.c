#include "rdmacm/route_info.h"

#include <stdlib.h>

#include "rdmacm/address.h"
#include "util/clock.h"
#include "verbs/private.h"

/* The hint is a bare record, or a record with its flags. */
static int find_record(const struct rdma_addrinfo *hints, uint64_t asked,
		       struct ibv_path_record *record)
{
	size_t length = hints->ai_route_len;

	if (!hints->ai_route ||
	    (length != sizeof(*record) && length != sizeof(struct ibv_path_data)))
		return refuse(
			EINVAL,
			"ai_route_len is %zu, but ai_route must hold one struct ibv_path_record "
			"(%zu bytes) or ibv_path_data (%zu)",
			length, sizeof(*record), sizeof(struct ibv_path_data));
	memcpy(record, (const char *)hints->ai_route + length - sizeof(*record), sizeof(*record));

	struct path_query query = path_query_from_record(record);

	if (anyverbs_find_path(session.context, &query, asked, record))
		return 0;
	return refuse(ENODATA, "there is no path from LID %u, GID %s to LID %u, GID %s", query.slid,
		      gid_format(&query.sgid).text, query.dlid, gid_format(&query.dgid).text);
}

static bool set_route(struct rdma_addrinfo *info, const struct ibv_path_record *record)
{
	struct ibv_path_data *route = malloc(sizeof(*route));

	if (!route)
		return false;
	*route = (struct ibv_path_data){ .flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY |
						  IBV_PATH_FLAG_BIDIRECTIONAL,
					 .path = *record };
	info->ai_route = route;
	info->ai_route_len = sizeof(*route);
	return true;
}

/* `plain` is the same end as the caller named it, or NULL. */
static struct sockaddr *make_end(const struct ibv_path_record *record, const union ibv_gid *gid,
				 int space, const struct sockaddr *plain)
{
	struct sockaddr_storage *address = malloc(sizeof(*address));

	if (!address)
		return NULL;
	address_make(address, AF_IB, gid, space, plain ? address_port(plain) : 0, 0);
	((struct sockaddr_ib *)address)->sib_pkey = record->pkey;
	((struct sockaddr_ib *)address)->sib_flowinfo =
		htobe32(be32toh(record->flowlabel_hoplimit) >> 8);
	return (struct sockaddr *)address;
}

static void prepend_by_gid(struct rdma_addrinfo **info, const struct ibv_path_record *record)
{
	struct rdma_addrinfo *plain = *info, *first = malloc(sizeof(*first));

	if (!first)
		return;
	*first = (struct rdma_addrinfo){
		.ai_flags = plain->ai_flags,
		.ai_family = AF_IB,
		.ai_qp_type = plain->ai_qp_type,
		.ai_port_space = plain->ai_port_space,
		.ai_src_len = sizeof(struct sockaddr_ib),
		.ai_dst_len = sizeof(struct sockaddr_ib),
		.ai_src_addr =
			make_end(record, &record->sgid, plain->ai_port_space, plain->ai_src_addr),
		.ai_dst_addr =
			make_end(record, &record->dgid, plain->ai_port_space, plain->ai_dst_addr),
	};
	if (!first->ai_src_addr || !first->ai_dst_addr || !set_route(first, record)) {
		free(first->ai_src_addr);
		free(first->ai_dst_addr);
		free(first);
		return;
	}
	first->ai_next = plain;
	*info = first;
}

void route_info_add(struct rdma_addrinfo **info, const struct rdma_addrinfo *hints)
{
	uint64_t asked = clock_now();
	struct ibv_path_record record = { 0 };
	const struct sockaddr *destination = (*info)->ai_dst_addr;

	if (!session_enter("rdma_getaddrinfo") ||
	    session_leave(find_record(hints, asked, &record)) || !set_route(*info, &record))
		return;
	/* A peer that is named by IP address is connected to by that address. */
	if (!destination || destination->sa_family == AF_IB)
		prepend_by_gid(info, &record);
}
