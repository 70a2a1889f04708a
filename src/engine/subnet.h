/* The ib device's place in the subnet. On any other device these do nothing. */
#pragma once

#include "control/subnet.h"
#include "device/port.h"

struct engine;

/* Before the thread starts. Returns 0 or a refusal. */
int engine_join_subnet(struct engine *engine);
/*
 * With the lock, under --path-sl: gives the address vector its path's SL, if the SA knows one. A
 * `pkey` of 0 stands for any. `asked` is a time from before the lock was taken.
 */
void engine_use_path_sl(struct engine *engine, struct ibv_ah_attr *attr, uint16_t pkey,
			uint64_t asked);

/* Without an engine: describes the port as it would be if the device were opened now. */
int engine_foresee_port(struct port *port, const struct model *model);
