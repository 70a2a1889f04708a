/* Two transports joined by a link that drops, duplicates and reorders, on a virtual clock. */
#pragma once

#include "support/unit.h"
#include "transport/transport.h"

enum {
	NODE_MEMORY = 8 << 20,
	NODE_QUEUE_DEPTH = 64,
	NODE_SGES = 3
};

struct weather {
	double loss, duplication, reordering;
	bool cuts_packets; /* as the UDP link does; otherwise bursts travel whole, as on a ring */
	bool is_efa;       /* the nodes' devices; otherwise they are InfiniBand */
	uint32_t room;     /* for bursts on their way; 0 for no limit */
};

struct node {
	struct transport transport;
	struct device device;
	struct context context;
	struct path path; /* to the other node */
	struct simulation *simulation;
	uint32_t on_the_way, qps;

	struct pd *pd;
	struct cq *cq;
	uint8_t *memory; /* all registered, under `key` */
	uint32_t key;
};

struct simulation {
	struct node nodes[2];
	struct weather weather;
	struct timers arrivals;
	uint64_t now, seed;
	uint64_t packets, lost;
};

struct simulation *simulation_start(uint64_t seed, struct weather weather);
void simulation_end(struct simulation *simulation);
/* Moves the clock to the next arrival or alarm, and handles it. Returns false if there is none. */
bool simulation_step(struct simulation *simulation);
/* Steps until `node` has a completion, and takes it. */
struct ibv_wc simulation_await(struct simulation *simulation, struct node *node);

/* Settings for a connection that survives any weather, starting at `psn` in both directions. */
struct ibv_qp_attr simulation_defaults(uint32_t psn, enum ibv_mtu mtu);
/* Makes a QP on each node, and brings both to RTS. */
void simulation_connect(struct simulation *simulation, enum ibv_qp_type type,
			struct ibv_qp_attr attr, struct endpoint *ends[2]);

struct work {
	enum ibv_wr_opcode opcode;
	uint64_t id;
	struct ibv_sge sges[NODE_SGES];
	uint32_t sge_count;
	uint64_t address, swap_add, compare;
	uint32_t rkey, immediate, flags;
};

/* Both return false if the queue is full. */
bool simulation_post(struct endpoint *endpoint, const struct work *work);
bool simulation_post_receive(struct endpoint *endpoint, const struct work *work);

/* Work on `length` bytes at `offset` of the node's memory. */
struct work node_work(const struct node *node, enum ibv_wr_opcode opcode, size_t offset,
		      uint32_t length);
