/* The service's side of RoCEv2: it holds UDP port 4791 while any client uses the network. */
#pragma once

#include "util/route.h"

/* The index of the interface on which the port is open, or 0. */
unsigned network_interface(void);
/* Sends a management datagram from QP 1 to QP 1 of another host. It may be lost. */
void network_send_mad(const struct route *route, const void *mad);
