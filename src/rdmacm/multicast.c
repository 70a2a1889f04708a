#include "rdmacm/multicast.h"

#include <stdlib.h>

#include "rdmacm/address.h"
#include "rdmacm/channel.h"
#include "rdmacm/path.h"
#include "wire/burst.h"
#include "wire/bytes.h"

enum {
	HOP_LIMIT = 64,
	/* The first word of a group's GID on InfiniBand: link-local scope, and who made it. */
	PREFIX_IPV4 = 0x401b,
	PREFIX_IPV6 = 0x601b,
	PREFIX_SUBNET_MADE = 0xa01b,
	LINK_LOCAL_GROUP = 0xff12,
};

/* IPoIB's mapping (RFC 4391). The UDP port space has groups of its own. */
static union ibv_gid infiniband_gid(const struct id *id, const struct sockaddr *address)
{
	union ibv_gid host = address_host(address), gid = { 0 };
	bool is_ipv4 = address->sa_family == AF_INET;
	uint16_t signature = is_ipv4 ? PREFIX_IPV4 : PREFIX_IPV6;

	if (gid_is_zero(&host)) {
		signature = PREFIX_SUBNET_MADE;
		random_fill(&gid.global.interface_id, sizeof(gid.global.interface_id));
	} else if (address->sa_family == AF_IB || load_be16(host.raw + 2) == PREFIX_SUBNET_MADE) {
		return host;
	} else if (is_ipv4) {
		store_be32(gid.raw + 12, load_be32(host.raw + 12) & 0x0fffffff);
	} else {
		gid = host;
	}
	if (signature != PREFIX_SUBNET_MADE && id->rdma.ps == RDMA_PS_UDP)
		signature = (signature & 0xff00) | 1;
	store_be16(store_be16(gid.raw, LINK_LOCAL_GROUP), signature);
	store_be16(gid.raw + 4, be16toh(id->rdma.route.addr.addr.ibaddr.pkey) | 0x8000);
	return gid;
}

static bool finish_join(struct event *event)
{
	const struct group *group = event->group;
	struct ibv_qp *qp = event->owner->rdma.qp;

	if (qp && !group->is_send_only)
		event->rdma.status = -ibv_attach_mcast(qp, &group->gid, group->lid);
	if (event->rdma.status)
		event->rdma.event = RDMA_CM_EVENT_MULTICAST_ERROR;
	return true;
}

static int check_join(const struct id *id, const struct sockaddr *address)
{
	int error = id_require(id, STAGE(ID_BOUND) | STAGE(ID_HAS_ADDRESS),
			       "join after rdma_bind_addr or rdma_resolve_addr");

	if (error)
		return error;
	if (!id->rdma.verbs)
		return refuse(EINVAL,
			      "the id has no device; bind it to an address, not the wildcard");
	if (!id_is_datagram(id))
		return refuse(EINVAL, "only an id for UD, as in RDMA_PS_UDP, can join a group");
	if (!address_length(address))
		return refuse(EINVAL, "the group's address must be AF_INET, AF_INET6 or AF_IB");

	union ibv_gid host = address_host(address);

	if (!gid_is_multicast(&host) && (session.is_ethernet || !gid_is_zero(&host)))
		return refuse(EINVAL, "%s is not a multicast address", gid_format(&host).text);
	return 0;
}

static int join(struct id *id, const struct sockaddr *address, bool is_send_only, void *context)
{
	int error = check_join(id, address);

	if (error)
		return error;

	struct group *group = calloc(1, sizeof(*group));
	struct event *event = group ? event_create(id, RDMA_CM_EVENT_MULTICAST_JOIN, 0) : NULL;

	if (!event) {
		free(group);
		return refuse(ENOMEM, "no memory to join a group");
	}
	memcpy(&group->address, address, address_length(address));
	group->is_send_only = is_send_only;
	group->gid = session.is_ethernet ? address_host(address) : infiniband_gid(id, address);
	if (!session.is_ethernet)
		group->lid = multicast_lid(&group->gid);
	list_append(&id->groups, &group->link);

	struct ibv_sa_path_rec path = { .sgid = id->rdma.route.addr.addr.ibaddr.sgid,
					.dgid = group->gid,
					.dlid = htobe16(group->lid),
					.hop_limit = HOP_LIMIT,
					.traffic_class = id->type_of_service };

	event->rdma.param.ud = (struct rdma_ud_param){ .private_data = context,
						       .ah_attr = path_ah_attr(&path),
						       .qp_num = MULTICAST_QP,
						       .qkey = RDMA_UDP_QKEY };
	event->group = group;
	event->finish = finish_join;
	event_post(event);
	return 0;
}

EXPORT int rdma_join_multicast(struct rdma_cm_id *id, struct sockaddr *addr, void *context)
{
	return CHANNEL_CALL(id, join(to_id(id), addr, false, context));
}

static int join_with(struct id *id, const struct rdma_cm_join_mc_attr_ex *attr, void *context)
{
	const uint32_t both = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS;

	if (attr->comp_mask != both)
		return refuse(attr->comp_mask & ~both ? EOPNOTSUPP : EINVAL,
			      "comp_mask is %#x, but must be ADDRESS and JOIN_FLAGS (%#x)",
			      attr->comp_mask, both);
	if (attr->join_flags >= RDMA_MC_JOIN_FLAG_RESERVED)
		return refuse(EINVAL,
			      "join_flags is %u, but must be FULLMEMBER or SENDONLY_FULLMEMBER",
			      attr->join_flags);
	return join(id, attr->addr, attr->join_flags == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER,
		    context);
}

EXPORT int rdma_join_multicast_ex(struct rdma_cm_id *id,
				  struct rdma_cm_join_mc_attr_ex *mc_join_attr, void *context)
{
	return CHANNEL_CALL(id, join_with(to_id(id), mc_join_attr, context));
}

static int leave(struct id *id, const struct sockaddr *address)
{
	int error = id_require(id, ANY_LIVE_STAGE, "");

	if (!error && !address_length(address))
		return refuse(EINVAL, "the group's address must be AF_INET, AF_INET6 or AF_IB");
	if (error)
		return error;
	list_for_each(struct group, group, &id->groups, link) {
		if (memcmp(&group->address, address, address_length(address)) != 0)
			continue;
		list_remove(&group->link);
		channel_drop_events(id, group);
		if (id->rdma.qp && !group->is_send_only)
			ibv_detach_mcast(id->rdma.qp, &group->gid, group->lid);
		if (id->is_synchronous)
			channel_release_kept_event(id);
		channel_await_acknowledgements(&group->unacknowledged);
		free(group);
		return 0;
	}
	return refuse(EADDRNOTAVAIL, "the id has joined no group by this address");
}

EXPORT int rdma_leave_multicast(struct rdma_cm_id *id, struct sockaddr *addr)
{
	return SESSION_CALL(leave(to_id(id), addr));
}

void multicast_forget(struct id *id)
{
	list_for_each_safe(struct group, group, &id->groups, link)
		free(group);
}
