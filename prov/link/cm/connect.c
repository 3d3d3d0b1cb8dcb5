#include <poll.h>
#include <weft/base/limits.h>
#include "link/ip/paths.h"
#include "link/ip/race.h"
#include "conn.h"
#include "connect.h"
#include "failover.h"
#include "migrate.h"
#include "negotiate.h"
#include "qp_budget.h"
#include "trial.h"

#define RETRY_TIME (10 * WEFT_MILLISECOND)
#define RETRY_TIME_MAX (200 * WEFT_MILLISECOND)
/* A connect gives up its slot after this, so that slow peers hold up no others. */
#define SLOT_TIME (250 * WEFT_MILLISECOND)
/* A server with no hello by then may be crowded, and must find the key hint when it looks. */
#define HELLO_TIME (50 * WEFT_MILLISECOND)

enum {
	/* First connects under way. The rest wait in order, which paces the start of a job. */
	SLOTS = 64,
	/* A crowded server drops clients after its hello. One that sends none is likely dying. */
	DROPS_MAX = 64,
	NO_HELLO_DROPS = 12,
};

static void start_connect(struct weft_handshake *handshake);

static bool is_shortage(int err)
{
	return weft_is_shortage(err) || err == -EADDRNOTAVAIL;
}

static bool was_connected(const struct weft_handshake *handshake)
{
	return handshake->reconnecting || handshake->channel->opened;
}

/*
 * The fractions of the timeout leave room for what has gone before: the silence that broke a
 * connection, or the wait of a directed receive.
 */
static void allow_time(struct weft_handshake *handshake, bool after_silence)
{
	uint64_t timeout = handshake->set->config.timeout;

	handshake->give_up_at = weft_now() + (after_silence ? timeout * 2 / 5 : timeout * 4 / 5);
}

void weft_connect_give_up(struct weft_handshake *handshake, int err, const char *cause)
{
	struct weft_channel *channel = handshake->channel;

	if (!channel->error && cause == handshake->diagnosis) {
		channel->owns_cause = true;
		handshake->diagnosis = NULL;
	}
	weft_channel_fail(channel, -err, cause);
	weft_handshake_end(handshake);
}

static void retry(struct weft_handshake *handshake, unsigned int times)
{
	weft_handshake_close_socket(handshake);
	weft_handshake_set_timer(handshake, weft_min(times * RETRY_TIME, RETRY_TIME_MAX),
				 start_connect);
}

/* Each of them gives its descriptor back when it ends. */
static bool others_have_sockets(const struct weft_handshake *handshake)
{
	const struct weft_handshake *other;

	weft_list_for_each(other, &handshake->set->cm->handshakes, node) {
		if (other != handshake && other->io.fd >= 0)
			return true;
	}
	return false;
}

/* The name has failed. A call that has timed out has given the other addresses their time. */
static bool may_get_through(const struct weft_handshake *handshake, int err)
{
	if (!handshake->race || !weft_is_outage(err))
		return false;
	return weft_race_has_host(handshake->race) || weft_race_is_young(handshake->race) ||
	       (err != -FI_ETIMEDOUT && weft_race_has_hope(handshake->race) &&
		weft_now() < handshake->give_up_at);
}

static bool is_transient(const struct weft_handshake *handshake, int err)
{
	if (weft_now() >= handshake->give_up_at)
		return false;
	if (was_connected(handshake))
		return weft_is_outage(err) || is_shortage(err);
	return is_shortage(err) && others_have_sockets(handshake);
}

static void fail(struct weft_handshake *handshake, int err)
{
	/* Whatever answers at the address now is not the endpoint that was there. */
	if (was_connected(handshake) && !weft_is_outage(err) && !is_shortage(err)) {
		weft_connect_give_up(handshake, -FI_ECONNRESET, "the peer has closed or died");
		return;
	}
	handshake->channel->unreachable = !is_shortage(err);
	weft_connect_give_up(handshake, err, weft_cm_error_cause(err));
}

static void connect_failed(struct weft_handshake *handshake, int err)
{
	if (may_get_through(handshake, err)) {
		/* The host is not silent, so a call that is reset while it waits is made again. */
		if (weft_race_has_host(handshake->race))
			allow_time(handshake, true);
		weft_race_hurry(handshake->race);
		retry(handshake, 5);
	} else if (handshake->migrating) {
		weft_handshake_cancel_migration(handshake);
	} else if (handshake->outdated) {
		handshake->outdated = false;
		allow_time(handshake, false);
		retry(handshake, 0);
	} else if (err == -FI_ECONNRESET) {
		weft_connect_failed(handshake, err);
	} else if (is_transient(handshake, err)) {
		if (handshake->slot_until)
			handshake->slot_until = weft_now() + SLOT_TIME;
		retry(handshake, 5);
	} else {
		fail(handshake, err);
	}
}

void weft_connect_failed(struct weft_handshake *handshake, int err)
{
	bool got_hello = handshake->io.got_hello;

	/* A request that has been accepted cannot be made again. */
	if (handshake->expires && !handshake->params && !handshake->reconnecting) {
		weft_connect_give_up(handshake, err, weft_cm_error_cause(err));
		return;
	}
	/* A socket that timed out has its host's silence behind it, like a broken connection. */
	handshake->drops += got_hello ? 1 : NO_HELLO_DROPS;
	if ((err == -FI_ECONNRESET || err == -ECONNABORTED || weft_is_outage(err) ||
	     is_shortage(err)) &&
	    handshake->drops <= DROPS_MAX) {
		allow_time(handshake, was_connected(handshake) || weft_is_outage(err));
		retry(handshake, got_hello ? handshake->drops : handshake->drops / NO_HELLO_DROPS);
	} else {
		fail(handshake, err);
	}
}

/* The winning handshake has its own deadlines, which this outlasts. */
void weft_connect_crossed(struct weft_handshake *handshake)
{
	if (++handshake->crossings > 3 * handshake->set->config.timeout / RETRY_TIME_MAX + 20) {
		weft_connect_give_up(handshake, -FI_ETIMEDOUT, "the peer's own call never came");
		return;
	}
	allow_time(handshake, was_connected(handshake));
	retry(handshake, 4 + handshake->crossings);
}

static void leave_port(struct weft_handshake *handshake)
{
	struct weft_link_set *set = handshake->set;

	if (!weft_link_set_rail_is_down(set, handshake->pair.local) ||
	    !weft_failover_has_way(set, handshake->links)) {
		weft_handshake_cancel_migration(handshake);
		return;
	}
	weft_handshake_commit(handshake);
	weft_negotiate_first(handshake);
}

static void recv_hello(struct weft_handshake *handshake)
{
	int err = handshake->io.got_hello ? 0 : weft_cm_io_recv_hello(&handshake->io);
	unsigned int theirs = handshake->io.hellos[WEFT_SERVER].links;

	if (err) {
		weft_handshake_failed(handshake, err);
		return;
	}
	handshake->deadline = WEFT_NEVER;
	if (theirs)
		handshake->links &= theirs;
	if (!handshake->migrating)
		weft_negotiate_first(handshake);
	else if (!handshake->links)
		weft_handshake_cancel_migration(handshake);
	else if (handshake->leaving)
		leave_port(handshake);
	else if (handshake->tries)
		weft_trial_offer(handshake);
	else
		weft_migrate_request(handshake);
}

static void send_hello(struct weft_handshake *handshake)
{
	int err = weft_cm_io_send_hello(&handshake->io);

	if (err)
		weft_handshake_failed(handshake, err);
}

static void connected(struct weft_handshake *handshake)
{
	int fd = handshake->io.fd, err = 0;
	socklen_t length = sizeof(err);

	err = getsockopt(fd, SOL_SOCKET, SO_ERROR, &err, &length) ? weft_errno() : -err;
	if (!err)
		err = weft_poller_change(&handshake->set->control_fds, fd, EPOLLIN,
					 &handshake->watch);
	if (!err)
		err = weft_cm_io_start(&handshake->io,
				       weft_listener_secret(handshake->set->listener),
				       handshake->channel->name.token, 0);
	if (err) {
		connect_failed(handshake, err == -EPIPE ? -FI_ECONNRESET : err);
		return;
	}
	weft_handshake_stop_race(handshake);
	/* Only now: this would also cut short the connect. */
	weft_cm_socket_tune(fd, handshake->set->config.timeout);
	handshake->outdated = false;
	handshake->probe_only = false;
	handshake->deadline = WEFT_NEVER;
	if (handshake->io.holds_hello)
		weft_handshake_set_timer(handshake, HELLO_TIME, send_hello);
	handshake->on_socket = recv_hello;
}

static void timed_out(struct weft_handshake *handshake)
{
	struct pollfd socket = { .fd = handshake->io.fd, .events = POLLOUT };

	/* It may be this process that was stopped, or was slow to poll. */
	if (poll(&socket, 1, 0) == 1)
		connected(handshake);
	else
		connect_failed(handshake, -FI_ETIMEDOUT);
}

/* A reconnect starts afresh now and then, since the kernel repeats a lost SYN ever more rarely. */
static uint64_t connect_time(const struct weft_handshake *handshake)
{
	uint64_t now = weft_now(), share = handshake->set->config.timeout / 8;
	uint64_t left = handshake->give_up_at - weft_min(handshake->give_up_at, now);

	if (!left)
		return share / 2;
	return was_connected(handshake) ? weft_min(share, left) : left;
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
	int fd = handshake->io.fd;

	if (fd < 0 ||
	    (params && params->source.family == name->family && bind_source(fd, params)) ||
	    (connect(fd, &address.any, length) && errno != EINPROGRESS && errno != EINTR))
		return weft_errno();
	return params && !params->fixed ? weft_socket_port(fd, &params->source.port) : 0;
}

/* Another of the peer's addresses has answered first. */
static void race_ended(void *owner, struct weft_cm_io *winner)
{
	struct weft_handshake *handshake = owner;
	int err = -FI_ECONNREFUSED;

	handshake->race = NULL;
	weft_handshake_close_socket(handshake);
	if (winner) {
		handshake->io = *winner;
		err = weft_poller_add(&handshake->set->control_fds, winner->fd, EPOLLIN,
				      &handshake->watch);
	}
	if (handshake->channel->error) {
		weft_handshake_end(handshake);
	} else if (err) {
		connect_failed(handshake, err);
	} else {
		handshake->outdated = false;
		handshake->probe_only = false;
		recv_hello(handshake);
	}
}

/*
 * False if the name is not to be called: its network is down, so the call would go to whoever is
 * behind the default route. A request always goes to the name, since the program sees its socket.
 */
static bool start_race(struct weft_handshake *handshake)
{
	struct weft_channel *channel = handshake->channel;
	struct weft_ip *ip = &handshake->set->cm->ip;

	if (!handshake->race && !handshake->params && weft_host_has_ways(ip, channel))
		handshake->race =
			weft_race_start(ip, channel, WEFT_RACE_ANY, race_ended, handshake);
	return !handshake->race || !weft_ip_is_cut_off(ip, &channel->name);
}

static void start_connect(struct weft_handshake *handshake)
{
	struct weft_channel *channel = handshake->channel;
	struct weft_link_set *set = handshake->set;
	int err, fd = weft_socket(channel->name.family);

	handshake->io = (struct weft_cm_io){ .fd = fd,
					     .role = WEFT_CLIENT,
					     .holds_hello = handshake->params };
	handshake->io.send_data = handshake->params ? &handshake->params->sent : NULL;
	handshake->has_conn = false;
	/* An offer on a socket that was given up may still reach the server. */
	channel->epoch += channel->negotiation == WEFT_LINK_UNCHOSEN;
	err = start_race(handshake) ? connect_socket(handshake) : -FI_ENETUNREACH;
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
	weft_handshake_set_timer(handshake, connect_time(handshake), timed_out);
	handshake->on_socket = connected;
}

static void start(struct weft_handshake *handshake)
{
	/* The wait for a slot does not count. */
	weft_handshake_set_expiry(handshake);
	handshake->began = weft_now();
	allow_time(handshake, was_connected(handshake));
	start_connect(handshake);
}

void weft_connect_start_queued(struct weft_link_set *set)
{
	struct weft_handshake *handshake;

	while (set->cm->slots_used < SLOTS &&
	       (handshake = weft_list_pop(&set->cm->queued, struct weft_handshake, node))) {
		weft_list_add_tail(&set->cm->handshakes, &handshake->node);
		set->cm->slots_used++;
		handshake->slot_until = weft_now() + SLOT_TIME;
		start(handshake);
	}
	if (!weft_list_empty(&set->cm->queued))
		weft_progress_tick_at(set, weft_now() + SLOT_TIME / 4);
}

static struct weft_handshake *create(struct weft_channel *channel, bool migrating)
{
	struct weft_handshake *handshake = weft_handshake_create(channel->set, weft_connect_failed);

	if (!handshake)
		return NULL;
	handshake->io.role = WEFT_CLIENT;
	handshake->migrating = migrating;
	weft_handshake_bind(handshake, channel);
	return handshake;
}

/* That link, and the slower ones in reserve. A better one is for a move to find, with no pause. */
static void offer_from(struct weft_handshake *handshake, enum weft_link_kind kind)
{
	handshake->links = (weft_channel_links(handshake->channel) | WEFT_LINK_BIT(kind)) &
			   -WEFT_LINK_BIT(kind);
	handshake->capped = handshake->channel->wants_qp;
}

static void start_or_queue(struct weft_channel *channel, struct weft_connect_params *params)
{
	struct weft_handshake *handshake = create(channel, false);
	struct weft_link_set *set = channel->set;

	if (!handshake) {
		weft_channel_fail(channel, FI_ENOMEM, "no memory for a handshake");
		return;
	}
	handshake->params = params;
	handshake->reconnecting = channel->negotiation != WEFT_LINK_UNCHOSEN;
	if (handshake->reconnecting && !channel->opened)
		handshake->pair = channel->conn->pair;
	if (handshake->reconnecting)
		offer_from(handshake, channel->opened ? channel->link : weft_channel_link(channel));
	else
		handshake->links = weft_channel_links(channel);
	if (was_connected(handshake)) {
		start(handshake);
		return;
	}
	weft_stats_add(set->stats, WEFT_STAT_calls_queued, set->cm->slots_used >= SLOTS);
	weft_list_move_tail(&set->cm->queued, &handshake->node);
	weft_connect_start_queued(set);
}

void weft_connect(struct weft_channel *channel)
{
	/* Only its first handshake knows whose lane it is. */
	if (channel->is_lane && channel->negotiation == WEFT_LINK_UNCHOSEN)
		weft_channel_fail(channel, FI_ECONNRESET, "the lane could not be connected");
	else
		start_or_queue(channel, NULL);
}

void weft_channel_request(struct weft_channel *channel, struct weft_connect_params *params)
{
	start_or_queue(channel, params);
}

void weft_connect_to_migrate(struct weft_channel *channel, enum weft_link_kind kind)
{
	struct weft_handshake *handshake = create(channel, true);

	if (!handshake)
		return;
	offer_from(handshake, kind);
	handshake->capped = kind != WEFT_OWN_QP_LINK;
	start(handshake);
}

void weft_connect_to_try(struct weft_channel *channel, enum weft_link_kind kind,
			 struct weft_pair pair)
{
	struct weft_link_set *set = channel->set;
	struct weft_handshake *handshake;

	if (kind == WEFT_OWN_QP_LINK && channel->link != kind && !weft_qp_budget_has_room(set))
		kind = WEFT_SHARED_QP_LINK;
	handshake = weft_channel_may_use(channel, kind) ? create(channel, true) : NULL;
	if (!handshake)
		return;
	offer_from(handshake, kind);
	handshake->capped =
		kind != WEFT_OWN_QP_LINK && weft_channel_may_use(channel, WEFT_OWN_QP_LINK);
	handshake->pair = pair;
	handshake->tries = true;
	start(handshake);
}

void weft_connect_to_leave(struct weft_channel *channel)
{
	struct weft_handshake *handshake = create(channel, true);

	if (!handshake)
		return;
	offer_from(handshake, channel->link);
	handshake->leaving = true;
	start(handshake);
}

/* A migration to the link in use is always declined, but the peer has had to tick for it. */
void weft_channel_wake_peer(struct weft_channel *channel)
{
	struct weft_handshake *handshake =
		weft_channel_is_connected(channel) && !channel->handshake ? create(channel, true) :
									    NULL;

	if (!handshake)
		return;
	handshake->links = WEFT_LINK_BIT(channel->conn->ops->kind);
	start(handshake);
}
