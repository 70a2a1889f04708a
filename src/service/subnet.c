/*
 * The subnet administrator. The host has one subnet, which lasts while any program is attached. It
 * is one switch until a program asks for another; from then on only `anyverbs subnet set` changes
 * it, and a program that asks for a different one is refused.
 */
#include "service/subnet.h"

#include <errno.h>
#include <stdlib.h>

#include "subnet/administrator.h"
#include "util/local.h"

struct shared_subnet {
	const struct subnet *subnet;
	int descriptor;
};

static struct shared_subnet one_switch = { .descriptor = -1 }, chosen = { .descriptor = -1 };
static uint64_t generation, founder;
static struct path_cache *cache;
static int cache_descriptor = -1;
static uint64_t programs, queries;

static const struct shared_subnet *in_force(void)
{
	return chosen.subnet ? &chosen : &one_switch;
}

const struct subnet *subnet_current(void)
{
	return in_force()->subnet;
}

uint16_t subnet_client_lid(const struct client *client)
{
	return (uint16_t)(uintptr_t)client->data[FAMILY_SUBNET];
}

struct subnet_status subnet_status(void)
{
	return (struct subnet_status){ programs, cache ? atomic_load(&cache->hits) : 0, queries,
				       generation };
}

/* Makes what every request needs, on first use, so that a service for RoCE pays nothing. */
static bool prepare(struct request *request)
{
	if (!cache)
		cache = local_memory_create("anyverbs-paths", sizeof(*cache), true,
					    &cache_descriptor);
	if (cache && !one_switch.subnet) {
		char problem[SUBNET_PROBLEM_SIZE];
		struct subnet *subnet = subnet_load("switch", problem);

		if (subnet && (one_switch.descriptor = subnet_share(subnet)) >= 0)
			one_switch.subnet = subnet;
		else
			free(subnet);
	}
	if (!one_switch.subnet)
		request_refuse(request, errno, "the service cannot make a subnet: %m");
	return one_switch.subnet;
}

static struct subnet_place place_of(uint16_t lid)
{
	struct subnet_place place = subnet_place_in(subnet_current(), lid);

	place.generation = generation;
	place.founder = founder;
	return place;
}

static void release_chosen(void)
{
	subnet_unmap(chosen.subnet);
	close_descriptor(&chosen.descriptor);
	chosen.subnet = NULL;
	path_cache_empty(cache);
}

/* Puts the request's subnet in force, and tells every program. */
static void adopt(struct request *request, const struct subnet *subnet)
{
	release_chosen();
	chosen = (struct shared_subnet){ subnet, request->descriptor };
	request->descriptor = -1;
	list_for_each(struct client, client, &service_clients, link) {
		if (!subnet_client_lid(client))
			continue;

		struct subnet_place place = place_of(subnet_client_lid(client));

		client_notify(client, SUBNET_CHANGED, &place, sizeof(place), chosen.descriptor);
	}
}

static const struct subnet *map_given(struct request *request)
{
	const struct subnet *subnet = subnet_map(request->descriptor);

	if (!subnet)
		request_refuse(request, errno, "the service cannot read the subnet: %m");
	return subnet;
}

static bool has_node(struct request *request, const struct subnet *subnet, uint16_t lid)
{
	struct subnet_node node;

	if (subnet_find_node(subnet, lid, NULL, &node))
		return true;
	request_refuse(request, ENODEV,
		       "--node is %u, but the subnet %s has no such LID; its %u LIDs lie from %u "
		       "to %u",
		       lid, subnet->name, subnet->node_count,
		       (unsigned)subnet_node_at(subnet, 0).lid,
		       (unsigned)subnet_node_at(subnet, subnet->node_count - 1).lid);
	return false;
}

static bool has_every_program(struct request *request, const struct subnet *subnet)
{
	list_for_each(struct client, client, &service_clients, link) {
		uint16_t lid = subnet_client_lid(client);
		struct subnet_node node;

		if (lid && !subnet_find_node(subnet, lid, NULL, &node)) {
			request_refuse(request, EBUSY,
				       "process %d is at LID %u, which the subnet %s lacks; end it "
				       "first",
				       client->pid, lid, subnet->name);
			return false;
		}
	}
	return true;
}

static void admit(struct request *request, uint16_t lid)
{
	struct subnet_place place = place_of(lid);

	programs += !subnet_client_lid(request->client);
	request->client->data[FAMILY_SUBNET] = to_pointer(lid);
	request_reply(request, &place, sizeof(place), in_force()->descriptor);
}

static void attach_to(struct request *request, const struct subnet *subnet, bool is_new)
{
	const struct subnet_place *wanted = request->body;
	uint16_t lid = subnet_place_in(subnet, wanted->lid).lid;

	if (!has_node(request, subnet, lid) || (is_new && !has_every_program(request, subnet))) {
		if (is_new)
			subnet_unmap(subnet);
		return;
	}
	if (is_new) {
		generation++;
		founder = subnet->fingerprint;
		adopt(request, subnet);
	}
	admit(request, lid);
}

static void attach(struct request *request)
{
	const struct subnet *given = NULL;

	if (!prepare(request) || (request->descriptor >= 0 && !(given = map_given(request))))
		return;
	if (given && !generation) {
		attach_to(request, given, true);
		return;
	}
	/* After `subnet set`, a job's later processes still name the subnet that it began with. */
	if (given && given->fingerprint != subnet_current()->fingerprint &&
	    given->fingerprint != founder)
		request_refuse(request, EBUSY,
			       "--subnet is %.128s, but running programs use %.128s; leave the "
			       "option out to join them, or use `anyverbs subnet set`",
			       given->name, subnet_current()->name);
	else
		attach_to(request, subnet_current(), false);
	subnet_unmap(given);
}

/* A program that was stopped may have missed the last changes, so the latest subnet wins. */
static void restate(struct request *request)
{
	const struct subnet_place *place = request->body;

	if (!prepare(request))
		return;
	if (place->generation > generation) {
		const struct subnet *subnet = map_given(request);

		if (!subnet)
			return;
		generation = place->generation;
		founder = place->founder;
		adopt(request, subnet);
	}
	if (place->lid)
		admit(request, place->lid);
}

static void set(struct request *request)
{
	if (!programs) {
		request_refuse(request, ENODEV, SUBNET_UNUSED);
		return;
	}

	const struct subnet *subnet = map_given(request);

	if (subnet && has_every_program(request, subnet)) {
		generation++;
		adopt(request, subnet);
	} else {
		subnet_unmap(subnet);
	}
}

static void detach(struct client *client)
{
	if (!subnet_client_lid(client) || --programs)
		return;
	release_chosen();
	generation = founder = 0;
}

static void give_cache(struct request *request)
{
	if (prepare(request))
		request_reply(request, NULL, 0, cache_descriptor);
}

/* The cache may have gained the answer while the request waited behind another for the same path.
 */
static void look_up(struct request *request)
{
	const struct subnet_look_up *asked = request->body;
	struct ibv_path_record record;

	if (!prepare(request))
		return;
	if (!path_cache_find(cache, &asked->query, asked->oldest, &record)) {
		queries++;
		if (!subnet_find_path(subnet_current(), &asked->query, &record))
			record = (struct ibv_path_record){ 0 };
		path_cache_store(cache, &asked->query, clock_now(), &record);
	}
	request_reply(request, &record, sizeof(record), -1);
}

static void report_status(struct request *request)
{
	struct subnet_status status = subnet_status();

	if (prepare(request))
		request_reply(request, &status, sizeof(status), in_force()->descriptor);
}

void subnet_reply_in_memory(struct request *request, uint64_t count, const void *bytes,
			    size_t length)
{
	int memory = length ? local_memory_copy("anyverbs-reply", bytes, length) : -1;

	if (length && memory < 0)
		request_refuse(request, errno, "the service cannot share %zu bytes: %m", length);
	else
		request_reply(request, &count, sizeof(count), memory);
	close_descriptor(&memory);
}

static void answer_mad(struct request *request)
{
	if (!prepare(request))
		return;

	size_t length;
	void *response = administrator_answer(subnet_current(), request->body, &length);

	queries++;
	if (response)
		subnet_reply_in_memory(request, length, response, length);
	else
		request_refuse(request, ENOMEM, "the service has no memory for the SA's response");
	free(response);
}

static void describe(json_t *status)
{
	struct subnet_status figures = subnet_status();

	if (figures.programs)
		json_object_set_new(status, "subnet",
				    json_pack("{s:s,s:I,s:I}", "name", subnet_current()->name,
					      "cache_hits", (json_int_t)figures.cache_hits,
					      "sa_queries", (json_int_t)figures.sa_queries));
}

const struct family subnet_family = {
	.handlers =
		(const struct handler[]){
			{ SUBNET_ATTACH, sizeof(struct subnet_place), attach },
			{ SUBNET_RESTATE, sizeof(struct subnet_place), restate },
			{ SUBNET_CACHE, 0, give_cache },
			{ SUBNET_LOOK_UP, sizeof(struct subnet_look_up), look_up },
			{ SUBNET_SET, 0, set },
			{ SUBNET_STATUS, 0, report_status },
			{ SUBNET_CONNECTIONS, 0, subnet_list_connections },
			{ SUBNET_MAD, sizeof(struct umad_sa_packet), answer_mad },
			{ 0 },
		},
	.client_gone = detach,
	.describe = describe,
};
