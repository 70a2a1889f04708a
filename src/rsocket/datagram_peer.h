/* The other end of a datagram rsocket, and the headers that the two exchange. */
#pragma once

#include "rsocket/socket.h"
#include "util/route.h"

enum {
	PEER_PORT = 1,
	UDP_HEADER_ROOM = 28
};

struct peer {
	struct table_node node;
	union socket_address address;
	union socket_address source; /* ours, as it sees it */
	struct ibv_ah_attr path;
	struct ibv_ah *ah; /* NULL until its QP is known */
	uint32_t qp;
};

/* Finds or adds it, binding `udp` if that has no port yet. Returns NULL after a refusal. */
struct peer *peer_find(struct table *peers, int udp, const struct sockaddr *address);
void peer_free_all(struct table *peers);
bool peer_is_at(const struct peer *peer, const union socket_address *address);
void peer_learn_qp(struct peer *peer, struct ibv_pd *pd, uint32_t qp);

/* Each of these returns the header's length, or 0 for one that is malformed. */
size_t peer_header_bytes(int family);
size_t peer_write_header(uint8_t *bytes, const struct peer *peer);
size_t peer_read_header(const uint8_t *bytes, size_t length, union socket_address *source);
/* An answer carries no data, only the QP number. */
size_t peer_write_udp_header(uint8_t *bytes, const struct peer *peer, bool is_answer, uint32_t qp);
size_t peer_read_udp_header(const uint8_t *bytes, size_t length, bool *is_answer, uint32_t *qp);
