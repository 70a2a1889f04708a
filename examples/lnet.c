/*
 * An LNet PUT from two fragments into a buffer on a portal. Here the node is its own peer.
 *
 *	cc -o lnet lnet.c -lanyverbs-lnet && anyverbs run ./lnet
 */
#include <anyverbs/lnet.h>
#include <err.h>
#include <errno.h>
#include <stdio.h>

int main(void)
{
	char inbox[64];
	struct iovec sink = { inbox, sizeof(inbox) },
		     source[] = { { "hello, ", 7 }, { "LNet", 4 } };
	struct lnet_match match = { .portal = 40, .match_bits = 7, .options = LNET_MATCH_PUT };
	struct lnet_request put = {
		.portal = 40, .match_bits = 7, .length = 11, .acknowledge = true
	};
	struct lnet_node *node = lnet_open(&(struct lnet_options){ .listen = true });
	struct lnet_event event = { 0 };
	struct lnet_buffer *offered;

	if (!node)
		err(1, "lnet_open");
	offered = lnet_buffer_create(node, &sink, 1);
	put.buffer = lnet_buffer_create(node, source, 2);
	if (!offered || !put.buffer || lnet_buffer_attach(offered, &match) ||
	    lnet_nid_parse("127.0.0.1@o2ib", &put.target.nid) || lnet_put(node, &put))
		err(1, "cannot send");

	while (event.type != LNET_EVENT_ACK) {
		if (!lnet_poll(node, &event, 1, -1))
			continue;
		errno = event.status;
		if (event.status)
			err(1, "the PUT failed");
		if (event.type == LNET_EVENT_PUT)
			printf("%.*s\n", (int)event.length, inbox);
	}
	lnet_close(node);
	return 0;
}
