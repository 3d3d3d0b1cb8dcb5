/* Ending one channel in good order, while the others go on. */
#include <weft/base/alloc.h>
#include "handshake.h"

#define POLL_TIME_MAX (16 * WEFT_MILLISECOND)

struct disconnect {
	struct weft_list node;
	uint64_t channel; /* its id: it may be lost meanwhile */
	const char *cause;
	uint64_t began, deadline;
};

/* Asking the link may break the connection. */
static bool is_drained(struct weft_channel *channel)
{
	return weft_channel_drained(channel) && !channel->handshake;
}

/* A FIN that cannot overtake data leaves at once, since draining may wait for a delayed ACK. */
static void send_fin(struct disconnect *disconnect, struct weft_channel *channel, uint64_t now)
{
	const struct weft_link_ops *ops = channel->conn->ops;
	bool drained = is_drained(channel);

	if (!channel->up || (!drained && !(ops->caps & WEFT_CAP_ORDERED_FIN)))
		return;
	channel->fin_sent = true;
	if (ops->send_fin)
		ops->send_fin(channel->conn);
	channel->up = false;
	if (drained)
		disconnect->deadline = now + WEFT_FIN_TIME;
}

static bool is_over(struct weft_link_set *set, struct disconnect *disconnect, uint64_t now)
{
	struct weft_channel *channel = weft_map_get(&set->by_id, disconnect->channel);

	if (!channel)
		return true;
	if (channel->up && !channel->fin_sent)
		send_fin(disconnect, channel, now);
	if (now >= disconnect->deadline || (channel->fin_sent && is_drained(channel)))
		weft_channel_fail(channel, FI_ECANCELED, disconnect->cause);
	if (channel->error)
		return true;
	weft_progress_tick_at(
		set, now + weft_min(now - disconnect->began + WEFT_CM_RETRY_TIME, POLL_TIME_MAX));
	return false;
}

void weft_cm_check_disconnects(struct weft_link_set *set)
{
	struct disconnect *disconnect, *next;

	if (!set->cm)
		return;
	weft_list_for_each_safe(disconnect, next, &set->cm->disconnects, node) {
		if (is_over(set, disconnect, weft_now())) {
			weft_list_remove(&disconnect->node);
			free(disconnect);
		}
	}
}

void weft_channel_disconnect(struct weft_channel *channel, const char *cause, uint64_t deadline)
{
	uint64_t now = weft_now();
	struct disconnect first = { .channel = channel->id,
				    .cause = cause,
				    .began = now,
				    .deadline = weft_max(deadline, now + WEFT_FIN_TIME) };
	struct disconnect *disconnect;

	if (channel->opened && is_over(channel->set, &first, now))
		return;
	disconnect = channel->opened ? weft_malloc(sizeof(*disconnect)) : NULL;
	if (!disconnect) {
		weft_channel_fail(channel, FI_ECANCELED, cause);
		return;
	}
	*disconnect = first;
	channel->disconnecting = true;
	weft_list_add_tail(&channel->set->cm->disconnects, &disconnect->node);
}
