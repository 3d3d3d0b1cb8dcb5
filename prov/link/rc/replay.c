#include <weft/base/alloc.h>
#include "credit.h"
#include "replay.h"
#include "send.h"

struct rc_saved_msg *weft_rc_new_saved(uint32_t sequence, size_t length, unsigned int flags)
{
	struct rc_saved_msg *saved = weft_malloc(sizeof(*saved) + length);

	if (saved)
		*saved = (struct rc_saved_msg){ NULL, sequence, (uint32_t)length, flags, false };
	return saved;
}

void weft_rc_save_msg(struct rc_conn *conn, const struct rc_desc *desc)
{
	/* What it was fenced behind, or would invalidate, ends with this queue pair. */
	struct rc_saved_msg *saved =
		weft_rc_new_saved(desc->sequence, desc->length, desc->flags & WEFT_URGENT);
	struct rc_saved_msg **place = &conn->unacked;

	if (!saved) {
		weft_channel_fail(conn->conn.channel, FI_ENOMEM, "no memory for a reconnect");
		return;
	}
	/* It goes before those that the last replay had yet to send. */
	while (*place && (int32_t)((*place)->sequence - desc->sequence) < 0)
		place = &(*place)->next;
	saved->next = *place;
	saved->was_posted = true;
	memcpy(saved->data, desc->data, desc->length);
	*place = saved;
}

static struct rc_saved_msg *drop(struct rc_saved_msg *saved)
{
	struct rc_saved_msg *next = saved->next;

	free(saved);
	return next;
}

bool weft_rc_drop_acked(struct rc_conn *conn, uint32_t received)
{
	uint32_t oldest = conn->unacked ? conn->unacked->sequence : conn->credits.sent;

	if (received - oldest > conn->credits.sent - oldest)
		return false;
	while (conn->unacked && conn->unacked->sequence != received)
		conn->unacked = drop(conn->unacked);
	return true;
}

void weft_rc_drop_unacked(struct rc_conn *conn)
{
	while (conn->unacked)
		conn->unacked = drop(conn->unacked);
}

void weft_rc_replay(struct rc_conn *conn)
{
	struct rc_saved_msg *saved = conn->unacked;
	struct rc_link *link = conn->link;

	/* weft_rc_find_room() admits nothing while this list is set. */
	conn->unacked = NULL;
	for (; saved && conn->state == RC_STARTED && weft_rc_resend(conn, saved);
	     saved = drop(saved)) {
		weft_stats_add(link->link.set->stats, WEFT_STAT_retransmits, saved->was_posted);
		link->rx.last_move = weft_now();
	}
	conn->unacked = saved;
	if (!saved)
		return;
	conn->depth = 0;
	link->replaying = true;
	rc_defer(conn);
	/* The application has no reason to poll for a send that has completed. */
	weft_rc_poll_later(link);
}

void weft_rc_replay_all(struct rc_link *link)
{
	struct rc_conn *conn;

	link->replaying = false;
	weft_list_for_each(conn, &link->deferred, deferred_node) {
		if (conn->state == RC_STARTED && conn->unacked)
			weft_rc_replay(conn);
	}
}
