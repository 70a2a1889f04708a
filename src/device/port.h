/* The device's one port: its attributes, and the addresses that it answers to. */
#pragma once

#include "device/kind.h"
#include "util/route.h"

enum {
	PORT_NUMBER = 1,
	PORT_MAX_GIDS = 32
};

struct port_gid {
	union ibv_gid gid;
	uint32_t interface; /* its index; 0 on InfiniBand */
};

struct port {
	struct ibv_port_attr attr;
	__be64 guid;
	uint32_t max_datagram;      /* bytes */
	uint32_t max_transfer;      /* bytes of any other message */
	uint32_t datagram_limit;    /* what max_datagram is if the network allows; 0 for the MTU */
	uint32_t network_interface; /* the index of the one that --network names, or 0 */
	uint32_t gid_count;         /* the slots from here on are empty */
	struct port_gid gids[PORT_MAX_GIDS];
};

/* Reads this host's addresses. Returns 0 or a refusal. */
int port_init(struct port *port, const struct model *model);

/* Puts an InfiniBand port where the subnet says. */
void port_place(struct port *port, uint16_t lid, const union ibv_gid *gid, uint16_t sm_lid);

/*
 * Follows the network interface's state, MTU and addresses. A GID that stays keeps its slot.
 * Returns whether any came or went.
 */
bool port_refresh(struct port *port);

/* Returns 0, or a refusal if there is no port with this number. */
int port_check_number(uint32_t number);
/* Its attributes as the program is to see them: a fault rule may have it down. */
struct ibv_port_attr port_report(const struct port *port);

/* Returns the slot that holds `gid`, or -1. */
int port_find_gid(const struct port *port, const union ibv_gid *gid);

/* The rate that the port reports; all zero if its attributes name none. */
struct port_rate {
	int tenths; /* of a Gb/s */
	int lanes;
	const char *name; /* of a lane's speed */
};

struct port_rate port_rate(const struct port *port);

static inline bool port_is_ethernet(const struct port *port)
{
	return port->attr.link_layer == IBV_LINK_LAYER_ETHERNET;
}

/* RoCE's GIDs are IP addresses, and here so are EFA's. */
static inline bool port_uses_ip(const struct port *port)
{
	return port->attr.link_layer != IBV_LINK_LAYER_INFINIBAND;
}

static inline uint8_t mtu_to_shift(enum ibv_mtu mtu)
{
	return (uint8_t)(7 + mtu);
}

/* Two ends communicate within one partition, if at least one is a full member. */
static inline bool pkeys_match(uint16_t a, uint16_t b)
{
	return !((a ^ b) & 0x7fff) && ((a | b) & 0x8000);
}
