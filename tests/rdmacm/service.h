/* Killing the sandbox's service, for the tests of what outlives it. */
#pragma once

#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "control/message.h"
#include "support/fixture.h"
#include "util/local.h"

/* A service that is dying may still take a connection, but does not answer. */
static inline bool is_greeted(int socket, pid_t *pid)
{
	struct control_greeting greeting = control_greeting();
	struct control_header header = { .type = SESSION_GREET,
					 .length = sizeof(greeting),
					 .sequence = 1 };
	struct control_message reply;

	if (socket < 0 || control_write(socket, &header, &greeting, -1) ||
	    !is_readable(socket, PATIENCE_MS) || control_read(socket, &reply))
		return false;
	*pid = ((const struct control_greeting *)(void *)reply.body)->pid;
	return true;
}

/* Returns a connection to the service, once there is one, and its process. */
static inline int reach_service(pid_t *pid)
{
	for (int tries = 0;; tries++) {
		int socket = local_connect(CONTROL_SERVICE_NAME, pid);

		if (is_greeted(socket, pid))
			return socket;
		close_descriptor(&socket);
		assert_true(tries < PATIENCE_MS);
		poll(NULL, 0, 1);
	}
}

/* Returns its process, which serves nothing that is sent from now on. */
static inline pid_t stop_service(void)
{
	pid_t pid;

	close(reach_service(&pid));
	assert_int_equal(kill(pid, SIGSTOP), 0);
	return pid;
}

/* Returns once it is dead. */
static inline void kill_service(void)
{
	pid_t pid;
	int socket = reach_service(&pid);

	assert_int_equal(kill(pid, SIGKILL), 0);
	assert_true(is_readable(socket, PATIENCE_MS));
	close(socket);
}
