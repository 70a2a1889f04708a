/* The UDP link's life, and its table of paths. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "link/udp_path.h"
#include "util/clock.h"

/* Paths that no QP uses are kept, since datagrams need them too, until there are this many. */
#define PATHS_KEPT 128

/* More in flight than this only pushes the packets out of the cache before they are read. */
#define MAX_WINDOW_BYTES (1024u * 1024)
#define MIN_WINDOW_BYTES (16u * 1024)
#define FIRST_PROBE_DELAY (2 * MILLISECOND)

static void diagnose(struct path *base, UNUSED uint32_t dest_qp, char *text, size_t room)
{
	struct udp_path *path = container_of(base, struct udp_path, path);
	struct gid_text own = gid_format(&path->key.sgid), peer = gid_format(&path->key.dgid);

	if (path->last_error == EMSGSIZE)
		snprintf(text, room, "has packets too long for the route to %s: lower path_mtu",
			 peer.text);
	else if (path->last_error == EADDRNOTAVAIL)
		snprintf(text, room,
			 "came from %s, which is no address of the interface: choose another "
			 "sgid_index",
			 own.text);
	else if (path->last_error)
		snprintf(text, room, "could not be sent from %s to %s: %s", own.text, peer.text,
			 strerror(path->last_error));
	else if (!path->link->counters.packets_received)
		snprintf(text, room,
			 "got no answer from %s: check that the peer runs with --network or has a "
			 "RoCEv2 device, and that UDP port 4791 is open both ways",
			 peer.text);
}

static const struct path_ops udp_path_ops = { .send = udp_path_send, .diagnose = diagnose };

static void path_free(struct udp_path *path)
{
	struct udp_link *link = path->link;

	if (link->timing.path == path)
		link->timing.path = NULL;
	watch_end(link->epoll, &path->socket);
	table_remove(&link->paths, &path->node);
	list_remove(&path->by_age);
	list_remove(&path->unsent);
	free(path);
}

static void free_an_unused_path(struct udp_link *link)
{
	list_for_each(struct udp_path, path, &link->by_age, by_age) {
		if (list_is_empty(&path->path.users) && !list_is_linked(&path->path.busy) &&
		    !path->batch_count && !path->has_ack) {
			link->sink->lost(link->sink, &path->path);
			path_free(path);
			return;
		}
	}
}

/* A READ's response comes all at once, so a few of them must fit the window. */
static uint32_t read_bytes(const struct udp_link *link)
{
	return next_power_of_two(((uint64_t)link->max_window << link->options.mtu_shift) / 6);
}

static struct udp_path *path_create(struct udp_link *link, const struct udp_path_key *key,
				    uint64_t hash)
{
	if (link->paths.count >= PATHS_KEPT)
		free_an_unused_path(link);

	struct udp_path *path = aligned_alloc(CACHE_LINE, sizeof(*path));

	if (!path)
		return NULL;
	/* Pages of the queue cost nothing until traffic reaches them. */
	memset(path, 0, offsetof(struct udp_path, queue));
	path_init(&path->path, &udp_path_ops);
	path->path.read_bytes = read_bytes(link);
	path->path.max_window = link->max_window;
	path->path.probe_delay = FIRST_PROBE_DELAY;
	path->link = link;
	path->key = *key;
	path->socket = (struct watch){ -1, udp_path_writable };
	list_init(&path->unsent);
	list_append(&link->by_age, &path->by_age);
	table_insert(&link->paths, &path->node, hash);
	return path;
}

struct path *udp_link_path(struct udp_link *link, const struct route *route, uint32_t dest_qp)
{
	struct udp_path_key key = { route->sgid, route->dgid, dest_qp >> link->options.block_shift,
				    route_priority(route) };
	uint64_t hash = table_hash(&key, sizeof(key));
	struct udp_path *path;

	for (struct table_node *node = table_find(&link->paths, hash); node;
	     node = table_find_next(node)) {
		path = container_of(node, struct udp_path, node);
		if (path->key.block == key.block && path->key.priority == key.priority &&
		    gid_equal(&path->key.dgid, &key.dgid) &&
		    gid_equal(&path->key.sgid, &key.sgid)) {
			list_remove(&path->by_age);
			list_append(&link->by_age, &path->by_age);
			return &path->path;
		}
	}
	path = path_create(link, &key, hash);
	return path ? &path->path : NULL;
}

/* The peer's buffer is unknown, and most likely as large as this one. */
static void fit_window(struct udp_link *link, unsigned buffer)
{
	uint64_t bytes = max_u64(min_u64(buffer / 4 * 3, MAX_WINDOW_BYTES), MIN_WINDOW_BYTES);

	link->max_window = bytes >> link->options.mtu_shift;
}

void udp_link_set_socket(struct udp_link *link, int socket)
{
	link->socket = socket;
	if (socket < 0)
		return;
	fit_window(link, udp_socket_size_buffer(socket, link->options.socket_buffer));
	if (link->hears_multicast)
		udp_socket_hear_multicast(socket, true);
}

int udp_link_open(struct udp_link *link, const struct udp_options *options, struct sink *sink,
		  int epoll)
{
	*link = (struct udp_link){ .options = *options,
				   .sink = sink,
				   .group_sink = sink,
				   .epoll = epoll,
				   .socket = -1,
				   .inbox = udp_inbox_create() };
	list_init(&link->by_age);
	list_init(&link->unsent);
	list_init(&link->aside);
	fit_window(link, 0);
	return link->inbox ? 0 : ENOMEM;
}

void udp_link_close(struct udp_link *link)
{
	list_for_each_safe(struct udp_path, path, &link->by_age, by_age)
		path_free(path);
	table_clear(&link->paths);
	udp_aside_clear(link);
	free(link->inbox);
	link->inbox = NULL;
	link->has_backlog = link->is_urgent = false;
}
