/*
 * A lock for short, frequent holds. Releasing it is a plain store, where a mutex needs a second
 * atomic operation; the price is that a sleeping waiter may miss its wake-up, so it sleeps briefly.
 * Zeroed memory is a free lock.
 */
#pragma once

#include <stdatomic.h>

#include "util/compiler.h"

struct lock {
	_Atomic(void *) holder; /* its thread pointer, or NULL */
	_Atomic uint32_t waiters;
	_Atomic uint32_t has_sleepers; /* a futex */
};

/* Present in a program that is built with ThreadSanitizer, which cannot see our atomics. */
void AnnotateHappensBefore(const char *file, int line, void *address) __attribute__((weak));
void AnnotateHappensAfter(const char *file, int line, void *address) __attribute__((weak));

static inline bool lock_try(struct lock *lock)
{
	void *nobody = NULL;

	if (!atomic_compare_exchange_strong_explicit(&lock->holder, &nobody,
						     __builtin_thread_pointer(),
						     memory_order_acquire, memory_order_relaxed))
		return false;
	if (unlikely(AnnotateHappensAfter))
		AnnotateHappensAfter(__FILE__, __LINE__, lock);
	return true;
}

/* The lock is not fair: whoever takes it in a loop should stand aside while this holds. */
static inline bool lock_has_waiters(const struct lock *lock)
{
	return atomic_load_explicit(&lock->waiters, memory_order_relaxed);
}

/* Waits for the lock until `deadline`, which may be NEVER. Returns whether it has it. */
bool lock_wait(struct lock *lock, uint64_t deadline);
void lock_wake(struct lock *lock);

static inline void lock_take(struct lock *lock)
{
	if (unlikely(!lock_try(lock)))
		lock_wait(lock, UINT64_MAX);
}

/* Whether the caller is a signal handler that has interrupted the holder. */
static inline bool lock_is_interrupted(const struct lock *lock)
{
	return atomic_load_explicit(&lock->holder, memory_order_relaxed) ==
	       __builtin_thread_pointer();
}

static inline bool lock_take_unless_interrupted(struct lock *lock)
{
	if (unlikely(lock_is_interrupted(lock)))
		return false;
	lock_take(lock);
	return true;
}

static inline void lock_release(struct lock *lock)
{
	/* The next holder may free the lock, so it is not read again. */
	bool has_sleepers = atomic_load_explicit(&lock->has_sleepers, memory_order_relaxed);

	if (unlikely(has_sleepers))
		atomic_store(&lock->has_sleepers, 0);
	if (unlikely(AnnotateHappensBefore))
		AnnotateHappensBefore(__FILE__, __LINE__, lock);
	atomic_store_explicit(&lock->holder, NULL, memory_order_release);
	if (unlikely(has_sleepers))
		lock_wake(lock);
}
