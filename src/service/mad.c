#include "service/mad.h"

#include <stdlib.h>

#include "service/capture.h"
#include "service/core.h"
#include "service/network.h"
#include "util/settings.h"

/* Senders on the network try again, so they need not be able to fill our memory. */
#define MAX_QUEUED_FROM_NETWORK 4096

struct arrival {
	struct list link;
	struct cm_peer sender;
	uint8_t mad[CM_MAD_BYTES];
};

static struct list arrivals = LIST_EMPTY_AT(arrivals);
static size_t queued;

struct burst mad_burst(void)
{
	static uint32_t psn;

	return (struct burst){ .operation = BURST_SEND,
			       .flags = BURST_FIRST | BURST_LAST,
			       .service = SERVICE_UD,
			       .pkey = 0xffff,
			       .length = CM_MAD_BYTES,
			       .dest_qp = GSI_QP,
			       .psn = psn++ & PSN_MASK,
			       .source_qp = GSI_QP,
			       .qkey = GSI_QKEY };
}

static void deliver(struct alarm *alarm)
{
	/* The listener that a MAD is for may be about to come back. */
	if (recovery_holds_requests()) {
		alarm_set(alarm, clock_now() + MILLISECOND);
		return;
	}
	while (!list_is_empty(&arrivals)) {
		struct arrival *arrival = container_of(list_pop(&arrivals), struct arrival, link);

		queued--;
		cm_service_receive(&arrival->sender, arrival->mad);
		free(arrival);
	}
}

/* `outbound` is the addressing as the sender saw it. Without memory the MAD is lost. */
static void enqueue(const struct cm_peer *outbound, const uint8_t mad[CM_MAD_BYTES])
{
	static struct alarm delivery = { .ring = deliver };
	struct arrival *arrival = malloc(sizeof(*arrival));

	if (!arrival)
		return;
	arrival->sender = *outbound;
	arrival->sender.route = route_reversed(&outbound->route);
	memcpy(arrival->mad, mad, CM_MAD_BYTES);
	list_append(&arrivals, &arrival->link);
	queued++;
	alarm_set(&delivery, 0);
}

void mad_receive_from_network(const struct route *origin, const uint8_t mad[CM_MAD_BYTES])
{
	struct cm_peer outbound = { .route = *origin, .device = DEVICE_ROCE };

	captures_record_mad(DEVICE_ROCE, origin, mad);
	/* What is left of the request's hop limit may not be enough for the way back. */
	outbound.route.hop_limit = UINT8_MAX;
	if (queued < MAX_QUEUED_FROM_NETWORK)
		enqueue(&outbound, mad);
}

void mad_send(const struct cm_peer *peer, const uint8_t mad[CM_MAD_BYTES])
{
	captures_record_mad(peer->device, &peer->route, mad);
	if (peer->is_local)
		enqueue(peer, mad);
	else
		network_send_mad(&peer->route, mad);
}
