/*
 * Breaking the queue pairs that keep an empty pool from the others.
 *
 * A message to a peer that is cut off stays in its send queue with all behind it, until the NIC
 * gives up. Breaking the queue pair frees those, and the reconnect waits for the
 * peer. A queue that holds an offload is left alone, since the offload's result would be unknown.
 *
 * The peer may post offloads of its own before it hears of the break. So the reconnect tells it the
 * first PSN that was not executed, and it retries what lies from there on.
 */
#pragma once

#include "link/rc/rc.h"

/* Evicts, if that is due. For a pass that has emptied the completion queue. */
void weft_rc_evict(struct rc_link *link);
/* For a tick. */
void weft_rc_plan_eviction(struct rc_link *link, uint64_t now);
