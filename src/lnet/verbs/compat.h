/*
 * How memory is lent to a peer, and how a chain is posted. This is the one place that knows what
 * the verbs in use can do; it also implements the mapping_* calls of core/fabric.h.
 */
#pragma once

#include "lnet/verbs/fabric.h"

/* Picks the best technique that both this build and the fabric's device have. */
void compat_choose_technique(struct fabric *fabric);
void compat_empty_pool(struct fabric *fabric);
/* Only the chain's last request is signalled. All of them carry `wr_id`. */
int compat_post(const struct fabric *fabric, struct ibv_qp *qp, const struct chain *chain,
		struct ibv_sge *message, uint64_t wr_id);
