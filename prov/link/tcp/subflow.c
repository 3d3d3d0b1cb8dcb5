/* The coming, watching and going of subflows. */
#include <sys/socket.h>
#include <weft/base/alloc.h>
#include "subflow.h"

/* What a subflow may be ahead of the others. The kernel may allow less. */
#define RECEIVE_ROOM (4 << 20)
#define IDLE_TIME (10 * WEFT_SECOND)
#define REVIEW_PERIOD (2 * WEFT_SECOND)

static int get_subflows(struct tcp_conn *conn)
{
	struct tcp_link *link = conn->link;
	struct tcp_subflows *subflows;

	if (conn->fd < 0 || conn->write_closed)
		return -FI_EBUSY;
	if (conn->subflows)
		return 0;
	subflows = weft_malloc(sizeof(*subflows));
	if (!subflows)
		return -FI_ENOMEM;
	*subflows = (struct tcp_subflows){ .conn = conn,
					   .own_events = EPOLLIN | (conn->congested ? EPOLLOUT : 0),
					   .reading = -1,
					   .writing = -1,
					   .full = -1 };
	for (unsigned int i = 0; i < TCP_SUBFLOWS; i++) {
		subflows->senders[i].fd = -1;
		subflows->receivers[i] = -1;
	}
	weft_list_add_tail(&link->with_subflows, &subflows->node);
	conn->subflows = subflows;
	weft_progress_tick_at(link->link.set, link->review_due);
	return 0;
}

/* Returns false if the new one cannot be watched. */
static bool watch_instead(struct tcp_conn *conn, int *watched, int fd, uint32_t events)
{
	struct weft_poller *poller = &conn->link->link.set->data_fds;

	if (*watched == fd)
		return true;
	if (*watched >= 0) {
		weft_poller_remove(poller, *watched, &conn->watch);
		conn->link->subflows_watched--;
	}
	*watched = fd >= 0 && !weft_poller_add(poller, fd, events, &conn->watch) ? fd : -1;
	conn->link->subflows_watched += *watched >= 0;
	return *watched == fd;
}

static bool watch(struct tcp_conn *conn)
{
	struct tcp_subflows *subflows = conn->subflows;
	bool open = !conn->write_closed;
	int reading = open && subflows->left ? subflows->receivers[subflows->source] : -1;
	int writing = open && conn->congested ? subflows->full : -1;
	uint32_t events = (reading < 0 ? EPOLLIN : 0) |
			  (open && conn->congested && writing < 0 ? EPOLLOUT : 0);

	if (events != subflows->own_events &&
	    weft_poller_change(&conn->link->link.set->data_fds, conn->fd, events, &conn->watch))
		return false;
	subflows->own_events = events;
	return watch_instead(conn, &subflows->reading, reading, EPOLLIN) &&
	       watch_instead(conn, &subflows->writing, writing, EPOLLOUT);
}

/* A socket that is shut both ways is ready whatever it is watched for. */
void weft_tcp_watch_subflows(struct tcp_conn *conn)
{
	if (watch(conn))
		return;
	conn->write_closed = true;
	shutdown(conn->fd, SHUT_RDWR);
}

static void close_subflow(struct tcp_subflows *subflows, int *fd)
{
	if (subflows->reading == *fd)
		watch_instead(subflows->conn, &subflows->reading, -1, 0);
	if (subflows->writing == *fd)
		watch_instead(subflows->conn, &subflows->writing, -1, 0);
	if (subflows->full == *fd)
		subflows->full = -1;
	weft_close(*fd);
	*fd = -1;
	subflows->conn->link->subflow_count--;
}

static void end_sender(struct tcp_sender *sender)
{
	struct tcp_subflows *subflows = sender->conn->subflows;
	unsigned int bit = 1U << (sender - subflows->senders);

	weft_poller_remove(&sender->conn->link->link.set->control_fds, sender->fd,
			   &sender->failure);
	close_subflow(subflows, &sender->fd);
	subflows->sender_count -= sender->usable;
	sender->usable = false;
	subflows->probing &= ~bit;
	subflows->ended |= bit;
}

static void sender_failed(struct weft_watch *watch, uint32_t events)
{
	struct tcp_sender *sender = weft_container(watch, struct tcp_sender, failure);
	struct tcp_conn *conn = sender->conn;
	bool lost_bytes = sender->usable && weft_tcp_queued(sender->fd);

	end_sender(sender);
	if (lost_bytes)
		weft_tcp_stop_writing(conn);
	else
		weft_tcp_watch_subflows(conn);
	weft_progress_tick_soon(conn->link->link.set);
}

unsigned int weft_tcp_senders_held(struct weft_conn *base)
{
	struct tcp_conn *conn = tcp_conn_of(base);
	unsigned int held = 0;

	for (unsigned int i = 0; conn->subflows && i < TCP_SUBFLOWS; i++) {
		if (conn->subflows->senders[i].fd >= 0)
			held |= 1U << conn->subflows->senders[i].tag;
	}
	return held;
}

unsigned int weft_tcp_subflow_total(struct weft_conn *base)
{
	return tcp_conn_of(base)->link->subflow_count;
}

static bool send_probe(int fd)
{
	static char zeroes[TCP_PROBE_SIZE];

	return send(fd, zeroes, sizeof(zeroes), MSG_NOSIGNAL | MSG_DONTWAIT) == sizeof(zeroes);
}

void weft_tcp_check_probes(struct tcp_subflows *subflows)
{
	for (unsigned int i = 0; subflows->probing >> i; i++) {
		struct tcp_sender *sender = &subflows->senders[i];

		if (!(subflows->probing & 1U << i) || weft_tcp_queued(sender->fd))
			continue;
		subflows->probing &= ~(1U << i);
		subflows->sender_count++;
		sender->usable = true;
		weft_tcp_schedule_start(sender);
		weft_count(subflows->conn->link->link.set->stats, subflows);
	}
}

ssize_t weft_tcp_skip_probe(struct tcp_subflows *subflows)
{
	uint16_t *left = &subflows->probes_left[subflows->source];
	char zeroes[TCP_PROBE_SIZE / 4];
	ssize_t got = 1;

	while (*left && (got = recv(subflows->receivers[subflows->source], zeroes,
				    weft_min(*left, sizeof(zeroes)), MSG_DONTWAIT)) > 0)
		*left -= (uint16_t)got;
	return got;
}

/* Only errors are watched for, and by the service thread: the program may have no reason to poll. */
int weft_tcp_add_sender(struct weft_conn *base, int fd, unsigned int tag, unsigned int number)
{
	struct tcp_conn *conn = tcp_conn_of(base);
	struct weft_link_set *set = conn->link->link.set;
	int err = number < TCP_SUBFLOWS ? get_subflows(conn) : -FI_EINVAL;
	struct tcp_sender *sender;

	if (err)
		return err;
	sender = &conn->subflows->senders[number];
	if (sender->fd >= 0 || conn->subflows->ended & 1U << number)
		return -FI_EBUSY;
	weft_tcp_set_class(fd, set->tclass);
	err = send_probe(fd) ? weft_poller_add(&set->control_fds, fd, 0, &sender->failure) :
			       -FI_EBUSY;
	if (err) {
		conn->subflows->ended |= 1U << number;
		return err;
	}
	*sender = (struct tcp_sender){
		.fd = fd, .failure.ready = sender_failed, .conn = conn, .tag = tag
	};
	conn->subflows->probing |= 1U << number;
	conn->subflows->last_bulk = weft_now();
	conn->link->subflow_count++;
	return 0;
}

void weft_tcp_end_receiver(struct tcp_subflows *subflows, unsigned int number)
{
	close_subflow(subflows, &subflows->receivers[number]);
}

/* SO_RCVBUF has a far lower ceiling. A buffer grows to hold the low-water mark, and stays so. */
static bool make_room(int fd)
{
	setsockopt(fd, SOL_SOCKET, SO_RCVLOWAT, &(int){ RECEIVE_ROOM }, sizeof(int));
	return !setsockopt(fd, SOL_SOCKET, SO_RCVLOWAT, &(int){ 1 }, sizeof(int));
}

int weft_tcp_add_receiver(struct weft_conn *base, int fd, unsigned int tag)
{
	struct tcp_conn *conn = tcp_conn_of(base);
	int err = make_room(fd) ? get_subflows(conn) : -errno;

	for (int number = 0; number < TCP_SUBFLOWS && !err; number++) {
		if (conn->subflows->receivers[number] >= 0)
			continue;
		conn->subflows->receivers[number] = fd;
		conn->subflows->tags[number] = (uint8_t)tag;
		conn->subflows->probes_left[number] = TCP_PROBE_SIZE;
		conn->link->subflow_count++;
		return number;
	}
	return err ?: -FI_EBUSY;
}

void weft_tcp_close_subflows(struct tcp_conn *conn)
{
	struct tcp_subflows *subflows = conn->subflows;

	for (unsigned int i = 0; i < TCP_SUBFLOWS; i++) {
		/* After a break, what is queued would only be in the way of its own replay. */
		if (subflows->senders[i].fd >= 0 && !conn->fin_sent)
			weft_tcp_reset_on_close(subflows->senders[i].fd);
		if (subflows->senders[i].fd >= 0)
			end_sender(&subflows->senders[i]);
		if (subflows->receivers[i] >= 0)
			weft_tcp_end_receiver(subflows, i);
	}
	if (subflows->aside)
		weft_freelist_put(&conn->link->buffers, subflows->aside);
	weft_list_remove(&subflows->node);
	free(subflows);
	conn->subflows = NULL;
}

static void end_idle_senders(struct tcp_subflows *subflows)
{
	for (unsigned int i = 0; i < TCP_SUBFLOWS; i++) {
		if (subflows->senders[i].fd >= 0 && !weft_tcp_queued(subflows->senders[i].fd))
			end_sender(&subflows->senders[i]);
	}
}

static bool is_empty(const struct tcp_subflows *subflows)
{
	for (unsigned int i = 0; i < TCP_SUBFLOWS; i++) {
		if (subflows->receivers[i] >= 0)
			return false;
	}
	return !subflows->sender_count && !subflows->probing && !subflows->ended &&
	       !subflows->striping && !subflows->aside;
}

/* Notices go between two frames, so not while the connection has anything else to write. */
static void review(struct tcp_subflows *subflows, uint64_t now)
{
	struct tcp_conn *conn = subflows->conn;

	if (conn->congested || conn->write_closed || conn->out.written != conn->out.end)
		return;
	if (now - subflows->last_bulk >= IDLE_TIME)
		end_idle_senders(subflows);
	if (subflows->ended) {
		subflows->striping = true;
		weft_tcp_write(conn);
	}
	if (is_empty(subflows))
		weft_tcp_close_subflows(conn);
}

void weft_tcp_review_subflows(struct tcp_link *link)
{
	struct tcp_subflows *subflows, *next;
	uint64_t now = weft_now();

	if (now >= link->review_due) {
		link->review_due = now + REVIEW_PERIOD;
		weft_list_for_each_safe(subflows, next, &link->with_subflows, node)
			review(subflows, now);
	}
	weft_progress_tick_at(link->link.set, link->review_due);
}
