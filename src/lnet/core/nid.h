/* A NID holds a network type, a network number and, for o2ib, an IPv4 address in host order. */
#pragma once

#include <anyverbs/lnet.h>

#include "util/compiler.h"

enum {
	NETWORK_O2IB = 5,
	NETWORK_LOOPBACK = 9
};

#define NID_LOOPBACK ((lnet_nid_t)NETWORK_LOOPBACK << 48)

static inline uint32_t nid_address(lnet_nid_t nid)
{
	return (uint32_t)nid;
}

static inline bool nid_is_o2ib(lnet_nid_t nid)
{
	return nid >> 48 == NETWORK_O2IB;
}

/* The NID that `address` has on the network of `nid`. */
static inline lnet_nid_t nid_with_address(lnet_nid_t nid, uint32_t address)
{
	return (nid & ~(lnet_nid_t)UINT32_MAX) | address;
}

static inline struct lnet_id id_normalise(struct lnet_id id)
{
	return (struct lnet_id){ id.nid, id.pid ? id.pid : LNET_PID_LUSTRE };
}

static inline bool id_equal(struct lnet_id a, struct lnet_id b)
{
	return a.nid == b.nid && a.pid == b.pid;
}

struct nid_text {
	char text[LNET_NID_TEXT_SIZE];
};

struct nid_text nid_format(lnet_nid_t nid);
