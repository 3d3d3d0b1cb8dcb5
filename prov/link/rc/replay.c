/*
 * The messages that a dead queue pair leaves unconfirmed. They wait for the mend on the heap, since
 * a stopped peer would keep records and buffers from the others for as long as it likes.
 */
#include <weft/base/alloc.h>
#include "rc.h"

/* The application has no reason to poll for a send that has completed. */
#define REPLAY_LOOK_TIME (16 * WEFT_MILLISECOND)

void weft_rc_keep(struct rc_conn *conn, const struct rc_work *work)
{
	struct rc_kept *kept = weft_malloc(sizeof(*kept) + work->length);
	struct rc_kept **place = &conn->unconfirmed;

	if (!kept) {
		weft_channel_fail(conn->conn.channel, FI_ENOMEM, "no memory for a mend");
		return;
	}
	/* It goes before those that the last mend had yet to send. */
	while (*place && (int32_t)((*place)->sequence - work->sequence) < 0)
		place = &(*place)->next;
	*kept = (struct rc_kept){ *place, work->sequence, work->length, work->flags };
	memcpy(kept->data, work->data, work->length);
	*place = kept;
}

static struct rc_kept *drop(struct rc_kept *kept)
{
	struct rc_kept *next = kept->next;

	free(kept);
	return next;
}

bool weft_rc_confirm(struct rc_conn *conn, uint32_t received)
{
	uint32_t oldest = conn->unconfirmed ? conn->unconfirmed->sequence : conn->sent;

	if (received - oldest > conn->sent - oldest)
		return false;
	while (conn->unconfirmed && conn->unconfirmed->sequence != received)
		conn->unconfirmed = drop(conn->unconfirmed);
	conn->credited = received;
	return true;
}

void weft_rc_drop_unconfirmed(struct rc_conn *conn)
{
	while (conn->unconfirmed)
		conn->unconfirmed = drop(conn->unconfirmed);
}

void weft_rc_replay(struct rc_conn *conn)
{
	struct rc_kept *kept = conn->unconfirmed;
	struct rc_link *link = conn->link;

	/* There is no room for anything while the connection has some. */
	conn->unconfirmed = NULL;
	for (; kept && conn->state == RC_STARTED && weft_rc_resend(conn, kept); kept = drop(kept))
		weft_count(link->link.hub->stats, retransmits);
	conn->unconfirmed = kept;
	if (!kept)
		return;
	conn->depth = 0;
	link->replaying = true;
	weft_hub_remind(link->link.hub, weft_now() + REPLAY_LOOK_TIME);
}

void weft_rc_replay_all(struct rc_link *link)
{
	struct rc_conn *conn;

	link->replaying = false;
	weft_list_for_each(conn, &link->chores, chore_node) {
		if (conn->state == RC_STARTED && conn->unconfirmed)
			weft_rc_replay(conn);
	}
}
