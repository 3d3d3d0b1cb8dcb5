#include "qp_budget.h"

/* Reviews that migrate nothing get rarer, up to this. */
#define PAUSE_MAX (4 * WEFT_SECOND)

/* Messages in one watch, below which a channel is not worth another's queue pair. */
enum {
	BUSY_MIN = 8
};

bool weft_qp_budget_has_room(const struct weft_link_set *set)
{
	/* Links are listed best first, and those after rc reach any host. */
	return set->cm->budget.holders.count < set->config.max_qps ||
	       !(set->usable >> (WEFT_OWN_QP_LINK + 1));
}

bool weft_qp_budget_has_spare(const struct weft_link_set *set)
{
	return set->cm->budget.holders.count < set->config.max_qps - set->config.max_qps / 4;
}

bool weft_cm_take_qp_shortage(struct weft_link_set *set)
{
	bool denied = set->cm->budget.denied;

	set->cm->budget.denied = false;
	return denied && !weft_qp_budget_has_room(set);
}

int weft_qp_budget_get(struct weft_channel *channel, enum weft_link_kind kind)
{
	if (kind != WEFT_OWN_QP_LINK)
		return 0;
	if (!weft_qp_budget_has_room(channel->set)) {
		channel->set->cm->budget.denied |= !channel->is_lane;
		return -FI_EBUSY;
	}
	return weft_map_put(&channel->set->cm->budget.holders, channel->id, channel);
}

void weft_qp_budget_put(struct weft_channel *channel)
{
	weft_map_remove(&channel->set->cm->budget.holders, channel->id);
}

/* For a channel that wants a queue pair, a number of messages. For another, only 0 means anything. */
static uint16_t traffic(const struct weft_channel *channel)
{
	return (uint16_t)(channel->traffic +
			  (channel->wants_qp ? 0 : channel->sent + channel->received));
}

static uint16_t recent_traffic(const struct weft_channel *channel)
{
	return (uint16_t)(traffic(channel) - channel->traffic_seen);
}

void weft_qp_budget_note_traffic(struct weft_channel *channel)
{
	channel->traffic_seen = traffic(channel);
}

bool weft_qp_budget_is_idle(struct weft_channel *channel)
{
	return !recent_traffic(channel) && weft_channel_drained(channel);
}

void weft_qp_budget_ask(struct weft_channel *channel)
{
	struct weft_qp_budget *budget = &channel->set->cm->budget;

	budget->denied |= !channel->is_lane;
	if (budget->contender || !channel->set->config.max_qps || channel->is_lane)
		return;
	budget->contender = channel->id;
	weft_progress_tick_at(channel->set, budget->due);
}

void weft_qp_budget_migrated(struct weft_link_set *set)
{
	set->cm->budget.pause = 0;
	if (!set->cm->budget.watching)
		set->cm->budget.due = 0;
}

static bool can_migrate(const struct weft_channel *channel)
{
	return channel->up && !channel->handshake;
}

static void start_watch(struct weft_qp_budget *budget, struct weft_channel *contender)
{
	struct weft_map_slot *slot;

	weft_qp_budget_note_traffic(contender);
	weft_map_for_each(slot, &budget->holders) {
		struct weft_channel *holder = slot->value;

		if (can_migrate(holder))
			weft_qp_budget_note_traffic(holder);
	}
	budget->watching = true;
	budget->due = weft_now() + WEFT_QP_WATCH_TIME;
}

/* The search starts anywhere, so that a holder that always declines does not stand in the way. */
static struct weft_channel *find_idle(struct weft_qp_budget *budget)
{
	size_t first = weft_hash(budget->due), capacity = budget->holders.capacity;

	for (size_t i = 0; i < capacity; i++) {
		struct weft_channel *holder = budget->holders.slots[(first + i) % capacity].value;

		if (holder && can_migrate(holder) && weft_qp_budget_is_idle(holder))
			return holder;
	}
	return NULL;
}

static void conclude(struct weft_qp_budget *budget)
{
	budget->contender = 0;
	budget->watching = false;
	budget->pause = weft_min(2 * budget->pause + 2 * WEFT_QP_WATCH_TIME, PAUSE_MAX);
	budget->due = weft_now() + budget->pause;
}

/* The queue pair that a holder gives up goes to the next channel that shows itself busy. */
static struct weft_channel *choose(struct weft_link_set *set, enum weft_link_kind *to)
{
	struct weft_qp_budget *budget = &set->cm->budget;
	struct weft_channel *contender = weft_map_get(&set->by_id, budget->contender),
			    *chosen = NULL;

	if (!contender || !contender->wants_qp || !can_migrate(contender) ||
	    !(set->usable & WEFT_LINK_BIT(WEFT_OWN_QP_LINK))) {
		budget->contender = 0;
		budget->watching = false;
		return NULL;
	}
	if (weft_qp_budget_has_room(set)) {
		chosen = contender;
		*to = WEFT_OWN_QP_LINK;
	} else if (!budget->watching) {
		start_watch(budget, contender);
		return NULL;
	} else if (recent_traffic(contender) >= BUSY_MIN) {
		chosen = find_idle(budget);
		*to = WEFT_SHARED_QP_LINK;
	}
	conclude(budget);
	return chosen;
}

struct weft_channel *weft_qp_budget_review(struct weft_link_set *set, enum weft_link_kind *to)
{
	struct weft_qp_budget *budget = &set->cm->budget;
	struct weft_channel *chosen =
		budget->contender && budget->due <= weft_now() ? choose(set, to) : NULL;

	if (budget->contender)
		weft_progress_tick_at(set, budget->due);
	return chosen;
}
