#include "fuzz/engine_notices.h"

#include <fcntl.h>

#include "engine/engine.h"
#include "util/local.h"

static struct ibv_context *context;
static struct control_user *user;
static unsigned accepted;

struct given {
	int descriptor;
	uint64_t identity;
};

static bool is_open(struct given given)
{
	return given.identity && descriptor_identity(given.descriptor) == given.identity;
}

static int make_enclosure(enum enclosure enclosure)
{
	if (enclosure == MEMORY)
		return local_memory_copy("enclosure", "", 1);
	return enclosure == UDP_SOCKET ? socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0) : -1;
}

static void run_step(struct step step)
{
	static struct control_message message;
	static struct given kept;
	struct engine *engine = context_engine(to_context(context));

	message.header =
		(struct control_header){ .type = CONTROL_TYPE(user->family, step.action),
					 .length = min_u64(step.length, CONTROL_MAX_BODY) };
	step_take(&step, message.body, message.header.length);
	engine_lock(engine);
	message.descriptor = make_enclosure(step.subject % ENCLOSURE_COUNT);

	struct given given = { message.descriptor, descriptor_identity(message.descriptor) };

	user->notice(user, &message);
	close_descriptor(&message.descriptor);
	engine_catch_up(engine);
	if (is_open(given)) {
		require(!is_open(kept));
		kept = given;
		accepted++;
	}
	engine_unlock(engine);
}

static void open_device(enum control_family family)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	require(devices && devices[0]);
	context = ibv_open_device(devices[0]);
	ibv_free_device_list(devices);
	require(context && !fcntl(context->async_fd, F_SETFL, O_NONBLOCK));
	for (user = context_engine(to_context(context))->service.users; user->family != family;)
		require((user = user->next));
}

unsigned engine_notices_run(enum control_family family, const uint8_t *bytes, size_t length)
{
	struct ibv_async_event event;
	struct ibv_port_attr port;

	if (!context)
		open_device(family);
	accepted = 0;
	steps_run(bytes, length, run_step);
	while (!ibv_get_async_event(context, &event))
		ibv_ack_async_event(&event);
	require(!ibv_query_port(context, 1, &port));
	require(port.lid || port.link_layer == IBV_LINK_LAYER_ETHERNET);
	return accepted;
}
