#include "service/ports.h"

#include <errno.h>
#include <infiniband/ib.h>
#include <sys/socket.h>

#include "util/random.h"

/* The kernel's usual range. */
enum {
	FIRST_FREE_PORT = 32768,
	FREE_PORTS = 28232
};

static struct table bound;

/* The low half of a service ID. */
static uint32_t key_of(uint16_t space, uint16_t port)
{
	return (uint32_t)space << 16 | port;
}

static int conflict(const struct cm_binding *ours, const struct cm_binding *theirs)
{
	if (ours->reuse_address && theirs->reuse_address)
		return 0;
	if (ours->family_only && theirs->family_only && ours->family != theirs->family)
		return 0;
	if (gid_is_zero(&ours->address) || gid_is_zero(&theirs->address))
		return EADDRNOTAVAIL;
	return gid_equal(&ours->address, &theirs->address) ? EADDRINUSE : 0;
}

struct bound_port *ports_find_rival(const struct bound_port *port, const struct cm_binding *binding)
{
	struct table_node *node = table_find(&bound, key_of(binding->space, binding->port));

	for (; node; node = table_find_next(node)) {
		struct bound_port *other = container_of(node, struct bound_port, node);

		if (other != port && conflict(binding, &other->binding))
			return other;
	}
	return NULL;
}

static int check(const struct bound_port *port, const struct cm_binding *binding)
{
	const struct bound_port *rival = ports_find_rival(port, binding);

	return rival ? conflict(binding, &rival->binding) : 0;
}

/* Going round the range finds a free port at once, unless nearly all are taken. */
static uint16_t find_free_port(uint16_t space)
{
	static uint32_t turn;

	if (!turn)
		random_fill(&turn, sizeof(turn));
	for (int tried = 0; tried < FREE_PORTS; tried++) {
		uint16_t port = FIRST_FREE_PORT + turn++ % FREE_PORTS;

		if (!table_find(&bound, key_of(space, port)))
			return port;
	}
	return 0;
}

int ports_bind(struct bound_port *port)
{
	struct cm_binding *binding = &port->binding;

	if (!binding->port)
		binding->port = find_free_port(binding->space);

	int error = binding->port ? check(port, binding) : EADDRNOTAVAIL;

	if (!error)
		table_insert(&bound, &port->node, key_of(binding->space, binding->port));
	return error;
}

struct cm_binding ports_as_listener(const struct bound_port *port, bool family_only)
{
	struct cm_binding alone = port->binding;

	alone.reuse_address = false;
	alone.family_only = family_only;
	alone.is_listening = true;
	return alone;
}

int ports_listen(struct bound_port *port, bool family_only)
{
	struct cm_binding alone = ports_as_listener(port, family_only);
	int error = check(port, &alone);

	if (!error)
		port->binding = alone;
	return error;
}

void ports_unbind(struct bound_port *port)
{
	table_remove(&bound, &port->node);
}

static bool hears(const struct cm_binding *binding, const struct cm_message *request)
{
	bool is_any = gid_is_zero(&binding->address);
	struct cm_ip_header ip;

	if (binding->is_datagram != (request->kind == CM_SIDR_REQ))
		return false;
	/* The port is one, whichever of its GIDs was bound. */
	if (binding->family == AF_IB)
		return true;
	if (!cm_ip_decode(&ip, request->private_data))
		return false;
	if (is_any && !binding->family_only)
		return true;
	return binding->family == (ip.version == 4 ? AF_INET : AF_INET6) &&
	       (is_any || gid_equal(&binding->address, &ip.destination));
}

struct bound_port *ports_find_listener(const struct cm_message *request,
				       const struct cm_peer *sender, bool *has_any)
{
	*has_any = false;
	for (struct table_node *node = table_find(&bound, request->service_id); node;
	     node = table_find_next(node)) {
		struct bound_port *port = container_of(node, struct bound_port, node);

		if (!port->binding.is_listening || port->device != sender->device ||
		    (port->binding.lid && port->binding.lid != sender->route.slid) ||
		    (!sender->is_local && !port->binding.hears_network))
			continue;
		*has_any = true;
		if (hears(&port->binding, request))
			return port;
	}
	return NULL;
}

uint16_t ports_locate(const struct cm_binding *destination)
{
	struct table_node *node = table_find(&bound, key_of(destination->space, destination->port));
	uint16_t lid = 0;

	for (; node; node = table_find_next(node)) {
		const struct cm_binding *binding =
			&container_of(node, struct bound_port, node)->binding;
		bool covers =
			gid_is_zero(&binding->address)
				? !binding->family_only || binding->family == destination->family
				: binding->family == AF_IB ||
					  gid_equal(&binding->address, &destination->address);

		if (covers && (!lid || binding->is_listening))
			lid = binding->lid;
	}
	return lid;
}
