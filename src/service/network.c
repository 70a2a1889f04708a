#include "service/network.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "control/network.h"
#include "link/udp.h"
#include "service/mad.h"
#include "service/service.h"
#include "service/socket_group.h"
#include "util/board.h"

/* The port outlasts its last user by this much, so that peers hear of their disconnection. */
#define QP_NUMBER_BITS 24
#define LINGER SECOND
#define REOPEN_PAUSE (20 * MILLISECOND)
#define MAD_SOCKET_BUFFER (4u << 20)

struct member {
	uint32_t seat; /* 0 while it waits for the port */
};

/* What the members have agreed on. */
static struct network_join terms;
static uint32_t device;
static size_t member_count;

static struct socket_group group;
static struct udp_link udp;
static struct packet_counters former_members;
static struct watch arrivals = { .descriptor = -1 };

static bool arrive(UNUSED struct sink *sink, const struct burst *burst, const void *payload,
		   const struct route *origin)
{
	if (burst->service == SERVICE_UD && burst->dest_qp == GSI_QP && burst->qkey == GSI_QKEY &&
	    burst->length == CM_MAD_BYTES)
		mad_receive_from_network(origin, payload);
	return true;
}

static void ignore_path(UNUSED struct sink *sink, UNUSED struct path *path)
{
}

static void drain(UNUSED struct watch *watch, UNUSED uint32_t events)
{
	while (udp_link_drain(&udp) && udp.has_backlog)
		continue;
}

unsigned network_interface(void)
{
	return group.seat_count ? group.interface : 0;
}

void network_send_mad(const struct route *route, const void *mad)
{
	struct path *path = group.seat_count ? udp_link_path(&udp, route, GSI_QP) : NULL;
	struct burst burst = mad_burst();

	if (path && path->ops->send(path, route, &burst, mad))
		udp_link_flush(&udp);
}

static void close_port(UNUSED struct alarm *alarm)
{
	if (!group.seat_count)
		return;
	watch_end(service_epoll, &arrivals);
	udp_link_close(&udp);
	group_close(&group);
	former_members = (struct packet_counters){ 0 };
}

static struct alarm linger = { .ring = close_port };

static int open_port(void)
{
	static struct sink sink = { .arrive = arrive, .room = ignore_path, .lost = ignore_path };
	struct udp_options options = { terms.interface, terms.block_shift,
				       .socket_buffer = MAD_SOCKET_BUFFER };
	int error = group_open(&group, terms.interface, terms.block_shift);

	if (error)
		return error;
	arrivals = (struct watch){ fcntl(group.seats[0].socket, F_DUPFD_CLOEXEC, 0), drain };
	error = udp_link_open(&udp, &options, &sink, service_epoll);
	if (!error)
		error = watch_start(service_epoll, &arrivals);
	if (error)
		close_port(NULL);
	else
		udp_link_set_socket(&udp, arrivals.descriptor);
	return error;
}

static int take_seat(struct member *member)
{
	int error = group.seat_count ? 0 : open_port();

	return error ? error : group_take_seat(&group, &member->seat);
}

/* The sockets of a service that was killed hold the port until each of its clients has let go. */
static void seat_waiting_members(struct alarm *alarm)
{
	list_for_each(struct client, client, &service_clients, link) {
		struct member *member = client->data[FAMILY_NETWORK];

		if (!member || member->seat)
			continue;
		if (take_seat(member)) {
			alarm_set(alarm,
				  clock_now() + (recovery_is_pending() ? REOPEN_PAUSE : SECOND));
			return;
		}
		client_notify(client, NETWORK_SOCKET, NULL, 0, group.seats[member->seat].socket);
	}
}

static struct alarm reopening = { .ring = seat_waiting_members };

static void add_counters(struct packet_counters *sum, const struct packet_counters *more)
{
	sum->packets_sent += more->packets_sent;
	sum->packets_received += more->packets_received;
	sum->malformed += more->malformed;
	sum->bad_icrc += more->bad_icrc;
	sum->congestion_notices += more->congestion_notices;
	sum->send_failures += more->send_failures;
}

static void add_counters_of(struct packet_counters *sum, const struct client *client)
{
	struct packet_counters own;

	if (pread(client->status_memory, &own, sizeof(own), offsetof(struct board, network)) ==
	    sizeof(own))
		add_counters(sum, &own);
}

/* The counts run from when the port was opened. */
static void describe(json_t *status)
{
	struct packet_counters sum = former_members;

	if (!group.seat_count)
		return;
	add_counters(&sum, &udp.counters);
	list_for_each(struct client, client, &service_clients, link)
		if (client->data[FAMILY_NETWORK])
			add_counters_of(&sum, client);
	json_object_set_new(status, "network",
			    json_pack("{s:s,s:I,s:I,s:I,s:I,s:I,s:I}", "interface", terms.name,
				      "packets_sent", (json_int_t)sum.packets_sent,
				      "packets_received", (json_int_t)sum.packets_received,
				      "malformed", (json_int_t)sum.malformed, "bad_icrc",
				      (json_int_t)sum.bad_icrc, "congestion_notices",
				      (json_int_t)sum.congestion_notices, "send_failures",
				      (json_int_t)sum.send_failures));
}

static void leave(struct client *client)
{
	struct member *member = client->data[FAMILY_NETWORK];

	if (!member)
		return;
	if (member->seat)
		group_leave_seat(&group, member->seat);
	add_counters_of(&former_members, client);
	free(member);
	client->data[FAMILY_NETWORK] = NULL;
	if (--member_count == 0)
		alarm_set(&linger, clock_now() + LINGER);
}

static bool agree_on_terms(struct request *request)
{
	const struct network_join *wanted = request->body;
	bool same_interface = wanted->interface == terms.interface;

	if (wanted->block_shift > QP_NUMBER_BITS) {
		request_refuse(request, EINVAL, "block_shift is %u, but a QP number has %d bits",
			       wanted->block_shift, QP_NUMBER_BITS);
		return false;
	}
	if (same_interface && wanted->block_shift == terms.block_shift &&
	    request->client->greeting.device == device)
		return true;
	if (member_count) {
		request_refuse(
			request, EBUSY,
			"this user's other programs on this host use --network %s%s; all must "
			"agree, so end them first or use another network namespace",
			terms.name, same_interface ? " with another --device" : "");
		return false;
	}
	close_port(NULL);
	terms = *wanted;
	terms.name[sizeof(terms.name) - 1] = '\0';
	device = request->client->greeting.device;
	return true;
}

static void refuse_port(struct request *request, int error)
{
	if (error == EADDRINUSE)
		request_refuse(request, error,
			       "UDP port 4791 on %s is taken, by another user's programs or by the "
			       "kernel's Soft-RoCE (rdma_rxe); `ss -ulpn sport = 4791` shows which",
			       terms.name);
	else
		request_refuse(request, error, "cannot open UDP port 4791 on %s: %s", terms.name,
			       strerror(error));
}

static void join(struct request *request)
{
	struct client *client = request->client;

	leave(client);
	if (!agree_on_terms(request))
		return;

	struct member *member = calloc(1, sizeof(*member));

	if (!member) {
		refuse_port(request, ENOMEM);
		return;
	}
	client->data[FAMILY_NETWORK] = member;
	member_count++;
	alarm_set(&linger, NEVER);

	int error = take_seat(member);

	if (!error) {
		request_reply(request, NULL, 0, group.seats[member->seat].socket);
	} else if (!client->is_ready) {
		alarm_set(&reopening, clock_now() + REOPEN_PAUSE);
	} else {
		refuse_port(request, error);
		leave(client);
	}
}

static void steer(struct request *request)
{
	const struct member *member = request->client->data[FAMILY_NETWORK];
	uint32_t block = *(const uint32_t *)request->body;
	int error = member && member->seat ? group_steer(&group, block, member->seat) : ENOTCONN;

	if (error)
		request_refuse(request, error, "cannot steer packets to the QPs from %#x on: %s",
			       block << terms.block_shift, strerror(error));
}

const struct family network_family = {
	.handlers =
		(const struct handler[]){
			{ NETWORK_JOIN, sizeof(struct network_join), join },
			{ NETWORK_STEER, sizeof(uint32_t), steer },
			{ 0 },
		},
	.client_gone = leave,
	.describe = describe,
};
