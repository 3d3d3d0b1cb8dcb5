/* Posting messages. All of these give false when there is no room. */
#pragma once

#include "rc.h"

bool weft_rc_send(struct weft_conn *base, const struct weft_message *message);
bool weft_rc_send_short(struct weft_conn *base, struct weft_short_hdr hdr, const void *bytes,
			size_t length);
/* These two are signalled. */
bool weft_rc_send_saved(struct rc_conn *conn, const struct rc_saved_msg *saved);
/* Only a RECLAIM spends a credit here. */
bool weft_rc_send_control(struct rc_conn *conn, enum rc_message_kind kind, uint32_t value,
			  unsigned int flags);
