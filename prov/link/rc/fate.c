#include "fate.h"
#include "sq.h"

void weft_rc_note_refusal(struct rc_conn *conn, const struct rc_desc *refused)
{
	struct rc_drain *drain = &conn->drain;

	weft_count(conn->link->link.set->stats, nic_refusals);
	/* The refusal crossed the path, so the path works. */
	weft_channel_path_ok(conn->conn.channel);
	if (conn->link->nic->quirks & WEFT_QUIRK_BLAMES_EARLIER)
		return;
	drain->refused = refused;
	drain->was_refused = true;
	/* On Soft-RoCE nothing passes a read. */
	drain->none_ran = refused->kind != RC_DESC_READ || conn->link->is_rxe;
}

static void give_back(struct rc_conn *conn, struct rc_desc *desc, struct weft_doubt doubt)
{
	struct weft_channel *channel = conn->conn.channel;
	void *cookie = desc->cookie;

	rc_desc_put(conn->link, desc);
	if (cookie)
		channel->set->events->in_doubt(channel, cookie, &doubt);
}

/*
 * No flush will follow it. On InfiniBand and RoCE the peer's NIC has acknowledged it, and it is visible
 * once that queue pair has stopped. A refusal or a close shows that as well. On iWARP a completed write
 * may not even have left this host.
 */
static struct weft_doubt doubt_of_unflushed(const struct rc_conn *conn)
{
	if (rc_is_iwarp(conn->link))
		return (struct weft_doubt){ .status = WEFT_OFFLOAD_UNKNOWN };
	return (struct weft_doubt){ .status = WEFT_OFFLOAD_DONE,
				    .awaits_stop = !conn->drain.was_refused && !conn->peer_closed };
}

void weft_rc_end_held(struct rc_conn *conn)
{
	struct rc_desc *desc;

	while ((desc = conn->held.first)) {
		conn->held.first = desc->next;
		give_back(conn, desc,
			  desc->kind == RC_DESC_WRITE_TO_FLUSH ?
				  doubt_of_unflushed(conn) :
				  (struct weft_doubt){ .status = desc->status });
	}
}

static struct weft_doubt doubt_of_failed(const struct rc_conn *conn, const struct rc_desc *desc)
{
	const struct rc_drain *drain = &conn->drain;

	if (desc->kind == RC_DESC_READ)
		return (struct weft_doubt){ .status = WEFT_OFFLOAD_NOT_DONE };
	if (drain->none_ran)
		return (struct weft_doubt){ .status = WEFT_OFFLOAD_NOT_DONE,
					    .length = desc->length };
	if (rc_is_iwarp(conn->link))
		return (struct weft_doubt){ .status = WEFT_OFFLOAD_UNKNOWN };
	return (struct weft_doubt){
		.awaits_stop = true,
		.status = desc->destination ? WEFT_OFFLOAD_UNANSWERED : WEFT_OFFLOAD_DONE,
		.length = desc->length,
		.mtu = conn->mtu,
		.psn = drain->failed_psn,
		.packets = conn->psn - drain->failed_psn,
		.preceding = desc->psn - drain->failed_psn,
	};
}

void weft_rc_end_failed(struct rc_conn *conn, struct rc_desc *desc)
{
	struct rc_drain *drain = &conn->drain;
	void *cookie = desc->cookie;

	if (!drain->has_failed_psn)
		drain->failed_psn = desc->psn;
	drain->has_failed_psn = true;
	if (desc != drain->refused) {
		give_back(conn, desc, doubt_of_failed(conn, desc));
		return;
	}
	drain->refused = NULL;
	rc_desc_put(conn->link, desc);
	if (cookie)
		weft_channel_offload_done(conn->conn.channel, cookie, WEFT_OFFLOAD_NOT_DONE);
}

void weft_rc_report_stop(struct rc_conn *conn)
{
	struct weft_channel *channel = conn->conn.channel;

	conn->conn.max_offload = 0;
	if (!channel->trial)
		channel->set->events->qp_stopped(channel, &conn->drain.stop);
}
