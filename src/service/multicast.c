/* The members of multicast groups. */
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "control/multicast.h"
#include "service/service.h"
#include "util/local.h"
#include "util/route.h"
#include "util/table.h"

struct membership {
	struct table_node node;
	struct client *client;
	struct multicast_member member;
};

static struct table memberships;
static struct multicast_bulletin *bulletin; /* made for the first sender */
static int bulletin_descriptor = -1;

/* The member after `after` of a group on the client's kind of device, or the first. */
static struct membership *next_member(const struct client *client, const union ibv_gid *group,
				      const struct membership *after)
{
	struct table_node *node =
		after ? table_find_next(&after->node)
		      : table_find(&memberships, table_hash(group, sizeof(*group)));

	for (; node; node = table_find_next(node)) {
		struct membership *found = container_of(node, struct membership, node);

		if (gid_equal(&found->member.group, group) &&
		    found->client->greeting.device == client->greeting.device)
			return found;
	}
	return NULL;
}

/* Counts the group's members up to the one that the request names, or all if it is not one. */
static struct membership *find(const struct request *request, size_t *count)
{
	const struct multicast_member *member = request->body;
	struct membership *found = NULL;

	*count = 0;
	while ((found = next_member(request->client, &member->group, found)) &&
	       (found->client != request->client || found->member.qp != member->qp))
		++*count;
	return found;
}

static void announce_change(void)
{
	if (bulletin)
		atomic_fetch_add(&bulletin->changes, 1);
}

static void attach(struct request *request)
{
	const struct multicast_member *member = request->body;
	size_t count;

	if (find(request, &count))
		return;

	struct membership *added = count < MULTICAST_MAX_MEMBERS ? malloc(sizeof(*added)) : NULL;

	if (!added) {
		request_refuse(request, ENOMEM,
			       "group %s has %zu QPs on this host, and the limit is %zu",
			       gid_format(&member->group).text, count, MULTICAST_MAX_MEMBERS);
		return;
	}
	*added = (struct membership){ .client = request->client, .member = *member };
	table_insert(&memberships, &added->node, table_hash(&member->group, sizeof(member->group)));
	request->client->data[FAMILY_MULTICAST] = &memberships; /* marks it as having had some */
	announce_change();
}

static void drop(struct membership *membership)
{
	table_remove(&memberships, &membership->node);
	free(membership);
	announce_change();
}

static void detach(struct request *request)
{
	size_t count;
	struct membership *found = find(request, &count);

	if (found)
		drop(found);
}

static void list(struct request *request)
{
	uint32_t qps[MULTICAST_MAX_MEMBERS];
	size_t count = 0;

	for (const struct membership *found = NULL;
	     (found = next_member(request->client, request->body, found));)
		qps[count++] = found->member.qp;
	request_reply(request, qps, count * sizeof(*qps), -1);
}

static void subscribe(struct request *request)
{
	if (!bulletin)
		bulletin = local_memory_create("anyverbs-multicast", sizeof(*bulletin), false,
					       &bulletin_descriptor);
	if (bulletin)
		request_reply(request, NULL, 0, bulletin_descriptor);
	else
		request_refuse(request, errno, "the service cannot make shared memory: %s",
			       strerror(errno));
}

static void client_gone(struct client *client)
{
	if (!client->data[FAMILY_MULTICAST])
		return;
	table_for_each(node, &memberships) {
		struct membership *membership = container_of(node, struct membership, node);

		if (membership->client == client)
			drop(membership);
	}
}

const struct family multicast_family = {
	.handlers =
		(const struct handler[]){
			{ MULTICAST_ATTACH, sizeof(struct multicast_member), attach },
			{ MULTICAST_DETACH, sizeof(struct multicast_member), detach },
			{ MULTICAST_LIST, sizeof(union ibv_gid), list },
			{ MULTICAST_SUBSCRIBE, 0, subscribe },
			{ 0 },
		},
	.client_gone = client_gone,
};
