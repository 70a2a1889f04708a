#include "lnet/simulation.h"

#include <errno.h>
#include <stdlib.h>

#include "lnet/core/scatter.h"
#include "util/clock.h"
#include "util/list.h"
#include "util/random.h"

/* Short, so that senders often find it full. */
#define SEND_QUEUE 5

enum happening {
	ROUTE,
	REQUEST,
	ESTABLISHED,
	REJECTED,
	BROKEN,
	RECEIVED,
	SENT,
	POSTED
};

struct item {
	struct list link;
	enum happening what;
	struct chain chain;
	uint32_t length;
	uint8_t bytes[];
};

struct fabric {
	struct list link, channels;
	struct lnet_node *node;
	uint32_t address;
	uint16_t port;
};

struct channel {
	struct list link;
	struct list inbox, outbox;
	struct fabric *fabric;
	struct connection *connection;
	struct channel *other;
	uint32_t remote_address;
	uint16_t remote_port;
	uint32_t receives, sending;
	bool is_broken;
	uint8_t space[MESSAGE_MAX_BYTES];
};

struct mapping {
	struct list link;
	uint32_t key;
	bool is_sink, is_in_force;
	struct fragment range;
	struct iovec fragments[];
};

struct world world;
static struct list fabrics = LIST_EMPTY_AT(fabrics), mappings = LIST_EMPTY_AT(mappings);

void world_reset(uint64_t seed)
{
	stations_teardown(NULL);
	assert_int_equal(world.channels, 0);
	assert_int_equal(world.mappings, 0);
	world = (struct world){ .now = SECOND, .tick = 10 * MICROSECOND, .random = seed };
}

void world_crash(struct station *station)
{
	world.is_cut = true;
	station_close(station);
	world.is_cut = false;
}

void world_run(uint64_t duration)
{
	for (uint64_t end = world.now + duration; world.now < end;)
		stations_step();
}

static struct item *add_item(struct list *box, enum happening what, const uint8_t *bytes,
			     uint32_t length)
{
	struct item *item = calloc(1, sizeof(*item) + MESSAGE_MAX_BYTES);

	item->what = what;
	item->length = length;
	if (length)
		memcpy(item->bytes, bytes, length);
	list_append(box, &item->link);
	return item;
}

static struct item *pop_item(struct list *box)
{
	return container_of(list_pop(box), struct item, link);
}

static void carry(struct channel *to, enum happening what, const uint8_t *bytes, uint32_t length)
{
	struct fragment fragments[LNET_MAX_FRAGMENTS];
	struct message message = { .sink.fragments = fragments };
	struct item *item = add_item(&to->inbox, what, bytes, length);

	assert_null(message_decode(&message, bytes, length));
	world.messages[message.type]++;
	if (message.type == MESSAGE_CONNACK)
		world.agreed = message.limits;
	if (world.tamper) {
		world.tamper(&message);
		item->length = message_encode(item->bytes, &message);
	}
	if (world.spoil)
		world.spoil(item->bytes, item->length);
	if (length && world.damage > 0 && random_chance(&world.random, world.damage))
		item->bytes[random_below(&world.random, min_u64(length, 148))] ^=
			1 << random_below(&world.random, 8);
}

struct fabric *fabric_open(struct lnet_node *node, uint32_t address)
{
	struct fabric *fabric = malloc(sizeof(*fabric));

	*fabric = (struct fabric){ .node = node, .address = address };
	list_init(&fabric->channels);
	list_append(&fabrics, &fabric->link);
	return fabric;
}

void fabric_close(struct fabric *fabric)
{
	list_for_each_safe(struct channel, channel, &fabric->channels, link) {
		assert_null(channel->connection);
		channel_close(channel);
	}
	list_remove(&fabric->link);
	free(fabric);
}

int fabric_listen(struct fabric *fabric, uint16_t port)
{
	if (port < world.least_port)
		return EACCES;
	fabric->port = port;
	return 0;
}

uint64_t fabric_now(UNUSED const struct fabric *fabric)
{
	return world.now;
}

const char *fabric_registration(UNUSED const struct fabric *fabric)
{
	return "simulation";
}

static struct channel *add_channel(struct fabric *fabric, uint32_t remote_address)
{
	struct channel *channel = calloc(1, sizeof(*channel));

	channel->fabric = fabric;
	channel->remote_address = remote_address;
	list_init(&channel->inbox);
	list_init(&channel->outbox);
	list_append(&fabric->channels, &channel->link);
	world.channels++;
	return channel;
}

struct channel *channel_open(struct fabric *fabric, struct connection *connection, uint32_t address,
			     uint16_t port)
{
	struct channel *channel = add_channel(fabric, address);

	channel->connection = connection;
	channel->remote_port = port;
	if (fabric->address != world.slow_address)
		add_item(&channel->inbox, ROUTE, NULL, 0);
	return channel;
}

int channel_connect(struct channel *channel, uint32_t queue_depth, const uint8_t *greeting)
{
	uint8_t reject[REJECT_BYTES];

	channel->receives = receives_for_depth(queue_depth);
	if (world.is_cut)
		return 0;
	list_for_each(struct fabric, fabric, &fabrics, link) {
		if (fabric->address != channel->remote_address ||
		    fabric->port != channel->remote_port)
			continue;
		channel->other = add_channel(fabric, channel->fabric->address);
		channel->other->other = channel;
		carry(channel->other, REQUEST, greeting, MESSAGE_GREETING_BYTES);
		return 0;
	}
	reject_encode(reject, &(struct reject){ .reason = REJECT_NO_LISTENER });
	add_item(&channel->inbox, REJECTED, reject, sizeof(reject));
	return 0;
}

int channel_accept(struct channel *channel, struct connection *connection, uint32_t queue_depth,
		   const uint8_t *greeting)
{
	channel->connection = connection;
	channel->receives = receives_for_depth(queue_depth);
	if (channel->other)
		carry(channel->other, ESTABLISHED, greeting, MESSAGE_GREETING_BYTES);
	return 0;
}

void channel_reject(struct channel *channel, const uint8_t *reject)
{
	if (channel->other)
		add_item(&channel->other->inbox, REJECTED, reject, REJECT_BYTES);
	channel->is_broken = true;
	channel_close(channel);
}

void channel_close(struct channel *channel)
{
	if (channel->other) {
		if (!world.is_cut && !channel->is_broken)
			add_item(&channel->other->inbox, BROKEN, NULL, 0);
		channel->other->other = NULL;
	}
	while (!list_is_empty(&channel->inbox))
		free(pop_item(&channel->inbox));
	while (!list_is_empty(&channel->outbox))
		free(pop_item(&channel->outbox));
	list_remove(&channel->link);
	world.channels--;
	free(channel);
}

uint8_t *channel_reserve(struct channel *channel, UNUSED uint32_t writes)
{
	return channel->sending < SEND_QUEUE ? channel->space : NULL;
}

int channel_post(struct channel *channel, const struct chain *chain)
{
	assert_true(channel->sending++ < SEND_QUEUE);
	assert_true(chain->message_bytes <= MESSAGE_MAX_BYTES);
	add_item(&channel->outbox, POSTED, channel->space, chain->message_bytes)->chain = *chain;
	return 0;
}

struct mapping *mapping_open(UNUSED struct fabric *fabric, const struct iovec *fragments,
			     uint32_t count, uint32_t length, bool is_sink)
{
	struct mapping *mapping;

	assert_int_not_equal(length, 0);
	if (length == world.unmappable) {
		errno = ENOMEM;
		return NULL;
	}
	mapping = malloc(sizeof(*mapping) + count * sizeof(*fragments));
	*mapping = (struct mapping){ .key = (uint32_t)random_next(&world.random),
				     .is_sink = is_sink,
				     .range = { 0, length } };
	memcpy(mapping->fragments, fragments, count * sizeof(*fragments));
	list_append(&mappings, &mapping->link);
	world.mappings++;
	return mapping;
}

struct descriptor mapping_describe(struct mapping *mapping)
{
	return (struct descriptor){ mapping->key, 1, &mapping->range };
}

bool mapping_needs_revoking(const struct mapping *mapping)
{
	return mapping->is_sink;
}

void mapping_close(struct mapping *mapping, uint32_t received, bool channel_failed)
{
	assert_false(mapping->is_sink && mapping->is_in_force && !channel_failed);
	assert_true(received <= mapping->range.length);
	list_remove(&mapping->link);
	world.mappings--;
	free(mapping);
}

static bool write_remotely(const struct chain *chain)
{
	static uint8_t flat[LNET_MAX_TRANSFER];

	if (!chain->enable)
		return false;
	list_for_each(struct mapping, sink, &mappings, link) {
		if (sink->key != chain->write->key || !sink->is_sink || !sink->is_in_force ||
		    chain->length > sink->range.length)
			continue;
		gather(flat, chain->enable->fragments, chain->length);
		scatter(sink->fragments, flat, chain->length);
		return true;
	}
	return false;
}

static void transmit(struct channel *channel, const struct item *item)
{
	const struct chain *chain = &item->chain;

	if (chain->enable)
		chain->enable->is_in_force = true;
	if (chain->revoke) {
		chain->revoke->is_in_force = false;
	} else if (chain->is_probe) {
		assert_int_equal(item->length, 0);
	} else if ((chain->write && !write_remotely(chain)) || !channel->other->receives) {
		assert_true(world.forgives);
		channel->is_broken = true;
		add_item(&channel->inbox, BROKEN, NULL, 0);
		add_item(&channel->other->inbox, BROKEN, NULL, 0);
		return;
	} else {
		channel->other->receives--;
		carry(channel->other, RECEIVED, item->bytes, item->length);
	}
	add_item(&channel->inbox, SENT, NULL, 0)->chain = *chain;
}

static void report(struct channel *channel, const struct item *item)
{
	struct connection *connection = channel->connection;
	struct reject reject;

	switch (item->what) {
	case ROUTE:
		handshake_on_route(connection, channel->fabric->address);
		break;
	case ESTABLISHED:
		/* The acceptor may hear of it only from the first message. */
		if (item->length && channel->other && random_chance(&world.random, 0.5))
			add_item(&channel->other->inbox, ESTABLISHED, NULL, 0);
		handshake_on_established(connection, item->bytes, item->length);
		break;
	case REJECTED:
		reject = reject_decode(item->bytes, item->length);
		world.rejects[reject.reason]++;
		handshake_on_rejected(connection, reject);
		break;
	case RECEIVED:
		connection_on_receive(connection, item->bytes, item->length);
		channel->receives++;
		break;
	case SENT:
		channel->sending--;
		connection_on_sent(connection, item->chain.transfer);
		break;
	default:
		connection_fail(connection, ECONNRESET);
	}
}

static void run_channel(struct channel *channel)
{
	while (!list_is_empty(&channel->outbox) && channel->other && !channel->is_broken &&
	       !world.is_cut && random_chance(&world.random, 0.7)) {
		struct item *item = pop_item(&channel->outbox);

		transmit(channel, item);
		free(item);
	}
	for (bool exists = true;
	     exists && !list_is_empty(&channel->inbox) && random_chance(&world.random, 0.7);) {
		struct item *item = pop_item(&channel->inbox);

		exists = item->what != REQUEST; /* or it may not: a reject frees the channel */
		if (exists)
			report(channel, item);
		else
			handshake_on_request(channel->fabric->node, channel,
					     channel->fabric->address, channel->remote_address,
					     item->bytes, item->length);
		free(item);
	}
}

bool fabric_progress(struct fabric *fabric, UNUSED uint64_t deadline)
{
	world.now += world.tick;
	list_for_each_safe(struct channel, channel, &fabric->channels, link)
		run_channel(channel);
	return true;
}
