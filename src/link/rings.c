/*
 * Making and ending rings. The producer connects to the lease of the QP number that it wants,
 * passes the ring, and may fill it at once. The consumer answers with its board.
 */
#include "link/rings.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "util/explain.h"
#include "util/local.h"
#include "util/version.h"

struct lease_name {
	char text[48];
};

static struct lease_name lease_name(const struct rings *rings, uint32_t block)
{
	struct lease_name name;

	snprintf(name.text, sizeof(name.text), "%d/%s/%x", ANYVERBS_PROTOCOL, rings->fabric, block);
	return name;
}

int rings_listen(const struct rings *rings, uint32_t block)
{
	return local_listen(lease_name(rings, block).text);
}

int rings_init(struct rings *rings, struct sink *sink, int epoll, struct board *board,
	       int board_descriptor, const char *fabric)
{
	rings->sink = sink;
	rings->epoll = epoll;
	rings->board = board;
	rings->board_descriptor = board_descriptor;
	rings->fabric = fabric;
	rings->retry_at = NEVER;
	list_init(&rings->inlets);
	list_init(&rings->ungreeted);
	list_init(&rings->outlets);
	list_init(&rings->blocked);
	rings->spare = fcntl(board_descriptor, F_DUPFD_CLOEXEC, 0);
	return rings->spare < 0 ? errno : 0;
}

static void end_ring(struct ring_end *end)
{
	if (end->has_moved)
		rings_publish(end->rings);
	watch_end(end->rings->epoll, &end->socket);
	list_remove(&end->link);
	if (end->ring)
		munmap(end->ring, sizeof(*end->ring));
}

void inlet_free(struct inlet *inlet)
{
	end_ring(&inlet->end);
	free(inlet);
}

static void outlet_free(struct outlet *outlet)
{
	struct rings *rings = outlet->end.rings;

	if (rings->parked == outlet)
		rings->parked = NULL;
	list_remove(&outlet->blocked);
	end_ring(&outlet->end);
	rings->sink->lost(rings->sink, &outlet->path);
	for (size_t block = 0; block < MAX_BLOCKS; block++)
		if (rings->by_block[block] == outlet)
			rings->by_block[block] = NULL;
	peer_board_close(&outlet->board);
	close_descriptor(&outlet->offer);
	outlet_close_memory(outlet);
	free(outlet);
}

/*
 * Reads what the socket holds. Returns false at its end. `*descriptor` is -1, or one that came with
 * the first message and that the caller must close.
 */
static bool read_socket(struct ring_end *end, uint32_t events, int *descriptor)
{
	char message;
	ssize_t length = local_receive(end->socket.descriptor, &message, 1, descriptor, 1);

	/* Whoever reads a wake-up must see that the engine's thread hears of it. */
	end->rings->needs_look = true;
	if (length < 0 && errno == EMSGSIZE)
		explain("cannot set up shared memory with process %d: no descriptor is free; raise "
			"ulimit -n",
			end->pid);
	if (length > 0)
		return *descriptor >= 0 || !(events & EPOLLHUP);
	return length < 0 && errno == EAGAIN;
}

static void outlet_ready(struct watch *watch, uint32_t events)
{
	struct outlet *outlet = container_of(watch, struct outlet, end.socket);
	int descriptor;
	bool is_alive = read_socket(&outlet->end, events, &descriptor);

	/* Without the board there is no direct path and no diagnosis, but the ring works. */
	if (descriptor >= 0 && !outlet->board.head)
		peer_board_open(&outlet->board, descriptor);
	close_descriptor(&descriptor);
	if (!is_alive)
		outlet_free(outlet);
}

bool ring_end_is_dead(const struct ring_end *end, int milliseconds)
{
	struct pollfd socket = { .fd = end->socket.descriptor, .events = POLLRDHUP };

	return socket.fd < 0 || poll(&socket, 1, milliseconds) > 0;
}

static struct outlet *find_process(struct rings *rings, pid_t pid)
{
	list_for_each(struct outlet, outlet, &rings->outlets, end.link)
		if (pid && outlet->end.pid == pid && !ring_end_is_dead(&outlet->end, 0))
			return outlet;
	return NULL;
}

/* Peers that have had no answer from us must not spend retries while this is going on. */
static void set_retry(struct rings *rings, uint64_t time)
{
	rings->retry_at = time;
	list_for_each(struct inlet, inlet, &rings->inlets, end.link)
		atomic_store_explicit(&inlet->end.ring->may_be_unheard, time != NEVER,
				      memory_order_relaxed);
}

/* Returns whether the send that has just failed is worth another try, and plans that. */
static bool plan_retry(struct rings *rings)
{
	if (errno != EAGAIN && errno != ETOOMANYREFS)
		return false;
	set_retry(rings, min_u64(rings->retry_at, clock_now() + RETRY_EVERY));
	return true;
}

static void offer_board(struct inlet *inlet)
{
	struct rings *rings = inlet->end.rings;

	inlet->lacks_board =
		local_send(inlet->end.socket.descriptor, "", 1, &rings->board_descriptor, 1) &&
		plan_retry(rings);
}

/*
 * Returns false, with errno set, if the ring cannot reach its peer. A full backlog, or more
 * descriptors on their way than ulimit -n allows, shows only that someone is slow: bursts then wait
 * in the ring for another try.
 */
static bool offer_ring(struct outlet *outlet)
{
	struct ring_end *end = &outlet->end;
	struct rings *rings = end->rings;
	int *socket = &end->socket.descriptor;

	if (*socket < 0) {
		*socket = local_connect(lease_name(rings, outlet->block).text, &end->pid);
		if (*socket >= 0 && watch_start(rings->epoll, &end->socket))
			return false;
	}
	if (*socket >= 0 && local_send(*socket, "", 1, &outlet->offer, 1) == 0) {
		close_descriptor(&outlet->offer);
		return true;
	}
	return plan_retry(rings);
}

void rings_retry(struct rings *rings, uint64_t now)
{
	if (rings->retry_at > now)
		return;
	rings->retry_at = NEVER;
	list_for_each_safe(struct outlet, outlet, &rings->outlets, end.link)
		if (outlet->offer >= 0 && !offer_ring(outlet))
			outlet_free(outlet);
	list_for_each(struct inlet, inlet, &rings->inlets, end.link)
		if (inlet->lacks_board)
			offer_board(inlet);
	set_retry(rings, rings->retry_at);
}

/* Takes over `socket`, which is -1 if the peer's backlog was full. */
static struct outlet *outlet_create(struct rings *rings, uint32_t block, int socket, pid_t pid)
{
	struct outlet *outlet = calloc(1, sizeof(*outlet));

	if (!outlet) {
		close_descriptor(&socket);
		return NULL;
	}
	path_init(&outlet->path, &outlet_ops);
	outlet->path.is_local = true;
	outlet->end =
		(struct ring_end){ .rings = rings, .socket = { socket, outlet_ready }, .pid = pid };
	outlet->block = block;
	outlet->memory = -1;
	list_init(&outlet->blocked);
	list_append(&rings->outlets, &outlet->end.link);
	outlet->end.ring =
		local_memory_create("anyverbs-ring", sizeof(struct ring), true, &outlet->offer);
	if (outlet->end.ring)
		outlet->end.ring->captured_to = rings->captured_to;
	if (outlet->end.ring && (socket < 0 || !watch_start(rings->epoll, &outlet->end.socket)) &&
	    offer_ring(outlet))
		return outlet;

	int error = errno;

	close_descriptor(&outlet->offer);
	end_ring(&outlet->end);
	free(outlet);
	errno = error;
	return NULL;
}

struct outlet *rings_connect(struct rings *rings, uint32_t block)
{
	pid_t pid = 0;
	int socket = local_connect(lease_name(rings, block).text, &pid);

	if (socket < 0 && errno != EAGAIN)
		return NULL;

	/* A process with several blocks still gets one ring. */
	struct outlet *outlet = find_process(rings, pid);

	if (outlet)
		close_descriptor(&socket);
	else
		outlet = outlet_create(rings, block, socket, pid);
	return rings->by_block[block] = outlet;
}

static bool greet(struct inlet *inlet, int memory)
{
	struct ring_end *end = &inlet->end;
	struct rings *rings = end->rings;

	end->ring = local_memory_map(memory, sizeof(struct ring), true);
	if (!end->ring) {
		explain("cannot map the ring from process %d: %s", end->pid, strerror(errno));
		return false;
	}
	/* The look that reading the socket has asked for comes after this, and fences. */
	atomic_store_explicit(&end->ring->consumer_sleep, rings->sleep, memory_order_relaxed);
	list_remove(&end->link);
	list_append(&rings->inlets, &end->link);
	atomic_store_explicit(&end->ring->may_be_unheard, rings->retry_at != NEVER,
			      memory_order_relaxed);
	offer_board(inlet);
	return true;
}

static void inlet_ready(struct watch *watch, uint32_t events)
{
	struct inlet *inlet = container_of(watch, struct inlet, end.socket);
	int descriptor;
	bool is_alive = read_socket(&inlet->end, events, &descriptor);

	if (descriptor >= 0 && !inlet->end.ring)
		is_alive = greet(inlet, descriptor);
	close_descriptor(&descriptor);
	inlet->is_streaming = false;
	if (is_alive)
		return;
	/* What a dead peer left in its ring is still delivered. */
	watch_end(inlet->end.rings->epoll, watch);
	if (!inlet->end.ring)
		inlet_free(inlet);
}

/* A peer left in the backlog would wait for ever, taking us for slow. */
static bool turn_away(struct rings *rings, int listener)
{
	pid_t pid;

	explain("cannot accept traffic from another process: no descriptor is free; raise ulimit "
		"-n");
	close_descriptor(&rings->spare);

	int socket = local_accept(listener, &pid);
	bool is_gone = socket >= 0 || (errno != EMFILE && errno != ENFILE);

	close_descriptor(&socket);
	rings->spare = fcntl(rings->board_descriptor, F_DUPFD_CLOEXEC, 0);
	return is_gone;
}

bool rings_accept(struct rings *rings, int listener)
{
	pid_t pid;
	int socket = local_accept(listener, &pid);

	if (socket < 0)
		return (errno != EMFILE && errno != ENFILE) || turn_away(rings, listener);

	struct inlet *inlet = calloc(1, sizeof(*inlet));

	if (!inlet) {
		close_descriptor(&socket);
		return true;
	}
	inlet->end =
		(struct ring_end){ .rings = rings, .socket = { socket, inlet_ready }, .pid = pid };
	list_append(&rings->ungreeted, &inlet->end.link);
	if (watch_start(rings->epoll, &inlet->end.socket))
		inlet_free(inlet);
	return true;
}

void rings_finish(struct rings *rings)
{
	list_for_each_safe(struct outlet, outlet, &rings->outlets, end.link)
		outlet_free(outlet);
	list_for_each_safe(struct inlet, inlet, &rings->inlets, end.link)
		inlet_free(inlet);
	list_for_each_safe(struct inlet, inlet, &rings->ungreeted, end.link)
		inlet_free(inlet);
	close_descriptor(&rings->spare);
}

void rings_drop(struct rings *rings)
{
	list_for_each(struct outlet, outlet, &rings->outlets, end.link) {
		close_descriptor(&outlet->end.socket.descriptor);
		close_descriptor(&outlet->memory);
		close_descriptor(&outlet->offer);
	}
	list_for_each(struct inlet, inlet, &rings->inlets, end.link)
		close_descriptor(&inlet->end.socket.descriptor);
	list_for_each(struct inlet, inlet, &rings->ungreeted, end.link)
		close_descriptor(&inlet->end.socket.descriptor);
	close_descriptor(&rings->spare);
}
