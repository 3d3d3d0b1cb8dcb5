/* The listener's side of a handshake, from the caller's first step on. */
#include <weft/base/log.h>
#include "handshake.h"

void weft_answer_failed(struct weft_handshake *handshake, int err)
{
	struct weft_channel *channel = handshake->channel;

	/* A ring cannot be mended, but it starts only if the neighbour has joined, and so started. */
	if (channel->negotiation == WEFT_LINK_TENTATIVE && weft_channel_is_neighbour(channel)) {
		weft_handshake_finish(handshake);
		return;
	}
	weft_handshake_end(handshake);
	if (channel->negotiation != WEFT_LINK_UNCHOSEN || channel->opened ||
	    (!channel->set->config.by_request && weft_channel_owner_waits(channel)))
		weft_channel_broken(channel, weft_handshake_cause(err));
	else
		weft_channel_fail(channel, -err, weft_handshake_cause(err));
}

/* Where both have made an offer, they compare the same two numbers, so exactly one call goes on. */
static bool own_call_wins(const struct weft_channel *channel, const struct weft_step *offer)
{
	const struct weft_talk *own = channel->handshake ? &channel->handshake->talk : NULL;

	return own && own->role == WEFT_CALLER && own->fd >= 0 && own->steps &&
	       channel->id > offer->from_channel;
}

static bool is_moving(const struct weft_channel *channel)
{
	return channel->handshake && channel->handshake->moving;
}

/* A side that has not started knows that nothing needs mending, so its call goes first. */
static enum weft_step_kind judge_mend(const struct weft_channel *channel,
				      const struct weft_step *offer)
{
	if (channel->negotiation == WEFT_LINK_UNCHOSEN || !channel->conn)
		return WEFT_STEP_CROSSED;
	if (channel->conn->ops->kind != offer->link || weft_channel_is_neighbour(channel))
		return WEFT_STEP_GONE;
	/* An older epoch is a call that lost, and arrives after the winner has finished. */
	if (offer->epoch < channel->epoch || (offer->epoch == channel->epoch &&
					      own_call_wins(channel, offer) && !is_moving(channel)))
		return WEFT_STEP_CROSSED;
	return WEFT_STEP_ACCEPT;
}

static enum weft_step_kind judge_fresh(const struct weft_channel *channel,
				       const struct weft_step *offer)
{
	if (channel->negotiation == WEFT_LINK_AGREED ||
	    (channel->negotiation == WEFT_LINK_TENTATIVE && offer->epoch < channel->epoch) ||
	    (channel->negotiation == WEFT_LINK_UNCHOSEN && own_call_wins(channel, offer)))
		return WEFT_STEP_CROSSED;
	return WEFT_STEP_ACCEPT;
}

static enum weft_step_kind judge_move(const struct weft_channel *channel,
				      const struct weft_step *offer)
{
	if (!channel->up || offer->epoch != channel->epoch || own_call_wins(channel, offer))
		return WEFT_STEP_OTHER_LINK;
	return WEFT_STEP_ACCEPT;
}

static enum weft_step_kind find_known(struct weft_handshake *handshake)
{
	const struct weft_step *offer = &handshake->talk.step;
	struct weft_channel *channel = weft_map_get(&handshake->set->by_id, offer->to_channel);
	enum weft_step_kind verdict;

	if (!channel || (channel->conn && weft_channel_is_local(channel)))
		return WEFT_STEP_GONE;
	/* This side may never have heard the answer that the peer gave. */
	if (channel->remote_id != offer->from_channel)
		return channel->negotiation == WEFT_LINK_UNCHOSEN && !channel->opened ?
			       WEFT_STEP_CROSSED :
			       WEFT_STEP_GONE;
	handshake->moving = offer->kind == WEFT_STEP_MOVE;
	handshake->mending = !handshake->moving && offer->flags & WEFT_STEP_MENDS;
	if (handshake->moving)
		verdict = judge_move(channel, offer);
	else
		verdict = handshake->mending ? judge_mend(channel, offer) :
					       judge_fresh(channel, offer);
	if (verdict == WEFT_STEP_ACCEPT)
		weft_handshake_bind(handshake, channel);
	return verdict;
}

static enum weft_step_kind find_new(struct weft_handshake *handshake)
{
	const struct weft_step *offer = &handshake->talk.step;
	struct weft_link_set *set = handshake->set;
	struct weft_channel *known =
		weft_channel_find(set, weft_name_id(&offer->name), offer->from_ctx);
	bool own_call = weft_map_get(&set->by_id, offer->from_channel);
	struct weft_channel *channel;
	bool restarted;

	if (known && !own_call &&
	    (known->remote_id == offer->from_channel ||
	     (known->negotiation == WEFT_LINK_UNCHOSEN && !known->opened))) {
		enum weft_step_kind verdict = judge_fresh(known, offer);

		if (verdict == WEFT_STEP_ACCEPT)
			weft_handshake_bind(handshake, known);
		return verdict;
	}

	/* A second channel to a known peer serves only that peer's calls, unless it has restarted. */
	restarted = known && known->remote_id &&
		    known->remote_incarnation != (uint32_t)offer->incarnation;
	channel = weft_channel_create(set, &offer->name, offer->from_ctx);
	if (!channel)
		return WEFT_STEP_CROSSED;
	if ((!known || restarted) && !own_call)
		weft_channel_list(channel);
	weft_handshake_bind(handshake, channel);
	/* A verbs link has no socket to tell it. */
	if (restarted && known->up && known->conn->ops->probe)
		weft_channel_broken(known, "the peer has restarted");
	return WEFT_STEP_ACCEPT;
}

static bool is_wanted(struct weft_channel *channel)
{
	return channel->traffic || weft_channel_owner_waits(channel);
}

static void abandon(struct weft_handshake *handshake)
{
	if (!is_wanted(handshake->channel))
		handshake->channel->negotiation = WEFT_LINK_UNCHOSEN;
	weft_answer_failed(handshake, -FI_ETIMEDOUT);
}

static void await_step(struct weft_handshake *handshake, uint64_t patience);

/*
 * A caller that was only stopped finds its socket reset before it can say READY, and calls again. This
 * side calls it meanwhile, if it has any need to.
 */
static void stalled(struct weft_handshake *handshake)
{
	struct weft_channel *channel = handshake->channel;
	bool accepted = channel->negotiation == WEFT_LINK_TENTATIVE;
	bool ring = accepted && weft_channel_is_neighbour(channel);

	if (weft_talk_has_news(&handshake->talk)) {
		await_step(handshake, WEFT_LOOK_TIME);
		return;
	}
	/* A ring cannot be mended. Its caller has shown that it is this user's. */
	if (ring && is_wanted(channel)) {
		await_step(handshake, handshake->set->config.timeout);
		return;
	}
	weft_talk_cut_off(&handshake->talk);
	if (!accepted || ring || is_wanted(channel)) {
		weft_answer_failed(handshake, -FI_ETIMEDOUT);
		return;
	}
	/* A READY may have crossed the reset. Then the caller has started, and comes to mend. */
	weft_handshake_hang_up(handshake);
	weft_handshake_after(handshake, handshake->set->config.timeout, abandon);
}

/* A request has a deadline of its own, and the peer of an open channel is waited for. */
static void await_step(struct weft_handshake *handshake, uint64_t patience)
{
	if (!handshake->expires && !handshake->channel->opened)
		weft_handshake_after(handshake, patience, stalled);
	handshake->on_socket = weft_answer_hear;
}

static void answer(struct weft_handshake *handshake, int err)
{
	struct weft_step *step = &handshake->proposal;

	step->kind = err ? WEFT_STEP_OTHER_LINK : WEFT_STEP_ACCEPT;
	step->error = (uint16_t)-err;
	if (err)
		weft_info(EP_CTRL, "declined the link that a caller offered: %s",
			  fi_strerror(-err));
	else if (!handshake->mending)
		handshake->channel->negotiation = WEFT_LINK_TENTATIVE;
	handshake->links = err ? 0 : WEFT_LINK_BIT(step->link);
	await_step(handshake, handshake->set->config.timeout);
	err = step->to_channel ? 0 : weft_aliases_enclose(handshake);
	if (!err)
		err = weft_talk_say(&handshake->talk, step);
	if (err)
		weft_answer_failed(handshake, err);
}

static void join(struct weft_handshake *handshake)
{
	int err = weft_handshake_join(handshake);

	if (err == -FI_EAGAIN)
		weft_handshake_pause(handshake, WEFT_LOOK_TIME, join);
	else
		answer(handshake, err);
}

static bool may_use(const struct weft_handshake *handshake, unsigned int kind)
{
	const struct weft_channel *channel = handshake->channel;

	if (handshake->mending)
		return kind == channel->conn->ops->kind;
	return kind < WEFT_LINK_KINDS && kind != WEFT_LINK_SELF &&
	       !(kind == WEFT_LINK_SHM && channel->opened) &&
	       handshake->set->usable & WEFT_LINK_BIT(kind);
}

static void consider(struct weft_handshake *handshake)
{
	unsigned int kind = handshake->talk.step.link;
	int err = -FI_EOPNOTSUPP;

	if (!handshake->mending)
		handshake->channel->negotiation = WEFT_LINK_UNCHOSEN;
	if (may_use(handshake, kind))
		err = weft_handshake_propose(handshake, kind);
	if (err == -FI_EAGAIN)
		weft_handshake_pause(handshake, WEFT_LOOK_TIME, consider);
	else if (err)
		answer(handshake, err);
	else
		join(handshake);
}

void weft_answer_hear(struct weft_handshake *handshake)
{
	int err = weft_talk_hear(&handshake->talk);
	uint8_t kind = handshake->talk.step.kind;

	if (!err && kind == WEFT_STEP_OFFER) {
		handshake->moving = false;
		consider(handshake);
	} else if (!err && kind == WEFT_STEP_READY && handshake->links) {
		weft_handshake_finish(handshake);
	} else {
		weft_handshake_failed(handshake, err ?: -FI_EIO);
	}
}

static enum weft_step_kind find_channel(struct weft_handshake *handshake)
{
	const struct weft_step *offer = &handshake->talk.step;
	int err;

	if (!offer->from_channel || offer->from_ctx >= WEFT_CONTEXTS_MAX ||
	    !weft_name_is_valid(&offer->name))
		return WEFT_STEP_GONE;
	if (offer->to_channel && (offer->kind == WEFT_STEP_OFFER || offer->kind == WEFT_STEP_MOVE))
		return find_known(handshake);
	if (offer->kind != WEFT_STEP_OFFER || handshake->set->config.by_request)
		return WEFT_STEP_GONE;
	err = weft_aliases_choose(handshake);
	if (err)
		return err == -FI_ENOSPC ? WEFT_STEP_REFUSE : WEFT_STEP_CROSSED;
	return find_new(handshake);
}

/* Ends the handshake if it fails. A caller that is dropped calls again. */
static int take_in(struct weft_link_set *set, struct weft_handshake *handshake)
{
	int err;

	weft_handshake_adopt(set, handshake);
	err = weft_poller_add(&set->control_fds, handshake->talk.fd, EPOLLIN, &handshake->watch);
	if (err)
		weft_handshake_end(handshake);
	else
		weft_talk_tune(handshake->talk.fd, set->config.timeout);
	return err;
}

void weft_answer_request(struct weft_channel *channel, struct weft_handshake *handshake)
{
	int err = take_in(channel->set, handshake);

	if (err) {
		weft_channel_fail(channel, -err, "the request's socket could not be watched");
		return;
	}
	weft_handshake_bind(handshake, channel);
	consider(handshake);
}

void weft_answer(struct weft_link_set *set, struct weft_handshake *handshake)
{
	struct weft_step refusal = { 0 };

	if (take_in(set, handshake))
		return;
	refusal.kind = find_channel(handshake);
	if (refusal.kind == WEFT_STEP_REFUSE)
		refusal.error = WEFT_ALIASES_FULL;
	if (!handshake->channel) {
		weft_talk_say(&handshake->talk, &refusal);
		weft_handshake_end(handshake);
	} else if (handshake->moving) {
		weft_move_consider(handshake);
	} else {
		consider(handshake);
	}
}
