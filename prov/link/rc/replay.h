/*
 * The messages that a dead queue pair leaves unacknowledged. They wait for the reconnect on the heap,
 * since a stopped peer would keep descriptors and buffers from the others for as long as it likes.
 * The fragments of one message wait there too, if it needs more credits or buffers than will come.
 */
#pragma once

#include "rc.h"

/* NULL when memory has run out. The caller fills in its data. */
struct rc_saved_msg *weft_rc_new_saved(uint32_t sequence, size_t length, unsigned int flags);
void weft_rc_save_msg(struct rc_conn *conn, const struct rc_desc *desc);
/* Drops the messages that did arrive. False unless the rest start where the peer's count ends. */
bool weft_rc_drop_acked(struct rc_conn *conn, uint32_t received);
void weft_rc_drop_unacked(struct rc_conn *conn);
/* Sends as many as there is room for. The connection stays deferred while any are left. */
void weft_rc_replay(struct rc_conn *conn);
void weft_rc_replay_all(struct rc_link *link);
