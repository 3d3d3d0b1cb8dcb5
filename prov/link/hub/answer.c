/* The listener's side of a handshake, from the caller's first offer on. */
#include <weft/base/log.h>
#include "handshake.h"

static void consider(struct weft_handshake *handshake);

static void fail(struct weft_handshake *handshake, int err)
{
	struct weft_channel *channel = handshake->channel;
	bool mending = handshake->mending;

	weft_handshake_end(handshake);
	if (channel && mending)
		weft_channel_broken(channel, weft_handshake_cause(err));
	else if (channel)
		weft_channel_fail(channel, -err, weft_handshake_cause(err));
}

static bool is_dialing(const struct weft_channel *channel)
{
	return channel->handshake && channel->handshake->talk.role == WEFT_CALLER;
}

/* Both sides compare the same two numbers, so exactly one call goes on. */
static bool own_call_wins(const struct weft_channel *channel, const struct weft_step *offer)
{
	return is_dialing(channel) && channel->id > offer->from_channel;
}

static enum weft_step_kind find_mended(struct weft_handshake *handshake)
{
	const struct weft_step *offer = &handshake->talk.step;
	struct weft_channel *channel = weft_map_get(&handshake->hub->by_id, offer->to_channel);

	if (!channel || channel->remote_id != offer->from_channel || !channel->conn ||
	    channel->conn->ops->kind != offer->link || !channel->conn->ops->prepare)
		return WEFT_STEP_GONE;
	/* An older epoch is a call that lost, and arrives after the winner has finished. */
	if (offer->epoch < channel->epoch ||
	    (offer->epoch == channel->epoch && own_call_wins(channel, offer)))
		return WEFT_STEP_CROSSED;
	handshake->mending = true;
	weft_handshake_bind(handshake, channel);
	return WEFT_STEP_ACCEPT;
}

static enum weft_step_kind find_new(struct weft_handshake *handshake)
{
	const struct weft_step *offer = &handshake->talk.step;
	struct weft_hub *hub = handshake->hub;
	struct weft_channel *known = weft_channel_find(hub, &offer->name, offer->from_lane);
	bool own_call = weft_map_get(&hub->by_id, offer->from_channel);
	struct weft_channel *channel;
	bool replaces;

	if (known && known->remote_id == offer->from_channel)
		return WEFT_STEP_CROSSED;
	if (known && !own_call && !known->remote_id && is_dialing(known)) {
		if (own_call_wins(known, offer))
			return WEFT_STEP_CROSSED;
		weft_handshake_bind(handshake, known);
		return WEFT_STEP_ACCEPT;
	}

	/* A second channel to a known peer serves only that peer's calls, unless it has restarted. */
	replaces = !known || (known->remote_id && known->remote_incarnation != offer->incarnation);
	channel = weft_channel_create(hub, &offer->name, offer->from_lane);
	if (!channel)
		return WEFT_STEP_GONE;
	if (replaces && !own_call)
		weft_channel_list(channel);
	weft_handshake_bind(handshake, channel);
	return WEFT_STEP_ACCEPT;
}

static void hear_caller(struct weft_handshake *handshake)
{
	int err = weft_talk_hear(&handshake->talk);
	uint8_t kind = handshake->talk.step.kind;

	if (err == -FI_EAGAIN)
		return;
	if (err)
		fail(handshake, err);
	else if (kind == WEFT_STEP_OFFER && !handshake->mending)
		consider(handshake);
	else if (kind == WEFT_STEP_READY && handshake->links)
		weft_handshake_finish(handshake);
	else
		fail(handshake, -FI_EIO);
}

/* The caller has nothing to say before the answer, so this is its hang-up. */
static void dropped(struct weft_handshake *handshake)
{
	fail(handshake, -FI_ECONNRESET);
}

static void consider(struct weft_handshake *handshake)
{
	unsigned int kind = handshake->talk.step.link;
	struct weft_step answer;
	int err = -FI_EOPNOTSUPP;

	if (kind < WEFT_LINK_KINDS && kind != WEFT_LINK_SELF &&
	    handshake->hub->usable & WEFT_LINK_BIT(kind))
		err = weft_handshake_propose(handshake, kind, &answer);
	if (err == -FI_EAGAIN) {
		weft_handshake_after(handshake, WEFT_QUIESCE_TIME, consider);
		handshake->on_socket = dropped;
		return;
	}
	if (!err)
		err = weft_handshake_join(handshake);
	if (err) {
		weft_info(EP_CTRL, "declined the link that a caller offered: %s",
			  fi_strerror(-err));
		answer = (struct weft_step){ .kind = WEFT_STEP_OTHER_LINK };
	} else {
		answer.kind = WEFT_STEP_ACCEPT;
	}

	handshake->links = err ? 0 : WEFT_LINK_BIT(kind);
	handshake->on_socket = hear_caller;
	err = weft_talk_say(&handshake->talk, &answer);
	if (err)
		fail(handshake, err);
}

void weft_handshake_answer(struct weft_hub *hub, struct weft_handshake *handshake)
{
	const struct weft_step *offer = &handshake->talk.step;
	struct weft_step refusal = { .kind = WEFT_STEP_GONE };

	weft_handshake_adopt(hub, handshake);
	if (offer->kind == WEFT_STEP_OFFER && offer->from_channel &&
	    weft_name_is_valid(&offer->name) &&
	    !weft_poller_add(&hub->control, handshake->talk.fd, EPOLLIN, &handshake->watch))
		refusal.kind = offer->to_channel ? find_mended(handshake) : find_new(handshake);

	if (handshake->channel) {
		consider(handshake);
	} else {
		weft_talk_say(&handshake->talk, &refusal);
		weft_handshake_end(handshake);
	}
}
