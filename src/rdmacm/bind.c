/* Giving an id its own address, and finding its peer's. */
#include <fcntl.h>
#include <net/if.h>
#include <unistd.h>

#include "rdmacm/address.h"
#include "rdmacm/channel.h"
#include "rdmacm/neighbour.h"
#include "util/local.h"
#include "util/settings.h"

static int check_family(const struct sockaddr *address, const char *name)
{
	if (!address_length(address))
		return refuse(EINVAL, "%s has family %d, but must be AF_INET, AF_INET6 or AF_IB",
			      name, address ? address->sa_family : AF_UNSPEC);
	return 0;
}

/* Whether a new IPv6 socket would be deaf to IPv4. */
static bool ipv6_is_exclusive(void)
{
	int file = open("/proc/sys/net/ipv6/bindv6only", O_RDONLY | O_CLOEXEC);
	char setting;
	bool is_set = file >= 0 && read(file, &setting, 1) == 1 && setting == '1';

	close_descriptor(&file);
	return is_set;
}

/* An AF_IB address names its port space itself. */
static uint16_t space_of(const struct id *id, const struct sockaddr *address)
{
	const struct sockaddr_ib *ib = (const void *)address;
	uint16_t space =
		address->sa_family == AF_IB ? be64toh(ib->sib_sid & ib->sib_sid_mask) >> 16 : 0;

	return space ? space : id->rdma.ps;
}

static void set_source(struct id *id, int family, const union ibv_gid *host)
{
	struct rdma_addr *addresses = &id->rdma.route.addr;
	struct ibv_gid_entry entry = { 0 };

	if (!gid_is_zero(host)) {
		address_find_gid(host, &entry);
		addresses->addr.ibaddr.sgid = entry.gid;
		id_attach_device(id);
	}
	address_make(&addresses->src_storage, family, host, id->binding.space, id->binding.port,
		     entry.ndev_ifindex);
}

/* Takes a port for an address that is known to be the wildcard or local. */
static int take_port(struct id *id, const struct sockaddr *address)
{
	int family = address->sa_family;
	bool is_exclusive = family == AF_INET ||
			    (family == AF_INET6 && id->family_only < 0 && ipv6_is_exclusive());
	struct cm_binding granted, wanted = {
		.address = address_host(address),
		.space = space_of(id, address),
		.port = address_port(address),
		.family = (uint16_t)family,
		.lid = session.lid,
		.reuse_address = id->binding.reuse_address,
		.family_only = id->family_only < 0 ? is_exclusive : id->family_only,
		.is_datagram = id_is_datagram(id),
		.hears_network = settings()->network[0] != '\0',
	};
	int error = ports_take(&wanted, &granted);

	if (error)
		return error;
	id->binding = granted;
	id_register(id, granted.endpoint);
	id->stage = ID_BOUND;
	set_source(id, family, &granted.address);
	return 0;
}

static int bind_address(struct id *id, const struct sockaddr *address)
{
	int error = check_family(address, "the address");

	if (!error)
		error = id_require(id, STAGE(ID_IDLE), "an id is bound only once");
	if (error)
		return error;

	union ibv_gid host = address_host(address);

	if (!gid_is_zero(&host) && !address_is_local(address))
		return refuse(address->sa_family == AF_IB ? ENODEV : EADDRNOTAVAIL,
			      "%s is not an address of this host", gid_format(&host).text);
	return take_port(id, address);
}

EXPORT int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *addr)
{
	return SESSION_CALL(bind_address(to_id(id), addr));
}

static int start_listening(struct id *id)
{
	static const struct sockaddr_in any = { .sin_family = AF_INET };
	int error = id_require(id, STAGE(ID_IDLE) | STAGE(ID_BOUND), "listen on a new or bound id");

	if (!error && id->stage == ID_IDLE)
		error = take_port(id, (const struct sockaddr *)&any);
	if (error)
		return error;

	struct cm_listen listen = { id->binding.endpoint, id->family_only < 0
								  ? id->binding.family_only
								  : id->family_only };

	error = control_ask(&session.control, CM_LISTEN, &listen, sizeof(listen), NULL, 0);
	if (error)
		return error;
	id->binding.is_listening = true;
	id->binding.reuse_address = false;
	id->binding.family_only = (uint8_t)listen.family_only;
	id->stage = ID_LISTENING;
	return 0;
}

/* The service queues requests beyond any backlog. */
EXPORT int rdma_listen(struct rdma_cm_id *id, UNUSED int backlog)
{
	return SESSION_CALL(start_listening(to_id(id)));
}

/* The two ends of a connection, as far as address resolution knows them. */
struct ends {
	union ibv_gid source, destination;
	bool is_local;
	int status; /* for the event: 0, or why the destination is out of reach */
};

/* A wildcard destination means this host. */
static union ibv_gid destination_host(const struct sockaddr *destination,
				      const union ibv_gid *source)
{
	static const union ibv_gid ipv4_loopback = { .raw = { [10] = 0xff, 0xff, 127, 0, 0, 1 } };
	static const union ibv_gid ipv6_loopback = { .raw[15] = 1 };
	union ibv_gid host = address_host(destination);

	if (!gid_is_zero(&host))
		return host;
	if (!gid_is_zero(source))
		return *source;
	return destination->sa_family == AF_INET ? ipv4_loopback : ipv6_loopback;
}

static int check_reach(const struct ends *ends)
{
	struct ibv_gid_entry entry;
	char interface[IF_NAMESIZE];

	if (!session.is_ethernet || !settings()->network[0]) {
		explain("%s is another host; to reach it, run the roce device with --network IFACE",
			gid_format(&ends->destination).text);
		return -ETIMEDOUT;
	}
	if (address_find_gid(&ends->source, &entry) &&
	    if_indextoname(entry.ndev_ifindex, interface) &&
	    strcmp(interface, settings()->network) == 0)
		return 0;
	explain("%s is reached from %s, which is not an address of %s; change --network or the "
		"source",
		gid_format(&ends->destination).text, gid_format(&ends->source).text,
		settings()->network);
	return -ENODEV;
}

/* `ends->source` is what the id is bound to. Returns 0 or a refusal. */
static int find_ends(struct ends *ends, const struct sockaddr *destination)
{
	union ibv_gid given = address_host(destination), routed;
	struct ibv_gid_entry entry;

	ends->destination = destination_host(destination, &ends->source);
	ends->is_local = gid_is_zero(&given) || address_is_local(destination);
	routed = ends->destination;

	if (!ends->is_local && (destination->sa_family == AF_IB || gid_is_multicast(&given))) {
		/* Every port of the ib device's subnet, and every member of a group, is on this
		 * host. */
		ends->is_local = !session.is_ethernet || gid_is_multicast(&given);
		address_find_gid(&given, &entry);
		routed = entry.gid;
		if (destination->sa_family != AF_IB && address_choose_source(destination, &routed))
			routed = destination_host(
				&(struct sockaddr){ destination->sa_family, { 0 } }, &ends->source);
	} else if (!ends->is_local) {
		int error = address_choose_source(destination, &routed);

		if (error)
			return refuse(error, "this host has no route to %s: %s",
				      gid_format(&given).text, strerror(error));
	}
	if (gid_is_zero(&ends->source))
		ends->source = routed;
	ends->status = ends->is_local ? 0 : check_reach(ends);
	return 0;
}

static int bind_for(struct id *id, const struct sockaddr *source, int family)
{
	struct sockaddr_storage any = { .ss_family = (sa_family_t)family };

	if (id->stage != ID_IDLE)
		return 0;
	return bind_address(id, source && source->sa_family ? source : (struct sockaddr *)&any);
}

static int resolve_address(struct id *id, const struct sockaddr *source,
			   const struct sockaddr *destination, int timeout_ms)
{
	struct rdma_addr *addresses = &id->rdma.route.addr;
	struct sockaddr_storage copy = { 0 };
	int error = check_family(destination, "dst_addr");

	if (error)
		return error;
	/* It may be the id's own. */
	destination = memcpy(&copy, destination, address_length(destination));
	error = id_require(id, STAGE(ID_IDLE) | STAGE(ID_BOUND), "resolve with a new or bound id");
	if (!error)
		error = bind_for(id, source, destination->sa_family);
	if (error)
		return error;
	if (id->binding.family != destination->sa_family)
		return refuse(EINVAL, "the source has family %u, but the destination has %u",
			      id->binding.family, destination->sa_family);

	struct ends ends = { .source = id->binding.address };

	error = find_ends(&ends, destination);
	if (error)
		return error;
	addresses->dst_storage = copy;
	if (ends.status)
		return event_raise(id, RDMA_CM_EVENT_ADDR_ERROR, ends.status);

	union ibv_gid given = address_host(destination);
	bool is_ours = ends.is_local && !gid_is_multicast(&given) &&
		       (destination->sa_family != AF_IB || gid_is_zero(&given) ||
			address_is_local(destination));

	if (gid_is_zero(&given))
		address_make(&addresses->dst_storage, destination->sa_family, &ends.destination,
			     space_of(id, destination), address_port(destination), 0);
	set_source(id, destination->sa_family, &ends.source);
	addresses->addr.ibaddr.dgid =
		is_ours ? address_to_gid(&addresses->dst_addr) : ends.destination;
	id->peer.is_local = ends.is_local;
	if (!ends.is_local)
		return neighbour_resolve(id, timeout_ms);
	id->stage = ID_HAS_ADDRESS;
	return event_raise(id, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
}

EXPORT int rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *src_addr,
			     struct sockaddr *dst_addr, int timeout_ms)
{
	return CHANNEL_CALL(id, resolve_address(to_id(id), src_addr, dst_addr, timeout_ms));
}
