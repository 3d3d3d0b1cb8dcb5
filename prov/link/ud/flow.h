/*
 * Reliable, ordered messages over datagrams that may be lost, repeated or reordered. This part
 * knows neither verbs nor the clock.
 *
 * A flow is a stream of messages, cut into numbered packets of the MTU. Every packet carries a
 * cumulative ACK, and a SACK bitmap if that fits. A loss is found by later arrivals, or by the RTO,
 * which resends only the oldest packet. Packets in flight are limited by cwnd, and by rwnd, the
 * sender's share of the receiver's buffers. A packet without the flow's random incarnation is
 * stale, and a malformed one may be, so both are only dropped.
 *
 * Ownership: the owner embeds an engine, and a flow for each peer. All else comes from the engine, and
 * only while the flow is active.
 * Locking: the owner's. It sets engine->now before any call. From an event it may only send.
 */
#pragma once

#include <weft/base/freelist.h>
#include <weft/base/list.h>
#include "timer_heap.h"
#include "wire.h"

struct ud_engine;
struct ud_flow_active;
struct ud_packet;
struct ud_rx;
struct ud_tx;

enum ud_state {
	UD_NEW,
	UD_JOINED, /* it receives and answers, but sends no data and cannot time out */
	UD_STARTED,
	UD_ENDED,
};

/* All that an idle peer costs. */
struct ud_flow {
	struct ud_flow_active *active; /* NULL while it is idle */
	uint64_t incarnation, remote_incarnation;
	uint32_t slot, remote_slot;
	uint32_t next, serial;
	uint32_t expected, echo;
	uint32_t srtt, rttvar; /* smoothed, in nanoseconds; 0 until measured */
	uint16_t mtu;
	uint16_t cwnd, rwnd; /* both limit the packets under way */
	uint8_t reordering;  /* quarters of a round trip to wait for a late packet */
	uint8_t state : 2, used : 1;
	bool stale : 1; /* the link's: the peer knows an address that this side no longer has */
};

enum ud_error {
	UD_ERR_TIMEOUT, /* the flow is only joined again */
	UD_ERR_CLOSED,	/* this and the rest end it */
	UD_ERR_PROTOCOL,
	UD_ERR_NO_MEMORY,
};

struct ud_events {
	/* The flow in a slot, or NULL. The number comes from the network. */
	struct ud_flow *(*find)(struct ud_engine *engine, uint32_t slot);
	/* Where to build a packet of up to the MTU, aligned to 8 bytes; NULL if the wire is full. */
	void *(*reserve)(struct ud_engine *engine);
	/* Sends what was just built. A packet that wakes must be read even if nobody polls. */
	void (*transmit)(struct ud_engine *engine, struct ud_flow *flow, size_t length, bool wakes);
	/* The message is valid during the call. */
	void (*deliver)(struct ud_flow *flow, const void *message, size_t length);
	/* Whether the owner waits for anything from the peer. */
	bool (*expects)(struct ud_flow *flow);
	void (*error)(struct ud_flow *flow, enum ud_error error);
};

struct ud_engine {
	/* The owner fills these in, and zeroes the rest, before it opens the engine. */
	const struct ud_events *events;
	struct weft_stats *stats;
	uint64_t now;
	uint64_t timeout; /* a peer that is silent for this long is reported */
	uint32_t mtu;
	uint32_t capacity; /* packets that can wait to be received */
	uint32_t budget;   /* packets kept for retransmission, and as many that came out of order */

	struct ud_timer_heap heap; /* has every active flow */
	struct weft_list ready;	   /* those with something to transmit */
	struct weft_freelist active, packets, messages;
	uint32_t queued, ooo; /* against the two budgets */
	uint32_t senders;     /* flows that share the capacity */
};

void weft_ud_engine_open(struct ud_engine *engine);
/* Every flow has been stopped. */
void weft_ud_engine_close(struct ud_engine *engine);

/* Runs the timers that are due. Returns how many flows had one. */
unsigned int weft_ud_expire(struct ud_engine *engine);
/* When to call weft_ud_expire() next. */
static inline uint64_t ud_deadline(const struct ud_engine *engine)
{
	return ud_timer_heap_next(&engine->heap);
}

static inline bool ud_has_output(const struct ud_engine *engine)
{
	return !weft_list_empty(&engine->ready);
}

/* The incarnation, which is not 0, and the first sequence number are random. */
void weft_ud_flow_init(struct ud_flow *flow, uint32_t slot, uint64_t incarnation, uint32_t first);
/* Gives this end of a new flow for the peer to join. */
void weft_ud_flow_prepare(struct ud_engine *engine, struct ud_flow *flow,
			  struct ud_flow_address *ours);
/* Checks the peer's end. */
int weft_ud_flow_join(struct ud_engine *engine, struct ud_flow *flow,
		      const struct ud_flow_address *theirs);
/* Between join and start: probes the path if that is due, and tells what has passed so far. */
enum weft_probe_result weft_ud_flow_probe(struct ud_engine *engine, struct ud_flow *flow);
int weft_ud_flow_start(struct ud_engine *engine, struct ud_flow *flow);
/* The owner has begun to expect something, with no message either way. */
void weft_ud_flow_keepalive(struct ud_engine *engine, struct ud_flow *flow);
/* Whether the peer has acknowledged every message, and no FIN waits for an answer. */
bool weft_ud_flow_drained(const struct ud_flow *flow);
void weft_ud_flow_send_fin(struct ud_engine *engine, struct ud_flow *flow);
/* Transmits a last acknowledgement or FIN, and frees its active state. Harmless a second time. */
void weft_ud_flow_stop(struct ud_engine *engine, struct ud_flow *flow);
