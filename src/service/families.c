/* The request families that this service speaks. */
#include "service/service.h"

extern const struct family session_family;

const struct family *const service_families[FAMILY_COUNT] = {
	[FAMILY_SESSION] = &session_family,
};
