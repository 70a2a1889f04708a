/* Memory that a stream's peer may write directly, by offset. */
#include <stdlib.h>

#include "rsocket/stream.h"

#define NO_SLOT UINT32_MAX

struct map {
	struct list link;
	struct ibv_mr *region; /* NULL once unmapped; the slot is then free */
	uint64_t offset;
	uint32_t slot; /* in the peer's table; NO_SLOT for memory that it may not write */
	bool is_announced;
};

void stream_announce_maps(struct stream *stream)
{
	if (!stream->unannounced_maps || stream->state != STREAM_CONNECTED)
		return;
	list_for_each(struct map, map, &stream->maps, link) {
		const struct ibv_mr *region = map->region;
		struct mapping mapping = { 0 };

		if (map->is_announced || !stream->data_slots)
			continue;
		if (region)
			mapping = (struct mapping){ map->offset,
						    { (uintptr_t)region->addr, region->rkey,
						      region->length } };
		stream_write_mapping(stream, map->slot, mapping);
		map->is_announced = true;
		stream->unannounced_maps--;
	}
}

static void announce(struct stream *stream, struct map *map)
{
	if (map->slot == NO_SLOT)
		return;
	stream->unannounced_maps += map->is_announced;
	map->is_announced = false;
	stream_announce_maps(stream);
}

/* Finds an unused map of the right sort, or makes one. */
static struct map *take_map(struct stream *stream, bool is_writable)
{
	uint32_t slots = 0;

	list_for_each(struct map, map, &stream->maps, link) {
		if (!map->region && (map->slot != NO_SLOT) == is_writable)
			return map;
		slots += map->slot != NO_SLOT;
	}
	if (is_writable && slots >= stream->peer_map_slots)
		return refuse_null(
			ENOMEM,
			"riomap: the peer has room for %u mappings; raise its RDMA_IOMAPSIZE",
			stream->peer_map_slots);

	struct map *map = malloc(sizeof(*map));

	if (!map)
		return refuse_null(ENOMEM, "riomap: out of memory");
	*map = (struct map){ .slot = is_writable ? slots : NO_SLOT, .is_announced = true };
	list_append(&stream->maps, &map->link);
	return map;
}

static int require_peer(struct rsocket *socket)
{
	if (socket->type != SOCK_STREAM || !to_stream(socket)->has_hello)
		return refuse(EINVAL, "only a connected stream rsocket has mappings");
	return 0;
}

static int add_map(struct rsocket *socket, void *bytes, size_t length, int protection,
		   uint64_t offset)
{
	struct stream *stream = to_stream(socket);
	int error = require_peer(socket);

	if (error)
		return error;
	if (protection & ~PROT_WRITE)
		return refuse(EINVAL, "riomap: prot is %#x, but must be PROT_WRITE or PROT_NONE",
			      protection);
	if (length > UINT32_MAX)
		return refuse(EINVAL, "riomap: len is %zu, but must be below 4 GiB", length);

	struct map *map = take_map(stream, protection);

	if (!map)
		return errno;
	map->region = protection ? rdma_reg_write(stream->id, bytes, length)
				 : ibv_reg_mr(stream->id->pd, bytes, length, 0);
	if (!map->region)
		return errno;
	map->offset = offset;
	announce(stream, map);
	return 0;
}

EXPORT off_t riomap(int socket, void *buf, size_t len, int prot, UNUSED int flags, off_t offset)
{
	struct rsocket *found = socket_enter(socket, __func__);

	if (offset == -1)
		offset = (off_t)(uintptr_t)buf;
	return !found || socket_leave(found, add_map(found, buf, len, prot, offset)) ? -1 : offset;
}

static int remove_map(struct rsocket *socket, const void *bytes, size_t length)
{
	int error = require_peer(socket);

	if (error)
		return error;
	list_for_each(struct map, map, &to_stream(socket)->maps, link) {
		if (!map->region || map->region->addr != bytes || map->region->length != length)
			continue;
		ibv_dereg_mr(map->region);
		map->region = NULL;
		announce(to_stream(socket), map);
		return 0;
	}
	return refuse(EINVAL, "riounmap: no mapping has %zu bytes at %p", length, bytes);
}

EXPORT int riounmap(int socket, void *buf, size_t len)
{
	struct rsocket *found = socket_enter(socket, __func__);

	return found ? socket_leave(found, remove_map(found, buf, len)) : -1;
}

void stream_free_maps(struct stream *stream)
{
	list_for_each_safe(struct map, map, &stream->maps, link) {
		if (map->region)
			ibv_dereg_mr(map->region);
		free(map);
	}
}

/*
 * The peer may be writing the slot again, and a mixture of two mappings would send data astray. The
 * device runs no control verb in the middle of a packet, and the key lands last. So a copy that
 * still matches after one is whole; and if it does not, the later write will be announced too.
 */
void stream_take_mapping(struct stream *stream, uint32_t slot)
{
	if (slot >= (uint32_t)stream->socket.options.map_slots)
		return;

	struct mapping before = stream->peer_mappings[slot];

	ibv_query_qp(stream->id->qp, &(struct ibv_qp_attr){ 0 }, IBV_QP_STATE,
		     &(struct ibv_qp_init_attr){ 0 });

	struct mapping after = stream->peer_mappings[slot];

	stream->known_mappings[slot] =
		memcmp(&before, &after, sizeof(after)) == 0 ? after : (struct mapping){ 0 };
}

/* Where the peer has mapped `offset`, up to the mapping's end. Its length is 0 if it has not. */
static struct target find_target(const struct stream *stream, uint64_t offset)
{
	for (int slot = 0; slot < stream->socket.options.map_slots; slot++) {
		struct mapping mapping = stream->known_mappings[slot];
		uint64_t into = offset - mapping.offset;

		if (into < mapping.target.length)
			return (struct target){ mapping.target.address + into, mapping.target.key,
						mapping.target.length - into };
	}
	return (struct target){ 0 };
}

static int write_mapped(struct rsocket *socket, struct cursor *data, uint64_t offset, int flags)
{
	struct stream *stream = to_stream(socket);
	int error = require_peer(socket);

	/* The program may have heard of a mapping by some other way than this stream. */
	if (!error)
		socket_progress(socket);
	while (!error && data->left && !(error = stream_await_room(stream, flags))) {
		struct target target = find_target(stream, offset);

		if (!target.length)
			return refuse(EINVAL,
				      "riowrite: the peer has mapped nothing at offset %#lx",
				      offset);
		offset += stream_write_data(stream, data, OPERATION_DIRECT, target);
	}
	return error;
}

EXPORT size_t riowrite(int socket, const void *buf, size_t count, off_t offset, int flags)
{
	struct rsocket *found = socket_enter(socket, __func__);
	struct cursor data = { &(struct iovec){ (void *)buf, count }, 0, count };

	if (!found)
		return (size_t)-1;

	int error = write_mapped(found, &data, offset, flags);

	return socket_leave(found, data.left < count ? 0 : error) ? (size_t)-1 : count - data.left;
}
