#include "device/mapped.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/local.h"

enum {
	MAPPED_ACCESS = IBV_ACCESS_LOCAL_WRITE | ACCESS_REMOTE | IBV_ACCESS_MW_BIND |
			IBV_ACCESS_ZERO_BASED | IBV_ACCESS_OPTIONAL_RANGE,
	/* A card hands out its memory in blocks of this many bytes. */
	DEVICE_MEMORY_BLOCK = 64,
};

static int check_range(uint64_t offset, uint64_t length, uint64_t size, const char *what)
{
	if (offset > size || length > size - offset)
		return refuse(EINVAL,
			      "%" PRIu64 " bytes at offset %" PRIu64 " pass the end of the %s, "
			      "which has %" PRIu64,
			      length, offset, what, size);
	return 0;
}

static int check_file(int file, const struct extent *extent)
{
	struct stat status;

	if (fstat(file, &status))
		return refuse(EBADF, "fd %d is not an open file", file);
	/* A character device has no size, and its driver checks the range. */
	return S_ISCHR(status.st_mode)
		       ? 0
		       : check_range(extent->host, extent->length, status.st_size, "file");
}

struct region *mapped_region_create(struct pd *pd, int file, struct extent extent)
{
	size_t skip = extent.host % getpagesize(), length = max_u64(skip + extent.length, 1);
	int protection = PROT_READ | (region_needs_writing(extent.access) ? PROT_WRITE : 0);

	if (region_check_access(extent.access, MAPPED_ACCESS) || check_file(file, &extent) ||
	    region_check_extent(&pd->object.context->device->model, &extent))
		return NULL;

	char *start = mmap(NULL, length, protection, MAP_SHARED, file, (off_t)(extent.host - skip));
	void *offset = to_pointer(extent.host);

	if (start == MAP_FAILED)
		return refuse_null(errno == ENODEV ? EINVAL : errno, "cannot map fd %d for %s: %s",
				   file, protection & PROT_WRITE ? "writing" : "reading",
				   strerror(errno));
	extent.host = (uintptr_t)start + skip;

	struct region *region = region_create(pd, &extent);

	if (!region) {
		munmap(start, length);
		return NULL;
	}
	region->ibv.addr = offset;
	region->is_fixed = true;
	region->mapping = (struct iovec){ start, length };
	return region;
}

void mapped_region_finish(struct region *region)
{
	munmap(region->mapping.iov_base, region->mapping.iov_len);
	if (region->lender)
		region->lender->users--;
}

static int check_request(const struct device *device, const struct ibv_alloc_dm_attr *attr)
{
	uint64_t size = device->model.attr.max_dm_size;

	if (!size)
		return refuse(EOPNOTSUPP, "%s has no device memory", device->model.name);
	if (attr->comp_mask)
		return refuse(EINVAL, "comp_mask is %#x, but must be 0", attr->comp_mask);
	if (!attr->length || attr->length > size)
		return refuse(EINVAL,
			      "length is %zu, but must be from 1 to max_dm_size, which is %" PRIu64,
			      attr->length, size);
	if (attr->log_align_req > (unsigned)__builtin_ctz(getpagesize()))
		return refuse(EINVAL, "log_align_req is %u, but a page is the largest alignment",
			      attr->log_align_req);
	if (attr->length > size - device->memory_lent)
		return refuse(ENOMEM,
			      "length is %zu, but %" PRIu64 " bytes are left: call ibv_free_dm",
			      attr->length, size - device->memory_lent);
	return 0;
}

struct device_memory *device_memory_create(struct context *context,
					   const struct ibv_alloc_dm_attr *attr)
{
	if (check_request(context->device, attr))
		return NULL;

	struct device_memory *memory =
		object_create(context, OBJECT_DEVICE_MEMORY, sizeof(*memory));

	if (!memory)
		return NULL;
	memory->length = attr->length;
	memory->bytes = local_memory_create("anyverbs-dm", attr->length, true, &memory->file);
	if (!memory->bytes) {
		explain_refusal(errno, "cannot make the memory: %s", strerror(errno));
		return object_abandon(&memory->object);
	}
	context->device->memory_lent += round_up(attr->length, DEVICE_MEMORY_BLOCK);
	memory->ibv.context = &context->verbs.context;
	memory->ibv.comp_mask = IBV_DM_MASK_HANDLE;
	memory->ibv.handle = memory->object.handle;
	return memory;
}

int device_memory_check_range(const struct device_memory *memory, uint64_t offset, size_t length)
{
	return check_range(offset, length, memory->length, "device memory");
}

struct region *device_memory_register(struct device_memory *memory, struct pd *pd,
				      struct extent extent)
{
	if (!(extent.access & IBV_ACCESS_ZERO_BASED))
		return refuse_null(EINVAL, "a region of device memory needs IBV_ACCESS_ZERO_BASED");
	if (object_check_context(&memory->object, pd->object.context, "dm") ||
	    device_memory_check_range(memory, extent.host, extent.length))
		return NULL;

	struct region *region = mapped_region_create(pd, memory->file, extent);

	if (!region)
		return NULL;
	region->ibv.addr = NULL;
	region->lender = &memory->object;
	memory->object.users++;
	return region;
}

void device_memory_finish(struct object *object)
{
	struct device_memory *memory = container_of(object, struct device_memory, object);

	object->device->memory_lent -= round_up(memory->length, DEVICE_MEMORY_BLOCK);
	munmap(memory->bytes, memory->length);
	close_descriptor(&memory->file);
}
