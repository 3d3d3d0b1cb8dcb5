/*
 * A lock for paths that are rarely contended: one atomic instruction to take, a plain store to
 * drop. A waiter spins, then yields, then naps. All zeroes is unlocked.
 */
#pragma once

#include <pthread.h>
#include <weft/base/compiler.h>

struct weft_lock {
	atomic_bool held;
};

void weft_lock_contended(struct weft_lock *lock);

/* One step of a wait for another thread or a device. Start rounds at 0. */
void weft_back_off(unsigned int *rounds);
/* The same where that thread may need this core, or a lock that the waiter keeps taking. */
void weft_nap(void);

static inline bool weft_trylock(struct weft_lock *lock)
{
	return !atomic_exchange_explicit(&lock->held, true, memory_order_acquire);
}

static inline void weft_lock(struct weft_lock *lock)
{
	if (unlikely(!weft_trylock(lock)))
		weft_lock_contended(lock);
}

static inline void weft_unlock(struct weft_lock *lock)
{
	atomic_store_explicit(&lock->held, false, memory_order_release);
}

/* Not 0, and unlike that of any other living thread. */
static inline uintptr_t weft_thread_id(void)
{
#if __GNUC__ >= 11 || __clang_major__ >= 14
	return (uintptr_t)__builtin_thread_pointer();
#else
	return (uintptr_t)pthread_self();
#endif
}

/* Has every thread of the process pass a full memory barrier, so that theirs can be the compiler's alone. */
void weft_fence_all_threads(void);
