/* The files that have an XRC domain. One has it for as long as any client holds it. */
#include "control/xrc.h"

#include <errno.h>
#include <stdlib.h>

#include "service/service.h"

struct hold {
	struct list link;
	const struct client *client;
	struct xrc_file file;
};

static struct list holds = LIST_EMPTY_AT(holds);

/* A hold on the file for `client`'s kind of device: its own, or that of anyone alive. */
static struct hold *find(const struct xrc_file *file, const struct client *client, bool own)
{
	list_for_each(struct hold, hold, &holds, link)
		if (hold->file.inode == file->inode && hold->file.filesystem == file->filesystem &&
		    hold->client->greeting.device == client->greeting.device &&
		    (own ? hold->client == client : !client_has_hung_up(hold->client)))
			return hold;
	return NULL;
}

static void add_hold(struct request *request)
{
	struct hold *hold = malloc(sizeof(*hold));

	if (!hold) {
		request_refuse(request, ENOMEM, "the service is out of memory");
		return;
	}
	hold->client = request->client;
	hold->file = *(const struct xrc_file *)request->body;
	list_append(&holds, &hold->link);
}

static void on_hold(struct request *request)
{
	const struct xrc_file *file = request->body;
	const struct hold *other = find(file, request->client, false);

	if (other && file->must_create)
		request_refuse(request, EINVAL,
			       "oflags has O_EXCL, but process %d has the file's XRC domain open",
			       other->client->pid);
	else if (!other && !file->may_create)
		request_refuse(request, EAGAIN, "the file has no XRC domain: add O_CREAT");
	else
		add_hold(request);
}

static void drop(struct hold *hold)
{
	list_remove(&hold->link);
	free(hold);
}

static void on_release(struct request *request)
{
	struct hold *hold = find(request->body, request->client, true);

	if (hold)
		drop(hold);
}

static void on_client_gone(struct client *client)
{
	list_for_each_safe(struct hold, hold, &holds, link)
		if (hold->client == client)
			drop(hold);
}

static const struct handler handlers[] = {
	{ XRC_HOLD, sizeof(struct xrc_file), on_hold },
	{ XRC_RELEASE, sizeof(struct xrc_file), on_release },
	{ 0 },
};

const struct family xrc_family = { .handlers = handlers, .client_gone = on_client_gone };
