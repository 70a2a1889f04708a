/* For a child that closes the libraries' descriptors, and gives their numbers to its own. */
#pragma once

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "support/fixture.h"

enum {
	FIRST_TAKEN = 4,
	END_OF_TAKEN = 64
};

/* Each of the new descriptors has one byte to read. */
static inline void take_over_descriptors(struct process *parent)
{
	parent->socket = dup2(parent->socket, FIRST_TAKEN - 1);
	closefrom(FIRST_TAKEN);
	for (int pair[2] = { 0 }; pair[1] < END_OF_TAKEN - 1;) {
		assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair), 0);
		assert_int_equal(write(pair[0], "x", 1) + write(pair[1], "x", 1), 2);
	}
}

/* None has been closed, read or written to. */
static inline void expect_descriptors_untouched(void)
{
	char bytes[2];

	for (int taken = FIRST_TAKEN; taken < END_OF_TAKEN; taken++)
		assert_int_equal(recv(taken, bytes, sizeof(bytes), MSG_PEEK), 1);
}
