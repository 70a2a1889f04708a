/* Address vectors, and the handles that hold them. */
#pragma once

#include "device/domain.h"

struct ah {
	struct object object;
	struct pd *pd;
	struct route route;
	struct peer *peer; /* EFA only */
	struct ibv_ah ibv;
};

static inline struct ah *to_ah(struct ibv_ah *ah)
{
	return container_of(ah, struct ah, ibv);
}

/* Checks an address vector, for a QP or a handle, and works out its packets' addressing. */
int route_from_attr(struct device *device, const struct ibv_ah_attr *attr, struct route *route);

struct ibv_ah *ah_create(struct pd *pd, const struct ibv_ah_attr *attr);
void ah_finish(struct object *object);
