/* What the peer's reports teach a sender: round trips, losses, and how much to have under way. */
#include "traffic.h"

enum {
	/* Until reordering has been seen, a packet is lost once this many later ones have arrived. */
	OVERTAKERS = 3,
	REORDERING_MAX = 8,
	/*
	 * Each loss takes one packet from the congestion window, and this many arrivals add one. So
	 * it shrinks in step with a congested path's losses, and not for the odd random one.
	 */
	ARRIVALS_PER_PACKET = 32,
};

#define ROUND_TRIP_MAX WEFT_SECOND

static inline void measure(struct ud_engine *engine, struct ud_flow *flow, uint64_t sent_at)
{
	/* One pause of the peer's must not make the timer slow for long. */
	uint64_t most = weft_min(4 * weft_ud_timeout(engine, flow, 0), ROUND_TRIP_MAX);
	uint32_t sample = (uint32_t)weft_max(weft_min(engine->now - sent_at, most), 1);
	uint32_t error =
		sample > flow->round_trip ? sample - flow->round_trip : flow->round_trip - sample;

	flow->traffic->out.last_round_trip = sample;
	if (unlikely(!flow->round_trip)) {
		flow->round_trip = sample;
		flow->deviation = sample / 2;
		return;
	}
	flow->deviation = flow->deviation - flow->deviation / 4 + error / 4;
	flow->round_trip = flow->round_trip - flow->round_trip / 8 + sample / 8;
}

static inline void widen(struct ud_flow *flow)
{
	flow->congestion_window += flow->congestion_window < UD_WINDOW;
}

/* It doubles in each round trip until the first loss. After that a small one still gains a packet. */
static inline void grow(struct ud_flow *flow)
{
	struct ud_outgoing *out = &flow->traffic->out;

	if (out->has_lost && ++out->growth < weft_min(flow->congestion_window, ARRIVALS_PER_PACKET))
		return;
	out->growth = 0;
	widen(flow);
}

static inline void arrived(struct ud_engine *engine, struct ud_flow *flow, struct ud_packet *packet,
			   uint32_t echo)
{
	struct ud_outgoing *out = &flow->traffic->out;

	if (packet->serial == echo)
		measure(engine, flow, packet->sent_at);
	else if (packet->first_serial == echo)
		measure(engine, flow, packet->first_sent_at);

	if (unlikely(packet->blamed) && (!packet->flying || ud_before(echo, packet->serial))) {
		/* No repeat can have got there yet, so it was only late. */
		flow->reordering += flow->reordering < REORDERING_MAX;
		widen(flow);
	} else if (unlikely(ud_before(packet->serial, out->reported)) && !flow->reordering) {
		flow->reordering = 1;
	}
	weft_ud_forget(engine, out, packet);
}

void weft_ud_find_losses(struct ud_engine *engine, struct ud_flow *flow)
{
	struct ud_traffic *traffic = flow->traffic;
	struct ud_outgoing *out = &traffic->out;
	uint64_t wait = weft_max(flow->round_trip, out->last_round_trip) +
			flow->round_trip / 4 * weft_max(flow->reordering, 1);
	struct ud_packet *packet;

	out->loss_due = WEFT_NEVER;
	while ((packet = weft_list_first(&out->flying, struct ud_packet, stage)) &&
	       !ud_before(out->reported, packet->serial)) {
		if ((flow->reordering || out->reported - packet->serial < OVERTAKERS) &&
		    packet->sent_at + wait > engine->now) {
			ud_set_timer(engine, traffic, &out->loss_due, packet->sent_at + wait);
			return;
		}
		packet->flying = false;
		packet->blamed = true;
		out->flying_count--;
		out->has_lost = true;
		weft_list_move_tail(&out->lost, &packet->stage);
		flow->congestion_window = (uint16_t)weft_max(
			weft_min(flow->congestion_window, flow->room) - 1, UD_CONGESTION_MIN);
		ud_make_ready(engine, traffic);
	}
}

bool weft_ud_take_report(struct ud_engine *engine, struct ud_flow *flow,
			 const struct ud_header *header)
{
	struct ud_traffic *traffic = flow->traffic;
	struct ud_outgoing *out = &traffic->out;
	const uint64_t *report = (const uint64_t *)(header + 1);
	uint32_t base = ud_report_base(header->expected), count = out->count;
	bool was_busy = 2 * out->flying_count >= flow->congestion_window;
	bool news = header->expected != out->acknowledged;
	struct ud_packet *packet, *next;

	if (unlikely(ud_before(header->expected, out->acknowledged)))
		return false;
	out->acknowledged = header->expected;
	flow->room = header->room;
	weft_list_for_each_safe(packet, next, &out->packets, node) {
		uint32_t bit = packet->sequence - base;

		if (!ud_before(packet->sequence, header->expected)) {
			if (likely(bit / UD_WORD_BITS >= header->words) || !packet->sent)
				break;
			if (!(report[bit / UD_WORD_BITS] >> bit % UD_WORD_BITS & 1))
				continue;
		}
		arrived(engine, flow, packet, header->echo);
		if (was_busy)
			grow(flow);
	}

	if (header->flags & UD_REPORTS && ud_before(out->reported, header->echo))
		out->reported = header->echo;
	weft_ud_find_losses(engine, flow);
	if (out->count > out->flying_count)
		ud_make_ready(engine, traffic);
	return news || out->count != count;
}
