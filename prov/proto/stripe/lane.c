#include <weft/base/alloc.h>
#include "proto/core/ctrl_queue.h"
#include "lane.h"

/* Connecting takes milliseconds, which one or two messages of middling size would not repay. */
#define DEMAND_MIN (1 << 20)
#define PAUSE_MIN WEFT_SECOND
#define PAUSE_MAX (32 * WEFT_SECOND)
#define REVIEW_TIME WEFT_SECOND
#define IDLE_TIME (10 * WEFT_SECOND)

static void add(struct weft_lanes *lanes, struct weft_lane *lane, struct weft_peer *peer)
{
	*lane = (struct weft_lane){ .lanes = lanes, .peer = peer };
	weft_list_add_tail(&lanes->all, &lane->node);
	lanes->count++;
	peer->active->stripe.lane = lane;
}

struct weft_lanes *weft_lanes_get(struct weft_peer *peer)
{
	struct weft_lanes *lanes;

	if (weft_lane_of(peer))
		return weft_lane_of(peer)->lanes;
	lanes = weft_calloc(1, sizeof(*lanes));
	if (!lanes)
		return NULL;
	weft_list_init(&lanes->all);
	weft_list_add_tail(&weft_worker_of(peer)->stripe.peers, &lanes->node);
	add(lanes, &lanes->first, peer);
	return lanes;
}

/* The count goes up first, so that the sweep for the new peer's active state spares the first lane's. */
static struct weft_lane *add_further(struct weft_lanes *lanes, struct weft_peer *peer)
{
	struct weft_lane *lane = weft_malloc(sizeof(*lane));
	bool active;

	lanes->count++;
	active = lane && weft_peer_activate(peer);
	lanes->count--;
	if (!active) {
		free(lane);
		return NULL;
	}
	peer->ep = lanes->first.peer->ep;
	add(lanes, lane, peer);
	weft_progress_tick_at(peer->channel.set, weft_now() + REVIEW_TIME);
	return lane;
}

static void back_off(struct weft_lanes *lanes)
{
	lanes->pause = weft_min(weft_max(2 * lanes->pause, PAUSE_MIN), PAUSE_MAX);
	lanes->retry_at = weft_now() + lanes->pause;
}

/* A lane that has failed over keeps its claim to its own rails. */
static uint64_t pairs_taken(const struct weft_lanes *lanes)
{
	uint64_t taken = weft_pairs_sharing(lanes->first.peer->channel.conn->pair);
	const struct weft_lane *lane;

	weft_for_each_lane(lane, lanes) {
		if (lane != &lanes->first && lane->peer->channel.opened)
			taken |= weft_pairs_sharing(lane->home);
	}
	return taken;
}

void weft_lanes_grow(struct weft_lanes *lanes, uint64_t now)
{
	struct weft_channel *stream = &lanes->first.peer->channel, *channel;

	if (lanes->demand < DEMAND_MIN || lanes->connecting || now < lanes->retry_at ||
	    lanes->count >= stream->set->config.rails->count)
		return;
	channel = weft_cm_connect_lane(stream, pairs_taken(lanes));
	lanes->connecting = channel ? add_further(lanes, weft_peer_of(channel)) : NULL;
	if (lanes->connecting)
		return;
	if (channel)
		weft_peer_out_of_memory(weft_peer_of(channel));
	back_off(lanes);
}

/* When both sides ask at once, they would choose the same rails. So the larger id's request goes on. */
bool weft_lane_offered(struct weft_channel *channel, struct weft_channel *stream)
{
	struct weft_peer *owner = weft_peer_of(stream);
	struct weft_lanes *lanes =
		!owner->ep->closing && weft_peer_activate(owner) ? weft_lanes_get(owner) : NULL;

	if (!lanes || lanes->count >= 2 * WEFT_RAILS_MAX ||
	    (lanes->connecting && stream->id > stream->remote_id))
		return false;
	lanes->retry_at = weft_max(lanes->retry_at, weft_now() + PAUSE_MIN);
	return add_further(lanes, weft_peer_of(channel));
}

void weft_lane_opened(struct weft_peer *peer)
{
	struct weft_lane *lane = weft_lane_of(peer);
	struct weft_lanes *lanes = lane->lanes;

	weft_count(weft_peer_stats(peer), lanes);
	lane->home = peer->channel.conn->pair;
	lanes->used_at = weft_now();
	if (lanes->connecting != lane)
		return;
	lanes->connecting = NULL;
	lanes->pause = 0;
}

static bool is_at_home(const struct weft_lane *lane)
{
	const struct weft_channel *channel = &lane->peer->channel;

	return channel->up && weft_channel_has_offloads(channel) &&
	       weft_pair_equals(channel->conn->pair, lane->home);
}

size_t weft_lanes_usable(struct weft_lanes *lanes, struct weft_lane *usable[WEFT_RAILS_MAX])
{
	const struct weft_channel *stream = &lanes->first.peer->channel;
	uint64_t taken = weft_pairs_sharing(stream->conn->pair);
	struct weft_lane *lane;
	size_t count = 0;

	usable[count++] = &lanes->first;
	weft_for_each_lane(lane, lanes) {
		const struct weft_channel *channel = &lane->peer->channel;

		if (!channel->is_lane || lane->retiring || !is_at_home(lane) ||
		    taken & WEFT_PAIR_BIT(channel->conn->pair) ||
		    !weft_rail_stripes(channel->set->config.rails, channel->conn->pair.local))
			continue;
		taken |= weft_pairs_sharing(channel->conn->pair);
		usable[count++] = lane;
	}
	return count;
}

void weft_lanes_hold(struct weft_lanes *lanes)
{
	struct weft_worker *worker = weft_worker_of(lanes->first.peer);

	lanes->transfers++;
	worker->stripe.transfers++;
	weft_progress_rouse_rails(&worker->links);
	weft_progress_poll_later(&worker->links);
}

void weft_lanes_release(struct weft_lanes *lanes)
{
	lanes->transfers--;
	weft_worker_of(lanes->first.peer)->stripe.transfers--;
}

bool weft_lanes_in_use(struct weft_link_set *links)
{
	return weft_worker_of_links(links)->stripe.transfers;
}

bool weft_lanes_end(struct weft_peer *peer)
{
	struct weft_lanes *lanes = weft_lanes_of(peer);
	struct weft_lane *lane;

	if (!lanes)
		return false;
	weft_for_each_lane(lane, lanes)
		weft_channel_fail(&lane->peer->channel, FI_ECANCELED, "its peer is gone");
	return true;
}

static void send_retire(struct weft_lane *lane, unsigned int flags)
{
	struct weft_hdr hdr = { .type = WEFT_TYPE_RETIRE, .flags = (uint8_t)flags };

	weft_ctrl_send(lane->peer, &hdr, sizeof(hdr), WEFT_URGENT);
}

void weft_lane_rest(struct weft_lane *lane)
{
	if (!lane->must_say || lane->peer->channel.error || lane->meters[WEFT_OUTWARD].queued ||
	    lane->meters[WEFT_INWARD].queued)
		return;
	lane->must_say = false;
	lane->said = true;
	send_retire(lane, 0);
}

static void retire(struct weft_lane *lane)
{
	if (lane->retiring)
		return;
	lane->retiring = lane->must_say = true;
	weft_lane_rest(lane);
}

static bool is_idle(const struct weft_lanes *lanes, uint64_t now)
{
	return !lanes->transfers && now >= lanes->used_at + IDLE_TIME;
}

/* Only its user sees a lane's RDMA. So an idle side asks, and the lane is retired if the other is idle too. */
void weft_retire_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	struct weft_lane *lane = weft_lane_of(peer);
	struct weft_hdr hdr;

	weft_read_once(&hdr, message, sizeof(hdr));
	if (!peer->channel.is_lane) {
		weft_peer_reject(peer);
		return;
	}
	lane->heard |= !(hdr.flags & WEFT_IF_IDLE);
	if (lane->heard || is_idle(lane->lanes, weft_now()))
		retire(lane);
}

/* It was made while the first lane was away from its own rails. */
static bool is_in_the_way(const struct weft_lane *lane)
{
	return is_at_home(&lane->lanes->first) &&
	       weft_pairs_sharing(WEFT_HOME_PAIR) & WEFT_PAIR_BIT(lane->home);
}

/* A queue pair is worth more to a peer that has none. Returns whether one is still wanted. */
static bool review_lane(struct weft_lane *lane, uint64_t now, bool short_of_qps)
{
	struct weft_channel *channel = &lane->peer->channel;

	if (!channel->is_lane || !channel->up || channel->disconnecting)
		return short_of_qps;
	if (lane->said && lane->heard && !weft_peer_has_unsent(lane->peer)) {
		weft_channel_disconnect(channel, "it is not needed", now + WEFT_LINGER_TIME);
	} else if (channel->wants_qp || (short_of_qps && !lane->retiring)) {
		lane->lanes->retry_at = now + PAUSE_MAX;
		retire(lane);
		return short_of_qps && channel->wants_qp;
	} else if (is_in_the_way(lane)) {
		retire(lane);
	} else if (!lane->retiring && is_idle(lane->lanes, now)) {
		send_retire(lane, WEFT_IF_IDLE);
	}
	return short_of_qps;
}

static void tick(struct weft_worker *worker)
{
	struct weft_lanes *lanes;
	struct weft_lane *lane;
	bool short_of_qps, any = false;
	uint64_t now;

	if (weft_list_empty(&worker->stripe.peers))
		return;
	now = weft_now();
	if (now < worker->stripe.next_review) {
		weft_progress_tick_at(&worker->links, worker->stripe.next_review);
		return;
	}
	short_of_qps = weft_cm_take_qp_shortage(&worker->links);
	weft_list_for_each(lanes, &worker->stripe.peers, node) {
		weft_for_each_lane(lane, lanes)
			short_of_qps = review_lane(lane, now, short_of_qps);
		any |= lanes->count > 1;
	}
	worker->stripe.next_review = any ? now + REVIEW_TIME : 0;
	if (any)
		weft_progress_tick_at(&worker->links, worker->stripe.next_review);
}

/* A transfer may be cut bit by bit, and the receiver of a send asks for its pieces. */
static bool needs_polling(const struct weft_worker *worker)
{
	return worker->stripe.transfers;
}

static bool peer_is_active(const struct weft_peer *peer)
{
	const struct weft_lane *lane = weft_lane_of(peer);

	return lane && (lane->lanes->count > 1 || lane->lanes->transfers);
}

static void peer_deactivate(struct weft_peer *peer)
{
	struct weft_lane *lane = weft_lane_of(peer);
	struct weft_lanes *lanes = lane ? lane->lanes : NULL;

	if (!lane)
		return;
	if (lane == &lanes->first) {
		weft_worker_of(peer)->stripe.transfers -= lanes->transfers;
		weft_list_remove(&lanes->node);
		free(lanes);
		return;
	}
	if (lanes->connecting == lane)
		lanes->connecting = NULL;
	if (lane->retiring)
		lanes->demand = 0;
	else
		back_off(lanes);
	lanes->count--;
	weft_list_remove(&lane->node);
	free(lane);
}

static void init(struct weft_worker *worker)
{
	weft_list_init(&worker->stripe.peers);
}

const struct weft_protocol weft_stripe_protocol = {
	.init = init,
	.tick = tick,
	.needs_polling = needs_polling,
	.peer_is_active = peer_is_active,
	.peer_deactivate = peer_deactivate,
};
