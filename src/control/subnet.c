#include "control/subnet.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "util/explain.h"
#include "util/local.h"
#include "util/settings.h"

static void drop_cache(struct subnet_member *member)
{
	if (member->cache)
		munmap(member->cache, sizeof(*member->cache));
	member->cache = NULL;
}

/* Takes over `subnet`. */
static void move_to(struct subnet_member *member, const struct subnet_place *place, int subnet)
{
	bool is_change = member->place.lid && member->place.generation != place->generation;

	if (member->place.lid)
		close_descriptor(&member->subnet);
	member->subnet = subnet;
	member->place = *place;
	if (is_change)
		member->changed(member);
}

static int take_place(struct subnet_member *member, uint16_t type, struct subnet_place place,
		      int subnet)
{
	struct subnet_place given;
	int current;
	struct control_call call = { .type = type,
				     .request = &place,
				     .request_length = sizeof(place),
				     .give = &subnet,
				     .reply = &given,
				     .reply_room = sizeof(given),
				     .take = &current };
	int error = control_call(member->control, &call);

	if (!error)
		move_to(member, &given, current);
	return error;
}

static void on_notice(struct control_user *user, struct control_message *message)
{
	struct subnet_member *member = container_of(user, struct subnet_member, user);
	const struct subnet_place *place = (const void *)message->body;

	if (message->header.type != SUBNET_CHANGED || !member->place.lid ||
	    message->header.length < sizeof(*place) || !place->lid)
		return;
	move_to(member, place, message->descriptor);
	message->descriptor = -1;
}

static void restate(struct control_user *user)
{
	struct subnet_member *member = container_of(user, struct subnet_member, user);

	drop_cache(member);
	if (member->place.lid)
		take_place(member, SUBNET_RESTATE, member->place, member->subnet);
}

static int share_named(const char *name, int *descriptor)
{
	char problem[SUBNET_PROBLEM_SIZE];
	struct subnet *subnet = subnet_load(name, problem);

	if (!subnet)
		return refuse(EINVAL, "%s", problem);
	*descriptor = subnet_share(subnet);
	free(subnet);
	return *descriptor < 0 ? refuse(errno, "cannot share the subnet: %s", strerror(errno)) : 0;
}

int subnet_member_open(struct subnet_member *member, struct control *control)
{
	int wanted = -1;
	int error = settings()->subnet[0] ? share_named(settings()->subnet, &wanted) : 0;

	if (error)
		return error;
	member->control = control;
	member->user.family = FAMILY_SUBNET;
	member->user.notice = on_notice;
	member->user.restate = restate;
	control_add_user(control, &member->user);
	error = take_place(member, SUBNET_ATTACH, (struct subnet_place){ .lid = settings()->node },
			   wanted);
	close_descriptor(&wanted);
	return error;
}

void subnet_member_forget(struct subnet_member *member)
{
	if (member->place.lid)
		close_descriptor(&member->subnet);
	member->place.lid = 0;
	member->cache = NULL;
}

void subnet_member_close(struct subnet_member *member)
{
	drop_cache(member);
	subnet_member_forget(member);
}

static void map_cache(struct subnet_member *member)
{
	int memory;

	if (control_call(member->control,
			 &(struct control_call){ .type = SUBNET_CACHE, .take = &memory }))
		return;
	member->cache = local_memory_map(memory, sizeof(*member->cache), true);
	close_descriptor(&memory);
}

uint64_t subnet_oldest_answer(uint64_t asked)
{
	return asked - min_u64(asked, settings()->path_lifetime);
}

bool subnet_member_find_path(struct subnet_member *member, struct path_query query, uint64_t asked,
			     struct ibv_path_record *record)
{
	if (!member->place.lid)
		return false;
	if (!query.slid && gid_is_zero(&query.sgid))
		query.slid = member->place.lid;
	if (!member->cache)
		map_cache(member);

	struct subnet_look_up look_up = { query, subnet_oldest_answer(asked) };

	if (member->cache && path_cache_find(member->cache, &query, look_up.oldest, record))
		return record->dlid;
	return !control_ask(member->control, SUBNET_LOOK_UP, &look_up, sizeof(look_up), record,
			    sizeof(*record)) &&
	       record->dlid;
}

struct subnet_place subnet_place_in(const struct subnet *subnet, uint16_t lid)
{
	struct subnet_node first = subnet_node_at(subnet, 0), node = first;

	if (lid && !subnet_find_node(subnet, lid, NULL, &node))
		node = (struct subnet_node){ gid_from_lid(lid), lid };
	return (struct subnet_place){ .gid = node.gid,
				      .lid = (uint16_t)node.lid,
				      .sm_lid = (uint16_t)first.lid };
}

/* Unlike control_open(), this has no refusal to explain when the answer is no. */
static bool service_is_running(void)
{
	pid_t pid;
	int probe = local_connect(CONTROL_SERVICE_NAME, &pid);
	bool is_running = probe >= 0 || errno != ECONNREFUSED;

	close_descriptor(&probe);
	return is_running;
}

int subnet_visit(struct control *control, struct subnet_status *status,
		 const struct subnet **subnet)
{
	struct control_options options = { .epoll = -1,
					   .status_memory = -1,
					   .only_if_running = true };
	int memory;
	int error = service_is_running() ? control_open(control, &options) : ECONNREFUSED;

	*status = (struct subnet_status){ 0 };
	*subnet = NULL;
	if (!error)
		error = control_call(control, &(struct control_call){ .type = SUBNET_STATUS,
								      .reply = status,
								      .reply_room = sizeof(*status),
								      .take = &memory });
	if (error)
		return error == ECONNREFUSED ? 0 : error;
	*subnet = subnet_map(memory);
	close_descriptor(&memory);
	return *subnet ? 0 : refuse(errno, "cannot read the subnet: %s", strerror(errno));
}

bool subnet_member_foresee(struct subnet_place *place)
{
	struct control control = { 0 };
	struct subnet_status status;
	const struct subnet *subnet;
	struct subnet *own = NULL;
	char problem[SUBNET_PROBLEM_SIZE];

	subnet_visit(&control, &status, &subnet);
	control_close(&control);
	if (!status.programs || (!status.generation && settings()->subnet[0]))
		own = subnet_load(settings()->subnet[0] ? settings()->subnet : "switch", problem);

	bool is_known = own || subnet;

	if (is_known)
		*place = subnet_place_in(own ? own : subnet, settings()->node);
	free(own);
	subnet_unmap(subnet);
	return is_known;
}
