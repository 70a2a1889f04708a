/* Queue pairs: their queues, attributes and states. The transport makes them move. */
#pragma once

#include "device/address.h"
#include "device/fast.h"
#include "device/receives.h"
#include "device/tally.h"
#include "device/window.h"

/* A send work request, as the queue keeps it. */
struct request {
	uint64_t wr_id;
	uint64_t psn; /* the transport's: of its first packet, without wrapping */
	union {
		struct {
			uint64_t address;
			union {
				struct {
					uint64_t swap_add, compare;
				};
				struct {
					uint64_t fingerprint,
						heard; /* of a SEND or WRITE: see --strict */
				};
			};
			uint32_t rkey;
			uint32_t immediate; /* or the key to invalidate */
		};
		struct binding binding;
		struct registration registration;
	};
	union {
		uint32_t srq;
		uint32_t qkey;
	};
	uint32_t dest_qp; /* of a datagram, whose route follows its data */
	uint32_t length;  /* saturates */
	uint8_t opcode;   /* enum ibv_wr_opcode */
	uint8_t flags;    /* enum ibv_send_flags */
	uint8_t sge_count;
	uint8_t forced_status; /* unless 0, a fault rule has it fail so */
	struct ibv_sge sges[]; /* or the inline data */
};

/* Indices run freely: reaping.sends <= head <= tail. */
struct send_queue {
	char *entries;
	uint32_t head; /* the oldest request that has not completed */
	uint32_t tail;
	uint32_t mask, stride;
	uint32_t opcodes; /* a bit for each that the QP takes */
	bool signals_all;
	uint8_t fixed_flags, required_flags; /* which send_flags are no choice, and their values */

	/* For ibv_wr_*(), which fills requests beyond `tail` without the engine lock. */
	bool is_extended;
	pthread_spinlock_t lock; /* comes before the engine lock */
	uint32_t staged;
	int staging_error;
	struct request *staging; /* the latest; NULL before the first and after an error */
	bool lacks_destination;
};

struct qp {
	struct object object;
	struct qp_record *record;
	uint32_t number, domain;
	enum ibv_qp_type type;
	enum ibv_qp_state state;
	uint16_t pkey;
	uint8_t mtu_shift;
	struct send_queue sends;
	struct reaping reaping;
	struct ibv_qp_cap cap;
	struct cq *send_cq, *receive_cq;
	struct tally **tallies;         /* by kind; NULL if it has none */
	struct receive_queue *receives; /* its own, its SRQ's, or NULL */
	struct receive_queue own_receives;
	struct route route;
	struct ibv_qp_attr attr;

	struct pd *pd;
	struct srq *srq;
	struct xrcd *xrcd;
	/* The program reaches an XRC receive QP through handles, which are QPs in name only. */
	struct qp *shared;   /* of a handle */
	struct list handles; /* of the QP: their list. Of a handle: its place on that */
	union {
		struct ibv_qp ibv;
		struct ibv_qp_ex ex;
	};
};

static inline struct qp *to_qp(struct ibv_qp *qp)
{
	return container_of(qp, struct qp, ibv);
}

static inline bool qp_is_datagram(const struct qp *qp)
{
	return qp->type == IBV_QPT_UD || qp->type == IBV_QPT_DRIVER;
}

static inline struct request *request_at(const struct qp *qp, uint32_t index)
{
	const struct send_queue *queue = &qp->sends;

	return (struct request *)(queue->entries + (size_t)(index & queue->mask) * queue->stride);
}

static inline struct route *request_route(const struct qp *qp, const struct request *request)
{
	return (struct route *)((char *)request + qp->sends.stride) - 1;
}

/* Makes a QP in RESET at the start of `size` bytes, and writes its real capacities to `attr`. */
struct qp *qp_create(struct context *context, struct ibv_qp_init_attr_ex *attr, size_t size);
/* Gives a new QP its number, and that number's record on the board. */
void qp_set_number(struct qp *qp, uint32_t number, struct qp_record *record);
void qp_finish(struct qp *qp);

/* Checks and stores the attributes. The change to `*state` is left to the caller. */
int qp_modify(struct qp *qp, const struct ibv_qp_attr *attr, int mask, enum ibv_qp_state *state);
void qp_set_state(struct qp *qp, enum ibv_qp_state state);
/* Forgets all attributes, work requests and completions. */
void qp_reset(struct qp *qp);

void qp_raise(struct qp *qp, enum ibv_event_type type);
