/* The few calls of rdma-core's interface for providers that its tools and other programs use. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "util/local.h"
#include "util/names.h"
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

EXPORT const char *wr_opcode_str(enum ibv_wr_opcode opcode);

const char *wr_opcode_str(enum ibv_wr_opcode opcode)
{
	static const char *const names[] = {
		[IBV_WR_RDMA_WRITE] = "rdma-write",
		[IBV_WR_RDMA_WRITE_WITH_IMM] = "rdma-write-with-imm",
		[IBV_WR_SEND] = "send",
		[IBV_WR_SEND_WITH_IMM] = "send-with-imm",
		[IBV_WR_RDMA_READ] = "rdma-read",
		[IBV_WR_ATOMIC_CMP_AND_SWP] = "atomic-cmp-and-swp",
		[IBV_WR_ATOMIC_FETCH_AND_ADD] = "atomic-fetch-and-add",
		[IBV_WR_LOCAL_INV] = "local-inv",
		[IBV_WR_BIND_MW] = "bind-mw",
		[IBV_WR_SEND_WITH_INV] = "send-with-inv",
		[IBV_WR_TSO] = "tso",
		[IBV_WR_DRIVER1] = "driver1",
		[14] = "flush", /* which older headers lack */
		[IBV_WR_ATOMIC_WRITE] = "atomic-write",
	};

	return name_in(names, opcode);
}

/* Each release of rdma-core binds its tools to its own private version. */
#define EXPORT_TO_EVERY_RELEASE(name)                                                              \
	__asm__(".symver " #name ", ibv_" #name "@@IBVERBS_PRIVATE_34\n"                           \
		".symver " #name ", ibv_" #name "@IBVERBS_PRIVATE_57\n"                            \
		".symver " #name ", ibv_" #name "@IBVERBS_PRIVATE_59\n"                            \
		".symver " #name ", ibv_" #name "@IBVERBS_PRIVATE_64\n"                            \
		".symver " #name ", ibv_" #name "@IBVERBS_PRIVATE_65\n")

EXPORT_TO_EVERY_RELEASE(query_gid_type);
EXPORT_TO_EVERY_RELEASE(wr_opcode_str);
