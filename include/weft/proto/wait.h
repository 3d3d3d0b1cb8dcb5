/*
 * What a queue, a counter or a set of them needs to make progress and to sleep: the workers that
 * feed it, and a waiter for each sleeper.
 *
 * A sleeper arms its waiter, which is an eventfd, and then looks for news; a producer publishes its
 * news and then looks for waiters. Both use the same lock, or sequential consistency, so one always
 * sees the other.
 *
 * Where the application serialises its polls, any thread may still open and close endpoints. So the
 * polling thread walks the sources without the lock only until another thread has to change them.
 * That one pays for both, with a barrier on all threads.
 *
 * Ownership: embedded in what is waited for.
 * Locking: the lock over the workers is taken before any worker's own. Under the waiters', only that
 * of a set is taken. The caller serialises attaching, detaching, joining and leaving on one wait.
 */
#pragma once

#include <rdma/fi_eq.h>
#include <weft/base/clock.h>
#include <weft/base/list.h>
#include <weft/base/lock.h>
#include <weft/link/progress.h>
#include <weft/proto/trigger.h>

struct weft_waiter;

struct weft_wait_source {
	struct weft_link_set *links;
	int fd; /* readable when it has work, once it is armed */
	size_t attachments;

	bool parked;
	uint64_t idle_since; /* or 0 */
	struct weft_wait_source *next_busy;
};

/* See cq/idle.h. */
struct weft_idle {
	struct weft_wait_source *busy;
	bool listed; /* that list has all that are not parked, as of so many unparks */
	uint64_t unparks;
	size_t parked;
	bool all_automatic; /* each source has been armed for a sleep once */
	int epoll_fd;	    /* or -1 */
	uint64_t check_at;
};

/* A wait's place in a wait set or a poll set. Ownership: its joiner's. */
struct weft_membership {
	struct weft_wait *wait, *set;
	struct weft_list of_wait; /* under the wait's waiter_lock */
	struct weft_list noted;	  /* under the set's */
	uint64_t seen;
	void *const *context; /* where a poll set finds what it reports */
};

/* Why a producer has to tell of its news. */
enum {
	WEFT_WAIT_ARMED = 1 << 0,
	WEFT_WAIT_IN_SET = 1 << 1,
};

struct weft_wait {
	struct weft_lock lock;
	bool serialised; /* the application polls from one thread at a time */
	/* If so: whether a thread walks the sources without the lock; and the one that may, or 0. */
	atomic_bool walking;
	_Atomic uintptr_t walker;
	struct weft_wait_source *sources;
	size_t source_count;
	struct weft_triggers *triggers; /* fired by progress; may be NULL */

	_Atomic uint8_t listeners;
	struct weft_lock waiter_lock;
	enum fi_wait_obj kind;
	struct weft_list armed_waiters, spare;

	/* Whether there is something to read. Each observer has its own seen, which starts at 0. */
	bool (*has_news)(struct weft_wait *wait, uint64_t *seen);

	/* Under lock: what the application sleeps on by itself, made on first need. */
	int epoll_fd;
	struct weft_waiter *public_waiter;
	uint64_t seen;

	struct weft_idle idle;

	/* A set has the sources of all its members, and asks those for news that have told of any. */
	struct weft_list memberships;
	atomic_bool noted;     /* all of those are listed in their sets, or being asked */
	bool always_asked;     /* its has_news has to come before each sleep */
	struct weft_wait *set; /* the wait set, which is slept on in its place; or NULL */
	struct weft_membership in_set;
	struct weft_list noted_members;
	atomic_size_t member_count;
};

/* A set has no has_news of its own. */
void weft_wait_init(struct weft_wait *wait, bool (*has_news)(struct weft_wait *, uint64_t *));
/* Joins a wait set for good, before anything is attached. */
void weft_wait_join(struct weft_wait *wait, struct weft_wait *set);
/* For a poll set. The membership has its wait, set and context. */
int weft_membership_begin(struct weft_membership *membership);
void weft_membership_end(struct weft_membership *membership);
/* NULL if it is no member of that set. */
struct weft_membership *weft_membership_find(struct weft_wait *wait, const struct weft_wait *set);
/* Gives the contexts of at most so many members that have news, and returns their number. */
size_t weft_wait_collect(struct weft_wait *set, void **contexts, size_t most);
/* It has no workers, members or sleepers left. */
void weft_wait_fini(struct weft_wait *wait);

/* The worker has started. Attachments are counted; after the last detach it is left alone. */
int weft_wait_attach(struct weft_wait *wait, struct weft_link_set *links, int fd);
void weft_wait_detach(struct weft_wait *wait, struct weft_link_set *links);

/* The rest of weft_wait_progress(). */
void weft_wait_progress_each(struct weft_wait *wait);

static inline void weft_wait_progress(struct weft_wait *wait)
{
	store_relaxed(&wait->walking, true);
	atomic_signal_fence(memory_order_seq_cst);
	if (likely(atomic_load_explicit(&wait->walker, memory_order_acquire) == weft_thread_id() &&
		   wait->source_count == 1)) {
		weft_progress_poll(wait->sources->links);
		atomic_store_explicit(&wait->walking, false, memory_order_release);
	} else {
		weft_wait_progress_each(wait);
	}
	if (wait->triggers)
		weft_triggers_progress(wait->triggers);
}

/* For the application's own sleep: counts each change of a counter once. */
bool weft_wait_has_news(struct weft_wait *wait);

/* libfabric's timeouts are in milliseconds, and a negative one is endless. */
static inline uint64_t weft_deadline(int timeout)
{
	return timeout < 0 ? WEFT_NEVER : weft_now() + (uint64_t)timeout * WEFT_MILLISECOND;
}

/*
 * Makes progress, at least once, and sleeps until done says so. Else -FI_ETIMEDOUT, -FI_EINTR after
 * a signal handler has run, or what kept it from sleeping.
 */
int weft_wait_until(struct weft_wait *wait, bool (*done)(void *argument), void *argument,
		    uint64_t deadline);

/* The descriptor of FI_GETWAIT, or an error. */
int weft_wait_fd(struct weft_wait *wait);
/* After 0 that descriptor is readable when there is news or work. Else -FI_EAGAIN. */
int weft_wait_try(struct weft_wait *wait);

void weft_wait_signal_with_set(struct weft_wait *wait);

/* Any thread may call this under any lock, after it has published news. */
static inline void weft_wait_wake(struct weft_wait *wait)
{
	if (unlikely(atomic_load(&wait->listeners)))
		weft_wait_signal_with_set(wait);
}
