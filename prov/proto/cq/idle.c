#include <weft/base/poller.h>
#include "idle.h"

/* Parking, and coming back, each cost a few system calls. */
#define IDLE_TIME WEFT_MILLISECOND
/* So that a busy worker beside parked ones does not pay for a system call in each poll. */
#define CHECK_TIME (4 * WEFT_MICROSECOND)

static void unpark(struct weft_idle *idle, struct weft_wait_source *source)
{
	epoll_ctl(idle->epoll_fd, EPOLL_CTL_DEL, source->fd, NULL);
	idle->parked--;
	source->parked = false;
	source->idle_since = 0;
}

void weft_idle_change(struct weft_wait *wait, struct weft_wait_source *source)
{
	if (source && source->parked)
		unpark(&wait->idle, source);
	wait->idle.listed = false;
	wait->idle.all_automatic = false;
}

/* The count is read first, so a worker that wakes meanwhile brings about another listing. */
static void list_busy(struct weft_wait *wait, uint64_t unparks)
{
	struct weft_idle *idle = &wait->idle;

	idle->busy = NULL;
	for (size_t i = wait->source_count; i--;) {
		struct weft_wait_source *source = &wait->sources[i];

		if (source->parked && !weft_progress_is_armed(source->links))
			unpark(idle, source);
		if (source->parked)
			continue;
		source->next_busy = idle->busy;
		idle->busy = source;
	}
	idle->unparks = unparks;
	idle->listed = true;
}

/* A worker that cannot be parked is only polled as before. */
static bool park(struct weft_idle *idle, struct weft_wait_source *source)
{
	struct epoll_event event = { .events = EPOLLIN, .data.ptr = source->links };

	if (idle->epoll_fd < 0)
		idle->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	if (idle->epoll_fd < 0 || !weft_progress_park(source->links) ||
	    epoll_ctl(idle->epoll_fd, EPOLL_CTL_ADD, source->fd, &event))
		return false;
	idle->parked++;
	source->parked = true;
	return true;
}

/* A poll disarms the worker, and so has it listed again. */
static void poll_readable(struct weft_idle *idle, uint64_t now)
{
	struct epoll_event events[WEFT_POLLER_BATCH];
	int count = epoll_wait(idle->epoll_fd, events, ARRAY_SIZE(events), 0);

	for (int i = 0; i < count; i++)
		weft_progress_poll(events[i].data.ptr);
	idle->check_at = count == ARRAY_SIZE(events) ? now : now + CHECK_TIME;
}

void weft_idle_walk(struct weft_wait *wait)
{
	struct weft_idle *idle = &wait->idle;
	uint64_t now = weft_now(), unparks = atomic_load(&weft_progress_unparks);
	struct weft_wait_source **place = &idle->busy, *source;

	if (!idle->listed || (idle->parked && unparks != idle->unparks))
		list_busy(wait, unparks);
	while ((source = *place)) {
		if (weft_progress_poll(source->links) || !source->idle_since)
			source->idle_since = now;
		if (now - source->idle_since > IDLE_TIME && !park(idle, source))
			source->idle_since = now;
		if (source->parked)
			*place = source->next_busy;
		else
			place = &source->next_busy;
	}
	if (idle->parked && !idle->busy)
		weft_progress_note_owner(wait->sources[0].links);
	if (idle->parked && now >= idle->check_at)
		poll_readable(idle, now);
}
