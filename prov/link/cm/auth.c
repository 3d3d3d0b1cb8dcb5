/* Accepting callers, and holding them until they have proved that they know the key. */
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/resource.h>
#include <weft/base/alloc.h>
#include "listener.h"

/* What callers that have proved nothing may cost. A real one that is dropped calls again. */
#define STRANGER_TIME (10 * WEFT_SECOND)
/*
 * In a crowd the others wait in the kernel's backlog, until the oldest has had this long to knock, or as
 * long again to go on. That wait counts, so no number of strangers makes it longer.
 */
#define STRANGER_TIME_MIN (250 * WEFT_MILLISECOND)
enum {
	CALLERS_MAX = 1024,
	CALLERS_MIN = 4,
	ACCEPT_BATCH = 64
};

/* The pause when there is no room, descriptor or memory to accept with. */
#define FULL_TIME (5 * WEFT_MILLISECOND)

void weft_caller_hang_up(struct weft_handshake *call)
{
	weft_close(call->talk.fd);
	free(call);
}

void weft_caller_turn_away(struct weft_handshake *call)
{
	struct weft_step gone = { .kind = WEFT_STEP_GONE };

	weft_talk_say(&call->talk, &gone);
	weft_caller_hang_up(call);
}

static void forget_stranger(struct weft_listener *listener, struct weft_handshake *call)
{
	weft_poller_remove(&listener->poller, call->talk.fd, &call->watch);
	weft_list_remove(&call->node);
	listener->stranger_count--;
}

static bool drop_oldest(struct weft_listener *listener, struct weft_list *list, uint64_t due_by)
{
	struct weft_handshake *call = weft_list_first(list, struct weft_handshake, node);

	if (!call || call->deadline > due_by)
		return false;
	forget_stranger(listener, call);
	weft_caller_hang_up(call);
	return true;
}

static void drop_all(struct weft_listener *listener, uint64_t due_by)
{
	while (drop_oldest(listener, &listener->strangers, due_by) ||
	       drop_oldest(listener, &listener->knockers, due_by))
		;
}

static void pass_on(struct weft_listener *listener, struct weft_handshake *call)
{
	bool requests = (call->talk.step.flags & (WEFT_STEP_ENCLOSES | WEFT_STEP_ALIASES)) ==
			WEFT_STEP_ENCLOSES;

	if (requests != !!listener->conn_handler)
		weft_caller_turn_away(call);
	else if (requests)
		weft_call_announce(listener, call);
	else
		weft_accept_queue_push(listener, call);
}

static int hear_greeting(struct weft_handshake *call)
{
	int err = weft_talk_hear_greeting(&call->talk);

	if (call->talk.knocked) {
		call->deadline = weft_now() + STRANGER_TIME;
		weft_list_move_tail(&call->listener->knockers, &call->node);
	}
	return err;
}

static void hear_stranger(struct weft_watch *watch, uint32_t events)
{
	struct weft_handshake *call = weft_container(watch, struct weft_handshake, watch);
	struct weft_listener *listener = call->listener;
	int err = call->talk.greeted ? 0 : hear_greeting(call);

	if (!err)
		err = weft_talk_hear(&call->talk);
	if (err == -FI_EAGAIN)
		return;
	forget_stranger(listener, call);
	if (!err) {
		pass_on(listener, call);
		return;
	}
	if (err == -FI_EACCES)
		weft_talk_deny(&call->talk);
	if (err != -FI_ECONNRESET)
		weft_info(EP_CTRL, "turned a caller away: %s", weft_handshake_cause(err));
	weft_caller_hang_up(call);
}

/* Of a socket on which nothing has been sent. Unlike the times of receipt, a caller cannot renew it. */
static uint64_t time_in_backlog(int fd)
{
	struct tcp_info info = { 0 };

	getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof(info) });
	return weft_min(info.tcpi_last_data_sent * WEFT_MILLISECOND, STRANGER_TIME_MIN);
}

static void greet(struct weft_listener *listener, int fd, bool busy)
{
	struct weft_handshake *call = weft_calloc(1, sizeof(*call));

	if (!call) {
		weft_close(fd);
		return;
	}
	call->listener = listener;
	call->watch.ready = hear_stranger;
	call->deadline = weft_now() + STRANGER_TIME - (busy ? time_in_backlog(fd) : 0);
	call->talk = (struct weft_talk){ .fd = fd, .role = WEFT_LISTENER };
	if (weft_talk_greet(&call->talk, &listener->secret, listener->name.token,
			    atomic_load(&listener->links)) ||
	    weft_poller_add(&listener->poller, fd, EPOLLIN, &call->watch)) {
		weft_caller_hang_up(call);
		return;
	}
	weft_list_add_tail(&listener->strangers, &call->node);
	listener->stranger_count++;
	if (busy)
		hear_stranger(&call->watch, 0);
}

/* Callers never take more than a quarter of the process's descriptors. */
static unsigned int callers_max(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit))
		return CALLERS_MAX;
	return (unsigned int)weft_max(weft_min(limit.rlim_cur / 4, CALLERS_MAX), CALLERS_MIN);
}

static unsigned int count_callers(const struct weft_listener *listener)
{
	return listener->stranger_count + atomic_load(listener->conn_handler ?
							      &listener->conn_handler->held :
							      &listener->queued);
}

static bool drop_slow_stranger(struct weft_listener *listener)
{
	struct weft_list *list =
		weft_list_empty(&listener->strangers) ? &listener->knockers : &listener->strangers;

	return drop_oldest(listener, list, weft_now() + STRANGER_TIME - STRANGER_TIME_MIN);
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
		bool crowded = count_callers(listener) >= most;
		int fd = crowded ? -1 : weft_accept(listener->fd);

		if (fd >= 0) {
			greet(listener, fd, count_callers(listener) >= most / 2);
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

static uint64_t first_deadline(struct weft_list *list)
{
	struct weft_handshake *oldest = weft_list_first(list, struct weft_handshake, node);

	return oldest ? oldest->deadline : WEFT_NEVER;
}

static uint64_t next_run(struct weft_listener *listener)
{
	uint64_t due = first_deadline(&listener->strangers);

	if (listener->full)
		return weft_now() + FULL_TIME;
	return weft_min(due, first_deadline(&listener->knockers));
}

static uint64_t run(struct weft_task *task, unsigned int fired)
{
	struct weft_listener *listener = weft_container(task, struct weft_listener, task);
	uint64_t next, now = weft_now();

	if (!weft_trylock(&listener->duty))
		return now + WEFT_LOOK_TIME;
	set_full(listener, false);
	weft_poller_dispatch(&listener->poller);
	drop_all(listener, now);
	next = next_run(listener);
	if (weft_busy_poll_review(&listener->spin, now))
		next = now + WEFT_BUSY_POLL_LOOK_TIME;
	else
		weft_task_watch(task, 0);
	weft_unlock(&listener->duty);
	return next;
}

void weft_listener_progress(struct weft_listener *listener, enum weft_cm_poll visit)
{
	if (visit == WEFT_CM_SLEEP && weft_busy_poll_leave(&listener->spin))
		weft_task_wake(&listener->task, 0);
	if (visit != WEFT_CM_TRY || !weft_trylock(&listener->duty))
		return;
	weft_busy_poll_note(&listener->spin);
	if (listener->listening) {
		weft_poller_dispatch(&listener->poller);
		weft_task_wake(&listener->task, next_run(listener));
	}
	weft_unlock(&listener->duty);
}

int weft_strangers_start(struct weft_listener *listener)
{
	int err = weft_poller_open(&listener->poller);

	if (err)
		return err;
	listener->watch.ready = accept_callers;
	weft_list_init(&listener->strangers);
	weft_list_init(&listener->knockers);
	listener->task = (struct weft_task){ .run = run, .fds = { listener->poller.fd, -1 } };
	err = weft_poller_add(&listener->poller, listener->fd, EPOLLIN, &listener->watch);
	if (!err)
		err = weft_task_start(&listener->task);
	if (err)
		weft_poller_close(&listener->poller);
	return err;
}

void weft_strangers_stop(struct weft_listener *listener)
{
	weft_task_stop(&listener->task);
	drop_all(listener, WEFT_NEVER);
	weft_poller_close(&listener->poller);
}
