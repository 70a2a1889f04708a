/* lnet_stray HOST: PUTs that match nothing. The small ones draw NOOPs, and the large one a NAK. */
#include <anyverbs/lnet.h>
#include <errno.h>

int main(int argc, char **argv)
{
	static char memory[5000];
	struct lnet_node *node = lnet_open(&(struct lnet_options){ 0 });
	struct lnet_request request = { .portal = 60 };
	struct lnet_event event;

	if (argc != 2 || !node || lnet_nid_parse(argv[1], &request.target.nid))
		return 2;
	request.buffer = lnet_buffer_create(node, &(struct iovec){ memory, sizeof(memory) }, 1);
	for (int left = 16; left >= 0; left--) {
		request.length = left ? 0 : sizeof(memory);
		if (lnet_put(node, &request) || !lnet_poll(node, &event, 1, -1))
			return 2;
	}
	lnet_close(node);
	return event.status != ENODATA;
}
