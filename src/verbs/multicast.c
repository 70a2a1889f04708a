#include "verbs/verb.h"

EXPORT int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	int error = verb_enter_object(&to_qp(qp)->object, __func__);

	return error ? error : verb_leave(qp->context, multicast_attach(to_qp(qp), gid, lid));
}

EXPORT int ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	int error = verb_enter_object(&to_qp(qp)->object, __func__);

	return error ? error : verb_leave(qp->context, multicast_detach(to_qp(qp), gid, lid));
}
