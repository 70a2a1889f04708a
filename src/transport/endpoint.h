/* An endpoint is a QP with its protocol state. Only the transport changes that state. */
#pragma once

#include "device/request.h"
#include "wire/path.h"

struct endpoint;

/* A timer that can be set without knowing the time. */
struct alarm {
	struct list unarmed;
	uint64_t delay;
	struct timer timer;
	void (*fire)(struct alarm *alarm);
};

/*
 * PSNs here do not wrap; the wire carries their low 24 bits. acked <= next_psn <= sent <=
 * fresh_psn. Likewise for queue indices, head <= next <= fresh <= tail.
 */
struct requester {
	uint64_t acked;     /* the oldest PSN that is not acknowledged */
	uint64_t next_psn;  /* the next to send, which goes back for a retry */
	uint64_t sent;      /* one past the highest ever sent */
	uint64_t fresh_psn; /* the first that no request has been given */
	uint32_t next;      /* the request that holds next_psn */
	uint32_t fresh;     /* the first request that has not been started */
	uint32_t ticket;    /* the path's, after our latest burst */
	uint32_t charged;   /* packets counted in the path's in_flight */
	uint32_t reads;     /* READ and atomic requests in flight */
	uint8_t streaming;  /* how many more bursts are to be marked as part of a stream */
	bool rnr_waiting;
	bool is_draining;   /* in SQD, with started requests unfinished */
	bool has_run_ahead; /* at some time: a local request did not wait for those before it */

	/* Since the latest acknowledgement: */
	bool has_progressed; /* ...it came after the alarm was set */
	bool went_back;      /* a NAK or a gap has caused a retry */
	bool is_probing; /* silence has, so one packet at a time asks whether the peer is there */
	bool is_suspicious; /* the peer has been seen to be idle, not slow */
	uint8_t retries, rnr_retries, probes;
	uint64_t silence;

	uint64_t rnr_psn, rnr_waited; /* where the latest RNR was, and for how long in all */

	struct list turn; /* on path->waiting or path->datagrams */
	struct alarm alarm;
};

/* A READ or atomic request, kept to be answered, and answered again if it is repeated. */
struct answer {
	uint32_t first_psn, packets;
	uint32_t psn; /* of the next response packet */
	uint32_t msn, domain;
	uint32_t rkey, left; /* of a READ: bytes to go */
	uint8_t operation;   /* of the response */
	uint8_t flags;       /* BURST_FIRST until some is sent */
	bool is_owed;
	uint64_t value; /* the address to read next, or the atomic's result */
};

enum {
	NO_MESSAGE = 0xff
};

/* The expected PSN is in the QP's record. */
struct responder {
	uint32_t msn;
	uint8_t message; /* the operation that has begun and not ended, or NO_MESSAGE */
	bool owes_ack;
	uint8_t syndrome, ack_flags; /* of that ACK */
	uint8_t hints;               /* BURST_STREAMING if the latest request had it */
	uint32_t ack_lag;            /* how many PSNs before the latest it names */
	bool has_naked;              /* the expected PSN has been asked for */
	bool is_failing;             /* a fatal NAK is owed or sent */
	bool has_heard;              /* from its peer, since entering RTR */

	/* The message in progress. */
	uint32_t offset, total, rkey, srq;
	uint64_t address;
	struct receive *receive; /* taken from its queue and not completed */
	struct receive *held;    /* room for one that must outlast its slot */

	/* Answers by free-running index: owed <= fresh <= end. Those from `fresh` on are unsent. */
	struct answer *answers;
	uint32_t kept; /* how many: 0, or a power of two */
	uint32_t owed, fresh, end;

	struct list turn;    /* on path->answering */
	struct list starved; /* on the list of the receive queue that it found empty */
	struct alarm patience;
};

struct endpoint {
	struct qp qp;
	struct transport *transport;
	struct path *path;      /* never NULL; for datagrams, the latest used */
	uint8_t service;        /* enum burst_service */
	uint32_t source_qp;     /* as its bursts give it */
	struct endpoint *owner; /* itself, unless it is a flow of an SRD QP */
	struct flows *flows;    /* of an SRD QP; otherwise NULL */
	struct requester requester;
	struct responder responder;
	struct list user; /* on path->users */
	struct list doomed;
};

static inline struct endpoint *to_endpoint(struct ibv_qp *qp)
{
	return container_of(to_qp(qp), struct endpoint, qp);
}
