#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <weft/base/alloc.h>
#include <weft/base/poller.h>
#include "idle.h"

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
	atomic_store(&wait->armed, true);
	weft_unlock(&wait->waiter_lock);
}

static void disarm_waiter(struct weft_wait *wait, struct weft_waiter *waiter)
{
	weft_lock(&wait->waiter_lock);
	weft_list_move_tail(&wait->spare, &waiter->node);
	if (weft_list_empty(&wait->armed_waiters))
		atomic_store(&wait->armed, false);
	weft_unlock(&wait->waiter_lock);
}

static void signal_waiters(struct weft_wait *wait)
{
	struct weft_waiter *waiter;

	weft_lock(&wait->waiter_lock);
	atomic_store(&wait->armed, false);
	while ((waiter = weft_list_pop(&wait->armed_waiters, struct weft_waiter, node))) {
		waiter->signaled = true;
		eventfd_write(waiter->fd, 1);
	}
	weft_unlock(&wait->waiter_lock);
}

void weft_wait_signal_with_set(struct weft_wait *wait)
{
	if (atomic_load(&wait->armed))
		signal_waiters(wait);
	if (wait->set && atomic_load(&wait->set->armed))
		signal_waiters(wait->set);
}

static bool members_have_news(struct weft_wait *set, uint64_t *unused)
{
	struct weft_wait *member;
	bool news = false;

	weft_list_for_each(member, &set->members, node)
		news |= member->has_news(member, &member->seen);
	return news;
}

void weft_wait_init(struct weft_wait *wait, bool (*has_news)(struct weft_wait *, uint64_t *))
{
	*wait = (struct weft_wait){
		.has_news = has_news ? has_news : members_have_news,
		.epoll_fd = -1,
		.idle.epoll_fd = -1,
	};
	weft_list_init(&wait->armed_waiters);
	weft_list_init(&wait->spare);
	weft_list_init(&wait->node);
	weft_list_init(&wait->members);
}

void weft_wait_join(struct weft_wait *wait, struct weft_wait *set)
{
	wait->set = set;
	weft_lock(&set->lock);
	weft_list_add_tail(&set->members, &wait->node);
	weft_unlock(&set->lock);
}

void weft_wait_fini(struct weft_wait *wait)
{
	struct weft_waiter *waiter;

	if (wait->set) {
		weft_lock(&wait->set->lock);
		weft_list_remove(&wait->node);
		weft_unlock(&wait->set->lock);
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

int weft_wait_attach(struct weft_wait *wait, struct weft_link_set *links, int fd)
{
	int err = add_source(wait, links, fd);

	if (err || !wait->set)
		return err;
	err = add_source(wait->set, links, fd);
	if (err)
		drop_source(wait, links);
	return err;
}

void weft_wait_detach(struct weft_wait *wait, struct weft_link_set *links)
{
	drop_source(wait, links);
	if (wait->set)
		drop_source(wait->set, links);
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

static int arm_sources(struct weft_wait *wait)
{
	int err = 0;

	for (size_t i = 0; i < wait->source_count && !err; i++)
		err = weft_progress_arm(wait->sources[i].links) ? 0 : -FI_EAGAIN;
	return err;
}

/* Returns the number of descriptors to sleep on, or an error. */
static int list_descriptors(struct weft_wait *wait, struct weft_waiter *waiter)
{
	size_t count = wait->source_count + 1;

	if (!waiter->watched || count > waiter->capacity) {
		struct pollfd *watched =
			weft_reallocarray(waiter->watched, count, sizeof(*watched));

		if (!watched)
			return -FI_ENOMEM;
		waiter->watched = watched;
		waiter->capacity = count;
	}
	for (size_t i = 0; i < count; i++) {
		waiter->watched[i].fd = i ? wait->sources[i - 1].fd : waiter->fd;
		waiter->watched[i].events = POLLIN;
	}
	return (int)count;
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
