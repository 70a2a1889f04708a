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

/*
 * A holder that was stopped between its look for sleepers and its release wakes nobody, so sleeps
 * are timed. They grow, since on a crowded machine a holder may be off the CPU for long.
 */
#define FIRST_SLEEP (1 * MILLISECOND)
#define LONGEST_SLEEP (32 * MILLISECOND)

static bool spin(struct lock *lock, int spins)
{
	for (; spins && !lock_try(lock); spins--)
		cpu_relax();
	return spins;
}

NOINLINE bool lock_wait(struct lock *lock, uint64_t deadline)
{
	uint64_t sleep = FIRST_SLEEP;
	int saved = errno;
	bool has_it;

	atomic_fetch_add_explicit(&lock->waiters, 1, memory_order_relaxed);
	while (!(has_it = spin(lock, SPINS)) && clock_now() < deadline) {
		atomic_store(&lock->has_sleepers, 1);
		/* Outlasts a release that has already looked for sleepers. */
		has_it = spin(lock, LAST_SPINS);
		if (has_it)
			break;

		struct timespec limit = clock_to_timespec(sleep);

		if (syscall(SYS_futex, &lock->has_sleepers, FUTEX_WAIT_PRIVATE, 1, &limit, NULL,
			    0) &&
		    errno == ETIMEDOUT)
			sleep = min_u64(2 * sleep, LONGEST_SLEEP);
	}
	atomic_fetch_sub_explicit(&lock->waiters, 1, memory_order_relaxed);
	errno = saved;
	return has_it;
}

NOINLINE void lock_wake(struct lock *lock)
{
	syscall(SYS_futex, &lock->has_sleepers, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}
