#include "rdmacm/id.h"

#include <stdlib.h>

#include "rdmacm/addrinfo.h"
#include "rdmacm/channel.h"
#include "rdmacm/multicast.h"
#include "rdmacm/path.h"
#include "wire/burst.h"

struct id *id_allocate(void *context, enum rdma_port_space space, enum ibv_qp_type type)
{
	struct id *id = calloc(1, sizeof(*id));

	if (!id)
		return refuse_null(ENOMEM, "no memory for an id");
	id->rdma = (struct rdma_cm_id){ .context = context, .ps = space, .qp_type = type };
	id->generation = session.generation;
	id->family_only = id->ack_timeout = -1;
	id->psn = random_draw(&session.random) & PSN_MASK;
	list_init(&id->on_channel);
	list_init(&id->events);
	list_init(&id->groups);
	list_init(&id->resolving);
	return id;
}

int id_create(struct id **id, struct rdma_event_channel *channel, void *context,
	      enum rdma_port_space space, enum ibv_qp_type type)
{
	if (space != RDMA_PS_TCP && space != RDMA_PS_UDP && space != RDMA_PS_IB &&
	    space != RDMA_PS_IPOIB)
		return refuse(EINVAL, "port space %#x is not RDMA_PS_TCP, _UDP, _IB or _IPOIB",
			      space);
	*id = id_allocate(context, space, type);

	int error = *id ? channel_adopt(channel, *id) : ENOMEM;

	if (error)
		free(*id);
	return error;
}

void id_register(struct id *id, uint32_t endpoint)
{
	id->binding.endpoint = endpoint;
	table_insert(&session.ids, &id->node, endpoint);
}

struct id *id_find(uint32_t endpoint)
{
	struct table_node *node = table_find(&session.ids, endpoint);

	return node ? container_of(node, struct id, node) : NULL;
}

void id_attach_device(struct id *id)
{
	id->rdma.verbs = session.context;
	id->rdma.port_num = SESSION_PORT;
	if (!id->rdma.pd)
		id->rdma.pd = session.pd;
	if (!id->rdma.route.addr.addr.ibaddr.pkey)
		ibv_query_pkey(session.context, SESSION_PORT, 0,
			       &id->rdma.route.addr.addr.ibaddr.pkey);
}

int id_require(const struct id *id, unsigned stages, const char *advice)
{
	static const char *const descriptions[] = {
		[ID_IDLE] = "is not bound",
		[ID_BOUND] = "is bound",
		[ID_LISTENING] = "is listening",
		[ID_RESOLVING] = "is resolving an address",
		[ID_HAS_ADDRESS] = "has resolved an address",
		[ID_HAS_ROUTE] = "has resolved a route",
		[ID_CONNECTION] = "has been used for a connection",
	};

	if (id->generation != session.generation)
		return session_require(id->generation, "id");
	if (id->stage == ID_DEAD)
		return refuse(EBADF, "the id's event channel has been destroyed");
	if (!(stages & STAGE(id->stage)))
		return refuse(EINVAL, "the id %s; %s", descriptions[id->stage], advice);
	return 0;
}

void id_retire(struct id *id)
{
	uint32_t endpoint = id->binding.endpoint;

	id->stage = ID_DEAD;
	list_remove(&id->resolving);
	/* First: dropping a request talks to the service, and that may bring in more of them. */
	if (endpoint)
		table_remove(&session.ids, &id->node);
	id->binding.endpoint = 0;
	channel_drop_events(id, NULL);
	if (endpoint)
		control_send(&session.control, CM_DESTROY, &endpoint, sizeof(endpoint));
}

void id_destroy(struct id *id)
{
	id_retire(id);
	channel_release_kept_event(id);
	channel_await_acknowledgements(&id->unacknowledged);
	channel_disown(id);
	multicast_forget(id);
	lookup_abandon(id);
	free(id->qp_attr);
	free(id);
}

EXPORT int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *context,
			  enum rdma_port_space ps)
{
	enum ibv_qp_type type = ps == RDMA_PS_UDP || ps == RDMA_PS_IPOIB ? IBV_QPT_UD : IBV_QPT_RC;
	struct id *created;

	if (SESSION_CALL(id_create(&created, channel, context, ps, type)))
		return -1;
	*id = &created->rdma;
	return 0;
}

EXPORT int rdma_destroy_id(struct rdma_cm_id *id)
{
	int error = call_begin(__func__);

	if (error)
		return rdma_seterrno(error);
	session_lock();
	/* An older one has links into a session that has ended. */
	if (to_id(id)->generation == session.generation)
		id_destroy(to_id(id));
	return session_leave(0);
}

static int migrate(struct id *id, struct rdma_event_channel *channel)
{
	int error = id_require(id, ANY_LIVE_STAGE, "");

	if (!error && id->is_synchronous && !channel)
		return refuse(EINVAL, "the id is synchronous already; give a channel");
	if (!error)
		error = channel_adopt(channel, id);
	if (error)
		return error;
	channel_release_kept_event(id);
	channel_await_acknowledgements(&id->unacknowledged);
	return 0;
}

EXPORT int rdma_migrate_id(struct rdma_cm_id *id, struct rdma_event_channel *channel)
{
	return SESSION_CALL(migrate(to_id(id), channel));
}

static int set_id_option(struct id *id, int name, const void *value, size_t length)
{
	bool is_byte = name == RDMA_OPTION_ID_TOS || name == RDMA_OPTION_ID_ACK_TIMEOUT;
	size_t wanted = is_byte ? sizeof(uint8_t) : sizeof(int);
	int number = 0, error = 0;

	if (name < RDMA_OPTION_ID_TOS || name > RDMA_OPTION_ID_ACK_TIMEOUT)
		return refuse(ENOSYS, "RDMA_OPTION_ID has no option %d", name);
	if (length != wanted)
		return refuse(EINVAL, "optlen is %zu, but option %d takes %zu", length, name,
			      wanted);
	if (is_byte)
		number = *(const uint8_t *)value;
	else
		memcpy(&number, value, sizeof(number));

	switch (name) {
	case RDMA_OPTION_ID_TOS:
		id->type_of_service = (uint8_t)number;
		break;
	case RDMA_OPTION_ID_ACK_TIMEOUT:
		if (id->rdma.qp_type != IBV_QPT_RC && id->rdma.qp_type != IBV_QPT_XRC_SEND)
			return refuse(EINVAL, "only a reliable QP has an ACK timeout");
		id->ack_timeout = number;
		break;
	case RDMA_OPTION_ID_REUSEADDR:
		error = id_require(id, number ? ~STAGE(ID_LISTENING) : STAGE(ID_IDLE),
				   "set REUSEADDR before binding");
		if (!error)
			id->binding.reuse_address = number != 0;
		break;
	default:
		error = id_require(id, STAGE(ID_IDLE) | STAGE(ID_BOUND),
				   "set AFONLY before binding");
		if (!error)
			id->family_only = number != 0;
	}
	return error;
}

static int set_option(struct id *id, int level, int name, const void *value, size_t length)
{
	int error = id_require(id, ANY_LIVE_STAGE, "");

	if (error)
		return error;
	if (!value)
		return refuse(EFAULT, "optval is NULL");
	if (level == RDMA_OPTION_ID)
		return set_id_option(id, name, value, length);
	if (level == RDMA_OPTION_IB && name == RDMA_OPTION_IB_PATH)
		return path_set(id, value, length);
	return refuse(ENOSYS, "there is no option %d at level %d", name, level);
}

EXPORT int rdma_set_option(struct rdma_cm_id *id, int level, int optname, void *optval,
			   size_t optlen)
{
	return SESSION_CALL(set_option(to_id(id), level, optname, optval, optlen));
}
