/* The few calls of rdma-core's interface for providers that its tools and other programs use. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "util/local.h"
#include "verbs/compat.h"
#include "verbs/verb.h"

EXPORT const char *ibv_get_sysfs_path(void)
{
	return "/sys";
}

/* Returns the length of the text, without its newline, or -1. */
EXPORT int ibv_read_sysfs_file(const char *dir, const char *file, char *buf, size_t size)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", dir, file);

	int descriptor = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t length = descriptor < 0 ? -1 : read(descriptor, buf, size);

	close_descriptor(&descriptor);
	if (length > 0 && buf[length - 1] == '\n')
		length--;
	if (length < 0 || (size_t)length == size)
		return -1;
	buf[length] = '\0';
	return (int)length;
}

/* Nothing is pinned, so no range needs keeping from a child. */

EXPORT int ibv_dontfork_range(UNUSED void *base, UNUSED size_t size)
{
	return 0;
}

EXPORT int ibv_dofork_range(UNUSED void *base, UNUSED size_t size)
{
	return 0;
}

EXPORT int query_gid_type(struct ibv_context *context, uint8_t port, unsigned index,
			  int *is_roce_v2);

int query_gid_type(struct ibv_context *context, uint8_t port, unsigned index, int *is_roce_v2)
{
	struct ibv_gid_entry entry;

	if (verb_query_gid(context, "ibv_query_gid_type", port, index, &entry))
		return -1;
	*is_roce_v2 = entry.gid_type == IBV_GID_TYPE_ROCE_V2;
	return 0;
}

/* Each release of rdma-core binds its tools to its own private version. */
__asm__(".symver query_gid_type, ibv_query_gid_type@@IBVERBS_PRIVATE_34\n"
	".symver query_gid_type, ibv_query_gid_type@IBVERBS_PRIVATE_57\n"
	".symver query_gid_type, ibv_query_gid_type@IBVERBS_PRIVATE_59\n"
	".symver query_gid_type, ibv_query_gid_type@IBVERBS_PRIVATE_64\n"
	".symver query_gid_type, ibv_query_gid_type@IBVERBS_PRIVATE_65\n");
