/*
 * The shared receive queue, and what arrives through it. Its buffers are in slabs, to which a thread
 * adds as credit.c asks. They stay until the link is closed.
 */
#pragma once

#include "rc.h"

/* A receive's wr_id has this bit; a send's is its descriptor's id. */
#define RC_RECEIVE_ID (UINT64_C(1) << 31)

/* The most receives that a link may grow to, beside that many other completions. */
uint32_t weft_rc_recv_capacity(const struct rc_link *link, uint32_t others);
/* After the thread domain. Close it after a failure too. */
int weft_rc_recv_open(struct rc_link *link, uint32_t buffers, uint32_t capacity);
void weft_rc_recv_close(struct rc_link *link);

/* Starts on a further slab, or posts the one that is ready. It never waits. */
void weft_rc_recv_grow(struct rc_link *link);
void weft_rc_recv_tick(struct rc_link *link);

void weft_rc_handle_receive(struct rc_link *link, const struct ibv_wc *wc);

/* The most receives that the device lets a link have. */
static inline uint32_t rc_recv_most(const struct weft_nic *nic)
{
	return (uint32_t)nic->attr.max_srq_wr;
}

/* Of a draining queue pair: whether none of its receives is left to complete. */
static inline bool rc_recv_is_flushed(const struct rc_conn *conn)
{
	return atomic_load(&conn->events) & RC_EVENT_LAST_RECEIVE;
}

static inline bool rc_recv_can_grow(const struct rc_link_rx *rx)
{
	return rx->count < rx->limit;
}
