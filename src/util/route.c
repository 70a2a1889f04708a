#include "util/route.h"

#include <arpa/inet.h>

#include "util/table.h"

union socket_address gid_to_address(const union ibv_gid *gid, uint16_t port, unsigned interface)
{
	union socket_address address = { .ipv6 = { .sin6_port = htons(port) } };

	if (gid_is_ipv4(gid)) {
		address.ipv4.sin_family = AF_INET;
		memcpy(&address.ipv4.sin_addr, &gid->raw[12], 4);
		return address;
	}
	address.ipv6.sin6_family = AF_INET6;
	memcpy(&address.ipv6.sin6_addr, gid, sizeof(*gid));
	if (IN6_IS_ADDR_LINKLOCAL(&address.ipv6.sin6_addr))
		address.ipv6.sin6_scope_id = interface;
	return address;
}

bool gid_from_address(union ibv_gid *gid, const struct sockaddr *address)
{
	switch (address->sa_family) {
	case AF_INET:
		*gid = (union ibv_gid){ .raw = { [10] = 0xff, [11] = 0xff } };
		memcpy(&gid->raw[12], &((const struct sockaddr_in *)address)->sin_addr, 4);
		return true;
	case AF_INET6:
		memcpy(gid, &((const struct sockaddr_in6 *)address)->sin6_addr, sizeof(*gid));
		return true;
	default:
		return false;
	}
}

struct gid_text gid_format(const union ibv_gid *gid)
{
	struct gid_text result;

	if (gid_is_ipv4(gid))
		inet_ntop(AF_INET, &gid->raw[12], result.text, sizeof(result.text));
	else
		inet_ntop(AF_INET6, gid, result.text, sizeof(result.text));
	return result;
}

uint16_t multicast_lid(const union ibv_gid *group)
{
	/* The last LID is the permissive one. */
	return FIRST_MULTICAST_LID +
	       table_hash(group, sizeof(*group)) % (UINT16_MAX - FIRST_MULTICAST_LID);
}
