#include <weft/base/owner_lock.h>

/* Lets the call that has woken the watcher end first. */
#define WAKE_DELAY (10 * WEFT_MILLISECOND)

enum {
	ASLEEP,
	QUIET,
	NOTED
};

void weft_watcher_note(struct weft_lock_watcher *watcher)
{
	if (atomic_load(&watcher->state) != NOTED &&
	    atomic_exchange(&watcher->state, NOTED) == ASLEEP)
		weft_task_wake(&watcher->task, weft_now() + WAKE_DELAY);
}

bool weft_watcher_may_sleep(struct weft_lock_watcher *watcher)
{
	if (atomic_compare_exchange_strong(&watcher->state, &(int){ QUIET }, ASLEEP))
		return true;
	atomic_store(&watcher->state, QUIET);
	return false;
}

static bool take_parked(struct weft_owner_lock *lock)
{
	return load_relaxed(&lock->parked) &&
	       atomic_exchange_explicit(&lock->parked, false, memory_order_acquire);
}

bool weft_owner_lock_unpark(struct weft_owner_lock *lock, bool owner)
{
	if (!take_parked(lock))
		return false;
	weft_watcher_note(lock->watcher);
	if (owner)
		lock->watcher = NULL;
	return true;
}

void weft_owner_lock_contended(struct weft_owner_lock *lock, bool owner)
{
	unsigned int rounds = 0;

	while (load_relaxed(&lock->lock.held) ? !weft_owner_lock_unpark(lock, owner) :
						!weft_trylock(&lock->lock))
		weft_back_off(&rounds);
}

bool weft_watcher_try_enter(struct weft_owner_lock *lock, bool *used)
{
	if (take_parked(lock))
		return true;
	if (!weft_trylock(&lock->lock))
		return false;
	*used = true;
	return true;
}

void weft_watcher_exit(struct weft_owner_lock *lock, struct weft_lock_watcher *watcher)
{
	lock->watcher = watcher;
	weft_outsider_exit(lock);
}
