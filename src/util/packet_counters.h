/* What a UDP link has seen. A process shows its own on its board, and the service adds them up. */
#pragma once

#include <stdint.h>

struct packet_counters {
	uint64_t packets_sent, packets_received;
	uint64_t malformed, bad_icrc; /* dropped on arrival */
	uint64_t congestion_notices;
	uint64_t send_failures; /* packets that the kernel would not take */
};
