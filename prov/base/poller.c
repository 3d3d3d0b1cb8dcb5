#include <errno.h>
#include <unistd.h>
#include <weft/base/poller.h>
#include <weft/base/limits.h>

int weft_epoll_control(int set, int command, int fd, struct epoll_event *event)
{
	if (!epoll_ctl(set, command, fd, event))
		return 0;
	if (errno == ENOSPC)
		weft_limit_hit(WEFT_LIMIT_WATCHES);
	return weft_errno();
}

int weft_poller_open(struct weft_poller *poller)
{
	poller->pending = 0;
	poller->fd = epoll_create1(EPOLL_CLOEXEC);
	return poller->fd < 0 ? weft_errno() : 0;
}

void weft_poller_close(struct weft_poller *poller)
{
	close(poller->fd);
}

static int control(struct weft_poller *poller, int command, int fd, uint32_t events,
		   struct weft_watch *watch)
{
	struct epoll_event event = { .events = events, .data.ptr = watch };

	return weft_epoll_control(poller->fd, command, fd, &event);
}

int weft_poller_add(struct weft_poller *poller, int fd, uint32_t events, struct weft_watch *watch)
{
	return control(poller, EPOLL_CTL_ADD, fd, events, watch);
}

int weft_poller_change(struct weft_poller *poller, int fd, uint32_t events,
		       struct weft_watch *watch)
{
	return control(poller, EPOLL_CTL_MOD, fd, events, watch);
}

void weft_poller_remove(struct weft_poller *poller, int fd, struct weft_watch *watch)
{
	control(poller, EPOLL_CTL_DEL, fd, 0, NULL);
	for (int i = 0; watch && i < poller->pending; i++) {
		if (poller->batch[i].data.ptr == watch)
			poller->batch[i].data.ptr = NULL;
	}
}

void weft_poller_dispatch(struct weft_poller *poller)
{
	poller->pending = epoll_wait(poller->fd, poller->batch, WEFT_POLLER_BATCH, 0);
	for (int i = 0; i < poller->pending; i++) {
		struct weft_watch *watch = poller->batch[i].data.ptr;

		if (watch)
			watch->ready(watch, poller->batch[i].events);
	}
	poller->pending = 0;
}
