/*
 * Posting on Soft-RoCE (Linux 6.12), which has three faults once packets are lost. No other device
 * comes here.
 *
 * It answers a repeated write or send with an acknowledgement of all that it has executed since.
 * The requester takes that for the answer to a later atomic, whose result is then gone for good.
 * So an atomic waits until only atomics are ahead of it.
 *
 * The same acknowledgement in the middle of a read's answer breaks the queue pair, and that read
 * completes with success. So a read counts only once it has replaced its canary, or another read
 * behind it has succeeded. And a write or atomic, whose fate that would leave unknown, is fenced
 * behind reads.
 *
 * A fenced request that is repeated waits for ever if it, or a later one, is a read or atomic that
 * has started. So those wait here instead, and so does a flush.
 */
#pragma once

#include "rc.h"

bool weft_rc_rxe_offload(struct weft_conn *base, const struct weft_offload *offload);
void weft_rc_rxe_set_ops(struct weft_offload_ops *ops);
/* At the end of a pass, by when the request that waited has had its turn. False if it is too soon. */
bool weft_rc_rxe_end_wait(struct rc_conn *conn);
