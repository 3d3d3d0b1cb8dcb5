/*
 * Driving a link set. A pass polls each link once. A tick does the slow work as well: handshakes,
 * timers and urgent messages. The application drives both when it polls, and the service thread
 * when it does not.
 *
 * Locking: the worker's lock, which callers hold unless a function says otherwise.
 */
#pragma once

#include <weft/link/link_set.h>

/*
 * The application's poll, which takes the lock. It does nothing while another thread holds that.
 * Both return how much they did.
 */
unsigned int weft_progress_poll(struct weft_link_set *set);
unsigned int weft_progress_poll_locked(struct weft_link_set *set);
/*
 * Comes before a sleep on weft_progress_fd(), and takes the lock. False if there is work. Turns
 * automatic progress on for good.
 */
bool weft_progress_arm(struct weft_link_set *set);

/*
 * Arms the links for a poller, who then leaves the set out until weft_progress_fd() is readable, or
 * weft_progress_unparks has changed and the set is armed no more. It takes the lock, and gives false
 * if there is work.
 */
bool weft_progress_park(struct weft_link_set *set);
extern _Atomic uint64_t weft_progress_unparks;
void weft_progress_disarm(struct weft_link_set *set);

/* For a poll that has left the set out: the watcher of its lock learns that the owner has come. */
static inline void weft_progress_note_owner(struct weft_link_set *set)
{
	if (atomic_load(&set->progress.started) && unlikely(load_relaxed(&set->lock->parked)) &&
	    weft_owner_lock_unpark(set->lock, true))
		weft_owner_exit(set->lock);
}

/* It needs no lock. */
static inline bool weft_progress_is_armed(const struct weft_link_set *set)
{
	return load_relaxed(&set->progress.armed);
}

/* Any thread may call this, with or without the lock. */
void weft_progress_tick_soon(struct weft_link_set *set);
/* Each tick forgets all such times, so whoever still needs one asks again. */
void weft_progress_tick_at(struct weft_link_set *set, uint64_t when);
/* Has the service thread raise slow_tick in a tenth of a second. It polls no link for that. */
void weft_progress_slow_tick_later(struct weft_link_set *set);
/*
 * Data is held back for which the application has no reason to poll. Even under manual progress,
 * the service thread then polls from time to time, until that has left.
 */
void weft_progress_poll_later(struct weft_link_set *set);

/*
 * The worker has something slow to do without its lock. Has work_unlocked raised at the end of the
 * application's next poll, or else by the service thread in a millisecond. It needs no lock.
 */
void weft_progress_work_unlocked(struct weft_link_set *set);
/* Has passes poll the further rails again, which they leave out while those are idle. */
void weft_progress_rouse_rails(struct weft_link_set *set);

/* There is work that no descriptor will announce. */
static inline void weft_progress_wake(struct weft_link_set *set)
{
	if (unlikely(weft_progress_is_armed(set)))
		weft_progress_disarm(set);
}

/* The program has posted, and its next poll must not leave the set out. */
static inline void weft_progress_note_post(struct weft_link_set *set)
{
	if (unlikely(set->progress.parked))
		weft_progress_disarm(set);
}

/* Until then, the service thread hears of urgent messages only by the control descriptors. */
static inline bool weft_progress_is_automatic(const struct weft_link_set *set)
{
	return load_relaxed(&set->progress.automatic);
}

/* While there is a backlog, each pass raises drain_backlog after it has polled the links. */
static inline void weft_progress_set_backlog(struct weft_link_set *set, bool has_backlog)
{
	set->progress.has_backlog = has_backlog;
}

static inline int weft_progress_fd(const struct weft_link_set *set)
{
	return set->data_fds.fd;
}

static inline bool weft_progress_in_service(const struct weft_link_set *set)
{
	return set->progress.in_service;
}

/* Has the application's next poll make a tick, and wakes nobody. */
static inline void weft_progress_tick_on_poll(struct weft_link_set *set)
{
	atomic_store(&set->progress.tick_wanted, true);
}

static inline bool weft_progress_in_background(const struct weft_link_set *set)
{
	return set->progress.in_background;
}
