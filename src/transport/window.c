/*
 * The window of a path that can lose packets, shared by its QPs. Going back resends all that was in
 * flight, so the window halves on a loss, and grows slowly while nothing is lost.
 *
 * Silence is no proof of loss: the peer may be off the CPU, or that one QP gone. So a QP that meets
 * it steps out of the window, and leaves that to the others while it probes.
 */
#include "transport/internal.h"

enum {
	SMALLEST_WINDOW = 8,
	GROWTH_PER_WINDOW = 2
};

/* Where nothing has been lost lately, silence more likely means that the peer is off the CPU. */
#define TRUSTING_PROBE_DELAY (2 * MILLISECOND)
#define WARY_WINDOWS 64

static uint32_t window_of(const struct path *path)
{
	return path->window && path->window < path->max_window ? path->window : path->max_window;
}

uint32_t window_allow(const struct endpoint *endpoint, uint32_t wanted, bool divisible)
{
	if (unlikely(endpoint->requester.is_probing))
		return divisible ? 1 : wanted;

	const struct path *path = endpoint->path;
	uint32_t window = window_of(path);
	uint32_t room = window - min_u64(window, path->in_flight);

	if (room >= wanted || (!path->in_flight && !divisible))
		return wanted;
	/* Filling every small opening would cut bursts into crumbs. */
	return divisible && room >= window / 2 ? room : 0;
}

void window_charge(struct endpoint *endpoint, uint32_t packets)
{
	struct path *path = endpoint->path;
	uint32_t before = endpoint->requester.charged;

	path->in_flight += packets - before;
	endpoint->requester.charged = packets;
	if (packets < before && !list_is_empty(&path->waiting))
		path_mark_busy(endpoint->transport, path);
}

void window_on_progress(struct path *path, uint32_t packets)
{
	uint32_t window = window_of(path);

	path->window_growth += packets;
	if (path->window_growth < window)
		return;
	path->window_growth = 0;
	path->window = window + GROWTH_PER_WINDOW;
	path->wariness -= path->wariness > 0;
}

void window_on_gap(struct path *path)
{
	path->window = max_u64(window_of(path) / 2, SMALLEST_WINDOW);
	path->wariness = WARY_WINDOWS;
	path->window_growth = 0;
}

uint64_t window_probe_delay(const struct path *path)
{
	if (!path->probe_delay || path->wariness)
		return path->probe_delay;
	return max_u64(path->probe_delay, TRUSTING_PROBE_DELAY);
}
