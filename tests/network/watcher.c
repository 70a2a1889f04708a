/* Prints the port's state and GIDs, and again after each asynchronous event. */
#include <stdio.h>

#include "network/peer.h"
#include "util/route.h"

static void print_port(struct ibv_context *context)
{
	struct ibv_port_attr port;
	union ibv_gid gid;

	require(ibv_query_port(context, 1, &port) == 0);
	printf("%s", port.state == IBV_PORT_ACTIVE ? "PORT_ACTIVE" : "PORT_DOWN");
	for (int index = 0; index < port.gid_tbl_len; index++) {
		require(ibv_query_gid(context, 1, index, &gid) == 0);
		if (!gid_is_zero(&gid))
			printf(" %d=%s", index, gid_format(&gid).text);
	}
	puts("");
	fflush(stdout);
}

int main(void)
{
	struct ibv_context *context = peer_open_device();
	struct ibv_async_event event;

	for (;;) {
		print_port(context);
		require(ibv_get_async_event(context, &event) == 0);
		printf("%s: ", ibv_event_type_str(event.event_type));
		ibv_ack_async_event(&event);
	}
}
