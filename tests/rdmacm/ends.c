#include "rdmacm/ends.h"

#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
	RESOLVE_TIMEOUT_MS = 2000,
	MESSAGE_BYTES = 100
};

static struct end *ends;

void end_destroy_id(struct end *end)
{
	if (end->id && end->id->qp)
		rdma_destroy_qp(end->id);
	if (end->mr)
		assert_int_equal(ibv_dereg_mr(end->mr), 0);
	if (end->id)
		assert_int_equal(rdma_destroy_id(end->id), 0);
	end->id = NULL;
	end->mr = NULL;
}

int ends_teardown(void **state)
{
	while (ends) {
		struct end *end = ends;

		ends = end->next;
		end_destroy_id(end);
		rdma_destroy_event_channel(end->channel);
		free(end);
	}
	return fixture_teardown(state);
}

const char *own_host(void)
{
	const char *given = getenv("TEST_ADDRESS");

	return given ? given : "10.77.0.1";
}

struct sockaddr *address_of(const char *host, uint16_t port)
{
	static struct sockaddr_storage addresses[4];
	static unsigned turn;
	struct sockaddr_storage *address = &addresses[turn++ % ARRAY_SIZE(addresses)];
	struct addrinfo *found;
	char service[8];

	snprintf(service, sizeof(service), "%u", port);
	assert_int_equal(getaddrinfo(host, service,
				     &(struct addrinfo){ .ai_flags = AI_NUMERICHOST }, &found),
			 0);
	memcpy(address, found->ai_addr, found->ai_addrlen);
	freeaddrinfo(found);
	return (struct sockaddr *)address;
}

uint16_t port_of(const struct end *end)
{
	return be16toh(rdma_get_src_port(end->id));
}

static struct end *new_end(void)
{
	struct end *end = calloc(1, sizeof(*end));

	assert_non_null(end);
	end->channel = rdma_create_event_channel();
	assert_non_null(end->channel);
	end->next = ends;
	return ends = end;
}

struct end *end_open(enum rdma_port_space space)
{
	struct end *end = new_end();

	assert_int_equal(rdma_create_id(end->channel, &end->id, end, space), 0);
	return end;
}

struct end *end_listen(enum rdma_port_space space, const char *host)
{
	struct end *end = end_open(space);

	assert_int_equal(rdma_bind_addr(end->id, address_of(host, 0)), 0);
	assert_int_equal(rdma_listen(end->id, 16), 0);
	return end;
}

struct end *end_resolve(enum rdma_port_space space, const struct sockaddr *destination)
{
	struct end *end = end_open(space);

	assert_int_equal(rdma_resolve_addr(end->id, NULL, (struct sockaddr *)destination,
					   RESOLVE_TIMEOUT_MS),
			 0);
	expect_cm_event(end, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
	assert_int_equal(rdma_resolve_route(end->id, RESOLVE_TIMEOUT_MS), 0);
	expect_cm_event(end, RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
	return end;
}

static void post_whole_buffer(struct end *end)
{
	assert_int_equal(rdma_post_recv(end->id, NULL, end->buffer, sizeof(end->buffer), end->mr),
			 0);
}

void end_create_qp(struct end *end)
{
	struct ibv_qp_init_attr attr = { .cap = { 8, 8, 1, 1, 0 },
					 .qp_type = end->id->qp_type,
					 .sq_sig_all = true };

	assert_int_equal(rdma_create_qp(end->id, NULL, &attr), 0);
	end->mr = rdma_reg_msgs(end->id, end->buffer, sizeof(end->buffer));
	assert_non_null(end->mr);
	post_whole_buffer(end);
}

struct end *end_connect(const char *host, uint16_t port)
{
	struct end *end = end_resolve(RDMA_PS_TCP, address_of(host, port));

	end_create_qp(end);
	assert_int_equal(rdma_connect(end->id, NULL), 0);
	return end;
}

struct end *end_take_request(struct end *listener)
{
	struct end *end = new_end();

	expect_cm_event(listener, RDMA_CM_EVENT_CONNECT_REQUEST, 0);
	assert_ptr_equal(listener->event.listen_id, listener->id);
	assert_ptr_equal(listener->event.id->context, listener);
	end->id = listener->event.id;
	assert_int_equal(rdma_migrate_id(end->id, end->channel), 0);
	return end;
}

struct end *end_accept(struct end *listener)
{
	struct end *end = end_take_request(listener);

	end_create_qp(end);
	assert_int_equal(rdma_accept(end->id, NULL), 0);
	return end;
}

struct pair connect_pair(struct end *listener)
{
	struct pair pair = { .client = end_connect(own_host(), port_of(listener)) };

	pair.server = end_accept(listener);
	expect_cm_event(pair.client, RDMA_CM_EVENT_ESTABLISHED, 0);
	expect_cm_event(pair.server, RDMA_CM_EVENT_ESTABLISHED, 0);
	return pair;
}

enum rdma_cm_event_type take_cm_event(struct end *end)
{
	/* The kernel, on which these tests can run too, takes two minutes to give up. */
	int patience = getenv("TEST_ADDRESS") ? 10 * PATIENCE_MS : PATIENCE_MS;
	struct rdma_cm_event *event;

	assert_true(is_readable(end->channel->fd, patience));
	assert_int_equal(rdma_get_cm_event(end->channel, &event), 0);
	end->event = *event;
	if (event->param.conn.private_data_len)
		memcpy(end->data, event->param.conn.private_data,
		       event->param.conn.private_data_len);
	assert_int_equal(rdma_ack_cm_event(event), 0);
	return end->event.event;
}

void expect_cm_event(struct end *end, enum rdma_cm_event_type type, int status)
{
	assert_string_equal(rdma_event_str(take_cm_event(end)), rdma_event_str(type));
	assert_int_equal(end->event.status, status);
}

void expect_failure(int result, int error)
{
	int found = errno;

	assert_int_equal(result, -1);
	assert_string_equal(strerror(found), strerror(error));
}

void expect_message(struct end *from, struct end *to)
{
	static unsigned seed;

	fill(from->buffer, MESSAGE_BYTES, ++seed);
	assert_int_equal(rdma_post_send(from->id, NULL, from->buffer, MESSAGE_BYTES, from->mr, 0),
			 0);
	assert_int_equal(poll_completion(from->id->send_cq).status, IBV_WC_SUCCESS);
	assert_int_equal(poll_completion(to->id->recv_cq).status, IBV_WC_SUCCESS);
	assert_true(is_filled(to->buffer, MESSAGE_BYTES, seed));
	post_whole_buffer(to);
}
