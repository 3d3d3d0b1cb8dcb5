#include "disconnect.h"
#include "ack.h"

static bool is_at_rest(const struct weft_peer *peer)
{
	const struct weft_peer_active *active = peer->active;

	return peer->channel.up && !weft_list_linked(&active->backlog) &&
	       weft_list_empty(&active->awaiting) && !active->held.count;
}

static void want_to_disconnect(struct weft_peer *peer)
{
	peer->disconnects = true;
	weft_peer_review_later(peer);
}

/* Under manual progress, the peer reads neither the last sends nor the notice unless it is roused. */
static void say_disconnect(struct weft_peer *peer)
{
	if (peer->sends_arrived == peer->sends) {
		peer->said_disconnect = true;
		weft_channel_unlist(&peer->channel);
		weft_ack_send(peer, WEFT_DISCONNECT);
	}
	if (!peer->heard_disconnect || !peer->said_disconnect)
		weft_channel_wake_peer(&peer->channel);
}

bool weft_disconnect_review(struct weft_peer *peer)
{
	if (!peer->disconnects)
		return false;
	if (!peer->said_disconnect && is_at_rest(peer))
		say_disconnect(peer);
	if (!peer->said_disconnect || !is_at_rest(peer))
		return true;
	if (peer->heard_disconnect) {
		peer->disconnects = false;
		weft_count(&peer->worker->stats, peers_removed);
		weft_channel_disconnect(&peer->channel, "its address was removed",
					weft_now() + WEFT_LINGER_TIME);
	}
	return false;
}

void weft_disconnect_heard(struct weft_peer *peer)
{
	if (!peer->worker->av || peer->heard_disconnect) {
		weft_peer_reject(peer);
		return;
	}
	peer->heard_disconnect = true;
	want_to_disconnect(peer);
	weft_disconnect_review(peer);
}

static void forget_name(struct weft_worker *worker, const struct weft_name *name)
{
	uint64_t id = weft_name_id(name);

	for (unsigned int ctx_index = 0; ctx_index < WEFT_CONTEXTS_MAX; ctx_index++) {
		struct weft_channel *channel = weft_channel_find(&worker->links, id, ctx_index);

		if (channel && !(channel->opened && weft_channel_is_local(channel)))
			want_to_disconnect(weft_peer_of(channel));
		if (!ctx_index && channel && channel->opened && !channel->has_other_contexts)
			break;
	}
}

void weft_md_forget_name(struct weft_mem_domain *md, const struct weft_av_table *av,
			 const struct weft_name *name)
{
	struct weft_worker *worker;

	pthread_mutex_lock(&md->mutex);
	weft_list_for_each(worker, &md->workers, node) {
		if (worker->av != av)
			continue;
		weft_outsider_enter(worker->links.lock);
		if (!worker->links.closing)
			forget_name(worker, name);
		weft_outsider_exit(worker->links.lock);
	}
	pthread_mutex_unlock(&md->mutex);
}
