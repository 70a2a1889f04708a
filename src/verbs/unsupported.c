/* Verbs that the device refuses. */
#include "verbs/compat.h"
#include "verbs/verb.h"

static void *refuse_making(const char *name, const char *feature)
{
	verb_unsupported(name, feature);
	return NULL;
}

static void *refuse_import(const char *name)
{
	return refuse_making(name, "importing objects from another process");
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

EXPORT struct ibv_dmah *ibv_alloc_dmah(UNUSED struct ibv_context *context,
				       UNUSED struct ibv_dmah_init_attr *attr)
{
	return refuse_making(__func__, "DMA handles");
}

EXPORT int ibv_dealloc_dmah(UNUSED struct ibv_dmah *dmah)
{
	return verb_unsupported(__func__, "DMA handles");
}

/* Without these the header would fail the call, with no reason. What they make cannot exist. */

static struct ibv_flow *create_flow(UNUSED struct ibv_qp *qp, UNUSED struct ibv_flow_attr *attr)
{
	return refuse_making("ibv_create_flow", "flow steering");
}

static struct ibv_flow_action *create_flow_action(UNUSED struct ibv_context *context,
						  UNUSED struct ibv_flow_action_esp_attr *attr)
{
	return refuse_making("ibv_create_flow_action_esp", "flow steering");
}

static struct ibv_counters *create_counters(UNUSED struct ibv_context *context,
					    UNUSED struct ibv_counters_init_attr *attr)
{
	return refuse_making("ibv_create_counters", "flow counters");
}

static struct ibv_wq *create_wq(UNUSED struct ibv_context *context,
				UNUSED struct ibv_wq_init_attr *attr)
{
	return refuse_making("ibv_create_wq", "receive-side scaling");
}

static struct ibv_rwq_ind_table *create_table(UNUSED struct ibv_context *context,
					      UNUSED struct ibv_rwq_ind_table_init_attr *attr)
{
	return refuse_making("ibv_create_rwq_ind_table", "receive-side scaling");
}

static int limit_rate(UNUSED struct ibv_qp *qp, UNUSED struct ibv_qp_rate_limit_attr *attr)
{
	return verb_unsupported("ibv_modify_qp_rate_limit", "rate limits");
}

static int post_srq_ops(UNUSED struct ibv_srq *srq, struct ibv_ops_wr *wr, struct ibv_ops_wr **bad)
{
	*bad = wr;
	return verb_unsupported("ibv_post_srq_ops", "tag matching");
}

void unsupported_set_operations(struct verbs_context *verbs)
{
	verbs->ibv_create_flow = create_flow;
	verbs->create_flow_action_esp = create_flow_action;
	verbs->create_counters = create_counters;
	verbs->create_wq = create_wq;
	verbs->create_rwq_ind_table = create_table;
	verbs->modify_qp_rate_limit = limit_rate;
	verbs->post_srq_ops = post_srq_ops;
}
