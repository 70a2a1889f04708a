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

static int check_ethernet(const struct route *route)
{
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
	/* RoCE has no LIDs, and programs put other things in dlid. */
	if (port_is_ethernet(port))
		return check_ethernet(route);
	route->slid = port->attr.lid;
	route->dlid = attr->dlid;
	return 0;
}

struct ibv_ah *ah_create(struct pd *pd, const struct ibv_ah_attr *attr)
{
	struct ah *ah = object_create(pd->object.context, OBJECT_AH, sizeof(*ah));

	if (!ah)
		return NULL;
	if (route_from_attr(ah->object.device, attr, &ah->route))
		return object_abandon(&ah->object);
	ah->pd = pd;
	pd->object.users++;
	ah->ibv = (struct ibv_ah){ pd->ibv.context, &pd->ibv, ah->object.handle };
	return &ah->ibv;
}

void ah_finish(struct object *object)
{
	container_of(object, struct ah, object)->pd->object.users--;
}
