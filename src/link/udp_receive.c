/* Takes datagrams from the socket, splits those that the kernel merged, and checks each packet. */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <stdlib.h>

#include "link/udp_timing.h"
#include "util/explain.h"
#include "wire/opcode.h"

#define INBOX_SLOTS 8
#define SLOT_BYTES 65536

struct udp_inbox {
	uint32_t count, next; /* slots filled, and slots begun */

	/* What is left of the slot last begun. */
	const uint8_t *at, *end;
	uint32_t segment;
	uint16_t ip_id; /* the likeliest */
	struct route origin;
	struct icrc_flow flow;

	struct mmsghdr messages[INBOX_SLOTS];
	struct slot {
		struct iovec data;
		union socket_address source;
		_Alignas(struct cmsghdr) char control[4 * CMSG_SPACE(sizeof(struct in6_pktinfo))];
	} slots[INBOX_SLOTS];
	_Alignas(CACHE_LINE) uint8_t bytes[INBOX_SLOTS][SLOT_BYTES];
};

static void offer_slot(struct udp_inbox *inbox, uint32_t index)
{
	struct slot *slot = &inbox->slots[index];

	slot->data = (struct iovec){ inbox->bytes[index], SLOT_BYTES };
	inbox->messages[index].msg_hdr = (struct msghdr){
		.msg_name = &slot->source,
		.msg_namelen = sizeof(slot->source),
		.msg_iov = &slot->data,
		.msg_iovlen = 1,
		.msg_control = slot->control,
		.msg_controllen = sizeof(slot->control),
	};
}

struct udp_inbox *udp_inbox_create(void)
{
	struct udp_inbox *inbox = aligned_alloc(CACHE_LINE, sizeof(*inbox));

	if (!inbox)
		return NULL;
	memset(inbox, 0, offsetof(struct udp_inbox, bytes));
	for (uint32_t i = 0; i < INBOX_SLOTS; i++)
		offer_slot(inbox, i);
	return inbox;
}

#define CONTROL(level, type) ((level) << 16 | (type))

static void read_control(struct udp_inbox *inbox, const struct cmsghdr *header)
{
	const void *value = CMSG_DATA(header);
	struct route *origin = &inbox->origin;

	switch (CONTROL(header->cmsg_level, header->cmsg_type)) {
	case CONTROL(IPPROTO_UDP, UDP_GRO):
		inbox->segment = *(const int *)value;
		break;
	case CONTROL(IPPROTO_IPV6, IPV6_PKTINFO):
		memcpy(&origin->dgid, value, sizeof(origin->dgid));
		break;
	case CONTROL(IPPROTO_IP, IP_PKTINFO):
		origin->dgid = origin->sgid; /* for the prefix that maps IPv4 */
		memcpy(&origin->dgid.raw[12], &((const struct in_pktinfo *)value)->ipi_addr, 4);
		break;
	case CONTROL(IPPROTO_IP, IP_TOS):
		origin->traffic_class = *(const uint8_t *)value;
		break;
	case CONTROL(IPPROTO_IPV6, IPV6_TCLASS):
		origin->traffic_class = *(const int *)value;
		break;
	case CONTROL(IPPROTO_IP, IP_TTL):
	case CONTROL(IPPROTO_IPV6, IPV6_HOPLIMIT):
		origin->hop_limit = *(const int *)value;
		break;
	default:
		break;
	}
}

static void begin_slot(struct udp_inbox *inbox)
{
	uint32_t index = inbox->next++;
	struct msghdr *message = &inbox->messages[index].msg_hdr;
	const union socket_address *source = &inbox->slots[index].source;

	inbox->at = inbox->bytes[index];
	inbox->segment = inbox->messages[index].msg_len;
	inbox->end = inbox->at + inbox->segment;
	inbox->ip_id = 0;
	inbox->origin = (struct route){ .is_global = 1 };
	gid_from_address(&inbox->origin.sgid, &source->any);
	for (struct cmsghdr *header = CMSG_FIRSTHDR(message); header;
	     header = CMSG_NXTHDR(message, header))
		read_control(inbox, header);
	icrc_select(&inbox->flow, &inbox->origin, ntohs(source->ipv4.sin_port));
	offer_slot(inbox, index);
}

/* Counts a dropped packet, and speaks of it ever more rarely. */
static COLD void drop(struct udp_link *link, uint64_t *counter, const char *what)
{
	if (__builtin_popcountll(++*counter) == 1)
		explain("dropped %s from %s (%llu so far)", what,
			gid_format(&link->inbox->origin.sgid).text, (unsigned long long)*counter);
}

/* Returns false if the sink asks for a pause. */
static bool deliver_next(struct udp_link *link)
{
	struct udp_inbox *inbox = link->inbox;
	const uint8_t *bytes = inbox->at;
	size_t length = min_u64(inbox->segment, inbox->end - bytes);
	struct packet packet;
	const struct burst *burst = &packet.burst;
	bool is_sound = packet_decode(&packet, bytes, length);

	inbox->at += length;

	uint16_t ip_id = inbox->ip_id++;

	if (unlikely(!is_sound)) {
		if (length && bytes[0] == OPCODE_CNP)
			link->counters.congestion_notices++;
		else
			drop(link, &link->counters.malformed, "a malformed packet");
		return true;
	}
	if (unlikely(!icrc_check(&inbox->flow, ip_id, bytes, length))) {
		drop(link, &link->counters.bad_icrc, "a packet with a wrong ICRC");
		return true;
	}
	link->counters.packets_received++;
	if (burst_is_response(burst))
		timing_on_response(link, burst);
	link->short_writes += burst->operation == BURST_WRITE &&
			      (burst->flags & (BURST_FIRST | BURST_LAST | BURST_IMMEDIATE)) ==
				      (BURST_FIRST | BURST_LAST);
	if (unlikely(!service_is_reliable(burst->service)) &&
	    udp_aside_keep(link, &packet, &inbox->origin))
		return true;
	return udp_deliver(link, burst, packet.payload, &inbox->origin);
}

static bool refill(struct udp_link *link)
{
	int saved = errno;
	int count = recvmmsg(link->socket, link->inbox->messages, INBOX_SLOTS, 0, NULL);

	errno = saved;
	link->inbox->next = 0;
	link->inbox->count = count > 0 ? count : 0;
	return count > 0;
}

static bool inbox_has_more(const struct udp_inbox *inbox)
{
	return inbox->at < inbox->end || inbox->next < inbox->count;
}

static bool drain_inbox(struct udp_link *link)
{
	struct udp_inbox *inbox = link->inbox;
	bool goes_on;

	if (!inbox_has_more(inbox) && !refill(link))
		return false;
	if (inbox->at == inbox->end)
		begin_slot(inbox);
	do
		goes_on = deliver_next(link);
	while (goes_on && inbox->at < inbox->end);
	link->is_mid_batch = inbox->at < inbox->end;
	return true;
}

bool udp_link_drain(struct udp_link *link)
{
	bool is_paused = false;
	bool found = unlikely(!list_is_empty(&link->aside)) && udp_aside_deliver(link, &is_paused);

	/* Reliable packets must not wait for the whole side queue either. */
	found |= drain_inbox(link);
	link->has_backlog = is_paused || inbox_has_more(link->inbox);
	return found;
}
