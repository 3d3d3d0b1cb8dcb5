#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>
#include <weft/base/alloc.h>
#include <weft/base/random.h>
#include "lanes.h"

/* What callers that have proved nothing may cost. A real one that is dropped calls again. */
#define STRANGER_TIME (10 * WEFT_SECOND)
/* In a crowd the others wait in the kernel's backlog, until the oldest has had this long. */
#define STRANGER_TIME_MIN (250 * WEFT_MILLISECOND)
enum {
	CALLERS_MAX = 1024,
	CALLERS_MIN = 4,
	ACCEPT_BATCH = 64
};

/* The pause when there is no room, descriptor or memory to accept with. */
#define FULL_TIME (5 * WEFT_MILLISECOND)

struct lane {
	struct weft_hub *hub;
	bool closed;
	struct weft_list callers;
	unsigned int counted; /* of those, in the listener's queued */
};

struct weft_listener {
	struct weft_name name;
	uint64_t incarnation;
	struct weft_secret secret;

	/* The service thread's alone. */
	int fd;
	struct weft_watch watch;
	struct weft_poller poller;
	struct weft_task task;
	struct weft_list strangers; /* oldest first */
	unsigned int stranger_count;
	bool full; /* the socket is not watched */

	struct weft_lock lock; /* guards the lanes */
	atomic_uint links;
	atomic_uint queued; /* callers of lanes that have started */
	unsigned int lane_count;
	struct lane lanes[];
};

const struct weft_name *weft_listener_name(const struct weft_listener *listener)
{
	return &listener->name;
}

const struct weft_secret *weft_listener_secret(const struct weft_listener *listener)
{
	return &listener->secret;
}

unsigned int weft_listener_lanes(const struct weft_listener *listener)
{
	return listener->lane_count;
}

uint64_t weft_listener_incarnation(const struct weft_listener *listener)
{
	return listener->incarnation;
}

static void hang_up(struct weft_handshake *call)
{
	weft_close(call->talk.fd);
	free(call);
}

static void turn_away(struct weft_handshake *call)
{
	struct weft_step gone = { .kind = WEFT_STEP_GONE };

	weft_talk_say(&call->talk, &gone);
	hang_up(call);
}

int weft_lane_attach(struct weft_listener *listener, unsigned int lane, struct weft_hub *hub)
{
	int err = -FI_EINVAL;

	weft_lock(&listener->lock);
	if (lane < listener->lane_count && !listener->lanes[lane].hub) {
		listener->lanes[lane].hub = hub;
		listener->lanes[lane].closed = false;
		atomic_store(&hub->called, true);
		atomic_fetch_or(&listener->links, hub->usable);
		err = 0;
	}
	weft_unlock(&listener->lock);
	return err;
}

struct weft_handshake *weft_lane_take(struct weft_listener *listener, unsigned int lane)
{
	struct weft_handshake *call;

	weft_lock(&listener->lock);
	call = weft_list_pop(&listener->lanes[lane].callers, struct weft_handshake, node);
	if (call && listener->lanes[lane].counted) {
		listener->lanes[lane].counted--;
		atomic_fetch_sub(&listener->queued, 1);
	}
	weft_unlock(&listener->lock);
	return call;
}

void weft_lane_detach(struct weft_listener *listener, unsigned int lane)
{
	struct weft_handshake *call;

	weft_lock(&listener->lock);
	listener->lanes[lane].hub = NULL;
	listener->lanes[lane].closed = true;
	weft_unlock(&listener->lock);
	while ((call = weft_lane_take(listener, lane)))
		turn_away(call);
}

/* A lane that has not started yet finds its callers waiting when it does. */
static void hand_over(struct weft_listener *listener, struct weft_handshake *call)
{
	unsigned int index = call->talk.step.to_lane;
	struct lane *lane = index < listener->lane_count ? &listener->lanes[index] : NULL;
	bool taken;

	weft_lock(&listener->lock);
	taken = lane && !lane->closed;
	if (taken) {
		weft_list_add_tail(&lane->callers, &call->node);
		if (lane->hub) {
			lane->counted++;
			atomic_fetch_add(&listener->queued, 1);
			atomic_store(&lane->hub->called, true);
			weft_hub_alert(lane->hub);
		}
	}
	weft_unlock(&listener->lock);
	if (!taken)
		turn_away(call);
}

static void forget_stranger(struct weft_listener *listener, struct weft_handshake *call)
{
	weft_poller_remove(&listener->poller, call->talk.fd, &call->watch);
	weft_list_remove(&call->node);
	listener->stranger_count--;
}

static bool drop_oldest(struct weft_listener *listener, uint64_t due_by)
{
	struct weft_handshake *call =
		weft_list_first(&listener->strangers, struct weft_handshake, node);

	if (!call || call->deadline > due_by)
		return false;
	forget_stranger(listener, call);
	hang_up(call);
	return true;
}

static void hear_stranger(struct weft_watch *watch, uint32_t events)
{
	struct weft_handshake *call = weft_container(watch, struct weft_handshake, watch);
	struct weft_listener *listener = call->listener;
	int err = call->talk.greeted ? 0 : weft_talk_hear_greeting(&call->talk);

	if (!err)
		err = weft_talk_hear(&call->talk);
	if (err == -FI_EAGAIN)
		return;
	forget_stranger(listener, call);
	if (!err) {
		hand_over(listener, call);
		return;
	}
	if (err == -FI_EACCES)
		weft_talk_deny(&call->talk);
	if (err != -FI_ECONNRESET)
		weft_info(EP_CTRL, "turned a caller away: %s", weft_handshake_cause(err));
	hang_up(call);
}

static void greet(struct weft_listener *listener, int fd)
{
	struct weft_handshake *call = weft_calloc(1, sizeof(*call));

	if (!call) {
		weft_close(fd);
		return;
	}
	call->listener = listener;
	call->watch.ready = hear_stranger;
	call->deadline = weft_now() + STRANGER_TIME;
	call->talk = (struct weft_talk){ .fd = fd,
					 .role = WEFT_LISTENER,
					 .secret = &listener->secret,
					 .token = listener->name.token };
	if (weft_talk_greet(&call->talk, atomic_load(&listener->links)) ||
	    weft_poller_add(&listener->poller, fd, EPOLLIN, &call->watch)) {
		hang_up(call);
		return;
	}
	weft_list_add_tail(&listener->strangers, &call->node);
	listener->stranger_count++;
}

/* Callers never take more than a quarter of the process's descriptors. */
static unsigned int callers_max(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit))
		return CALLERS_MAX;
	return (unsigned int)weft_max(weft_min(limit.rlim_cur / 4, CALLERS_MAX), CALLERS_MIN);
}

static bool drop_slow_stranger(struct weft_listener *listener)
{
	return drop_oldest(listener, weft_now() + STRANGER_TIME - STRANGER_TIME_MIN);
}

static void set_full(struct weft_listener *listener, bool full)
{
	if (listener->full != full && !weft_poller_change(&listener->poller, listener->fd,
							  full ? 0 : EPOLLIN, &listener->watch))
		listener->full = full;
}

static void accept_callers(struct weft_watch *watch, uint32_t events)
{
	struct weft_listener *listener = weft_container(watch, struct weft_listener, watch);
	struct pollfd backlog = { .fd = listener->fd, .events = POLLIN };
	unsigned int most = callers_max();

	for (int i = 0; i < ACCEPT_BATCH; i++) {
		bool crowded = listener->stranger_count + atomic_load(&listener->queued) >= most;
		int fd = crowded ? -1 : weft_accept(listener->fd);

		if (fd >= 0) {
			greet(listener, fd);
			continue;
		}
		if ((!crowded && !weft_is_shortage(-errno)) || poll(&backlog, 1, 0) != 1)
			return;
		if (!drop_slow_stranger(listener)) {
			set_full(listener, true);
			return;
		}
	}
}

static uint64_t run(struct weft_task *task, unsigned int fired)
{
	struct weft_listener *listener = weft_container(task, struct weft_listener, task);
	struct weft_handshake *oldest;
	uint64_t now = weft_now();

	set_full(listener, false);
	weft_poller_dispatch(&listener->poller);
	while (drop_oldest(listener, now))
		;
	weft_task_watch(task, 0);
	if (listener->full)
		return now + FULL_TIME;
	oldest = weft_list_first(&listener->strangers, struct weft_handshake, node);
	return oldest ? oldest->deadline : WEFT_NEVER;
}

static int open_socket(struct weft_listener *listener, const struct weft_listener_attr *attr)
{
	static const int on = 1, off;
	union weft_sockaddr address;
	socklen_t length = weft_name_to_sockaddr(&attr->bind, &address);
	char text[WEFT_NAME_TEXT_MAX];
	int fd, err;

	fd = weft_socket(attr->bind.family);
	if (fd < 0)
		return -errno;
	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
	if (attr->bind.family == AF_INET6)
		setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off));
	if (bind(fd, &address.any, length) || listen(fd, INT_MAX) ||
	    getsockname(fd, &address.any, &length)) {
		err = -errno;
		weft_warn(EP_CTRL, "cannot listen on %s: %s", weft_name_text(&attr->bind, text),
			  fi_strerror(-err));
		weft_close(fd);
		return err;
	}

	listener->fd = fd;
	listener->name = weft_name_is_wildcard(&attr->bind) ? attr->advertise : attr->bind;
	listener->name.port =
		address.any.sa_family == AF_INET ? address.in.sin_port : address.in6.sin6_port;
	return 0;
}

static int choose_identity(struct weft_listener *listener, bool opaque)
{
	int err = weft_random_id(&listener->incarnation);

	listener->name.incarnation = opaque ? listener->incarnation : 0;
	listener->name.token = 0;
	return err || !opaque ? err : weft_random_id(&listener->name.token);
}

int weft_listener_open(const struct weft_listener_attr *attr, struct weft_listener **opened)
{
	struct weft_listener *listener;
	int err;

	if (attr->key_length > WEFT_KEY_MAX || !attr->lanes || attr->lanes > WEFT_LANES_MAX)
		return -FI_EINVAL;
	listener = weft_calloc(1, sizeof(*listener) + attr->lanes * sizeof(struct lane));
	if (!listener)
		return -FI_ENOMEM;
	listener->secret.length = attr->key_length;
	if (attr->key_length)
		memcpy(listener->secret.key, attr->key, attr->key_length);
	listener->watch.ready = accept_callers;
	listener->lane_count = attr->lanes;
	weft_list_init(&listener->strangers);
	for (unsigned int i = 0; i < attr->lanes; i++)
		weft_list_init(&listener->lanes[i].callers);

	err = open_socket(listener, attr);
	if (err)
		goto free_listener;
	err = choose_identity(listener, attr->opaque);
	if (!err)
		err = weft_poller_open(&listener->poller);
	if (err)
		goto close_socket;
	listener->task = (struct weft_task){ .run = run, .fds = { listener->poller.fd, -1 } };
	err = weft_poller_add(&listener->poller, listener->fd, EPOLLIN, &listener->watch);
	if (!err)
		err = weft_task_start(&listener->task);
	if (err)
		goto close_poller;
	*opened = listener;
	return 0;

close_poller:
	weft_poller_close(&listener->poller);
close_socket:
	weft_close(listener->fd);
free_listener:
	free(listener);
	return err;
}

void weft_listener_close(struct weft_listener *listener)
{
	weft_task_stop(&listener->task);
	while (drop_oldest(listener, WEFT_NEVER))
		;
	for (unsigned int i = 0; i < listener->lane_count; i++)
		weft_lane_detach(listener, i);
	weft_poller_close(&listener->poller);
	weft_close(listener->fd);
	explicit_bzero(&listener->secret, sizeof(listener->secret));
	free(listener);
}
