/*
 * The connection manager's state machine, for peers on this host and on others alike. It does no
 * I/O and reads no clock: the owner feeds it messages and the time, and serialises calls.
 */
#pragma once

#include "control/cm.h"
#include "util/table.h"
#include "util/timer.h"
#include "wire/cm.h"

struct cm_machine;

struct cm_connection {
	void *owner; /* NULL once released; the machine then finishes alone and frees it */
	struct cm_peer peer;
	enum cm_state state;
	uint32_t local_id, remote_id;
	bool was_disconnected; /* so the owner hears of the end of timewait */

	/* Private. */
	struct table_node by_local_id, by_remote_id;
	struct timer timer;
	struct cm_message last; /* sent; it is repeated on silence, or on a duplicate */
	uint64_t transaction, guid;
	uint32_t remote_qp;
	uint8_t wait, retries_left, max_retries, timewait;
	bool is_passive;
};

enum cm_verdict {
	CM_ADMITTED,
	CM_NO_LISTENER,
	CM_DECLINED, /* there is one on the port, but not for this request */
	CM_BUSY,     /* the request is ignored, so its sender tries again */
};

/* None of these may call the machine, but for cm_find(). */
struct cm_ops {
	void (*send)(struct cm_machine *machine, const struct cm_peer *peer,
		     const struct cm_message *message);
	/* A new REQ or SIDR_REQ. To admit it, set `owner` and an unused `local_id`. */
	enum cm_verdict (*admit)(struct cm_machine *machine, struct cm_connection *connection,
				 const struct cm_message *request);
	/* `message` is what came, or what went unanswered. An admitted request is reported too. */
	void (*report)(struct cm_machine *machine, struct cm_connection *connection,
		       enum cm_cause cause, const struct cm_message *message);
};

/* Zeroed memory with `ops` set is a machine with no connections. */
struct cm_machine {
	const struct cm_ops *ops;
	struct table by_local_id, by_remote_id;
	struct timers timers; /* call cm_expire() by timers_next() */
};

struct cm_connection *cm_find(const struct cm_machine *machine, uint32_t local_id);

/* Makes an idle connection under an unused ID, or returns NULL if there is no memory. */
struct cm_connection *cm_create(struct cm_machine *machine, uint32_t local_id, void *owner,
				const struct cm_peer *peer);
/*
 * Sends the owner's message, with its IDs filled in. Returns false, and does nothing, if the state
 * does not allow it. A DREQ that answers the peer's goes as a DREP.
 */
bool cm_send(struct cm_machine *machine, struct cm_connection *connection,
	     const struct cm_message *message, uint64_t now);
/* Data has arrived, which is as good as the RTU. */
void cm_establish(struct cm_machine *machine, struct cm_connection *connection, uint64_t now);
/* The owner is gone: rejects or disconnects, as the state requires. */
void cm_release(struct cm_machine *machine, struct cm_connection *connection, uint64_t now);

void cm_receive(struct cm_machine *machine, const struct cm_peer *sender,
		const struct cm_message *message, uint64_t now);
void cm_expire(struct cm_machine *machine, uint64_t now);

/*
 * Puts an idle connection where one of an earlier machine was. `reply` is NULL if there has been
 * none. Whatever it was waiting for, it asks for again. The caller restores `was_disconnected`.
 */
void cm_restore(struct cm_machine *machine, struct cm_connection *connection, enum cm_state state,
		bool is_passive, const struct cm_message *request, const struct cm_message *reply,
		uint64_t now);
/* Acts as if the peer, which is known to be gone, had been released. */
void cm_lose_peer(struct cm_machine *machine, struct cm_connection *connection, uint64_t now);
