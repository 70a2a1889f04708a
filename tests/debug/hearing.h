/* Runs a program of a few lines in a child, and hears what anyverbs says to it. */
#pragma once

#include "support/fixture.h"

struct hearing {
	struct process child;
	int output; /* its standard error */
	char text[16384];
	size_t length;
};

/* When `program` returns, the child calls exit(1), as most do after a failure. */
void hearing_start(struct hearing *hearing, void (*program)(void));
/* Waits until a line of what has been said matches the extended regular expression. */
void hearing_await(struct hearing *hearing, const char *pattern);
/* Waits until nobody can say more, and returns how many lines were said in all. */
unsigned hearing_finish(struct hearing *hearing);

/* A program, and what is to be said to it. NULL means nothing at all. */
struct scene {
	void (*program)(void);
	const char *pattern;
};

#define SCENE(program, pattern)                                                                    \
	{                                                                                          \
#program, play_scene, NULL, fixture_teardown, &(struct scene)                      \
		{                                                                                  \
			program, pattern                                                           \
		}                                                                                  \
	}

void play_scene(void **state);
