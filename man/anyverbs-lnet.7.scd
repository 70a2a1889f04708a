anyverbs-lnet(7)

# NAME

anyverbs-lnet - a library for Lustre's LNet over RDMA

# SYNOPSIS

```
#include <anyverbs/lnet.h>

int lnet_nid_parse(const char *text, lnet_nid_t *nid);
char *lnet_nid_format(lnet_nid_t nid, char text[LNET_NID_TEXT_SIZE]);

struct lnet_node *lnet_open(const struct lnet_options *options);
void lnet_close(struct lnet_node *node);
uint16_t lnet_port(const struct lnet_node *node);
const char *lnet_registration(const struct lnet_node *node);

struct lnet_buffer *lnet_buffer_create(struct lnet_node *node,
        const struct iovec *fragments, size_t count);
int lnet_buffer_destroy(struct lnet_buffer *buffer);
int lnet_buffer_attach(struct lnet_buffer *buffer,
        const struct lnet_match *match);
void lnet_buffer_detach(struct lnet_buffer *buffer);

int lnet_put(struct lnet_node *node, const struct lnet_request *request);
int lnet_get(struct lnet_node *node, const struct lnet_request *request);
size_t lnet_poll(struct lnet_node *node, struct lnet_event *events,
        size_t capacity, int timeout_ms);
```

Link with *-lanyverbs-lnet*. The header describes each structure's fields.

# DESCRIPTION

A _node_ is one end of the network. It makes connections as it needs them, and
again after they fail. It has no thread: one thread at a time uses it, and it
serves peers only inside *lnet_poll*(). All its connections share one device.

A _buffer_ is a scatter list of the program's memory, which needs no
registration. *lnet_buffer_attach*() offers it on a _portal_. A peer's request
takes it if the portal, the operation and the initiator fit, the match bits are
equal outside _ignore_bits_, and the bytes fit or *LNET_MATCH_TRUNCATE* is set.

*lnet_put*() writes to a peer's buffer and *lnet_get*() reads one. Each call
that succeeds leads to exactly one event: *LNET_EVENT_SEND*, *LNET_EVENT_ACK* or
*LNET_EVENT_REPLY*. The target gets *LNET_EVENT_PUT* or *LNET_EVENT_GET*. Once
an event is returned, neither the library nor the peer touches its bytes.
Requests to one peer are matched in order, but a small one may end before a
large one that came first. A transfer that has failed may still have reached the
target; the library never sends it again.

*lnet_poll*() stores up to _capacity_ events and returns their number, which is
0 after _timeout_ms_ or a signal. A negative timeout never ends. It spins for 250
microseconds after traffic, and otherwise sleeps.

One node can listen at a NID, and has the PID *LNET_PID_LUSTRE*. Any number of
others can share the NID. Such a node is reached, while it is connected, by the
_peer_ of one of its events.

# ERRORS

A call that fails sets _errno_, and returns that value or NULL. Any call that
allocates can fail with *ENOMEM*. With *ANYVERBS_VERBOSE=1* each failure is
explained on standard error.

*lnet_nid_parse*()
	*EINVAL*: the text is no NID of an o2ib network. *ENXIO*: the host has no
	IPv4 address.

*lnet_open*()
	*EINVAL*: _queue_depth_ or _nid_ is unfit. *EADDRINUSE*: another node listens
	there. *EADDRNOTAVAIL*: _nid_ is not this host's. *EACCES*: _port_ needs
	root. *ENODEV*, or another error of *rdma_create_event_channel*(3): there is
	no device.

*lnet_buffer_create*()
	*EINVAL*: there are more than 257 fragments, one is at NULL, or they reach 4
	GiB.

*lnet_buffer_attach*()
	*EINVAL*: the portal is not from 1 to 63, or _options_ is unfit. *EBUSY*: the
	buffer is attached already.

*lnet_buffer_destroy*()
	*EBUSY*: an event for the buffer is still to come.

*lnet_put*(), *lnet_get*()
	*EINVAL*: the target or portal is unfit, the bytes are not all in the buffer,
	or it is another node's. *EMSGSIZE*: the length is above 1 MiB.
	*ENETUNREACH*: the node has a NID on another network.

An event's _status_ is 0 or one of these, or an error that the peer or the verbs
gave:

*ENODATA*
	No buffer matched a request of more than 3976 bytes.

*ETIMEDOUT*
	No ACK or REPLY came, as when no buffer matches a smaller request. Or the peer
	stalled, and the connection was closed.

*ECONNREFUSED*, *EHOSTUNREACH*, *ECONNABORTED*
	Nothing listens there, the host cannot be reached, or connecting broke off.

*ENOTCONN*
	The target does not listen, and is not connected.

*ECONNRESET*, *ESTALE*
	The peer has gone, or has restarted.

*EPROTO*
	The peer has another NID, or has broken the protocol.

*ENOBUFS*, *ENOMEM*, *EFAULT*
	One end had no resources for the connection, or could not map the memory.

*EXDEV*, *ENODEV*, *EIO*
	The peer is reached through another device than the node's, the device has
	gone, or a work request failed.

# SEE ALSO

*anyverbs-lnet*(1), *ibv_alloc_mr*(3)
