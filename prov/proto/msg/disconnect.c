#include "ack.h"
#include "disconnect.h"

static bool is_at_rest(const struct weft_peer *peer)
{
	const struct weft_peer_active *active = peer->active;

	return peer->channel.up && !weft_list_linked(&active->backlog) &&
	       weft_list_empty(&active->awaiting) && !active->msg.held.count;
}

static void want_to_disconnect(struct weft_peer *peer)
{
	peer->msg.disconnects = true;
	weft_msg_tick_later(peer);
}

/* Under manual progress, the peer reads neither the last sends nor the notice unless it is woken. */
static void say_disconnect(struct weft_peer *peer)
{
	if (peer->sends_arrived == peer->sends) {
		peer->msg.said_disconnect = true;
		weft_channel_unlist(&peer->channel);
		weft_ack_send(peer, WEFT_DISCONNECT);
	}
	if (!peer->msg.heard_disconnect || !peer->msg.said_disconnect)
		weft_channel_wake_peer(&peer->channel);
}

bool weft_disconnect_tick(struct weft_peer *peer)
{
	if (!peer->msg.disconnects)
		return false;
	if (!peer->msg.said_disconnect && is_at_rest(peer))
		say_disconnect(peer);
	if (!peer->msg.said_disconnect || !is_at_rest(peer))
		return true;
	if (peer->msg.heard_disconnect) {
		peer->msg.disconnects = false;
		weft_count(weft_peer_stats(peer), peers_removed);
		weft_channel_disconnect(&peer->channel, "its address was removed",
					weft_now() + WEFT_LINGER_TIME);
	}
	return false;
}

void weft_disconnect_heard(struct weft_peer *peer)
{
	if (!weft_worker_of(peer)->av || peer->msg.heard_disconnect) {
		weft_peer_reject(peer);
		return;
	}
	peer->msg.heard_disconnect = true;
	want_to_disconnect(peer);
	weft_disconnect_tick(peer);
}

void weft_disconnect_name(struct weft_worker *worker, const struct weft_name *name)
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

void weft_disconnect_now(struct weft_peer *peer)
{
	if (peer->msg.dismissed || peer->channel.error)
		return;
	peer->msg.dismissed = true;
	weft_ack_close(peer);
	weft_channel_disconnect(&peer->channel, "the endpoint was closed", 0);
}
