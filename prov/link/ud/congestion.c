#include "congestion.h"
#include "flow_impl.h"
#include "send.h"

enum {
	/* Until reordering has been seen, a packet is lost once this many later ones have arrived. */
	DUP_THRESH = 3,
	REORDERING_MAX = 8,
	/*
	 * Each loss takes one packet from the congestion window, and this many arrivals add one. So
	 * it shrinks when more than 3% are lost, and not for the odd random loss.
	 */
	ARRIVALS_PER_PACKET = 32,
};

#define RTT_MAX WEFT_SECOND

static inline void sample_rtt(struct ud_engine *engine, struct ud_flow *flow, uint64_t sent_at)
{
	/* One pause of the peer's must not make the timer slow for long. */
	uint64_t most = weft_min(4 * weft_ud_rto(engine, flow, 0), RTT_MAX);
	uint32_t sample = (uint32_t)weft_max(weft_min(engine->now - sent_at, most), 1);
	uint32_t error = sample > flow->srtt ? sample - flow->srtt : flow->srtt - sample;

	flow->active->tx.last_rtt = sample;
	if (unlikely(!flow->srtt)) {
		flow->srtt = sample;
		flow->rttvar = sample / 2;
		return;
	}
	flow->rttvar = flow->rttvar - flow->rttvar / 4 + error / 4;
	flow->srtt = flow->srtt - flow->srtt / 8 + sample / 8;
}

static inline void widen(struct ud_flow *flow)
{
	flow->cwnd += flow->cwnd < UD_WINDOW;
}

/* It doubles in each round trip until the first loss. After that a small one still gains a packet. */
static inline void grow(struct ud_flow *flow)
{
	struct ud_tx *tx = &flow->active->tx;

	if (tx->has_lost && ++tx->growth < weft_min(flow->cwnd, ARRIVALS_PER_PACKET))
		return;
	tx->growth = 0;
	widen(flow);
}

static inline void arrived(struct ud_engine *engine, struct ud_flow *flow, struct ud_packet *packet,
			   uint32_t echo)
{
	struct ud_tx *tx = &flow->active->tx;

	if (packet->serial == echo)
		sample_rtt(engine, flow, packet->sent_at);
	else if (packet->first_serial == echo)
		sample_rtt(engine, flow, packet->first_sent_at);

	if (unlikely(packet->marked_lost) &&
	    (!packet->in_flight || ud_before(echo, packet->serial))) {
		/* No retransmission can have got there yet, so it was only late. */
		flow->reordering += flow->reordering < REORDERING_MAX;
		widen(flow);
	} else if (unlikely(ud_before(packet->serial, tx->sack_serial)) && !flow->reordering) {
		flow->reordering = 1;
	}
	if (likely(ud_before(packet->sequence, tx->acknowledged)))
		weft_ud_free_packet(engine, tx, packet);
	else
		weft_ud_keep_sacked(tx, packet);
}

void weft_ud_find_losses(struct ud_engine *engine, struct ud_flow *flow)
{
	struct ud_flow_active *active = flow->active;
	struct ud_tx *tx = &active->tx;
	uint64_t wait =
		weft_max(flow->srtt, tx->last_rtt) + flow->srtt / 4 * weft_max(flow->reordering, 1);
	struct ud_packet *packet;

	tx->loss_due = WEFT_NEVER;
	while ((packet = weft_list_first(&tx->in_flight, struct ud_packet, stage)) &&
	       !ud_before(tx->sack_serial, packet->serial)) {
		if ((flow->reordering || tx->sack_serial - packet->serial < DUP_THRESH) &&
		    packet->sent_at + wait > engine->now) {
			ud_set_timer(engine, active, &tx->loss_due, packet->sent_at + wait);
			return;
		}
		packet->in_flight = false;
		packet->marked_lost = true;
		tx->in_flight_count--;
		tx->has_lost = true;
		weft_list_move_tail(&tx->lost, &packet->stage);
		flow->cwnd = (uint16_t)weft_max(weft_min(flow->cwnd, flow->rwnd) - 1, UD_CWND_MIN);
		ud_make_ready(engine, active);
	}
}

bool weft_ud_handle_ack(struct ud_engine *engine, struct ud_flow *flow,
			const struct ud_header *header)
{
	struct ud_flow_active *active = flow->active;
	struct ud_tx *tx = &active->tx;
	const uint64_t *sack = (const uint64_t *)(header + 1);
	uint32_t base = ud_sack_base(header->expected), count = tx->count;
	bool was_busy = 2 * tx->in_flight_count >= flow->cwnd;
	bool news = header->expected != tx->acknowledged;
	struct ud_packet *packet, *next;

	if (unlikely(ud_before(header->expected, tx->acknowledged)))
		return false;
	tx->acknowledged = header->expected;
	flow->rwnd = header->rwnd;
	if (unlikely(tx->sacked_count))
		weft_ud_free_sacked(engine, tx, header->expected);
	weft_list_for_each_safe(packet, next, &tx->packets, node) {
		uint32_t bit = packet->sequence - base;

		if (!ud_before(packet->sequence, header->expected)) {
			if (likely(bit / UD_WORD_BITS >= header->sack_words) || !packet->sent)
				break;
			if (!(sack[bit / UD_WORD_BITS] >> bit % UD_WORD_BITS & 1))
				continue;
		}
		arrived(engine, flow, packet, header->echo);
		if (was_busy)
			grow(flow);
	}

	if (header->flags & UD_SACK && ud_before(tx->sack_serial, header->echo))
		tx->sack_serial = header->echo;
	weft_ud_find_losses(engine, flow);
	if (tx->count > tx->in_flight_count)
		ud_make_ready(engine, active);
	return news || tx->count != count;
}
