/* A peer's life, and the messages from it. */
#include <stdio.h>
#include <weft/base/log.h>
#include <weft/proto/directory.h>
#include "aliases.h"
#include "allowance.h"
#include "cancel.h"
#include "describe.h"
#include "held.h"
#include "landing.h"
#include "postpone.h"
#include "receipt.h"
#include "reply.h"
#include "schedule.h"
#include "send.h"
#include "target.h"
#include "vigil.h"

static struct weft_channel *create(struct weft_hub *hub)
{
	struct weft_peer *peer = weft_pool_get(&weft_transport_of(hub)->peers);

	if (!peer)
		return NULL;
	weft_unpoison(peer, sizeof(*peer));
	memset(peer, 0, sizeof(*peer));
	peer->port = &weft_transport_of(hub)->port;
	peer->busy = (struct weft_busy *)&weft_idle;
	weft_list_init(&peer->holder);
	return &peer->channel;
}

static void opened(struct weft_channel *channel)
{
	struct weft_peer *peer = weft_peer_of(channel);

	if (peer->transport->directory && !peer->port->muted)
		weft_aliases_peer_opened(peer);
	if (peer->port->attr.caps & (FI_MSG | FI_TAGGED))
		weft_allowance_top_up(peer);
}

static bool expects(struct weft_channel *channel)
{
	struct weft_peer *peer = weft_peer_of(channel);

	return !weft_list_empty(&peer->busy->awaiting) || weft_list_linked(&peer->busy->blocked) ||
	       peer->busy->withdrawals || peer->busy->held.count || weft_peer_is_awaited(peer);
}

static void tick(struct weft_hub *hub)
{
	weft_postponed_tick(weft_transport_of(hub));
	weft_lending_tick(weft_transport_of(hub));
	weft_vigil_tick(weft_transport_of(hub));
}

static bool holds(struct weft_hub *hub)
{
	const struct weft_transport *transport = weft_transport_of(hub);

	return transport->injects_held || transport->waiting_clients || transport->closing_peers;
}

_Static_assert(WEFT_LANES_MAX == 1 << WEFT_ROUTE_LANE_BITS, "a route holds any lane");

/* A channel's label is the address of its route, if it has one. */
static uint64_t route_of(const struct weft_peer *peer)
{
	return weft_route(peer->channel.label, peer->channel.lane);
}

static void unroute(struct weft_peer *peer)
{
	struct weft_map *routes = &peer->transport->routes;

	if (weft_map_get(routes, route_of(peer)) == peer)
		weft_map_remove(routes, route_of(peer));
}

int weft_peer_route(struct weft_transport *transport, const struct weft_request *request,
		    struct weft_peer **found)
{
	uint64_t removals = atomic_load(&transport->directory->removals);
	struct weft_channel *channel;
	struct weft_peer *peer;
	struct weft_name name;
	int refused;

	if (removals != transport->removals) {
		weft_map_clear(&transport->routes);
		transport->removals = removals;
	}
	if (request->lane >= WEFT_LANES_MAX ||
	    weft_directory_get(transport->directory, request->address, &name))
		return -FI_EINVAL;
	*found = weft_gap_peer(transport, weft_lane_key(weft_name_id(&name), request->lane));
	if (*found)
		return 0;
	refused = weft_gap_refuse(&transport->port, request, &name);
	if (refused)
		return refused;
	channel = weft_hub_reach(&transport->hub, &name, request->lane);
	if (!channel)
		return -FI_ENOMEM;

	/* A peer has one route, so its loss need not search. Without one it is only slower. */
	*found = peer = weft_peer_of(channel);
	unroute(peer);
	channel->label = (uint32_t)request->address;
	weft_map_put_dense(&transport->routes, route_of(peer), peer);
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

static bool fail_all(struct weft_list *ops, struct weft_outcome outcome)
{
	bool any = !weft_list_empty(ops);
	struct weft_op *op;

	while ((op = weft_list_first(ops, struct weft_op, node)))
		weft_op_finish(op, outcome);
	return any;
}

/* Returns whether that has put an error into the transmit queue. */
static bool fail_everything(struct weft_peer *peer)
{
	struct weft_outcome outcome = { peer->channel.error, peer->channel.cause };
	const struct weft_sink *sinks = peer->port->sinks;
	size_t transmits = sinks[WEFT_TX].claims;
	char name[WEFT_NAME_TEXT_MAX];
	bool failed, told;

	failed = fail_all(&peer->busy->awaiting, outcome);
	failed |= fail_all(&peer->busy->pulls, outcome);
	failed |= fail_all(&peer->busy->again, outcome);
	failed |= fail_all(&peer->busy->queue, outcome);
	weft_name_text(&peer->channel.name, name);
	if (failed && !peer->port->muted)
		weft_warn(EP_DATA, "lost %s with operations under way: %s", name, outcome.cause);
	else
		weft_info(EP_CTRL, "done with %s: %s", name, outcome.cause);
	told = sinks[WEFT_TX].claims != transmits;
	weft_kept_forget_peer(peer);
	return (weft_vigil_peer_lost(peer) && sinks[WEFT_RX].queue == sinks[WEFT_TX].queue) || told;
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
	weft_replies_drop(peer);
	told = fail_everything(peer);
	weft_held_forget_peer(peer, told);
	if (gap)
		weft_gap_report(peer, told);
	channel->cause = NULL;

	weft_map_remove(&peer->transport->in_review, channel->id);
	peer->transport->closing_peers -= peer->closing;
	if (peer->transport->directory && !peer->port->muted)
		weft_aliases_peer_lost(peer);
	weft_allowance_forget_peer(peer);
	weft_descriptions_forget(peer);
	weft_holdings_forget(peer);
	weft_lending_forget_peer(peer);
	weft_peer_give_back(peer);
	unroute(peer);
	weft_pool_put(&peer->transport->peers, peer);
	weft_poison(&peer->channel.conn, sizeof(*peer) - offsetof(struct weft_peer, channel.conn));
}

static void receive(struct weft_channel *channel, const void *message, size_t length)
{
	static const struct {
		void (*handle)(struct weft_peer *peer, const void *message, size_t length);
		size_t least;
	} types[WEFT_TYPES] = {
		[WEFT_WRITE] = { weft_access_arrived, sizeof(struct weft_access) },
		[WEFT_READ] = { weft_access_arrived, sizeof(struct weft_access) },
		[WEFT_ATOMIC] = { weft_access_arrived, sizeof(struct weft_access) },
		[WEFT_FETCH_ATOMIC] = { weft_access_arrived, sizeof(struct weft_access) },
		[WEFT_COMPARE_ATOMIC] = { weft_access_arrived, sizeof(struct weft_access) },
		[WEFT_SEND] = { weft_eager_arrived, sizeof(struct weft_eager) },
		[WEFT_SEND_TAGGED] = { weft_eager_arrived, sizeof(struct weft_eager) },
		[WEFT_TYPE_REPLY] = { weft_reply_arrived, sizeof(struct weft_note) },
		[WEFT_TYPE_DESCRIBE] = { weft_describe_arrived, sizeof(struct weft_note) },
		[WEFT_TYPE_DESCRIPTION] = { weft_description_arrived,
					    sizeof(struct weft_description) },
		[WEFT_TYPE_WITHDRAW] = { weft_withdraw_arrived, sizeof(struct weft_note) },
		[WEFT_TYPE_RELEASE] = { weft_release_arrived, sizeof(struct weft_head) },
		[WEFT_TYPE_OFFER] = { weft_offer_arrived, sizeof(struct weft_offer) },
		[WEFT_TYPE_PULL] = { weft_pull_arrived, sizeof(struct weft_pull) },
		[WEFT_TYPE_ASK] = { weft_ask_arrived, sizeof(struct weft_note) },
		[WEFT_TYPE_GRANT] = { weft_grant_arrived, sizeof(struct weft_note) },
		[WEFT_TYPE_RECLAIM] = { weft_reclaim_arrived, sizeof(struct weft_note) },
		[WEFT_TYPE_RETURN] = { weft_return_arrived, sizeof(struct weft_note) },
		[WEFT_TYPE_RECALL] = { weft_recall_arrived, sizeof(struct weft_note) },
		[WEFT_TYPE_REPAY] = { weft_repay_arrived, sizeof(struct weft_repayment) },
		[WEFT_TYPE_RECEIPT] = { weft_receipt_arrived, sizeof(struct weft_head) },
		[WEFT_TYPE_CANCEL] = { weft_cancel_arrived, sizeof(struct weft_head) },
		[WEFT_TYPE_PAYLOAD] = { weft_payload_arrived, sizeof(struct weft_head) },
	};
	/* Read once: a neighbour can change what lies in its ring. */
	const volatile struct weft_head *head = message;
	uint8_t type = length >= sizeof(*head) ? head->type : WEFT_TYPES;

	if (unlikely(weft_peer_of(channel)->busy->postponed) &&
	    weft_postpone_behind(weft_peer_of(channel), message, length))
		return;
	if (likely(type < WEFT_TYPES && length >= types[type].least))
		types[type].handle(weft_peer_of(channel), message, length);
	else
		weft_peer_reject(weft_peer_of(channel));
}

static bool pump_peer(struct weft_peer *peer)
{
	bool moved = weft_pump_pulls(peer);

	/* In turns, or a long stream of one would keep the link's room from the other. */
	peer->busy->replies_first = !peer->busy->replies_first;
	if (peer->busy->replies_first)
		moved |= weft_pump_replies(peer);
	moved |= weft_pump_operations(peer);
	if (!peer->busy->replies_first)
		moved |= weft_pump_replies(peer);
	return moved;
}

static unsigned int pump(struct weft_hub *hub)
{
	struct weft_transport *transport = weft_transport_of(hub);
	struct weft_busy *busy, *next;
	unsigned int work = 0;

	if (weft_list_empty(&transport->blocked)) {
		hub->has_backlog = false;
		return 0;
	}
	/* Peers share the link's buffers, so they take turns at being first. */
	weft_list_move_tail(&transport->blocked, transport->blocked.next);
	weft_list_for_each_safe(busy, next, &transport->blocked, blocked) {
		if (busy->peer->channel.up)
			work += pump_peer(busy->peer);
		if (weft_list_empty(&busy->replies) && weft_list_empty(&busy->queue) &&
		    weft_list_empty(&busy->again) && weft_list_empty(&busy->pulls))
			weft_list_remove(&busy->blocked);
	}
	return work;
}

const struct weft_hub_events weft_peer_events = {
	.create = create,
	.recognise = weft_aliases_recognise,
	.learn = weft_aliases_learn,
	.opened = opened,
	.receive = receive,
	.locate = weft_landing_locate,
	.landed = weft_landing_advance,
	.offloaded = weft_offload_done,
	.expects = expects,
	.holds = holds,
	.unlisted = weft_gap_unlisted,
	.retains = weft_has_postponed,
	.lost = lost,
	.tick = tick,
	.review = weft_review,
	.pump = pump,
};
