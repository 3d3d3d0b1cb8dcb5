#include <stdio.h>
#include <weft/base/log.h>
#include "proto/atomic/loan.h"
#include "proto/core/av_cache.h"
#include "proto/core/ctrl_queue.h"
#include "proto/core/op_pin.h"
#include "proto/msg/ack.h"
#include "proto/msg/aliases.h"
#include "proto/msg/protocol.h"
#include "proto/rma/doubt.h"
#include "proto/rma/initiator_nic.h"
#include "proto/rma/postpone.h"
#include "proto/snapshot/publish.h"
#include "proto/stripe/lane.h"
#include "dispatch.h"
#include "events.h"
#include "gap.h"
#include "recv_in_place.h"
#include "schedule.h"
#include "small_offload.h"

static struct weft_channel *create(struct weft_link_set *links)
{
	struct weft_worker *worker = weft_worker_of_links(links);
	struct weft_peer *peer = weft_pool_get(&worker->peers);

	if (!peer)
		return NULL;
	weft_unpoison(peer, sizeof(*peer));
	memset(peer, 0, sizeof(*peer));
	peer->ep = &worker->ep;
	peer->active = (struct weft_peer_active *)&weft_peer_idle;
	weft_msg_peer_init(peer);
	return &peer->channel;
}

static void opened(struct weft_channel *channel)
{
	if (channel->is_lane)
		weft_lane_opened(weft_peer_of(channel));
	else
		weft_msg_peer_opened(weft_peer_of(channel));
}

/* Rkeys and loans serve only the connection that they were given in. */
static void qp_stopped(struct weft_channel *channel, const struct weft_stop *stop)
{
	struct weft_peer *peer = weft_peer_of(channel);

	weft_nic_interrupt(peer);
	weft_rkey_cache_clear(peer);
	weft_loan_forget_peer(peer);
	weft_stop_send(peer, stop);
}

static bool expects(struct weft_channel *channel)
{
	const struct weft_peer *peer = weft_peer_of(channel);
	const struct weft_protocol *protocol;
	bool expected = !weft_list_empty(&peer->active->awaiting) ||
			weft_list_linked(&peer->active->backlog);

	weft_for_each_protocol(protocol, weft_worker_of(peer), peer_is_expected)
		expected = expected || protocol->peer_is_expected(peer);
	return expected;
}

static bool has_unhandled(struct weft_channel *channel)
{
	struct weft_peer *peer = weft_peer_of(channel);

	return weft_lanes_end(peer) || (!channel->set->closing && weft_peer_has_postponed(peer));
}

static void tick(struct weft_link_set *links)
{
	struct weft_worker *worker = weft_worker_of_links(links);
	const struct weft_protocol *protocol;

	weft_for_each_protocol(protocol, worker, tick)
		protocol->tick(worker);
}

static bool slow_tick(struct weft_link_set *links)
{
	struct weft_worker *worker = weft_worker_of_links(links);
	bool again = weft_msg_slow_tick(links);

	weft_peers_trim(worker);
	return weft_trimmer_run(&worker->trimmer) || again;
}

static bool needs_polling(struct weft_link_set *links)
{
	const struct weft_worker *worker = weft_worker_of_links(links);
	const struct weft_protocol *protocol;
	bool needs = worker->injects_pending;

	weft_for_each_protocol(protocol, worker, needs_polling)
		needs = needs || protocol->needs_polling(worker);
	return needs;
}

/* It is no pass, so what the links hold back has to be sent here. */
static bool work_unlocked(struct weft_link_set *links, bool owner)
{
	struct weft_worker *worker = weft_worker_of_links(links);
	unsigned int pieces = 0;

	if (owner)
		weft_snapshot_sample_if_wanted(worker);
	/* Each piece of a buffer leaves before the next is pinned. */
	do {
		if (owner)
			weft_pins_make(worker);
		else
			weft_pins_collect(worker);
		weft_backlog_drain(links);
		weft_batch_flush(links);
	} while (owner && !weft_list_empty(&worker->pin_requests) && ++pieces < WEFT_IOV_MAX);
	weft_progress_wake(links);
	return !owner && weft_pins_exit_and_make(worker);
}

static bool fail_all(struct weft_list *ops, struct weft_error error)
{
	bool any = !weft_list_empty(ops);
	struct weft_op *op;

	while ((op = weft_list_first(ops, struct weft_op, node)))
		weft_op_finish(op, error);
	return any;
}

/* Returns whether that has put an error into the transmit CQ. */
static bool fail_operations(struct weft_peer *peer)
{
	struct weft_error error = { peer->channel.error, peer->channel.cause };
	size_t pending = peer->ep->cqs[WEFT_TX].pending;
	char name[WEFT_NAME_TEXT_MAX];
	bool failed;

	failed = fail_all(&peer->active->awaiting, error);
	failed |= fail_all(&peer->active->gets, error);
	failed |= fail_all(&peer->active->retry, error);
	failed |= fail_all(&peer->active->queue, error);
	weft_name_text(&peer->channel.name, name);
	if (failed && !peer->ep->closing)
		weft_warn(EP_DATA, "lost %s with operations under way: %s", name, error.cause);
	else
		weft_info(EP_CTRL, "done with %s: %s", name, error.cause);
	return peer->ep->cqs[WEFT_TX].pending != pending;
}

/* Whether neither side meant it to end. An attempt that only a handshake needed harms nobody. */
static bool has_failed(const struct weft_peer *peer)
{
	const struct weft_channel *channel = &peer->channel;

	if (channel->is_lane || channel->fin_sent || channel->error == FI_ECANCELED ||
	    peer->ep->closing || channel->fin_received || weft_peer_is_closing(peer))
		return false;
	return channel->opened || !weft_list_empty(&peer->active->queue);
}

static void lost(struct weft_channel *channel)
{
	struct weft_peer *peer = weft_peer_of(channel);
	char cause[WEFT_DETAIL_MAX];
	bool gap, told;

	weft_postponed_flush(peer);
	weft_stats_add(weft_peer_stats(peer), WEFT_STAT_peers_failed, has_failed(peer));
	weft_doubts_abandon(peer);
	gap = weft_gap_exists(peer);
	if (gap) {
		snprintf(cause, sizeof(cause), "%s; sends that had completed may not have arrived",
			 channel->cause);
		channel->cause = cause;
	}
	weft_ctrl_drop(peer);
	told = weft_msg_peer_lost(peer, fail_operations(peer), gap);
	if (gap)
		weft_gap_report(peer, told);
	channel->cause = NULL;
	weft_peer_deactivate(peer);
	weft_av_cache_forget(peer);
	weft_pool_put(&weft_worker_of(peer)->peers, peer);
	weft_poison(&peer->channel.conn, sizeof(*peer) - offsetof(struct weft_peer, channel.conn));
}

const struct weft_link_events weft_worker_events = {
	.create = create,
	.choose_alias = weft_aliases_choose_name,
	.learn_aliases = weft_aliases_learn,
	.lane_offered = weft_lane_offered,
	.uses_lanes = weft_lanes_in_use,
	.opened = opened,
	.receive = weft_dispatch,
	.get_recv_iov = weft_recv_in_place,
	.recv_advance = weft_recv_in_place_advance,
	.offloaded = weft_offload_arrived,
	.in_doubt = weft_offload_in_doubt,
	.qp_stopped = qp_stopped,
	.expects = expects,
	.needs_polling = needs_polling,
	.unlisted = weft_gap_unlisted,
	.has_unhandled = has_unhandled,
	.lost = lost,
	.tick = tick,
	.slow_tick = slow_tick,
	.work_unlocked = work_unlocked,
	.drain_backlog = weft_backlog_drain,
};
