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
};

static inline void lock_init(struct lock *lock)
{
	pthread_spin_init(&lock->held, PTHREAD_PROCESS_PRIVATE);
	atomic_init(&lock->waiters, 0);
	atomic_init(&lock->has_sleepers, 0);
}

static inline bool lock_try(struct lock *lock)
{
	return !pthread_spin_trylock(&lock->held);
}

/* The lock is not fair: whoever takes it in a loop should stand aside while this holds. */
static inline bool lock_has_waiters(const struct lock *lock)
{
	return atomic_load_explicit(&lock->waiters, memory_order_relaxed);
}

/* Waits for the lock until `deadline`, which may be NEVER. Returns whether it has it. */
bool lock_wait(struct lock *lock, uint64_t deadline);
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
