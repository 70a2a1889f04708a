#include "rdmacm/ports.h"

#include "rdmacm/session.h"

/* It holds at most a quarter as many spare ports as it has used, so most programs hold none. */
#define USED_PER_SPARE 4

static bool are_alike(const struct cm_binding *a, const struct cm_binding *b)
{
	return a->space == b->space && a->family == b->family && a->family_only == b->family_only &&
	       a->reuse_address == b->reuse_address && a->is_datagram == b->is_datagram;
}

static int refill(struct spare_ports *spares, const struct cm_binding *wanted)
{
	struct cm_bind request = { *wanted,
				   min_u64(1 + spares->taken / USED_PER_SPARE, CM_MAX_BINDINGS) };
	struct control_call call = { .type = CM_BIND,
				     .request = &request,
				     .request_length = sizeof(request),
				     .reply = spares->granted,
				     .reply_room = sizeof(spares->granted) };
	int error = control_call(&session.control, &call);

	spares->wanted = *wanted;
	spares->count = call.reply_length / sizeof(*wanted);
	return error;
}

int ports_take(const struct cm_binding *wanted, struct cm_binding *granted)
{
	struct spare_ports *spares = &session.spare_ports;

	if (wanted->port || !gid_is_zero(&wanted->address) ||
	    (spares->count && !are_alike(wanted, &spares->wanted)))
		return control_ask(&session.control, CM_BIND, &(struct cm_bind){ *wanted, 1 },
				   sizeof(struct cm_bind), granted, sizeof(*granted));

	int error = spares->count ? 0 : refill(spares, wanted);

	if (error)
		return error;
	*granted = spares->granted[--spares->count];
	spares->taken++;
	return 0;
}

void ports_restate(void)
{
	for (unsigned i = 0; i < session.spare_ports.count; i++)
		control_send(&session.control, CM_RESTATE,
			     &(struct cm_statement){ .binding = session.spare_ports.granted[i] },
			     sizeof(struct cm_statement));
}
