/*
 * What became of the offloads that a broken queue pair leaves. A responder works in order, so the PSN
 * at which the peer's stopped tells which have run. That comes later, by way of the protocols, and
 * this side only says where each lies among the packets.
 *
 * Two cases need no PSN. A read changes nothing. And a responder stops at a refusal, so nothing
 * behind a refused write or atomic has run. That is not so for a read, which can be refused half way,
 * or when it is repeated after a loss: unfenced requests may have passed it by then.
 */
#pragma once

#include "rc.h"

/* For the first request in the queue. */
void weft_rc_note_refusal(struct rc_conn *conn, const struct rc_desc *refused);
/* These two free descriptors, and give their cookies back. The held ones come first. */
void weft_rc_end_held(struct rc_conn *conn);
void weft_rc_end_failed(struct rc_conn *conn, struct rc_desc *desc);
/* Once the queue pair is gone, and no cookie is left. */
void weft_rc_report_stop(struct rc_conn *conn);
