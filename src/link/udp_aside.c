/*
 * UC and UD packets that wait for a receive. Left in the socket they would hold up every RC packet
 * behind them, and another host cannot tell that from loss.
 */
#include <stdlib.h>

#include "link/udp_path.h"

/* About what a large socket buffer holds. */
#define MOST_BYTES (8u << 20)

struct kept {
	struct list link;
	struct route origin;
	struct burst burst;
	uint8_t payload[];
};

static bool should_wait(struct udp_link *link, const struct burst *burst)
{
	return link->sink->should_wait && link->sink->should_wait(link->sink, burst);
}

static struct kept *oldest(const struct udp_link *link)
{
	return container_of(link->aside.next, struct kept, link);
}

static bool deliver_oldest(struct udp_link *link)
{
	struct kept *kept = container_of(list_pop(&link->aside), struct kept, link);
	bool goes_on = udp_deliver(link, &kept->burst, kept->payload, &kept->origin);

	link->aside_bytes -= sizeof(*kept) + kept->burst.length;
	free(kept);
	return goes_on;
}

bool udp_aside_keep(struct udp_link *link, const struct packet *packet, const struct route *origin)
{
	size_t size = sizeof(struct kept) + packet->burst.length;

	if (list_is_empty(&link->aside) && !should_wait(link, &packet->burst))
		return false;

	struct kept *kept = malloc(size);

	/* The transport drops what finds no receive, and counts it. */
	while (!list_is_empty(&link->aside) && (!kept || link->aside_bytes + size > MOST_BYTES))
		deliver_oldest(link);
	if (!kept)
		return false;
	kept->origin = *origin;
	kept->burst = packet->burst;
	memcpy(kept->payload, packet->payload, packet->burst.length);
	list_append(&link->aside, &kept->link);
	link->aside_bytes += size;
	return true;
}

bool udp_aside_deliver(struct udp_link *link, bool *is_paused)
{
	bool found = false;

	while (!*is_paused && !list_is_empty(&link->aside) &&
	       !should_wait(link, &oldest(link)->burst)) {
		*is_paused = !deliver_oldest(link);
		found = true;
	}
	return found;
}

void udp_aside_clear(struct udp_link *link)
{
	while (!list_is_empty(&link->aside))
		free(container_of(list_pop(&link->aside), struct kept, link));
	link->aside_bytes = 0;
}
