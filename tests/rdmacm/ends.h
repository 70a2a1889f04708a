/*
 * For cmocka tests of librdmacm. Whatever goes wrong fails the test. List tests with CM_TEST(),
 * which destroys their ends and kills their children.
 */
#pragma once

#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>

#include "support/fixture.h"

enum {
	END_BUFFER_BYTES = 4096,
	REASON_TIMEOUT = 4,
	REASON_NO_SERVICE = 8,
	REASON_CONSUMER = 28
};

/* An id on a channel of its own. */
struct end {
	struct rdma_event_channel *channel;
	struct rdma_cm_id *id;
	struct rdma_cm_event event; /* the latest, with its private data in `data` */
	uint8_t data[UINT8_MAX];
	struct ibv_mr *mr;
	uint8_t buffer[END_BUFFER_BYTES];
	struct end *next;
};

int ends_teardown(void **state);
#define CM_TEST(name) cmocka_unit_test_teardown(name, ends_teardown)

/* This host's IPv4 address: the sandbox's, unless TEST_ADDRESS says otherwise. */
const char *own_host(void);
/* It lasts until the next call but three. */
struct sockaddr *address_of(const char *host, uint16_t port);
uint16_t port_of(const struct end *end);

struct end *end_open(enum rdma_port_space space);
void end_destroy_id(struct end *end);
/* On a free port. */
struct end *end_listen(enum rdma_port_space space, const char *host);
/* Has a route, but no QP. */
struct end *end_resolve(enum rdma_port_space space, const struct sockaddr *destination);
/* With a receive posted for the whole buffer. */
void end_create_qp(struct end *end);
/* Has a QP, and has asked for a connection. */
struct end *end_connect(const char *host, uint16_t port);
/* The listener's next request, as a new end. */
struct end *end_take_request(struct end *listener);
/* The same, with a QP, and accepted. */
struct end *end_accept(struct end *listener);

/* Both ends of an established connection. */
struct pair {
	struct end *client, *server;
};

struct pair connect_pair(struct end *listener);

/* Waits for the end's next event, which is kept in the end, and acknowledged. */
enum rdma_cm_event_type take_cm_event(struct end *end);
/* The same, and it must be this one. */
void expect_cm_event(struct end *end, enum rdma_cm_event_type type, int status);
void expect_failure(int result, int error);
/* A message goes from one to the other, and the receive is posted again. */
void expect_message(struct end *from, struct end *to);
