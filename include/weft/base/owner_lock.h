/*
 * The lock of a worker, and the only two ways into it.
 *
 * The owner is the application, in a call on the worker's endpoint or in a poll of a queue or counter
 * that is bound to it. So its threading model says how many threads can be the owner at once. An
 * outsider is anybody else, who may come at any time whatever that model is: the service thread, a
 * triggered operation, a poll of an event queue, exit(), and a call on a region, an address vector
 * or another endpoint.
 *
 * Both ways take the same spin lock. They are kept apart so that the owner's can be made cheaper, at
 * the outsiders' cost, in this file alone.
 */
#pragma once

#include <weft/base/lock.h>

struct weft_owner_lock {
	struct weft_lock lock;
};

static inline bool weft_owner_try_enter(struct weft_owner_lock *lock)
{
	return weft_trylock(&lock->lock);
}

static inline void weft_owner_enter(struct weft_owner_lock *lock)
{
	weft_lock(&lock->lock);
}

static inline void weft_owner_exit(struct weft_owner_lock *lock)
{
	weft_unlock(&lock->lock);
}

static inline bool weft_outsider_try_enter(struct weft_owner_lock *lock)
{
	return weft_trylock(&lock->lock);
}

static inline void weft_outsider_enter(struct weft_owner_lock *lock)
{
	weft_lock(&lock->lock);
}

static inline void weft_outsider_exit(struct weft_owner_lock *lock)
{
	weft_unlock(&lock->lock);
}
