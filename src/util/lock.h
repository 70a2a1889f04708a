/*
 * A lock for short, frequent holds. Releasing it is a plain store, where a mutex needs a second
 * atomic operation; the price is that a sleeping waiter may miss its wake-up, so it sleeps briefly.
 * It is built on a pthread spin lock so that thread checkers see it.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "util/compiler.h"

struct lock {
	pthread_spinlock_t held;
	_Atomic uint32_t waiters;
	_Atomic uint32_t has_sleepers; /* a futex */
	_Atomic uintptr_t taker;       /* the thread that took it last */
};

static inline void lock_init(struct lock *lock)
{
	pthread_spin_init(&lock->held, PTHREAD_PROCESS_PRIVATE);
	atomic_init(&lock->waiters, 0);
	atomic_init(&lock->has_sleepers, 0);
	atomic_init(&lock->taker, 0);
}

static inline bool lock_try(struct lock *lock)
{
	if (pthread_spin_trylock(&lock->held))
		return false;
	atomic_store_explicit(&lock->taker, (uintptr_t)__builtin_thread_pointer(),
			      memory_order_relaxed);
	return true;
}

/* The lock is not fair: whoever takes it in a loop should stand aside while this holds. */
static inline bool lock_has_waiters(const struct lock *lock)
{
	return atomic_load_explicit(&lock->waiters, memory_order_relaxed);
}

/* Waits for the lock until `deadline`, which may be NEVER. Returns whether it has it. */
bool lock_wait(struct lock *lock, uint64_t deadline);
/* Takes the lock, unless the caller is a signal handler that has interrupted its holder. */
bool lock_take_unless_interrupted(struct lock *lock);
void lock_release_and_wake(struct lock *lock);

static inline void lock_take(struct lock *lock)
{
	if (unlikely(!lock_try(lock)))
		lock_wait(lock, UINT64_MAX);
}

static inline void lock_release(struct lock *lock)
{
	if (unlikely(atomic_load_explicit(&lock->has_sleepers, memory_order_relaxed)))
		lock_release_and_wake(lock);
	else
		pthread_spin_unlock(&lock->held);
}
