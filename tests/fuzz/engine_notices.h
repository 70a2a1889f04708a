/*
 * The service's notices to a live engine. A step's action is the notice's number in its family, its
 * subject says which descriptor comes with it, and its bytes are the body. No descriptor may leak.
 */
#pragma once

#include "control/message.h"
#include "fuzz/fuzz.h"

enum enclosure {
	NO_DESCRIPTOR,
	MEMORY,
	UDP_SOCKET,
	ENCLOSURE_COUNT,
};

/* Opens the device that the environment names. Returns how many descriptors the engine kept. */
unsigned engine_notices_run(enum control_family family, const uint8_t *bytes, size_t length);
