#include <weft/base/log.h>
#include "aliases.h"
#include "connect.h"
#include "diagnosis.h"
#include "negotiate.h"

/* Longer gaps between polls are this side's own delay, and say nothing of the path. */
#define POLL_GAP_MAX (20 * WEFT_MILLISECOND)
#define RETRY_TIME (100 * WEFT_MILLISECOND)

/* The server may have been stopped during one round. Its answer to a new offer shows that it runs. */
enum {
	PROBE_ROUNDS = 2
};

static bool offers_verbs(const struct weft_handshake *handshake)
{
	return WEFT_LINK_BIT(weft_handshake_best_link(handshake)) & WEFT_VERBS_LINKS;
}

/* There may be many further pairs, so each gets one short round. */
static bool is_a_guess(const struct weft_handshake *handshake)
{
	return !handshake->reconnecting && !weft_pair_equals(handshake->pair, WEFT_HOME_PAIR);
}

/* The first rounds get their full time. A reconnect's further ones end when it is given up. */
static bool may_probe_on(const struct weft_handshake *handshake, uint64_t now)
{
	const struct weft_path_probe *probe = &handshake->probe;

	return !handshake->conn_broke &&
	       probe->spent < handshake->set->config.timeout / (is_a_guess(handshake) ? 20 : 5) &&
	       (probe->failures < PROBE_ROUNDS || now < handshake->give_up_at + RETRY_TIME);
}

/* The server has nothing to send now. It hangs up on a client that was stopped for long. */
static bool was_dropped(struct weft_handshake *handshake)
{
	if (!weft_cm_io_is_readable(&handshake->io))
		return false;
	weft_connect_failed(handshake, -FI_ECONNRESET);
	return true;
}

static void recv_answer(struct weft_handshake *handshake);

static void send_offer(struct weft_handshake *handshake)
{
	int err = 0;

	handshake->proposal.kind = WEFT_CM_OFFER;
	handshake->on_socket = recv_answer;
	if (!handshake->io.msg_count && !handshake->proposal.to_channel)
		err = weft_cm_aliases_attach(handshake);
	if (!err)
		err = weft_cm_io_send(&handshake->io, &handshake->proposal);
	if (err)
		weft_connect_failed(handshake, err);
}

static void offer_next_link(struct weft_handshake *handshake)
{
	handshake->links &= handshake->links - 1;
	handshake->pair = WEFT_HOME_PAIR;
	handshake->pairing.tried = 0;
	weft_handshake_pause(handshake, 0, weft_negotiate);
}

static void offer_next_pair(struct weft_handshake *handshake)
{
	if (!handshake->pairing.knows_theirs && handshake->set->config.rails->count > 1) {
		weft_handshake_fill_msg(handshake, WEFT_NO_LINK);
		send_offer(handshake);
	} else if (weft_pairing_next(handshake->set, &handshake->pairing, &handshake->pair)) {
		weft_handshake_pause(handshake, 0, weft_negotiate);
	} else {
		offer_next_link(handshake);
	}
}

/* Other rails do not help against the cap, or against a setting or a shortage on the first. */
static bool blames_pair(const struct weft_handshake *handshake, int err)
{
	return offers_verbs(handshake) && !handshake->reconnecting && err != -FI_EBUSY &&
	       (is_a_guess(handshake) || (err != -FI_EOPNOTSUPP && !weft_is_shortage(err)));
}

/* A reconnect has no other link. A port that is down fails it at once, but may be back in time. */
static void offer_next(struct weft_handshake *handshake, int err, const char *reason)
{
	char text[WEFT_NAME_TEXT_MAX];

	if (was_dropped(handshake))
		return;
	if (handshake->reconnecting && !handshake->moved && weft_now() < handshake->give_up_at) {
		weft_handshake_pause(handshake, RETRY_TIME, weft_negotiate);
		return;
	}
	weft_info(EP_CTRL, "not using %s to %s: %s",
		  weft_link_name(weft_handshake_best_link(handshake)),
		  weft_name_text(&handshake->channel->name, text), reason);
	handshake->probe.failures = 0;
	handshake->has_conn = false;
	handshake->pairing.tried |= WEFT_PAIR_BIT(handshake->pair);
	if (blames_pair(handshake, err))
		offer_next_pair(handshake);
	else
		offer_next_link(handshake);
}

static void ready(struct weft_handshake *handshake)
{
	struct weft_cm_msg msg = { .kind = WEFT_CM_READY };
	int err = weft_cm_io_send(&handshake->io, &msg);

	/* A neighbour learns from the ring's own socket that this side has joined. */
	if (err && !weft_channel_is_neighbour(handshake->channel))
		weft_connect_failed(handshake, err);
	else
		weft_handshake_finish(handshake);
}

static void probe_path(struct weft_handshake *handshake)
{
	struct weft_channel *channel = handshake->channel;
	struct weft_path_probe *probe = &handshake->probe;
	enum weft_probe_result result = channel->conn->ops->probe(channel->conn);
	uint64_t now = weft_now();

	/* A path that carries probes and nothing else must not be reconnected for ever. */
	channel->reconnects = probe->reconnects;
	probe->spent += weft_min(now - probe->last_poll, POLL_GAP_MAX);
	probe->last_poll = now;
	if (result == WEFT_PROBE_OK && !handshake->conn_broke) {
		weft_pairing_note(handshake->set, &handshake->pairing, handshake->pair, true);
		ready(handshake);
		return;
	}
	if (may_probe_on(handshake, now)) {
		weft_handshake_pause(handshake, WEFT_CM_RETRY_TIME, probe_path);
		return;
	}
	if (++probe->failures < PROBE_ROUNDS && !is_a_guess(handshake)) {
		weft_negotiate(handshake);
		return;
	}
	weft_diagnose_path(handshake, channel->conn->ops->kind, result);
	if (result == WEFT_PROBE_NO_ANSWER)
		weft_pairing_note(handshake->set, &handshake->pairing, handshake->pair, false);
	offer_next(handshake, -FI_EHOSTUNREACH, "its probes get no answer");
}

static void accepted(struct weft_handshake *handshake)
{
	struct weft_channel *channel = handshake->channel;
	int err = weft_handshake_join(handshake);

	if (err == -FI_EAGAIN) {
		weft_handshake_pause(handshake, WEFT_CM_RETRY_TIME, accepted);
	} else if (err) {
		if (err == -FI_ETIMEDOUT || err == -FI_EHOSTUNREACH)
			weft_pairing_note(handshake->set, &handshake->pairing, handshake->pair,
					  false);
		weft_diagnose_error(handshake, channel->conn->ops->kind, err);
		offer_next(handshake, err, fi_strerror(-err));
	} else if (channel->conn->ops->probe) {
		handshake->probe.spent = 0;
		handshake->probe.last_poll = weft_now();
		handshake->probe.reconnects = channel->reconnects;
		probe_path(handshake);
	} else {
		ready(handshake);
	}
}

static void declined(struct weft_handshake *handshake)
{
	int err = -handshake->io.msg.error;

	if (handshake->proposal.link == WEFT_NO_LINK) {
		offer_next_pair(handshake);
		return;
	}
	if (err == -FI_ETIMEDOUT || err == -FI_EHOSTUNREACH)
		weft_pairing_note(handshake->set, &handshake->pairing, handshake->pair, false);
	handshake->capped |= err == -FI_EBUSY;
	weft_diagnose_error(handshake, weft_handshake_best_link(handshake), err);
	offer_next(handshake, err, "the peer declines it");
}

static void gone(struct weft_handshake *handshake)
{
	struct weft_channel *channel = handshake->channel;

	if (!handshake->proposal.to_channel) {
		weft_connect_give_up(handshake, -FI_ECONNREFUSED,
				     channel->set->config.by_request ?
					     "what listens there is no passive endpoint" :
					     "the peer's endpoint or context is not there");
	} else if (channel->opened || weft_channel_was_used(channel) ||
		   channel->set->config.by_request || !weft_channel_owner_waits(channel)) {
		weft_connect_give_up(handshake, -FI_ECONNRESET,
				     "the peer has closed, restarted or given up the connection");
	} else {
		/* The peer gave up before anything crossed, and this side has work for it. */
		channel->negotiation = WEFT_LINK_UNCHOSEN;
		channel->remote_id = 0;
		weft_connect(channel);
	}
}

/* The first answer to a request has the application's data, and the accepting endpoint's name. */
static int take_first_answer(struct weft_handshake *handshake)
{
	const struct weft_cm_msg *msg = &handshake->io.msg;

	if (msg->flags & WEFT_CM_HAS_DATA)
		handshake->params->received = handshake->io.private_data;
	handshake->params = NULL;
	if (msg->kind != WEFT_CM_ACCEPT && msg->kind != WEFT_CM_OTHER_LINK)
		return msg->kind == WEFT_CM_CROSSED ? -FI_EIO : 0;
	if (!weft_name_is_valid(&msg->name))
		return -FI_EIO;
	weft_channel_rename(handshake->channel, &msg->name);
	return 0;
}

static bool is_known_to_fail(const struct weft_handshake *handshake)
{
	return blames_pair(handshake, -FI_EHOSTUNREACH) &&
	       weft_pairing_knows_better(handshake->set, &handshake->pairing, handshake->pair);
}

static void recv_answer(struct weft_handshake *handshake)
{
	int err = weft_cm_io_recv(&handshake->io);

	if (!err && handshake->params)
		err = take_first_answer(handshake);
	err = err ?: weft_cm_aliases_learn(handshake);
	if (err == -FI_ENOSPC) {
		weft_connect_give_up(handshake, err, "this endpoint's table of aliases is full");
		return;
	}
	if (err) {
		weft_handshake_failed(handshake, err);
		return;
	}
	weft_pairing_learn(&handshake->pairing, &handshake->io.msg.rails);
	switch (handshake->io.msg.kind) {
	case WEFT_CM_ACCEPT:
		if (handshake->proposal.link == WEFT_NO_LINK)
			weft_connect_failed(handshake, -FI_EIO);
		else if (is_known_to_fail(handshake))
			offer_next(handshake, -FI_EHOSTUNREACH, "its probes have lately failed");
		else if (!was_dropped(handshake))
			accepted(handshake);
		break;
	case WEFT_CM_OTHER_LINK:
		declined(handshake);
		break;
	case WEFT_CM_CROSSED:
		weft_connect_crossed(handshake);
		break;
	case WEFT_CM_GONE:
		gone(handshake);
		break;
	case WEFT_CM_REJECT:
		weft_connect_give_up(handshake, -FI_ECONNREFUSED,
				     weft_reject_cause(handshake->io.msg.error));
		break;
	default:
		weft_connect_failed(handshake, -FI_EIO);
	}
}

void weft_negotiate(struct weft_handshake *handshake)
{
	int err;

	if (!handshake->links) {
		handshake->channel->unreachable = true;
		weft_connect_give_up(handshake, -FI_EHOSTUNREACH,
				     handshake->diagnosis ?:
					     "the two sides have no link in common that works");
		return;
	}
	err = weft_handshake_propose(handshake, weft_handshake_best_link(handshake));
	if (err == -FI_EAGAIN) {
		weft_handshake_pause(handshake, WEFT_CM_RETRY_TIME, weft_negotiate);
	} else if (err) {
		weft_diagnose_error(handshake, weft_handshake_best_link(handshake), err);
		offer_next(handshake, err, fi_strerror(-err));
	} else {
		send_offer(handshake);
	}
}
