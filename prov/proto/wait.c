#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <weft/base/alloc.h>
#include <weft/base/poller.h>
#include <weft/proto/wait.h>

/* About what a sleep and a wake-up cost together. */
#define SPIN_TIME (40 * WEFT_MICROSECOND)

/* Each sleeper has its own, so that none can swallow another's wake-up. */
struct weft_bell {
	struct weft_list node;
	int fd;
	bool rung;
	struct pollfd *watched; /* the bell, then the transports */
	size_t capacity;
};

static int bell_open(struct weft_bell **opened)
{
	struct weft_bell *bell = weft_calloc(1, sizeof(*bell));
	int err;

	if (!bell)
		return -FI_ENOMEM;
	weft_list_init(&bell->node);
	bell->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (bell->fd < 0) {
		err = weft_errno();
		free(bell);
		return err;
	}
	*opened = bell;
	return 0;
}

static void bell_close(struct weft_bell *bell)
{
	close(bell->fd);
	free(bell->watched);
	free(bell);
}

static void hang_up(struct weft_wait *wait, struct weft_bell *bell)
{
	eventfd_t rings;

	weft_lock(&wait->bell_lock);
	if (bell->rung)
		eventfd_read(bell->fd, &rings);
	bell->rung = false;
	weft_list_move_tail(&wait->hung, &bell->node);
	atomic_store(&wait->armed, true);
	weft_unlock(&wait->bell_lock);
}

static void take_down(struct weft_wait *wait, struct weft_bell *bell)
{
	weft_lock(&wait->bell_lock);
	weft_list_move_tail(&wait->spare, &bell->node);
	if (weft_list_empty(&wait->hung))
		atomic_store(&wait->armed, false);
	weft_unlock(&wait->bell_lock);
}

static void ring(struct weft_wait *wait)
{
	struct weft_bell *bell;

	weft_lock(&wait->bell_lock);
	atomic_store(&wait->armed, false);
	while ((bell = weft_list_pop(&wait->hung, struct weft_bell, node))) {
		bell->rung = true;
		eventfd_write(bell->fd, 1);
	}
	weft_unlock(&wait->bell_lock);
}

void weft_wait_ring_with_set(struct weft_wait *wait)
{
	if (atomic_load(&wait->armed))
		ring(wait);
	if (wait->set && atomic_load(&wait->set->armed))
		ring(wait->set);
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
	};
	weft_list_init(&wait->hung);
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
	struct weft_bell *bell;

	if (wait->set) {
		weft_lock(&wait->set->lock);
		weft_list_remove(&wait->node);
		weft_unlock(&wait->set->lock);
		wait->set = NULL;
	}
	if (wait->public_bell) {
		take_down(wait, wait->public_bell);
		close(wait->epoll_fd);
	}
	while ((bell = weft_list_pop(&wait->spare, struct weft_bell, node)))
		bell_close(bell);
	free(wait->feeds);
}

static int publish(struct weft_wait *wait, int fd)
{
	struct epoll_event event = { .events = EPOLLIN };

	return weft_epoll_control(wait->epoll_fd, EPOLL_CTL_ADD, fd, &event);
}

static struct weft_feed *find_feed(struct weft_wait *wait, const struct weft_transport *transport)
{
	for (size_t i = 0; i < wait->feed_count; i++) {
		if (wait->feeds[i].transport == transport)
			return &wait->feeds[i];
	}
	return NULL;
}

/* Under the lock, before the feeds change. The walker's next poll needs the lock. */
static void stop_walker(struct weft_wait *wait)
{
	uintptr_t walker = atomic_exchange(&wait->walker, 0);
	unsigned int rounds = 0;

	if (walker && walker != weft_thread_id())
		weft_fence_all_threads();
	while (walker && atomic_load(&wait->walking))
		weft_back_off(&rounds);
}

static int new_feed(struct weft_wait *wait, struct weft_transport *transport)
{
	struct weft_feed *feeds;
	int err;

	stop_walker(wait);
	feeds = weft_reallocarray(wait->feeds, wait->feed_count + 1, sizeof(*feeds));
	if (!feeds)
		return -FI_ENOMEM;
	wait->feeds = feeds;
	err = wait->public_bell ? publish(wait, weft_transport_fd(transport)) : 0;
	if (err)
		return err;
	feeds[wait->feed_count++] = (struct weft_feed){ transport, 1 };
	/* Sleepers have to arm it. */
	ring(wait);
	return 0;
}

static int add_feed(struct weft_wait *wait, struct weft_transport *transport)
{
	struct weft_feed *feed;
	int err = 0;

	weft_lock(&wait->lock);
	feed = find_feed(wait, transport);
	if (feed)
		feed->attachments++;
	else
		err = new_feed(wait, transport);
	weft_unlock(&wait->lock);
	return err;
}

static void drop_feed(struct weft_wait *wait, struct weft_transport *transport)
{
	struct weft_feed *feed;

	weft_lock(&wait->lock);
	feed = find_feed(wait, transport);
	if (feed && !--feed->attachments) {
		stop_walker(wait);
		*feed = wait->feeds[--wait->feed_count];
		if (wait->public_bell)
			epoll_ctl(wait->epoll_fd, EPOLL_CTL_DEL, weft_transport_fd(transport),
				  NULL);
		/* Sleepers have to let go of its descriptor. */
		ring(wait);
	}
	weft_unlock(&wait->lock);
}

int weft_wait_attach(struct weft_wait *wait, struct weft_transport *transport)
{
	int err = add_feed(wait, transport);

	if (err || !wait->set)
		return err;
	err = add_feed(wait->set, transport);
	if (err)
		drop_feed(wait, transport);
	return err;
}

void weft_wait_detach(struct weft_wait *wait, struct weft_transport *transport)
{
	drop_feed(wait, transport);
	if (wait->set)
		drop_feed(wait->set, transport);
}

static void walk(const struct weft_wait *wait)
{
	for (size_t i = 0; i < wait->feed_count; i++)
		weft_transport_progress(wait->feeds[i].transport);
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

static int arm_feeds(struct weft_wait *wait)
{
	int err = 0;

	for (size_t i = 0; i < wait->feed_count && !err; i++)
		err = weft_transport_arm(wait->feeds[i].transport);
	return err;
}

/* Returns the number of descriptors to sleep on, or an error. */
static int list_descriptors(struct weft_wait *wait, struct weft_bell *bell)
{
	size_t count = wait->feed_count + 1;

	if (!bell->watched || count > bell->capacity) {
		struct pollfd *watched = weft_reallocarray(bell->watched, count, sizeof(*watched));

		if (!watched)
			return -FI_ENOMEM;
		bell->watched = watched;
		bell->capacity = count;
	}
	for (size_t i = 0; i < count; i++) {
		bell->watched[i].fd =
			i ? weft_transport_fd(wait->feeds[i - 1].transport) : bell->fd;
		bell->watched[i].events = POLLIN;
	}
	return (int)count;
}

/* Returns 1 if done said so, 0 when it is time to look again, or an error. */
static int sleep_once(struct weft_wait *wait, bool (*done)(void *), void *argument,
		      uint64_t deadline)
{
	struct weft_bell *bell;
	int result;

	weft_lock(&wait->bell_lock);
	bell = weft_list_pop(&wait->spare, struct weft_bell, node);
	weft_unlock(&wait->bell_lock);
	result = bell ? 0 : bell_open(&bell);
	if (result)
		return result;

	hang_up(wait, bell);
	weft_lock(&wait->lock);
	result = arm_feeds(wait);
	if (!result)
		result = list_descriptors(wait, bell);
	weft_unlock(&wait->lock);

	if (done(argument)) {
		result = 1;
	} else if (result > 0) {
		result = poll(bell->watched, (nfds_t)result, weft_timeout_until(deadline));
		result = result < 0 ? weft_errno() : 0;
	} else if (result == -FI_EAGAIN) {
		sched_yield();
		result = 0;
	}
	take_down(wait, bell);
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

static int go_public(struct weft_wait *wait)
{
	struct weft_bell *bell;
	int err;

	if (wait->public_bell)
		return 0;
	err = bell_open(&bell);
	if (err)
		return err;

	wait->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	err = wait->epoll_fd < 0 ? weft_errno() : publish(wait, bell->fd);
	for (size_t i = 0; i < wait->feed_count && !err; i++)
		err = publish(wait, weft_transport_fd(wait->feeds[i].transport));
	if (err) {
		if (wait->epoll_fd >= 0)
			close(wait->epoll_fd);
		bell_close(bell);
		return err;
	}
	wait->public_bell = bell;
	return 0;
}

int weft_wait_fd(struct weft_wait *wait)
{
	int err;

	weft_lock(&wait->lock);
	err = go_public(wait);
	weft_unlock(&wait->lock);
	return err ? err : wait->epoll_fd;
}

static int arm_public(struct weft_wait *wait)
{
	int err = go_public(wait);

	if (err)
		return err;
	/* While there is news the bell keeps ringing, for other threads that poll it. */
	if (wait->has_news(wait, &wait->seen))
		return -FI_EAGAIN;
	hang_up(wait, wait->public_bell);
	err = arm_feeds(wait);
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
