/* The service's notices about the UDP port, to a roce device that uses the loopback interface. */
#include <stdlib.h>

#include "control/network.h"
#include "fuzz/engine_notices.h"

unsigned fuzz_run(const uint8_t *bytes, size_t length)
{
	setenv("ANYVERBS_DEVICE", "roce", true);
	setenv("ANYVERBS_NETWORK", "lo", true);
	return engine_notices_run(FAMILY_NETWORK, bytes, length);
}

void fuzz_seeds(void)
{
	for (enum enclosure enclosure = 0; enclosure < ENCLOSURE_COUNT; enclosure++) {
		seed_step((uint8_t)NETWORK_SOCKET, enclosure, NULL, 0);
		seed_step((uint8_t)NETWORK_STEER, enclosure, NULL, 0);
		seed_step((uint8_t)NETWORK_SOCKET, UDP_SOCKET, NULL, 0);
		seed_end(1);
	}
}
