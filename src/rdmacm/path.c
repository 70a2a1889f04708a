#include "rdmacm/path.h"

#include "rdmacm/address.h"
#include "rdmacm/channel.h"
#include "util/clock.h"
#include "verbs/private.h"

enum {
	SELECT_EXACTLY = 2,
	/* A quarter of a second, as the kernel assumes for RoCE. An ACK may take twice as long. */
	PACKET_LIFETIME = 16,
	ETHERNET_HOP_LIMIT = 64,
	PERMISSIVE_LID = 0xffff,
	FLOW_LABEL_MASK = 0xfffff,
};

static const struct ibv_sa_path_rec blank = { .reversible = 1,
					      .numb_path = 1,
					      .mtu_selector = SELECT_EXACTLY,
					      .rate_selector = SELECT_EXACTLY,
					      .packet_life_time_selector = SELECT_EXACTLY };

static void publish(struct id *id)
{
	id->rdma.route.path_rec = &id->path;
	id->rdma.route.num_paths = 1;
}

static void unpack(struct ibv_sa_path_rec *path, const struct ibv_path_record *record)
{
	uint32_t flow_and_hops = be32toh(record->flowlabel_hoplimit);

	*path = blank;
	path->sgid = record->sgid;
	path->dgid = record->dgid;
	path->slid = record->slid;
	path->dlid = record->dlid;
	path->flow_label = htobe32(flow_and_hops >> 8 & FLOW_LABEL_MASK);
	path->hop_limit = (uint8_t)flow_and_hops;
	path->traffic_class = record->tclass;
	path->pkey = record->pkey;
	path->sl = path_record_sl(record);
	path->mtu = record->mtu & 0x3f;
	path->rate = record->rate & 0x3f;
	path->packet_life_time = record->packetlifetime & 0x3f;
}

/* Stands in for IPoIB's ARP: the LID of the node whose program has bound the destination. */
static uint16_t locate(const struct id *id)
{
	const struct sockaddr *address = &id->rdma.route.addr.dst_addr;
	struct cm_binding destination = { .address = address_host(address),
					  .space = id->binding.space,
					  .port = address_port(address),
					  .family = address->sa_family };
	uint16_t lid = 0;

	control_ask(&session.control, CM_LOCATE, &destination, sizeof(destination), &lid,
		    sizeof(lid));
	return lid ? lid : session.lid;
}

static int ask_administrator(struct id *id)
{
	struct rdma_ib_addr *ends = &id->rdma.route.addr.addr.ibaddr;
	struct path_query query = { .pkey = be16toh(ends->pkey) };
	struct ibv_path_record record;

	if (id->binding.family == AF_IB)
		query.dgid = ends->dgid;
	else
		query.dlid = locate(id);
	if (!anyverbs_find_path(session.context, &query, clock_now(), &record))
		return EINVAL;
	unpack(&id->path, &record);
	ends->dgid = record.dgid;
	return 0;
}

/* The one place where a route's path record is made. Returns 0, or an errno value for the event. */
static int find_path(struct id *id)
{
	const struct rdma_ib_addr *ends = &id->rdma.route.addr.addr.ibaddr;
	struct ibv_sa_path_rec *path = &id->path;
	struct ibv_port_attr port;
	int error = ibv_query_port(session.context, SESSION_PORT, &port);

	if (error)
		return error;
	if (!session.is_ethernet && !gid_is_multicast(&ends->dgid))
		return ask_administrator(id);
	*path = blank;
	path->sgid = ends->sgid;
	path->dgid = ends->dgid;
	path->pkey = ends->pkey;
	path->mtu = port.active_mtu;
	path->rate = IBV_RATE_200_GBPS;
	path->packet_life_time = PACKET_LIFETIME;
	if (session.is_ethernet) {
		path->hop_limit = ETHERNET_HOP_LIMIT;
		path->traffic_class = id->type_of_service;
		path->flow_label = htobe32(random_draw(&session.random) & FLOW_LABEL_MASK);
		return 0;
	}
	path->slid = path->dlid = htobe16(port.lid);
	return 0;
}

static int finish_route(struct id *id)
{
	publish(id);
	id->stage = ID_HAS_ROUTE;
	return event_raise(id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
}

static int resolve_route(struct id *id)
{
	int error = id_require(id, STAGE(ID_HAS_ADDRESS), "call rdma_resolve_addr first, and once");

	if (error)
		return error;
	error = find_path(id);
	if (!error)
		return finish_route(id);

	union ibv_gid host = address_host(&id->rdma.route.addr.dst_addr);

	explain("the subnet has no path from LID %u to the node of %s, port %u", session.lid,
		gid_format(&host).text, address_port(&id->rdma.route.addr.dst_addr));
	return event_raise(id, RDMA_CM_EVENT_ROUTE_ERROR, -error);
}

EXPORT int rdma_resolve_route(struct rdma_cm_id *id, UNUSED int timeout_ms)
{
	return CHANNEL_CALL(id, resolve_route(to_id(id)));
}

int path_set(struct id *id, const void *records, size_t length)
{
	const uint32_t wanted =
		IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL;
	struct ibv_path_data data;
	int error = id_require(id, STAGE(ID_HAS_ADDRESS), "set a path after rdma_resolve_addr");

	if (error)
		return error;
	if (length % sizeof(data))
		return refuse(EINVAL, "optlen is %zu, but each struct ibv_path_data takes %zu",
			      length, sizeof(data));
	for (size_t at = 0; at < length; at += sizeof(data)) {
		memcpy(&data, (const char *)records + at, sizeof(data));
		if (data.flags == wanted) {
			unpack(&id->path, &data.path);
			return finish_route(id);
		}
	}
	return refuse(EINVAL, "no path has the flags GMP, PRIMARY and BIDIRECTIONAL (%#x)", wanted);
}

void path_from_request(struct id *id)
{
	const struct cm_message *request = &id->request;
	struct route back =
		request->kind == CM_REQ ? route_reversed(&request->route) : id->peer.route;
	struct ibv_sa_path_rec *path = &id->path;

	*path = blank;
	path->sgid = back.sgid;
	path->dgid = back.dgid;
	path->slid = session.is_ethernet ? 0 : htobe16(back.slid);
	path->dlid = session.is_ethernet ? 0 : htobe16(back.dlid);
	path->flow_label = htobe32(back.flow_label);
	path->hop_limit = back.hop_limit;
	path->traffic_class = back.traffic_class;
	path->sl = back.sl;
	path->pkey = htobe16(request->pkey);
	path->mtu = request->mtu;
	path->rate = request->rate;
	path->packet_life_time = request->ack_timeout - (request->ack_timeout > 0);
	id->rdma.route.addr.addr.ibaddr =
		(struct rdma_ib_addr){ path->sgid, path->dgid, path->pkey };
	if (request->kind == CM_REQ)
		publish(id);
}

void path_to_request(struct id *id)
{
	const struct ibv_sa_path_rec *path = &id->path;
	struct cm_message *request = &id->request;

	id->peer.route = (struct route){ .sgid = path->sgid,
					 .dgid = path->dgid,
					 .flow_label = be32toh(path->flow_label),
					 .slid = be16toh(path->slid),
					 .dlid = be16toh(path->dlid),
					 .sl = path->sl,
					 .traffic_class = path->traffic_class,
					 .hop_limit = path->hop_limit,
					 .is_global = session.is_ethernet || path->hop_limit > 1 };
	request->route = id->peer.route;
	if (session.is_ethernet)
		request->route.slid = request->route.dlid = PERMISSIVE_LID;
	request->subnet_local = path->hop_limit <= 1;
	request->pkey = be16toh(path->pkey);
	request->mtu = path->mtu;
	request->rate = path->rate;
	request->ack_timeout =
		min_u64(id->ack_timeout < 0 ? path->packet_life_time + 1 : id->ack_timeout, 31);
}

struct ibv_ah_attr path_ah_attr(const struct ibv_sa_path_rec *path)
{
	struct ibv_ah_attr attr = { .dlid = be16toh(path->dlid),
				    .sl = path->sl,
				    .static_rate = path->rate,
				    .is_global = session.is_ethernet || path->hop_limit > 0,
				    .port_num = SESSION_PORT };
	struct ibv_gid_entry source;

	if (!attr.is_global)
		return attr;
	address_find_gid(&path->sgid, &source);
	attr.grh = (struct ibv_global_route){ .dgid = path->dgid,
					      .flow_label = be32toh(path->flow_label),
					      .sgid_index = (uint8_t)source.gid_index,
					      .hop_limit = path->hop_limit,
					      .traffic_class = path->traffic_class };
	return attr;
}
