#include "rdmacm/neighbour.h"

#include <poll.h>

#include "control/host.h"
#include "rdmacm/address.h"
#include "rdmacm/channel.h"
#include "util/clock.h"
#include "util/thread.h"

#define LONGEST_PAUSE_MS 64
/* The kernel stops looking for a neighbour after a few seconds, unless it is asked again. */
#define PROBE_PERIOD SECOND

/* A next hop that has no neighbour to look for, such as a tunnel's, needs no wait. */
static bool is_pending(struct id *id, uint64_t now)
{
	const struct rdma_ib_addr *ends = &id->rdma.route.addr.addr.ibaddr;
	struct ibv_gid_entry source;
	struct next_hop hop;

	address_find_gid(&ends->sgid, &source);

	struct hop_request request = { .sgid = ends->sgid,
				       .dgid = ends->dgid,
				       .interface = source.ndev_ifindex,
				       .may_probe = now >= id->probes_at };

	if (request.may_probe)
		id->probes_at = now + PROBE_PERIOD;
	return !control_ask(&session.control, HOST_FIND_HOP, &request, sizeof(request), &hop,
			    sizeof(hop)) &&
	       hop.is_pending;
}

static int settle(struct id *id, bool has_answered)
{
	list_remove(&id->resolving);
	id->stage = has_answered ? ID_HAS_ADDRESS : ID_BOUND;
	if (has_answered)
		return event_raise(id, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
	explain("the next hop to %s does not answer: check the address, and see `ip neighbour`",
		gid_format(&id->rdma.route.addr.addr.ibaddr.dgid).text);
	return event_raise(id, RDMA_CM_EVENT_ADDR_ERROR, -ETIMEDOUT);
}

/* The thread lasts for as long as any id is waiting. */
static void *keep_asking(UNUSED void *argument)
{
	for (int pause = 1;; pause = (int)min_u64(UINT64_C(2) * pause, LONGEST_PAUSE_MS)) {
		poll(NULL, 0, pause);
		session_lock();

		uint64_t now = clock_now();

		list_for_each_safe(struct id, id, &session.resolving, resolving) {
			bool has_answered = !is_pending(id, now);

			if (has_answered || now >= id->resolves_by)
				settle(id, has_answered);
		}

		bool goes_on = session.is_asking = !list_is_empty(&session.resolving);

		session_unlock();
		if (!goes_on)
			return NULL;
	}
}

int neighbour_resolve(struct id *id, int timeout_ms)
{
	uint64_t now = clock_now();

	id->probes_at = 0;
	if (!is_pending(id, now))
		return settle(id, true);

	int error = session.is_asking ? 0 : thread_start(NULL, keep_asking, NULL);

	if (error)
		return error;
	session.is_asking = true;
	id->stage = ID_RESOLVING;
	id->resolves_by = now + (timeout_ms > 0 ? timeout_ms * MILLISECOND : 0);
	list_append(&session.resolving, &id->resolving);
	return 0;
}
