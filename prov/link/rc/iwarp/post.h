/*
 * Posting on iWARP, where a send or write completes once this side's TCP has it.
 *
 * The peer's NIC answers a read only after it has placed all that came before (RFC 5040, 5.5). So a
 * small read goes behind each signalled request and completes in its stead, and a completion means
 * what it does on InfiniBand. Only reads are heeded, and those complete in order.
 */
#pragma once

#include "link/rc/rc.h"

/* As ibv_post_send(), for a queue pair of rc's. It changes the requests. */
int weft_rc_iwarp_post(struct ibv_qp *qp, struct ibv_send_wr *wrs, struct ibv_send_wr **bad);
