#include "accept.h"
#include "conn.h"
#include "failover.h"
#include "migrate.h"
#include "negotiate.h"
#include "qp_budget.h"

/* Asking the link may break the connection, and a reconnect then replaces the handshake. */
static bool commit(struct weft_handshake *handshake, weft_handshake_state *again)
{
	struct weft_channel *channel = handshake->channel;
	bool quiet;

	weft_channel_take_down(channel);
	channel->moving = true;
	quiet = !weft_channel_has_offloads(channel) || weft_channel_drained(channel);
	if (channel->handshake != handshake)
		return false;
	if (!quiet) {
		weft_handshake_pause(handshake, WEFT_CM_RETRY_TIME, again);
		return false;
	}
	weft_handshake_commit(handshake);
	handshake->change.moved = true;
	return true;
}

static void leave_link(struct weft_handshake *handshake)
{
	if (commit(handshake, leave_link))
		weft_negotiate_first(handshake);
}

static void recv_consent(struct weft_handshake *handshake)
{
	int err = weft_cm_io_recv(&handshake->io);

	if (!err && handshake->io.msg.kind == WEFT_CM_ACCEPT)
		leave_link(handshake);
	else if (err != -FI_EAGAIN)
		weft_handshake_cancel_migration(handshake);
}

static void send_msg(struct weft_handshake *handshake, enum weft_cm_msg_kind kind,
		     weft_handshake_state *on_reply)
{
	handshake->proposal.kind = kind;
	handshake->on_socket = on_reply;
	if (weft_cm_io_send(&handshake->io, &handshake->proposal) || !on_reply)
		weft_handshake_failed(handshake, -FI_ECONNRESET);
}

void weft_migrate_request(struct weft_handshake *handshake)
{
	weft_handshake_fill_msg(handshake, weft_handshake_best_link(handshake));
	send_msg(handshake, WEFT_CM_MIGRATE, recv_consent);
}

static void consent(struct weft_handshake *handshake)
{
	if (commit(handshake, consent))
		send_msg(handshake, WEFT_CM_ACCEPT, weft_accept_recv);
}

/* Only this side can see its own offloads. */
static void consent_if_idle(struct weft_handshake *handshake)
{
	struct weft_channel *channel = handshake->channel;
	bool idle = weft_qp_budget_is_idle(channel);

	if (channel->handshake != handshake)
		return;
	if (idle)
		consent(handshake);
	else
		send_msg(handshake, WEFT_CM_OTHER_LINK, NULL);
}

/* On other rails it may be past the cap, since ud there is still better than where it is. */
static bool is_better(const struct weft_channel *channel, unsigned int to, bool same_rails)
{
	if (to == channel->link)
		return !same_rails;
	return to != WEFT_OWN_QP_LINK || weft_qp_budget_has_room(channel->set) ||
	       (!same_rails && weft_channel_may_use(channel, WEFT_SHARED_QP_LINK));
}

void weft_migrate_consider(struct weft_handshake *handshake)
{
	struct weft_channel *channel = handshake->channel;
	unsigned int from = channel->link, to = handshake->io.msg.link;
	bool valid = channel->up && weft_handshake_take_pair(handshake) && weft_is_verbs(to) &&
		     weft_channel_may_use(channel, to);
	bool same_rails = weft_is_verbs(from) &&
			  weft_pair_equals(handshake->pair, weft_channel_pair(channel));

	if (valid && same_rails && from == WEFT_OWN_QP_LINK && to == WEFT_SHARED_QP_LINK) {
		weft_qp_budget_note_traffic(channel);
		weft_handshake_pause(handshake, WEFT_QP_WATCH_TIME, consent_if_idle);
	} else if (valid && is_better(channel, to, same_rails)) {
		consent(handshake);
	} else {
		send_msg(handshake, WEFT_CM_OTHER_LINK, NULL);
	}
}
