#include "rdmacm/connect.h"

#include "rdmacm/address.h"
#include "rdmacm/channel.h"
#include "rdmacm/path.h"
#include "rdmacm/qp.h"
#include "util/clock.h"
#include "util/settings.h"

#define MAX_RETRY_COUNT 7

static const struct rdma_conn_param defaults = { .responder_resources = RDMA_MAX_RESP_RES,
						 .initiator_depth = RDMA_MAX_INIT_DEPTH,
						 .retry_count = MAX_RETRY_COUNT,
						 .rnr_retry_count = MAX_RETRY_COUNT };

/* `state` is the one that the message leads to, and is what a new service would be told. */
static void send_message(struct id *id, const struct cm_message *message, enum cm_state state)
{
	struct cm_command command = { .endpoint = id->binding.endpoint, .peer = id->peer };

	id->stage = ID_CONNECTION;
	id->state = state;
	id->was_disconnected |= state == CM_DREQ_SENT;
	cm_encode(command.mad, message);
	control_send(&session.control, CM_SEND, &command, sizeof(command));
}

static int put_private_data(struct cm_message *message, size_t offset, const void *data,
			    size_t length)
{
	size_t room = cm_private_bytes(message->kind) - offset;

	if (length > room)
		return refuse(EINVAL, "private_data_len is %zu, but this message has room for %zu",
			      length, room);
	if (data)
		memcpy(message->private_data + offset, data, length);
	return 0;
}

/* `*depth` holds what to use if the program asks for the most. */
static int choose_depth(uint8_t *depth, uint8_t wanted, int limit, const char *name)
{
	if (wanted != RDMA_MAX_RESP_RES && wanted > limit)
		return refuse(EINVAL, "%s is %u, but the device's limit is %d", name, wanted,
			      limit);
	*depth = wanted == RDMA_MAX_RESP_RES ? min_u64(*depth, limit) : wanted;
	return 0;
}

/* What a request and a reply both say of their sender. */
static int describe_self(const struct id *id, struct cm_message *message, size_t offset,
			 const struct rdma_conn_param *param)
{
	const struct ibv_qp *qp = id->rdma.qp;
	int error = put_private_data(message, offset, param->private_data, param->private_data_len);

	message->guid = be64toh(session.device.node_guid);
	message->qp = qp ? qp->qp_num : param->qp_num;
	message->srq = qp ? qp->srq != NULL : param->srq != 0;
	message->psn = id->psn;
	message->flow_control = param->flow_control != 0;
	message->rnr_retry_count = min_u64(param->rnr_retry_count, MAX_RETRY_COUNT);
	if (error || id_is_datagram(id))
		return error;
	if (!qp && param == &defaults)
		return refuse(EINVAL, "the id has no QP, so conn_param must give qp_num");
	error = choose_depth(&message->responder_resources, param->responder_resources,
			     session.device.max_qp_rd_atom, "responder_resources");
	return error ? error
		     : choose_depth(&message->initiator_depth, param->initiator_depth,
				    session.device.max_qp_init_rd_atom, "initiator_depth");
}

/* Returns how much of the private data the addresses take. */
static size_t put_addresses(const struct id *id, struct cm_message *request)
{
	const struct rdma_addr *addresses = &id->rdma.route.addr;
	const struct sockaddr_ib *ib = (const void *)&addresses->dst_addr;
	struct cm_ip_header header = { .source = address_host(&addresses->src_addr),
				       .destination = address_host(&addresses->dst_addr),
				       .source_port = id->binding.port };

	if (addresses->dst_addr.sa_family == AF_IB) {
		request->service_id = be64toh(ib->sib_sid);
		return 0;
	}
	request->service_id = (uint64_t)id->rdma.ps << 16 | address_port(&addresses->dst_addr);
	header.version = gid_is_ipv4(&header.destination) ? 4 : 6;
	cm_ip_encode(request->private_data, &header);
	return CM_IP_HEADER_BYTES;
}

static uint8_t response_timeout(void)
{
	uint8_t exponent = 0;

	while (cm_duration(exponent) < settings()->cm_timeout * MILLISECOND)
		exponent++;
	return exponent;
}

static int request_connection(struct id *id, const struct rdma_conn_param *param)
{
	enum ibv_qp_type type = id->rdma.qp ? id->rdma.qp->qp_type : id->rdma.qp_type;
	struct cm_message request = {
		.kind = id_is_datagram(id) ? CM_SIDR_REQ : CM_REQ,
		.responder_resources = UINT8_MAX,
		.initiator_depth = UINT8_MAX,
		.transport = type == IBV_QPT_UC ? CM_TRANSPORT_UC : CM_TRANSPORT_RC,
		.retry_count = min_u64(param->retry_count, MAX_RETRY_COUNT),
		.remote_timeout = response_timeout(),
		.local_timeout = response_timeout(),
		.max_retries = CM_MAX_RETRIES,
	};
	int error = id_require(id, STAGE(ID_HAS_ROUTE), "connect once, after rdma_resolve_route");

	if (!error)
		error = describe_self(id, &request, put_addresses(id, &request), param);
	if (error)
		return error;
	if (type == IBV_QPT_XRC_SEND) {
		request.transport = CM_TRANSPORT_EXTENDED;
		request.extended_transport = CM_EXTENDED_XRC;
		request.responder_resources = 0;
	}
	id->request = request;
	id->peer.device = settings()->device;
	id->peer.timeout = request.remote_timeout;
	path_to_request(id);
	send_message(id, &id->request, id_is_datagram(id) ? CM_SIDR_SENT : CM_REQ_SENT);
	return 0;
}

EXPORT int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
	const struct rdma_conn_param *param = conn_param ? conn_param : &defaults;

	return CHANNEL_CALL(id, request_connection(to_id(id), param));
}

static int require_request(const struct id *id)
{
	int error =
		id_require(id, STAGE(ID_CONNECTION), "answer on the id of a connection request");

	if (!error && id->state != CM_REQ_RECEIVED && id->state != CM_SIDR_RECEIVED)
		return refuse(EINVAL,
			      "the id has no request to answer: it was answered already, or "
			      "its sender has given up");
	return error;
}

static int accept_datagram(struct id *id, const struct rdma_conn_param *param)
{
	struct cm_message reply = { .kind = CM_SIDR_REP,
				    .service_id = id->request.service_id,
				    .qkey = RDMA_UDP_QKEY };
	int error = describe_self(id, &reply, 0, param);

	if (error)
		return error;
	send_message(id, &reply, CM_TIMEWAIT);
	id->is_silent = false;
	channel_release_kept_event(id);
	return 0;
}

static int accept_request(struct id *id, const struct rdma_conn_param *param)
{
	struct cm_message reply = { .kind = CM_REP,
				    .responder_resources = id->request.initiator_depth,
				    .initiator_depth = id->request.responder_resources,
				    .ack_timeout = session.device.local_ca_ack_delay };

	/* A program that readies its own QP may answer a response this way too. */
	if (id->state == CM_REP_RECEIVED && !id_require(id, STAGE(ID_CONNECTION), ""))
		return connect_confirm(id);

	int error = require_request(id);

	if (!error && id_is_datagram(id))
		return accept_datagram(id, param);
	if (!error)
		error = describe_self(id, &reply, 0, param);
	if (error)
		return error;
	if (id->request.transport == CM_TRANSPORT_EXTENDED) {
		reply.xrc_qp = reply.qp;
		reply.qp = 0;
	}
	id->reply = reply;
	error = qp_connect(id);
	if (error) {
		id->reply = (struct cm_message){ 0 };
		return error;
	}
	id->is_silent = false;
	send_message(id, &reply, CM_REP_SENT);
	return 0;
}

EXPORT int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
	const struct rdma_conn_param *param = conn_param ? conn_param : &defaults;

	if (to_id(id)->is_passive && !id_is_datagram(to_id(id)))
		return CHANNEL_CALL(id, accept_request(to_id(id), param));
	return SESSION_CALL(accept_request(to_id(id), param));
}

static int reject(struct id *id, enum cm_reason reason, const void *data, size_t length)
{
	struct cm_message message = { .kind = CM_REJ, .reason = reason };
	bool may_still_refuse = id->state == CM_REP_RECEIVED || id->state == CM_REP_SENT;
	int error =
		may_still_refuse ? id_require(id, STAGE(ID_CONNECTION), "") : require_request(id);

	if (id_is_datagram(id))
		message = (struct cm_message){ .kind = CM_SIDR_REP,
					       .service_id = id->request.service_id,
					       .reason = CM_SIDR_REJECTED };
	if (!error)
		error = put_private_data(&message, 0, data, length);
	if (!error)
		send_message(id, &message, CM_TIMEWAIT);
	return error;
}

EXPORT int rdma_reject(struct rdma_cm_id *id, const void *private_data, uint8_t private_data_len)
{
	return SESSION_CALL(reject(to_id(id), CM_REJ_CONSUMER, private_data, private_data_len));
}

EXPORT int rdma_reject_ece(struct rdma_cm_id *id, const void *private_data,
			   uint8_t private_data_len)
{
	return SESSION_CALL(
		reject(to_id(id), CM_REJ_VENDOR_OPTION, private_data, private_data_len));
}

int connect_confirm(struct id *id)
{
	int error = qp_connect(id);

	if (error) {
		qp_fail(id);
		reject(id, CM_REJ_CONSUMER, NULL, 0);
		return error;
	}
	send_message(id, &(struct cm_message){ .kind = CM_RTU }, CM_ESTABLISHED);
	return 0;
}

static int establish(struct id *id)
{
	int error = id_require(id, STAGE(ID_CONNECTION), "call rdma_connect first");

	if (error)
		return error;
	if (id->rdma.qp)
		return refuse(EINVAL, "the id has a QP of its own, so it is established by itself");
	if (id->state != CM_REP_RECEIVED)
		return refuse(EINVAL, "the id has no response to confirm: wait for "
				      "RDMA_CM_EVENT_CONNECT_RESPONSE");
	return connect_confirm(id);
}

EXPORT int rdma_establish(struct rdma_cm_id *id)
{
	return SESSION_CALL(establish(to_id(id)));
}

static int notify(struct id *id, enum ibv_event_type event)
{
	int error = id_require(id, STAGE(ID_CONNECTION), "notify after rdma_accept");

	if (error)
		return error;
	if (event != IBV_EVENT_COMM_EST)
		return refuse(EINVAL, "event is %d, but must be IBV_EVENT_COMM_EST", event);
	if (id->state == CM_ESTABLISHED)
		return refuse(EISCONN, "the connection is established already");
	if (id->state != CM_REP_SENT)
		return refuse(EINVAL,
			      "the id is not waiting to be established; call rdma_accept first");
	control_send(&session.control, CM_ESTABLISH, &id->binding.endpoint, sizeof(uint32_t));
	return 0;
}

EXPORT int rdma_notify(struct rdma_cm_id *id, enum ibv_event_type event)
{
	return SESSION_CALL(notify(to_id(id), event));
}

void connect_finish(struct id *id)
{
	/* Data can outrun the RTU, so a program may be done before it is told it has begun. */
	id->wants_to_finish = id->state == CM_REP_SENT;
	if (id->state == CM_ESTABLISHED)
		send_message(id, &(struct cm_message){ .kind = CM_DREQ }, CM_DREQ_SENT);
	else if (id->state == CM_DREQ_RECEIVED)
		send_message(id, &(struct cm_message){ .kind = CM_DREP }, CM_TIMEWAIT);
}

/* Sets `*has_event` unless the connection was over, and the program told, before the call. */
static int disconnect(struct id *id, bool *has_event)
{
	int error = id_require(id, ANY_LIVE_STAGE, "");

	if (!error)
		error = qp_fail(id);
	if (!error)
		error = id_require(id, STAGE(ID_CONNECTION), "there is nothing to disconnect");
	if (error)
		return error;
	connect_finish(id);
	*has_event = id->state == CM_DREQ_SENT || !list_is_empty(&id->events);
	return 0;
}

EXPORT int rdma_disconnect(struct rdma_cm_id *id)
{
	bool has_event = false, is_synchronous = to_id(id)->is_synchronous;
	int result = SESSION_CALL(disconnect(to_id(id), &has_event));

	return has_event && is_synchronous ? channel_complete(id, result) : result;
}

/* The device has no vendor's options to agree on, so both ends offer none. */
static int check_ece(const struct id *id, const struct ibv_ece *ece)
{
	if (!ece || id->rdma.qp)
		return refuse(EINVAL, "this call needs an ece, and an id with no QP of its own");
	return id_require(id, ANY_LIVE_STAGE, "");
}

static int set_local_ece(const struct id *id, const struct ibv_ece *ece)
{
	int error = check_ece(id, ece);

	if (!error && (ece->options || ece->comp_mask))
		return refuse(EOPNOTSUPP, "options are %#x, but the device has none", ece->options);
	return error;
}

EXPORT int rdma_set_local_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
	return SESSION_CALL(set_local_ece(to_id(id), ece));
}

EXPORT int rdma_get_remote_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
	if (SESSION_CALL(check_ece(to_id(id), ece)))
		return -1;
	*ece = (struct ibv_ece){ 0 };
	return 0;
}
