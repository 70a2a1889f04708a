/* Memory that the library or another driver provides: device memory, dma-bufs and buffers. */
#include "device/mapped.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "verbs/compat.h"
#include "verbs/verb.h"

EXPORT struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length,
					uint64_t iova, int fd, int access)
{
	struct extent extent = { offset, length, iova, access };

	if (verb_enter(pd->context, __func__))
		return NULL;
	return verb_leave_with_region(pd->context, mapped_region_create(to_pd(pd), fd, extent));
}

/* A card's memory is reached by 32-bit words. */
static int check_copy(const struct device_memory *memory, uint64_t offset, size_t length)
{
	int error = verb_check_object(&memory->object);

	if (!error && (offset | length) % sizeof(uint32_t))
		return refuse(EINVAL,
			      "dm_offset and length are %zu and %zu, but must be multiples of 4",
			      (size_t)offset, length);
	if (!error && device_memory_check_range(memory, offset, length))
		return errno = EFAULT;
	return error;
}

static int memcpy_to_dm(struct ibv_dm *dm, uint64_t offset, const void *from, size_t length)
{
	int error = check_copy(to_device_memory(dm), offset, length);

	if (!error && length)
		memcpy(to_device_memory(dm)->bytes + offset, from, length);
	return error;
}

static int memcpy_from_dm(void *to, struct ibv_dm *dm, uint64_t offset, size_t length)
{
	int error = check_copy(to_device_memory(dm), offset, length);

	if (!error && length)
		memcpy(to, to_device_memory(dm)->bytes + offset, length);
	return error;
}

static struct ibv_dm *alloc_dm(struct ibv_context *context, struct ibv_alloc_dm_attr *attr)
{
	if (verb_enter(context, "ibv_alloc_dm"))
		return NULL;

	struct device_memory *memory = device_memory_create(to_context(context), attr);

	if (memory) {
		memory->ibv.memcpy_to_dm = memcpy_to_dm;
		memory->ibv.memcpy_from_dm = memcpy_from_dm;
	}
	return verb_leave_with(context, memory ? &memory->ibv : NULL);
}

static int free_dm(struct ibv_dm *dm)
{
	return verb_destroy(&to_device_memory(dm)->object, "ibv_free_dm");
}

static struct ibv_mr *reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset,
				size_t length, unsigned access)
{
	struct extent extent = { offset, length, offset, access };

	if (verb_enter(pd->context, "ibv_reg_dm_mr"))
		return NULL;
	return verb_leave_with_region(
		pd->context, device_memory_register(to_device_memory(dm), to_pd(pd), extent));
}

/* The descriptor is no dma-buf to the kernel, but mmap() and ibv_reg_dmabuf_mr() take it. */
EXPORT int ibv_dm_export_dmabuf_fd(struct ibv_dm *dm)
{
	if (verb_enter_object(&to_device_memory(dm)->object, __func__))
		return -1;

	int file = fcntl(to_device_memory(dm)->file, F_DUPFD_CLOEXEC, 0);

	verb_leave(dm->context,
		   file < 0 ? refuse(errno, "cannot make a descriptor: %s", strerror(errno)) : 0);
	return file;
}

void mapped_set_operations(struct verbs_context *verbs)
{
	verbs->alloc_dm = alloc_dm;
	verbs->free_dm = free_dm;
	verbs->reg_dm_mr = reg_dm_mr;
}

/* The device reaches any memory equally well, so a buffer is ordinary pages. */
struct ibv_buf {
	struct ibv_pd *pd;
	char *start;
	size_t size;
};

static int allocate_buffer(struct ibv_pd *pd, size_t size, struct ibv_buf **made)
{
	if (!size)
		return refuse(EINVAL, "size is 0, but must be at least 1");

	struct ibv_buf *buffer = malloc(sizeof(*buffer));
	void *start = buffer ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
				    -1, 0)
			     : MAP_FAILED;

	if (start == MAP_FAILED) {
		free(buffer);
		return refuse(ENOMEM, "out of memory for %zu bytes", size);
	}
	*buffer = (struct ibv_buf){ pd, start, size };
	*made = buffer;
	return 0;
}

EXPORT void *ibv_alloc_buf(struct ibv_pd *pd, size_t size, struct ibv_buf **buf)
{
	return call_begin(__func__) || call_end(allocate_buffer(pd, size, buf)) ? NULL
										: (*buf)->start;
}

EXPORT void ibv_free_buf(struct ibv_buf *buf)
{
	if (buf)
		munmap(buf->start, buf->size);
	free(buf);
}

EXPORT int ibv_export_buf_dmabuf_fd(UNUSED struct ibv_buf *buf)
{
	if (!call_begin(__func__))
		call_end(refuse(ENODATA, "the buffer is ordinary memory, with no descriptor"));
	return -1;
}

static int check_buffer(const struct ibv_pd *pd, const struct mr_request *wanted)
{
	const struct ibv_buf *buffer = wanted->buf;

	if (!buffer || buffer->pd != pd)
		return refuse(EINVAL, "buf must come from ibv_alloc_buf, with the same pd");

	size_t offset = (uintptr_t)wanted->addr - (uintptr_t)buffer->start;

	if (offset > buffer->size || wanted->length > buffer->size - offset)
		return refuse(EINVAL, "the %zu bytes at %p do not lie within buf's %zu at %p",
			      wanted->length, wanted->addr, buffer->size, (void *)buffer->start);
	return 0;
}

static int check_mr_request(const struct ibv_pd *pd, const struct mr_request *wanted)
{
	uint64_t mask = wanted->comp_mask;
	uint64_t of_memory = MR_REQUEST_ADDR | MR_REQUEST_IOVA | MR_REQUEST_BUF;
	uint64_t of_file = MR_REQUEST_FD | MR_REQUEST_FD_OFFSET | MR_REQUEST_IOVA;

	if (mask & ~(of_memory | of_file))
		return refuse(EOPNOTSUPP, "comp_mask has %#zx, but the device has no DMA handles",
			      (size_t)(mask & ~(of_memory | of_file)));
	if (mask != of_file && (!(mask & MR_REQUEST_ADDR) || mask & ~of_memory))
		return refuse(EINVAL, "comp_mask must name either addr, or fd, fd_offset and iova");
	return mask & MR_REQUEST_BUF ? check_buffer(pd, wanted) : 0;
}

static struct ibv_mr *register_as(const char *name, struct ibv_pd *pd,
				  const struct mr_request *wanted)
{
	if (call_begin(name) || call_end(check_mr_request(pd, wanted)))
		return NULL;
	if (wanted->comp_mask & MR_REQUEST_FD)
		return ibv_reg_dmabuf_mr(pd, wanted->fd_offset, wanted->length, wanted->iova,
					 wanted->fd, wanted->access);
	return ibv_reg_mr_iova2(pd, wanted->addr, wanted->length,
				wanted->comp_mask & MR_REQUEST_IOVA ? wanted->iova
								    : (uintptr_t)wanted->addr,
				wanted->access);
}

EXPORT struct ibv_mr *ibv_reg_mr_ex(struct ibv_pd *pd, struct ibv_mr_init_attr *mr_init_attr)
{
	return register_as(__func__, pd, (const struct mr_request *)mr_init_attr);
}

EXPORT struct ibv_mr *ibv_reg_buf_mr(struct ibv_pd *pd, struct ibv_buf *buf, void *addr,
				     size_t length, int access)
{
	struct mr_request wanted = { .comp_mask = MR_REQUEST_ADDR | MR_REQUEST_BUF,
				     .addr = addr,
				     .length = length,
				     .access = access,
				     .buf = buf };

	return register_as(__func__, pd, &wanted);
}
