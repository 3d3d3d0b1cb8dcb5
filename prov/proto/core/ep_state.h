/* An endpoint as the protocols see it. */
#pragma once

#include <weft/proto/counter.h>
#include <weft/proto/ep_state.h>
#include "proto/cq/cq_producer.h"

struct weft_peer;
struct weft_rxq;
struct weft_worker;

struct weft_ep_state {
	struct weft_worker *worker;
	struct weft_ep_state_attr attr;
	/* For each opcode, the opcodes whose earlier operations it must not pass. */
	uint8_t follows[WEFT_OPCODES];
	bool closing; /* it completes nothing any more */
	/* Before a close: neighbours take no share of its copies; they make no access at all. */
	bool copies_alone, quiesced;
	uint32_t fences; /* that have been passed; it wraps */

	struct weft_cq_producer cqs[WEFT_SIDES];
	struct weft_counter *counters[WEFT_EVENTS];
	struct weft_rxq *rxq;
	struct weft_list rxq_node;
	struct weft_peer *peer;		   /* of a connected endpoint, while it may post */
	const struct weft_name *peer_name; /* as its application knows that peer; else NULL */
	struct weft_list senders;	   /* of its unexpected messages */
};

/* Own is the number of a counter that counts this operation in place of the endpoint's, or 0. */
static inline void weft_count_event(struct weft_ep_state *ep, enum weft_event event, uint64_t own,
				    bool failed)
{
	if (unlikely(own) && !ep->closing)
		weft_triggers_count(ep->attr.triggers, own, failed);
	else if (ep->counters[event] && !ep->closing)
		weft_counter_count(ep->counters[event], failed);
}
