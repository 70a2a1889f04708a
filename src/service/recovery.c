/*
 * Taking over from a service that was killed. Until its clients have restated what they hold, we
 * would give their ports away and refuse connections to their listeners, so new requests wait.
 *
 * Each client listens on a member socket. We connect to them all, and a connection ends when its
 * client has restated everything, or has died.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "service/core.h"
#include "util/local.h"
#include "util/table.h"

/* A client that is stopped in a debugger holds up the others for no longer than this. */
#define PATIENCE SECOND
/* The flags of a listener. Connections to it are listed under its name too, even dead ones. */
#define LISTENING " 00010000 "

struct member {
	struct watch watch;
	struct table_node node; /* by its token */
	bool is_engine;
};

static struct table members;
static size_t awaited, awaited_engines;

static void stop_holding(struct alarm *alarm)
{
	alarm_set(alarm, NEVER);
	client_resume_all();
	for (int family = 0; family < FAMILY_COUNT; family++)
		if (service_families[family] && service_families[family]->recovered)
			service_families[family]->recovered();
}

static struct alarm patience = { .ring = stop_holding };

bool recovery_is_pending(void)
{
	return awaited;
}

bool recovery_awaits_listeners(void)
{
	return awaited > awaited_engines;
}

bool recovery_awaits(uint64_t token)
{
	return table_find(&members, token);
}

bool recovery_holds_requests(void)
{
	return timer_is_running(&patience.timer);
}

/*
 * An engine waits only for engines. librdmacm calls its engine while it holds its own lock, and
 * cannot restate anything until that call returns.
 */
bool recovery_holds_client(const struct client *client)
{
	return recovery_holds_requests() && (client->status_memory < 0 || awaited_engines);
}

static void member_settled(struct watch *watch, UNUSED uint32_t events)
{
	struct member *member = container_of(watch, struct member, watch);

	if (member->is_engine && --awaited_engines == 0)
		client_resume_all();
	watch_end(service_epoll, watch);
	table_remove(&members, &member->node);
	free(member);
	if (--awaited == 0 || !recovery_holds_requests())
		stop_holding(&patience);
	loop_release();
}

static void await_member(const char *name)
{
	struct member *member = malloc(sizeof(*member));
	pid_t pid;

	if (!member)
		return;
	member->watch = (struct watch){ local_connect(name, &pid), member_settled };
	member->is_engine =
		strncmp(name, CONTROL_ENGINE_PREFIX, strlen(CONTROL_ENGINE_PREFIX)) == 0;
	if (member->watch.descriptor < 0 || watch_start(service_epoll, &member->watch)) {
		free(member);
		return;
	}
	table_insert(&members, &member->node, strtoull(strrchr(name, '/') + 1, NULL, 16));
	awaited++;
	awaited_engines += member->is_engine;
	loop_hold();
}

/* The list is read whole before any connection is made, since each would change it. */
static void find_members(void)
{
	FILE *sockets = fopen("/proc/net/unix", "re");
	char *list = NULL, *rest, prefix[64];
	size_t room = 0;

	if (!sockets)
		return;

	size_t length = (size_t)snprintf(prefix, sizeof(prefix),
					 " @anyverbs/%u/" CONTROL_MEMBER_PREFIX, geteuid());

	rest = getdelim(&list, &room, '\0', sockets) > 0 ? list : NULL;
	while (rest) {
		const char *line = strsep(&rest, "\n"), *found = strstr(line, prefix);

		if (found && strstr(line, LISTENING))
			await_member(found + length - strlen(CONTROL_MEMBER_PREFIX));
	}
	free(list);
	fclose(sockets);
}

void recovery_start(void)
{
	find_members();
	if (awaited)
		alarm_set(&patience, clock_now() + PATIENCE);
	else
		stop_holding(&patience);
}
