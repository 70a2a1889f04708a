#include "device/memory.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

#include "device/fast.h"

NOINLINE void copy_past_cache(void *to, const void *from, size_t length)
{
	size_t done = 0;

#ifdef __x86_64__
	/* Ordinary stores would first read each line from memory. Arm's cores notice by themselves.
	 */
	done = -(uintptr_t)to % CACHE_LINE;
	memcpy(to, from, done);
	for (; length - done >= CACHE_LINE + sizeof(uint64_t); done += CACHE_LINE) {
		const __m128i *source = (const void *)((const char *)from + done);
		__m128i *line = (void *)((char *)to + done);

#pragma GCC unroll 4
		for (size_t i = 0; i < CACHE_LINE / sizeof(*line); i++)
			_mm_stream_si128(line + i, _mm_loadu_si128(source + i));
	}
	/* No lighter fence orders these stores before later ones. */
	_mm_sfence();
#endif
	copy_in_order((char *)to + done, (const char *)from + done, length - done);
}

int memory_populate(uint64_t address, uint64_t length, bool writable)
{
	uint64_t start = address & -(uint64_t)getpagesize();

	if (length && madvise(to_pointer(start), address + length - start,
			      writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ))
		return errno;
	return 0;
}

int memory_check_populating(void)
{
	if (madvise(NULL, 0, MADV_POPULATE_READ) == 0)
		return 0;
	return refuse(EOPNOTSUPP,
		      "madvise(MADV_POPULATE_READ) fails (%s): registering memory needs Linux "
		      "5.14, and no seccomp filter against it",
		      strerror(errno));
}

int memory_check_kernel_copies(void)
{
	if (process_vm_readv(gettid(), NULL, 0, NULL, 0, 0) == 0 &&
	    process_vm_writev(gettid(), NULL, 0, NULL, 0, 0) == 0)
		return 0;
	return refuse(EOPNOTSUPP,
		      "IBV_ACCESS_ON_DEMAND needs process_vm_readv and process_vm_writev, which "
		      "fail (%s): allow them in the seccomp filter",
		      strerror(errno));
}

static bool page_fault(struct device *device, const struct key_entry *entry, uint64_t address,
		       const char *need)
{
	if (entry->backing == BACKING_GUARDED)
		return device_fault(
			device,
			"reaches memory at or after %#" PRIx64
			" that was unmapped or protected while key %#x still registered it",
			address, entry->key);
	return device_fault(device,
			    "reaches a page at or after %#" PRIx64
			    " that is not mapped for %s, through the on-demand key %#x",
			    address, need, entry->key);
}

static void read_scattered(const struct key_entry *entry, uint64_t address, char *to,
			   uint32_t length)
{
	for (uint32_t done = 0, piece; done < length; done += piece) {
		piece = length - done;

		const void *from = fast_locate(entry, address + done, &piece);

		memcpy(to + done, from, piece);
	}
}

static void write_scattered(const struct key_entry *entry, uint64_t address, const char *from,
			    uint32_t length)
{
	for (uint32_t done = 0, piece; done < length; done += piece) {
		piece = length - done;

		void *to = fast_locate(entry, address + done, &piece);

		copy_in_order(to, from + done, piece);
	}
}

/* On-demand memory is copied by the kernel, which reports a missing page instead of faulting. */
NOINLINE bool memory_read_unusual(struct device *device, const struct key_entry *entry,
				  uint64_t address, void *to, uint32_t length)
{
	struct iovec ours = { to, length };
	struct iovec theirs = { to_pointer(key_host_address(entry, address)), length };

	if (entry->backing == BACKING_SCATTERED) {
		read_scattered(entry, address, to, length);
		return true;
	}
	if (entry->backing == BACKING_NULL) {
		memset(to, 0, length);
		return true;
	}
	return process_vm_readv(gettid(), &ours, 1, &theirs, 1, 0) == length ||
	       page_fault(device, entry, address, "reading");
}

NOINLINE bool memory_write_unusual(struct device *device, const struct key_entry *entry,
				   uint64_t address, const void *from, uint32_t length)
{
	uint64_t host = key_host_address(entry, address);
	uint64_t tail = min_u64(length, sizeof(uint64_t));
	struct iovec ours = { (void *)from, length };
	/* The kernel writes the pieces in turn, so the last bytes land last. */
	struct iovec theirs[] = { { to_pointer(host), length - tail },
				  { to_pointer(host + length - tail), tail } };

	if (entry->backing == BACKING_SCATTERED) {
		write_scattered(entry, address, from, length);
		return true;
	}
	if (entry->backing == BACKING_NULL)
		return true;
	return process_vm_writev(gettid(), &ours, 1, theirs, 2, 0) == length ||
	       page_fault(device, entry, address, "writing");
}

_Atomic uint64_t *memory_word(struct device *device, const struct key_entry *entry,
			      uint64_t address)
{
	uint32_t length = sizeof(uint64_t);
	uint64_t host = entry->backing == BACKING_SCATTERED
				? (uintptr_t)fast_locate(entry, address, &length)
				: key_host_address(entry, address);

	if (host % sizeof(uint64_t) || length < sizeof(uint64_t)) {
		device_record_reason(device,
				     "uses rkey %#x, whose iova puts %#" PRIx64
				     " in memory that is not one aligned word",
				     entry->key, address);
		return NULL;
	}
	if (entry->backing != BACKING_PLAIN && entry->backing != BACKING_SCATTERED &&
	    memory_populate(host, sizeof(uint64_t), true)) {
		page_fault(device, entry, address, "writing");
		return NULL;
	}
	return to_pointer(host);
}

bool buffer_check(struct device *device, struct buffer buffer, uint64_t length, uint32_t right)
{
	for (const struct ibv_sge *sge = buffer.sges; length; sge++) {
		if (sge->length && !sge_check(device, sge, buffer.domain, right))
			return false;
		length -= min_u64(length, sge->length);
	}
	return true;
}

/* Drops the entries that end at or before `*offset`. A byte lies there. */
static const struct ibv_sge *skip_to(struct buffer *buffer, uint64_t *offset)
{
	while (*offset >= buffer->sges->length) {
		*offset -= buffer->sges->length;
		buffer->sges++;
		buffer->count--;
	}
	return buffer->sges;
}

NOINLINE const void *buffer_view_pieces(struct device *device, struct buffer buffer,
					uint64_t offset, uint32_t length, void *scratch)
{
	for (uint32_t done = 0; done < length;) {
		const struct ibv_sge *sge = skip_to(&buffer, &offset);
		const struct key_entry *entry =
			sge_check(device, sge, buffer.domain, ACCESS_LOCAL_READ);
		uint32_t piece = min_u64(length - done, sge->length - offset);
		char *to = (char *)scratch + done;
		const void *view =
			entry ? memory_view(device, entry, sge->addr + offset, piece, to) : NULL;

		if (!view || piece == length)
			return view;
		if (view != to)
			memcpy(to, view, piece);
		done += piece;
		offset += piece;
	}
	return scratch;
}

NOINLINE bool buffer_write_pieces(struct device *device, struct buffer buffer, uint64_t offset,
				  const void *from, uint32_t length, uint32_t total)
{
	if (!length)
		return true;
	skip_to(&buffer, &offset);
	if (!buffer_check(device, buffer, offset + length, IBV_ACCESS_LOCAL_WRITE))
		return false;
	for (uint32_t done = 0; done < length;) {
		const struct ibv_sge *sge = skip_to(&buffer, &offset);
		uint32_t piece = min_u64(length - done, sge->length - offset);

		if (!memory_write(device, key_slot(device, sge->lkey), sge->addr + offset,
				  (const char *)from + done, piece, total))
			return false;
		done += piece;
		offset += piece;
	}
	return true;
}
