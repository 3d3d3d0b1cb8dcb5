/*
 * The service thread never waits for the worker's lock. If that is taken, it leaves a flag for the
 * holder's next poll, and tries again later.
 *
 * Under automatic progress it is in one of two states. While the application polls, it only checks
 * every few milliseconds that this is still so. When it finds no poll, it takes over: it makes
 * passes, arms the links, and sleeps until an event or the application's next poll.
 */
#include "core.h"
#include "dormancy.h"
#include "replay.h"

enum {
	CONTROL,
	DATA
};

#define CHECK_MIN WEFT_MILLISECOND
#define CHECK_MAX (8 * WEFT_MILLISECOND)
#define SLOW_TICK_TIME (100 * WEFT_MILLISECOND)
#define POLL_DELAY_MAX (64 * WEFT_MILLISECOND)

enum {
	/* Passes in one hold of the lock. */
	BACKGROUND_PASSES = 16,
	/* Enough to reach an urgent message at the far end of a full queue. */
	URGENT_PASSES = 256,
	/* A polling thread advances handshakes this often: the service thread may share its core. */
	HANDSHAKE_POLLS = 64,
};

_Atomic uint64_t weft_progress_unparks;

static void unpark(struct weft_link_set *set)
{
	if (set->progress.parked)
		atomic_fetch_add(&weft_progress_unparks, 1);
	set->progress.parked = false;
}

void weft_progress_disarm(struct weft_link_set *set)
{
	store_relaxed(&set->progress.armed, false);
	unpark(set);
	if (load_relaxed(&set->progress.automatic))
		weft_task_wake(&set->progress.task, 0);
}

void weft_progress_tick_soon(struct weft_link_set *set)
{
	atomic_store(&set->progress.tick_wanted, true);
	if (!atomic_load(&set->progress.busy_poll.on))
		weft_task_wake(&set->progress.task, 0);
}

void weft_progress_tick_at(struct weft_link_set *set, uint64_t when)
{
	if (when < load_relaxed(&set->progress.tick_at)) {
		atomic_store(&set->progress.tick_at, when);
		weft_task_wake(&set->progress.task, when);
	}
}

void weft_progress_slow_tick_later(struct weft_link_set *set)
{
	uint64_t when;

	if (load_relaxed(&set->progress.slow_tick_at) != WEFT_NEVER)
		return;
	when = weft_now() + SLOW_TICK_TIME;
	atomic_store(&set->progress.slow_tick_at, when);
	weft_task_wake(&set->progress.task, when);
}

/* For the service thread, without the lock. Returns when the next is due. */
static uint64_t slow_tick(struct weft_link_set *set, uint64_t now)
{
	uint64_t when = atomic_load(&set->progress.slow_tick_at);

	if (when > now)
		return when;
	if (!weft_outsider_try_enter(set->lock))
		return now + CHECK_MIN;
	when = !set->closing && set->events->slow_tick(set) ? now + SLOW_TICK_TIME : WEFT_NEVER;
	store_relaxed(&set->progress.slow_tick_at, when);
	weft_batch_flush(set);
	weft_outsider_exit(set->lock);
	return when;
}

void weft_progress_poll_later(struct weft_link_set *set)
{
	if (set->progress.poll_later || load_relaxed(&set->progress.automatic))
		return;
	set->progress.poll_later = true;
	weft_progress_tick_at(set, weft_now() + weft_max(set->progress.poll_delay, CHECK_MIN));
}

void weft_progress_work_unlocked(struct weft_link_set *set)
{
	if (!atomic_exchange(&set->progress.unlocked_wanted, true))
		weft_task_wake(&set->progress.task, weft_now() + CHECK_MIN);
}

static WEFT_COLD bool work_unlocked(struct weft_link_set *set, bool owner)
{
	atomic_exchange(&set->progress.unlocked_wanted, false);
	return set->events->work_unlocked(set, owner);
}

/* These polls get rarer while they achieve nothing, or the application does the work. */
static void schedule_next_poll(struct weft_link_set *set, unsigned int work)
{
	bool polled = atomic_exchange(&set->progress.polled, false);

	set->progress.poll_delay =
		work && !polled ?
			0 :
			weft_min(2 * set->progress.poll_delay + CHECK_MIN, POLL_DELAY_MAX);
	if (set->events->needs_polling(set))
		weft_progress_poll_later(set);
}

WEFT_INLINE unsigned int poll_links(struct weft_link_set *set)
{
	unsigned int work = 0;

	set->in_pass = true;
	for (struct weft_link **link = set->polled; *link; link++)
		work += (*link)->ops->progress(*link);
	return work;
}

WEFT_INLINE unsigned int end_pass(struct weft_link_set *set)
{
	unsigned int work = 0;

	/* Before newer messages to other peers take what this pass has freed. */
	if (unlikely(set->flushing & WEFT_FLUSH_REPLAYS))
		work += weft_replay_continue(set);
	if (unlikely(set->progress.has_backlog))
		work += set->events->drain_backlog(set);
	set->in_pass = false;
	for (struct weft_link **link = set->links; set->flushing && *link; link++) {
		if ((*link)->ops->flush)
			work += (*link)->ops->flush(*link);
	}
	if (unlikely(!weft_list_empty(&set->ending)))
		work += set->cm_ops->reap(set);
	return work;
}

WEFT_INLINE unsigned int make_pass(struct weft_link_set *set)
{
	unsigned int work = poll_links(set);

	return work + end_pass(set);
}

unsigned int weft_progress_pass(struct weft_link_set *set)
{
	unsigned int work;

	set->progress.thorough = true;
	work = make_pass(set);
	set->progress.thorough = false;
	return work;
}

static void arm_links(struct weft_link_set *set, bool urgent_only)
{
	for (struct weft_link **link = set->links; *link; link++) {
		if ((*link)->ops->arm)
			(*link)->ops->arm(*link, urgent_only);
	}
	weft_dormancy_look(set);
}

/* Handshakes, timers, and whatever a link calls urgent. Returns how much the links did. */
static WEFT_COLD unsigned int tick(struct weft_link_set *set)
{
	unsigned int work = 0, done = 1;
	bool manual = !load_relaxed(&set->progress.automatic), poll_due = set->progress.poll_later;

	atomic_exchange(&set->progress.tick_wanted, false);
	atomic_store(&set->progress.tick_at, WEFT_NEVER);
	set->progress.poll_later = false;
	if (set->cm && !set->closing)
		set->cm_ops->tick(set);
	if (!set->closing)
		set->events->tick(set);
	for (struct weft_link **link = set->links; *link; link++) {
		if ((*link)->ops->tick)
			(*link)->ops->tick(*link);
	}
	/* Arming comes first, so that nothing arrives unseen between the last pass and it. */
	if (manual)
		arm_links(set, true);
	else
		weft_dormancy_look(set);
	for (int pass = 0; done && pass < (manual ? URGENT_PASSES : 1); pass++) {
		done = weft_progress_pass(set);
		work += done;
	}
	if (poll_due && manual)
		schedule_next_poll(set, work);
	if (!atomic_load(&set->progress.busy_poll.on))
		weft_task_watch(&set->progress.task, CONTROL);
	return work;
}

static inline bool may_need_tick(const struct weft_link_set *set)
{
	return load_relaxed(&set->progress.tick_wanted) || set->progress.handshakes;
}

WEFT_NOINLINE unsigned int weft_progress_poll_locked(struct weft_link_set *set)
{
	weft_progress_wake(set);
	if (may_need_tick(set) && (load_relaxed(&set->progress.tick_wanted) ||
				   ++set->progress.polls % HANDSHAKE_POLLS == 0))
		return tick(set);
	return make_pass(set);
}

WEFT_INLINE unsigned int end_poll(struct weft_link_set *set, unsigned int work)
{
	if (unlikely(load_relaxed(&set->progress.unlocked_wanted))) {
		work_unlocked(set, true);
		work++;
	}
	weft_owner_exit(set->lock);
	return work;
}

static WEFT_NOINLINE unsigned int end_pass_and_poll(struct weft_link_set *set, unsigned int work)
{
	return end_poll(set, work + end_pass(set));
}

static WEFT_COLD unsigned int poll_if_parked(struct weft_link_set *set)
{
	return weft_owner_lock_unpark(set->lock, true) ?
		       end_poll(set, weft_progress_poll_locked(set)) :
		       0;
}

unsigned int weft_progress_poll(struct weft_link_set *set)
{
	unsigned int work;

	if (unlikely(!load_relaxed(&set->progress.polled)))
		store_relaxed(&set->progress.polled, true);
	/* Until the start, the lock may yet be swapped. */
	if (unlikely(!atomic_load(&set->progress.started)))
		return 0;
	if (unlikely(!weft_owner_try_enter(set->lock)))
		return poll_if_parked(set);
	if (unlikely(load_relaxed(&set->progress.armed) || may_need_tick(set)))
		return end_poll(set, weft_progress_poll_locked(set));
	work = poll_links(set);
	if (set->progress.has_backlog || set->flushing || !weft_list_empty(&set->ending))
		return end_pass_and_poll(set, work);
	set->in_pass = false;
	return end_poll(set, work);
}

static bool arm_and_look(struct weft_link_set *set)
{
	bool idle;

	arm_links(set, false);
	idle = !weft_progress_pass(set) && !load_relaxed(&set->progress.unlocked_wanted);
	if (!idle)
		weft_progress_wake(set);
	return idle;
}

/* A poller advances handshakes, and gives a backlog its chance, sooner than events would. */
bool weft_progress_park(struct weft_link_set *set)
{
	bool idle;

	if (!atomic_load(&set->progress.started) || !weft_owner_try_enter(set->lock))
		return false;
	idle = !may_need_tick(set) && !set->progress.has_backlog && arm_and_look(set);
	if (idle) {
		weft_count(set->stats, parks);
		set->progress.parked = true;
		/* So the next request leaves the fast path, and calls weft_progress_note_post(). */
		set->batch.more = true;
		store_relaxed(&set->progress.armed, true);
	}
	weft_owner_exit(set->lock);
	return idle;
}

bool weft_progress_arm(struct weft_link_set *set)
{
	bool idle;

	/* The sleeping thread is not woken for handshakes, or for what other threads post. */
	if (!load_relaxed(&set->progress.automatic)) {
		atomic_store(&set->progress.automatic, true);
		weft_task_wake(&set->progress.task, 0);
	}
	if (!atomic_load(&set->progress.started))
		return true;
	weft_owner_enter(set->lock);
	idle = arm_and_look(set);
	weft_owner_exit(set->lock);
	return idle;
}

/* Returns whether the links are armed. If not, there is more to do. */
static bool take_over(struct weft_link_set *set)
{
	unsigned int done;
	bool armed = false;

	for (int pass = 0; pass < BACKGROUND_PASSES && !load_relaxed(&set->progress.polled);
	     pass++) {
		done = weft_progress_pass(set);
		weft_stats_add(set->stats, WEFT_STAT_background_events, done);
		if (!done && armed) {
			store_relaxed(&set->progress.armed, true);
			weft_task_watch(&set->progress.task, DATA);
			return true;
		}
		armed = !done;
		if (armed)
			arm_links(set, false);
	}
	return false;
}

static uint64_t run(struct weft_task *task, unsigned int fired)
{
	struct weft_link_set *set = weft_container(task, struct weft_link_set, progress.task);
	bool background = load_relaxed(&set->progress.automatic), takes_over = false,
	     was_busy_polled;
	uint64_t now = weft_now(), next;

	if (!atomic_load(&set->progress.started))
		return WEFT_NEVER;
	next = weft_batch_check(set, now);
	next = weft_min(next, slow_tick(set, now));
	was_busy_polled = atomic_load(&set->progress.busy_poll.on);
	if (weft_busy_poll_review(&set->progress.busy_poll, now))
		next = weft_min(next, now + WEFT_BUSY_POLL_PERIOD);
	if (was_busy_polled || fired & 1 << CONTROL || atomic_load(&set->progress.tick_at) <= now)
		atomic_store(&set->progress.tick_wanted, true);
	if (background && atomic_exchange(&set->progress.polled, false)) {
		/* The kernel would wake this thread for every packet that the application takes. */
		if (!set->progress.check_interval)
			weft_task_ignore(task, DATA);
		set->progress.check_interval =
			weft_min(weft_max(2 * set->progress.check_interval, CHECK_MIN), CHECK_MAX);
		next = weft_min(next, now + set->progress.check_interval);
	} else {
		takes_over = background;
		set->progress.check_interval = 0;
	}

	if (takes_over || atomic_load(&set->progress.tick_wanted) ||
	    atomic_load(&set->progress.unlocked_wanted)) {
		if (!weft_outsider_try_enter(set->lock))
			return now + CHECK_MIN;
		store_relaxed(&set->progress.armed, false);
		set->progress.in_service = true;
		set->progress.in_background =
			background ? takes_over : !load_relaxed(&set->progress.polled);
		if (atomic_load(&set->progress.tick_wanted))
			weft_stats_add(set->stats, WEFT_STAT_background_events, tick(set));
		if (takes_over && !take_over(set))
			next = 0;
		set->progress.in_service = set->progress.in_background = false;
		if (!load_relaxed(&set->progress.armed))
			unpark(set);
		if (load_relaxed(&set->progress.unlocked_wanted) && work_unlocked(set, false))
			return 0;
		weft_outsider_exit(set->lock);
	}
	return weft_min(next, atomic_load(&set->progress.tick_at));
}

int weft_progress_open(struct weft_link_set *set)
{
	set->progress.task.run = run;
	set->progress.task.fds[CONTROL] = set->control_fds.fd;
	set->progress.task.fds[DATA] = set->data_fds.fd;
	return weft_task_start(&set->progress.task);
}

void weft_progress_start(struct weft_link_set *set)
{
	atomic_store(&set->progress.started, true);
	weft_progress_tick_soon(set);
}
