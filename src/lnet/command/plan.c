#include "lnet/command/plan.h"

#include <endian.h>

struct plan plan_convert(struct plan plan)
{
	return (struct plan){ htole32(plan.operation), htole32(plan.check),
			      htole32(plan.size),      htole32(plan.concurrency),
			      htole32(plan.fragments), htole32(plan.offset),
			      htole32(plan.corrupt) };
}

bool plan_is_valid(const struct plan *plan)
{
	return plan->operation <= OPERATION_GET && plan->check <= CHECK_FULL &&
	       plan->size <= LNET_MAX_TRANSFER && plan->concurrency &&
	       plan->concurrency <= MAX_CONCURRENCY &&
	       (uint64_t)plan->size * plan->concurrency <= MAX_PLAN_BYTES && plan->fragments &&
	       plan->fragments <= LNET_MAX_FRAGMENTS && plan->offset <= MAX_OFFSET &&
	       (plan->corrupt == NO_CORRUPTION || plan->corrupt < plan->size);
}

int notes_listen(struct lnet_node *node)
{
	static const struct lnet_match match = { .portal = PORTAL_NOTES,
						 .options = LNET_MATCH_PUT,
						 .ignore_bits = UINT64_MAX };
	struct lnet_buffer *buffer = lnet_buffer_create(node, NULL, 0);

	return buffer ? lnet_buffer_attach(buffer, &match) : errno;
}

int note_send(struct lnet_node *node, struct lnet_id target, enum note note, uint64_t value)
{
	return lnet_put(node, &(struct lnet_request){ .target = target,
						      .portal = PORTAL_NOTES,
						      .match_bits = note,
						      .header_data = value });
}
