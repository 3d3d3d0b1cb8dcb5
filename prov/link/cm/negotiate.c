#include <weft/base/log.h>
#include "aliases.h"
#include "connect.h"
#include "diagnosis.h"
#include "failover.h"
#include "negotiate.h"

#define RETRY_TIME (100 * WEFT_MILLISECOND)
/* Traffic that waits goes to tcp after this, and trials then look for a rail. */
#define SEARCH_TIME_MAX (500 * WEFT_MILLISECOND)
/* More than finding another way to a peer's listener takes. */
#define HELLO_TIME (250 * WEFT_MILLISECOND)

/* The server may have been stopped during one round. Its answer to a new offer shows that it runs. */
enum {
	PROBE_ROUNDS = 2
};

static bool offers_verbs(const struct weft_handshake *handshake)
{
	return WEFT_LINK_BIT(weft_handshake_best_link(handshake)) & WEFT_VERBS_LINKS;
}

static void negotiate(struct weft_handshake *handshake);

/* There may be many further pairs, so each gets one short round. So does one that was silent. */
static bool is_a_guess(const struct weft_handshake *handshake)
{
	const struct weft_search *search = &handshake->search;

	return search->suspect || !weft_pair_equals(handshake->pair, search->pair);
}

static uint64_t probe_time(const struct weft_handshake *handshake)
{
	uint64_t timeout = handshake->set->config.timeout;

	if (is_a_guess(handshake))
		return handshake->reconnecting ? weft_short_probe_time(handshake->set) :
						 timeout / 20;
	return timeout / (handshake->search.has_way ? 8 : 5);
}

/* The first rounds get their full time. A reconnect's further ones end when it is given up. */
static bool may_probe_on(struct weft_handshake *handshake)
{
	return weft_handshake_time_probes(handshake) < probe_time(handshake) &&
	       !handshake->conn_broke &&
	       !weft_link_set_rail_is_down(handshake->set, handshake->pair.local) &&
	       (handshake->probe.failures < PROBE_ROUNDS ||
		weft_now() < handshake->give_up_at + RETRY_TIME);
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
	handshake->pair = handshake->search.pair;
	handshake->pairing.tried = 0;
	weft_handshake_pause(handshake, 0, negotiate);
}

static bool is_out_of_time(const struct weft_handshake *handshake)
{
	bool has_tcp = handshake->links & ~WEFT_VERBS_LINKS;

	return handshake->search.until &&
	       weft_now() > (has_tcp ? handshake->search.until : handshake->give_up_at);
}

static void offer_next_pair(struct weft_handshake *handshake)
{
	if (!handshake->pairing.knows_theirs &&
	    (handshake->set->config.rails->count > 1 || handshake->reconnecting ||
	     !handshake->pairing.tried)) {
		weft_handshake_fill_msg(handshake, WEFT_NO_LINK);
		send_offer(handshake);
	} else if (!is_out_of_time(handshake) &&
		   weft_pairing_next(handshake->set, &handshake->pairing, &handshake->pair)) {
		weft_handshake_pause(handshake, 0, negotiate);
	} else {
		offer_next_link(handshake);
	}
}

/* Other rails do not help against the cap, or against a setting or a shortage on the first. */
static bool blames_pair(const struct weft_handshake *handshake, int err)
{
	return offers_verbs(handshake) && err != -FI_EBUSY &&
	       (is_a_guess(handshake) || (err != -FI_EOPNOTSUPP && !weft_is_shortage(err)));
}

static bool is_dead_path(int err)
{
	return err == -FI_ENETDOWN || err == -FI_EHOSTUNREACH || err == -FI_ETIMEDOUT;
}

/* Traffic is waiting, so the pair is not tried again for the next link. */
static void bar_pair(struct weft_handshake *handshake)
{
	uint64_t timeout = handshake->set->config.timeout;

	handshake->pairing.barred |= WEFT_PAIR_BIT(handshake->pair);
	if (!handshake->search.until)
		handshake->search.until = weft_now() + weft_min(timeout / 16, SEARCH_TIME_MAX);
}

static void note_dead_path(struct weft_handshake *handshake, int err)
{
	struct weft_change *change = &handshake->change;

	if (handshake->reconnecting) {
		bar_pair(handshake);
	} else if (!change->home_failed && !is_a_guess(handshake)) {
		change->home_failed = true;
		change->home_down = err == -FI_ENETDOWN;
		change->home_link = weft_handshake_best_link(handshake);
	}
}

static void offer_next(struct weft_handshake *handshake, int err, const char *reason)
{
	char text[WEFT_NAME_TEXT_MAX];

	if (was_dropped(handshake))
		return;
	weft_info(EP_CTRL, "not using %s to %s: %s",
		  weft_link_name(weft_handshake_best_link(handshake)),
		  weft_name_text(&handshake->channel->name, text), reason);
	if (handshake->search.has_way || !handshake->reconnecting)
		handshake->probe.failures = 0;
	handshake->has_conn = false;
	handshake->pairing.tried |= WEFT_PAIR_BIT(handshake->pair);
	/* It gets its queue pair back when it is busy. */
	handshake->capped |= handshake->reconnecting && weft_is_shortage(err);
	if (offers_verbs(handshake) && is_dead_path(err))
		note_dead_path(handshake, err);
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

	/* A path that carries probes and nothing else must not be reconnected for ever. */
	channel->reconnects = probe->reconnects;
	if (result == WEFT_PROBE_OK && !handshake->conn_broke) {
		weft_pairing_note(handshake->set, &handshake->pairing, handshake->pair, true);
		weft_pairing_note_host(handshake->set, &handshake->pairing, &channel->name);
		ready(handshake);
		return;
	}
	if (may_probe_on(handshake)) {
		weft_handshake_pause(handshake, WEFT_CM_RETRY_TIME, probe_path);
		return;
	}
	if (++probe->failures < PROBE_ROUNDS && !is_a_guess(handshake)) {
		negotiate(handshake);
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
	} else if (handshake->io.msg.error == FI_EIO) {
		weft_connect_give_up(handshake, -FI_EIO,
				     "messages were lost after this side had confirmed them");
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

/* A port that is down fails its offer at once, but may be back in time. */
static void start_over(struct weft_handshake *handshake)
{
	if (weft_now() >= handshake->give_up_at || !handshake->search.links ||
	    (!handshake->reconnecting && !handshake->change.home_down)) {
		handshake->channel->unreachable = true;
		weft_connect_give_up(handshake, -FI_EHOSTUNREACH,
				     handshake->diagnosis ?:
					     "the two sides have no link in common that works");
		return;
	}
	handshake->links = handshake->search.links;
	handshake->pairing.barred = 0;
	handshake->search.suspect = handshake->search.has_way;
	weft_handshake_pause(handshake, RETRY_TIME, negotiate);
}

static bool must_choose_pair(const struct weft_handshake *handshake)
{
	const struct weft_pairing *pairing = &handshake->pairing;

	if (pairing->barred & WEFT_PAIR_BIT(handshake->pair))
		return true;
	return !pairing->knows_theirs && !handshake->reconnecting && !handshake->params &&
	       (handshake->stream ||
		weft_pairing_is_wary(handshake->set, &handshake->channel->name));
}

static void negotiate(struct weft_handshake *handshake)
{
	int err;

	if (!handshake->links) {
		start_over(handshake);
		return;
	}
	if (offers_verbs(handshake) && must_choose_pair(handshake)) {
		offer_next_pair(handshake);
		return;
	}
	err = weft_handshake_propose(handshake, weft_handshake_best_link(handshake));
	if (err == -FI_EAGAIN) {
		weft_handshake_pause(handshake, WEFT_CM_RETRY_TIME, negotiate);
	} else if (err) {
		weft_diagnose_error(handshake, weft_handshake_best_link(handshake), err);
		offer_next(handshake, err, fi_strerror(-err));
	} else {
		send_offer(handshake);
	}
}

/*
 * A NIC answers for a stopped process, so a queue pair's silence is that of its path, and probes would
 * only cost time. But if the listener was slow too, the peer was stopped, or an outage has just ended.
 */
static void doubt_pair(struct weft_handshake *handshake)
{
	uint64_t waited = weft_now() - handshake->began;

	handshake->search.suspect =
		waited < weft_max(handshake->set->config.timeout / 8, HELLO_TIME);
	if (handshake->channel->link == WEFT_LINK_RC && waited < HELLO_TIME)
		bar_pair(handshake);
}

/* A new socket starts the search afresh, since the last may have been lost with an outage. */
void weft_negotiate_first(struct weft_handshake *handshake)
{
	const struct weft_channel *channel = handshake->channel;
	struct weft_search *search = &handshake->search;

	if (!search->links) {
		search->links = handshake->links;
		search->pair = handshake->pair;
	} else if (handshake->reconnecting) {
		handshake->links = search->links;
		handshake->pair = search->pair;
		handshake->pairing.tried = handshake->pairing.barred = 0;
		search->until = 0;
	}
	search->has_way =
		handshake->reconnecting && weft_failover_has_way(handshake->set, search->links);
	if (search->has_way && channel->silent && weft_is_verbs(channel->link))
		doubt_pair(handshake);
	negotiate(handshake);
}
