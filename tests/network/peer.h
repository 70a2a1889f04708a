/* One end of a test between two hosts: a QP, its memory, and a TCP connection to the other end. */
#pragma once

#include <err.h>
#include <infiniband/verbs.h>
#include <stdbool.h>

#define PEER_PORT "18600"
#define PEER_QKEY 0x1234
#define PEER_QUEUE_DEPTH 512
#define PEER_TIMEOUT 14
#define PEER_RETRIES 7
#define PEER_TRAFFIC_CLASS 0x68
#define PEER_HOP_LIMIT 9

#define require(condition)                                                                         \
	((condition) ? (void)0 : errx(1, "%s:%d: failed: %s", __FILE__, __LINE__, #condition))

struct peer_card {
	uint64_t address;
	union ibv_gid gid;
	uint32_t qp, psn, rkey, mtu;
};

struct peer {
	struct ibv_context *context;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	struct ibv_ah *ah; /* UD only */
	struct peer_card own, other;
	int socket;
	int gid_index;
	enum ibv_mtu mtu;
};

struct ibv_context *peer_open_device(void);
union ibv_gid peer_gid_of(const char *address);

/*
 * Uses the GID of `address`, and meets the other end at `server`, or waits for it if that is NULL.
 * The QP is then ready to send. Exits on any failure. If PEER_ANNOUNCES is set in the
 * environment, the other end is told that address instead.
 */
void peer_connect(struct peer *peer, enum ibv_qp_type type, const char *address, const char *server,
		  void *memory, size_t size);
/* Returns once the other end has called it too. */
void peer_meet(const struct peer *peer);
void peer_close(struct peer *peer);
