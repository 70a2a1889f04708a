/* Threads of our own inside a program. */
#pragma once

#include <pthread.h>

/*
 * Starts a thread that takes no signal, since the program's signals must interrupt the program's
 * own calls. With `thread` NULL it is detached. Returns 0 or a refusal.
 */
int thread_start(pthread_t *thread, void *(*run)(void *), void *argument);
