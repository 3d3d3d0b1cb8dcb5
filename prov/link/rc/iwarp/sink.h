/*
 * Reads on iWARP. The answer is a write to the sink, which so needs remote write rights, and whose
 * STag goes on the wire. No pin that has another use gets either. A short read lands in an area
 * that serves one peer alone. A long one registers its own bytes until it completes. Either way the
 * peer can change only what it supplies anyway.
 */
#pragma once

#include "link/rc/rc.h"

bool weft_rc_sink_read(struct rc_conn *conn, const struct weft_offload *offload);
/* For each read that leaves the send queue. False if it had no sink, and so has read nothing. */
bool weft_rc_sink_finish(struct rc_conn *conn, const struct rc_desc *desc, bool succeeded);
/* No read is left. */
void weft_rc_sinks_close(struct rc_conn *conn);
