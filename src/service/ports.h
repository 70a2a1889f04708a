/* The port spaces of the connection manager, with the kernel's rules for sharing a port. */
#pragma once

#include "control/cm.h"
#include "util/table.h"
#include "wire/cm.h"

struct bound_port {
	struct cm_binding binding;
	struct table_node node;
	uint8_t device; /* it hears only requests from this kind */
};

/* These return 0 or an errno value. Binding to port 0 picks a free one. */
int ports_bind(struct bound_port *port);
int ports_listen(struct bound_port *port, bool family_only);
void ports_unbind(struct bound_port *port);
/* What keeps `port` from having this binding, or NULL. */
struct bound_port *ports_find_rival(const struct bound_port *port,
				    const struct cm_binding *binding);
/* The binding that listening asks for. */
struct cm_binding ports_as_listener(const struct bound_port *port, bool family_only);

/* `*has_any` says whether the sender can see a listener on the port, for whatever address. */
struct bound_port *ports_find_listener(const struct cm_message *request,
				       const struct cm_peer *sender, bool *has_any);
/* All nodes share the host's IP addresses, so only a port tells at which one an address is. */
uint16_t ports_locate(const struct cm_binding *destination);
