/* What a flow borrows while it is busy, and what the protocol's parts call of each other. */
#pragma once

#include "flow.h"

/* An acknowledgement that was not asked for waits this long for data to ride on. */
#define UD_ACK_DELAY (500 * WEFT_MICROSECOND)

enum {
	UD_CONGESTION_MIN = 2,
	UD_CONGESTION_FIRST = 16,
};

/* A piece of the stream: one that the peer may not have yet, or one that came before its turn. */
struct ud_packet {
	struct weft_list node;	/* by sequence */
	struct weft_list stage; /* in unsent, flying or lost */
	uint64_t sent_at, first_sent_at;
	uint32_t sequence;
	uint32_t serial, first_serial;
	uint16_t length;
	bool urgent;
	bool sent, flying;
	bool blamed; /* the congestion window has paid for its loss */
	_Alignas(8) char bytes[];
};

enum ud_debt {
	UD_OWES_ACK = 1 << 0,
	UD_OWES_REPEAT = 1 << 1, /* of the oldest packet, whatever the windows say */
	UD_OWES_PROBE = 1 << 2,
	UD_OWES_FULL_PROBE = 1 << 3,
	UD_OWES_ECHO = 1 << 4,
	UD_OWES_FULL_ECHO = 1 << 5,
	UD_OWES_FAREWELL = 1 << 6,
};

enum ud_parting {
	UD_STAYING,
	UD_LEAVING, /* the farewell follows the last acknowledgement */
	UD_LEFT,
	UD_WAS_LEFT,
};

struct ud_outgoing {
	struct weft_list packets, unsent, flying, lost;
	uint32_t count, unsent_count, flying_count;
	uint32_t acknowledged, sent; /* the sequence numbers that come next */
	uint32_t reported;	     /* the peer has told the fate of serials up to this */
	uint32_t unasked;	     /* packets since the last that asked */
	uint32_t growth;	     /* towards the congestion window's next packet */
	uint32_t last_round_trip;
	bool has_lost;
	uint64_t loss_due;
};

struct ud_incoming {
	struct weft_list held; /* by sequence; present is valid only while there are any */
	uint32_t held_count;
	uint32_t since_gap;
	char *message; /* one that spans packets, or NULL */
	uint32_t length, filled;
	uint64_t ack_due;
	uint64_t sender_until; /* WEFT_NEVER while it is not counted among the senders */
};

struct ud_traffic {
	struct ud_flow *flow;
	struct ud_alarm alarm; /* no later than any of the times here */
	struct weft_list ready;
	struct ud_outgoing out;
	struct ud_incoming in;
	uint64_t since; /* the peer's silence counts from here */
	uint64_t retry_due;
	uint32_t tries; /* in that silence */
	unsigned int debts;
	enum ud_parting parting;
	bool checking;
	enum weft_passage passage;
	uint64_t present[UD_REPORT_WORDS]; /* a bit for each held packet, in a ring */
};

/* flow.c */
struct ud_traffic *weft_ud_borrow(struct ud_engine *engine, struct ud_flow *flow);
/* The wait for an answer, after that many tries. */
uint64_t weft_ud_timeout(const struct ud_engine *engine, const struct ud_flow *flow,
			 uint32_t tries);
void weft_ud_end(struct ud_engine *engine, struct ud_flow *flow, enum ud_trouble trouble);

/* send.c */
/* False if the wire is full. */
bool weft_ud_say(struct ud_engine *engine, struct ud_flow *flow, enum ud_kind kind, bool full);
void weft_ud_forget(struct ud_engine *engine, struct ud_outgoing *out, struct ud_packet *packet);

/* loss.c */
/* Returns whether the header acknowledges anything new. */
bool weft_ud_take_report(struct ud_engine *engine, struct ud_flow *flow,
			 const struct ud_header *header);
void weft_ud_find_losses(struct ud_engine *engine, struct ud_flow *flow);

/* receive.c */
void weft_ud_drop_incoming(struct ud_engine *engine, struct ud_incoming *in);

/* NULL when memory has run out. */
static inline struct ud_traffic *ud_traffic(struct ud_engine *engine, struct ud_flow *flow)
{
	return likely(flow->traffic) ? flow->traffic : weft_ud_borrow(engine, flow);
}

static inline bool ud_all_acknowledged(const struct ud_flow *flow)
{
	return flow->traffic->out.acknowledged == flow->next;
}

static inline void ud_make_ready(struct ud_engine *engine, struct ud_traffic *traffic)
{
	if (!weft_list_linked(&traffic->ready))
		weft_list_add_tail(&engine->ready, &traffic->ready);
}

static inline void ud_owe(struct ud_engine *engine, struct ud_traffic *traffic, unsigned int debts)
{
	traffic->debts |= debts;
	ud_make_ready(engine, traffic);
}

/* A timer that is put off leaves the alarm alone, so steady traffic seldom touches the agenda. */
static inline void ud_set_timer(struct ud_engine *engine, struct ud_traffic *traffic,
				uint64_t *timer, uint64_t when)
{
	*timer = when;
	if (unlikely(when < traffic->alarm.when))
		weft_ud_agenda_move(&engine->agenda, &traffic->alarm, when);
}

static inline void ud_retry_later(struct ud_engine *engine, struct ud_flow *flow)
{
	struct ud_traffic *traffic = flow->traffic;

	ud_set_timer(engine, traffic, &traffic->retry_due,
		     engine->now + weft_ud_timeout(engine, flow, traffic->tries));
}

static inline void ud_end_silence(struct ud_engine *engine, struct ud_traffic *traffic)
{
	traffic->since = engine->now;
	traffic->tries = 0;
}

/* This side's offer to each peer that is sending. */
static inline uint16_t ud_room(const struct ud_engine *engine)
{
	uint32_t share =
		engine->senders > 1 ? engine->capacity / engine->senders : engine->capacity;

	return (uint16_t)weft_min(weft_max(share, 1), UD_WINDOW);
}
