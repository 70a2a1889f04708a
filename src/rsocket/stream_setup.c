/* A stream's life: listening, connecting, accepting and closing. */
#include <infiniband/ib.h>
#include <stdlib.h>
#include <sys/timerfd.h>

#include "rsocket/helper.h"
#include "rsocket/stream.h"
#include "util/local.h"

#define RESOLVE_TIMEOUT_MS 2000
#define RETRY_FOR_EVER 7
/* A request between AF_IB addresses leaves room for the header that IP addresses would have had. */
#define IP_HEADER_BYTES 36

static const struct socket_ops ops;

static struct stream *allocate(int family)
{
	struct stream *stream = socket_create(sizeof(*stream), &ops, family, SOCK_STREAM);

	if (!stream)
		return NULL;
	stream->keep_alive_timer = -1;
	list_init(&stream->accepted);
	list_init(&stream->maps);
	return stream;
}

struct rsocket *stream_create(int family)
{
	struct rdma_event_channel *channel = helper_channel();
	struct stream *stream = channel ? allocate(family) : NULL;

	if (!stream)
		return NULL;
	if (rdma_create_id(channel, &stream->id, stream, RDMA_PS_TCP) == 0)
		return &stream->socket;
	socket_drop(&stream->socket);
	return NULL;
}

/* Until its id is destroyed the helper may still come with an event, and must then leave it be. */
static void release(struct rsocket *socket)
{
	struct stream *stream = to_stream(socket);

	pthread_mutex_lock(&socket->lock);
	socket->is_closed = true;
	stream_close_queues(stream);
	pthread_mutex_unlock(&socket->lock);
	if (stream->id)
		rdma_destroy_id(stream->id);
	while (stream->accepted_count--)
		socket_drop(&container_of(list_pop(&stream->accepted), struct stream, accepted)
				     ->socket);
	stream_free_maps(stream);
	close_descriptor(&stream->keep_alive_timer);
	free(stream->route);
}

static size_t hello_offset(const struct rdma_cm_id *id)
{
	return id->route.addr.src_addr.sa_family == AF_IB ? IP_HEADER_BYTES : 0;
}

static int request_connection(struct stream *stream)
{
	uint8_t data[IP_HEADER_BYTES + sizeof(struct hello)] = { 0 };
	size_t offset = hello_offset(stream->id);
	struct hello hello;
	struct rdma_conn_param param = { .private_data = data,
					 .private_data_len = offset + sizeof(hello),
					 .flow_control = true,
					 .retry_count = RETRY_FOR_EVER,
					 .rnr_retry_count = RETRY_FOR_EVER };
	int error = stream_open_queues(stream, &hello);

	if (error)
		return error;
	memcpy(data + offset, &hello, sizeof(hello));
	return rdma_connect(stream->id, &param) ? errno : 0;
}

static int accept_connection(struct stream *stream, struct rdma_conn_param param)
{
	size_t offset = hello_offset(stream->id);
	struct hello hello;
	int error = stream_open_queues(stream, &hello);

	if (!error)
		error = stream_take_hello(stream, (const char *)param.private_data + offset,
					  param.private_data_len - offset);
	param.private_data = &hello;
	param.private_data_len = sizeof(hello);
	if (error)
		return error;
	return rdma_accept(stream->id, &param) ? errno : 0;
}

/* Like TCP, a listener completes connections before the program asks for them. */
static bool take_request(struct stream *listener, const struct rdma_cm_event *event)
{
	struct stream *stream =
		listener->accepted_count < SOMAXCONN ? allocate(listener->socket.family) : NULL;

	if (!stream)
		return false;
	stream->socket.options = listener->socket.options;
	stream->state = STREAM_CONNECTING;
	stream->id = event->id;
	stream->id->context = stream;
	if (accept_connection(stream, event->param.conn)) {
		if (stream->id->qp)
			rdma_destroy_qp(stream->id);
		stream->id = NULL;
		socket_drop(&stream->socket);
		return false;
	}
	list_append(&listener->accepted, &stream->accepted);
	listener->accepted_count++;
	return true;
}

static int resolve_route(struct stream *stream)
{
	if (stream->route)
		return rdma_set_option(stream->id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH,
				       stream->route, stream->route_length)
			       ? errno
			       : 0;
	return rdma_resolve_route(stream->id, RESOLVE_TIMEOUT_MS) ? errno : 0;
}

static int become_connected(struct stream *stream, const struct rdma_conn_param *param)
{
	int error = stream->has_hello ? 0
				      : stream_take_hello(stream, param->private_data,
							  param->private_data_len);

	if (!error && stream->state == STREAM_CONNECTING)
		stream->state = STREAM_CONNECTED;
	return error;
}

/* Returns 0, or the error with which the stream ends. */
static int take_news(struct stream *stream, const struct rdma_cm_event *event)
{
	switch (event->event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		return resolve_route(stream);
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		return request_connection(stream);
	case RDMA_CM_EVENT_ESTABLISHED:
		return become_connected(stream, &event->param.conn);
	case RDMA_CM_EVENT_DISCONNECTED:
		socket_progress(&stream->socket);
		stream_end(stream, 0);
		rdma_disconnect(stream->id);
		return 0;
	case RDMA_CM_EVENT_REJECTED:
		socket_progress(&stream->socket);
		return stream->has_hello ? ECONNRESET : ECONNREFUSED;
	default:
		return abs(event->status);
	}
}

bool stream_take_event(const struct rdma_cm_event *event)
{
	struct stream *stream = event->id->context;
	bool is_request = event->event == RDMA_CM_EVENT_CONNECT_REQUEST;

	pthread_mutex_lock(&stream->socket.lock);

	bool is_open = !stream->socket.is_closed;
	bool is_taken = !is_request || (is_open && take_request(stream, event));
	int error = is_open && !is_request ? take_news(stream, event) : 0;

	if (error)
		stream_end(stream, error);
	socket_rouse(&stream->socket);
	pthread_mutex_unlock(&stream->socket.lock);
	return is_taken;
}

static int bind_stream(struct rsocket *socket, const struct sockaddr *address,
		       UNUSED socklen_t length)
{
	return rdma_bind_addr(to_stream(socket)->id, (struct sockaddr *)address) ? errno : 0;
}

static bool is_settled(struct rsocket *socket)
{
	return to_stream(socket)->state != STREAM_CONNECTING;
}

static int connect_stream(struct rsocket *socket, const struct sockaddr *address,
			  UNUSED socklen_t length)
{
	struct stream *stream = to_stream(socket);
	bool is_first = stream->state == STREAM_NEW;

	if (stream->state == STREAM_LISTENING || stream->state == STREAM_CONNECTED)
		return refuse(EISCONN, "rconnect: the rsocket is listening or connected already");
	if (is_first &&
	    rdma_resolve_addr(stream->id, NULL, (struct sockaddr *)address, RESOLVE_TIMEOUT_MS))
		return errno;
	if (is_first)
		stream->state = STREAM_CONNECTING;

	int error = socket_await(socket, is_settled, 0);

	if (error == EAGAIN)
		return is_first ? EINPROGRESS : EALREADY;
	if (error || stream->has_hello)
		return error;
	socket->error = 0;
	return stream->failure ? stream->failure : ECONNREFUSED;
}

static int get_name(struct rsocket *socket, bool of_peer, struct sockaddr_storage *address)
{
	const struct stream *stream = to_stream(socket);
	const struct rdma_addr *addresses = &stream->id->route.addr;

	if (of_peer && !stream->has_hello)
		return refuse(ENOTCONN, "rgetpeername: the rsocket is not connected");
	*address = of_peer ? addresses->dst_storage : addresses->src_storage;
	if (!address->ss_family)
		address->ss_family = (sa_family_t)socket->family;
	return 0;
}

/* Closing a socket that is still connecting withdraws its request. */
static void close_stream(struct rsocket *socket)
{
	if (to_stream(socket)->has_hello)
		stream_shut_down(to_stream(socket), SHUT_RDWR);
}

static const struct socket_ops ops = { .bind = bind_stream,
				       .connect = connect_stream,
				       .send = stream_send,
				       .receive = stream_receive,
				       .name = get_name,
				       .complete = stream_complete,
				       .advance = stream_advance,
				       .close = close_stream,
				       .release = release };

static int set_keep_alive(struct stream *stream)
{
	const struct socket_options *options = &stream->socket.options;
	struct timespec period = { .tv_sec = options->keep_alive ? options->keep_idle : 0 };

	if (stream->keep_alive_timer < 0 && options->keep_alive) {
		stream->keep_alive_timer =
			timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
		if (stream->keep_alive_timer < 0)
			return refuse(errno, "cannot make a timer: %s", strerror(errno));
		if (helper_watch_timer(stream->keep_alive_timer, stream->socket.descriptor)) {
			close_descriptor(&stream->keep_alive_timer);
			return errno;
		}
	}
	if (stream->keep_alive_timer >= 0)
		timerfd_settime(stream->keep_alive_timer, 0, &(struct itimerspec){ period, period },
				NULL);
	return 0;
}

int stream_apply_option(struct stream *stream, int level, int name)
{
	struct socket_options *options = &stream->socket.options;

	if (level == IPPROTO_IPV6)
		return rdma_set_option(stream->id, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY,
				       &options->ipv6_only, sizeof(int))
			       ? errno
			       : 0;
	/* As with TCP, it is harmless once the socket is bound. */
	if (level == SOL_SOCKET && name == SO_REUSEADDR && !rdma_get_src_port(stream->id))
		return rdma_set_option(stream->id, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR,
				       &options->reuse_address, sizeof(int))
			       ? errno
			       : 0;
	return set_keep_alive(stream);
}

int stream_set_route(struct stream *stream, const void *route, size_t length)
{
	if (stream->state != STREAM_NEW)
		return refuse(EINVAL, "RDMA_ROUTE must be set before rconnect");

	void *copy = malloc(length);

	if (!copy)
		return refuse(ENOMEM, "no memory for the route");
	free(stream->route);
	stream->route = memcpy(copy, route, length);
	stream->route_length = length;
	return 0;
}

static int require_stream(const struct rsocket *socket, const char *call)
{
	return socket->type == SOCK_STREAM
		       ? 0
		       : refuse(EOPNOTSUPP, "%s needs a SOCK_STREAM rsocket", call);
}

static int start_listening(struct stream *stream, int backlog)
{
	struct sockaddr_storage any = { .ss_family = (sa_family_t)stream->socket.family };

	if (stream->state == STREAM_LISTENING)
		return 0;
	if (!rdma_get_src_port(stream->id) && rdma_bind_addr(stream->id, (struct sockaddr *)&any))
		return errno;
	if (rdma_listen(stream->id, backlog))
		return errno;
	stream->state = STREAM_LISTENING;
	return 0;
}

EXPORT int rlisten(int socket, int backlog)
{
	struct rsocket *found = socket_enter(socket, __func__);

	if (!found)
		return -1;

	int error = require_stream(found, __func__);

	return socket_leave(found, error ? error : start_listening(to_stream(found), backlog));
}

static bool has_connection(struct rsocket *socket)
{
	return to_stream(socket)->accepted_count;
}

static int take_accepted(struct stream *listener, struct stream **stream)
{
	if (listener->state != STREAM_LISTENING)
		return refuse(EINVAL, "raccept: the rsocket is not listening; call rlisten");

	int error = socket_await(&listener->socket, has_connection, 0);

	if (error)
		return error;
	*stream = container_of(list_pop(&listener->accepted), struct stream, accepted);
	listener->accepted_count--;
	return 0;
}

EXPORT int raccept(int socket, struct sockaddr *addr, socklen_t *addrlen)
{
	struct rsocket *found = socket_enter(socket, __func__);
	struct stream *stream = NULL;

	if (!found)
		return -1;

	int error = require_stream(found, __func__);

	if (socket_leave(found, error ? error : take_accepted(to_stream(found), &stream)) ||
	    !stream)
		return -1;
	socket_give_address(addr, addrlen, &stream->id->route.addr.dst_storage);
	set_keep_alive(stream);
	return socket_publish(&stream->socket);
}

EXPORT int rshutdown(int socket, int how)
{
	struct rsocket *found = socket_enter(socket, __func__);

	if (!found)
		return -1;

	int error = require_stream(found, __func__);

	if (!error && how != SHUT_RD && how != SHUT_WR && how != SHUT_RDWR)
		error = refuse(EINVAL, "rshutdown: how is %d, but must be SHUT_RD, _WR or _RDWR",
			       how);
	return socket_leave(found, error ? error : stream_shut_down(to_stream(found), how));
}
