/*
 * Moving a working channel to another link. The listener pauses until all that it has sent is
 * acknowledged, and accepts; then the caller does the same. Now nothing is on its way, so the two
 * agree on a link as on first contact, and no message can be lost or passed.
 */
#include "handshake.h"
#include "qp_budget.h"

void weft_move_abandon(struct weft_handshake *handshake)
{
	struct weft_channel *channel = handshake->channel;

	weft_handshake_end(handshake);
	if (!channel->up)
		weft_channel_broken(channel, "a move to another link was cut short");
}

/* Asking the link may break the connection, and a mend then takes the handshake's place. */
static bool pause_until_drained(struct weft_handshake *handshake, weft_handshake_state *again)
{
	struct weft_channel *channel = handshake->channel;
	bool drained;

	channel->up = false;
	drained = channel->conn->ops->drained(channel->conn);
	if (channel->handshake != handshake)
		return false;
	if (!drained)
		weft_handshake_pause(handshake, WEFT_LOOK_TIME, again);
	return drained;
}

static void leave_link(struct weft_handshake *handshake)
{
	if (!pause_until_drained(handshake, leave_link))
		return;
	handshake->moving = false;
	handshake->channel->negotiation = WEFT_LINK_UNCHOSEN;
	weft_offer(handshake);
}

static void hear_consent(struct weft_handshake *handshake)
{
	int err = weft_talk_hear(&handshake->talk);

	if (!err && handshake->talk.step.kind == WEFT_STEP_ACCEPT)
		leave_link(handshake);
	else if (err != -FI_EAGAIN)
		weft_move_abandon(handshake);
}

static void say(struct weft_handshake *handshake, enum weft_step_kind kind,
		weft_handshake_state *hear)
{
	handshake->proposal.kind = kind;
	handshake->on_socket = hear;
	if (weft_talk_say(&handshake->talk, &handshake->proposal) || !hear)
		weft_move_abandon(handshake);
}

void weft_move_ask(struct weft_handshake *handshake)
{
	weft_handshake_introduce(handshake, weft_handshake_best_link(handshake));
	say(handshake, WEFT_STEP_MOVE, hear_consent);
}

static void consent(struct weft_handshake *handshake)
{
	if (!pause_until_drained(handshake, consent))
		return;
	handshake->channel->negotiation = WEFT_LINK_TENTATIVE;
	say(handshake, WEFT_STEP_ACCEPT, weft_answer_hear);
}

/* Only this side can see its own offloads. */
static void consent_if_idle(struct weft_handshake *handshake)
{
	struct weft_channel *channel = handshake->channel;
	bool idle = weft_share_is_idle(channel);

	if (channel->handshake != handshake)
		return;
	if (idle)
		consent(handshake);
	else
		say(handshake, WEFT_STEP_OTHER_LINK, NULL);
}

void weft_move_consider(struct weft_handshake *handshake)
{
	struct weft_channel *channel = handshake->channel;
	unsigned int from = channel->conn->ops->kind, to = handshake->talk.step.link;
	struct weft_link_set *set = handshake->set;

	if (from == WEFT_LINK_RC && to == WEFT_LINK_UD && set->usable & WEFT_LINK_BIT(to)) {
		channel->traffic_seen = channel->traffic;
		weft_handshake_pause(handshake, WEFT_WATCH_TIME, consent_if_idle);
	} else if (from == WEFT_LINK_UD && to == WEFT_LINK_RC && set->usable & WEFT_LINK_BIT(to) &&
		   weft_share_has_room(set)) {
		consent(handshake);
	} else {
		say(handshake, WEFT_STEP_OTHER_LINK, NULL);
	}
}
