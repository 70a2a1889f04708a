#include <linux/rtnetlink.h>

#include "control/network.h"
#include "engine/engine.h"
#include "util/local.h"

/* Even under a flood, a caller that wants to catch up must get its turn back. */
#define MOST_BATCHES_AT_ONCE 4096
/* A poll that makes a system call takes about as long as this many that do not. */
#define POLL_COST 8
/* How long a program that was found watching its memory is taken to be doing so. */
#define MEMORY_WATCH (100 * MILLISECOND)

static void set_armed(struct engine *engine, bool is_armed)
{
	struct network *network = &engine->network;

	if (network->is_armed == is_armed || network->arrivals.descriptor < 0)
		return;
	network->is_armed = is_armed;
	watch_change(engine->epoll, &network->arrivals, is_armed ? EPOLLIN | EPOLLONESHOT : 0);
}

/* Whoever handles descriptors polls the links next. */
static void on_arrival(struct watch *watch, UNUSED uint32_t events)
{
	struct engine *engine = container_of(watch, struct engine, network.arrivals);

	engine->network.is_armed = false;
	/* A caller may have taken the one event that would have woken the thread. */
	engine->rings.needs_look = true;
}

/* Takes `socket`, which may be -1, in place of the one that it has. Returns 0 or an errno value. */
static int set_socket(struct engine *engine, int socket)
{
	struct network *network = &engine->network;

	watch_end(engine->epoll, &network->arrivals);
	network->arrivals.descriptor = socket;

	int error = socket < 0 ? 0 : watch_start(engine->epoll, &network->arrivals);

	udp_link_set_socket(&network->link, network->arrivals.descriptor);
	network->is_armed = false;
	set_armed(engine, true);
	return error;
}

static uint32_t block_number(const struct engine *engine, uint32_t index)
{
	return engine->device.board->blocks[index] >> engine->network.link.options.block_shift;
}

int network_steer(struct engine *engine)
{
	struct network *network = &engine->network;

	for (; network->steered < engine->device.board->block_count; network->steered++) {
		uint32_t block = block_number(engine, network->steered);
		int error = control_ask(&engine->service, NETWORK_STEER, &block, sizeof(block),
					NULL, 0);

		/* Without a socket there is nothing to steer to yet; its coming steers them all. */
		if (error && network->arrivals.descriptor >= 0)
			return error;
	}
	return 0;
}

static int adopt_socket(struct engine *engine, int socket)
{
	int error = set_socket(engine, socket);

	if (error)
		return refuse(error, "cannot watch the UDP socket: %s", strerror(error));
	for (uint32_t i = 0; socket >= 0 && i < engine->device.board->block_count; i++)
		control_send(&engine->service, NETWORK_STEER,
			     &(uint32_t){ block_number(engine, i) }, sizeof(uint32_t));
	return 0;
}

static int join(struct engine *engine)
{
	const struct udp_options *options = &engine->network.link.options;
	struct network_join terms = { .interface = options->interface,
				      .block_shift = options->block_shift };
	int socket = -1;

	memcpy(terms.name, settings()->network, sizeof(terms.name));

	int error = control_call(&engine->service,
				 &(struct control_call){ .type = NETWORK_JOIN,
							 .request = &terms,
							 .request_length = sizeof(terms),
							 .take = &socket });

	return error ? error : adopt_socket(engine, socket);
}

static void on_notice(struct control_user *user, struct control_message *message)
{
	if (message->header.type != NETWORK_SOCKET)
		return;
	adopt_socket(container_of(user, struct engine, network.user), message->descriptor);
	message->descriptor = -1;
}

/* The new service cannot have the port while a socket from the old one is open. */
static void restate(struct control_user *user)
{
	struct engine *engine = container_of(user, struct engine, network.user);

	set_socket(engine, -1);
	join(engine);
}

/* What has changed does not matter, nor whether some news was lost: the port is read afresh. */
static void on_change(struct watch *watch, UNUSED uint32_t events)
{
	struct engine *engine = container_of(watch, struct engine, network.changes);
	struct port *port = &engine->device.port;
	enum ibv_port_state state = port->attr.state;

	while (recv(watch->descriptor, NULL, 0, 0) >= 0 || errno == ENOBUFS)
		continue;
	if (port_refresh(port))
		event_raise_all(&engine->device, IBV_EVENT_GID_CHANGE);
	if (port->attr.state != state)
		event_raise_all(&engine->device, state == IBV_PORT_ACTIVE ? IBV_EVENT_PORT_ERR
									  : IBV_EVENT_PORT_ACTIVE);
}

static int watch_interface(struct engine *engine)
{
	struct watch *watch = &engine->network.changes;
	struct sockaddr_nl groups = { .nl_family = AF_NETLINK,
				      .nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR |
						   RTMGRP_IPV6_IFADDR };

	watch->descriptor =
		socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE);
	if (watch->descriptor < 0 ||
	    bind(watch->descriptor, (struct sockaddr *)&groups, sizeof(groups)) ||
	    watch_start(engine->epoll, watch))
		return refuse(errno, "cannot follow the changes to %s: %s", settings()->network,
			      strerror(errno));
	/* It may have changed since the port first read it. */
	port_refresh(&engine->device.port);
	return 0;
}

int network_open(struct engine *engine)
{
	struct network *network = &engine->network;
	const struct port *port = &engine->device.port;
	struct udp_options options = { .interface = port->network_interface,
				       .block_shift =
					       __builtin_ctz(engine->device.board->block_size),
				       .mtu_shift = mtu_to_shift(port->attr.active_mtu),
				       .socket_buffer = settings()->socket_buffer };

	if (!options.interface)
		return 0;
	*network = (struct network){ .is_open = true,
				     .user = { FAMILY_NETWORK, on_notice, restate },
				     .arrivals = { -1, on_arrival },
				     .changes = { -1, on_change } };
	if (udp_link_open(&network->link, &options, &engine->transport.sink, engine->epoll))
		return refuse(ENOMEM, "out of memory for the network");
	network->poll_cost = POLL_COST;
	network->link.group_sink = &engine->multicast.sink;

	int error = watch_interface(engine);

	if (!error)
		error = join(engine);
	if (!error)
		control_add_user(&engine->service, &network->user);
	return error;
}

static void close_all(struct network *network, int epoll)
{
	if (!network->is_open)
		return;
	network->is_open = false;
	network->link.epoll = epoll;
	watch_end(epoll, &network->arrivals);
	watch_end(epoll, &network->changes);
	udp_link_close(&network->link);
}

void network_close(struct engine *engine)
{
	close_all(&engine->network, engine->epoll);
}

void network_drop(struct engine *engine)
{
	multicast_drop(engine);
	close_all(&engine->network, -1);
}

/* The engine judges how busy it is by one count, for both links. */
static void count_traffic(struct engine *engine)
{
	struct network *network = &engine->network;
	uint32_t packets =
		network->link.counters.packets_sent + network->link.counters.packets_received;

	engine->rings.traffic += packets - network->packets;
	network->packets = packets;
}

NOINLINE bool network_poll(struct engine *engine)
{
	struct udp_link *link = &engine->network.link;

	/* Whoever asks the kernel for more work has nothing to add to what is queued. */
	if (!link->has_backlog && !transport_is_busy(&engine->transport))
		udp_link_flush(link);

	bool found = udp_link_drain(link);

	/* With no caller waiting, the answers to all that has come can leave together. */
	for (bool more = found; more && link->has_backlog && !engine->transport.goal;) {
		transport_flush(&engine->transport);
		more = udp_link_drain(link);
	}
	count_traffic(engine);
	engine->device.board->network = link->counters;
	return found;
}

void network_drain(struct engine *engine)
{
	/* Nothing is sent meanwhile, since that would bring ever more answers. */
	for (int i = 0; i < MOST_BATCHES_AT_ONCE && udp_link_drain(&engine->network.link); i++)
		continue;
}

NOINLINE bool network_settle(struct engine *engine)
{
	struct udp_link *link = &engine->network.link;
	bool is_asleep = engine_thread_state(engine) == THREAD_ASLEEP;

	if (link->is_urgent || is_asleep)
		udp_link_flush(link);
	return is_asleep && link->has_backlog;
}

void network_look(struct engine *engine)
{
	struct network *network = &engine->network;

	/* Asleep, the thread is roused by each packet, and no packet can wait for its watchdog. */
	if (network->packets_looked_at != network->packets &&
	    engine_thread_state(engine) == THREAD_ASLEEP)
		engine_kick(engine);
	network->packets_looked_at = network->packets;
}

void network_sleep(struct engine *engine)
{
	set_armed(engine, true);
}

void network_stand_by(struct engine *engine)
{
	if (clock_now() < engine->network.stays_armed_until)
		network_sleep(engine);
	else
		set_armed(engine, false);
}

/*
 * A program may poll for a moment, and then watch its memory for a WRITE. A peer on another host
 * cannot say that its packet lies unread, so each such WRITE would wait for the watchdog.
 */
void network_take_over(struct engine *engine)
{
	struct network *network = &engine->network;
	uint64_t before = network->link.short_writes;

	network_poll(engine);
	if (network->link.short_writes != before)
		network->stays_armed_until = clock_now() + MEMORY_WATCH;
}
