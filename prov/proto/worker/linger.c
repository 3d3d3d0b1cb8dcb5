#include <weft/base/file.h>
#include "proto/core/op_pin.h"
#include "proto/msg/ack.h"
#include "proto/msg/cancel.h"
#include "proto/msg/disconnect.h"
#include "proto/msg/held.h"
#include "proto/rma/postpone.h"
#include "ep.h"
#include "gap.h"
#include "linger.h"

#define PAUSE_MIN (10 * WEFT_MILLISECOND)
#define PAUSE_MAX (250 * WEFT_MILLISECOND)
/* With a nap after each, they take one to five seconds. */
#define EXIT_TRIES 65536

/* The process's workers. The lock comes before any owner lock. */
static struct weft_lock open_lock;
static struct weft_list open_workers = WEFT_LIST_INIT(open_workers);

/* Those of the parent are not the child's to finish. */
static void forget_in_child(void)
{
	weft_unlock(&open_lock);
	weft_list_init(&open_workers);
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_in_child);
}

struct weft_linger weft_linger_begin(uint64_t time)
{
	uint64_t now = weft_now();

	return (struct weft_linger){ now + time, now + PAUSE_MIN, PAUSE_MIN, false, false, 0 };
}

void weft_linger_step(struct weft_linger *linger, struct weft_link_set *links)
{
	unsigned int work = weft_progress_poll_locked(links);
	uint64_t now = weft_now();

	weft_pins_refuse(weft_worker_of_links(links));
	weft_cm_check_disconnects(links);
	linger->waking = now >= linger->next_wake;
	if (linger->waking) {
		linger->pause = weft_min(2 * linger->pause, PAUSE_MAX);
		linger->next_wake = now + linger->pause;
	}
	(linger->at_exit ? weft_outsider_exit : weft_owner_exit)(links->lock);
	if (work)
		linger->rounds = 0;
	else
		weft_back_off(&linger->rounds);
	(linger->at_exit ? weft_outsider_enter : weft_owner_enter)(links->lock);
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
	const struct weft_peer_active *active = peer->active;

	if (peer->channel.error || weft_peer_is_closing(peer) || !weft_peer_is_in_doubt(peer))
		return false;
	if (!peer->channel.opened)
		return true;
	if (peer->ep->closing && weft_channel_is_local(&peer->channel))
		return false;
	return !weft_channel_drained(&peer->channel) || weft_peer_has_held(peer) ||
	       keeps_inject(&active->queue) || keeps_inject(&active->retry) ||
	       keeps_inject(&active->awaiting);
}

bool weft_linger_on(const struct weft_linger *linger, struct weft_peer *peer)
{
	if (!is_owed(peer))
		return false;
	weft_held_hand_over(peer);
	if (!linger->waking)
		return true;
	if (peer->ep->closing)
		weft_ack_close(peer);
	if (!weft_worker_of(peer)->links.config.by_request)
		weft_channel_wake_peer(&peer->channel);
	if (weft_now() >= linger->deadline && weft_list_linked(&peer->active->backlog))
		peer->active->ignores_sends = true;
	return true;
}

/* Returns whether any peer is owed something. */
static bool linger_on_all(const struct weft_linger *linger, struct weft_worker *worker)
{
	bool late = worker->ep.closing && linger->waking && weft_now() >= linger->deadline;
	struct weft_channel *channel, *next;
	bool owed = false;

	weft_list_for_each_safe(channel, next, &worker->links.channels, node) {
		if (weft_linger_on(linger, weft_peer_of(channel)))
			owed = true;
		else if (late)
			weft_disconnect_now(weft_peer_of(channel));
	}
	return owed;
}

static bool has_left(struct weft_worker *worker)
{
	const struct weft_peer_active *active;

	weft_list_for_each(active, &worker->active_peers, node) {
		const struct weft_channel *channel = &active->peer->channel;

		if (channel->error || (channel->opened && weft_channel_is_local(channel)))
			continue;
		if (weft_peer_holds_data(active->peer))
			return false;
	}
	return weft_link_set_drained(&worker->links);
}

/* The first pass notices a peer that has died meanwhile. */
static void drain(struct weft_worker *worker, uint64_t time, bool at_exit)
{
	struct weft_linger linger = weft_linger_begin(time);
	struct weft_channel *channel, *next;

	if (!weft_link_set_is_started(&worker->links))
		return;
	linger.at_exit = at_exit;
	do {
		weft_postponed_tick(worker);
		weft_linger_step(&linger, &worker->links);
	} while (linger_on_all(&linger, worker) || weft_worker_has_postponed(worker) ||
		 (weft_now() < linger.deadline && !has_left(worker)));
	weft_list_for_each_safe(channel, next, &worker->links.channels, node)
		weft_ack_last(weft_peer_of(channel));
}

void weft_linger_register(struct weft_worker *worker)
{
	weft_lock(&open_lock);
	weft_list_add_tail(&open_workers, &worker->open_node);
	weft_unlock(&open_lock);
}

void weft_linger_close(struct weft_worker *worker)
{
	weft_owner_enter(worker->links.lock);
	weft_ep_begin_close(&worker->ep, worker->own_rxq);
	drain(worker, WEFT_LINGER_TIME, false);
	weft_owner_exit(worker->links.lock);
	if (!weft_link_set_is_started(&worker->links))
		return;
	weft_lock(&open_lock);
	weft_list_remove(&worker->open_node);
	weft_unlock(&open_lock);
}

/*
 * One step of a wait for a lock. A signal handler may have called exit() while this very thread
 * holds it. It counts tries as well, since time also passes while the process is stopped or gets no CPU.
 */
static bool keep_trying(unsigned int *tries, uint64_t start)
{
	weft_back_off(&(unsigned int){ *tries });
	if (++*tries < EXIT_TRIES || weft_now() - start < WEFT_LINGER_TIME)
		return true;
	weft_print_stderr(
		"exit() was called inside a call, so sends that had completed may be lost");
	return false;
}

/* Other threads may go on polling and posting, so nothing is unbound or freed. */
static void silence(struct weft_ep_state *ep)
{
	ep->closing = true;
	ep->attr.tx_size = 0;
}

static void finish_at_exit(struct weft_worker *worker)
{
	struct weft_channel *channel;
	uint64_t start = weft_now();
	unsigned int tries = 0;

	while (!weft_outsider_try_enter(worker->links.lock)) {
		if (!keep_trying(&tries, start))
			return;
	}
	silence(&worker->ep);
	weft_list_for_each(channel, &worker->links.channels, node)
		silence(weft_peer_of(channel)->ep);
	drain(worker, WEFT_FIN_TIME, true);
	weft_link_set_send_fin(&worker->links);
	weft_outsider_exit(worker->links.lock);
}

void weft_workers_at_exit(void)
{
	struct weft_worker *worker;
	uint64_t start = weft_now();
	unsigned int tries = 0;

	while (!weft_trylock(&open_lock)) {
		if (!keep_trying(&tries, start))
			return;
	}
	weft_list_for_each(worker, &open_workers, open_node)
		finish_at_exit(worker);
	weft_unlock(&open_lock);
}

static bool awaits_any(const struct weft_peer *peer, bool get)
{
	const struct weft_op *op;

	weft_list_for_each(op, &peer->active->awaiting, node) {
		if (get ? op->is.get : weft_op_is_pending(op))
			return true;
	}
	return false;
}

/* Ends all that has not left, and every send whose buffer the peer does not need. */
static void cancel_rest(struct weft_peer *peer)
{
	struct weft_op *op, *next;

	weft_list_for_each_safe(op, next, &peer->active->queue, node) {
		if (weft_op_is_untouched(op))
			weft_op_finish(op, WEFT_CANCELLED_OP);
	}
	weft_cancel_unneeded(peer);
}

static bool is_at_work(const struct weft_peer *peer, enum weft_side side)
{
	const struct weft_peer_active *active = peer->active;

	if (side == WEFT_RX)
		return !weft_list_empty(&active->gets) || awaits_any(peer, true);
	return !weft_list_empty(&active->queue) || !weft_list_empty(&active->retry) ||
	       awaits_any(peer, false);
}

/*
 * Rendezvous sends are cancelled at once. Past the deadline the rest is cancelled, and what even
 * that does not end costs its connection. Returns whether the peer is still waited for.
 */
static bool wind_down(const struct weft_linger *linger, struct weft_peer *peer, enum weft_side side)
{
	bool late = weft_now() >= linger->deadline;

	if (!is_at_work(peer, side)) {
		peer->active->ignores_sends = false;
		return false;
	}
	if (peer->channel.error)
		return true;
	if (side == WEFT_TX)
		weft_cancel_rndv(peer);
	if (weft_linger_on(linger, peer))
		return true;
	if (side == WEFT_TX && (late || weft_list_empty(&peer->active->queue)))
		cancel_rest(peer);
	if (linger->waking)
		weft_channel_wake_peer(&peer->channel);
	if (late && !weft_peer_is_cancelling(peer) && is_at_work(peer, side))
		weft_channel_fail(&peer->channel, FI_ECANCELED, "a context was closed");
	return true;
}

void weft_worker_end_side(struct weft_worker *worker, enum weft_side side)
{
	struct weft_linger linger = weft_linger_begin(WEFT_LINGER_TIME);
	struct weft_peer_active *active;
	bool waits;

	weft_owner_enter(worker->links.lock);
	if (side == WEFT_RX)
		weft_rxq_drop_posted(worker->own_rxq);
	do {
		waits = false;
		weft_list_for_each(active, &worker->active_peers, node)
			waits |= wind_down(&linger, active->peer, side);
		if (waits)
			weft_linger_step(&linger, &worker->links);
	} while (waits);
	/* They are places in a queue that is no longer bound. */
	if (side == WEFT_TX)
		weft_map_clear(&worker->gaps.entries);
	weft_owner_exit(worker->links.lock);
}
