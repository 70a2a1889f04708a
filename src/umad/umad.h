/*
 * libibumad: the device's description, and management datagrams to the subnet administrator. It
 * reaches the device through the public verbs. Its calls fail with a negative errno value.
 */
#pragma once

#include <infiniband/umad.h>
#include <infiniband/verbs.h>

#include "util/explain.h"

enum {
	UMAD_PORT = 1
};

/* The body of a public call: `work` yields 0 or a refusal, and this yields 0 or its negation. */
#define UMAD_CALL(work) (-(call_begin(__func__) ? errno : call_end(work)))

/* Opens the device of this name, or any if it is NULL. `port` may be UMAD_ANY_PORT. */
int adapter_open(const char *name, int port, struct ibv_context **context);

/* What releases of rdma-core after 44 have added. */
#ifndef HAVE_UMAD_CA_PAIR
struct umad_ca_pair {
	char smi_name[UMAD_CA_NAME_LEN];
	uint32_t smi_preferred_port;
	char gsi_name[UMAD_CA_NAME_LEN];
	uint32_t gsi_preferred_port;
};

int umad_open_smi_port(const char *ca_name, int portnum);
int umad_get_smi_gsi_pairs(struct umad_ca_pair cas[], size_t max);
int umad_get_smi_gsi_pair_by_ca_name(const char *devname, uint8_t portnum,
				     struct umad_ca_pair *ca_pair, unsigned enforce_smi);
#endif
