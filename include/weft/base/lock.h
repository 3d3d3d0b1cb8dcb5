/*
 * A lock for paths that are rarely contended: one atomic instruction to take, a plain store to
 * drop. A waiter spins, then yields, then naps. All zeroes is unlocked.
 */
#pragma once

#include <weft/base/compiler.h>

struct weft_lock {
	atomic_bool held;
};

void weft_lock_contended(struct weft_lock *lock);

/* One step of a wait for another thread or a device. Start rounds at 0. */
void weft_back_off(unsigned int *rounds);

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
