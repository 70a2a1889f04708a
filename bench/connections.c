/*
 * bench_connections COUNT AT_ONCE: microseconds for each of COUNT connections between two
 * processes, from rdma_create_id() to RDMA_CM_EVENT_ESTABLISHED, with a QP at each end. All stay
 * open.
 */
#include <rdma/rdma_cma.h>

#include "support.h"

enum {
	WARM_UP = 10
};

static struct rdma_event_channel *channel;
static struct sockaddr_in server = { .sin_family = AF_INET };

static void create_qp(struct rdma_cm_id *id)
{
	static struct ibv_cq *cq;

	if (!cq)
		cq = must(ibv_create_cq(id->verbs, 16, NULL, NULL, 0));

	struct ibv_qp_init_attr attr = {
		.send_cq = cq, .recv_cq = cq, .cap = { 4, 4, 1, 1, 0 }, .qp_type = IBV_QPT_RC
	};

	must_succeed(rdma_create_qp(id, NULL, &attr));
}

/* Takes a connection one step on. Returns whether that has established it. */
static bool step(void)
{
	struct rdma_cm_event *event;

	must_succeed(rdma_get_cm_event(channel, &event));

	struct rdma_cm_event taken = *event;

	rdma_ack_cm_event(event);
	switch (taken.event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		must_succeed(rdma_resolve_route(taken.id, 1000));
		return false;
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		create_qp(taken.id);
		must_succeed(rdma_connect(taken.id, NULL));
		return false;
	case RDMA_CM_EVENT_CONNECT_REQUEST:
		create_qp(taken.id);
		must_succeed(rdma_accept(taken.id, NULL));
		return false;
	case RDMA_CM_EVENT_ESTABLISHED:
		return true;
	default:
		errx(1, "%s, status %d", rdma_event_str(taken.event), taken.status);
	}
}

static void serve(long count, int ready)
{
	struct rdma_cm_id *listener;

	must_succeed(rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP));
	must_succeed(rdma_bind_addr(listener, (struct sockaddr *)&server));
	must_succeed(rdma_listen(listener, 1024));
	close(ready);
	while (count)
		count -= step();
}

static double connect_all(long count, long at_once)
{
	uint64_t start = clock_now();

	for (long begun = 0, done = 0; done < count; done += step()) {
		for (struct rdma_cm_id *id; begun < count && begun - done < at_once; begun++) {
			must_succeed(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
			must_succeed(rdma_resolve_addr(id, NULL, (struct sockaddr *)&server, 1000));
		}
	}
	return 1e6 / per_second(count, start);
}

int main(int argument_count, char **arguments)
{
	long count = argument_count == 3 ? strtol(arguments[1], NULL, 10) : 0;
	long at_once = count ? strtol(arguments[2], NULL, 10) : 0;
	int ready[2];

	if (count < 1 || at_once < 1)
		errx(2, "give the number of connections, and how many to make at once");
	server.sin_port = htons(7471);
	server.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	must_succeed(pipe(ready));

	pid_t child = fork_pinned();

	channel = must(rdma_create_event_channel());
	if (!child) {
		serve(WARM_UP + count, ready[1]);
		return 0;
	}
	close(ready[1]);
	must_succeed(read(ready[0], &(char){ 0 }, 1));
	connect_all(WARM_UP, 1);
	return finish_pair(child, connect_all(count, at_once));
}
