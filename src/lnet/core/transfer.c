#include "lnet/core/transfer.h"

#include <stdlib.h>

#include "lnet/core/buffer.h"
#include "lnet/core/connection.h"

struct transfer *transfer_create(struct lnet_node *node)
{
	struct transfer *transfer =
		list_is_empty(&node->spare)
			? malloc(sizeof(*transfer))
			: container_of(list_pop(&node->spare), struct transfer, queued);

	if (!transfer)
		return NULL;
	*transfer = (struct transfer){ 0 };
	list_init(&transfer->queued);
	list_init(&transfer->in_connection);
	return transfer;
}

void transfer_use(struct transfer *transfer, struct lnet_buffer *buffer, uint32_t offset,
		  uint32_t length)
{
	transfer->event.buffer = buffer;
	transfer->event.offset = offset;
	transfer->event.length = length;
	if (buffer)
		buffer->users++;
}

void transfer_free(struct lnet_node *node, struct transfer *transfer)
{
	if (transfer->event.buffer)
		transfer->event.buffer->users--;
	/* Appending to the first node puts it at the front, so the warmest is reused first. */
	list_append(node->spare.next, &transfer->queued);
}

uint64_t transfer_cookie(struct transfer *transfer)
{
	struct lnet_node *node = transfer->connection->node;

	if (!transfer->cookie.key)
		table_insert(&node->cookies, &transfer->cookie, ++node->serial);
	return transfer->cookie.key;
}

struct transfer *transfer_find(struct lnet_node *node, uint64_t cookie)
{
	struct table_node *entry = table_find(&node->cookies, cookie);

	return entry ? container_of(entry, struct transfer, cookie) : NULL;
}

void transfer_set_error(struct transfer *transfer, int error)
{
	if (!transfer->event.status)
		transfer->event.status = error;
	transfer->event.length = 0;
	transfer->wants_response = false;
}

static void finish(struct lnet_node *node, struct transfer *transfer, bool channel_failed)
{
	if (transfer->mapping)
		mapping_close(transfer->mapping, transfer->event.length, channel_failed);
	if (transfer->cookie.key)
		table_remove(&node->cookies, &transfer->cookie);
	free(transfer->remote.fragments);
	list_remove(&transfer->in_connection);
	list_remove(&transfer->queued);
	if (transfer->is_silent)
		transfer_free(node, transfer);
	else
		list_append(&node->finished, &transfer->queued);
}

void transfer_settle(struct transfer *transfer)
{
	if (transfer->step || transfer->awaited || transfer->posted || transfer->wants_response)
		return;
	if (transfer->event.type == LNET_EVENT_PUT && !transfer->event.status)
		connection_acknowledge(transfer->connection, &transfer->header,
				       transfer->event.length);
	finish(transfer->connection->node, transfer, false);
}

void transfer_abort(struct lnet_node *node, struct transfer *transfer, int error)
{
	if (!transfer->is_decided)
		transfer_set_error(transfer, error);
	finish(node, transfer, true);
}
