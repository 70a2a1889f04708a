/* Address handles that name their next hop, and the calls that show it. */
#include <endian.h>
#include <stdio.h>

#include "verbs/extension.h"
#include "verbs/verb.h"

enum {
	VLAN_PRIORITY_MASK = 7
};

struct mac_text {
	char text[3 * ETHERNET_LL_SIZE];
};

static struct mac_text mac_format(const uint8_t *mac)
{
	struct mac_text result;

	snprintf(result.text, sizeof(result.text), "%02x:%02x:%02x:%02x:%02x:%02x", mac[0], mac[1],
		 mac[2], mac[3], mac[4], mac[5]);
	return result;
}

static uint16_t vlan_of(const struct ibv_ah_attr_ex *attr)
{
	return attr->vid > IBV_VID_MAX ? NO_VLAN : attr->vid;
}

static bool names_other_mac(const struct ibv_ah_attr_ex *attr, const struct next_hop *hop)
{
	return memcmp(attr->ll_address.address, hop->mac, sizeof(hop->mac)) != 0;
}

static bool names_other_vlan(const struct ibv_ah_attr_ex *attr, const struct next_hop *hop)
{
	return attr->comp_mask & IBV_AH_ATTR_EX_VID && vlan_of(attr) != hop->vlan;
}

static bool names_other_priority(const struct ibv_ah_attr_ex *attr, const struct route *route,
				 const struct next_hop *hop)
{
	return attr->comp_mask & IBV_AH_ATTR_EX_VID && hop->vlan != NO_VLAN &&
	       hop->vlan_priorities[route_priority(route)] != (attr->sl & VLAN_PRIORITY_MASK);
}

static COLD int refuse_vlan(const struct ibv_ah_attr_ex *attr, const struct next_hop *hop)
{
	char tag[24] = "untagged";

	if (hop->vlan != NO_VLAN)
		snprintf(tag, sizeof(tag), "in VLAN %u", hop->vlan);
	return refuse(EADDRNOTAVAIL,
		      "vid is %#x, but packets to %s leave %s %s, and a UDP socket cannot choose: "
		      "give --network the VLAN's own interface",
		      attr->vid, gid_format(&attr->grh.dgid).text, hop->interface, tag);
}

/* A UDP socket cannot choose its frame's header, so the caller must name the kernel's choice. */
static int check_hop(struct engine *engine, const struct ibv_ah_attr_ex *attr,
		     const struct route *route)
{
	struct next_hop hop;
	int error = hops_find(engine, route, &hop);

	/* The program may know of a change before the news of it has come. */
	if (!error && (names_other_mac(attr, &hop) || names_other_vlan(attr, &hop) ||
		       names_other_priority(attr, route, &hop))) {
		hops_forget(&engine->hops);
		error = hops_find(engine, route, &hop);
	}
	if (error)
		return error;
	if (names_other_mac(attr, &hop))
		return refuse(
			EADDRNOTAVAIL,
			"ll_address is %s, but the kernel sends packets for %s to %s on %s, and "
			"a UDP socket cannot choose: see `ip route` and `ip neighbour`",
			mac_format(attr->ll_address.address).text, gid_format(&route->dgid).text,
			mac_format(hop.mac).text, hop.interface);
	if (names_other_vlan(attr, &hop))
		return refuse_vlan(attr, &hop);
	if (names_other_priority(attr, route, &hop))
		return refuse(
			EADDRNOTAVAIL,
			"sl is %u, but %s would tag the packets with priority %u: run `ip link "
			"set %s type vlan egress-qos-map %u:%u`",
			attr->sl, hop.interface, hop.vlan_priorities[route_priority(route)],
			hop.interface, route_priority(route), attr->sl & VLAN_PRIORITY_MASK);
	return 0;
}

static struct ibv_ah *create(struct pd *pd, const struct ibv_ah_attr_ex *attr)
{
	struct context *context = pd->object.context;
	const char *fault = verbs_ext_ah_fault(attr, context->link_layer);
	struct ibv_ah_attr plain = verbs_ext_plain_ah_attr(attr);
	struct route route;

	if (fault)
		return refuse_null(EINVAL, "%s", fault);
	if (attr->comp_mask & IBV_AH_ATTR_EX_LL && context->link_layer == IBV_LINK_LAYER_ETHERNET &&
	    (route_from_attr(context->device, &plain, &route) ||
	     check_hop(context_engine(context), attr, &route)))
		return NULL;
	return engine_create_ah(pd, &plain);
}

struct ibv_ah *ah_create_ex(struct ibv_pd *pd, const struct ibv_ah_attr_ex *attr)
{
	if (verb_enter(pd->context, "ibv_create_ah_ex"))
		return NULL;
	return verb_leave_with(pd->context, create(to_pd(pd), attr));
}

static int find_link_address(struct context *context, const struct route *route,
			     struct ibv_ll_address *address, uint16_t *vid)
{
	struct next_hop hop;
	__be16 lid = htobe16(route->dlid);

	if (context->link_layer == IBV_LINK_LAYER_INFINIBAND) {
		*address = (struct ibv_ll_address){ IBV_LL_ADDRESS_IB, sizeof(lid), { 0 } };
		memcpy(address->address, &lid, sizeof(lid));
		*vid = NO_VLAN;
		return 0;
	}
	if (context->link_layer != IBV_LINK_LAYER_ETHERNET)
		return refuse(EINVAL, "the port of %s has no link-layer addresses",
			      context->device->model.name);

	int error = hops_find(context_engine(context), route, &hop);

	if (error)
		return error;
	*address = (struct ibv_ll_address){ IBV_LL_ADDRESS_ETH, sizeof(hop.mac), { 0 } };
	memcpy(address->address, hop.mac, sizeof(hop.mac));
	*vid = hop.vlan;
	return 0;
}

static int query(const struct ah *ah, struct ibv_ah_attr_ex *attr)
{
	uint32_t known = IBV_AH_ATTR_EX_LL | IBV_AH_ATTR_EX_VID;
	struct ibv_ll_address address = { 0 };
	uint16_t vid = NO_VLAN;

	if (attr->comp_mask & ~known)
		return refuse(EINVAL, "comp_mask has the unknown bits %#x",
			      attr->comp_mask & ~known);

	int error = attr->comp_mask
			    ? find_link_address(ah->object.context, &ah->route, &address, &vid)
			    : 0;

	if (error)
		return error;
	memcpy(attr, &ah->attr, VERBS_EXT_AH_ATTR_BYTES);
	if (attr->comp_mask & IBV_AH_ATTR_EX_LL)
		attr->ll_address = address;
	if (attr->comp_mask & IBV_AH_ATTR_EX_VID)
		attr->vid = vid;
	return 0;
}

int ah_query_ex(struct ibv_ah *ah, struct ibv_ah_attr_ex *attr)
{
	int error = verb_enter_object(&to_ah(ah)->object, "ibv_query_ah_ex");

	return error ? error : verb_leave(ah->context, query(to_ah(ah), attr));
}

static int resolve(struct context *context, const struct ibv_ah_attr *attr, struct next_hop *hop)
{
	struct ibv_ah_attr global = *attr;
	struct route route;

	if (context->link_layer != IBV_LINK_LAYER_ETHERNET)
		return refuse(EINVAL, "the port of %s is not Ethernet: use --device roce",
			      context->device->model.name);
	/* rdma-core reads the GRH whatever is_global says. */
	global.is_global = 1;

	int error = route_from_attr(context->device, &global, &route);

	return error ? error : hops_find(context_engine(context), &route, hop);
}

/* As in rdma-core, an error is negative, and `vid` may be NULL. */
EXPORT int ibv_resolve_eth_l2_from_gid(struct ibv_context *context, struct ibv_ah_attr *attr,
				       uint8_t eth_mac[ETHERNET_LL_SIZE], uint16_t *vid)
{
	struct next_hop hop;
	int error = verb_enter(context, __func__);

	if (error)
		return -error;
	error = resolve(to_context(context), attr, &hop);
	if (!error)
		memcpy(eth_mac, hop.mac, sizeof(hop.mac));
	if (!error && vid)
		*vid = hop.vlan;
	return -verb_leave(context, error);
}
