/* The UD responder. Whatever it cannot take, it drops, and the sender is not told. */
#include "transport/internal.h"
#include "wire/grh.h"

enum {
	WHOLE = BURST_FIRST | BURST_LAST,
	DETH_BYTES = 8
};

static bool is_deliverable(struct endpoint *endpoint, const struct burst *burst)
{
	struct device *device = device_of(endpoint);

	if (unlikely(burst->qkey != endpoint->qp.attr.qkey)) {
		device->port.attr.qkey_viol_cntr++;
		return device_fault(device, "has remote_qkey %#x, but the QP's qkey is %#x",
				    burst->qkey, endpoint->qp.attr.qkey);
	}
	if (unlikely(burst->operation != BURST_SEND ||
		     (burst->flags & (WHOLE | BURST_INVALIDATE)) != WHOLE))
		return device_fault(device, "is not a SEND of one packet");
	if (unlikely(burst->length > device->port.max_datagram))
		return device_fault(device, "has %u bytes, but the port's largest datagram is %u",
				    burst->length, device->port.max_datagram);
	return likely(receive_queue_count(endpoint->qp.receives)) ||
	       device_fault(device, "found no receive posted");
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
		if (!buffer_write(device, buffer, 0, grh, GRH_BYTES, 0))
			return false;
	}
	return buffer_write(device, buffer, GRH_BYTES, payload, burst->length, 0);
}

FLAT_APART void datagram_receive(struct endpoint *endpoint, const struct burst *burst,
				 const void *payload, const struct route *origin)
{
	struct device *device = device_of(endpoint);
	struct inbox inbox;

	if (unlikely(!is_deliverable(endpoint, burst) || !inbox_find(endpoint, 0, &inbox))) {
		/* A member of a group that only sends hears itself, and has no receives. */
		if (gid_is_multicast(&origin->dgid))
			counters_of(endpoint)->dropped++;
		else
			responder_drop(endpoint);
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
