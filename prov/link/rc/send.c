#include <weft/base/iov.h>
#include "send.h"
#include "sq.h"

enum {
	/* What weft_copy_short() takes. */
	PLAIN_MAX = sizeof(struct rc_header) + 64
};

/* The descriptor holds the message, with room for the header, which returns credits. */
WEFT_INLINE bool post_message(struct rc_conn *conn, struct rc_desc *desc, enum rc_message_kind kind,
			      unsigned int flags, uint32_t invalidate, bool plain)
{
	struct ibv_send_wr wr;
	struct ibv_sge sge;

	*(struct rc_header *)(void *)desc->data =
		(struct rc_header){ conn->credits.received, kind };
	conn->credits.reported = conn->credits.received;
	desc->flags = flags;
	rc_enqueue(conn, desc, &wr, flags);
	wr.opcode = flags & WEFT_INVALIDATE ? IBV_WR_SEND_WITH_INV : IBV_WR_SEND;
	wr.invalidate_rkey = invalidate;
	if (flags & WEFT_URGENT)
		wr.send_flags |= IBV_SEND_SOLICITED;
	if (plain || desc->length <= conn->link->max_inline) {
		rc_set_inline(&wr, &sge, desc->data, desc->length);
	} else {
		rc_count_packets(conn, desc->length);
		rc_set_slab_sge(&wr, &sge, conn->link, desc->data, desc->length);
	}
	if (plain)
		rc_post_plain(conn, &wr);
	else
		rc_post(conn, &wr, false);
	return true;
}

WEFT_INLINE void gather(char *to, const struct weft_message *message, bool plain)
{
	if (!plain) {
		to = weft_copy(to, message->hdr, message->hdr_length);
		weft_iov_gather(to, message->pieces, message->count);
		return;
	}
	weft_copy_short(to, message->hdr, message->hdr_length);
	if (message->count)
		weft_copy_short(to + message->hdr_length, message->pieces->iov_base,
				message->length);
}

WEFT_INLINE bool send_data(struct rc_conn *conn, const struct weft_message *message, size_t length,
			   bool plain)
{
	struct rc_desc *desc;

	if (!plain && unlikely(!rc_sq_has_room(conn, 1, length)))
		return false;
	desc = rc_desc_get(conn->link, RC_DESC_MESSAGE, length, NULL);
	desc->sequence = conn->credits.sent++;
	gather(desc->data + sizeof(struct rc_header), message, plain);
	return post_message(conn, desc, RC_DATA, plain ? 0 : message->flags, message->invalidate,
			    plain);
}

static WEFT_NOINLINE bool send_any(struct rc_conn *conn, const struct weft_message *message,
				   size_t length)
{
	return send_data(conn, message, length, false);
}

/* Inline, with at most one piece, and with no flag that counts here. */
static inline bool is_plain(const struct rc_conn *conn, const struct weft_message *message,
			    size_t length)
{
	return length <= PLAIN_MAX && length <= conn->link->max_inline && message->count <= 1 &&
	       !(message->flags & (WEFT_URGENT | WEFT_FENCED | WEFT_SIGNALED | WEFT_INVALIDATE)) &&
	       rc_sq_is_clear(conn);
}

bool weft_rc_send(struct weft_conn *base, const struct weft_message *message)
{
	struct rc_conn *conn = rc_conn_of(base);
	size_t length = sizeof(struct rc_header) + message->hdr_length + message->length;

	if (unlikely(conn->credits.sent - conn->credits.credited >= conn->credits.window))
		return false;
	return likely(is_plain(conn, message, length)) ? send_data(conn, message, length, true) :
							 send_any(conn, message, length);
}

bool weft_rc_resend(struct rc_conn *conn, const struct rc_saved_msg *saved)
{
	/* What it was fenced behind, or would invalidate, has ended with the old queue pair. */
	unsigned int flags = (saved->flags & ~(WEFT_FENCED | WEFT_INVALIDATE)) | WEFT_SIGNALED;
	struct rc_desc *desc;

	if (!rc_sq_has_room(conn, 1, saved->length))
		return false;
	desc = rc_desc_get(conn->link, RC_DESC_MESSAGE, saved->length, NULL);
	desc->sequence = saved->sequence;
	memcpy(desc->data, saved->data, saved->length);
	return post_message(conn, desc, RC_DATA, flags, 0, false);
}

bool weft_rc_send_control(struct rc_conn *conn, enum rc_message_kind kind)
{
	struct rc_desc *desc =
		weft_rc_control_desc(conn, RC_DESC_CONTROL, sizeof(struct rc_header));
	unsigned int flags = kind == RC_FIN ? WEFT_SIGNALED | WEFT_URGENT : WEFT_SIGNALED;

	return desc && post_message(conn, desc, kind, flags, 0, false);
}
