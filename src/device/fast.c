#include "device/fast.h"

/* A run of contiguous memory. It ends where the next begins. */
struct piece {
	uint64_t offset; /* in the region */
	uint64_t host;
};

struct piece_list {
	uint32_t count;
	struct piece *pieces; /* and one more, whose offset is the total length */
};

struct fast_region {
	struct region region;
	uint32_t first_key; /* finds its entry, whatever the program does to ibv.rkey */
	uint32_t capacity;
	uint32_t mappings; /* so far */
	struct piece_list mapped, live;
	struct piece storage[];
};

static struct fast_region *to_fast(const struct region *region)
{
	return container_of(region, struct fast_region, region);
}

static struct key_entry invalid_entry(struct region *region, uint32_t key)
{
	return (struct key_entry){
		.key = key, .domain = region->pd->domain, .kind = KEY_REGION, .owner = region
	};
}

struct region *fast_create(struct pd *pd, uint32_t capacity)
{
	const struct model *model = &pd->object.context->device->model;

	if (!(model->attr.orig_attr.device_cap_flags & IBV_DEVICE_MEM_MGT_EXTENSIONS))
		return refuse_null(EOPNOTSUPP, "%s has no fast registration", model->name);
	if (!capacity || capacity > FAST_MAX_FRAGMENTS)
		return refuse_null(EINVAL, "max_num_sg is %u, but must be from 1 to %d", capacity,
				   FAST_MAX_FRAGMENTS);

	struct fast_region *fast =
		object_create(pd->object.context, OBJECT_REGION,
			      sizeof(*fast) + 2 * sizeof(struct piece) * (capacity + 1));

	if (!fast)
		return NULL;

	struct region *region = &fast->region;

	fast->capacity = capacity;
	fast->mapped.pieces = fast->storage;
	fast->live.pieces = fast->storage + capacity + 1;
	region->is_fast = true;
	region->pd = pd;
	pd->object.users++;
	fast->first_key = key_add(region->object.device, invalid_entry(region, 0));
	region->ibv = (struct ibv_mr){ .context = pd->ibv.context,
				       .pd = &pd->ibv,
				       .handle = region->object.handle,
				       .lkey = fast->first_key,
				       .rkey = fast->first_key };
	return region;
}

static int refuse_ordinary(void)
{
	return refuse(EINVAL, "mr must come from ibv_alloc_mr");
}

/* The region's addresses run on from the first fragment's, so they must not wrap either. */
static int check_fragments(const struct iovec *fragments, uint32_t count)
{
	uint64_t end = (uintptr_t)fragments[0].iov_base;

	for (uint32_t i = 0; i < count; i++) {
		uint64_t host = (uintptr_t)fragments[i].iov_base, length = fragments[i].iov_len;

		if (!host || !length)
			return refuse(EINVAL, "sg[%u] needs an address and a length", i);
		if (host + length < host || end + length < end)
			return refuse(EINVAL, "sg[%u] passes the end of the address space", i);
		end += length;
	}
	return 0;
}

int fast_map(struct region *region, const struct iovec *fragments, uint32_t count)
{
	if (!region->is_fast)
		return refuse_ordinary();

	struct fast_region *fast = to_fast(region);
	struct piece *pieces = fast->mapped.pieces;
	uint64_t offset = 0, end = 0;
	uint32_t used = 0;

	if (!count || count > fast->capacity)
		return refuse(EINVAL,
			      "num_sg is %u, but must be from 1 to the MR's max_num_sg of %u",
			      count, fast->capacity);

	int error = check_fragments(fragments, count);

	if (error)
		return error;
	for (uint32_t i = 0; i < count; i++) {
		uint64_t host = (uintptr_t)fragments[i].iov_base;

		if (host != end)
			pieces[used++] = (struct piece){ offset, host };
		offset += fragments[i].iov_len;
		end = host + fragments[i].iov_len;
	}
	pieces[used].offset = offset;
	fast->mapped.count = used;
	fast->mappings++;
	region->ibv.addr = fragments[0].iov_base;
	region->ibv.length = offset;
	return 0;
}

int fast_prepare(struct registration *registration, struct ibv_mr *mr, uint32_t key,
		 uint32_t access)
{
	if (!mr || !to_region(mr)->is_fast)
		return refuse_ordinary();

	const struct fast_region *fast = to_fast(to_region(mr));
	int error = region_check_access(access, IBV_ACCESS_LOCAL_WRITE | ACCESS_REMOTE |
							IBV_ACCESS_ZERO_BASED |
							IBV_ACCESS_OPTIONAL_RANGE);

	if (error)
		return error;
	if (!fast->mapped.count)
		return refuse(EINVAL, "mr has no memory yet: call ibv_map_mr_sg first");
	if ((key ^ fast->first_key) & ~KEY_TAG_MASK)
		return refuse(EINVAL,
			      "key is %#x, but may differ from the MR's %#x only in its low byte",
			      key, fast->first_key);
	*registration = (struct registration){ key, access, fast->mappings };
	return 0;
}

static bool check_registration(struct device *device, const struct key_entry *old, uint32_t domain,
			       const struct registration *registration)
{
	if (!old || old->kind != KEY_REGION || !((const struct region *)old->owner)->is_fast)
		return device_fault(device, "names a region that has been deregistered");
	if (old->domain != domain)
		return device_fault(device,
				    "names a region in another protection domain than the QP's");
	if (old->rights)
		return device_fault(device,
				    "names a region whose key %#x is valid: invalidate it first",
				    old->key);
	if (to_fast(old->owner)->mappings != registration->mapping)
		return device_fault(device,
				    "names a region that was mapped again while the request "
				    "was queued: wait for a completion first");
	return true;
}

bool fast_register(struct device *device, uint32_t domain, const struct registration *registration)
{
	const struct key_entry *old = key_find(device, registration->key);

	if (!check_registration(device, old, domain, registration))
		return false;

	struct fast_region *fast = to_fast(old->owner);
	struct key_entry entry = invalid_entry(&fast->region, registration->key);
	const struct piece *pieces = fast->mapped.pieces;
	uint32_t count = fast->mapped.count;

	fast->live.count = count;
	memcpy(fast->live.pieces, pieces, (count + 1) * sizeof(*pieces));
	entry.rights = (registration->access & (IBV_ACCESS_LOCAL_WRITE | ACCESS_REMOTE)) |
		       ACCESS_LOCAL_READ;
	entry.backing = count == 1 ? BACKING_PLAIN : BACKING_SCATTERED;
	entry.host = pieces[0].host;
	entry.iova = registration->access & IBV_ACCESS_ZERO_BASED ? 0 : entry.host;
	entry.length = pieces[count].offset;
	key_replace(device, entry);
	return true;
}

void fast_invalidate(struct region *region, uint32_t key)
{
	key_replace(region->object.device, invalid_entry(region, key));
}

void *fast_locate(const struct key_entry *entry, uint64_t address, uint32_t *length)
{
	const struct piece_list *live = &to_fast(entry->owner)->live;
	const struct piece *piece = live->pieces;
	uint64_t offset = address - entry->iova;

	for (uint32_t left = live->count; left > 1; left -= left / 2)
		if (piece[left / 2].offset <= offset)
			piece += left / 2;
	*length = min_u64(*length, piece[1].offset - offset);
	return to_pointer(piece->host + (offset - piece->offset));
}
