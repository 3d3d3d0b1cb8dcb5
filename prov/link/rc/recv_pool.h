/*
 * A link's receive buffers. They are in slabs, to which a thread adds as recv_budget.c asks, and they
 * stay until the link is closed. All go to the shared receive queue if there is one, and else wait
 * in a list for recv_own.c.
 */
#pragma once

#include "rc.h"

/* A receive's wr_id has this bit; a send's is its descriptor's id. */
#define RC_RECEIVE_ID (UINT64_C(1) << 31)

/* Above that bit a wr_id has the buffer's number and its slab's, and below it the offset. */
enum {
	RC_RECV_NUMBER_SHIFT = 32,
	RC_RECV_SLAB_SHIFT = 56,
	RC_RECV_NUMBERS = 1 << (RC_RECV_SLAB_SHIFT - RC_RECV_NUMBER_SHIFT),
};

/* The most receives that a link may grow to, beside that many other completions. */
uint32_t weft_rc_recv_capacity(const struct rc_link *link, uint32_t others);
/* After the thread domain. Close it after a failure too. */
int weft_rc_recv_open(struct rc_link *link, uint32_t buffers, uint32_t capacity);
void weft_rc_recv_close(struct rc_link *link);

/* Starts on a further slab, or adds the one that is ready. It never waits. */
void weft_rc_recv_grow(struct rc_link *link);
void weft_rc_recv_tick(struct rc_link *link);
/* At most RC_POLL_BATCH, to that queue pair, or with NULL to the shared queue. */
int weft_rc_recv_post(struct rc_link *link, struct ibv_qp *qp, const uint64_t *ids, uint32_t count);

/* The most receives that the device lets a link have. */
static inline uint32_t rc_recv_most(const struct weft_nic *nic)
{
	return weft_nic_has_srq(nic) ? (uint32_t)weft_min(nic->attr.max_srq_wr, RC_RECV_NUMBERS) :
				       RC_RECV_NUMBERS;
}

static inline bool rc_recv_can_grow(const struct rc_link_rx *rx)
{
	return rx->count < rx->limit;
}

static inline const struct weft_pin *rc_recv_slab(const struct rc_link *link, uint64_t id)
{
	return &link->rx.slabs[id >> RC_RECV_SLAB_SHIFT];
}

static inline const char *rc_recv_buffer(const struct rc_link *link, uint64_t id)
{
	return rc_recv_slab(link, id)->base + (id & (RC_RECEIVE_ID - 1));
}

static inline uint64_t *rc_recv_next(const struct rc_link_rx *rx, uint64_t id)
{
	return &rx->next[(id >> RC_RECV_NUMBER_SHIFT) % RC_RECV_NUMBERS];
}

static inline void rc_recv_push(struct rc_link_rx *rx, struct rc_recv_list *list, uint64_t id)
{
	*(list->count++ ? rc_recv_next(rx, list->last) : &list->first) = id;
	list->last = id;
}

/* The list is not empty. */
static inline uint64_t rc_recv_pop(struct rc_link_rx *rx, struct rc_recv_list *list)
{
	uint64_t id = list->first;

	if (--list->count)
		list->first = *rc_recv_next(rx, id);
	return id;
}
