/* The caller's side of a handshake, from the greeting on: offering links, and checking the path. */
#include <weft/base/log.h>
#include "handshake.h"

/* Longer gaps between looks are this side's own, and say nothing of the path. */
#define LOOK_GAP_MAX (20 * WEFT_MILLISECOND)
#define RETRY_TIME (100 * WEFT_MILLISECOND)

/* The listener may have been stopped during one check. Its answer to a new offer shows that it runs. */
enum {
	CHECKS_MAX = 2
};

/* The checks that are a mend's by right take as long as it has. Any further ones end with that time. */
static bool may_check_on(const struct weft_handshake *handshake, uint64_t now)
{
	const struct weft_check *check = &handshake->check;

	return !handshake->conn_broke && check->spent < handshake->set->config.timeout / 5 &&
	       (check->failures < CHECKS_MAX || now < handshake->give_up_at + RETRY_TIME);
}

/* The listener has nothing to say now. It hangs up on a caller that was stopped for long. */
static bool was_dropped(struct weft_handshake *handshake)
{
	if (!weft_talk_has_news(&handshake->talk))
		return false;
	weft_dial_failed(handshake, -FI_ECONNRESET);
	return true;
}

/* A mend has no other link. A port that is down fails it at once, but may be back in time. */
static void offer_next(struct weft_handshake *handshake, const char *reason)
{
	char text[WEFT_NAME_TEXT_MAX];

	if (was_dropped(handshake))
		return;
	if (handshake->mending && weft_now() < handshake->give_up_at) {
		weft_handshake_pause(handshake, RETRY_TIME, weft_offer);
		return;
	}
	weft_info(EP_CTRL, "not using %s to %s: %s",
		  weft_link_name(weft_handshake_best_link(handshake)),
		  weft_name_text(&handshake->channel->name, text), reason);
	handshake->links &= handshake->links - 1;
	handshake->check.failures = 0;
	weft_handshake_pause(handshake, 0, weft_offer);
}

static void ready(struct weft_handshake *handshake)
{
	struct weft_step step = { .kind = WEFT_STEP_READY };
	int err = weft_talk_say(&handshake->talk, &step);

	/* A neighbour learns from the ring's own socket that this side has joined. */
	if (err && !weft_channel_is_neighbour(handshake->channel))
		weft_dial_failed(handshake, err);
	else
		weft_handshake_finish(handshake);
}

static void check_path(struct weft_handshake *handshake)
{
	struct weft_channel *channel = handshake->channel;
	struct weft_check *check = &handshake->check;
	enum weft_probe_result passage = channel->conn->ops->probe(channel->conn);
	uint64_t now = weft_now();

	/* A path that carries probes and nothing else must not be mended for ever. */
	channel->reconnects = check->reconnects;
	check->spent += weft_min(now - check->last_look, LOOK_GAP_MAX);
	check->last_look = now;
	if (passage == WEFT_PROBE_OK && !handshake->conn_broke) {
		ready(handshake);
		return;
	}
	if (may_check_on(handshake, now)) {
		weft_handshake_pause(handshake, WEFT_LOOK_TIME, check_path);
		return;
	}
	if (++check->failures < CHECKS_MAX) {
		weft_offer(handshake);
		return;
	}
	weft_diagnose_path(handshake, channel->conn->ops->kind, passage);
	offer_next(handshake, "its probes get no answer");
}

static void accepted(struct weft_handshake *handshake)
{
	struct weft_channel *channel = handshake->channel;
	int err = weft_handshake_join(handshake);

	if (err == -FI_EAGAIN) {
		weft_handshake_pause(handshake, WEFT_LOOK_TIME, accepted);
	} else if (err) {
		weft_diagnose_error(handshake, channel->conn->ops->kind, err);
		offer_next(handshake, fi_strerror(-err));
	} else if (channel->conn->ops->probe) {
		handshake->check.spent = 0;
		handshake->check.last_look = weft_now();
		handshake->check.reconnects = channel->reconnects;
		check_path(handshake);
	} else {
		ready(handshake);
	}
}

static void declined(struct weft_handshake *handshake)
{
	int err = -handshake->talk.step.error;

	handshake->capped |= err == -FI_EBUSY;
	weft_diagnose_error(handshake, weft_handshake_best_link(handshake), err);
	offer_next(handshake, "the peer declines it");
}

static void gone(struct weft_handshake *handshake)
{
	struct weft_channel *channel = handshake->channel;

	if (!handshake->proposal.to_channel) {
		weft_dial_give_up(handshake, -FI_ECONNREFUSED,
				  channel->set->config.by_request ?
					  "what listens there is no passive endpoint" :
					  "the peer's endpoint or context is not there");
	} else if (channel->opened || channel->traffic || channel->set->config.by_request ||
		   !weft_channel_owner_waits(channel)) {
		weft_dial_give_up(handshake, -FI_ECONNRESET,
				  "the peer has closed, restarted or given up the connection");
	} else {
		/* The peer gave up its own call before anything crossed. This side's work is owed one. */
		channel->negotiation = WEFT_LINK_UNCHOSEN;
		channel->remote_id = 0;
		weft_dial(channel);
	}
}

/* The first answer to a request has the application's data, and names the hub that took the call. */
static int finish_errand(struct weft_handshake *handshake)
{
	const struct weft_step *step = &handshake->talk.step;

	if (step->flags & WEFT_STEP_ENCLOSES)
		handshake->params->received = handshake->talk.private_data;
	handshake->params = NULL;
	if (step->kind != WEFT_STEP_ACCEPT && step->kind != WEFT_STEP_OTHER_LINK)
		return step->kind == WEFT_STEP_CROSSED ? -FI_EIO : 0;
	if (!weft_name_is_valid(&step->name))
		return -FI_EIO;
	weft_channel_rename(handshake->channel, &step->name);
	return 0;
}

static void hear_answer(struct weft_handshake *handshake)
{
	int err = weft_talk_hear(&handshake->talk);

	if (!err && handshake->params)
		err = finish_errand(handshake);
	err = err ?: weft_aliases_hear(handshake);
	if (err == -FI_ENOSPC) {
		weft_dial_give_up(handshake, err, "this endpoint's table of aliases is full");
		return;
	}
	if (err) {
		weft_handshake_failed(handshake, err);
		return;
	}
	switch (handshake->talk.step.kind) {
	case WEFT_STEP_ACCEPT:
		if (!was_dropped(handshake))
			accepted(handshake);
		break;
	case WEFT_STEP_OTHER_LINK:
		declined(handshake);
		break;
	case WEFT_STEP_CROSSED:
		weft_dial_crossed(handshake);
		break;
	case WEFT_STEP_GONE:
		gone(handshake);
		break;
	case WEFT_STEP_REFUSE:
		weft_dial_give_up(handshake, -FI_ECONNREFUSED,
				  weft_refusal_cause(handshake->talk.step.error));
		break;
	default:
		weft_dial_failed(handshake, -FI_EIO);
	}
}

void weft_offer(struct weft_handshake *handshake)
{
	int err;

	if (!handshake->links) {
		handshake->channel->unreachable = true;
		weft_dial_give_up(handshake, -FI_EHOSTUNREACH,
				  handshake->diagnosis ?:
					  "the two sides have no link in common that works");
		return;
	}
	err = weft_handshake_propose(handshake, weft_handshake_best_link(handshake));
	if (err == -FI_EAGAIN) {
		weft_handshake_pause(handshake, WEFT_LOOK_TIME, weft_offer);
	} else if (err) {
		weft_diagnose_error(handshake, weft_handshake_best_link(handshake), err);
		offer_next(handshake, fi_strerror(-err));
	} else {
		handshake->proposal.kind = WEFT_STEP_OFFER;
		handshake->on_socket = hear_answer;
		if (!handshake->talk.steps && !handshake->proposal.to_channel)
			err = weft_aliases_enclose(handshake);
		if (!err)
			err = weft_talk_say(&handshake->talk, &handshake->proposal);
		if (err)
			weft_dial_failed(handshake, err);
	}
}
