/* Big-endian fields at any alignment. */
#pragma once

#include <endian.h>
#include <string.h>

#include "util/compiler.h"

static inline uint16_t load_be16(const uint8_t *bytes)
{
	return (uint16_t)(bytes[0] << 8 | bytes[1]);
}

static inline uint32_t load_be32(const uint8_t *bytes)
{
	uint32_t value;

	memcpy(&value, bytes, sizeof(value));
	return be32toh(value);
}

static inline uint64_t load_be64(const uint8_t *bytes)
{
	return (uint64_t)load_be32(bytes) << 32 | load_be32(bytes + 4);
}

/* Each of these returns the end of what it stored. */
static inline uint8_t *store_bytes(uint8_t *bytes, const void *value, size_t length)
{
	memcpy(bytes, value, length);
	return bytes + length;
}

static inline uint8_t *store_be16(uint8_t *bytes, uint16_t value)
{
	return store_bytes(bytes, &(uint16_t){ htobe16(value) }, sizeof(value));
}

static inline uint8_t *store_be32(uint8_t *bytes, uint32_t value)
{
	return store_bytes(bytes, &(uint32_t){ htobe32(value) }, sizeof(value));
}

static inline uint8_t *store_be64(uint8_t *bytes, uint64_t value)
{
	return store_bytes(bytes, &(uint64_t){ htobe64(value) }, sizeof(value));
}
