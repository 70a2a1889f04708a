/* The request families that this service speaks. */
#include "service/service.h"

extern const struct family session_family;
extern const struct family cm_family;
extern const struct family host_family;
extern const struct family multicast_family;
extern const struct family network_family;
extern const struct family subnet_family;
extern const struct family xrc_family;
extern const struct family status_family;

const struct family *const service_families[FAMILY_COUNT] = {
	[FAMILY_SESSION] = &session_family,
	[FAMILY_CM] = &cm_family,
	[FAMILY_MULTICAST] = &multicast_family,
	[FAMILY_NETWORK] = &network_family,
	[FAMILY_SUBNET] = &subnet_family,
	[FAMILY_HOST] = &host_family,
	[FAMILY_XRC] = &xrc_family,
	[FAMILY_STATUS] = &status_family,
};
