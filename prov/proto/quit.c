#include "quit.h"
#include "receipt.h"

static bool is_at_rest(const struct weft_peer *peer)
{
	const struct weft_busy *busy = peer->busy;

	return peer->channel.up && !weft_list_linked(&busy->blocked) &&
	       weft_list_empty(&busy->awaiting) && !busy->held.count;
}

static void want_to_quit(struct weft_peer *peer)
{
	peer->quits = true;
	weft_peer_review_later(peer);
}

/* Under manual progress, the peer reads neither the last sends nor the notice unless it is roused. */
static void say_quit(struct weft_peer *peer)
{
	if (peer->sends_arrived == peer->sends) {
		peer->said_quit = true;
		weft_channel_unlist(&peer->channel);
		weft_receipt_send(peer, WEFT_QUITS);
	}
	if (!peer->heard_quit || !peer->said_quit)
		weft_channel_rouse(&peer->channel);
}

bool weft_quit_review(struct weft_peer *peer)
{
	if (!peer->quits)
		return false;
	if (!peer->said_quit && is_at_rest(peer))
		say_quit(peer);
	if (!peer->said_quit || !is_at_rest(peer))
		return true;
	if (peer->heard_quit) {
		peer->quits = false;
		weft_count(&peer->transport->stats, peers_removed);
		weft_channel_part(&peer->channel, "its address was removed",
				  weft_now() + WEFT_LINGER_TIME);
	}
	return false;
}

void weft_quit_heard(struct weft_peer *peer)
{
	if (!peer->transport->directory || peer->heard_quit) {
		weft_peer_reject(peer);
		return;
	}
	peer->heard_quit = true;
	want_to_quit(peer);
	weft_quit_review(peer);
}

static void forget_name(struct weft_transport *transport, const struct weft_name *name)
{
	uint64_t id = weft_name_id(name);

	for (unsigned int lane = 0; lane < WEFT_LANES_MAX; lane++) {
		struct weft_channel *channel = weft_hub_find(&transport->hub, id, lane);

		if (channel && !(channel->opened && weft_channel_is_local(channel)))
			want_to_quit(weft_peer_of(channel));
		if (!lane && channel && channel->opened && !channel->has_siblings)
			break;
	}
}

void weft_space_forget_name(struct weft_space *space, const struct weft_directory *directory,
			    const struct weft_name *name)
{
	struct weft_transport *transport;

	pthread_mutex_lock(&space->mutex);
	weft_list_for_each(transport, &space->transports, node) {
		if (transport->directory != directory)
			continue;
		weft_lock(transport->hub.lock);
		if (!transport->hub.closing)
			forget_name(transport, name);
		weft_unlock(transport->hub.lock);
	}
	pthread_mutex_unlock(&space->mutex);
}
