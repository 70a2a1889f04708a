/* Writes the connection manager's packets to the files of the programs that use --capture. */
#pragma once

#include "service/service.h"
#include "util/route.h"

/* The handler of STATUS_CAPTURE. */
void captures_add(struct request *request);
void captures_release(struct client *client);

/* `device` is the enum device_kind on which the MAD travels. */
void captures_record_mad(unsigned device, const struct route *route, const void *mad);
