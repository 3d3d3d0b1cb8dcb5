#include "handshake.h"
#include "qp_budget.h"

/* Reviews that move nothing get rarer, up to this. */
#define PAUSE_MAX (4 * WEFT_SECOND)

/* Messages in one watch, below which a channel is not worth another's queue pair. */
enum {
	BUSY_MIN = 8
};

bool weft_share_has_room(const struct weft_link_set *set)
{
	return set->share.holders.count < set->config.max_qps ||
	       !(set->usable & (WEFT_LINK_BIT(WEFT_LINK_UD) | WEFT_LINK_BIT(WEFT_LINK_TCP)));
}

static uint16_t recent_traffic(const struct weft_channel *channel)
{
	return (uint16_t)(channel->traffic - channel->traffic_seen);
}

bool weft_share_is_idle(struct weft_channel *channel)
{
	return !recent_traffic(channel) && channel->conn->ops->drained(channel->conn);
}

void weft_channel_contend(struct weft_channel *channel)
{
	struct weft_share *share = &channel->set->share;

	if (share->contender || !channel->set->config.max_qps)
		return;
	share->contender = channel->id;
	weft_progress_tick_at(channel->set, share->due);
}

void weft_share_moved(struct weft_link_set *set)
{
	set->share.pause = 0;
	if (!set->share.watching)
		set->share.due = 0;
}

static bool can_move(const struct weft_channel *channel)
{
	return channel->up && !channel->handshake;
}

static void start_watch(struct weft_share *share, struct weft_channel *contender)
{
	struct weft_map_slot *slot;

	contender->traffic_seen = contender->traffic;
	weft_map_for_each(slot, &share->holders) {
		struct weft_channel *holder = slot->value;

		if (can_move(holder))
			holder->traffic_seen = holder->traffic;
	}
	share->watching = true;
	share->due = weft_now() + WEFT_WATCH_TIME;
}

/* The search starts anywhere, so that a holder that always declines does not stand in the way. */
static struct weft_channel *find_idle(struct weft_share *share)
{
	size_t first = weft_hash(share->due), capacity = share->holders.capacity;

	for (size_t i = 0; i < capacity; i++) {
		struct weft_channel *holder = share->holders.slots[(first + i) % capacity].value;

		if (holder && can_move(holder) && weft_share_is_idle(holder))
			return holder;
	}
	return NULL;
}

static void conclude(struct weft_share *share)
{
	share->contender = 0;
	share->watching = false;
	share->pause = weft_min(2 * share->pause + 2 * WEFT_WATCH_TIME, PAUSE_MAX);
	share->due = weft_now() + share->pause;
}

/* The queue pair that a holder gives up goes to the next channel that shows itself busy. */
static void review(struct weft_link_set *set, struct weft_channel *contender)
{
	struct weft_share *share = &set->share;
	struct weft_channel *idle = NULL;

	if (!contender || !contender->wants_qp || !can_move(contender) ||
	    !(set->usable & WEFT_LINK_BIT(WEFT_LINK_RC))) {
		share->contender = 0;
		share->watching = false;
		return;
	}
	if (weft_share_has_room(set)) {
		weft_dial_to_move(contender, WEFT_LINK_RC);
	} else if (!share->watching) {
		start_watch(share, contender);
		return;
	} else if (recent_traffic(contender) >= BUSY_MIN) {
		idle = find_idle(share);
	}
	if (idle)
		weft_dial_to_move(idle, WEFT_LINK_UD);
	conclude(share);
}

void weft_share_review(struct weft_link_set *set)
{
	struct weft_share *share = &set->share;

	if (share->contender && share->due <= weft_now())
		review(set, weft_map_get(&set->by_id, share->contender));
	if (share->contender)
		weft_progress_tick_at(set, share->due);
}
