/* The classic pcap format, as far as writing it needs. */
#pragma once

#include "util/compiler.h"

/* What precedes each packet. */
struct capture_record {
	uint32_t seconds, nanoseconds;
	uint32_t saved_length, length;
};

/*
 * Opens the file for appending, and gives it a header if it is new or empty. Returns -1 after a
 * refusal, and leaves the file as it was, if it holds anything but a capture of the same kind.
 */
int capture_file_open(const char *path, bool is_infiniband);
/* Appends all of the bytes or none. Returns 0 or an errno value. */
int capture_file_append(int file, const void *bytes, size_t size);
