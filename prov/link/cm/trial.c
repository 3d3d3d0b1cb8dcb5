#include <weft/base/alloc.h>
#include "conn.h"
#include "failover.h"
#include "migrate.h"
#include "trial.h"

/* May give -FI_EAGAIN. */
static int prepare(struct weft_handshake *handshake, enum weft_link_kind kind, const void *offered)
{
	struct weft_channel *trial = handshake->trial;
	int err;

	weft_handshake_fill_msg(handshake, kind);
	if (!trial) {
		handshake->trial = trial = weft_calloc(1, sizeof(*trial));
		if (!trial)
			return -FI_ENOMEM;
		*trial = (struct weft_channel){ .set = handshake->set,
						.trial = true,
						.error = FI_ECANCELED };
	}
	err = trial->conn ? 0 : weft_channel_use(trial, kind, handshake->pair);
	return err ?: trial->conn->ops->prepare(trial->conn, handshake->proposal.address, offered);
}

static int join(struct weft_handshake *handshake)
{
	struct weft_conn *conn = handshake->trial->conn;

	return conn->ops->join(conn, handshake->io.msg.address);
}

static void send_msg(struct weft_handshake *handshake, enum weft_cm_msg_kind kind,
		     weft_handshake_state *on_reply)
{
	handshake->proposal.kind = kind;
	handshake->on_socket = on_reply;
	if (weft_cm_io_send(&handshake->io, &handshake->proposal))
		weft_handshake_cancel_migration(handshake);
}

/* Only from tcp is any pair but the channel's own worth a move. */
static void offer_next(struct weft_handshake *handshake)
{
	weft_handshake_end_trial(handshake);
	handshake->pairing.tried |= WEFT_PAIR_BIT(handshake->pair);
	if (!weft_is_verbs(handshake->channel->link) &&
	    weft_pairing_next(handshake->set, &handshake->pairing, &handshake->pair))
		weft_handshake_pause(handshake, 0, weft_trial_offer);
	else
		weft_handshake_cancel_migration(handshake);
}

static void probe_path(struct weft_handshake *handshake)
{
	struct weft_conn *conn = handshake->trial->conn;

	if (conn->ops->probe(conn) == WEFT_PROBE_OK) {
		weft_pairing_note(handshake->set, &handshake->pairing, handshake->pair, true);
		weft_handshake_end_trial(handshake);
		weft_migrate_request(handshake);
	} else if (weft_handshake_time_probes(handshake) < weft_short_probe_time(handshake->set)) {
		weft_handshake_pause(handshake, WEFT_CM_RETRY_TIME, probe_path);
	} else {
		offer_next(handshake);
	}
}

static void accepted(struct weft_handshake *handshake)
{
	int err = join(handshake);

	if (err == -FI_EAGAIN) {
		weft_handshake_pause(handshake, WEFT_CM_RETRY_TIME, accepted);
	} else if (err) {
		offer_next(handshake);
	} else {
		handshake->probe = (struct weft_path_probe){ .last_poll = weft_now() };
		probe_path(handshake);
	}
}

static void recv_answer(struct weft_handshake *handshake)
{
	const struct weft_cm_msg *answer = &handshake->io.msg;
	int err = weft_cm_io_recv(&handshake->io);

	if (err) {
		weft_handshake_failed(handshake, err);
		return;
	}
	weft_pairing_learn(&handshake->pairing, &answer->rails);
	if (answer->kind == WEFT_CM_ACCEPT && handshake->proposal.link != WEFT_NO_LINK)
		accepted(handshake);
	else
		offer_next(handshake);
}

/* If this side's port cannot even be offered, the answer still tells of the peer's other ports. */
void weft_trial_offer(struct weft_handshake *handshake)
{
	enum weft_link_kind kind = weft_handshake_best_link(handshake);
	int err = weft_is_verbs(kind) ? prepare(handshake, kind, NULL) : -FI_EOPNOTSUPP;

	if (err == -FI_EAGAIN) {
		weft_handshake_pause(handshake, WEFT_CM_RETRY_TIME, weft_trial_offer);
	} else if (err && handshake->pairing.knows_theirs) {
		offer_next(handshake);
	} else {
		if (err)
			weft_handshake_fill_msg(handshake, WEFT_NO_LINK);
		send_msg(handshake, WEFT_CM_TRIAL, recv_answer);
	}
}

static void recv_next(struct weft_handshake *handshake)
{
	int err = weft_cm_io_recv(&handshake->io);
	uint8_t kind = handshake->io.msg.kind;

	if (err || (kind != WEFT_CM_TRIAL && kind != WEFT_CM_MIGRATE)) {
		weft_handshake_failed(handshake, err ?: -FI_EIO);
		return;
	}
	weft_handshake_end_trial(handshake);
	if (kind == WEFT_CM_TRIAL)
		weft_trial_consider(handshake);
	else
		weft_migrate_consider(handshake);
}

static void join_and_answer(struct weft_handshake *handshake)
{
	int err = join(handshake);

	if (err == -FI_EAGAIN)
		weft_handshake_pause(handshake, WEFT_CM_RETRY_TIME, join_and_answer);
	else
		send_msg(handshake, err ? WEFT_CM_OTHER_LINK : WEFT_CM_ACCEPT, recv_next);
}

void weft_trial_consider(struct weft_handshake *handshake)
{
	const struct weft_cm_msg *offer = &handshake->io.msg;
	int err = -FI_EOPNOTSUPP;

	if (weft_handshake_take_pair(handshake) && weft_is_verbs(offer->link) &&
	    weft_channel_may_use(handshake->channel, offer->link))
		err = prepare(handshake, offer->link, offer->address);
	else
		weft_handshake_fill_msg(handshake, WEFT_NO_LINK);
	if (err == -FI_EAGAIN)
		weft_handshake_pause(handshake, WEFT_CM_RETRY_TIME, weft_trial_consider);
	else if (err)
		send_msg(handshake, WEFT_CM_OTHER_LINK, recv_next);
	else
		join_and_answer(handshake);
}
