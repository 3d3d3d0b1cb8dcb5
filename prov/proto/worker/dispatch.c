/* A peer's life, and the messages from it. */
#include <stdio.h>
#include <weft/base/log.h>
#include <weft/proto/av_table.h>
#include "proto/msg/aliases.h"
#include "proto/msg/credit.h"
#include "proto/msg/cancel.h"
#include "proto/rma/rkey_export.h"
#include "proto/msg/held.h"
#include "recv_in_place.h"
#include "proto/rma/postpone.h"
#include "proto/msg/ack.h"
#include "proto/core/ctrl_queue.h"
#include "schedule.h"
#include "proto/msg/send.h"
#include "proto/rma/target.h"
#include "proto/msg/sender_watch.h"

static struct weft_channel *create(struct weft_link_set *links)
{
	struct weft_peer *peer = weft_pool_get(&weft_worker_of(links)->peers);

	if (!peer)
		return NULL;
	weft_unpoison(peer, sizeof(*peer));
	memset(peer, 0, sizeof(*peer));
	peer->ep = &weft_worker_of(links)->ep;
	peer->active = (struct weft_peer_active *)&weft_peer_idle;
	weft_list_init(&peer->holder);
	return &peer->channel;
}

static void opened(struct weft_channel *channel)
{
	struct weft_peer *peer = weft_peer_of(channel);

	if (peer->worker->av && !peer->ep->closing)
		weft_aliases_peer_opened(peer);
	if (peer->ep->attr.caps & (FI_MSG | FI_TAGGED))
		weft_credit_top_up(peer);
}

static bool expects(struct weft_channel *channel)
{
	struct weft_peer *peer = weft_peer_of(channel);

	return !weft_list_empty(&peer->active->awaiting) ||
	       weft_list_linked(&peer->active->backlog) || peer->active->revokes ||
	       peer->active->held.count || weft_peer_is_watched(peer);
}

static void tick(struct weft_link_set *links)
{
	weft_postponed_tick(weft_worker_of(links));
	weft_loan_tick(weft_worker_of(links));
	weft_sender_watch_tick(weft_worker_of(links));
}

static bool holds(struct weft_link_set *links)
{
	const struct weft_worker *worker = weft_worker_of(links);

	return worker->injects_held || worker->waiting_clients || worker->closing_peers;
}

_Static_assert(WEFT_CONTEXTS_MAX == 1 << WEFT_ROUTE_CTX_BITS, "a route holds any lane");

/* A channel's label is the address of its route, if it has one. */
static uint64_t dest_of(const struct weft_peer *peer)
{
	return weft_dest_key(peer->channel.label, peer->channel.ctx_index);
}

static void forget_dest(struct weft_peer *peer)
{
	struct weft_map *peers_by_dest = &peer->worker->peers_by_dest;

	if (weft_map_get(peers_by_dest, dest_of(peer)) == peer)
		weft_map_remove(peers_by_dest, dest_of(peer));
}

int weft_peer_route(struct weft_worker *worker, const struct weft_request *request,
		    struct weft_peer **found)
{
	uint64_t removals = atomic_load(&worker->av->removals);
	struct weft_channel *channel;
	struct weft_peer *peer;
	struct weft_name name;
	int refused;

	if (removals != worker->removals) {
		weft_map_clear(&worker->peers_by_dest);
		worker->removals = removals;
	}
	if (request->ctx_index >= WEFT_CONTEXTS_MAX ||
	    weft_av_table_get(worker->av, request->address, &name))
		return -FI_EINVAL;
	*found = weft_gap_peer(worker, weft_ctx_key(weft_name_id(&name), request->ctx_index));
	if (*found)
		return 0;
	refused = weft_gap_refuse(&worker->ep, request, &name);
	if (refused)
		return refused;
	channel = weft_cm_connect(&worker->links, &name, request->ctx_index);
	if (!channel)
		return -FI_ENOMEM;

	/* A peer has one route, so its loss need not search. Without one it is only slower. */
	*found = peer = weft_peer_of(channel);
	forget_dest(peer);
	channel->label = (uint32_t)request->address;
	weft_map_put_dense(&worker->peers_by_dest, dest_of(peer), peer);
	return 0;
}

void weft_peer_reject(struct weft_peer *peer)
{
	weft_channel_fail(&peer->channel, FI_EIO, "the peer broke the wire protocol");
}

void weft_peer_out_of_memory(struct weft_peer *peer)
{
	weft_channel_fail(&peer->channel, FI_ENOMEM, "no memory for what the peer sent");
}

static bool fail_all(struct weft_list *ops, struct weft_error error)
{
	bool any = !weft_list_empty(ops);
	struct weft_op *op;

	while ((op = weft_list_first(ops, struct weft_op, node)))
		weft_op_finish(op, error);
	return any;
}

/* Returns whether that has put an error into the transmit queue. */
static bool fail_everything(struct weft_peer *peer)
{
	struct weft_error error = { peer->channel.error, peer->channel.cause };
	const struct weft_cq_producer *cqs = peer->ep->cqs;
	size_t transmits = cqs[WEFT_TX].pending;
	char name[WEFT_NAME_TEXT_MAX];
	bool failed, told;

	failed = fail_all(&peer->active->awaiting, error);
	failed |= fail_all(&peer->active->gets, error);
	failed |= fail_all(&peer->active->retry, error);
	failed |= fail_all(&peer->active->queue, error);
	weft_name_text(&peer->channel.name, name);
	if (failed && !peer->ep->closing)
		weft_warn(EP_DATA, "lost %s with operations under way: %s", name, error.cause);
	else
		weft_info(EP_CTRL, "done with %s: %s", name, error.cause);
	told = cqs[WEFT_TX].pending != transmits;
	weft_unexpected_forget_peer(peer);
	return (weft_sender_watch_peer_lost(peer) && cqs[WEFT_RX].ring == cqs[WEFT_TX].ring) ||
	       told;
}

static void lost(struct weft_channel *channel)
{
	struct weft_peer *peer = weft_peer_of(channel);
	char cause[WEFT_DETAIL_MAX];
	bool gap, told;

	weft_postponed_flush(peer);
	gap = weft_gap_exists(peer);
	if (gap) {
		snprintf(cause, sizeof(cause), "%s; sends that had completed may not have arrived",
			 channel->cause);
		channel->cause = cause;
	}
	weft_ctrl_drop(peer);
	told = fail_everything(peer);
	weft_held_forget_peer(peer, told);
	if (gap)
		weft_gap_report(peer, told);
	channel->cause = NULL;

	weft_map_remove(&peer->worker->in_review, channel->id);
	peer->worker->closing_peers -= peer->closing;
	if (peer->worker->av && !peer->ep->closing)
		weft_aliases_peer_lost(peer);
	weft_credit_forget_peer(peer);
	weft_rkey_cache_clear(peer);
	weft_exports_forget(peer);
	weft_loan_forget_peer(peer);
	weft_peer_deactivate(peer);
	forget_dest(peer);
	weft_pool_put(&peer->worker->peers, peer);
	weft_poison(&peer->channel.conn, sizeof(*peer) - offsetof(struct weft_peer, channel.conn));
}

static void receive(struct weft_channel *channel, const void *message, size_t length)
{
	static const struct {
		void (*handle)(struct weft_peer *peer, const void *message, size_t length);
		size_t least;
	} types[WEFT_TYPES] = {
		[WEFT_OP_WRITE] = { weft_access_arrived, sizeof(struct weft_access) },
		[WEFT_OP_READ] = { weft_access_arrived, sizeof(struct weft_access) },
		[WEFT_OP_ATOMIC] = { weft_access_arrived, sizeof(struct weft_access) },
		[WEFT_OP_FETCH] = { weft_access_arrived, sizeof(struct weft_access) },
		[WEFT_OP_COMPARE] = { weft_access_arrived, sizeof(struct weft_access) },
		[WEFT_OP_SEND] = { weft_eager_arrived, sizeof(struct weft_eager) },
		[WEFT_OP_TSEND] = { weft_eager_arrived, sizeof(struct weft_eager) },
		[WEFT_TYPE_REPLY] = { weft_reply_arrived, sizeof(struct weft_ctrl_msg) },
		[WEFT_TYPE_RKEY_REQUEST] = { weft_rkey_request_arrived,
					     sizeof(struct weft_ctrl_msg) },
		[WEFT_TYPE_RKEY] = { weft_rkey_arrived, sizeof(struct weft_rkey_info) },
		[WEFT_TYPE_REVOKE] = { weft_revoke_arrived, sizeof(struct weft_ctrl_msg) },
		[WEFT_TYPE_REVOKE_ACK] = { weft_revoke_ack_arrived, sizeof(struct weft_hdr) },
		[WEFT_TYPE_RTS] = { weft_rts_arrived, sizeof(struct weft_rts) },
		[WEFT_TYPE_GET] = { weft_get_arrived, sizeof(struct weft_get) },
		[WEFT_TYPE_CREDIT_REQUEST] = { weft_credit_request_arrived,
					       sizeof(struct weft_ctrl_msg) },
		[WEFT_TYPE_CREDIT_GRANT] = { weft_credit_grant_arrived,
					     sizeof(struct weft_ctrl_msg) },
		[WEFT_TYPE_CREDIT_RECLAIM] = { weft_credit_reclaim_arrived,
					       sizeof(struct weft_ctrl_msg) },
		[WEFT_TYPE_CREDIT_RETURN] = { weft_credit_return_arrived,
					      sizeof(struct weft_ctrl_msg) },
		[WEFT_TYPE_RECALL] = { weft_recall_arrived, sizeof(struct weft_ctrl_msg) },
		[WEFT_TYPE_LOAN_RETURN] = { weft_loan_return_arrived,
					    sizeof(struct weft_loan_return) },
		[WEFT_TYPE_ACK] = { weft_ack_arrived, sizeof(struct weft_hdr) },
		[WEFT_TYPE_CANCEL] = { weft_cancel_arrived, sizeof(struct weft_hdr) },
		[WEFT_TYPE_PAYLOAD] = { weft_payload_arrived, sizeof(struct weft_hdr) },
	};
	/* Read once: a neighbour can change what lies in its ring. */
	const volatile struct weft_hdr *hdr = message;
	uint8_t type = length >= sizeof(*hdr) ? hdr->type : WEFT_TYPES;

	if (unlikely(weft_peer_of(channel)->active->postponed) &&
	    weft_postpone_behind(weft_peer_of(channel), message, length))
		return;
	if (likely(type < WEFT_TYPES && length >= types[type].least))
		types[type].handle(weft_peer_of(channel), message, length);
	else
		weft_peer_reject(weft_peer_of(channel));
}

static bool pump_peer(struct weft_peer *peer)
{
	bool moved = weft_rndv_drain(peer);

	/* In turns, or a long stream of one would keep the link's room from the other. */
	peer->active->replies_first = !peer->active->replies_first;
	if (peer->active->replies_first)
		moved |= weft_ctrl_drain(peer);
	moved |= weft_ops_drain(peer);
	if (!peer->active->replies_first)
		moved |= weft_ctrl_drain(peer);
	return moved;
}

static unsigned int pump(struct weft_link_set *links)
{
	struct weft_worker *worker = weft_worker_of(links);
	struct weft_peer_active *active, *next;
	unsigned int work = 0;

	if (weft_list_empty(&worker->backlog)) {
		weft_progress_set_backlog(links, false);
		return 0;
	}
	/* Peers share the link's buffers, so they take turns at being first. */
	weft_list_move_tail(&worker->backlog, worker->backlog.next);
	weft_list_for_each_safe(active, next, &worker->backlog, backlog) {
		if (active->peer->channel.up)
			work += pump_peer(active->peer);
		if (weft_list_empty(&active->ctrl) && weft_list_empty(&active->queue) &&
		    weft_list_empty(&active->retry) && weft_list_empty(&active->gets))
			weft_list_remove(&active->backlog);
	}
	return work;
}

const struct weft_link_events weft_peer_events = {
	.create = create,
	.choose_alias = weft_aliases_recognise,
	.learn_aliases = weft_aliases_learn,
	.opened = opened,
	.receive = receive,
	.get_recv_iov = weft_landing_locate,
	.recv_advance = weft_landing_advance,
	.offloaded = weft_offload_done,
	.expects = expects,
	.needs_polling = holds,
	.unlisted = weft_gap_unlisted,
	.has_unhandled = weft_has_postponed,
	.lost = lost,
	.tick = tick,
	.slow_tick = weft_review,
	.drain_backlog = pump,
};
