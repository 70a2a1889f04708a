#include "device/tally.h"

#include <stdlib.h>

#include "device/request.h"
#include "util/names.h"

int tally_check_device(const struct device *device)
{
	if (model_is_efa(&device->model))
		return refuse(EOPNOTSUPP, "%s has no completion counters", device->model.name);
	return 0;
}

struct tally *tally_create(struct context *context, bool counts_bytes)
{
	if (tally_check_device(context->device))
		return NULL;

	struct tally *tally = object_create(context, OBJECT_TALLY, sizeof(*tally));

	if (!tally)
		return NULL;
	tally->counts_bytes = counts_bytes;
	tally->ibv.context = &context->verbs.context;
	tally->ibv.handle = tally->object.handle;
	return tally;
}

static int check_attachment(const struct tally *tally, const struct qp *qp, uint32_t kinds)
{
	if (kinds & ~TALLY_KINDS || qp->xrcd)
		return refuse(EOPNOTSUPP,
			      "neither remote operations nor an XRC receive QP can be counted");
	if (!kinds)
		return refuse(EINVAL, "op_mask is 0: name the operations to count");
	if (qp->state > IBV_QPS_INIT)
		return refuse(EINVAL, "QP %#x is in %s: attach counters in RESET or INIT",
			      qp->number, qp_state_name(qp->state));
	for (unsigned kind = 0; kind < TALLY_KIND_COUNT && qp->tallies; kind++)
		if (kinds >> kind & 1 && qp->tallies[kind])
			return refuse(EBUSY, "QP %#x already has a counter for op_mask %#x",
				      qp->number, 1u << kind);
	return object_check_context(&tally->object, qp->object.context, "comp_cntr");
}

int tally_attach(struct tally *tally, struct qp *qp, uint32_t kinds)
{
	int error = check_attachment(tally, qp, kinds);

	if (error)
		return error;
	if (!qp->tallies)
		qp->tallies = calloc(TALLY_KIND_COUNT, sizeof(struct tally *));
	if (!qp->tallies)
		return refuse(ENOMEM, "out of memory for the attachment");
	for (unsigned kind = 0; kind < TALLY_KIND_COUNT; kind++) {
		if (kinds >> kind & 1) {
			qp->tallies[kind] = tally;
			tally->object.users++;
		}
	}
	return 0;
}

void tally_detach_all(struct qp *qp)
{
	for (unsigned kind = 0; kind < TALLY_KIND_COUNT && qp->tallies; kind++)
		if (qp->tallies[kind])
			qp->tallies[kind]->object.users--;
	free(qp->tallies);
}

static void add(struct tally *tally, uint32_t bytes, bool has_failed)
{
	if (tally && has_failed)
		tally->values[TALLY_ERRORS]++;
	else if (tally)
		tally->values[TALLY_SUCCESSES] += tally->counts_bytes ? bytes : 1;
}

void tally_request(const struct qp *qp, unsigned opcode, uint32_t bytes, bool has_failed)
{
	unsigned completion = opcodes[opcode].completes_as;

	if (completion == IBV_WC_SEND)
		add(qp->tallies[TALLY_SEND], bytes, has_failed);
	else if (completion == IBV_WC_RDMA_READ)
		add(qp->tallies[TALLY_READ], bytes, has_failed);
	else if (completion == IBV_WC_RDMA_WRITE)
		add(qp->tallies[TALLY_WRITE], bytes, has_failed);
}

void tally_receive(const struct qp *qp, uint32_t bytes, bool has_failed)
{
	add(qp->tallies[TALLY_RECEIVE], bytes, has_failed);
}
