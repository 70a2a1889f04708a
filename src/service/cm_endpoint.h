/* What the service keeps of a client's librdmacm id. cm.c changes it, and cm_status.c shows it. */
#pragma once

#include "service/cm_machine.h"
#include "service/ports.h"
#include "service/service.h"

struct endpoint {
	struct table_node node;
	struct list link;
	struct client *client;
	struct bound_port port; /* its binding's port is 0 if a request made this endpoint */
	struct cm_connection *connection;
	uint32_t listener;   /* until the request that made this is answered */
	uint64_t peer_token; /* as restated */
};

/* By number. */
extern struct table cm_endpoints;

/* The other end, if a client of ours holds it. */
const struct endpoint *cm_find_peer(const struct cm_connection *connection);

void cm_handle_list(struct request *request);
void cm_describe(json_t *status);
