/* What each change of a QP's state requires and allows, and the values that it may bring. */
#include <stdio.h>

#include "device/qp.h"
#include "util/names.h"

enum {
	UD = QP_TYPE_BIT(IBV_QPT_UD),
	SRD = 1, /* no type has this bit; an SRD QP also matches the rows for UD */
	UC = QP_TYPE_BIT(IBV_QPT_UC),
	RC = QP_TYPE_BIT(IBV_QPT_RC),
	XRC_SEND = QP_TYPE_BIT(IBV_QPT_XRC_SEND),
	XRC_RECV = QP_TYPE_BIT(IBV_QPT_XRC_RECV),
	REQUESTS = RC | XRC_SEND, /* reliably */
	RESPONDS = RC | XRC_RECV,
	CONNECTED = UC | REQUESTS | RESPONDS,
	ANY = UD | CONNECTED,

	PEER = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN,
	RETRIES = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
	LIVE = IBV_QP_ACCESS_FLAGS | IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE,
};

#define FROM(state) (1u << IBV_QPS_##state)
#define RUNNING (FROM(RTR) | FROM(RTS) | FROM(SQD))

/* A change is valid if any row matches it, and takes the attributes of all that do. */
static const struct transition {
	unsigned from;
	enum ibv_qp_state to;
	unsigned types;
	int required, allowed;
} transitions[] = {
	{ ~0u, IBV_QPS_RESET, ANY, 0, 0 },
	{ ~FROM(RESET), IBV_QPS_ERR, ANY, 0, 0 },

	{ FROM(RESET), IBV_QPS_INIT, ANY, .required = IBV_QP_PKEY_INDEX | IBV_QP_PORT },
	{ FROM(RESET), IBV_QPS_INIT, UD, .required = IBV_QP_QKEY },
	{ FROM(RESET), IBV_QPS_INIT, CONNECTED, .required = IBV_QP_ACCESS_FLAGS },
	{ FROM(INIT), IBV_QPS_INIT, ANY, .allowed = IBV_QP_PKEY_INDEX | IBV_QP_PORT },
	{ FROM(INIT), IBV_QPS_INIT, UD, .allowed = IBV_QP_QKEY },
	{ FROM(INIT), IBV_QPS_INIT, CONNECTED, .allowed = IBV_QP_ACCESS_FLAGS },

	{ FROM(INIT), IBV_QPS_RTR, UD, .allowed = IBV_QP_PKEY_INDEX | IBV_QP_QKEY },
	{ FROM(INIT), IBV_QPS_RTR, CONNECTED, PEER,
	  IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS | IBV_QP_ALT_PATH },
	{ FROM(INIT), IBV_QPS_RTR, RESPONDS,
	  .required = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER },

	{ FROM(RTR), IBV_QPS_RTS, ANY, .required = IBV_QP_SQ_PSN },
	{ FROM(RTR), IBV_QPS_RTS, REQUESTS, .required = RETRIES },
	{ FROM(RTR), IBV_QPS_RTS, SRD, .allowed = IBV_QP_RNR_RETRY },
	{ FROM(RTR), IBV_QPS_RTS, XRC_RECV, .required = IBV_QP_TIMEOUT },
	{ RUNNING | FROM(SQE), IBV_QPS_RTS, UD, .allowed = IBV_QP_CUR_STATE | IBV_QP_QKEY },
	{ RUNNING, IBV_QPS_RTS, CONNECTED, .allowed = IBV_QP_CUR_STATE | LIVE },
	{ RUNNING, IBV_QPS_RTS, RESPONDS, .allowed = IBV_QP_MIN_RNR_TIMER },
	{ FROM(SQE), IBV_QPS_RTS, UC, .allowed = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS },

	{ FROM(RTS), IBV_QPS_SQD, ANY, .allowed = IBV_QP_EN_SQD_ASYNC_NOTIFY },
	{ FROM(SQD), IBV_QPS_SQD, UD, .allowed = IBV_QP_PKEY_INDEX | IBV_QP_QKEY },
	{ FROM(SQD), IBV_QPS_SQD, CONNECTED, .allowed = IBV_QP_PKEY_INDEX | IBV_QP_AV | LIVE },
	{ FROM(SQD), IBV_QPS_SQD, REQUESTS, .allowed = IBV_QP_PORT | RETRIES },
	{ FROM(SQD), IBV_QPS_SQD, RESPONDS,
	  .allowed =
		  IBV_QP_PORT | IBV_QP_TIMEOUT | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER },
};

#define ATTRIBUTE(mask, member)                                                                    \
	{                                                                                          \
		mask, #mask, offsetof(struct ibv_qp_attr, member),                                 \
			sizeof((struct ibv_qp_attr){ 0 }.member)                                   \
	}

static const struct attribute {
	int mask;
	const char *name;
	size_t offset, size;
} attributes[] = {
	ATTRIBUTE(IBV_QP_CUR_STATE, cur_qp_state),
	ATTRIBUTE(IBV_QP_EN_SQD_ASYNC_NOTIFY, en_sqd_async_notify),
	ATTRIBUTE(IBV_QP_ACCESS_FLAGS, qp_access_flags),
	ATTRIBUTE(IBV_QP_PKEY_INDEX, pkey_index),
	ATTRIBUTE(IBV_QP_PORT, port_num),
	ATTRIBUTE(IBV_QP_QKEY, qkey),
	ATTRIBUTE(IBV_QP_AV, ah_attr),
	ATTRIBUTE(IBV_QP_PATH_MTU, path_mtu),
	ATTRIBUTE(IBV_QP_TIMEOUT, timeout),
	ATTRIBUTE(IBV_QP_RETRY_CNT, retry_cnt),
	ATTRIBUTE(IBV_QP_RNR_RETRY, rnr_retry),
	ATTRIBUTE(IBV_QP_RQ_PSN, rq_psn),
	ATTRIBUTE(IBV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic),
	ATTRIBUTE(IBV_QP_ALT_PATH, alt_ah_attr),
	ATTRIBUTE(IBV_QP_MIN_RNR_TIMER, min_rnr_timer),
	ATTRIBUTE(IBV_QP_SQ_PSN, sq_psn),
	ATTRIBUTE(IBV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic),
	ATTRIBUTE(IBV_QP_PATH_MIG_STATE, path_mig_state),
	ATTRIBUTE(IBV_QP_CAP, cap),
	ATTRIBUTE(IBV_QP_DEST_QPN, dest_qp_num),
	ATTRIBUTE(IBV_QP_RATE_LIMIT, rate_limit),
};

struct mask_text {
	char text[512];
};

static struct mask_text mask_names(int mask)
{
	struct mask_text names;
	int used = 0;

	for (size_t i = 0; i < ARRAY_SIZE(attributes); i++) {
		if (mask & attributes[i].mask)
			used += sprintf(names.text + used, "%s%s", used ? " | " : "",
					attributes[i].name);
		mask &= ~attributes[i].mask;
	}
	if (mask)
		sprintf(names.text + used, "%s%#x", used ? " | " : "", mask);
	return names;
}

static int check_transition(const struct qp *qp, enum ibv_qp_state to, int mask)
{
	unsigned type = qp->type == IBV_QPT_DRIVER ? UD | SRD : QP_TYPE_BIT(qp->type);
	const char *from_name = qp_state_name(qp->state), *to_name = qp_state_name(to);
	int required = 0, allowed = IBV_QP_STATE;
	bool valid = false;

	for (const struct transition *row = transitions;
	     row < transitions + ARRAY_SIZE(transitions); row++) {
		if (row->from & 1u << qp->state && row->to == to && row->types & type) {
			valid = true;
			required |= row->required;
			allowed |= row->required | row->allowed;
		}
	}
	if (!valid)
		return refuse(EINVAL,
			      "QP %#x cannot go from %s to %s: the order is RESET, INIT, RTR, RTS",
			      qp->number, from_name, to_name);
	if (required & ~mask)
		return refuse(EINVAL, "QP %#x: %s to %s also needs %s", qp->number, from_name,
			      to_name, mask_names(required & ~mask).text);
	if (mask & ~allowed)
		return refuse(EINVAL, "QP %#x: %s to %s of a %s QP does not take %s", qp->number,
			      from_name, to_name, qp_type_name(qp->type),
			      mask_names(mask & ~allowed).text);
	return 0;
}

static int check_values(const struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	const struct ibv_device_attr *device = &qp->object.device->model.attr.orig_attr;
	const struct ibv_port_attr *port = &qp->object.device->port.attr;
	const struct {
		int mask;
		const char *name;
		uint32_t value, least, most;
		const char *limit;
	} ranges[] = {
		{ IBV_QP_PORT, "port_num", attr->port_num, PORT_NUMBER, PORT_NUMBER,
		  "the only port" },
		{ IBV_QP_PKEY_INDEX, "pkey_index", attr->pkey_index, 0, port->pkey_tbl_len - 1u,
		  "the port's P_Key table" },
		{ IBV_QP_PATH_MTU, "path_mtu", attr->path_mtu, IBV_MTU_256, port->max_mtu,
		  "IBV_MTU_256 to the port's max_mtu" },
		{ IBV_QP_DEST_QPN, "dest_qp_num", attr->dest_qp_num, 0, 0xffffff, "24 bits" },
		{ IBV_QP_TIMEOUT, "timeout", attr->timeout, 0, 31, "5 bits" },
		{ IBV_QP_MIN_RNR_TIMER, "min_rnr_timer", attr->min_rnr_timer, 0, 31, "5 bits" },
		{ IBV_QP_MAX_QP_RD_ATOMIC, "max_rd_atomic", attr->max_rd_atomic, 0,
		  device->max_qp_init_rd_atom, "the device's max_qp_init_rd_atom" },
		{ IBV_QP_MAX_DEST_RD_ATOMIC, "max_dest_rd_atomic", attr->max_dest_rd_atomic, 0,
		  device->max_qp_rd_atom, "the device's max_qp_rd_atom" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(ranges); i++)
		if (mask & ranges[i].mask &&
		    (ranges[i].value < ranges[i].least || ranges[i].value > ranges[i].most))
			return refuse(EINVAL, "QP %#x: %s is %u, but must be from %u to %u (%s)",
				      qp->number, ranges[i].name, ranges[i].value, ranges[i].least,
				      ranges[i].most, ranges[i].limit);
	if (mask & IBV_QP_CUR_STATE && attr->cur_qp_state != qp->state)
		return refuse(EINVAL, "QP %#x: cur_qp_state is %s, but the QP is in %s", qp->number,
			      qp_state_name(attr->cur_qp_state), qp_state_name(qp->state));
	if (mask & IBV_QP_ALT_PATH ||
	    (mask & IBV_QP_PATH_MIG_STATE && attr->path_mig_state != IBV_MIG_MIGRATED))
		return refuse(EOPNOTSUPP, "QP %#x: the device has no alternate paths", qp->number);
	return 0;
}

/* Works out what follows from the attributes, and publishes what a peer may check. */
static void derive(struct qp *qp)
{
	struct device *device = qp->object.device;
	struct ibv_qp_attr *attr = &qp->attr;
	struct qp_record *record = qp->record;

	/* Cards keep only the bits that the wire has room for. */
	attr->rq_psn &= 0xffffff;
	attr->sq_psn &= 0xffffff;
	attr->retry_cnt = min_u64(attr->retry_cnt, 7);
	attr->rnr_retry = min_u64(attr->rnr_retry, 7);
	if (qp_is_datagram(qp))
		attr->path_mtu = device->port.attr.active_mtu;
	record->pkey = qp->pkey = device->model.pkeys[attr->pkey_index];
	record->mtu_shift = qp->mtu_shift = mtu_to_shift(attr->path_mtu);
	record->access = attr->qp_access_flags & ACCESS_REMOTE;
	record->dest_qp = attr->dest_qp_num;
	record->route = qp->route;
	device->revoked = true;
}

/* An XRC QP is one half of an RC QP, and the kernel ignores the attributes of the other half. */
static int ignored_attributes(const struct qp *qp)
{
	if (qp->type == IBV_QPT_XRC_SEND)
		return IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	if (qp->type == IBV_QPT_XRC_RECV)
		return IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
	return 0;
}

int qp_modify(struct qp *qp, const struct ibv_qp_attr *attr, int mask, enum ibv_qp_state *state)
{
	struct route route = qp->route;

	mask &= ~ignored_attributes(qp);
	*state = mask & IBV_QP_STATE ? attr->qp_state : qp->state;

	int error = check_transition(qp, *state, mask);

	if (!error)
		error = check_values(qp, attr, mask);
	if (!error && mask & IBV_QP_AV)
		error = route_from_attr(qp->object.device, &attr->ah_attr, &route);
	if (error)
		return error;
	if (*state == IBV_QPS_SQD && qp->state == IBV_QPS_RTS)
		qp->attr.en_sqd_async_notify = 0;
	/* Unless it is told otherwise, SRD waits for a receive for ever. */
	if (qp->type == IBV_QPT_DRIVER && qp->state == IBV_QPS_RESET)
		qp->attr.rnr_retry = 7;
	for (const struct attribute *field = attributes;
	     field < attributes + ARRAY_SIZE(attributes); field++)
		if (mask & field->mask)
			memcpy((char *)&qp->attr + field->offset,
			       (const char *)attr + field->offset, field->size);
	qp->route = route;
	derive(qp);
	return 0;
}
