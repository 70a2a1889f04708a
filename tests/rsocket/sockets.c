/* rsockets behave as TCP and UDP sockets do. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <rdma/rsocket.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "robust/descriptors.h"
#include "support/fixture.h"
#include "util/random.h"

struct pair {
	int client, server;
};

static void expect_failure(ssize_t result, int error)
{
	int found = errno;

	assert_int_equal(result, -1);
	assert_string_equal(strerror(found), strerror(error));
}

/* On a free port of the loopback address. */
static int bound_socket(int type, struct sockaddr_in *address)
{
	int socket = rsocket(AF_INET, type, 0);

	*address = (struct sockaddr_in){ .sin_family = AF_INET,
					 .sin_addr = { htonl(INADDR_LOOPBACK) } };
	assert_int_equal(rbind(socket, (struct sockaddr *)address, sizeof(*address)), 0);
	assert_int_equal(
		rgetsockname(socket, (struct sockaddr *)address, &(socklen_t){ sizeof(*address) }),
		0);
	return socket;
}

static int connect_to(int socket, const struct sockaddr_in *address)
{
	return rconnect(socket, (const struct sockaddr *)address, sizeof(*address));
}

static void set_both(struct pair pair, int level, int name, int value)
{
	assert_int_equal(rsetsockopt(pair.client, level, name, &value, sizeof(value)), 0);
	assert_int_equal(rsetsockopt(pair.server, level, name, &value, sizeof(value)), 0);
}

/* One thread makes both ends, which only a listener that answers by itself allows. */
static struct pair connect_pair(int buffer, int depth)
{
	struct sockaddr_in address;
	struct pair pair = { rsocket(AF_INET, SOCK_STREAM, 0),
			     bound_socket(SOCK_STREAM, &address) };
	int listener = pair.server;

	set_both(pair, SOL_SOCKET, SO_RCVBUF, buffer);
	set_both(pair, SOL_SOCKET, SO_SNDBUF, buffer);
	set_both(pair, SOL_RDMA, RDMA_SQSIZE, depth);
	set_both(pair, SOL_RDMA, RDMA_RQSIZE, depth);
	set_both(pair, SOL_RDMA, RDMA_IOMAPSIZE, 1);
	assert_int_equal(rlisten(listener, 1), 0);
	assert_int_equal(connect_to(pair.client, &address), 0);
	pair.server = raccept(listener, NULL, NULL);
	assert_true(pair.server >= 0);
	assert_int_equal(rclose(listener), 0);
	return pair;
}

static void close_pair(struct pair pair)
{
	assert_int_equal(rclose(pair.client), 0);
	assert_int_equal(rclose(pair.server), 0);
}

static short await_events(int socket, short events)
{
	struct pollfd fd = { socket, events, 0 };

	assert_int_equal(rpoll(&fd, 1, PATIENCE_MS), 1);
	return fd.revents;
}

enum {
	STREAM_BYTES = 1 << 20
};

struct flow {
	int socket;
	bool sends, has_failed;
	uint64_t seed;
	char *bytes;
	pthread_t thread;
};

/* In pieces of every order of size, and in two buffers at a time. */
static void *move_all(void *argument)
{
	struct flow *flow = argument;

	for (size_t done = 0; done < STREAM_BYTES && !flow->has_failed;) {
		size_t most = (size_t)1 << random_below(&flow->seed, 17);
		size_t length = min_u64(1 + random_below(&flow->seed, most), STREAM_BYTES - done);
		size_t cut = random_below(&flow->seed, length + 1);
		struct iovec pieces[] = { { flow->bytes + done, cut },
					  { flow->bytes + done + cut, length - cut } };
		ssize_t moved = flow->sends ? rwritev(flow->socket, pieces, 2)
					    : rreadv(flow->socket, pieces, 2);

		flow->has_failed = moved <= 0;
		done += moved;
	}
	return NULL;
}

TEST(four_threads_move_every_byte_both_ways_whatever_the_sizes)
{
	static const int sizes[][2] = {
		{ 2048, 16 }, { 3001, 384 }, { 65536, 16 }, { 65536, 384 }
	};

	for (size_t round = 0; round < ARRAY_SIZE(sizes); round++) {
		struct pair pair = connect_pair(sizes[round][0], sizes[round][1]);
		struct flow flows[4];

		for (unsigned i = 0; i < 4; i++) {
			flows[i] = (struct flow){ .socket = i == 0 || i == 3 ? pair.client
									     : pair.server,
						  .sends = i % 2 == 0,
						  .seed = 4 * round + i,
						  .bytes = calloc(1, STREAM_BYTES) };
			if (flows[i].sends)
				fill(flows[i].bytes, STREAM_BYTES, i / 2);
			assert_int_equal(
				pthread_create(&flows[i].thread, NULL, move_all, &flows[i]), 0);
		}
		for (unsigned i = 0; i < 4; i++) {
			assert_int_equal(pthread_join(flows[i].thread, NULL), 0);
			assert_true(is_filled(flows[i].bytes, STREAM_BYTES, i / 2));
			free(flows[i].bytes);
		}
		close_pair(pair);
	}
}

TEST(a_half_closed_stream_still_carries_the_answer)
{
	struct pair pair = connect_pair(4096, 16);
	char text[16] = "";

	expect_failure(rrecv(pair.server, text, 1, MSG_DONTWAIT), EAGAIN);
	assert_int_equal(rsend(pair.client, "question", 9, 0), 9);
	assert_int_equal(rshutdown(pair.client, SHUT_WR), 0);
	expect_failure(rsend(pair.client, "x", 1, 0), EPIPE);
	assert_int_equal(rrecv(pair.server, text, 3, MSG_PEEK), 3);
	assert_int_equal(rrecv(pair.server, text, sizeof(text), MSG_WAITALL), 9);
	assert_string_equal(text, "question");
	assert_int_equal(rsend(pair.server, "answer", 7, 0), 7);
	assert_int_equal(rclose(pair.server), 0);
	assert_int_equal(await_events(pair.client, POLLIN), POLLIN);
	assert_int_equal(rrecv(pair.client, text, sizeof(text), 0), 7);
	assert_string_equal(text, "answer");
	assert_int_equal(rrecv(pair.client, text, sizeof(text), 0), 0);
	assert_int_equal(rclose(pair.client), 0);
	expect_failure(rclose(pair.client), EBADF);
}

TEST(a_refused_connection_is_reported_either_way_of_asking)
{
	struct sockaddr_in address;
	int deaf = bound_socket(SOCK_STREAM, &address), error;
	struct pair sockets = { rsocket(AF_INET, SOCK_STREAM, 0),
				rsocket(AF_INET, SOCK_STREAM, 0) };

	expect_failure(rsend(sockets.client, "x", 1, 0), ENOTCONN);
	expect_failure(connect_to(sockets.client, &address), ECONNREFUSED);
	assert_int_equal(rfcntl(sockets.server, F_SETFL, O_NONBLOCK), 0);
	expect_failure(connect_to(sockets.server, &address), EINPROGRESS);
	assert_true(await_events(sockets.server, POLLOUT) & POLLERR);
	assert_int_equal(rgetsockopt(sockets.server, SOL_SOCKET, SO_ERROR, &error,
				     &(socklen_t){ sizeof(error) }),
			 0);
	assert_int_equal(error, ECONNREFUSED);
	close_pair(sockets);
	assert_int_equal(rclose(deaf), 0);
}

static void connect_and_wait(struct process parent, void *address)
{
	int socket = rsocket(AF_INET, SOCK_STREAM, 0);

	assert_int_equal(connect_to(socket, address), 0);
	assert_int_equal(rsend(socket, "x", 1, 0), 1);
	meet(parent);
	pause();
}

TEST(a_killed_peer_ends_the_stream)
{
	struct sockaddr_in address;
	int listener = bound_socket(SOCK_STREAM, &address);
	char byte;

	assert_int_equal(rlisten(listener, 1), 0);

	struct process child = child_start(connect_and_wait, &address);

	assert_int_equal(await_events(listener, POLLIN), POLLIN);

	int server = raccept(listener, NULL, NULL);

	meet(child);
	child_kill(child);
	assert_int_equal(rrecv(server, &byte, 1, 0), 1);
	assert_int_equal(rrecv(server, &byte, 1, 0), 0);
	expect_failure(rsend(server, "x", 1, 0), ECONNRESET);
	close_pair((struct pair){ listener, server });
}

TEST(rselect_sees_rsockets_and_ordinary_descriptors)
{
	struct pair pair = connect_pair(4096, 16);
	int pipe_ends[2];

	assert_int_equal(pipe(pipe_ends), 0);
	for (int ready = 0; ready <= 2; ready++) {
		struct timeval timeout = { 0, 1000 };
		fd_set readable;

		if (ready == 1)
			assert_int_equal(write(pipe_ends[1], "x", 1), 1);
		if (ready == 2) {
			assert_int_equal(rsend(pair.client, "x", 1, 0), 1);
			await_events(pair.server, POLLIN);
		}
		FD_ZERO(&readable);
		FD_SET(pipe_ends[0], &readable);
		FD_SET(pair.server, &readable);
		assert_int_equal(rselect(FD_SETSIZE, &readable, NULL, NULL, &timeout), ready);
		assert_int_equal(FD_ISSET(pipe_ends[0], &readable), ready >= 1);
		assert_int_equal(FD_ISSET(pair.server, &readable), ready == 2);
	}
	close_pair(pair);
}

static void pass_a_byte(int from, int to)
{
	assert_int_equal(rsend(from, "x", 1, 0), 1);
	assert_int_equal(rrecv(to, &(char){ 0 }, 1, 0), 1);
}

TEST(a_peer_writes_within_a_mapping_and_nowhere_else)
{
	static char mapped[3000], data[2000];
	struct pair pair = connect_pair(4096, 16);

	fill(data, sizeof(data), 1);
	assert_int_equal(riomap(pair.server, mapped, 2000, PROT_WRITE, 0, 10000), 10000);
	expect_failure(riomap(pair.server, data, 1, PROT_WRITE, 0, 0), ENOMEM);
	pass_a_byte(pair.server, pair.client);
	assert_int_equal(riowrite(pair.client, data, sizeof(data), 10500, 0), 1500);
	pass_a_byte(pair.client, pair.server);
	assert_true(is_zero(mapped, 500) && is_filled(mapped + 500, 1500, 1) &&
		    is_zero(mapped + 2000, 1000));
	assert_int_equal(riounmap(pair.server, mapped, 2000), 0);
	pass_a_byte(pair.server, pair.client);
	expect_failure((ssize_t)riowrite(pair.client, data, 1, 10500, 0), EINVAL);
	close_pair(pair);
}

/* Message numbers have 16 bits. */
TEST(mappings_never_use_up_a_streams_credit)
{
	static char mapped[8];
	struct pair pair = connect_pair(4096, 16);

	for (int round = 0; round <= UINT16_MAX / 2; round++) {
		assert_int_equal(riomap(pair.server, mapped, sizeof(mapped), PROT_WRITE, 0, 0), 0);
		assert_int_equal(riounmap(pair.server, mapped, sizeof(mapped)), 0);
		await_events(pair.server, POLLOUT);
		pass_a_byte(pair.server, pair.client);
	}
	close_pair(pair);
}

static void close_everything(struct process parent, UNUSED void *argument)
{
	struct pair pair = connect_pair(4096, 16);

	/* The service answers this after it has passed on the end of the handshake. */
	bound_socket(SOCK_STREAM, &(struct sockaddr_in){ 0 });
	take_over_descriptors(&parent);
	assert_int_equal(await_events(pair.client, POLLIN), POLLIN);
	expect_failure(rclose(pair.server), EBADF);
	pair = connect_pair(4096, 16);
	pass_a_byte(pair.client, pair.server);
	close_pair(pair);
	expect_descriptors_untouched();
}

TEST(a_program_that_closes_all_descriptors_can_make_new_rsockets)
{
	child_finish(child_start(close_everything, NULL));
}

static void poll_near_the_limit(UNUSED struct process parent, UNUSED void *argument)
{
	struct pollfd fds[100];
	struct rlimit limit = { 2 * ARRAY_SIZE(fds), 2 * ARRAY_SIZE(fds) };

	for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
		fds[i] = (struct pollfd){ rsocket(AF_INET, SOCK_STREAM, 0), POLLIN, 0 };
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
	assert_int_equal(rpoll(fds, ARRAY_SIZE(fds), 50), 0);
}

TEST(rpoll_takes_as_many_rsockets_as_the_process_may_have)
{
	child_finish(child_start(poll_near_the_limit, NULL));
}

static void *receive_while_cancelled(void *socket)
{
	pthread_cancel(pthread_self());
	rrecv(*(int *)socket, &(char){ 0 }, 1, 0);
	return NULL;
}

/* Connecting is no cancellation point of its own, but binds and asks the connection manager. */
static void *connect_while_cancelled(void *socket)
{
	pthread_cancel(pthread_self());
	connect_to(*(int *)socket,
		   &(struct sockaddr_in){ AF_INET, htons(9), { htonl(INADDR_LOOPBACK) }, { 0 } });
	return NULL;
}

static void cancel_threads(UNUSED struct process parent, UNUSED void *argument)
{
	void *(*const bodies[])(void *) = { receive_while_cancelled, connect_while_cancelled };

	for (size_t i = 0; i < ARRAY_SIZE(bodies); i++) {
		int socket = rsocket(AF_INET, SOCK_DGRAM, 0);
		pthread_t thread;

		assert_int_equal(pthread_create(&thread, NULL, bodies[i], &socket), 0);
		assert_int_equal(pthread_join(thread, NULL), 0);
		assert_int_equal(rclose(socket), 0);
	}
}

TEST(a_cancelled_thread_leaves_its_rsocket_usable)
{
	struct process child = child_start(cancel_threads, NULL);

	assert_true(is_readable(child.socket, PATIENCE_MS));
	child_finish(child);
}

TEST(datagrams_keep_their_bounds_their_order_and_their_source)
{
	struct sockaddr_in address, source, own;
	struct pair pair = { rsocket(AF_INET, SOCK_DGRAM, 0), bound_socket(SOCK_DGRAM, &address) };
	char out[3000], in[3000];

	expect_failure(rsend(pair.client, out, 1, 0), EDESTADDRREQ);
	assert_int_equal(connect_to(pair.client, &address), 0);
	expect_failure(rsend(pair.client, out, 2041, 0), EMSGSIZE);
	/* The first two go by UDP, and the third overtakes the second unless care is taken. */
	for (unsigned size = 0, next = 0; size <= 2040; size += 120) {
		fill(out, size, size);
		assert_int_equal(rsend(pair.client, out, size, 0), size);
		if (!size)
			continue;
		assert_int_equal(rrecvfrom(pair.server, in, sizeof(in), 0,
					   (struct sockaddr *)&source,
					   &(socklen_t){ sizeof(source) }),
				 next);
		assert_true(is_filled(in, next, next));
		next += 120;
	}
	assert_int_equal(
		rgetsockname(pair.client, (struct sockaddr *)&own, &(socklen_t){ sizeof(own) }), 0);
	assert_memory_equal(&source, &own, sizeof(own));

	struct msghdr message = { .msg_iov = &(struct iovec){ in, 10 }, .msg_iovlen = 1 };

	assert_int_equal(rrecvmsg(pair.server, &message, 0), 10);
	assert_int_equal(message.msg_flags, MSG_TRUNC);
	expect_failure(rrecv(pair.server, in, 1, MSG_DONTWAIT), EAGAIN);
	close_pair(pair);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		DEVICE_TEST(four_threads_move_every_byte_both_ways_whatever_the_sizes),
		DEVICE_TEST(a_half_closed_stream_still_carries_the_answer),
		DEVICE_TEST(a_refused_connection_is_reported_either_way_of_asking),
		DEVICE_TEST(a_killed_peer_ends_the_stream),
		DEVICE_TEST(rselect_sees_rsockets_and_ordinary_descriptors),
		DEVICE_TEST(a_peer_writes_within_a_mapping_and_nowhere_else),
		DEVICE_TEST(mappings_never_use_up_a_streams_credit),
		DEVICE_TEST(a_program_that_closes_all_descriptors_can_make_new_rsockets),
		DEVICE_TEST(rpoll_takes_as_many_rsockets_as_the_process_may_have),
		DEVICE_TEST(a_cancelled_thread_leaves_its_rsocket_usable),
		DEVICE_TEST(datagrams_keep_their_bounds_their_order_and_their_source),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
