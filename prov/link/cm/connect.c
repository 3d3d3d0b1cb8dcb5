/*
 * Getting through to a peer's listener. Only the TCP connect has a deadline: after it the peer's
 * host is known to be there, and a process that is busy or stopped is waited for.
 */
#include <poll.h>
#include <weft/base/alloc.h>
#include "accept_queue.h"

#define REDIAL_TIME (10 * WEFT_MILLISECOND)
#define REDIAL_TIME_MAX (200 * WEFT_MILLISECOND)
/* A call that has not finished by then makes way, so that slow peers hold up no others. */
#define TURN_TIME (250 * WEFT_MILLISECOND)
/* A listener that has not greeted by then may be crowded, and must find the knock when it looks. */
#define KNOCK_TIME (50 * WEFT_MILLISECOND)

enum {
	CALLS_MAX = 64,
	/* A crowded listener drops callers after its greeting. Without one, it is likely to be dying. */
	DROPS_MAX = 64,
	UNGREETED_DROPS = 12,
};

static void start_connect(struct weft_handshake *handshake);

static bool is_shortage(int err)
{
	return weft_is_shortage(err) || err == -EADDRNOTAVAIL;
}

static bool is_outage(int err)
{
	return err == -ETIMEDOUT || err == -EHOSTUNREACH || err == -ENETUNREACH ||
	       err == -ENETDOWN || err == -EHOSTDOWN;
}

static bool has_met(const struct weft_handshake *handshake)
{
	return handshake->mending || handshake->channel->opened;
}

/*
 * The shares of the timeout leave room for what has gone before: the silence that broke a
 * connection, or the wait of a directed receive.
 */
static void allow_time(struct weft_handshake *handshake, bool after_silence)
{
	uint64_t timeout = handshake->set->config.timeout;

	handshake->give_up_at = weft_now() + (after_silence ? timeout * 2 / 5 : timeout * 4 / 5);
}

void weft_dial_give_up(struct weft_handshake *handshake, int err, const char *cause)
{
	struct weft_channel *channel = handshake->channel;

	if (!channel->error && cause == handshake->diagnosis) {
		channel->owns_cause = true;
		handshake->diagnosis = NULL;
	}
	weft_channel_fail(channel, -err, cause);
	weft_handshake_end(handshake);
}

static void redial(struct weft_handshake *handshake, unsigned int times)
{
	weft_handshake_hang_up(handshake);
	weft_handshake_after(handshake, weft_min(times * REDIAL_TIME, REDIAL_TIME_MAX),
			     start_connect);
}

/* Each of them gives its descriptor back when it ends. */
static bool others_have_sockets(const struct weft_handshake *handshake)
{
	const struct weft_handshake *other;

	weft_list_for_each(other, &handshake->set->handshakes, node) {
		if (other != handshake && other->talk.fd >= 0)
			return true;
	}
	return false;
}

static bool may_pass(const struct weft_handshake *handshake, int err)
{
	if (weft_now() >= handshake->give_up_at)
		return false;
	if (has_met(handshake))
		return is_outage(err) || is_shortage(err);
	return is_shortage(err) && others_have_sockets(handshake);
}

static void fail(struct weft_handshake *handshake, int err)
{
	/* Whatever answers at the address now is not the endpoint that was there. */
	if (has_met(handshake) && !is_outage(err) && !is_shortage(err)) {
		weft_dial_give_up(handshake, -FI_ECONNRESET, "the peer has closed or died");
		return;
	}
	handshake->channel->unreachable = !is_shortage(err);
	weft_dial_give_up(handshake, err, weft_handshake_cause(err));
}

static void connect_failed(struct weft_handshake *handshake, int err)
{
	if (handshake->moving) {
		weft_move_abandon(handshake);
	} else if (handshake->outdated) {
		handshake->outdated = false;
		allow_time(handshake, false);
		redial(handshake, 0);
	} else if (err == -FI_ECONNRESET) {
		weft_dial_failed(handshake, err);
	} else if (may_pass(handshake, err)) {
		if (handshake->turn_ends)
			handshake->turn_ends = weft_now() + TURN_TIME;
		redial(handshake, 5);
	} else {
		fail(handshake, err);
	}
}

void weft_dial_failed(struct weft_handshake *handshake, int err)
{
	bool greeted = handshake->talk.greeted;

	/* A request that has been accepted cannot be made again. */
	if (handshake->expires && !handshake->params && !handshake->mending) {
		weft_dial_give_up(handshake, err, weft_handshake_cause(err));
		return;
	}
	/* A socket that timed out has its host's silence behind it, like a broken connection. */
	handshake->drops += greeted ? 1 : UNGREETED_DROPS;
	if ((err == -FI_ECONNRESET || err == -ECONNABORTED || is_outage(err) || is_shortage(err)) &&
	    handshake->drops <= DROPS_MAX) {
		allow_time(handshake, has_met(handshake) || is_outage(err));
		redial(handshake, greeted ? handshake->drops : handshake->drops / UNGREETED_DROPS);
	} else {
		fail(handshake, err);
	}
}

/* The winning call has its own deadlines, which this outlasts. */
void weft_dial_crossed(struct weft_handshake *handshake)
{
	if (++handshake->crossings > 3 * handshake->set->config.timeout / REDIAL_TIME_MAX + 20) {
		weft_dial_give_up(handshake, -FI_ETIMEDOUT, "the peer's own call never came");
		return;
	}
	allow_time(handshake, has_met(handshake));
	redial(handshake, 4 + handshake->crossings);
}

static void hear_greeting(struct weft_handshake *handshake)
{
	int err = weft_talk_hear_greeting(&handshake->talk);
	unsigned int theirs = handshake->talk.greetings[WEFT_LISTENER].links;

	if (err) {
		weft_handshake_failed(handshake, err);
		return;
	}
	handshake->deadline = WEFT_NEVER;
	if (handshake->moving) {
		weft_move_ask(handshake);
	} else {
		if (theirs)
			handshake->links &= theirs;
		weft_offer(handshake);
	}
}

static void knock(struct weft_handshake *handshake)
{
	int err = weft_talk_knock(&handshake->talk);

	if (err)
		weft_handshake_failed(handshake, err);
}

static void connected(struct weft_handshake *handshake)
{
	int fd = handshake->talk.fd, err = 0;
	socklen_t length = sizeof(err);

	err = getsockopt(fd, SOL_SOCKET, SO_ERROR, &err, &length) ? weft_errno() : -err;
	if (!err)
		err = weft_poller_change(&handshake->set->control_fds, fd, EPOLLIN,
					 &handshake->watch);
	if (!err)
		err = weft_talk_greet(&handshake->talk,
				      weft_listener_secret(handshake->set->listener),
				      handshake->channel->name.token, 0);
	if (err) {
		connect_failed(handshake, err == -EPIPE ? -FI_ECONNRESET : err);
		return;
	}
	/* Only now: this would also cut short the connect. */
	weft_talk_tune(fd, handshake->set->config.timeout);
	handshake->outdated = false;
	handshake->enquires = false;
	handshake->deadline = WEFT_NEVER;
	if (handshake->talk.holds_greeting)
		weft_handshake_after(handshake, KNOCK_TIME, knock);
	handshake->on_socket = hear_greeting;
}

static void timed_out(struct weft_handshake *handshake)
{
	struct pollfd socket = { .fd = handshake->talk.fd, .events = POLLOUT };

	/* It may be this process that was stopped, or its turn may not have come. */
	if (poll(&socket, 1, 0) == 1)
		connected(handshake);
	else
		connect_failed(handshake, -FI_ETIMEDOUT);
}

/* A mend tries afresh from time to time, since the kernel repeats a lost SYN less and less often. */
static uint64_t connect_time(const struct weft_handshake *handshake)
{
	uint64_t now = weft_now(), share = handshake->set->config.timeout / 8;
	uint64_t left = handshake->give_up_at - weft_min(handshake->give_up_at, now);

	if (!left)
		return share / 2;
	return has_met(handshake) ? weft_min(share, left) : left;
}

/* Unless it is fixed, the port is left to connect(), which may share it among destinations. */
static int bind_source(int fd, const struct weft_connect_params *params)
{
	static const int on = 1;
	struct weft_name source = params->source;
	union weft_sockaddr address;

	if (params->fixed) {
		setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
	} else {
		source.port = 0;
		setsockopt(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &on, sizeof(on));
	}
	return bind(fd, &address.any, weft_name_to_sockaddr(&source, &address));
}

static int connect_socket(struct weft_handshake *handshake)
{
	const struct weft_name *name = &handshake->channel->name;
	struct weft_connect_params *params = handshake->params;
	union weft_sockaddr address;
	socklen_t length = weft_name_to_sockaddr(name, &address);
	int fd = handshake->talk.fd;

	if (fd < 0 ||
	    (params && params->source.family == name->family && bind_source(fd, params)) ||
	    (connect(fd, &address.any, length) && errno != EINPROGRESS && errno != EINTR))
		return weft_errno();
	return params && !params->fixed ? weft_socket_port(fd, &params->source.port) : 0;
}

static void start_connect(struct weft_handshake *handshake)
{
	struct weft_channel *channel = handshake->channel;
	struct weft_link_set *set = handshake->set;
	int err, fd = weft_socket(channel->name.family);

	handshake->talk = (struct weft_talk){ .fd = fd,
					      .role = WEFT_CALLER,
					      .holds_greeting = handshake->params };
	handshake->talk.enclosure = handshake->params ? &handshake->params->sent : NULL;
	handshake->has_conn = false;
	/* An offer on a socket that was given up may still reach the listener. */
	channel->epoch += channel->negotiation == WEFT_LINK_UNCHOSEN;
	err = connect_socket(handshake);
	if (!err)
		err = weft_poller_add(&set->control_fds, fd, EPOLLOUT, &handshake->watch);
	if (err == -FI_EAGAIN || (err == -FI_EADDRNOTAVAIL && channel->name.family == AF_INET)) {
		weft_limit_hit(WEFT_LIMIT_PORTS);
		err = -FI_EADDRNOTAVAIL;
	}
	if (err) {
		connect_failed(handshake, err);
		return;
	}
	weft_handshake_after(handshake, connect_time(handshake), timed_out);
	handshake->on_socket = connected;
}

static void start(struct weft_handshake *handshake)
{
	/* The wait for its turn does not count. */
	weft_handshake_limit(handshake);
	allow_time(handshake, has_met(handshake));
	start_connect(handshake);
}

void weft_dial_end_turn(struct weft_handshake *handshake)
{
	handshake->set->calls -= handshake->turn_ends != 0;
	handshake->turn_ends = 0;
}

void weft_dial_queued(struct weft_link_set *set)
{
	struct weft_handshake *handshake;

	while (set->calls < CALLS_MAX &&
	       (handshake = weft_list_pop(&set->queued_calls, struct weft_handshake, node))) {
		weft_list_add_tail(&set->handshakes, &handshake->node);
		set->calls++;
		handshake->turn_ends = weft_now() + TURN_TIME;
		start(handshake);
	}
	if (!weft_list_empty(&set->queued_calls))
		weft_progress_tick_at(set, weft_now() + TURN_TIME / 4);
}

static struct weft_handshake *create(struct weft_channel *channel, bool moving)
{
	struct weft_handshake *handshake = weft_calloc(1, sizeof(*handshake));

	if (!handshake)
		return NULL;
	handshake->talk.fd = -1;
	handshake->talk.role = WEFT_CALLER;
	handshake->moving = moving;
	weft_handshake_adopt(channel->set, handshake);
	weft_handshake_bind(handshake, channel);
	return handshake;
}

static void dial(struct weft_channel *channel, struct weft_connect_params *params)
{
	struct weft_handshake *handshake = create(channel, false);
	struct weft_link_set *set = channel->set;

	if (!handshake) {
		weft_channel_fail(channel, FI_ENOMEM, "no memory for a handshake");
		return;
	}
	handshake->params = params;
	/* Numbered messages can be sent again only on the link that numbered them. */
	handshake->mending = channel->negotiation != WEFT_LINK_UNCHOSEN;
	handshake->links = handshake->mending ? WEFT_LINK_BIT(channel->conn->ops->kind) :
						weft_cm_links_to(set, channel);
	if (has_met(handshake)) {
		start(handshake);
		return;
	}
	weft_stats_add(set->stats, WEFT_STAT_calls_queued, set->calls >= CALLS_MAX);
	weft_list_move_tail(&set->queued_calls, &handshake->node);
	weft_dial_queued(set);
}

void weft_dial(struct weft_channel *channel)
{
	dial(channel, NULL);
}

void weft_channel_request(struct weft_channel *channel, struct weft_connect_params *params)
{
	dial(channel, params);
}

void weft_dial_to_move(struct weft_channel *channel, enum weft_link_kind kind)
{
	struct weft_handshake *handshake = create(channel, true);

	if (!handshake)
		return;
	/* The slower links stay in reserve, in case that one does not work. */
	handshake->links = weft_cm_links_to(channel->set, channel) & -WEFT_LINK_BIT(kind);
	handshake->capped = kind != WEFT_LINK_RC;
	start(handshake);
}

/* A move to the link that it is on is always declined, but the peer's hub has had to look. */
void weft_channel_wake_peer(struct weft_channel *channel)
{
	struct weft_handshake *handshake =
		channel->up && !channel->handshake ? create(channel, true) : NULL;

	if (!handshake)
		return;
	handshake->links = WEFT_LINK_BIT(channel->conn->ops->kind);
	start(handshake);
}
