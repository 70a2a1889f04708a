#include "engine/subnet.h"

#include "engine/engine.h"
#include "util/settings.h"

static void take_place(struct engine *engine)
{
	const struct subnet_place *place = &engine->subnet.place;

	port_place(&engine->device.port, place->lid, &place->gid, place->sm_lid);
}

/* What a port sees when a new subnet manager takes over; path caches empty themselves on these. */
static void on_change(struct subnet_member *member)
{
	struct engine *engine = container_of(member, struct engine, subnet);
	struct device *device = &engine->device;
	bool keeps_gid = port_find_gid(&device->port, &member->place.gid) >= 0;

	take_place(engine);
	event_raise_all(device, IBV_EVENT_SM_CHANGE);
	event_raise_all(device, IBV_EVENT_CLIENT_REREGISTER);
	if (!keeps_gid)
		event_raise_all(device, IBV_EVENT_GID_CHANGE);
}

int engine_join_subnet(struct engine *engine)
{
	struct device *device = &engine->device;

	if (settings()->device != DEVICE_IB)
		return 0;
	engine->subnet.changed = on_change;

	int error = subnet_member_open(&engine->subnet, &engine->service);

	if (error)
		return error;
	take_place(engine);
	device->board->lid = device->port.attr.lid;
	device->model.attr.orig_attr.node_guid = device->port.guid;
	device->model.attr.orig_attr.sys_image_guid = device->port.guid;
	return 0;
}

void engine_use_path_sl(struct engine *engine, struct ibv_ah_attr *attr, uint16_t pkey,
			uint64_t asked)
{
	struct path_query query = { .dlid = attr->dlid, .pkey = pkey };
	struct ibv_path_record path;

	if (attr->dlid >= FIRST_MULTICAST_LID)
		return;
	if (subnet_member_find_path(&engine->subnet, query, asked, &path))
		attr->sl = path_record_sl(&path);
	else
		explain("--path-sl found no path from LID %u to %u, so the program's SL %u stays",
			engine->device.port.attr.lid, attr->dlid, attr->sl);
}

int engine_foresee_port(struct port *port, const struct model *model)
{
	struct subnet_place place;
	int error = port_init(port, model);

	if (!error && settings()->device == DEVICE_IB && subnet_member_foresee(&place))
		port_place(port, place.lid, &place.gid, place.sm_lid);
	return error;
}
