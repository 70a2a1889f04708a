/* What the subnet administrator offers to the rest of the service. */
#pragma once

#include "control/subnet.h"
#include "service/service.h"

/* The LID at which the client is attached, or 0. */
uint16_t subnet_client_lid(const struct client *client);
/* The subnet that is in force. */
const struct subnet *subnet_current(void);
struct subnet_status subnet_status(void);

/* The handler of SUBNET_CONNECTIONS. */
void subnet_list_connections(struct request *request);
/* Replies with `count`, and with a copy of the bytes in shared memory. */
void subnet_reply_in_memory(struct request *request, uint64_t count, const void *bytes,
			    size_t length);
