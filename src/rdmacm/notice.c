#include "rdmacm/notice.h"

#include <stdlib.h>

#include "rdmacm/address.h"
#include "rdmacm/channel.h"
#include "rdmacm/connect.h"
#include "rdmacm/path.h"
#include "rdmacm/qp.h"
#include "verbs/private.h"

/* Private data is at the same place in both kinds of parameter. */
static void put_private_data(struct event *event, const struct cm_message *message, size_t offset)
{
	size_t length = cm_private_bytes(message->kind) - offset;

	event->rdma.param.conn.private_data =
		memcpy(event->private_data, message->private_data + offset, length);
	event->rdma.param.conn.private_data_len = (uint8_t)length;
}

/* What the peer offers to serve is how deep we may go, and the other way round. */
static void put_offer(struct event *event, const struct cm_message *message)
{
	struct rdma_conn_param *param = &event->rdma.param.conn;

	param->responder_resources = message->initiator_depth;
	param->initiator_depth = message->responder_resources;
	param->flow_control = message->flow_control;
	param->retry_count = message->retry_count;
	param->rnr_retry_count = message->rnr_retry_count;
	param->srq = message->srq;
	param->qp_num = message->qp ? message->qp : message->xrc_qp;
}

/* Returns how much of the request's private data its addresses took. */
static size_t take_addresses(struct id *id, const struct id *listener)
{
	struct rdma_addr *addresses = &id->rdma.route.addr;
	const struct cm_binding *binding = &listener->binding;
	struct cm_ip_header header = { 0 };
	struct ibv_gid_entry entry;

	if (binding->family == AF_IB) {
		address_make(&addresses->src_storage, AF_IB, &id->path.sgid, binding->space,
			     binding->port, 0);
		address_make(&addresses->dst_storage, AF_IB, &id->path.dgid, 0, 0, 0);
		return 0;
	}
	cm_ip_decode(&header, id->request.private_data);
	address_find_gid(&id->path.sgid, &entry);

	int family = header.version == 4 ? AF_INET : AF_INET6;

	address_make(&addresses->src_storage, family, &header.destination, 0, binding->port,
		     entry.ndev_ifindex);
	address_make(&addresses->dst_storage, family, &header.source, 0, header.source_port,
		     entry.ndev_ifindex);
	return CM_IP_HEADER_BYTES;
}

/* The listener may have moved, or changed its context, while the request was queued. */
static bool finish_request(struct event *event)
{
	struct id *listener = event->owner;

	event->rdma.id->context = listener->rdma.context;
	return !channel_adopt(listener->is_synchronous ? NULL : listener->rdma.channel,
			      to_id(event->rdma.id));
}

static void take_request(const struct cm_notice *notice, const struct cm_message *request)
{
	struct id *listener = id_find(notice->listener);
	struct id *id =
		listener ? id_allocate(NULL, listener->rdma.ps, listener->rdma.qp_type) : NULL;
	struct event *event = id ? event_create(id, RDMA_CM_EVENT_CONNECT_REQUEST, 0) : NULL;

	if (!event) {
		free(id);
		control_send(&session.control, CM_DESTROY, &notice->endpoint, sizeof(uint32_t));
		return;
	}
	id_register(id, notice->endpoint);
	id->stage = ID_CONNECTION;
	id->state = notice->state;
	id->peer = notice->peer;
	id->peer_token = notice->peer_token;
	id->request = *request;
	id->ack_timeout = listener->ack_timeout;
	id->is_passive = id->is_silent = true;
	path_from_request(id);
	id_attach_device(id);

	event->owner = listener;
	event->rdma.listen_id = &listener->rdma;
	event->finish = finish_request;
	if (request->kind == CM_REQ)
		put_offer(event, request);
	put_private_data(event, request, take_addresses(id, listener));
	event_post(event);
}

static bool finish_response(struct event *event)
{
	struct id *id = event->owner;

	/* The peer has withdrawn it, and that event follows. */
	if (id->state != CM_REP_RECEIVED)
		return false;
	if (!id->rdma.qp)
		return true;
	event->rdma.status = -connect_confirm(id);
	event->rdma.event =
		event->rdma.status ? RDMA_CM_EVENT_CONNECT_ERROR : RDMA_CM_EVENT_ESTABLISHED;
	id->is_silent = event->rdma.status != 0;
	return true;
}

/* What the peer sent before it left, its last ACKs too, must not be flushed. */
static bool finish_disconnection(UNUSED struct event *event)
{
	anyverbs_catch_up(session.context);
	return true;
}

static bool finish_rejection(struct event *event)
{
	finish_disconnection(event);
	qp_fail(event->owner);
	return true;
}

static void explain_rejection(const struct id *id, unsigned reason)
{
	union ibv_gid host = address_host(&id->rdma.route.addr.dst_addr);
	bool is_datagram = id_is_datagram(id);

	if (reason == (is_datagram ? CM_SIDR_UNSUPPORTED : CM_REJ_INVALID_SERVICE))
		explain("nothing listens on port %u of %s in this port space, with the same "
			"--device%s",
			address_port(&id->rdma.route.addr.dst_addr), gid_format(&host).text,
			id->peer.is_local ? "" : " and with --network");
}

static struct event *event_for_message(struct id *id, const struct cm_message *message)
{
	static const enum rdma_cm_event_type types[] = {
		[CM_REJ] = RDMA_CM_EVENT_REJECTED,      [CM_REP] = RDMA_CM_EVENT_CONNECT_RESPONSE,
		[CM_RTU] = RDMA_CM_EVENT_ESTABLISHED,   [CM_DREQ] = RDMA_CM_EVENT_DISCONNECTED,
		[CM_DREP] = RDMA_CM_EVENT_DISCONNECTED, [CM_SIDR_REP] = RDMA_CM_EVENT_ESTABLISHED,
	};
	struct event *event = event_create(id, types[message->kind], message->reason);

	if (!event)
		return NULL;
	if (message->kind == CM_REP) {
		id->reply = *message;
		put_offer(event, message);
		event->finish = finish_response;
	} else if (message->kind == CM_REJ) {
		event->finish = finish_rejection;
	} else if (message->kind != CM_SIDR_REP) {
		event->finish = message->kind == CM_RTU ? NULL : finish_disconnection;
		return event;
	} else if (message->reason) {
		event->rdma.event = RDMA_CM_EVENT_UNREACHABLE;
	} else {
		event->rdma.param.ud.ah_attr = path_ah_attr(&id->path);
		event->rdma.param.ud.qp_num = message->qp;
		event->rdma.param.ud.qkey = message->qkey;
	}
	explain_rejection(id, message->reason);
	put_private_data(event, message, 0);
	return event;
}

static struct event *event_for_timeout(struct id *id, const struct cm_message *unanswered)
{
	union ibv_gid host = address_host(&id->rdma.route.addr.dst_addr);
	bool is_ending = unanswered->kind == CM_DREQ;

	explain("%s did not answer %s", gid_format(&host).text,
		is_ending ? "the disconnection; it must call rdma_disconnect or rdma_destroy_id too"
			  : "in time; it must take its events, and accept or reject");
	return event_create(id, is_ending ? RDMA_CM_EVENT_DISCONNECTED : RDMA_CM_EVENT_UNREACHABLE,
			    -ETIMEDOUT);
}

static void take_news(struct id *id, const struct cm_notice *notice,
		      const struct cm_message *message)
{
	/* Our own message has crossed this one, and the service will act on it next. */
	bool has_asked_to_end = id->state == CM_DREQ_SENT && notice->state == CM_DREQ_RECEIVED;
	bool has_rejected = id->state == CM_TIMEWAIT && notice->cause != CM_CAUSE_TIMEWAIT_EXIT;
	struct event *event;

	if (has_rejected)
		return;
	id->state = has_asked_to_end ? CM_TIMEWAIT : notice->state;
	id->was_disconnected |= notice->state == CM_DREQ_RECEIVED;
	if (notice->peer_token)
		id->peer_token = notice->peer_token;
	if (id->is_silent)
		return;
	if (notice->cause == CM_CAUSE_MESSAGE)
		event = event_for_message(id, message);
	else if (notice->cause == CM_CAUSE_TIMEOUT)
		event = event_for_timeout(id, message);
	else
		event = event_create(id, RDMA_CM_EVENT_TIMEWAIT_EXIT, 0);
	if (event)
		event_post(event);
	if (id->wants_to_finish)
		connect_finish(id);
}

static void lose_port(struct id *id)
{
	if (!id->binding.is_listening)
		return;
	explain("port %u was given away while this program was stopped and the service restarted; "
		"listen with a new id",
		id->binding.port);
	/* Or the next service might take it back from its new holder. */
	id->binding.port = 0;
	id->binding.is_listening = false;
	event_raise(id, RDMA_CM_EVENT_ADDR_CHANGE, -EADDRINUSE);
}

/* Only a request makes an id, and only a message that is news to one makes an event. */
static bool is_coherent(const struct cm_notice *notice, const struct cm_message *message)
{
	bool is_request = message->kind == CM_REQ || message->kind == CM_SIDR_REQ;

	if (notice->state >= CM_STATE_COUNT)
		return false;
	if (notice->cause != CM_CAUSE_MESSAGE)
		return !notice->listener;
	return is_request == (notice->listener != 0) && message->kind && message->kind != CM_MRA;
}

static void take_notice(UNUSED struct control_user *user, struct control_message *received)
{
	const struct cm_notice *notice = (const void *)received->body;
	struct cm_message message;

	if (received->header.type != CM_EVENT || received->header.length < sizeof(*notice))
		return;
	if (!cm_decode(&message, notice->mad))
		message.kind = 0;
	if (!is_coherent(notice, &message))
		return;

	struct id *id = id_find(notice->endpoint);

	if (notice->listener)
		take_request(notice, &message);
	else if (id && notice->cause == CM_CAUSE_PORT_LOST)
		lose_port(id);
	else if (id)
		take_news(id, notice, &message);
}

static void restate(UNUSED struct control_user *user)
{
	ports_restate();
	table_for_each(node, &session.ids) {
		const struct id *id = container_of(node, struct id, node);
		struct cm_statement statement = { .binding = id->binding,
						  .peer = id->peer,
						  .state = id->state,
						  .was_disconnected = id->was_disconnected,
						  .peer_token = id->peer_token };

		if (id->request.kind)
			cm_encode(statement.request, &id->request);
		if (id->reply.kind)
			cm_encode(statement.reply, &id->reply);
		control_send(&session.control, CM_RESTATE, &statement, sizeof(statement));
	}
}

struct control_user notice_user = { FAMILY_CM, take_notice, restate, NULL };
