/*
 * The thread that makes and ends streams' connections, and keeps them alive, while the program is
 * elsewhere. These need no lock.
 */
#pragma once

#include <rdma/rdma_cma.h>

/* The channel of every stream's id, or NULL after a refusal. The first call starts the thread. */
struct rdma_event_channel *helper_channel(void);
/* Keeps the published socket alive each time that the timerfd expires, until that is closed. */
int helper_watch_timer(int timer, int socket);
