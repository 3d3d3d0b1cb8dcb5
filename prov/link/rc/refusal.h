/*
 * What became of the requests behind one that the peer's NIC has refused. A responder works in order
 * and stops at a refusal, so it has not executed them, and they can be tried again.
 *
 * But a read can be refused half way, or when it is repeated after a loss, and unfenced writes and
 * atomics may have passed it by then. Those are in doubt until the reconnect, in which the peer says
 * at which PSN it stopped.
 */
#pragma once

#include "rc.h"

/* For the first request in the queue. */
void weft_rc_note_refusal(struct rc_conn *conn, const struct rc_desc *refused);
bool weft_rc_doubt_is_cleared(struct weft_conn *base);

static inline bool rc_kind_modifies(enum rc_desc_kind kind)
{
	return kind == RC_DESC_WRITE || kind == RC_DESC_WRITE_TO_FLUSH || kind == RC_DESC_ATOMIC;
}
