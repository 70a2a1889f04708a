/*
 * What XRC shares: a domain, between all who open its file, and a receive QP, between the handles
 * that one process has on it. All of these need the engine lock.
 */
#pragma once

#include "transport/endpoint.h"

struct ibv_xrcd *xrc_open_domain(struct context *context, const struct ibv_xrcd_init_attr *attr);
void xrc_finish_domain(struct object *object);

/* Makes a handle on a receive QP. The program sees only these, never the QP itself. */
struct ibv_qp *xrc_add_handle(struct qp *shared, struct xrcd *xrcd, void *qp_context);
struct ibv_qp *xrc_open_qp(struct context *context, const struct ibv_qp_open_attr *attr);
/* Returns the handle's QP if no other handle is left on it, for the caller to end. */
struct qp *xrc_finish_handle(struct qp *handle);

/* The endpoint that a control verb acts on. */
static inline struct endpoint *xrc_resolve(struct ibv_qp *qp)
{
	return to_endpoint(to_qp(qp)->shared ? &to_qp(qp)->shared->ibv : qp);
}
