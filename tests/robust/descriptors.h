/* For a child that closes the libraries' descriptors, and gives their numbers to its own. */
#pragma once

#include <glob.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "support/fixture.h"

enum {
	FIRST_TAKEN = 4,
	END_OF_TAKEN = 64
};

static inline unsigned count_threads_awake(void)
{
	unsigned awake = 0;
	glob_t threads;

	assert_int_equal(glob("/proc/self/task/*/stat", 0, NULL, &threads), 0);
	for (size_t i = 0; i < threads.gl_pathc; i++) {
		FILE *file = fopen(threads.gl_pathv[i], "re");
		char line[64];

		if (!file)
			continue;
		awake += fgets(line, sizeof(line), file) && !strstr(line, ") S ");
		fclose(file);
	}
	globfree(&threads);
	return awake;
}

/*
 * Each of the new descriptors has one byte to read. No library can guard a call that another thread
 * is about to make, so this first waits until the others are asleep.
 */
static inline void take_over_descriptors(struct process *parent)
{
	for (int quiet = 0, waited = 0; quiet < 2; waited++, poll(NULL, 0, 1)) {
		assert_true(waited < PATIENCE_MS);
		quiet = count_threads_awake() == 1 ? quiet + 1 : 0;
	}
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
