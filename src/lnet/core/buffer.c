#include "lnet/core/buffer.h"

#include <stdlib.h>

#include "lnet/core/scatter.h"
#include "util/explain.h"
#include "util/random.h"

static int check_fragments(const struct iovec *fragments, size_t count)
{
	size_t total = 0;

	if (count > LNET_MAX_FRAGMENTS)
		return refuse(EINVAL, "a buffer has %zu fragments; the most is %u", count,
			      LNET_MAX_FRAGMENTS);
	for (size_t i = 0; i < count; i++) {
		if (fragments[i].iov_len && !fragments[i].iov_base)
			return refuse(EINVAL, "fragment %zu has a length but no address", i);
		if (fragments[i].iov_len > UINT32_MAX - total)
			return refuse(EINVAL, "fragment %zu takes the buffer to 4 GiB or more", i);
		total += fragments[i].iov_len;
	}
	return 0;
}

EXPORT struct lnet_buffer *lnet_buffer_create(struct lnet_node *node, const struct iovec *fragments,
					      size_t count)
{
	struct lnet_buffer *buffer;

	if (check_fragments(fragments, count))
		return NULL;
	buffer = malloc(sizeof(*buffer) + count * sizeof(*fragments));
	if (!buffer)
		return refuse_null(ENOMEM, "no memory for a buffer");
	*buffer = (struct lnet_buffer){ .node = node, .fragments = (struct iovec *)(buffer + 1) };
	for (size_t i = 0; i < count; i++) {
		if (fragments[i].iov_len)
			buffer->fragments[buffer->count++] = fragments[i];
		buffer->length += fragments[i].iov_len;
	}
	list_append(&node->buffers, &buffer->in_node);
	return buffer;
}

EXPORT int lnet_buffer_destroy(struct lnet_buffer *buffer)
{
	lnet_buffer_detach(buffer);
	if (buffer->users)
		return refuse(EBUSY, "the buffer has %u events to come; take them with lnet_poll()",
			      buffer->users);
	list_remove(&buffer->in_node);
	free(buffer);
	return 0;
}

static uint64_t exact_key(uint32_t portal, uint64_t match_bits)
{
	return random_mix(portal) ^ match_bits;
}

EXPORT int lnet_buffer_attach(struct lnet_buffer *buffer, const struct lnet_match *match)
{
	const uint32_t operations = LNET_MATCH_PUT | LNET_MATCH_GET;
	struct lnet_node *node = buffer->node;

	if (buffer->attached)
		return refuse(EBUSY, "the buffer is attached already; detach it first");
	if (match->portal >= LNET_PORTALS || match->portal == LNET_PING_PORTAL)
		return refuse(EINVAL, "portal is %u; use 1 to %u", match->portal, LNET_PORTALS - 1);
	if (!(match->options & operations) ||
	    match->options & ~(operations | LNET_MATCH_TRUNCATE | LNET_MATCH_ONCE))
		return refuse(EINVAL, "options %#x must be LNET_MATCH_* flags, with PUT or GET",
			      match->options);
	buffer->attached = ++node->serial;
	buffer->match = *match;
	buffer->match.initiator = id_normalise(match->initiator);
	if (match->ignore_bits)
		list_append(&node->wildcard_matches[match->portal], &buffer->wildcard);
	else
		table_insert(&node->exact_matches, &buffer->exact,
			     exact_key(match->portal, match->match_bits));
	return 0;
}

EXPORT void lnet_buffer_detach(struct lnet_buffer *buffer)
{
	if (!buffer->attached)
		return;
	buffer->attached = 0;
	if (buffer->match.ignore_bits)
		list_remove(&buffer->wildcard);
	else
		table_remove(&buffer->node->exact_matches, &buffer->exact);
}

static bool admits(const struct lnet_buffer *buffer, const struct header *header, uint32_t length)
{
	const struct lnet_match *match = &buffer->match;

	return match->portal == header->portal &&
	       match->options & (header->type == HEADER_PUT ? LNET_MATCH_PUT : LNET_MATCH_GET) &&
	       !((match->match_bits ^ header->match_bits) & ~match->ignore_bits) &&
	       (!match->initiator.nid || id_equal(match->initiator, header->source)) &&
	       header->offset <= buffer->length &&
	       (length <= buffer->length - header->offset || match->options & LNET_MATCH_TRUNCATE);
}

static struct lnet_buffer *find(struct lnet_node *node, const struct header *header,
				uint32_t length)
{
	uint64_t key = exact_key(header->portal, header->match_bits);
	struct lnet_buffer *oldest = NULL;

	for (struct table_node *entry = table_find(&node->exact_matches, key); entry;
	     entry = table_find_next(entry)) {
		struct lnet_buffer *buffer = container_of(entry, struct lnet_buffer, exact);

		if (admits(buffer, header, length) &&
		    (!oldest || buffer->attached < oldest->attached))
			oldest = buffer;
	}
	if (oldest || header->portal >= LNET_PORTALS)
		return oldest;
	list_for_each(struct lnet_buffer, buffer, &node->wildcard_matches[header->portal], wildcard)
		if (admits(buffer, header, length))
			return buffer;
	return NULL;
}

struct lnet_buffer *buffer_match(struct lnet_node *node, const struct header *header,
				 uint32_t *length)
{
	struct lnet_buffer *buffer = find(node, header, *length);

	if (!buffer)
		return NULL;
	*length = min_u64(*length, buffer->length - header->offset);
	if (buffer->match.options & LNET_MATCH_ONCE)
		lnet_buffer_detach(buffer);
	return buffer;
}

uint32_t buffer_slice(const struct lnet_buffer *buffer, uint32_t offset, uint32_t length,
		      struct iovec slice[LNET_MAX_FRAGMENTS])
{
	uint32_t count = 0;

	for (uint32_t i = 0; length; i++) {
		const struct iovec *fragment = &buffer->fragments[i];
		size_t skipped = min_u64(offset, fragment->iov_len);
		size_t part = min_u64(length, fragment->iov_len - skipped);

		offset -= skipped;
		length -= part;
		if (part)
			slice[count++] =
				(struct iovec){ (char *)fragment->iov_base + skipped, part };
	}
	return count;
}

void buffer_read(const struct lnet_buffer *buffer, uint32_t offset, uint32_t length, uint8_t *to)
{
	struct iovec slice[LNET_MAX_FRAGMENTS];

	if (buffer_slice(buffer, offset, length, slice))
		gather(to, slice, length);
}

void buffer_write(const struct lnet_buffer *buffer, uint32_t offset, uint32_t length,
		  const uint8_t *from)
{
	struct iovec slice[LNET_MAX_FRAGMENTS];

	if (buffer_slice(buffer, offset, length, slice))
		scatter(slice, from, length);
}
