/*
 * The service's notices to librdmacm, with a real device and real identifiers behind them. The
 * program takes its events, and accepts or rejects each request.
 */
#include <fcntl.h>

#include "fuzz/fuzz.h"
#include "rdmacm/id.h"
#include "rdmacm/notice.h"

enum {
	MAX_IDS = 8,
	PORT = 7471,
	/* The endpoints that requests make are numbered from here. */
	FIRST_ENDPOINT = 1000,
};

/* A step's subject is the identifier that a notice is about. */
enum action {
	NOTICE,
	REQUEST, /* a notice for a listener */
	ACTION_COUNT,
};

static struct rdma_event_channel *channel;
static struct rdma_cm_id *ids[MAX_IDS];
static unsigned listeners, count, requests, accepted;

static void take_events(bool accepts)
{
	struct rdma_cm_event *event;

	while (!rdma_get_cm_event(channel, &event)) {
		struct rdma_cm_id *id = event->id;
		bool is_request = event->event == RDMA_CM_EVENT_CONNECT_REQUEST;

		require(event->param.conn.private_data_len <= CM_MAX_PRIVATE_DATA);
		rdma_ack_cm_event(event);
		accepted++;
		if (!is_request)
			continue;
		ids[count++] = id;
		if (accepts)
			rdma_accept(id, &(struct rdma_conn_param){ .qp_num = 2 });
		else
			rdma_reject(id, NULL, 0);
	}
}

static void run_step(struct step step)
{
	static struct control_message message = { .header.type = CM_EVENT, .descriptor = -1 };
	struct cm_notice *notice = (struct cm_notice *)message.body;
	bool is_request = step.action % ACTION_COUNT == REQUEST && count < MAX_IDS;
	uint32_t subject =
		to_id(ids[step.subject % (is_request ? listeners : count)])->binding.endpoint;

	message.header.length = min_u64(step.length, sizeof(*notice));
	step_take(&step, notice, sizeof(*notice));
	notice->listener = is_request ? subject : 0;
	notice->endpoint = is_request ? FIRST_ENDPOINT + requests++ : subject;
	pthread_mutex_lock(&session.lock);
	notice_user.notice(&notice_user, &message);
	pthread_mutex_unlock(&session.lock);
	take_events(step.subject < 0x80);
}

static void listen_in(enum rdma_port_space space)
{
	struct sockaddr_in any = { .sin_family = AF_INET, .sin_port = htons(PORT) };

	require(!rdma_create_id(channel, &ids[count], NULL, space));
	require(!rdma_bind_addr(ids[count], (struct sockaddr *)&any) &&
		!rdma_listen(ids[count], 1));
	listeners = ++count;
}

unsigned fuzz_run(const uint8_t *bytes, size_t length)
{
	if (!channel) {
		channel = rdma_create_event_channel();
		require(channel && !fcntl(channel->fd, F_SETFL, O_NONBLOCK));
	}
	accepted = requests = 0;
	listen_in(RDMA_PS_TCP);
	listen_in(RDMA_PS_UDP);
	steps_run(bytes, length, run_step);
	while (count)
		require(!rdma_destroy_id(ids[--count]));
	return accepted;
}

static void seed_notice(enum action action, uint8_t subject, enum cm_kind kind, enum cm_state state,
			enum cm_cause cause)
{
	union ibv_gid host = { .raw = { [10] = 0xff, 0xff, 127, 0, 0, 1 } };
	struct cm_notice notice = { .peer = { { host, host }, .is_local = true },
				    .cause = cause,
				    .state = state };
	struct cm_message message = { .kind = kind, .route = { host, host }, .mtu = IBV_MTU_1024 };

	cm_ip_encode(message.private_data, &(struct cm_ip_header){ host, host, 1, 4 });
	cm_encode(notice.mad, &message);
	SEED_STEP(action, subject, notice);
}

void fuzz_seeds(void)
{
	for (enum cm_kind kind = CM_REQ; kind <= CM_SIDR_REP; kind++) {
		seed_notice(REQUEST, 0, CM_REQ, CM_REQ_RECEIVED, CM_CAUSE_MESSAGE);
		seed_notice(REQUEST, 1, CM_SIDR_REQ, CM_SIDR_RECEIVED, CM_CAUSE_MESSAGE);
		seed_notice(NOTICE, 2, kind, CM_ESTABLISHED, CM_CAUSE_MESSAGE);
		seed_notice(NOTICE, 2, kind, CM_TIMEWAIT, CM_CAUSE_TIMEOUT);
		seed_notice(NOTICE, 2, kind, CM_CLOSED, CM_CAUSE_TIMEWAIT_EXIT);
		/* Only two kinds are requests; some others have no room for the addresses. */
		seed_notice(REQUEST, 0, kind, CM_REQ_RECEIVED, CM_CAUSE_TIMEOUT);
		seed_notice(REQUEST, 0, kind, CM_REQ_RECEIVED, CM_CAUSE_MESSAGE);
		seed_end(4);
	}
}
