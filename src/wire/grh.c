#include "wire/grh.h"

#include <arpa/inet.h>

#include "wire/bytes.h"
#include "wire/frame.h"

enum {
	IPV4_OFFSET = GRH_BYTES - IPV4_HEADER_BYTES,
	IPV4_WITHOUT_OPTIONS = 0x45
};

void grh_encode(uint8_t grh[GRH_BYTES], const struct route *route, bool is_roce, size_t length)
{
	uint8_t frame[FRAME_MAX_BYTES];

	if (!is_roce) {
		frame_infiniband(frame, route, length);
		memcpy(grh, frame + LRH_BYTES, GRH_BYTES);
		return;
	}
	frame_roce(frame, route, 0, 0, length);
	if (gid_is_ipv4(&route->dgid)) {
		memset(grh, 0, IPV4_OFFSET);
		memcpy(grh + IPV4_OFFSET, frame, IPV4_HEADER_BYTES);
	} else {
		memcpy(grh, frame, GRH_BYTES);
	}
}

static void load_ipv4_gid(union ibv_gid *gid, const uint8_t *bytes)
{
	struct sockaddr_in address = { .sin_family = AF_INET };

	memcpy(&address.sin_addr, bytes, sizeof(address.sin_addr));
	gid_from_address(gid, (struct sockaddr *)&address);
}

bool grh_decode(const uint8_t grh[GRH_BYTES], bool is_roce, struct route *route)
{
	const uint8_t *ipv4 = grh + IPV4_OFFSET;

	route->is_global = true;
	if (grh[0] >> 4 == 6) {
		route->traffic_class = load_be32(grh) >> 20;
		route->flow_label = load_be32(grh) & IB_GRH_FLOWLABEL_MASK;
		route->hop_limit = grh[offsetof(struct ibv_grh, hop_limit)];
		memcpy(&route->sgid, grh + offsetof(struct ibv_grh, sgid), sizeof(route->sgid));
		memcpy(&route->dgid, grh + offsetof(struct ibv_grh, dgid), sizeof(route->dgid));
		return true;
	}
	route->traffic_class = ipv4[1];
	route->flow_label = 0;
	route->hop_limit = ipv4[8];
	load_ipv4_gid(&route->sgid, ipv4 + 12);
	load_ipv4_gid(&route->dgid, ipv4 + 16);
	return is_roce && ipv4[0] == IPV4_WITHOUT_OPTIONS;
}
