#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <weft/base/alloc.h>
#include <weft/base/poller.h>
#include "idle.h"
#include "members.h"

/* About what a sleep and a wake-up cost together. */
#define SPIN_TIME (40 * WEFT_MICROSECOND)

/* Each sleeper has its own, so that none can swallow another's wake-up. */
struct weft_waiter {
	struct weft_list node;
	int fd;
	bool signaled;
	struct pollfd *watched; /* the waiter, then the workers */
	size_t capacity;
};

static int waiter_open(struct weft_waiter **opened)
{
	struct weft_waiter *waiter = weft_calloc(1, sizeof(*waiter));
	int err;

	if (!waiter)
		return -FI_ENOMEM;
	weft_list_init(&waiter->node);
	waiter->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (waiter->fd < 0) {
		err = weft_errno();
		free(waiter);
		return err;
	}
	*opened = waiter;
	return 0;
}

static void waiter_close(struct weft_waiter *waiter)
{
	close(waiter->fd);
	free(waiter->watched);
	free(waiter);
}

static void arm_waiter(struct weft_wait *wait, struct weft_waiter *waiter)
{
	eventfd_t signals;

	weft_lock(&wait->waiter_lock);
	if (waiter->signaled)
		eventfd_read(waiter->fd, &signals);
	waiter->signaled = false;
	weft_list_move_tail(&wait->armed_waiters, &waiter->node);
	atomic_fetch_or(&wait->listeners, WEFT_WAIT_ARMED);
	weft_unlock(&wait->waiter_lock);
}

static void disarm_waiter(struct weft_wait *wait, struct weft_waiter *waiter)
{
	weft_lock(&wait->waiter_lock);
	weft_list_move_tail(&wait->spare, &waiter->node);
	if (weft_list_empty(&wait->armed_waiters))
		atomic_fetch_and(&wait->listeners, (uint8_t)~WEFT_WAIT_ARMED);
	weft_unlock(&wait->waiter_lock);
}

static void signal_waiters(struct weft_wait *wait)
{
	struct weft_waiter *waiter;

	weft_lock(&wait->waiter_lock);
	atomic_fetch_and(&wait->listeners, (uint8_t)~WEFT_WAIT_ARMED);
	while ((waiter = weft_list_pop(&wait->armed_waiters, struct weft_waiter, node))) {
		waiter->signaled = true;
		eventfd_write(waiter->fd, 1);
	}
	weft_unlock(&wait->waiter_lock);
}

void weft_wait_signal_with_set(struct weft_wait *wait)
{
	unsigned int listeners = atomic_load(&wait->listeners);

	if (listeners & WEFT_WAIT_ARMED)
		signal_waiters(wait);
	if (listeners & WEFT_WAIT_IN_SET)
		weft_members_note(wait);
	if (wait->set && atomic_load(&wait->set->listeners))
		signal_waiters(wait->set);
}

void weft_wait_init(struct weft_wait *wait, bool (*has_news)(struct weft_wait *, uint64_t *))
{
	*wait = (struct weft_wait){
		.has_news = has_news ? has_news : weft_members_have_news,
		.epoll_fd = -1,
		.idle.epoll_fd = -1,
	};
	weft_list_init(&wait->armed_waiters);
	weft_list_init(&wait->spare);
	weft_list_init(&wait->memberships);
	weft_list_init(&wait->noted_members);
}

void weft_wait_join(struct weft_wait *wait, struct weft_wait *set)
{
	wait->set = set;
	wait->in_set = (struct weft_membership){ .wait = wait, .set = set };
	weft_members_add(&wait->in_set);
}

void weft_wait_fini(struct weft_wait *wait)
{
	struct weft_waiter *waiter;

	if (wait->set) {
		weft_members_remove(&wait->in_set);
		wait->set = NULL;
	}
	if (wait->public_waiter) {
		disarm_waiter(wait, wait->public_waiter);
		close(wait->epoll_fd);
	}
	while ((waiter = weft_list_pop(&wait->spare, struct weft_waiter, node)))
		waiter_close(waiter);
	if (wait->idle.epoll_fd >= 0)
		close(wait->idle.epoll_fd);
	free(wait->sources);
}

static int publish(struct weft_wait *wait, int fd)
{
	struct epoll_event event = { .events = EPOLLIN };

	return weft_epoll_control(wait->epoll_fd, EPOLL_CTL_ADD, fd, &event);
}

static struct weft_wait_source *find_source(struct weft_wait *wait,
					    const struct weft_link_set *links)
{
	for (size_t i = 0; i < wait->source_count; i++) {
		if (wait->sources[i].links == links)
			return &wait->sources[i];
	}
	return NULL;
}

/* Under the lock, before the sources change. The walker's next poll needs the lock. */
static void stop_walker(struct weft_wait *wait)
{
	uintptr_t walker = atomic_exchange(&wait->walker, 0);
	unsigned int rounds = 0;

	if (walker && walker != weft_thread_id())
		weft_fence_all_threads();
	while (walker && atomic_load(&wait->walking))
		weft_back_off(&rounds);
}

static int new_source(struct weft_wait *wait, struct weft_link_set *links, int fd)
{
	struct weft_wait_source *sources;
	int err;

	stop_walker(wait);
	weft_idle_change(wait, NULL);
	sources = weft_reallocarray(wait->sources, wait->source_count + 1, sizeof(*sources));
	if (!sources)
		return -FI_ENOMEM;
	wait->sources = sources;
	err = wait->public_waiter ? publish(wait, fd) : 0;
	if (err)
		return err;
	sources[wait->source_count++] =
		(struct weft_wait_source){ .links = links, .fd = fd, .attachments = 1 };
	/* Sleepers have to arm it. */
	signal_waiters(wait);
	return 0;
}

static int add_source(struct weft_wait *wait, struct weft_link_set *links, int fd)
{
	struct weft_wait_source *source;
	int err = 0;

	weft_lock(&wait->lock);
	source = find_source(wait, links);
	if (source)
		source->attachments++;
	else
		err = new_source(wait, links, fd);
	weft_unlock(&wait->lock);
	return err;
}

static void drop_source(struct weft_wait *wait, struct weft_link_set *links)
{
	struct weft_wait_source *source;

	weft_lock(&wait->lock);
	source = find_source(wait, links);
	if (source && !--source->attachments) {
		stop_walker(wait);
		weft_idle_change(wait, source);
		if (wait->public_waiter)
			epoll_ctl(wait->epoll_fd, EPOLL_CTL_DEL, source->fd, NULL);
		*source = wait->sources[--wait->source_count];
		/* Sleepers have to let go of its descriptor. */
		signal_waiters(wait);
	}
	weft_unlock(&wait->lock);
}

/* From the wait, and from its sets before that one, which may be NULL. */
static void detach_before(struct weft_wait *wait, struct weft_link_set *links,
			  const struct weft_membership *end)
{
	struct weft_membership *membership;

	drop_source(wait, links);
	weft_list_for_each(membership, &wait->memberships, of_wait) {
		if (membership == end)
			break;
		drop_source(membership->set, links);
	}
}

/* A set has one attachment for each member that has the source. */
int weft_wait_attach(struct weft_wait *wait, struct weft_link_set *links, int fd)
{
	size_t count = wait->source_count;
	struct weft_membership *membership;
	int err = add_source(wait, links, fd);

	if (wait->source_count == count)
		return err;
	weft_list_for_each(membership, &wait->memberships, of_wait) {
		err = add_source(membership->set, links, fd);
		if (err) {
			detach_before(wait, links, membership);
			break;
		}
	}
	return err;
}

void weft_wait_detach(struct weft_wait *wait, struct weft_link_set *links)
{
	const struct weft_wait_source *source = find_source(wait, links);

	if (source && source->attachments == 1)
		detach_before(wait, links, NULL);
	else
		drop_source(wait, links);
}

static void drop_from_set(const struct weft_membership *membership, size_t count)
{
	while (count--)
		drop_source(membership->set, membership->wait->sources[count].links);
}

int weft_membership_begin(struct weft_membership *membership)
{
	const struct weft_wait *wait = membership->wait;

	for (size_t i = 0; i < wait->source_count; i++) {
		int err = add_source(membership->set, wait->sources[i].links, wait->sources[i].fd);

		if (err) {
			drop_from_set(membership, i);
			return err;
		}
	}
	weft_members_add(membership);
	return 0;
}

void weft_membership_end(struct weft_membership *membership)
{
	drop_from_set(membership, membership->wait->source_count);
	weft_members_remove(membership);
}

static void walk(struct weft_wait *wait)
{
	if (wait->source_count > WEFT_SOURCES_POLLED) {
		weft_idle_walk(wait);
		return;
	}
	for (size_t i = 0; i < wait->source_count; i++)
		weft_progress_poll(wait->sources[i].links);
}

void weft_wait_progress_each(struct weft_wait *wait)
{
	bool is_walker =
		atomic_load_explicit(&wait->walker, memory_order_acquire) == weft_thread_id();

	if (is_walker)
		walk(wait);
	atomic_store_explicit(&wait->walking, false, memory_order_release);
	if (is_walker || unlikely(!weft_trylock(&wait->lock)))
		return;
	walk(wait);
	if (wait->serialised)
		store_relaxed(&wait->walker, weft_thread_id());
	weft_unlock(&wait->lock);
}

bool weft_wait_has_news(struct weft_wait *wait)
{
	bool news;

	weft_lock(&wait->lock);
	news = wait->has_news(wait, &wait->seen);
	weft_unlock(&wait->lock);
	return news;
}

/*
 * Those that a sleeper has to arm and watch, from NULL to NULL. A parked one is armed already, and
 * once it has automatic progress, the service thread sees to whatever disarms it.
 */
static struct weft_wait_source *next_unparked(struct weft_wait *wait,
					      struct weft_wait_source *source)
{
	size_t index = source ? (size_t)(source - wait->sources) + 1 : 0;

	if (weft_idle_stands_in(wait))
		return source ? source->next_busy : wait->idle.busy;
	return index < wait->source_count ? &wait->sources[index] : NULL;
}

static int arm_sources(struct weft_wait *wait)
{
	struct weft_wait_source *source = NULL;

	while ((source = next_unparked(wait, source))) {
		if (!weft_progress_arm(source->links))
			return -FI_EAGAIN;
	}
	wait->idle.all_automatic = true;
	return 0;
}

/* Returns the number of descriptors to sleep on, or an error. */
static int list_descriptors(struct weft_wait *wait, struct weft_waiter *waiter)
{
	size_t most = wait->source_count + 2;
	struct weft_wait_source *source = NULL;
	int count = 0;

	if (!waiter->watched || most > waiter->capacity) {
		struct pollfd *watched = weft_reallocarray(waiter->watched, most, sizeof(*watched));

		if (!watched)
			return -FI_ENOMEM;
		waiter->watched = watched;
		waiter->capacity = most;
	}
	waiter->watched[count++] = (struct pollfd){ .fd = waiter->fd, .events = POLLIN };
	if (weft_idle_stands_in(wait))
		waiter->watched[count++] =
			(struct pollfd){ .fd = wait->idle.epoll_fd, .events = POLLIN };
	while ((source = next_unparked(wait, source)))
		waiter->watched[count++] = (struct pollfd){ .fd = source->fd, .events = POLLIN };
	return count;
}

/* Returns 1 if done said so, 0 when it is time to look again, or an error. */
static int sleep_once(struct weft_wait *wait, bool (*done)(void *), void *argument,
		      uint64_t deadline)
{
	struct weft_waiter *waiter;
	int result;

	weft_lock(&wait->waiter_lock);
	waiter = weft_list_pop(&wait->spare, struct weft_waiter, node);
	weft_unlock(&wait->waiter_lock);
	result = waiter ? 0 : waiter_open(&waiter);
	if (result)
		return result;

	arm_waiter(wait, waiter);
	weft_lock(&wait->lock);
	result = arm_sources(wait);
	if (!result)
		result = list_descriptors(wait, waiter);
	weft_unlock(&wait->lock);

	if (done(argument)) {
		result = 1;
	} else if (result > 0) {
		result = poll(waiter->watched, (nfds_t)result, weft_timeout_until(deadline));
		result = result < 0 ? weft_errno() : 0;
	} else if (result == -FI_EAGAIN) {
		sched_yield();
		result = 0;
	}
	disarm_waiter(wait, waiter);
	return result;
}

int weft_wait_until(struct weft_wait *wait, bool (*done)(void *argument), void *argument,
		    uint64_t deadline)
{
	bool yields = (wait->set ? wait->set : wait)->kind == FI_WAIT_YIELD;
	uint64_t now, bedtime = 0;
	int result;

	for (;;) {
		weft_wait_progress(wait);
		if (done(argument))
			return 0;
		now = weft_now();
		if (now >= deadline)
			return -FI_ETIMEDOUT;

		if (yields) {
			sched_yield();
		} else if (!bedtime) {
			bedtime = now + SPIN_TIME;
		} else if (now >= bedtime) {
			result = sleep_once(wait, done, argument, deadline);
			if (result)
				return result < 0 ? result : 0;
			bedtime = 0;
		}
	}
}

static int open_public_fd(struct weft_wait *wait)
{
	struct weft_waiter *waiter;
	int err;

	if (wait->public_waiter)
		return 0;
	err = waiter_open(&waiter);
	if (err)
		return err;

	wait->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	err = wait->epoll_fd < 0 ? weft_errno() : publish(wait, waiter->fd);
	for (size_t i = 0; i < wait->source_count && !err; i++)
		err = publish(wait, wait->sources[i].fd);
	if (err) {
		if (wait->epoll_fd >= 0)
			close(wait->epoll_fd);
		waiter_close(waiter);
		return err;
	}
	wait->public_waiter = waiter;
	return 0;
}

int weft_wait_fd(struct weft_wait *wait)
{
	int err;

	weft_lock(&wait->lock);
	err = open_public_fd(wait);
	weft_unlock(&wait->lock);
	return err ? err : wait->epoll_fd;
}

static int arm_public(struct weft_wait *wait)
{
	int err = open_public_fd(wait);

	if (err)
		return err;
	/* While there is news the waiter stays readable, for other threads that poll it. */
	if (wait->has_news(wait, &wait->seen))
		return -FI_EAGAIN;
	arm_waiter(wait, wait->public_waiter);
	err = arm_sources(wait);
	return wait->has_news(wait, &wait->seen) ? -FI_EAGAIN : err;
}

int weft_wait_try(struct weft_wait *wait)
{
	int err;

	weft_wait_progress(wait);
	weft_lock(&wait->lock);
	err = arm_public(wait);
	weft_unlock(&wait->lock);
	return err;
}
