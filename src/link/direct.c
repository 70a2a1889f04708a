/*
 * Writing to a peer's memory through /proc/PID/mem. The writer raises its flag, fences, and then
 * reads the peer's board; a peer that revokes a right changes its board, fences, and then reads the
 * flag. So either the writer sees the change, or the peer waits for the write.
 */
#include <fcntl.h>
#include <stdio.h>
#include <sys/uio.h>
#include <unistd.h>

#include "link/rings.h"
#include "util/local.h"

enum {
	SPINS_BEFORE_SLEEPING = 1000
};

/* The kernel's ptrace rules decide. /proc may be another PID namespace's, hence the nonce. */
static void open_memory(struct outlet *outlet)
{
	char name[32];
	uint64_t nonce;

	outlet->tried_memory = true;
	snprintf(name, sizeof(name), "/proc/%d/mem", outlet->end.pid);
	outlet->memory = open(name, O_RDWR | O_CLOEXEC);
	if (outlet->memory >= 0 && (pread(outlet->memory, &nonce, sizeof(nonce),
					  (off_t)outlet->board.head->address) != sizeof(nonce) ||
				    nonce != outlet->board.head->nonce))
		close_descriptor(&outlet->memory);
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
	atomic_store_explicit(&outlet->end.ring->writes_directly, 1, memory_order_relaxed);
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
	/* The kernel copies one piece after the other, so the last bytes land last. */
	struct iovec pieces[] = { { (void *)data, body }, { (char *)data + body, length - body } };

	if (!body)
		return pwrite(outlet->memory, data, length, (off_t)address) == length;
	return pwritev(outlet->memory, pieces, 2, (off_t)address) == length;
}

static void await_write(const struct ring_end *end)
{
	for (int spins = 0; atomic_load_explicit(&end->ring->writes_directly, memory_order_acquire);
	     spins++) {
		if (spins > SPINS_BEFORE_SLEEPING && ring_end_is_dead(end, 1))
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
