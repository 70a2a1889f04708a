/* Address vectors, and the handles that hold them. */
#pragma once

#include "device/domain.h"

struct ah {
	struct object object;
	struct pd *pd;
	struct route route;
	struct ibv_ah_attr attr;
	struct peer *peer; /* EFA only */
	struct ibv_ah ibv;
};

static inline struct ah *to_ah(struct ibv_ah *ah)
{
	return container_of(ah, struct ah, ibv);
}

/* Checks an address vector, for a QP or a handle, and works out its packets' addressing. */
int route_from_attr(struct device *device, const struct ibv_ah_attr *attr, struct route *route);
bool route_is_on_this_host(const struct port *port, const struct route *route);

/* `route` is what route_from_attr() made of `attr`. */
struct ibv_ah *ah_create(struct pd *pd, const struct ibv_ah_attr *attr, const struct route *route);
void ah_finish(struct object *object);
