/*
 * Breaking the queue pairs that keep an empty pool from the others.
 *
 * A message to a peer that is cut off stays in its send queue with all behind it, until the NIC
 * gives up. Breaking the queue pair frees those, and the reconnect waits for the
 * peer. A queue that holds an offload is left alone, since a fetch could lose its result.
 */
#pragma once

#include "link/rc/rc.h"

/* Breaks it for a shortage, unless it is closing or holds an offload. */
void weft_rc_evict_one(struct rc_conn *conn, const char *cause);
/* Evicts, if that is due. For a pass that has emptied the completion queue. */
void weft_rc_evict(struct rc_link *link);
/* For a tick. */
void weft_rc_plan_eviction(struct rc_link *link, uint64_t now);
