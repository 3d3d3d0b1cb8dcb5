/*
 * Keepalives, which the peer's NIC answers, so a process that is only busy or stopped is waited for.
 *
 * A queue pair with nothing to send never learns that its peer is gone. So a peer that owes
 * something gets an empty write in every round, and any other once in weft_link_timeout().
 */
#pragma once

#include "rc.h"

/* Something was sent, so a round is wanted. */
void weft_rc_keepalive_arm(struct rc_link *link);
void weft_rc_keepalive_tick(struct rc_link *link, uint64_t now);
/* How long a queue pair may retry, for a cut to be noticed within weft_link_timeout(). */
uint64_t weft_rc_retry_time(const struct rc_link *link);
