#include "device/address.h"

static int add_global_part(const struct port *port, const struct ibv_global_route *global,
			   struct route *route)
{
	if (global->sgid_index >= port->gid_count ||
	    gid_is_zero(&port->gids[global->sgid_index].gid))
		return refuse(global->sgid_index < port->attr.gid_tbl_len ? ENODATA : EINVAL,
			      "sgid_index is %u, but the port has GIDs only at 0 to %u",
			      global->sgid_index, port->gid_count - 1);
	route->is_global = true;
	route->sgid = port->gids[global->sgid_index].gid;
	route->dgid = global->dgid;
	route->flow_label = global->flow_label & IB_GRH_FLOWLABEL_MASK;
	route->traffic_class = global->traffic_class;
	route->hop_limit = global->hop_limit;
	return 0;
}

static int check_ip(const struct port *port, const struct route *route)
{
	if (!route->is_global && !port_is_ethernet(port))
		return refuse(
			EINVAL,
			"an EFA port needs is_global = 1 and the peer's GID; give perftest -x 0");
	if (!route->is_global)
		return refuse(
			EINVAL,
			"a RoCE port needs is_global = 1; for LID addressing use --device ib");
	if (gid_is_zero(&route->dgid))
		return refuse(EINVAL,
			      "grh.dgid is all zeroes: give the peer's GID, from ibv_query_gid");
	if (gid_is_ipv4(&route->sgid) != gid_is_ipv4(&route->dgid) && route->dgid.raw[0] != 0xff)
		return refuse(EINVAL,
			      "the source GID %s and grh.dgid %s are not of one IP version: "
			      "choose another sgid_index",
			      gid_format(&route->sgid).text, gid_format(&route->dgid).text);
	return 0;
}

int route_from_attr(struct device *device, const struct ibv_ah_attr *attr, struct route *route)
{
	const struct port *port = &device->port;
	int error = port_check_number(attr->port_num);

	*route = (struct route){ .sl = attr->sl & 0xf };
	if (!error && attr->is_global)
		error = add_global_part(port, &attr->grh, route);
	if (error)
		return error;
	/* EFA takes nothing but the GID. */
	if (model_is_efa(&device->model))
		*route = (struct route){ route->sgid, route->dgid, .is_global = route->is_global };
	/* RoCE has no LIDs, and programs put other things in dlid. */
	if (port_uses_ip(port))
		return check_ip(port, route);
	route->slid = port->attr.lid;
	route->dlid = attr->dlid;
	return 0;
}

bool route_is_on_this_host(const struct port *port, const struct route *route)
{
	const union ibv_gid *gid = &route->dgid;

	return !port_uses_ip(port) || gid_equal(gid, &route->sgid) ||
	       port_find_gid(port, gid) >= 0 || (gid_is_ipv4(gid) && gid->raw[12] == 127);
}

static int number_peer(struct ah *ah, uint32_t domain)
{
	struct device *device = ah->object.device;

	if (!model_is_efa(&device->model))
		return 0;
	ah->peer = peers_take(&device->peers, domain, &ah->route.dgid);
	return ah->peer ? 0 : refuse(ENOMEM, "out of memory for an address handle");
}

struct ibv_ah *ah_create(struct pd *pd, const struct ibv_ah_attr *attr, const struct route *route)
{
	struct ah *ah = object_create(pd->object.context, OBJECT_AH, sizeof(*ah));

	if (!ah)
		return NULL;
	ah->attr = *attr;
	ah->route = *route;
	if (number_peer(ah, pd->domain))
		return object_abandon(&ah->object);
	ah->pd = pd;
	pd->object.users++;
	ah->ibv = (struct ibv_ah){ pd->ibv.context, &pd->ibv, ah->object.handle };
	return &ah->ibv;
}

void ah_finish(struct object *object)
{
	struct ah *ah = container_of(object, struct ah, object);

	ah->pd->object.users--;
	if (ah->peer)
		peers_give_back(&object->device->peers, ah->peer);
}
