/*
 * The fragments of one message that needs more credits or buffers than will come. They wait on the heap,
 * and nothing else is posted meanwhile.
 */
#pragma once

#include "rc.h"

/* NULL when memory has run out. The caller fills in its data. */
struct rc_saved_msg *weft_rc_new_saved(size_t length, unsigned int flags);
void weft_rc_drop_backlog(struct rc_conn *conn);
/* Sends as many as there is room for. The connection stays deferred while any are left. */
void weft_rc_send_backlog(struct rc_conn *conn);
void weft_rc_send_backlogs(struct rc_link *link);

/*
 * Gives the channel a message or fragment, with its header, that the peer's NIC has not acknowledged.
 * That frees its descriptor and buffer, which a stopped peer would otherwise keep from the others.
 */
void weft_rc_hand_back(struct rc_conn *conn, const void *frame, size_t length);
/* Once all that was posted has been handed back. */
void weft_rc_hand_back_backlog(struct rc_conn *conn);
