/* Which link leads to a QP. Each reason continues "SEND of 8 bytes ...". */
#include "engine/engine.h"

static COLD struct path *explain_missing(struct device *device, uint32_t dest_qp)
{
	if (errno == ECONNREFUSED || errno == EACCES)
		device_record_reason(
			device,
			"went to QP %#x, which no process of this user has on %s: it has "
			"exited, or the number or the --device is wrong",
			dest_qp, device->model.name);
	else
		device_record_reason(device, "could not be sent to QP %#x: %s", dest_qp,
				     strerror(errno));
	return NULL;
}

static struct path *find_other_host(struct engine *engine, const struct route *route,
				    uint32_t dest_qp)
{
	if (!engine->network.is_open) {
		device_record_reason(&engine->device,
				     "went to %s, which is no address of this host: to reach other "
				     "hosts, run with --network IFACE",
				     gid_format(&route->dgid).text);
		return NULL;
	}

	struct path *path = udp_link_path(&engine->network.link, route, dest_qp);

	return path ? path : explain_missing(&engine->device, dest_qp);
}

static inline struct path *choose_link(struct engine *engine, const struct route *route,
				       uint32_t dest_qp)
{
	struct device *device = &engine->device;

	if (unlikely(dest_qp == MULTICAST_QP) && gid_is_multicast(&route->dgid))
		return multicast_find_path(engine, &route->dgid);
	if (!route_is_on_this_host(&device->port, route))
		return find_other_host(engine, route, dest_qp);

	struct path *path = rings_find_path(&engine->rings, dest_qp);

	return likely(path) ? path : explain_missing(device, dest_qp);
}

struct path *engine_find_path(struct transport *transport, const struct route *route,
			      uint32_t dest_qp)
{
	struct engine *engine = container_of(transport, struct engine, transport);
	struct path *path = choose_link(engine, route, dest_qp);

	if (unlikely(engine->debugging.tap) && path && !tap_path(engine->debugging.tap, path))
		return explain_missing(&engine->device, dest_qp);
	return path;
}
