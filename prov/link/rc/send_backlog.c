#include <weft/base/alloc.h>
#include "credit.h"
#include "send.h"
#include "send_backlog.h"

struct rc_saved_msg *weft_rc_new_saved(size_t length, unsigned int flags)
{
	struct rc_saved_msg *saved = weft_malloc(sizeof(*saved) + length);

	if (saved)
		*saved = (struct rc_saved_msg){ NULL, (uint32_t)length, flags };
	return saved;
}

static struct rc_saved_msg *drop(struct rc_saved_msg *saved)
{
	struct rc_saved_msg *next = saved->next;

	free(saved);
	return next;
}

void weft_rc_drop_backlog(struct rc_conn *conn)
{
	while (conn->backlog)
		conn->backlog = drop(conn->backlog);
}

void weft_rc_send_backlog(struct rc_conn *conn)
{
	struct rc_saved_msg *saved = conn->backlog;
	struct rc_link *link = conn->link;

	/* weft_rc_find_room() admits nothing while this list is set. */
	conn->backlog = NULL;
	for (; saved && conn->state == RC_STARTED && weft_rc_send_saved(conn, saved);
	     saved = drop(saved))
		link->rx.last_move = weft_now();
	conn->backlog = saved;
	if (!saved)
		return;
	conn->depth = 0;
	link->has_backlogs = true;
	rc_defer(conn);
	/* The application has no reason to poll for a send that has completed. */
	weft_rc_poll_later(link);
}

void weft_rc_send_backlogs(struct rc_link *link)
{
	struct rc_conn *conn;

	link->has_backlogs = false;
	weft_list_for_each(conn, &link->deferred, deferred_node) {
		if (conn->state == RC_STARTED && conn->backlog)
			weft_rc_send_backlog(conn);
	}
}

void weft_rc_hand_back(struct rc_conn *conn, const void *frame, size_t length)
{
	const struct rc_header *header = frame;
	size_t total = header->kind == RC_FIRST_FRAGMENT ? header->value : 0;

	length -= sizeof(*header);
	weft_channel_hand_back(conn->conn.channel, header + 1, length,
			       header->kind == RC_DATA ? length : total);
	if (!conn->conn.channel->error && header->kind != RC_NEXT_FRAGMENT)
		weft_count(conn->link->link.set->stats, retransmits);
}

void weft_rc_hand_back_backlog(struct rc_conn *conn)
{
	for (; conn->backlog; conn->backlog = drop(conn->backlog))
		weft_rc_hand_back(conn, conn->backlog->data, conn->backlog->length);
}
