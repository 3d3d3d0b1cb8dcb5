#include <stdlib.h>
#include <weft/base/log.h>
#include "accept.h"
#include "aliases.h"
#include "conn.h"
#include "lane.h"
#include "migrate.h"
#include "trial.h"

static void accept_failed(struct weft_handshake *handshake, int err)
{
	struct weft_channel *channel = handshake->channel;

	/* A ring cannot reconnect. But it starts only if the neighbour has joined, and so started. */
	if (channel->negotiation == WEFT_LINK_TENTATIVE && weft_channel_is_neighbour(channel)) {
		weft_handshake_finish(handshake);
		return;
	}
	weft_handshake_end(handshake);
	if (channel->negotiation != WEFT_LINK_UNCHOSEN || channel->opened ||
	    (!channel->set->config.by_request && weft_channel_owner_waits(channel)))
		weft_channel_broken(channel, weft_cm_error_cause(err));
	else
		weft_channel_fail(channel, -err, weft_cm_error_cause(err));
}

/* When offers cross, both sides compare the same two ids, and the larger one's goes on. */
static bool own_offer_wins(const struct weft_channel *channel, const struct weft_cm_msg *offer)
{
	const struct weft_cm_io *own = channel->handshake ? &channel->handshake->io : NULL;

	return own && own->role == WEFT_CLIENT && own->fd >= 0 && own->msg_count &&
	       channel->id > offer->from_channel;
}

static bool is_migrating(const struct weft_channel *channel)
{
	return channel->handshake && channel->handshake->migrating;
}

/* A side that has not started knows that there is nothing to resume, so its offer goes first. */
static enum weft_cm_msg_kind judge_reconnect(const struct weft_channel *channel,
					     const struct weft_cm_msg *offer)
{
	if (channel->negotiation == WEFT_LINK_UNCHOSEN || !channel->conn)
		return WEFT_CM_CROSSED;
	if (weft_channel_is_neighbour(channel))
		return WEFT_CM_GONE;
	/* An older epoch is an offer that lost, and arrives after the winner has finished. */
	if (offer->epoch < channel->epoch ||
	    (offer->epoch == channel->epoch && own_offer_wins(channel, offer) &&
	     !is_migrating(channel)))
		return WEFT_CM_CROSSED;
	return WEFT_CM_ACCEPT;
}

static enum weft_cm_msg_kind judge_fresh(const struct weft_channel *channel,
					 const struct weft_cm_msg *offer)
{
	if (channel->negotiation == WEFT_LINK_AGREED ||
	    (channel->negotiation == WEFT_LINK_TENTATIVE && offer->epoch < channel->epoch) ||
	    (channel->negotiation == WEFT_LINK_UNCHOSEN && own_offer_wins(channel, offer)))
		return WEFT_CM_CROSSED;
	return WEFT_CM_ACCEPT;
}

static enum weft_cm_msg_kind judge_migration(const struct weft_channel *channel,
					     const struct weft_cm_msg *offer)
{
	if (!channel->up || offer->epoch != channel->epoch || own_offer_wins(channel, offer))
		return WEFT_CM_OTHER_LINK;
	return WEFT_CM_ACCEPT;
}

static enum weft_cm_msg_kind find_known(struct weft_handshake *handshake)
{
	const struct weft_cm_msg *offer = &handshake->io.msg;
	struct weft_channel *channel = weft_map_get(&handshake->set->by_id, offer->to_channel);
	enum weft_cm_msg_kind decision;

	if (!channel || (channel->conn && weft_channel_is_local(channel)))
		return WEFT_CM_GONE;
	/* This side may never have received the answer that the peer gave. */
	if (channel->remote_id != offer->from_channel)
		return channel->negotiation == WEFT_LINK_UNCHOSEN && !channel->opened ?
			       WEFT_CM_CROSSED :
			       WEFT_CM_GONE;
	handshake->migrating = offer->kind != WEFT_CM_OFFER;
	handshake->reconnecting = !handshake->migrating && offer->flags & WEFT_CM_RECONNECT;
	if (handshake->migrating)
		decision = judge_migration(channel, offer);
	else
		decision = handshake->reconnecting ? judge_reconnect(channel, offer) :
						     judge_fresh(channel, offer);
	if (decision == WEFT_CM_ACCEPT)
		weft_handshake_bind(handshake, channel);
	return decision;
}

static enum weft_cm_msg_kind find_new(struct weft_handshake *handshake)
{
	const struct weft_cm_msg *offer = &handshake->io.msg;
	struct weft_link_set *set = handshake->set;
	struct weft_channel *known =
		weft_channel_find(set, weft_name_id(&offer->name), offer->from_ctx);
	bool from_self = weft_map_get(&set->by_id, offer->from_channel);
	struct weft_channel *channel;
	bool restarted;

	if (known && !from_self &&
	    (known->remote_id == offer->from_channel ||
	     (known->negotiation == WEFT_LINK_UNCHOSEN && !known->opened))) {
		enum weft_cm_msg_kind decision = judge_fresh(known, offer);

		if (decision == WEFT_CM_ACCEPT)
			weft_handshake_bind(handshake, known);
		return decision;
	}

	/* A second channel to a peer serves only that peer's requests, unless it has restarted. */
	restarted = known && known->remote_id &&
		    known->remote_incarnation != (uint32_t)offer->incarnation;
	channel = weft_channel_create(set, &offer->name, offer->from_ctx);
	if (!channel)
		return WEFT_CM_CROSSED;
	if ((!known || restarted) && !from_self)
		weft_channel_list(channel);
	weft_handshake_bind(handshake, channel);
	/* A link that needs probes has no socket to tell it that the peer has gone. */
	if (restarted && known->up && known->conn->ops->probe)
		weft_channel_broken(known, "the peer has restarted");
	return WEFT_CM_ACCEPT;
}

static bool is_wanted(struct weft_channel *channel)
{
	return weft_channel_was_used(channel) || weft_channel_owner_waits(channel);
}

static void abandon(struct weft_handshake *handshake)
{
	if (!is_wanted(handshake->channel))
		handshake->channel->negotiation = WEFT_LINK_UNCHOSEN;
	accept_failed(handshake, -FI_ETIMEDOUT);
}

static void await_msg(struct weft_handshake *handshake, uint64_t timeout);

/*
 * A client that was only stopped finds its socket reset before it can send READY, and connects
 * again. Meanwhile this side connects to it, if it has any need to.
 */
static void stalled(struct weft_handshake *handshake)
{
	struct weft_channel *channel = handshake->channel;
	bool accepted = channel->negotiation == WEFT_LINK_TENTATIVE;
	bool ring = accepted && weft_channel_is_neighbour(channel);

	if (weft_cm_io_is_readable(&handshake->io)) {
		await_msg(handshake, WEFT_CM_RETRY_TIME);
		return;
	}
	/* A ring cannot reconnect, and its client has shown that it is this user's. */
	if (ring && is_wanted(channel)) {
		await_msg(handshake, handshake->set->config.timeout);
		return;
	}
	weft_cm_io_reset_on_close(&handshake->io);
	if (!accepted || ring || is_wanted(channel)) {
		accept_failed(handshake, -FI_ETIMEDOUT);
		return;
	}
	/* A READY may have crossed the reset. Then the client has started, and will reconnect. */
	weft_handshake_close_socket(handshake);
	weft_handshake_set_timer(handshake, handshake->set->config.timeout, abandon);
}

/* A request has a deadline of its own, and the peer of an open channel is waited for. */
static void await_msg(struct weft_handshake *handshake, uint64_t timeout)
{
	if (!handshake->expires && !handshake->channel->opened)
		weft_handshake_set_timer(handshake, timeout, stalled);
	handshake->on_socket = weft_accept_recv;
}

static void answer(struct weft_handshake *handshake, int err)
{
	struct weft_cm_msg *msg = &handshake->proposal;

	msg->kind = err ? WEFT_CM_OTHER_LINK : WEFT_CM_ACCEPT;
	msg->error = (uint16_t)-err;
	if (handshake->channel->error) {
		msg->kind = WEFT_CM_GONE;
		msg->error = handshake->channel->error;
	}
	if (err)
		weft_info(EP_CTRL, "declined the link that a client offered: %s",
			  fi_strerror(-err));
	else if (!handshake->reconnecting)
		handshake->channel->negotiation = WEFT_LINK_TENTATIVE;
	handshake->links = err ? 0 : WEFT_LINK_BIT(msg->link);
	await_msg(handshake, handshake->set->config.timeout);
	err = msg->to_channel ? 0 : weft_cm_aliases_attach(handshake);
	if (!err)
		err = weft_cm_io_send(&handshake->io, msg);
	if (err)
		accept_failed(handshake, err);
}

static void join(struct weft_handshake *handshake)
{
	int err = weft_handshake_join(handshake);

	if (err == -FI_EAGAIN)
		weft_handshake_pause(handshake, WEFT_CM_RETRY_TIME, join);
	else
		answer(handshake, err);
}

/* Where there is no route, the kernel would take seconds over the join. */
static bool has_better_pair(struct weft_handshake *handshake)
{
	const struct weft_cm_msg *offer = &handshake->io.msg;

	weft_pairing_learn(&handshake->pairing, &offer->rails);
	return WEFT_LINK_BIT(offer->link) & WEFT_VERBS_LINKS && !handshake->reconnecting &&
	       !handshake->has_conn &&
	       weft_pairing_lacks_route(handshake->set, &handshake->pairing, handshake->pair);
}

static void consider(struct weft_handshake *handshake)
{
	struct weft_channel *channel = handshake->channel;
	const struct weft_cm_msg *offer = &handshake->io.msg;
	unsigned int kind = offer->link;
	int err = -FI_EOPNOTSUPP;

	if (!handshake->reconnecting)
		channel->negotiation = WEFT_LINK_UNCHOSEN;
	if (weft_handshake_take_pair(handshake) && weft_channel_may_use(channel, kind))
		err = has_better_pair(handshake) ? -FI_ENETUNREACH : 0;
	if (!err)
		err = weft_handshake_propose(handshake, kind);
	else
		weft_handshake_fill_msg(handshake, WEFT_NO_LINK);
	if (err == -FI_EAGAIN)
		weft_handshake_pause(handshake, WEFT_CM_RETRY_TIME, consider);
	else if (err)
		answer(handshake, err);
	else
		join(handshake);
}

void weft_accept_recv(struct weft_handshake *handshake)
{
	int err = weft_cm_io_recv(&handshake->io);
	uint8_t kind = handshake->io.msg.kind;

	if (!err && kind == WEFT_CM_OFFER) {
		consider(handshake);
	} else if (!err && kind == WEFT_CM_READY && handshake->links) {
		weft_handshake_finish(handshake);
	} else {
		weft_handshake_failed(handshake, err ?: -FI_EIO);
	}
}

static enum weft_cm_msg_kind find_channel(struct weft_handshake *handshake)
{
	const struct weft_cm_msg *offer = &handshake->io.msg;
	int err;

	if (!offer->from_channel || offer->from_ctx >= WEFT_CONTEXTS_MAX ||
	    !weft_name_is_valid(&offer->name))
		return WEFT_CM_GONE;
	if (offer->to_channel && (offer->kind == WEFT_CM_OFFER || offer->kind == WEFT_CM_MIGRATE ||
				  offer->kind == WEFT_CM_TRIAL))
		return find_known(handshake);
	if (offer->stream && offer->kind == WEFT_CM_OFFER)
		return weft_lane_accept(handshake);
	if (offer->kind != WEFT_CM_OFFER || handshake->set->config.by_request)
		return WEFT_CM_GONE;
	err = weft_cm_aliases_choose(handshake);
	if (err)
		return err == -FI_ENOSPC ? WEFT_CM_REJECT : WEFT_CM_CROSSED;
	return find_new(handshake);
}

/* Frees the client. After a failure its socket is closed, and it connects again. */
static int take_over(struct weft_link_set *set, struct weft_incoming *client,
		     struct weft_handshake **created)
{
	struct weft_handshake *handshake = weft_handshake_create(set, accept_failed);
	int err;

	if (!handshake) {
		weft_incoming_close(client);
		return -FI_ENOMEM;
	}
	handshake->io = client->io;
	free(client);
	err = weft_poller_add(&set->control_fds, handshake->io.fd, EPOLLIN, &handshake->watch);
	if (err) {
		weft_handshake_end(handshake);
		return err;
	}
	weft_cm_socket_tune(handshake->io.fd, set->config.timeout);
	*created = handshake;
	return 0;
}

void weft_channel_accept(struct weft_channel *channel, struct weft_conn_request *request,
			 struct weft_connect_params *params)
{
	struct weft_incoming *client = weft_conn_request_unwrap(request);
	struct weft_handshake *handshake;
	int err;

	client->io.send_data = &params->sent;
	weft_channel_rename(channel, &client->io.msg.name);
	err = take_over(channel->set, client, &handshake);
	if (err) {
		weft_channel_fail(channel, -err, "the request could not be accepted");
		return;
	}
	weft_handshake_bind(handshake, channel);
	consider(handshake);
}

void weft_accept_incoming(struct weft_link_set *set, struct weft_incoming *client)
{
	struct weft_cm_msg refusal = { 0 };
	struct weft_handshake *handshake;

	if (take_over(set, client, &handshake))
		return;
	refusal.kind = find_channel(handshake);
	if (refusal.kind == WEFT_CM_REJECT)
		refusal.error = WEFT_ALIASES_FULL;
	if (!handshake->channel) {
		weft_cm_io_send(&handshake->io, &refusal);
		weft_handshake_end(handshake);
	} else if (handshake->io.msg.kind == WEFT_CM_TRIAL) {
		weft_trial_consider(handshake);
	} else if (handshake->migrating) {
		weft_migrate_consider(handshake);
	} else {
		consider(handshake);
	}
}
