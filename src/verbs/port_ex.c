/* The extended questions about a port. */
#include "verbs/extension.h"
#include "verbs/verb.h"

enum {
	CACHED_FIELDS = IBV_QUERY_PORT_EX_LINK_LAYER | IBV_QUERY_PORT_EX_CAP_FLAGS
};

int port_query_max_datagram(struct ibv_context *context, uint8_t port, uint32_t *bytes)
{
	int error = verb_enter(context, "uv_query_port_max_datagram");

	if (error)
		return error;
	error = port_check_number(port);
	if (!error)
		*bytes = to_context(context)->device->port.max_datagram;
	return verb_leave(context, error);
}

/* It takes no lock, so it never waits for traffic. */
static int query_cache(const struct context *context, uint8_t port, struct ibv_port_attr_ex *attr)
{
	int error = port_check_number(port);

	if (!error && attr->comp_mask & IBV_QUERY_PORT_EX_LINK_LAYER)
		attr->link_layer = context->link_layer;
	if (!error && attr->comp_mask & IBV_QUERY_PORT_EX_CAP_FLAGS)
		attr->port_cap_flags = context->port_cap_flags;
	return error;
}

static int query_port(const struct port *port, uint8_t number, struct ibv_port_attr_ex *attr)
{
	struct ibv_port_attr seen = port_report(port);
	int error = port_check_number(number);

	if (!error && attr->comp_mask & ~IBV_QUERY_PORT_EX_ALL)
		return refuse(EINVAL, "comp_mask has the unknown bits %#x",
			      attr->comp_mask & ~IBV_QUERY_PORT_EX_ALL);
	if (!error)
		verbs_ext_pick_port_fields(attr, &seen, port->max_datagram);
	return error;
}

int port_query_ex(struct ibv_context *context, uint8_t port, struct ibv_port_attr_ex *attr)
{
	static const char name[] = "ibv_query_port_ex";
	struct context *ours = to_context(context);
	bool is_cached = !(attr->comp_mask & ~CACHED_FIELDS);
	int error = is_cached ? call_begin(name) : verb_enter(context, name);

	if (error)
		return error;
	return is_cached ? call_end(query_cache(ours, port, attr))
			 : verb_leave(context, query_port(&ours->device->port, port, attr));
}
