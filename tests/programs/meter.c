/*
 * Preloaded in front of our libibverbs, this adds up the bytes that a program posts to an anyverbs
 * device, so a test can tell that middleware did not fall back to TCP or its own shared memory.
 * The total is the 8 bytes of the file $METER, which all the processes of a test share.
 */
#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "util/compiler.h"

static _Atomic uint64_t *total;
static __typeof__(ibv_post_send) *post_send;

static int count_and_post(struct ibv_qp *qp, struct ibv_send_wr *first, struct ibv_send_wr **bad)
{
	int error = post_send(qp, first, bad);

	for (struct ibv_send_wr *request = first; !error && request; request = request->next)
		for (int i = 0; i < request->num_sge; i++)
			*total += request->sg_list[i].length;
	return error;
}

static void map_total(void)
{
	const char *path = getenv("METER");
	int file = path ? open(path, O_RDWR | O_CLOEXEC) : -1;

	total = mmap(NULL, sizeof(*total), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	if (total == MAP_FAILED)
		err(EXIT_FAILURE, "cannot map $METER");
	close(file);
}

EXPORT struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	__typeof__(ibv_open_device) *next = dlvsym(RTLD_NEXT, "ibv_open_device", "IBVERBS_1.1");
	struct ibv_context *context = next(device);

	if (context && strncmp(device->name, "any_", 4) == 0) {
		if (!total)
			map_total();
		post_send = context->ops.post_send;
		context->ops.post_send = count_and_post;
	}
	return context;
}
