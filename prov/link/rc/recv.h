/* The shared receive queue, what arrives through it, and the credits that go back. */
#pragma once

#include "rc.h"

/* A receive's wr_id has this bit; a send's is its descriptor's id. */
#define RC_RECEIVE_ID (UINT64_C(1) << 31)

/* After the thread domain. Close it after a failure too. */
int weft_rc_recv_open(struct rc_link *link, uint32_t buffers);
void weft_rc_recv_close(struct rc_link *link);

/* At most RC_POLL_BATCH of these come between two refills. */
void weft_rc_handle_receive(struct rc_link *link, const struct ibv_wc *wc);
int weft_rc_refill(struct rc_link *link);
/* At the end of a pass. False if credits are due and could not be sent. */
bool weft_rc_return_credits(struct rc_conn *conn);
