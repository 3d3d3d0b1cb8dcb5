/* Accepting clients, and holding them until they have proved that they know the key. */
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/resource.h>
#include <weft/base/alloc.h>
#include "listener_impl.h"

/* Limits on what unauthenticated clients may cost. A real one that is dropped connects again. */
#define AUTH_TIME (10 * WEFT_SECOND)
/*
 * In a crowd, new clients wait in the kernel's backlog until the oldest has had this long to send
 * its key hint, or as long again after that. Time in the backlog counts, so no number of intruders
 * makes the wait longer.
 */
#define AUTH_TIME_MIN (250 * WEFT_MILLISECOND)
enum {
	CLIENTS_MAX = 1024,
	CLIENTS_MIN = 4,
	ACCEPT_BATCH = 64
};

/* The pause when there is no room, descriptor or memory to accept with. */
#define FULL_TIME (5 * WEFT_MILLISECOND)

static void unwatch(struct weft_listener *listener, struct weft_incoming *client)
{
	weft_poller_remove(&listener->poller, client->io.fd, &client->watch);
	weft_list_remove(&client->node);
	listener->unproven_count--;
}

static bool drop_oldest(struct weft_listener *listener, struct weft_list *list, uint64_t due_by)
{
	struct weft_incoming *client = weft_list_first(list, struct weft_incoming, node);

	if (!client || client->deadline > due_by)
		return false;
	unwatch(listener, client);
	weft_incoming_close(client);
	return true;
}

static void drop_all(struct weft_listener *listener, uint64_t due_by)
{
	while (drop_oldest(listener, &listener->unproven, due_by) ||
	       drop_oldest(listener, &listener->hinted, due_by))
		;
}

static void pass_on(struct weft_listener *listener, struct weft_incoming *client)
{
	bool requests =
		(client->io.msg.flags & (WEFT_CM_HAS_DATA | WEFT_CM_ALIASES)) == WEFT_CM_HAS_DATA;

	if (requests != !!listener->conn_handler)
		weft_incoming_turn_away(client);
	else if (requests)
		weft_conn_request_raise(listener, client);
	else
		weft_accept_queue_push(listener, client);
}

static int recv_hello(struct weft_incoming *client)
{
	struct weft_listener *listener = client->listener;
	int err = weft_cm_io_recv_hello(&client->io);

	if (!err && client->io.with_proof)
		err = weft_cm_io_prove(&client->io, &listener->secret, listener->id.ways.token);
	else if (!err && client->needs_token)
		err = -FI_EACCES;
	if (!err && client->io.hint_ok) {
		client->deadline = weft_now() + AUTH_TIME;
		weft_list_move_tail(&listener->hinted, &client->node);
	}
	return err;
}

static void client_ready(struct weft_watch *watch, uint32_t events)
{
	struct weft_incoming *client = weft_container(watch, struct weft_incoming, watch);
	struct weft_listener *listener = client->listener;
	int err = client->io.got_hello ? 0 : recv_hello(client);

	if (!err)
		err = weft_cm_io_recv(&client->io);
	if (err == -FI_EAGAIN)
		return;
	unwatch(listener, client);
	if (!err) {
		pass_on(listener, client);
		return;
	}
	if (err == -FI_EACCES)
		weft_cm_io_deny(&client->io);
	if (err != -FI_ECONNRESET)
		weft_info(EP_CTRL, "turned a client away: %s", weft_cm_error_cause(err));
	weft_incoming_close(client);
}

/* For a socket that has sent nothing. Unlike the time of receipt, a client cannot renew it. */
static uint64_t time_in_backlog(int fd)
{
	struct tcp_info info = { 0 };

	getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof(info) });
	return weft_min(info.tcpi_last_data_sent * WEFT_MILLISECOND, AUTH_TIME_MIN);
}

static void add_client(struct weft_listen_socket *socket, int fd, bool busy)
{
	struct weft_listener *listener = socket->listener;
	struct weft_incoming *client = weft_calloc(1, sizeof(*client));

	if (!client) {
		weft_close(fd);
		return;
	}
	client->listener = listener;
	client->needs_token = socket != listener->sockets;
	client->watch.ready = client_ready;
	client->deadline = weft_now() + AUTH_TIME - (busy ? time_in_backlog(fd) : 0);
	client->io = (struct weft_cm_io){ .fd = fd, .role = WEFT_SERVER };
	if (weft_cm_io_start(&client->io, &listener->secret, listener->name.token,
			     atomic_load(&listener->links)) ||
	    weft_poller_add(&listener->poller, fd, EPOLLIN, &client->watch)) {
		weft_incoming_close(client);
		return;
	}
	weft_list_add_tail(&listener->unproven, &client->node);
	listener->unproven_count++;
	if (busy)
		client_ready(&client->watch, 0);
}

/* Clients never take more than a quarter of the process's descriptors. */
static unsigned int clients_max(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit))
		return CLIENTS_MAX;
	return (unsigned int)weft_max(weft_min(limit.rlim_cur / 4, CLIENTS_MAX), CLIENTS_MIN);
}

static unsigned int count_clients(const struct weft_listener *listener)
{
	return listener->unproven_count + atomic_load(listener->conn_handler ?
							      &listener->conn_handler->held :
							      &listener->queued);
}

static bool drop_slow_client(struct weft_listener *listener)
{
	struct weft_list *list =
		weft_list_empty(&listener->unproven) ? &listener->hinted : &listener->unproven;

	return drop_oldest(listener, list, weft_now() + AUTH_TIME - AUTH_TIME_MIN);
}

static void set_full(struct weft_listen_socket *socket, bool full)
{
	struct weft_listener *listener = socket->listener;

	if (socket->full != full &&
	    !weft_poller_change(&listener->poller, socket->fd, full ? 0 : EPOLLIN, &socket->watch))
		socket->full = full;
	listener->full |= socket->full;
}

static void accept_clients(struct weft_watch *watch, uint32_t events)
{
	struct weft_listen_socket *socket = weft_container(watch, struct weft_listen_socket, watch);
	struct weft_listener *listener = socket->listener;
	struct pollfd backlog = { .fd = socket->fd, .events = POLLIN };
	unsigned int most = clients_max();

	for (int i = 0; i < ACCEPT_BATCH; i++) {
		bool crowded = count_clients(listener) >= most;
		int fd = crowded ? -1 : weft_accept(socket->fd);

		if (fd >= 0) {
			add_client(socket, fd, count_clients(listener) >= most / 2);
			continue;
		}
		if ((!crowded && !weft_is_shortage(-errno)) || poll(&backlog, 1, 0) != 1)
			return;
		if (!drop_slow_client(listener)) {
			set_full(socket, true);
			return;
		}
	}
}

static uint64_t first_deadline(struct weft_list *list)
{
	struct weft_incoming *oldest = weft_list_first(list, struct weft_incoming, node);

	return oldest ? oldest->deadline : WEFT_NEVER;
}

static uint64_t next_run(struct weft_listener *listener)
{
	uint64_t due = first_deadline(&listener->unproven);

	if (listener->full)
		return weft_now() + FULL_TIME;
	return weft_min(due, first_deadline(&listener->hinted));
}

static uint64_t run(struct weft_task *task, unsigned int fired)
{
	struct weft_listener *listener = weft_container(task, struct weft_listener, task);
	uint64_t next, now = weft_now();

	if (!weft_trylock(&listener->socket_lock))
		return now + WEFT_CM_RETRY_TIME;
	listener->full = false;
	for (unsigned int i = 0; i < listener->socket_count; i++)
		set_full(&listener->sockets[i], false);
	weft_poller_dispatch(&listener->poller);
	drop_all(listener, now);
	next = next_run(listener);
	if (weft_busy_poll_review(&listener->busy_poll, now))
		next = now + WEFT_BUSY_POLL_PERIOD;
	else
		weft_task_watch(task, 0);
	weft_unlock(&listener->socket_lock);
	return next;
}

void weft_listener_progress(struct weft_listener *listener, enum weft_cm_poll mode)
{
	if (mode == WEFT_CM_SLEEP && weft_busy_poll_leave(&listener->busy_poll))
		weft_task_wake(&listener->task, 0);
	if (mode != WEFT_CM_TRY || !weft_trylock(&listener->socket_lock))
		return;
	weft_busy_poll_note(&listener->busy_poll);
	if (listener->listening) {
		weft_poller_dispatch(&listener->poller);
		weft_task_wake(&listener->task, next_run(listener));
	}
	weft_unlock(&listener->socket_lock);
}

int weft_auth_start(struct weft_listener *listener)
{
	int err = weft_poller_open(&listener->poller);

	if (err)
		return err;
	weft_list_init(&listener->unproven);
	weft_list_init(&listener->hinted);
	listener->task = (struct weft_task){ .run = run, .fds = { listener->poller.fd, -1 } };
	for (unsigned int i = 0; i < listener->socket_count && !err; i++) {
		struct weft_listen_socket *socket = &listener->sockets[i];

		socket->listener = listener;
		socket->watch.ready = accept_clients;
		err = weft_poller_add(&listener->poller, socket->fd, EPOLLIN, &socket->watch);
	}
	if (!err)
		err = weft_task_start(&listener->task);
	if (err)
		weft_poller_close(&listener->poller);
	return err;
}

void weft_auth_stop(struct weft_listener *listener)
{
	weft_task_stop(&listener->task);
	drop_all(listener, WEFT_NEVER);
	weft_poller_close(&listener->poller);
}
