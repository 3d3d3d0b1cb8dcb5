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
 *
 * A watcher can learn that anybody has come, at no cost to the ways in. It parks the lock, which leaves
 * that held. Whoever finds it so takes it over, and tells the watcher.
 */
#pragma once

#include <weft/base/lock.h>
#include <weft/base/service.h>

/* Its task may sleep until one of the locks that it has parked is entered. */
struct weft_lock_watcher {
	struct weft_task task;
	atomic_int state;
};

struct weft_owner_lock {
	struct weft_lock lock;
	atomic_bool parked;
	struct weft_lock_watcher *watcher; /* from the parking until the owner comes; else NULL */
};

/* For one who has found the lock held. Returns whether it was parked, and is now the caller's. */
WEFT_COLD bool weft_owner_lock_unpark(struct weft_owner_lock *lock, bool owner);
void weft_owner_lock_contended(struct weft_owner_lock *lock, bool owner);

/* It calls nothing, so it also fails on a parked lock. */
static inline bool weft_owner_try_enter(struct weft_owner_lock *lock)
{
	return weft_trylock(&lock->lock);
}

static inline void weft_owner_enter(struct weft_owner_lock *lock)
{
	if (unlikely(!weft_trylock(&lock->lock)))
		weft_owner_lock_contended(lock, true);
}

static inline void weft_owner_exit(struct weft_owner_lock *lock)
{
	weft_unlock(&lock->lock);
}

static inline bool weft_outsider_try_enter(struct weft_owner_lock *lock)
{
	return weft_trylock(&lock->lock) || weft_owner_lock_unpark(lock, false);
}

static inline void weft_outsider_enter(struct weft_owner_lock *lock)
{
	if (unlikely(!weft_trylock(&lock->lock)))
		weft_owner_lock_contended(lock, false);
}

/* The watcher has yet to hear of the owner. */
static inline void weft_outsider_exit(struct weft_owner_lock *lock)
{
	if (lock->watcher)
		atomic_store_explicit(&lock->parked, true, memory_order_release);
	else
		weft_unlock(&lock->lock);
}

/* Tells nobody. Sets *used if it finds the lock other than parked. */
bool weft_watcher_try_enter(struct weft_owner_lock *lock, bool *used);
/* Leaves the lock parked. The watcher must outlive it. */
void weft_watcher_exit(struct weft_owner_lock *lock, struct weft_lock_watcher *watcher);
/* Any thread may say that something has happened. That wakes the task if it sleeps. */
void weft_watcher_note(struct weft_lock_watcher *watcher);
/* For the task: true if nothing has happened since the last call, and then it is to sleep. */
bool weft_watcher_may_sleep(struct weft_lock_watcher *watcher);
