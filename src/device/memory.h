/*
 * Reading and writing the program's memory, through a key or a scatter/gather list. A failure sets
 * device->reason. Keys are looked up on every use, so that a deregistered region is never touched.
 */
#pragma once

#include "device/keys.h"
#include "util/copy.h"

/* The local memory of one work request. */
struct buffer {
	const struct ibv_sge *sges;
	uint32_t count;
	uint32_t domain;
};

/* Field by field: a wide load of what the program has just stored in pieces would stall. */
static inline uint32_t sge_copy(struct ibv_sge *to, const volatile struct ibv_sge *from)
{
	to->addr = from->addr;
	to->lkey = from->lkey;
	return to->length = from->length;
}

/*
 * Copies a piece of a message so that its last 8 bytes land last, and are written only once:
 * programs poll a message's last 8, which may begin in the piece before its last, and may reuse
 * them at once.
 */
static inline void copy_in_order(void *to, const void *from, size_t length)
{
	typedef uint64_t __attribute__((aligned(1), may_alias)) word;
	typedef uint32_t __attribute__((aligned(1), may_alias)) half_word;
	size_t body = length > sizeof(word) ? length - sizeof(word) : 0;

	if (body)
		copy_payload(to, from, body);
	/* Orders all earlier data before the last bytes. */
	atomic_thread_fence(memory_order_release);
#ifdef __SANITIZE_THREAD__
	/* The same store as below, in the form that ThreadSanitizer, which sees no fence, knows. */
	if (length >= sizeof(word) && ((uintptr_t)to + body) % sizeof(word) == 0) {
		atomic_store_explicit((_Atomic uint64_t *)((char *)to + body),
				      *(const word *)((const char *)from + body),
				      memory_order_release);
		return;
	}
#endif
	if (likely(length >= sizeof(word))) {
		*(volatile word *)((char *)to + body) = *(const word *)((const char *)from + body);
	} else if (length == sizeof(half_word)) {
		*(volatile half_word *)to = *(const half_word *)from;
	} else {
		for (size_t i = 0; i < length; i++) {
			atomic_thread_fence(memory_order_release); /* likewise, byte by byte */
			((volatile char *)to)[i] = ((const char *)from)[i];
		}
	}
	/* Orders the last bytes before the next piece or message. */
	atomic_thread_fence(memory_order_release);
}

/* A message this long would push itself out of the cache, along with its source. */
#define UNCACHED_MESSAGE (12u << 20)
#define UNCACHED_PIECE (16u << 10)

/* The same for a long piece of such a message, which goes straight to memory. */
void copy_past_cache(void *to, const void *from, size_t length);

bool memory_read_unusual(struct device *device, const struct key_entry *entry, uint64_t address,
			 void *to, uint32_t length);
bool memory_write_unusual(struct device *device, const struct key_entry *entry, uint64_t address,
			  const void *from, uint32_t length);

/* Returns these bytes of a checked range: in place if it can, else copied to `scratch`. */
static inline const void *memory_view(struct device *device, const struct key_entry *entry,
				      uint64_t address, uint32_t length, void *scratch)
{
	if (likely(entry->backing == BACKING_PLAIN))
		return to_pointer(key_host_address(entry, address));
	return memory_read_unusual(device, entry, address, scratch, length) ? scratch : NULL;
}

/* Writes to a checked range; `total` is the length of the message, or 0 if that is unknown. */
static ALWAYS_INLINE bool memory_write(struct device *device, const struct key_entry *entry,
				       uint64_t address, const void *from, uint32_t length,
				       uint32_t total)
{
	void *to = to_pointer(key_host_address(entry, address));

	if (unlikely(entry->backing != BACKING_PLAIN))
		return memory_write_unusual(device, entry, address, from, length);
	if (unlikely(total >= UNCACHED_MESSAGE && length >= UNCACHED_PIECE))
		copy_past_cache(to, from, length);
	else
		copy_in_order(to, from, length);
	return true;
}

/* The word at a checked and aligned address, ready for an atomic operation; or NULL. */
_Atomic uint64_t *memory_word(struct device *device, const struct key_entry *entry,
			      uint64_t address);

/* Faults a range in, as registration does. Returns 0 or an errno value. Needs no lock. */
int memory_populate(uint64_t address, uint64_t length, bool writable);
/* Each refuses if this kernel, or a seccomp filter, lacks what registration or paging needs. */
int memory_check_populating(void);
int memory_check_kernel_copies(void);

static ALWAYS_INLINE const struct key_entry *
sge_check(struct device *device, const struct ibv_sge *sge, uint32_t domain, uint32_t right)
{
	return key_check(device, (struct access){ .key = sge->lkey,
						  .domain = domain,
						  .right = right,
						  .address = sge->addr,
						  .length = sge->length });
}

/* Checks the entries that hold a buffer's first `length` bytes. */
bool buffer_check(struct device *device, struct buffer buffer, uint64_t length, uint32_t right);

const void *buffer_view_pieces(struct device *device, struct buffer buffer, uint64_t offset,
			       uint32_t length, void *scratch);
bool buffer_write_pieces(struct device *device, struct buffer buffer, uint64_t offset,
			 const void *from, uint32_t length, uint32_t total);

/* As memory_view(). The buffer is long enough, and `length` is not 0. */
static ALWAYS_INLINE const void *buffer_view(struct device *device, struct buffer buffer,
					     uint64_t offset, uint32_t length, void *scratch)
{
	const struct ibv_sge *sge = buffer.sges;

	if (unlikely(offset + length > sge->length))
		return buffer_view_pieces(device, buffer, offset, length, scratch);

	const struct key_entry *entry = sge_check(device, sge, buffer.domain, ACCESS_LOCAL_READ);

	return entry ? memory_view(device, entry, sge->addr + offset, length, scratch) : NULL;
}

/* As memory_write(). The buffer is long enough. If a key is bad, nothing is written. */
static ALWAYS_INLINE bool buffer_write(struct device *device, struct buffer buffer, uint64_t offset,
				       const void *from, uint32_t length, uint32_t total)
{
	const struct ibv_sge *sge = buffer.sges;

	if (unlikely(!length || offset + length > sge->length))
		return buffer_write_pieces(device, buffer, offset, from, length, total);

	const struct key_entry *entry =
		sge_check(device, sge, buffer.domain, IBV_ACCESS_LOCAL_WRITE);

	return entry && memory_write(device, entry, sge->addr + offset, from, length, total);
}
