/* Getting neighbours out of this process's memory, while a close can still be refused. */
#include "proto/core/av_cache.h"

static bool has_work(const struct weft_peer_active *active)
{
	return !weft_list_empty(&active->awaiting) || weft_list_linked(&active->backlog);
}

static bool has_left(struct weft_channel *channel)
{
	struct weft_peer *peer = weft_peer_of(channel);
	struct weft_conn *conn = channel->conn;

	if (!conn || !weft_channel_is_neighbour(channel))
		return true;
	if (peer->ep->quiesced)
		return weft_conn_quiesce(conn);
	/* What it does not answer costs the connection, which cannot end while it is inside. */
	return !conn->copy_pending &&
	       !(has_work(peer->active) && weft_neighbour_is_accessing(conn));
}

static bool have_left(struct weft_list *channels)
{
	struct weft_channel *channel;
	bool left = true;

	weft_list_for_each(channel, channels, node)
		left &= has_left(channel);
	return left;
}

static bool is_quiescent(struct weft_ep_state *ep, bool whole)
{
	struct weft_link_set *links = &ep->worker->links;
	bool vacant;

	weft_owner_enter(links->lock);
	ep->copies_alone = true;
	ep->quiesced |= whole;
	if (weft_ep_is_connected_type(ep))
		vacant = !ep->peer || has_left(&ep->peer->channel);
	else
		vacant = have_left(&links->channels) && have_left(&links->ending);
	weft_owner_exit(links->lock);
	return vacant;
}

int weft_ep_quiesce(struct weft_ep_state *ep, bool whole)
{
	uint64_t deadline = weft_now() + ep->worker->links.config.timeout;
	unsigned int rounds = 0;

	while (!is_quiescent(ep, whole)) {
		if (weft_now() > deadline)
			return -FI_EBUSY;
		if (!weft_progress_poll(&ep->worker->links))
			weft_back_off(&rounds);
	}
	return 0;
}
