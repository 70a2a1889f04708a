#include "engine/multicast.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "device/address.h"
#include "engine/engine.h"
#include "transport/internal.h"
#include "util/local.h"

/*
 * A member whose ring stays full for this long misses datagrams, so that the others do not. The
 * transport waits longer before it drops a datagram for all.
 */
#define PATIENCE (150 * MILLISECOND)
#define PAUSE (50 * MICROSECOND)
#define MAX_FANS 1024

struct attachment {
	struct table_node node;
	struct multicast_member member;
	uint16_t lid;
	int membership; /* the socket that keeps this host in the IP group, or -1 */
};

/* The path to one group. */
struct fan {
	struct path path;
	struct table_node node;
	struct engine *engine;
	union ibv_gid group;
	uint32_t *members, count;
	uint64_t listed_at; /* the bulletin's count of changes; NEVER before the first list */

	/* A datagram that met a full ring is offered again, and goes on from that member. */
	struct alarm pause;
	uint32_t source_qp, psn, next;
	uint64_t waits_until; /* for that member; 0 if it has had room */
};

static struct attachment *find_attachment(const struct qp *qp, const union ibv_gid *group,
					  uint16_t lid)
{
	struct multicast *multicast = &engine_of(&qp->object)->multicast;

	for (struct table_node *node = table_find(&multicast->attachments, qp->number); node;
	     node = table_find_next(node)) {
		struct attachment *found = container_of(node, struct attachment, node);

		if (gid_equal(&found->member.group, group) && found->lid == lid)
			return found;
	}
	return NULL;
}

static int check_group(const struct qp *qp, const union ibv_gid *group, uint16_t lid)
{
	if (qp->type != IBV_QPT_UD)
		return refuse(EINVAL, "QP %#x is not UD, so it cannot be in a group", qp->number);
	if (!gid_is_multicast(group))
		return refuse(EINVAL, "%s is not a multicast GID", gid_format(group).text);
	if (!port_is_ethernet(&qp->object.device->port) &&
	    (lid < FIRST_MULTICAST_LID || lid == UINT16_MAX))
		return refuse(EINVAL, "lid is %#x, but a group's is from 0xc000 to 0xfffe", lid);
	return 0;
}

/* RoCE has no LIDs, and programs put other things there. */
static uint16_t effective_lid(const struct qp *qp, uint16_t lid)
{
	return port_is_ethernet(&qp->object.device->port) ? 0 : lid;
}

/* Other hosts know a group only by an IP address. */
static int join_on_network(struct engine *engine, struct attachment *attachment)
{
	const union ibv_gid *group = &attachment->member.group;

	attachment->membership = -1;
	if (!engine->network.is_open)
		return 0;
	attachment->membership = udp_link_join(&engine->network.link, group);
	if (attachment->membership < 0)
		return refuse(errno, "cannot join the group %s on %s: %s", gid_format(group).text,
			      settings()->network, strerror(errno));
	return 0;
}

static void free_attachment(struct attachment *attachment)
{
	close_descriptor(&attachment->membership);
	free(attachment);
}

int multicast_attach(struct qp *qp, const union ibv_gid *group, uint16_t lid)
{
	struct engine *engine = engine_of(&qp->object);
	int limit = engine->device.model.attr.orig_attr.max_total_mcast_qp_attach;
	int error = check_group(qp, group, lid);

	lid = effective_lid(qp, lid);
	if (error || find_attachment(qp, group, lid))
		return error;
	if (!limit)
		return refuse(EOPNOTSUPP, "%s has no multicast", engine->device.model.name);
	if (engine->multicast.attachments.count >= (size_t)limit)
		return refuse(ENOMEM, "the process has max_total_mcast_qp_attach (%d) attachments",
			      limit);

	struct attachment *added = calloc(1, sizeof(*added));

	if (!added)
		return refuse(ENOMEM, "out of memory for the attachment");
	added->member.group = *group;
	added->member.qp = qp->number;
	added->lid = lid;
	error = join_on_network(engine, added);
	if (!error)
		error = control_ask(&engine->service, MULTICAST_ATTACH, &added->member,
				    sizeof(added->member), NULL, 0);
	if (error) {
		free_attachment(added);
		return error;
	}
	table_insert(&engine->multicast.attachments, &added->node, qp->number);
	qp->object.users++;
	return 0;
}

static void detach(struct qp *qp, struct attachment *attachment)
{
	struct engine *engine = engine_of(&qp->object);

	table_remove(&engine->multicast.attachments, &attachment->node);
	qp->object.users--;
	control_ask(&engine->service, MULTICAST_DETACH, &attachment->member,
		    sizeof(attachment->member), NULL, 0);
	free_attachment(attachment);
}

int multicast_detach(struct qp *qp, const union ibv_gid *group, uint16_t lid)
{
	struct attachment *found = find_attachment(qp, group, effective_lid(qp, lid));

	if (!found)
		return refuse(EINVAL, "QP %#x is not attached to %s with LID %#x", qp->number,
			      gid_format(group).text, lid);
	detach(qp, found);
	/* What was sent while it was a member arrives now, and not after the call. */
	engine_catch_up(engine_of(&qp->object));
	return 0;
}

void multicast_detach_all(struct qp *qp)
{
	struct table *attachments = &engine_of(&qp->object)->multicast.attachments;

	for (struct table_node *node; (node = table_find(attachments, qp->number));)
		detach(qp, container_of(node, struct attachment, node));
}

/* Returns false to wait for room. A member that has died, or been waited for in vain, is skipped.
 */
static bool send_copy(struct fan *fan, const struct route *route, const struct burst *copy,
		      const void *payload)
{
	struct path *path = rings_find_path(&fan->engine->rings, copy->dest_qp);

	if (!path || path->ops->send(path, route, copy, payload) || path->gave_up)
		return true;
	if (!fan->waits_until)
		fan->waits_until = clock_now() + PATIENCE;
	path->gave_up = clock_now() > fan->waits_until;
	return path->gave_up;
}

/* A datagram that finds the socket full is lost, as it would be at a switch. */
static void send_to_network(struct engine *engine, const struct route *route,
			    const struct burst *burst, const void *payload)
{
	if (!engine->network.is_open || gid_is_ipv4(&route->sgid) != gid_is_ipv4(&route->dgid))
		return;

	struct path *path = udp_link_path(&engine->network.link, route, MULTICAST_QP);

	if (path)
		path->ops->send(path, route, burst, payload);
}

static bool arrive_from_network(struct sink *sink, const struct burst *burst, const void *payload,
				const struct route *origin)
{
	struct engine *engine = container_of(sink, struct engine, multicast.sink);
	struct sink *transport = &engine->transport.sink;
	struct burst copy = *burst;

	table_for_each(node, &engine->multicast.attachments) {
		const struct attachment *attachment = container_of(node, struct attachment, node);

		copy.dest_qp = attachment->member.qp;
		if (gid_equal(&attachment->member.group, &origin->dgid))
			transport->arrive(transport, &copy, payload, origin);
	}
	return true;
}

static bool fan_out(struct path *path, const struct route *route, const struct burst *burst,
		    const void *payload)
{
	struct fan *fan = container_of(path, struct fan, path);
	struct burst copy = *burst;

	if (fan->source_qp != burst->source_qp || fan->psn != burst->psn)
		fan->waits_until = fan->next = 0;
	for (; fan->next < fan->count; fan->next++, fan->waits_until = 0) {
		copy.dest_qp = fan->members[fan->next];
		if (send_copy(fan, route, &copy, payload))
			continue;
		fan->source_qp = burst->source_qp;
		fan->psn = burst->psn;
		alarm_set(&fan->engine->transport, &fan->pause, PAUSE);
		return false;
	}
	fan->next = 0;
	send_to_network(fan->engine, route, burst, payload);
	return true;
}

static void end_pause(struct alarm *alarm)
{
	struct fan *fan = container_of(alarm, struct fan, pause);
	struct sink *sink = &fan->engine->transport.sink;

	sink->room(sink, &fan->path);
}

static void free_fan(struct fan *fan)
{
	struct transport *transport = &fan->engine->transport;

	transport->sink.lost(&transport->sink, &fan->path);
	alarm_cancel(transport, &fan->pause);
	table_remove(&fan->engine->multicast.fans, &fan->node);
	free(fan->members);
	free(fan);
}

static struct fan *find_fan(struct engine *engine, const union ibv_gid *group)
{
	static const struct path_ops ops = { .send = fan_out };
	struct table *fans = &engine->multicast.fans;
	uint64_t key = table_hash(group, sizeof(*group));

	for (struct table_node *node = table_find(fans, key); node; node = table_find_next(node))
		if (gid_equal(&container_of(node, struct fan, node)->group, group))
			return container_of(node, struct fan, node);
	if (fans->count >= MAX_FANS) {
		table_for_each(node, fans) {
			struct fan *old = container_of(node, struct fan, node);

			if (list_is_empty(&old->path.users) && !list_is_linked(&old->path.busy))
				free_fan(old);
		}
	}

	struct fan *fan = malloc(sizeof(*fan));

	if (!fan)
		return NULL;
	*fan = (struct fan){ .engine = engine, .group = *group, .listed_at = NEVER };
	path_init(&fan->path, &ops);
	fan->path.is_local = true;
	alarm_init(&fan->pause, end_pause);
	table_insert(fans, &fan->node, key);
	return fan;
}

static int subscribe(struct engine *engine)
{
	int descriptor = -1;
	int error =
		control_call(&engine->service, &(struct control_call){ .type = MULTICAST_SUBSCRIBE,
								       .take = &descriptor });

	if (error)
		return error;
	engine->multicast.bulletin =
		local_memory_map(descriptor, sizeof(struct multicast_bulletin), false);
	close_descriptor(&descriptor);
	return engine->multicast.bulletin ? 0 : errno;
}

static int list_members(struct fan *fan)
{
	uint32_t members[MULTICAST_MAX_MEMBERS];
	struct control_call call = { .type = MULTICAST_LIST,
				     .request = &fan->group,
				     .request_length = sizeof(fan->group),
				     .reply = members,
				     .reply_room = sizeof(members) };
	int error = control_call(&fan->engine->service, &call);
	uint32_t *copy = error ? NULL : malloc(call.reply_length + 1);

	if (!copy)
		return error ? error : ENOMEM;
	free(fan->members);
	fan->members = memcpy(copy, members, call.reply_length);
	fan->count = call.reply_length / sizeof(*members);
	return 0;
}

/* The count is read first, so a change that comes during the listing is seen the next time. */
static int refresh(struct fan *fan)
{
	const struct multicast *multicast = &fan->engine->multicast;
	int error = multicast->bulletin ? 0 : subscribe(fan->engine);

	if (error)
		return error;

	uint64_t changes = atomic_load(&multicast->bulletin->changes);

	/* A datagram that was part of the way through may since have been dropped. */
	if (list_is_empty(&fan->path.datagrams))
		fan->next = 0;
	if (fan->listed_at == changes || fan->next)
		return 0;
	/* Before the call: if the service dies in it, restating undoes this. */
	fan->listed_at = changes;
	error = list_members(fan);
	if (error)
		fan->listed_at = NEVER;
	return error;
}

struct path *multicast_find_path(struct engine *engine, const union ibv_gid *group)
{
	struct fan *fan = find_fan(engine, group);
	int error = fan ? refresh(fan) : ENOMEM;

	if (!error)
		return &fan->path;
	device_record_reason(&engine->device, "could not be sent to group %s: %s",
			     gid_format(group).text, strerror(error));
	return NULL;
}

static void drop_bulletin(struct multicast *multicast)
{
	if (multicast->bulletin)
		munmap((void *)multicast->bulletin, sizeof(*multicast->bulletin));
	multicast->bulletin = NULL;
}

static void restate(struct control_user *user)
{
	struct engine *engine = container_of(user, struct engine, multicast.user);

	drop_bulletin(&engine->multicast);
	table_for_each(node, &engine->multicast.fans)
		container_of(node, struct fan, node)->listed_at = NEVER;
	table_for_each(node, &engine->multicast.attachments)
		control_send(&engine->service, MULTICAST_ATTACH,
			     &container_of(node, struct attachment, node)->member,
			     sizeof(struct multicast_member));
}

void multicast_init(struct engine *engine)
{
	engine->multicast.user =
		(struct control_user){ .family = FAMILY_MULTICAST, .restate = restate };
	engine->multicast.sink.arrive = arrive_from_network;
	control_add_user(&engine->service, &engine->multicast.user);
}

void multicast_drop(struct engine *engine)
{
	table_for_each(node, &engine->multicast.attachments)
		close_descriptor(&container_of(node, struct attachment, node)->membership);
}

void multicast_finish(struct engine *engine)
{
	table_for_each(node, &engine->multicast.fans)
		free_fan(container_of(node, struct fan, node));
	table_clear(&engine->multicast.fans);
	table_clear(&engine->multicast.attachments);
	drop_bulletin(&engine->multicast);
}
