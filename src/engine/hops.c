#include <poll.h>
#include <stdlib.h>

#include "engine/engine.h"

enum {
	MOST_HOPS = 1 << 16,
	LONGEST_PAUSE_MS = 64
};

/* As long as the kernel looks for a neighbour by default. */
#define PATIENCE (3 * SECOND)

struct cached_hop {
	struct table_node node;
	union ibv_gid sgid, dgid;
	struct next_hop hop;
};

void hops_forget(struct hops *hops)
{
	table_for_each(node, &hops->table)
		free(container_of(node, struct cached_hop, node));
	table_clear(&hops->table);
}

static void on_restart(struct control_user *user)
{
	hops_forget(container_of(user, struct hops, user));
}

static void on_notice(struct control_user *user, struct control_message *message)
{
	if (message->header.type == HOST_HOPS_CHANGED)
		on_restart(user);
}

void hops_init(struct engine *engine)
{
	engine->hops.user = (struct control_user){ FAMILY_HOST, on_notice, on_restart, NULL };
	control_add_user(&engine->service, &engine->hops.user);
}

static uint64_t key_of(const struct route *route)
{
	return table_hash(&route->dgid, sizeof(route->dgid));
}

static bool look_up(const struct hops *hops, const struct route *route, struct next_hop *hop)
{
	for (struct table_node *node = table_find(&hops->table, key_of(route)); node;
	     node = table_find_next(node)) {
		const struct cached_hop *cached = container_of(node, struct cached_hop, node);

		if (gid_equal(&cached->dgid, &route->dgid) &&
		    gid_equal(&cached->sgid, &route->sgid)) {
			*hop = cached->hop;
			return true;
		}
	}
	return false;
}

static void keep(struct hops *hops, const struct route *route, const struct next_hop *hop)
{
	struct cached_hop *cached = malloc(sizeof(*cached));

	if (!cached)
		return;
	if (hops->table.count >= MOST_HOPS)
		hops_forget(hops);
	*cached = (struct cached_hop){ .sgid = route->sgid, .dgid = route->dgid, .hop = *hop };
	table_insert(&hops->table, &cached->node, key_of(route));
}

static struct hop_request request_for(const struct port *port, const struct route *route)
{
	struct hop_request request = { .sgid = route->sgid,
				       .dgid = route->dgid,
				       .is_local = route_is_on_this_host(port, route),
				       .may_probe = port->network_interface != 0 };
	int slot = request.is_local ? port_find_gid(port, &route->dgid) : -1;

	if (slot < 0)
		slot = port_find_gid(port, &route->sgid);
	/* Packets leave by the interface that their source address is on. */
	request.interface = slot < 0 ? port->network_interface : port->gids[slot].interface;
	return request;
}

static COLD int refuse_silent(const struct engine *engine, const struct route *route,
			      const struct next_hop *hop)
{
	return refuse(
		EHOSTUNREACH, "the next hop to %s on %s %s", gid_format(&route->dgid).text,
		hop->interface,
		engine->network.is_open
			? "does not answer: check the address, and see `ip neighbour`"
			: "is unknown to the kernel: to look for it, run with --network IFACE");
}

static COLD int ask(struct engine *engine, const struct route *route, struct next_hop *hop)
{
	struct hop_request request = request_for(&engine->device.port, route);
	uint64_t deadline = clock_now() + (request.may_probe ? PATIENCE : 0);

	for (int pause = 1;; pause = (int)min_u64(UINT64_C(2) * pause, LONGEST_PAUSE_MS)) {
		int error = control_ask(&engine->service, HOST_FIND_HOP, &request, sizeof(request),
					hop, sizeof(*hop));

		if (error)
			return error;
		hop->interface[sizeof(hop->interface) - 1] = '\0';
		if (!hop->is_pending)
			break;
		if (clock_now() >= deadline)
			return refuse_silent(engine, route, hop);
		request.may_probe = false;
		engine_unlock(engine);
		poll(NULL, 0, pause);
		engine_lock(engine);
	}
	keep(&engine->hops, route, hop);
	return 0;
}

int hops_find(struct engine *engine, const struct route *route, struct next_hop *hop)
{
	return likely(look_up(&engine->hops, route, hop)) ? 0 : ask(engine, route, hop);
}

struct ibv_ah *engine_create_ah(struct pd *pd, const struct ibv_ah_attr *attr)
{
	struct context *context = pd->object.context;
	struct engine *engine = context_engine(context);
	struct next_hop hop;
	struct route route;

	if (route_from_attr(&engine->device, attr, &route))
		return NULL;
	if (engine->network.is_open && context->link_layer == IBV_LINK_LAYER_ETHERNET &&
	    !route_is_on_this_host(&engine->device.port, &route) && hops_find(engine, &route, &hop))
		return NULL;
	return ah_create(pd, attr, &route);
}
