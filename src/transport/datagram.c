/* The UD responder. Whatever it cannot take, it drops in silence. */
#include "transport/internal.h"
#include "wire/grh.h"

enum {
	WHOLE = BURST_FIRST | BURST_LAST,
	DETH_BYTES = 8
};

static bool is_deliverable(struct endpoint *endpoint, const struct burst *burst)
{
	struct port *port = &device_of(endpoint)->port;

	if (unlikely(burst->qkey != endpoint->qp.attr.qkey)) {
		port->attr.qkey_viol_cntr++;
		return false;
	}
	return burst->operation == BURST_SEND &&
	       (burst->flags & (WHOLE | BURST_INVALIDATE)) == WHOLE &&
	       burst->length <= port->max_datagram && receive_queue_count(endpoint->qp.receives);
}

/* From BTH to ICRC. */
static size_t datagram_bytes(const struct burst *burst)
{
	size_t immediate = burst->flags & BURST_IMMEDIATE ? sizeof(burst->immediate) : 0;

	return BTH_BYTES + DETH_BYTES + immediate + round_up(burst->length, 4) + ICRC_BYTES;
}

static bool place(struct endpoint *endpoint, const struct burst *burst, const void *payload,
		  const struct route *origin)
{
	struct device *device = device_of(endpoint);
	const struct receive *receive = endpoint->responder.receive;
	struct buffer buffer = { receive->sges, receive->sge_count, endpoint->qp.receives->domain };
	uint8_t grh[GRH_BYTES];

	if (!buffer_check(device, buffer, GRH_BYTES + burst->length, IBV_ACCESS_LOCAL_WRITE))
		return false;
	if (origin->is_global) {
		grh_encode(grh, origin, port_uses_ip(&device->port), datagram_bytes(burst));
		if (!buffer_write(device, buffer, 0, grh, GRH_BYTES, false))
			return false;
	}
	return buffer_write(device, buffer, GRH_BYTES, payload, burst->length, true);
}

void datagram_receive(struct endpoint *endpoint, const struct burst *burst, const void *payload,
		      const struct route *origin)
{
	struct device *device = device_of(endpoint);
	struct inbox inbox;

	if (unlikely(!is_deliverable(endpoint, burst) || !inbox_find(endpoint, 0, &inbox))) {
		counters_of(endpoint)->dropped++;
		return;
	}

	const struct receive *receive = endpoint->responder.receive =
		receive_queue_take(inbox.queue);

	if (unlikely(GRH_BYTES + burst->length > receive->length)) {
		/* Any stranger can send a long datagram, so this fails the receive and not the QP.
		 */
		device_record_reason(
			device, "of %u bytes and its 40-byte GRH do not fit the receive's %u bytes",
			burst->length, receive->length);
		fail_receive(endpoint, &inbox, IBV_WC_LOC_LEN_ERR);
	} else if (unlikely(!place(endpoint, burst, payload, origin))) {
		device_record_reason(device, "met a receive that %s", device->reason);
		fail_receive(endpoint, &inbox, IBV_WC_LOC_PROT_ERR);
		endpoint_fail(endpoint);
	} else {
		counters_of(endpoint)->received_messages++;
		counters_of(endpoint)->received_bytes += burst->length;
		complete_receive(endpoint, &inbox, burst, GRH_BYTES + burst->length, origin);
	}
}
