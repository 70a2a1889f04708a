/* Lines for the user on standard error, limited so that a flood of one kind hides no other. */
#pragma once

#include "util/compiler.h"

enum {
	SAY_MAX_BYTES = 480
};

/* Two texts are of one kind if they differ only in their numbers. */
uint64_t say_kind(const char *text);

/* Prints "anyverbs: " and the text, in one write. It is thread-safe, and may change errno. */
void say(const char *text);
/* The same to any descriptor, with no limit. */
void say_to(int descriptor, const char *text);
