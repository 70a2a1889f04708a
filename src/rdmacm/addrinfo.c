#include "rdmacm/addrinfo.h"

#include <netdb.h>
#include <stdlib.h>

#include "rdmacm/address.h"
#include "rdmacm/channel.h"
#include "rdmacm/route_info.h"
#include "util/thread.h"

struct lookup {
	struct id *id; /* NULL once abandoned */
	char *node, *service;
	struct rdma_addrinfo *hints, *result;
	bool is_running;
};

EXPORT void rdma_freeaddrinfo(struct rdma_addrinfo *res)
{
	while (res) {
		struct rdma_addrinfo *next = res->ai_next;

		free(res->ai_src_addr);
		free(res->ai_dst_addr);
		free(res->ai_src_canonname);
		free(res->ai_dst_canonname);
		free(res->ai_route);
		free(res->ai_connect);
		free(res);
		res = next;
	}
}

/* Returns false if there is no memory. */
static bool copy_address(struct sockaddr **copy, socklen_t *copy_length, const void *address,
			 socklen_t length)
{
	if (!address || !length)
		return true;
	free(*copy);
	*copy = calloc(1, max_u64(length, sizeof(struct sockaddr_storage)));
	*copy_length = length;
	return *copy && memcpy(*copy, address, length);
}

/* Copies the kinds and the two addresses. */
static struct rdma_addrinfo *copy_hints(const struct rdma_addrinfo *hints)
{
	struct rdma_addrinfo *copy = malloc(sizeof(*copy));

	if (!copy)
		return NULL;
	*copy = (struct rdma_addrinfo){ .ai_flags = hints->ai_flags,
					.ai_family = hints->ai_family,
					.ai_qp_type = hints->ai_qp_type,
					.ai_port_space = hints->ai_port_space };
	if (copy_address(&copy->ai_src_addr, &copy->ai_src_len, hints->ai_src_addr,
			 hints->ai_src_len) &&
	    copy_address(&copy->ai_dst_addr, &copy->ai_dst_len, hints->ai_dst_addr,
			 hints->ai_dst_len))
		return copy;
	rdma_freeaddrinfo(copy);
	return NULL;
}

/* Either of the QP type and the port space implies the other. */
static void complete_kinds(struct rdma_addrinfo *info)
{
	bool is_datagram = info->ai_qp_type ? info->ai_qp_type == IBV_QPT_UD
					    : info->ai_port_space == RDMA_PS_UDP ||
						      info->ai_port_space == RDMA_PS_IPOIB;

	if (!info->ai_qp_type)
		info->ai_qp_type = is_datagram ? IBV_QPT_UD : IBV_QPT_RC;
	if (!info->ai_port_space)
		info->ai_port_space = is_datagram ? RDMA_PS_UDP : RDMA_PS_TCP;
}

/* Puts the named address in `info`, which holds the hints. Returns 0 or an EAI_ code. */
static int look_up(struct rdma_addrinfo *info, const char *node, const char *service)
{
	bool is_passive = info->ai_flags & RAI_PASSIVE;
	bool is_numeric = info->ai_flags & RAI_NUMERICHOST;
	/* A GID is written as an IPv6 address. */
	bool is_gid = info->ai_family == AF_IB && info->ai_flags & RAI_FAMILY && is_numeric;
	struct addrinfo *found, hints = {
		.ai_flags = (is_passive ? AI_PASSIVE : 0) | (is_numeric ? AI_NUMERICHOST : 0),
		.ai_family = is_gid                     ? AF_INET6
			     : info->ai_family == AF_IB ? AF_UNSPEC
							: info->ai_family,
		.ai_socktype = info->ai_qp_type == IBV_QPT_UD ? SOCK_DGRAM : SOCK_STREAM,
	};
	struct sockaddr_storage address;
	int error = getaddrinfo(node, service, &hints, &found);

	if (error)
		return error;

	union ibv_gid host = address_host(found->ai_addr);

	if (is_gid)
		address_make(&address, AF_IB, &host, info->ai_port_space,
			     address_port(found->ai_addr), 0);
	else
		memcpy(&address, found->ai_addr, found->ai_addrlen);
	freeaddrinfo(found);
	info->ai_family = address.ss_family;
	info->ai_flags &= RAI_PASSIVE;
	return copy_address(is_passive ? &info->ai_src_addr : &info->ai_dst_addr,
			    is_passive ? &info->ai_src_len : &info->ai_dst_len, &address,
			    address_length((struct sockaddr *)&address))
		       ? 0
		       : EAI_MEMORY;
}

/* Needs no lock. Returns 0 or an EAI_ code. */
static int get_addrinfo(const char *node, const char *service, const struct rdma_addrinfo *hints,
			struct rdma_addrinfo **result)
{
	struct rdma_addrinfo *info = copy_hints(hints ? hints : &(struct rdma_addrinfo){ 0 });
	int error = info ? 0 : EAI_MEMORY;

	if (info && (node || service)) {
		complete_kinds(info);
		error = look_up(info, node, service);
	}
	if (error)
		rdma_freeaddrinfo(info);
	else
		*result = info;
	return error;
}

static int check_question(const char *node, const char *service, const struct rdma_addrinfo *hints)
{
	if (!node && !service && !hints)
		return refuse(EINVAL, "give at least one of node, service and hints");
	if (hints && hints->ai_flags & RAI_SA)
		return refuse(EOPNOTSUPP, "the subnet has no service records; leave out RAI_SA");
	return 0;
}

EXPORT int rdma_getaddrinfo(const char *node, const char *service,
			    const struct rdma_addrinfo *hints, struct rdma_addrinfo **res)
{
	bool wants_route =
		!node && !service && hints && hints->ai_route_len && !(hints->ai_flags & RAI_SA);

	if (!wants_route && SESSION_CALL(check_question(node, service, hints)))
		return -1;

	int error = get_addrinfo(node, service, hints, res);

	if (error)
		refuse(error == EAI_MEMORY ? ENOMEM : ENOENT,
		       "rdma_getaddrinfo: node %s, service %s: %s", node ? node : "NULL",
		       service ? service : "NULL", gai_strerror(error));
	else if (wants_route)
		route_info_add(res, hints);
	return error;
}

static void free_lookup(struct lookup *lookup)
{
	free(lookup->node);
	free(lookup->service);
	rdma_freeaddrinfo(lookup->hints);
	rdma_freeaddrinfo(lookup->result);
	free(lookup);
}

void lookup_abandon(struct id *id)
{
	if (id->lookup && id->lookup->is_running)
		id->lookup->id = NULL;
	else if (id->lookup)
		free_lookup(id->lookup);
	id->lookup = NULL;
}

static void *run_lookup(void *argument)
{
	struct lookup *lookup = argument;
	int error = get_addrinfo(lookup->node, lookup->service, lookup->hints, &lookup->result);

	session_lock();
	lookup->is_running = false;
	if (!lookup->id)
		free_lookup(lookup);
	else if (lookup->id->stage != ID_DEAD && lookup->id->generation == session.generation)
		event_raise(lookup->id,
			    error ? RDMA_CM_EVENT_ADDRINFO_ERROR : RDMA_CM_EVENT_ADDRINFO_RESOLVED,
			    error ? -ENOENT : 0);
	session_unlock();
	return NULL;
}

static int start_lookup(struct id *id, const char *node, const char *service,
			const struct rdma_addrinfo *hints)
{
	int error = id_require(id, ANY_LIVE_STAGE, "");

	if (!error)
		error = check_question(node, service, hints);
	if (error)
		return error;
	if (id->lookup && id->lookup->is_running)
		return refuse(EBUSY, "the id is resolving a name already; wait for its event");

	struct lookup *lookup = malloc(sizeof(*lookup));

	if (!lookup)
		return refuse(ENOMEM, "no memory for a look-up");
	*lookup = (struct lookup){ id,
				   node ? strdup(node) : NULL,
				   service ? strdup(service) : NULL,
				   hints ? copy_hints(hints) : NULL,
				   NULL,
				   true };
	if (!node != !lookup->node || !service != !lookup->service || !hints != !lookup->hints)
		error = refuse(ENOMEM, "no memory for a look-up");
	else
		error = thread_start(NULL, run_lookup, lookup);
	if (error) {
		free_lookup(lookup);
		return error;
	}
	lookup_abandon(id);
	id->lookup = lookup;
	return 0;
}

EXPORT int rdma_resolve_addrinfo(struct rdma_cm_id *id, const char *node, const char *service,
				 const struct rdma_addrinfo *hints)
{
	return CHANNEL_CALL(id, start_lookup(to_id(id), node, service, hints));
}

static int query_lookup(const struct id *id, struct rdma_addrinfo **info)
{
	if (!id->lookup || id->lookup->is_running || !id->lookup->result)
		return refuse(ENODATA,
			      "the id has no result; wait for RDMA_CM_EVENT_ADDRINFO_RESOLVED");
	*info = copy_hints(id->lookup->result);
	return *info ? 0 : refuse(ENOMEM, "no memory for the result");
}

EXPORT int rdma_query_addrinfo(struct rdma_cm_id *id, struct rdma_addrinfo **info)
{
	return SESSION_CALL(query_lookup(to_id(id), info));
}
