/* Exported verbs that the device refuses. Those reached through the context are simply absent. */
#include "verbs/compat.h"
#include "verbs/verb.h"

static void *refuse_import(const char *name)
{
	verb_unsupported(name, "importing objects from another process");
	return NULL;
}

EXPORT struct ibv_context *ibv_import_device(UNUSED int cmd_fd)
{
	return refuse_import(__func__);
}

EXPORT struct ibv_pd *ibv_import_pd(UNUSED struct ibv_context *context, UNUSED uint32_t pd_handle)
{
	return refuse_import(__func__);
}

EXPORT struct ibv_mr *ibv_import_mr(UNUSED struct ibv_pd *pd, UNUSED uint32_t mr_handle)
{
	return refuse_import(__func__);
}

EXPORT struct ibv_dm *ibv_import_dm(UNUSED struct ibv_context *context, UNUSED uint32_t dm_handle)
{
	return refuse_import(__func__);
}

EXPORT void ibv_unimport_pd(UNUSED struct ibv_pd *pd)
{
	refuse_import(__func__);
}

EXPORT void ibv_unimport_mr(UNUSED struct ibv_mr *mr)
{
	refuse_import(__func__);
}

EXPORT void ibv_unimport_dm(UNUSED struct ibv_dm *dm)
{
	refuse_import(__func__);
}

EXPORT int ibv_set_ece(UNUSED struct ibv_qp *qp, UNUSED struct ibv_ece *ece)
{
	return verb_unsupported(__func__, "enhanced connection establishment");
}

EXPORT int ibv_query_ece(UNUSED struct ibv_qp *qp, UNUSED struct ibv_ece *ece)
{
	return verb_unsupported(__func__, "enhanced connection establishment");
}

EXPORT struct ibv_mr *ibv_reg_dmabuf_mr(UNUSED struct ibv_pd *pd, UNUSED uint64_t offset,
					UNUSED size_t length, UNUSED uint64_t iova, UNUSED int fd,
					UNUSED int access)
{
	verb_unsupported(__func__, "dma-buf regions");
	return NULL;
}
