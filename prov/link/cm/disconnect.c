/* Ending one channel in good order, while the hub's others go on. */
#include <weft/base/alloc.h>
#include "handshake.h"

#define LOOK_TIME_MAX (16 * WEFT_MILLISECOND)

struct parting {
	struct weft_list node;
	uint64_t channel; /* its id: it may be lost meanwhile */
	const char *cause;
	uint64_t began, deadline;
};

/* Asking the link may break the connection. */
static bool is_drained(struct weft_channel *channel)
{
	return channel->conn->ops->drained(channel->conn) && !channel->handshake;
}

/* tcp is drained only after a delayed ACK, and its farewell cannot pass the data in the stream. */
static void bid_farewell(struct parting *parting, struct weft_channel *channel, uint64_t now)
{
	const struct weft_link_ops *ops = channel->conn->ops;
	bool drained = is_drained(channel);

	if (!channel->up || (!drained && ops->kind != WEFT_LINK_TCP))
		return;
	channel->fin_sent = true;
	if (ops->send_fin)
		ops->send_fin(channel->conn);
	channel->up = false;
	if (drained)
		parting->deadline = now + WEFT_FIN_TIME;
}

static bool is_over(struct weft_link_set *set, struct parting *parting, uint64_t now)
{
	struct weft_channel *channel = weft_map_get(&set->by_id, parting->channel);

	if (!channel)
		return true;
	if (channel->up && !channel->fin_sent)
		bid_farewell(parting, channel, now);
	if (now >= parting->deadline || (channel->fin_sent && is_drained(channel)))
		weft_channel_fail(channel, FI_ECANCELED, parting->cause);
	if (channel->error)
		return true;
	weft_progress_tick_at(set,
			      now + weft_min(now - parting->began + WEFT_LOOK_TIME, LOOK_TIME_MAX));
	return false;
}

void weft_cm_check_disconnects(struct weft_link_set *set)
{
	struct parting *parting, *next;

	weft_list_for_each_safe(parting, next, &set->partings, node) {
		if (is_over(set, parting, weft_now())) {
			weft_list_remove(&parting->node);
			free(parting);
		}
	}
}

bool weft_channel_is_disconnecting(const struct weft_channel *channel)
{
	const struct parting *parting;

	weft_list_for_each(parting, &channel->set->partings, node) {
		if (parting->channel == channel->id)
			return true;
	}
	return false;
}

void weft_channel_disconnect(struct weft_channel *channel, const char *cause, uint64_t deadline)
{
	uint64_t now = weft_now();
	struct parting first = { .channel = channel->id,
				 .cause = cause,
				 .began = now,
				 .deadline = weft_max(deadline, now + WEFT_FIN_TIME) };
	struct parting *parting;

	if (channel->opened && is_over(channel->set, &first, now))
		return;
	parting = channel->opened ? weft_malloc(sizeof(*parting)) : NULL;
	if (!parting) {
		weft_channel_fail(channel, FI_ECANCELED, cause);
		return;
	}
	*parting = first;
	weft_list_add_tail(&channel->set->partings, &parting->node);
}
