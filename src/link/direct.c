/*
 * Writing to a peer's memory through /proc/PID/mem. The writer raises its flag, fences, and then
 * reads the peer's board; a peer that revokes a right changes its board, fences, and then reads the
 * flag. So either the writer sees the change, or the peer waits for the write.
 *
 * A writer that is stopped with its flag raised would keep the peer waiting. So the write's last
 * iovec is an empty one whose length, the gate, lies in the ring. The peer can make that invalid,
 * and the kernel then refuses the whole call. Since no thread stops in the middle of a call, a
 * writer that is seen stopped after that has either written or never will.
 */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "link/rings.h"
#include "util/local.h"
#include "util/process.h"

enum {
	SPINS_BEFORE_SLEEPING = 1000,
	PIECES = 3, /* the body, the last bytes, and the gate */
};

#define GATE_CLOSED SIZE_MAX

/* Maps the ring's first page again behind a private one, so that the peer can change only the gate.
 */
static struct iovec *map_pieces(struct ring *ring)
{
	size_t page = getpagesize();
	char *pages =
		mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (pages == MAP_FAILED)
		return NULL;
	if (mremap(ring, 0, page, MREMAP_MAYMOVE | MREMAP_FIXED, pages + page) != MAP_FAILED)
		return (struct iovec *)(void *)(pages + page + sizeof(ring->gate)) - PIECES;
	munmap(pages, 2 * page);
	return NULL;
}

/* The kernel's ptrace rules decide. /proc may be another PID namespace's, hence the nonce. */
static void open_memory(struct outlet *outlet)
{
	char name[32];
	uint64_t nonce;

	outlet->tried_memory = true;
	snprintf(name, sizeof(name), "/proc/%d/mem", outlet->end.pid);
	outlet->memory = open(name, O_RDWR | O_CLOEXEC);
	if (outlet->memory >= 0 &&
	    pread(outlet->memory, &nonce, sizeof(nonce), (off_t)outlet->board.head->address) ==
		    sizeof(nonce) &&
	    nonce == outlet->board.head->nonce)
		outlet->pieces = map_pieces(outlet->end.ring);
	if (!outlet->pieces)
		close_descriptor(&outlet->memory);
}

void outlet_close_memory(struct outlet *outlet)
{
	size_t page = getpagesize();

	close_descriptor(&outlet->memory);
	if (outlet->pieces)
		munmap(to_pointer((uintptr_t)outlet->pieces & -page), 2 * page);
}

bool outlet_can_write_directly(struct outlet *outlet)
{
	uint32_t sleep =
		atomic_load_explicit(&outlet->end.ring->consumer_sleep, memory_order_relaxed);

	if (!sleep || sleep == outlet->end.woke || !outlet->board.head)
		return false;
	if (unlikely(!outlet->tried_memory))
		open_memory(outlet);
	return outlet->memory >= 0;
}

bool outlet_is_drained(struct outlet *outlet)
{
	return ring_consumed(outlet->end.ring).slots == outlet->end.position.slots;
}

void outlet_begin_direct(struct outlet *outlet)
{
	atomic_store_explicit(&outlet->end.ring->gate, 0, memory_order_relaxed);
	/* Release: a peer that sees the flag closes the gate after this has opened it. */
	atomic_store_explicit(&outlet->end.ring->writes_directly, 1, memory_order_release);
	/* Orders the flag before all that is read from the board. */
	atomic_thread_fence(memory_order_seq_cst);
}

void outlet_end_direct(struct outlet *outlet)
{
	atomic_store_explicit(&outlet->end.ring->writes_directly, 0, memory_order_release);
}

bool outlet_write_directly(struct outlet *outlet, uint64_t address, const void *data,
			   uint32_t length)
{
	size_t body = length - min_u64(length, sizeof(uint64_t));
	struct iovec *pieces = outlet->pieces;
	int unused = !body;

	/* The kernel copies one piece after the other, so the last bytes land last. */
	pieces[0] = (struct iovec){ (void *)data, body };
	pieces[1] = (struct iovec){ (char *)data + body, length - body };
	/* The C library's call would handle cancellation, at the cost of four atomic operations. */
	return syscall(SYS_pwritev, outlet->memory, pieces + unused, PIECES - unused, address,
		       address >> 32) == length;
}

static bool can_still_write(const struct ring_end *end)
{
	/* Sequentially consistent: the gate is closed before the look at the writer. */
	atomic_store(&end->ring->gate, GATE_CLOSED);
	return !ring_end_is_dead(end, 1) && !process_is_stopped(end->pid);
}

static void await_write(const struct ring_end *end)
{
	for (int spins = 0; atomic_load_explicit(&end->ring->writes_directly, memory_order_acquire);
	     spins++) {
		if (spins > SPINS_BEFORE_SLEEPING && !can_still_write(end))
			return;
		cpu_relax();
	}
}

NOINLINE void rings_await_direct_writes(struct rings *rings)
{
	/* Orders the changes to the board before the looks at the flags. */
	atomic_thread_fence(memory_order_seq_cst);
	list_for_each(struct inlet, inlet, &rings->inlets, end.link)
		await_write(&inlet->end);
}
