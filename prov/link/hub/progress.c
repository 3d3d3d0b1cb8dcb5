/*
 * Who drives a hub, and when.
 *
 * The service thread never waits for the owner lock: where it finds it taken it leaves a flag for
 * the holder's next poll, and looks again later. For background progress it is in one of two states.
 * While the application polls, it only looks in once a tick. After a tick without a poll it takes
 * over, arms the links and dozes, until an event or the application's next poll.
 */
#include "handshake.h"
#include "progress.h"

enum {
	CONTROL,
	DATA
};

#define TICK_MIN WEFT_MILLISECOND
#define TICK_MAX (8 * WEFT_MILLISECOND)
#define REVIEW_TIME (100 * WEFT_MILLISECOND)
#define CHASE_MAX (64 * WEFT_MILLISECOND)

enum {
	/* Passes in one hold of the lock. */
	BACKGROUND_PASSES = 16,
	/* Enough to reach an urgent message at the far end of a full queue. */
	URGENT_PASSES = 256,
	/* A poller looks at its own handshakes this often: it may share a core with the thread. */
	HANDSHAKE_POLLS = 64,
};

void weft_hub_alert(struct weft_hub *hub)
{
	atomic_store(&hub->attention, true);
	if (!atomic_load(&hub->spin.on))
		weft_task_wake(&hub->task, 0);
}

void weft_hub_remind(struct weft_hub *hub, uint64_t when)
{
	if (when < load_relaxed(&hub->reminder)) {
		atomic_store(&hub->reminder, when);
		weft_task_wake(&hub->task, when);
	}
}

void weft_hub_review_later(struct weft_hub *hub)
{
	uint64_t when;

	if (load_relaxed(&hub->review_at) != WEFT_NEVER)
		return;
	when = weft_now() + REVIEW_TIME;
	atomic_store(&hub->review_at, when);
	weft_task_wake(&hub->task, when);
}

/* For the service thread, without the lock. Returns when to look again. */
static uint64_t review(struct weft_hub *hub, uint64_t now)
{
	uint64_t when = atomic_load(&hub->review_at);

	if (when > now)
		return when;
	if (!weft_trylock(hub->lock))
		return now + TICK_MIN;
	when = !hub->closing && hub->events->review(hub) ? now + REVIEW_TIME : WEFT_NEVER;
	store_relaxed(&hub->review_at, when);
	weft_batch_end(hub);
	weft_unlock(hub->lock);
	return when;
}

void weft_hub_chase(struct weft_hub *hub)
{
	if (hub->chasing || load_relaxed(&hub->background))
		return;
	hub->chasing = true;
	weft_hub_remind(hub, weft_now() + weft_max(hub->chase_delay, TICK_MIN));
}

/* It looks in less and less often while that achieves nothing, or the application does the work. */
static void chase_on(struct weft_hub *hub, unsigned int work)
{
	bool polled = atomic_exchange(&hub->polled, false);

	hub->chase_delay =
		work && !polled ? 0 : weft_min(2 * hub->chase_delay + TICK_MIN, CHASE_MAX);
	if (hub->events->holds(hub))
		weft_hub_chase(hub);
}

WEFT_INLINE unsigned int make_pass(struct weft_hub *hub)
{
	unsigned int work = 0;

	hub->in_pass = true;
	for (struct weft_link **link = hub->links; *link; link++)
		work += (*link)->ops->progress(*link);
	if (hub->has_backlog)
		work += hub->events->pump(hub);
	hub->in_pass = false;
	for (struct weft_link **link = hub->links; hub->flushing && *link; link++) {
		if ((*link)->ops->flush)
			work += (*link)->ops->flush(*link);
	}
	if (unlikely(!weft_list_empty(&hub->ending)))
		work += weft_channels_reap(hub);
	return work;
}

unsigned int weft_hub_pass(struct weft_hub *hub)
{
	return make_pass(hub);
}

static void arm_links(struct weft_hub *hub, bool urgent_only)
{
	for (unsigned int i = 0; i < hub->link_count; i++) {
		if (hub->links[i]->ops->arm)
			hub->links[i]->ops->arm(hub->links[i], urgent_only);
	}
}

/* Handshakes, timers, and whatever a link calls urgent. Returns how much the links did. */
static WEFT_COLD unsigned int attend(struct weft_hub *hub)
{
	unsigned int work = 0, done = 1;
	bool manual = !load_relaxed(&hub->background), chasing = hub->chasing;

	atomic_exchange(&hub->attention, false);
	atomic_store(&hub->reminder, WEFT_NEVER);
	hub->chasing = false;
	if (!hub->closing) {
		weft_handshakes_run(hub);
		hub->events->tick(hub);
	}
	for (unsigned int i = 0; i < hub->link_count; i++) {
		if (hub->links[i]->ops->tick)
			hub->links[i]->ops->tick(hub->links[i]);
	}
	/* Arming comes first, so that nothing arrives unseen between the last pass and it. */
	if (manual)
		arm_links(hub, true);
	for (int pass = 0; done && pass < (manual ? URGENT_PASSES : 1); pass++) {
		done = weft_hub_pass(hub);
		work += done;
	}
	if (chasing && manual)
		chase_on(hub, work);
	if (!atomic_load(&hub->spin.on))
		weft_task_watch(&hub->task, CONTROL);
	return work;
}

WEFT_INLINE unsigned int drive(struct weft_hub *hub)
{
	weft_hub_nudge(hub);
	if (unlikely(load_relaxed(&hub->attention) ||
		     (!weft_list_empty(&hub->handshakes) && ++hub->polls % HANDSHAKE_POLLS == 0)))
		return attend(hub);
	return make_pass(hub);
}

unsigned int weft_hub_drive(struct weft_hub *hub)
{
	return drive(hub);
}

unsigned int weft_hub_poll(struct weft_hub *hub)
{
	unsigned int work;

	if (unlikely(!load_relaxed(&hub->polled)))
		store_relaxed(&hub->polled, true);
	/* Until the start, the lock may yet be swapped. */
	if (unlikely(!atomic_load(&hub->started) || !weft_trylock(hub->lock)))
		return 0;
	work = drive(hub);
	weft_unlock(hub->lock);
	return work;
}

static void take_steps(struct weft_hub *hub)
{
	weft_poller_dispatch(&hub->control);
	weft_dial_queued(hub);
	/* What the steps began may need a pass that no descriptor will announce. */
	weft_hub_nudge(hub);
}

/* Without a handshake, the control set has only the ends of neighbours to tell. */
static void glance(struct weft_hub *hub)
{
	unsigned int polls = weft_spin_note(&hub->spin);

	store_relaxed(&hub->polled, true);
	if (!weft_trylock(hub->lock))
		return;
	if (!weft_list_empty(&hub->handshakes) || polls % WEFT_SPIN_POLLS == 0)
		take_steps(hub);
	weft_hub_drive(hub);
	weft_unlock(hub->lock);
}

void weft_hub_visit(struct weft_hub *hub, enum weft_visit visit)
{
	if (visit == WEFT_GLANCE) {
		glance(hub);
	} else if (visit == WEFT_THOROUGH) {
		weft_lock(hub->lock);
		if (!weft_list_empty(&hub->handshakes))
			take_steps(hub);
		weft_unlock(hub->lock);
	} else if (weft_spin_leave(&hub->spin)) {
		weft_hub_alert(hub);
	}
}

bool weft_hub_arm(struct weft_hub *hub)
{
	bool idle;

	/* The sleeper's descriptor knows nothing of handshakes, or of what other threads post. */
	if (!load_relaxed(&hub->background)) {
		atomic_store(&hub->background, true);
		weft_task_wake(&hub->task, 0);
	}
	if (!atomic_load(&hub->started))
		return true;
	weft_lock(hub->lock);
	arm_links(hub, false);
	idle = !weft_hub_pass(hub);
	if (!idle)
		weft_hub_nudge(hub);
	weft_unlock(hub->lock);
	return idle;
}

/* Returns whether it dozes; if not, there is more to do. */
static bool take_over(struct weft_hub *hub)
{
	unsigned int done;
	bool armed = false;

	for (int pass = 0; pass < BACKGROUND_PASSES && !load_relaxed(&hub->polled); pass++) {
		done = weft_hub_pass(hub);
		weft_stats_add(hub->stats, WEFT_STAT_background_events, done);
		if (!done && armed) {
			store_relaxed(&hub->dozing, true);
			weft_task_watch(&hub->task, DATA);
			return true;
		}
		armed = !done;
		if (armed)
			arm_links(hub, false);
	}
	return false;
}

static uint64_t run(struct weft_task *task, unsigned int fired)
{
	struct weft_hub *hub = weft_container(task, struct weft_hub, task);
	bool background = load_relaxed(&hub->background), stand_in = false, spun;
	uint64_t now = weft_now(), next;

	if (!atomic_load(&hub->started))
		return WEFT_NEVER;
	next = weft_batch_look(hub, now);
	next = weft_min(next, review(hub, now));
	spun = atomic_load(&hub->spin.on);
	if (weft_spin_review(&hub->spin, now))
		next = weft_min(next, now + WEFT_SPIN_LOOK_TIME);
	if (spun || fired & 1 << CONTROL || atomic_load(&hub->reminder) <= now)
		atomic_store(&hub->attention, true);
	if (background && atomic_exchange(&hub->polled, false)) {
		/* The kernel would wake this thread for every packet that the application takes. */
		if (!hub->tick)
			weft_task_ignore(task, DATA);
		hub->tick = weft_min(weft_max(2 * hub->tick, TICK_MIN), TICK_MAX);
		next = weft_min(next, now + hub->tick);
	} else {
		stand_in = background;
		hub->tick = 0;
	}

	if (stand_in || atomic_load(&hub->attention)) {
		if (!weft_trylock(hub->lock))
			return now + TICK_MIN;
		store_relaxed(&hub->dozing, false);
		hub->standing_in = background ? stand_in : !load_relaxed(&hub->polled);
		if (atomic_load(&hub->attention))
			weft_stats_add(hub->stats, WEFT_STAT_background_events, attend(hub));
		if (stand_in && !take_over(hub))
			next = 0;
		hub->standing_in = false;
		weft_unlock(hub->lock);
	}
	return weft_min(next, atomic_load(&hub->reminder));
}

int weft_progress_start(struct weft_hub *hub)
{
	hub->task.run = run;
	hub->task.fds[CONTROL] = hub->control.fd;
	hub->task.fds[DATA] = hub->data.fd;
	return weft_task_start(&hub->task);
}
