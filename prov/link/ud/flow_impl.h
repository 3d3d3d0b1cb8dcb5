/* An active flow's state, and what flow.c offers to the protocol's other parts. */
#pragma once

#include "flow.h"

/* An acknowledgement that was not asked for waits this long for data to ride on. */
#define UD_ACK_DELAY (500 * WEFT_MICROSECOND)

enum {
	UD_CWND_MIN = 2,
	UD_CWND_INITIAL = 16,
};

/* A piece of the stream: one that the peer may not have yet, or one that came before its turn. */
struct ud_packet {
	struct weft_list node;	/* by sequence */
	struct weft_list stage; /* in unsent, in_flight or lost */
	uint64_t sent_at, first_sent_at;
	uint32_t sequence;
	uint32_t serial, first_serial;
	uint16_t length;
	uint16_t
		carried; /* what was left, at its start, of a message whose record is further back */
	bool carried_whole; /* only that record is */
	bool urgent;
	bool sent, in_flight;
	bool marked_lost; /* the congestion window has paid for its loss */
	_Alignas(8) char bytes[];
};

enum ud_pending {
	UD_PENDING_ACK = 1 << 0,
	UD_PENDING_RETRANSMIT = 1 << 1, /* of the oldest packet, whatever the windows say */
	UD_PENDING_PROBE = 1 << 2,
	UD_PENDING_FULL_PROBE = 1 << 3,
	UD_PENDING_ECHO = 1 << 4,
	UD_PENDING_FULL_ECHO = 1 << 5,
	UD_PENDING_FIN = 1 << 6,
};

enum ud_fin_state {
	UD_FIN_NONE,
	UD_FIN_WAIT, /* the FIN follows the last acknowledgement */
	UD_FIN_ACKED,
	UD_FIN_RECEIVED,
};

struct ud_tx {
	struct weft_list packets, unsent, in_flight, lost;
	/* By sequence. The peer holds these out of order, and would drop them if the flow stopped. */
	struct weft_list sacked;
	uint32_t count, unsent_count, in_flight_count, sacked_count;
	uint32_t acknowledged, sent; /* the sequence numbers that come next */
	uint32_t sack_serial;	/* the peer has acknowledged or missed all serials up to this */
	uint32_t since_ack_req; /* packets since the last that asked */
	uint32_t growth;	/* towards the congestion window's next packet */
	uint32_t last_rtt;
	bool has_lost;
	uint64_t loss_due;
};

struct ud_rx {
	struct weft_list ooo; /* out of order, by sequence */
	uint32_t ooo_count;
	uint32_t since_gap;
	char *message; /* one that spans packets, or NULL */
	uint32_t length, filled;
	uint64_t ack_due;
	uint64_t sender_until; /* WEFT_NEVER while it is not counted among the senders */
};

struct ud_flow_active {
	struct ud_flow *flow;
	struct ud_timer timer; /* no later than any of the times here */
	struct weft_list ready;
	struct ud_tx tx;
	struct ud_rx rx;
	uint64_t since; /* the peer's silence counts from here */
	uint64_t retry_due;
	uint32_t tries; /* in that silence */
	unsigned int pending;
	enum ud_fin_state fin_state;
	bool probing;
	enum weft_probe_result probe_result;
	uint64_t ooo_bitmap
		[UD_SACK_WORDS]; /* a ring with a bit for each in rx.ooo, while it has any */
};

struct ud_flow_active *weft_ud_activate(struct ud_engine *engine, struct ud_flow *flow);
/* The retransmission timeout, after that many tries. */
uint64_t weft_ud_rto(const struct ud_engine *engine, const struct ud_flow *flow, uint32_t tries);
void weft_ud_flow_fail(struct ud_engine *engine, struct ud_flow *flow, enum ud_error error);

/* NULL when memory has run out. */
static inline struct ud_flow_active *ud_get_active(struct ud_engine *engine, struct ud_flow *flow)
{
	return likely(flow->active) ? flow->active : weft_ud_activate(engine, flow);
}

static inline bool ud_all_acknowledged(const struct ud_flow *flow)
{
	return flow->active->tx.acknowledged == flow->next;
}

static inline void ud_make_ready(struct ud_engine *engine, struct ud_flow_active *active)
{
	if (!weft_list_linked(&active->ready))
		weft_list_add_tail(&engine->ready, &active->ready);
}

static inline void ud_set_pending(struct ud_engine *engine, struct ud_flow_active *active,
				  unsigned int pending)
{
	active->pending |= pending;
	ud_make_ready(engine, active);
}

/* A time that is put off leaves the flow's timer alone, so steady traffic seldom touches the heap. */
static inline void ud_set_timer(struct ud_engine *engine, struct ud_flow_active *active,
				uint64_t *due, uint64_t when)
{
	*due = when;
	if (unlikely(when < active->timer.when))
		weft_ud_timer_heap_move(&engine->heap, &active->timer, when);
}

static inline void ud_arm_rto(struct ud_engine *engine, struct ud_flow *flow)
{
	struct ud_flow_active *active = flow->active;

	ud_set_timer(engine, active, &active->retry_due,
		     engine->now + weft_ud_rto(engine, flow, active->tries));
}

static inline void ud_reset_backoff(struct ud_engine *engine, struct ud_flow_active *active)
{
	active->since = engine->now;
	active->tries = 0;
}

/* The receive window for each peer that is sending. */
static inline uint16_t ud_rwnd(const struct ud_engine *engine)
{
	uint32_t share =
		engine->senders > 1 ? engine->capacity / engine->senders : engine->capacity;

	return (uint16_t)weft_min(weft_max(share, 1), UD_WINDOW);
}
