/*
 * Lustre's LNet over RDMA (the o2iblnd protocol) for ordinary programs. See anyverbs-lnet(7).
 * Link with -lanyverbs-lnet.
 *
 * A node and its buffers are used by one thread at a time, and requests are served only inside
 * lnet_poll(). A call that fails sets errno; one that returns int also returns that positive value.
 */
#ifndef ANYVERBS_LNET_H
#define ANYVERBS_LNET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif

#define LNET_MAX_TRANSFER 1048576U /* bytes in one PUT or GET */
#define LNET_MAX_FRAGMENTS 257U    /* in one buffer */
#define LNET_PORTALS 64U

/* Addresses */

/* An IPv4 address on an o2ib network, written 10.0.0.1@o2ib or 10.0.0.1@o2ib3. */
typedef uint64_t lnet_nid_t;

#define LNET_NID_TEXT_SIZE 32

/* Takes a NID, or a host's name or address with or without "@o2ibN". */
int lnet_nid_parse(const char *text, lnet_nid_t *nid);
/* Returns `text`. */
char *lnet_nid_format(lnet_nid_t nid, char text[LNET_NID_TEXT_SIZE]);

/* The PID of the node that listens at a NID. Any other node has a PID with the top bit set. */
#define LNET_PID_LUSTRE 12345U

struct lnet_id {
	lnet_nid_t nid;
	uint32_t pid; /* 0 stands for LNET_PID_LUSTRE */
};

/* Nodes */

#define LNET_PORT 987
/* Where a node that may not bind LNET_PORT listens. Connections try both. */
#define LNET_UNPRIVILEGED_PORT 10987

/* 0 chooses a field's default. */
struct lnet_options {
	lnet_nid_t nid;                  /* every address of this host, on any o2ib network */
	bool listen;                     /* accept connections; one node for each NID can */
	uint16_t port;                   /* the two above */
	uint32_t queue_depth;            /* 8 messages in flight to each peer; 2 to 255 */
	uint32_t timeout_ms;             /* 50 s to connect, or for each step of a transfer */
	uint32_t transaction_timeout_ms; /* 150 s for an ACK or a REPLY */
	uint32_t keepalive_ms;           /* 100 s of silence before a NOOP */
};

struct lnet_node;

struct lnet_node *lnet_open(const struct lnet_options *options);
/* Abandons transfers without events, and frees the node's buffers too. */
void lnet_close(struct lnet_node *node);
/* The port on which the node listens, or 0. */
uint16_t lnet_port(const struct lnet_node *node);
/* How memory is lent to peers: "fast registration", "memory windows", "plain MRs", or NULL before
 * the first connection. */
const char *lnet_registration(const struct lnet_node *node);

/* Buffers */

struct lnet_buffer;

/* The fragments, of any size and alignment, read as one run of bytes. The list is copied. */
struct lnet_buffer *lnet_buffer_create(struct lnet_node *node, const struct iovec *fragments,
				       size_t count);
/* Detaches the buffer. Frees it too, unless an event for it is still to come (EBUSY). */
int lnet_buffer_destroy(struct lnet_buffer *buffer);

enum lnet_match_options {
	LNET_MATCH_PUT = 1 << 0,
	LNET_MATCH_GET = 1 << 1,
	LNET_MATCH_TRUNCATE = 1 << 2, /* take the part that fits of a request that is too long */
	LNET_MATCH_ONCE = 1 << 3,     /* detach on the first match */
};

struct lnet_match {
	uint32_t portal;
	uint32_t options; /* enum lnet_match_options */
	uint64_t match_bits;
	uint64_t ignore_bits;
	struct lnet_id initiator; /* a NID of 0 admits anyone */
	void *context;            /* returned in events */
};

/* Offers the buffer to peers. Those with no ignore_bits are tried first, then the oldest. */
int lnet_buffer_attach(struct lnet_buffer *buffer, const struct lnet_match *match);
/* Transfers that have matched already go on. */
void lnet_buffer_detach(struct lnet_buffer *buffer);

/* Transfers */

struct lnet_request {
	struct lnet_id target;
	uint32_t portal;
	uint32_t remote_offset;
	uint64_t match_bits;
	uint64_t header_data;       /* PUT only: shown in the target's event */
	bool acknowledge;           /* PUT only: end with the target's ACK, not with the send */
	struct lnet_buffer *buffer; /* may be NULL if `length` is 0 */
	uint32_t offset, length;
	void *context; /* returned in the event */
};

/* Each call that returns 0 leads to exactly one event, until which the bytes are the library's. */
int lnet_put(struct lnet_node *node, const struct lnet_request *request);
int lnet_get(struct lnet_node *node, const struct lnet_request *request);

enum lnet_event_type {
	LNET_EVENT_SEND,       /* ends lnet_put() */
	LNET_EVENT_ACK,        /* ends lnet_put() with `acknowledge` */
	LNET_EVENT_REPLY,      /* ends lnet_get() */
	LNET_EVENT_PUT,        /* a peer has written an attached buffer */
	LNET_EVENT_GET,        /* a peer has read one */
	LNET_EVENT_DISCONNECT, /* a peer's last connection has ended, after all its other events */
};

struct lnet_event {
	enum lnet_event_type type;
	int status; /* 0, or an errno value */
	struct lnet_id peer;
	uint32_t portal;
	uint32_t requested; /* bytes asked for */
	uint64_t match_bits;
	uint64_t header_data;
	struct lnet_buffer *buffer;
	uint32_t offset, length; /* of the bytes moved, in `buffer` */
	void *context;
};

/*
 * Serves peers until there are events, and returns how many it stored. It returns 0 after
 * `timeout_ms` (never, if negative) or a signal. It serves nobody while events are waiting.
 */
size_t lnet_poll(struct lnet_node *node, struct lnet_event *events, size_t capacity,
		 int timeout_ms);

/* Every node answers a GET of these with LNet's ping information. */
#define LNET_PING_PORTAL 0U
#define LNET_PING_MATCH_BITS UINT64_C(0x8000000000000000)
#define LNET_PING_MAGIC 0x70696e67U

/* In the sender's byte order. The first of `count` interfaces is always the loopback, 0@lo. */
struct lnet_ping_info {
	uint32_t magic, features, pid, count;
	struct {
		lnet_nid_t nid;
		uint32_t status, unused;
	} interfaces[2];
};

#ifdef __cplusplus
}
#endif

#endif
