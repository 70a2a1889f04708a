/* What the examples share: a server and a client, joined by a reliable connection. */
#pragma once

#include <err.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define ADDRESS "127.0.0.1"

/* Exits, with the cause, unless `condition` holds. */
#define CHECK(condition) ((condition) ? (void)0 : err(EXIT_FAILURE, "%s", #condition))

/* An id that is bound to the port (RAI_PASSIVE), or one with a QP and a route to it. */
static inline struct rdma_cm_id *create_endpoint(const char *port, int flags)
{
	struct rdma_addrinfo hints = { .ai_flags = flags, .ai_port_space = RDMA_PS_TCP }, *address;
	struct ibv_qp_init_attr qp = {
		.cap = { .max_send_wr = 4, .max_recv_wr = 4, .max_send_sge = 1, .max_recv_sge = 1 },
		.sq_sig_all = 1,
	};
	struct rdma_cm_id *id;

	CHECK(rdma_getaddrinfo(ADDRESS, port, &hints, &address) == 0);
	CHECK(rdma_create_ep(&id, address, NULL, &qp) == 0);
	rdma_freeaddrinfo(address);
	return id;
}

/* Waits for the oldest send, write or read, and returns how it ended. */
static inline enum ibv_wc_status await_send(struct rdma_cm_id *id)
{
	struct ibv_wc completion;

	CHECK(rdma_get_send_comp(id, &completion) == 1);
	return completion.status;
}

static inline enum ibv_wc_status await_receive(struct rdma_cm_id *id)
{
	struct ibv_wc completion;

	CHECK(rdma_get_recv_comp(id, &completion) == 1);
	return completion.status;
}

/*
 * Runs `server` here with an id that it must accept, and `client` in a child process with an id
 * that it must connect. Returns the exit status for main().
 */
static inline int run_pair(void (*server)(struct rdma_cm_id *), void (*client)(struct rdma_cm_id *))
{
	struct rdma_cm_id *listener, *id;
	char port[8] = "";
	int channel[2], status;
	pid_t child;

	CHECK(pipe(channel) == 0);
	child = fork();
	CHECK(child >= 0);
	close(channel[child == 0]);
	if (child == 0) {
		CHECK(read(channel[0], port, sizeof(port)) == sizeof(port));
		id = create_endpoint(port, 0);
		client(id);
		rdma_destroy_ep(id);
		return EXIT_SUCCESS;
	}

	listener = create_endpoint("0", RAI_PASSIVE);
	CHECK(rdma_listen(listener, 1) == 0);
	snprintf(port, sizeof(port), "%d", be16toh(rdma_get_src_port(listener)));
	CHECK(write(channel[1], port, sizeof(port)) == sizeof(port));
	CHECK(rdma_get_request(listener, &id) == 0);
	server(id);
	CHECK(waitpid(child, &status, 0) == child);
	rdma_destroy_ep(id);
	rdma_destroy_ep(listener);
	return status ? EXIT_FAILURE : EXIT_SUCCESS;
}
