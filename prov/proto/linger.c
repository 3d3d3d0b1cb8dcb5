#include <weft/base/file.h>
#include "cancel.h"
#include "held.h"
#include "linger.h"
#include "postpone.h"
#include "receipt.h"
#include "receive.h"

#define PAUSE_MIN (10 * WEFT_MILLISECOND)
#define PAUSE_MAX (250 * WEFT_MILLISECOND)

/* The process's transports. The lock comes before any owner lock. */
static struct weft_lock open_lock;
static struct weft_list open_transports = WEFT_LIST_INIT(open_transports);

/* Those of the parent are not the child's to finish. */
static void forget_in_child(void)
{
	weft_unlock(&open_lock);
	weft_list_init(&open_transports);
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_in_child);
}

struct weft_linger weft_linger_begin(uint64_t time)
{
	uint64_t now = weft_now();

	return (struct weft_linger){ now + time, now + PAUSE_MIN, PAUSE_MIN, false, 0 };
}

void weft_linger_step(struct weft_linger *linger, struct weft_hub *hub)
{
	unsigned int work = weft_hub_drive(hub);
	uint64_t now = weft_now();

	weft_hub_review_partings(hub);
	linger->calling = now >= linger->next_call;
	if (linger->calling) {
		linger->pause = weft_min(2 * linger->pause, PAUSE_MAX);
		linger->next_call = now + linger->pause;
	}
	weft_unlock(hub->lock);
	if (work)
		linger->rounds = 0;
	else
		weft_back_off(&linger->rounds);
	weft_lock(hub->lock);
}

/* An inject that is with the NIC may have to go again. */
static bool keeps_inject(const struct weft_list *ops)
{
	const struct weft_op *op;

	weft_list_for_each(op, ops, node) {
		if (weft_op_is_inject(op) && (!op->is.left || op->is.path == WEFT_PATH_NIC))
			return true;
	}
	return false;
}

static bool is_owed(struct weft_peer *peer)
{
	const struct weft_busy *busy = peer->busy;
	struct weft_conn *conn = peer->channel.conn;

	if (peer->channel.error || peer->closing || !weft_peer_is_in_doubt(peer))
		return false;
	if (!peer->channel.opened)
		return true;
	if (peer->port->muted && weft_channel_is_local(&peer->channel))
		return false;
	return !conn->ops->drained(conn) || busy->held.count || keeps_inject(&busy->queue) ||
	       keeps_inject(&busy->again) || keeps_inject(&busy->awaiting);
}

bool weft_linger_on(const struct weft_linger *linger, struct weft_peer *peer)
{
	if (!is_owed(peer))
		return false;
	weft_held_hand_over(peer);
	if (!linger->calling)
		return true;
	if (peer->port->muted)
		weft_receipt_close(peer);
	if (!peer->transport->hub.by_request)
		weft_channel_rouse(&peer->channel);
	if (weft_now() >= linger->deadline && weft_list_linked(&peer->busy->blocked))
		peer->busy->forsakes_sends = true;
	return true;
}

/* A peer that is owed nothing must not wait for this side's other peers. */
static void dismiss(struct weft_peer *peer)
{
	if (peer->dismissed || peer->channel.error)
		return;
	peer->dismissed = true;
	weft_receipt_close(peer);
	weft_channel_part(&peer->channel, "the endpoint was closed", 0);
}

/* Returns whether any peer is owed something. */
static bool linger_on_all(const struct weft_linger *linger, struct weft_transport *transport)
{
	bool late = transport->port.muted && linger->calling && weft_now() >= linger->deadline;
	struct weft_channel *channel, *next;
	bool owed = false;

	weft_list_for_each_safe(channel, next, &transport->hub.channels, node) {
		if (weft_linger_on(linger, weft_peer_of(channel)))
			owed = true;
		else if (late)
			dismiss(weft_peer_of(channel));
	}
	return owed;
}

static bool has_left(struct weft_transport *transport)
{
	const struct weft_busy *busy;

	weft_list_for_each(busy, &transport->lent, lent) {
		const struct weft_channel *channel = &busy->peer->channel;

		if (channel->error || (channel->opened && weft_channel_is_local(channel)))
			continue;
		if (weft_peer_holds_data(busy->peer))
			return false;
	}
	return weft_hub_drained(&transport->hub);
}

/* The first pass notices a peer that has died meanwhile. */
static void see_out(struct weft_transport *transport, uint64_t time)
{
	struct weft_linger linger = weft_linger_begin(time);
	struct weft_channel *channel, *next;

	if (!transport->hub.listener)
		return;
	do {
		weft_postponed_tick(transport);
		weft_linger_step(&linger, &transport->hub);
	} while (linger_on_all(&linger, transport) || transport->postponing ||
		 (weft_now() < linger.deadline && !has_left(transport)));
	weft_list_for_each_safe(channel, next, &transport->hub.channels, node)
		weft_receipt_last(weft_peer_of(channel));
}

void weft_linger_enrol(struct weft_transport *transport)
{
	weft_lock(&open_lock);
	weft_list_add_tail(&open_transports, &transport->open_node);
	weft_unlock(&open_lock);
}

void weft_linger_close(struct weft_transport *transport)
{
	weft_lock(transport->hub.lock);
	weft_port_mute(&transport->port, transport->own_inbox);
	see_out(transport, WEFT_LINGER_TIME);
	weft_unlock(transport->hub.lock);
	if (!transport->hub.listener)
		return;
	weft_lock(&open_lock);
	weft_list_remove(&transport->open_node);
	weft_unlock(&open_lock);
}

/* A signal handler may have called exit() inside a call of this very thread. */
static bool lock_at_exit(struct weft_lock *lock)
{
	uint64_t deadline = weft_now() + WEFT_LINGER_TIME;
	unsigned int rounds = 0;

	while (!weft_trylock(lock)) {
		if (weft_now() >= deadline) {
			weft_tell(
				"exit() was called inside a call, so sends that had completed may be lost");
			return false;
		}
		weft_back_off(&rounds);
	}
	return true;
}

/* Other threads may go on polling and posting, so nothing is unbound or freed. */
static void silence(struct weft_port *port)
{
	port->muted = true;
	port->attr.tx_size = 0;
}

static void finish_at_exit(struct weft_transport *transport)
{
	struct weft_channel *channel;

	silence(&transport->port);
	weft_list_for_each(channel, &transport->hub.channels, node)
		silence(weft_peer_of(channel)->port);
	see_out(transport, WEFT_FAREWELL_TIME);
	weft_hub_say_farewell(&transport->hub);
}

void weft_transports_at_exit(void)
{
	struct weft_transport *transport;

	if (!lock_at_exit(&open_lock))
		return;
	weft_list_for_each(transport, &open_transports, open_node) {
		if (!lock_at_exit(transport->hub.lock))
			continue;
		finish_at_exit(transport);
		weft_unlock(transport->hub.lock);
	}
	weft_unlock(&open_lock);
}

static bool awaits_any(const struct weft_peer *peer, bool pull)
{
	const struct weft_op *op;

	weft_list_for_each(op, &peer->busy->awaiting, node) {
		if (op->is.pull == pull && !op->is.abandoned)
			return true;
	}
	return false;
}

static bool is_at_work(const struct weft_peer *peer, enum weft_side side)
{
	const struct weft_busy *busy = peer->busy;

	if (side == WEFT_RX)
		return !weft_list_empty(&busy->pulls) || awaits_any(peer, true);
	return !weft_list_empty(&busy->queue) || !weft_list_empty(&busy->again) ||
	       awaits_any(peer, false);
}

/*
 * Offers are asked back at once. Past the deadline the rest is cancelled, and what even that does
 * not end costs its connection. Returns whether the peer is still waited for.
 */
static bool wind_down(const struct weft_linger *linger, struct weft_peer *peer, enum weft_side side)
{
	bool late = weft_now() >= linger->deadline;

	if (!is_at_work(peer, side)) {
		peer->busy->forsakes_sends = false;
		return false;
	}
	if (peer->channel.error)
		return true;
	if (side == WEFT_TX)
		weft_cancel_offers(peer);
	if (weft_linger_on(linger, peer))
		return true;
	if (side == WEFT_TX && (late || weft_list_empty(&peer->busy->queue)))
		weft_cancel_rest(peer);
	if (linger->calling)
		weft_channel_rouse(&peer->channel);
	if (late && !peer->busy->cancels && is_at_work(peer, side))
		weft_channel_fail(&peer->channel, FI_ECANCELED, "a context was closed");
	return true;
}

void weft_transport_end_side(struct weft_transport *transport, enum weft_side side)
{
	struct weft_linger linger = weft_linger_begin(WEFT_LINGER_TIME);
	struct weft_busy *busy;
	bool waits;

	weft_lock(transport->hub.lock);
	if (side == WEFT_RX)
		weft_inbox_drop_receives(transport->own_inbox);
	do {
		waits = false;
		weft_list_for_each(busy, &transport->lent, lent)
			waits |= wind_down(&linger, busy->peer, side);
		if (waits)
			weft_linger_step(&linger, &transport->hub);
	} while (waits);
	/* They are places in a queue that is no longer bound. */
	if (side == WEFT_TX)
		weft_map_clear(&transport->gaps);
	weft_unlock(transport->hub.lock);
}
