/*
 * Preloaded into an unmodified program, prints the SL that each of its QPs has once it is
 * connected, and the SL on which each datagram reaches it.
 */
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdio.h>

#include "util/compiler.h"

#define NEXT(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

static int (*poll_cq)(struct ibv_cq *cq, int room, struct ibv_wc *wc);
static uint32_t datagram_qp;

static int watch_cq(struct ibv_cq *cq, int room, struct ibv_wc *wc)
{
	int count = poll_cq(cq, room, wc);

	for (int i = 0; i < count; i++)
		if (!wc[i].status && wc[i].opcode == IBV_WC_RECV && wc[i].qp_num == datagram_qp)
			fprintf(stderr, "spy: datagram from LID %u on SL %u\n", wc[i].slid,
				wc[i].sl);
	return count;
}

EXPORT int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	int error = NEXT(ibv_modify_qp)(qp, attr, attr_mask);
	struct ibv_qp_init_attr initial;
	struct ibv_qp_attr now;

	if (qp->qp_type == IBV_QPT_UD && qp->context->ops.poll_cq != watch_cq) {
		datagram_qp = qp->qp_num;
		poll_cq = qp->context->ops.poll_cq;
		qp->context->ops.poll_cq = watch_cq;
	}
	if (!error && attr_mask & IBV_QP_AV && !NEXT(ibv_query_qp)(qp, &now, IBV_QP_AV, &initial))
		fprintf(stderr, "spy: QP to LID %u on SL %u\n", now.ah_attr.dlid, now.ah_attr.sl);
	return error;
}
