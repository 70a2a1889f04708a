/*
 * Times one request at a time, to tell each path how much silence suggests a loss. A request that
 * had to be repeated looks slow, so an estimate falls at once and rises only by steps.
 */
#pragma once

#include "link/udp_path.h"
#include "util/clock.h"

/* Covers a peer's short pauses, and the time to wake its thread. */
#define PROBE_SLACK (100 * MICROSECOND)
#define LONGEST_ROUND_TRIP SECOND

static inline void timing_on_request(struct udp_path *path, const struct burst *request)
{
	struct udp_link *link = path->link;
	struct udp_timing *timing = &link->timing;

	/* After so many more packets, the one being timed will never be answered. */
	if (timing->path &&
	    link->counters.packets_sent - timing->packets_sent < 4 * link->max_window)
		return;
	*timing = (struct udp_timing){ path, request->source_qp, request->psn, clock_now(),
				       link->counters.packets_sent };
}

static inline void timing_on_response(struct udp_link *link, const struct burst *response)
{
	struct udp_timing *timing = &link->timing;
	struct udp_path *path = timing->path;

	link->responses++;
	if (!path || response->dest_qp != timing->qp ||
	    psn_distance(response->psn, timing->psn) < 0)
		return;

	uint64_t sample = min_u64(clock_now() - timing->began, LONGEST_ROUND_TRIP);

	path->round_trip = path->round_trip ? min_u64(sample, path->round_trip * 9 / 8) : sample;
	path->path.probe_delay = 2 * path->round_trip + PROBE_SLACK;
	timing->path = NULL;
}
