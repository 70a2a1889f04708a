#include "util/lock.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/clock.h"

enum {
	SPINS = 50,
	LAST_SPINS = 4,
};

/* Bounds the wait when a holder was stopped between its look for sleepers and its release. */
#define LONGEST_SLEEP (1 * MILLISECOND)

static bool spin(struct lock *lock, int spins)
{
	for (; spins && !lock_try(lock); spins--)
		cpu_relax();
	return spins;
}

NOINLINE bool lock_wait(struct lock *lock, uint64_t deadline)
{
	struct timespec limit = clock_to_timespec(LONGEST_SLEEP);
	int saved = errno;
	bool has_it;

	atomic_fetch_add_explicit(&lock->waiters, 1, memory_order_relaxed);
	while (!(has_it = spin(lock, SPINS)) && clock_now() < deadline) {
		atomic_store(&lock->has_sleepers, 1);
		/* Outlasts a release that has already looked for sleepers. */
		has_it = spin(lock, LAST_SPINS);
		if (has_it)
			break;
		syscall(SYS_futex, &lock->has_sleepers, FUTEX_WAIT_PRIVATE, 1, &limit, NULL, 0);
	}
	atomic_fetch_sub_explicit(&lock->waiters, 1, memory_order_relaxed);
	errno = saved;
	return has_it;
}

NOINLINE void lock_wake(struct lock *lock)
{
	syscall(SYS_futex, &lock->has_sleepers, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}
