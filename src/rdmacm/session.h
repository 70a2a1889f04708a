/*
 * What all of a process's ids share: the device, a connection to the service, a thread that hears
 * from it, and one lock. Everything in this library holds that lock unless it says otherwise. It is
 * taken before the engine's, never after.
 */
#pragma once

#include <pthread.h>

#include "control/control.h"
#include "rdmacm/abi.h"
#include "rdmacm/ports.h"
#include "util/explain.h"
#include "util/list.h"
#include "util/random.h"
#include "util/table.h"

enum {
	SESSION_PORT = 1
};

struct session {
	struct ibv_context *context; /* NULL until the first call */
	struct ibv_pd *pd;
	struct ibv_xrcd *xrcd; /* opened on first use */
	struct ibv_device_attr device;
	struct control control;
	int epoll;
	int gid_count; /* the slots of the table, filled or not */
	bool is_ethernet;
	uint16_t lid;
	struct table ids;      /* by endpoint number */
	struct list resolving; /* ids */
	bool is_asking;        /* a thread is looking after them */
	struct spare_ports spare_ports;
	struct random_pool random;
	/* It grows with a fork and with the loss of our descriptors, and older objects are dead. */
	unsigned generation;
	unsigned closed_before; /* the generation that the latest loss began */
	pthread_mutex_t lock;
	pthread_cond_t acknowledged; /* an event has been */
};

extern struct session session;

/*
 * For work that cannot fail. The caller cannot be cancelled in between. If the program has closed
 * our descriptors, locking ends the session, and the next call begins another.
 */
void session_lock(void);
void session_unlock(void);

/* Takes the lock and opens the device if need be. Returns false, with errno set, if it cannot. */
bool session_enter(const char *call);
/* Drops the lock, and sets errno unless `error` is 0. */
void session_exit(int error);

/* The same, giving the 0 or -1 that this interface returns. */
static inline int session_leave(int error)
{
	session_exit(error);
	return error ? -1 : 0;
}

/* Returns 0 if an object of this generation can still be used, or else a refusal. */
int session_require(unsigned generation, const char *object);

/* Whether the caller could be cancelled before it entered; it cannot be while it holds the lock. */
int session_cancellation(void);

/* The body of a public call: evaluates `work`, which yields 0 or a refusal, under the lock. */
#define SESSION_CALL(work) (session_enter(__func__) ? session_leave(work) : -1)
