/* The user's buffers, and the portals on which they wait for requests. */
#pragma once

#include "lnet/core/node.h"

struct lnet_buffer {
	struct lnet_node *node;
	struct list in_node;
	uint32_t users; /* transfers, until their events are taken */

	uint64_t attached; /* the node's serial number then; 0 while detached */
	struct lnet_match match;
	struct table_node exact;
	struct list wildcard;

	uint32_t length, count;
	struct iovec *fragments; /* none is empty */
};

/* Finds the buffer for a PUT or GET, and shortens `*length` to what fits. NULL if there is none. */
struct lnet_buffer *buffer_match(struct lnet_node *node, const struct header *header,
				 uint32_t *length);

/* Stores the fragments of a range that lies within the buffer, and returns how many. */
uint32_t buffer_slice(const struct lnet_buffer *buffer, uint32_t offset, uint32_t length,
		      struct iovec slice[LNET_MAX_FRAGMENTS]);
void buffer_read(const struct lnet_buffer *buffer, uint32_t offset, uint32_t length, uint8_t *to);
void buffer_write(const struct lnet_buffer *buffer, uint32_t offset, uint32_t length,
		  const uint8_t *from);
