/* A flow's life, and its timers. */
#include <string.h>
#include <rdma/fi_errno.h>
#include <weft/base/map.h>
#include "congestion.h"
#include "flow_impl.h"
#include "receive.h"
#include "send.h"

#define RTO_INITIAL (10 * WEFT_MILLISECOND)
#define RTO_MIN WEFT_MILLISECOND

enum {
	SPARE_ACTIVE = 64,
	SPARE_PACKETS = 256,
	SPARE_MESSAGES = 16,
	/* Backing off leaves time for about this many tries within the engine's timeout. */
	TRIES_PER_TIMEOUT = 32,
	/* Silence after fewer tries than this means that it was this process that did not run. */
	TRIES_MIN = 4,
	FIN_TRIES = 8,
	LAST_PACKET_COPIES = 2,
};

void weft_ud_engine_open(struct ud_engine *engine)
{
	weft_list_init(&engine->ready);
	engine->active.size = sizeof(struct ud_flow_active);
	engine->active.max_count = SPARE_ACTIVE;
	engine->packets.size = sizeof(struct ud_packet) + engine->mtu - sizeof(struct ud_header);
	engine->packets.max_count = SPARE_PACKETS;
	engine->messages.size = UD_MESSAGE_MAX;
	engine->messages.max_count = SPARE_MESSAGES;
}

void weft_ud_engine_close(struct ud_engine *engine)
{
	weft_freelist_clear(&engine->active);
	weft_freelist_clear(&engine->packets);
	weft_freelist_clear(&engine->messages);
	free(engine->heap.timers);
}

struct ud_flow_active *weft_ud_activate(struct ud_engine *engine, struct ud_flow *flow)
{
	struct ud_flow_active *active = weft_freelist_get(&engine->active);

	if (!active)
		return NULL;
	memset(active, 0, offsetof(struct ud_flow_active, ooo_bitmap));
	if (!weft_ud_timer_heap_add(&engine->heap, &active->timer, engine->now + RTO_MIN)) {
		weft_freelist_put(&engine->active, active);
		return NULL;
	}
	active->flow = flow;
	active->since = engine->now;
	active->retry_due = WEFT_NEVER;
	weft_list_init(&active->ready);

	weft_list_init(&active->tx.packets);
	weft_list_init(&active->tx.unsent);
	weft_list_init(&active->tx.in_flight);
	weft_list_init(&active->tx.lost);
	weft_list_init(&active->tx.sacked);
	active->tx.acknowledged = flow->next;
	active->tx.sent = flow->next;
	active->tx.sack_serial = flow->serial;
	active->tx.loss_due = WEFT_NEVER;

	weft_list_init(&active->rx.ooo);
	active->rx.ack_due = WEFT_NEVER;
	active->rx.sender_until = WEFT_NEVER;
	return flow->active = active;
}

static void deactivate(struct ud_engine *engine, struct ud_flow *flow)
{
	struct ud_flow_active *active = flow->active;
	struct ud_packet *packet, *next;

	weft_list_for_each_safe(packet, next, &active->tx.packets, node)
		weft_ud_free_packet(engine, &active->tx, packet);
	weft_ud_free_sacked(engine, &active->tx, flow->next);
	weft_ud_drop_rx(engine, &active->rx);
	weft_list_remove(&active->ready);
	weft_ud_timer_heap_remove(&engine->heap, &active->timer);
	weft_freelist_put(&engine->active, active);
	flow->active = NULL;
	/* What it has learnt goes stale, and many idle flows may start again at one moment. */
	flow->cwnd = (uint16_t)weft_min(flow->cwnd, UD_CWND_INITIAL);
	flow->reordering -= flow->reordering > 1;
}

uint64_t weft_ud_rto(const struct ud_engine *engine, const struct ud_flow *flow, uint32_t tries)
{
	uint64_t wait = RTO_INITIAL, longer;

	if (flow->srtt)
		wait = flow->srtt + 4 * (uint64_t)flow->rttvar + UD_ACK_DELAY;
	wait = weft_max(weft_min(wait, engine->timeout / (2 * (uint64_t)TRIES_MIN)), RTO_MIN);
	if (likely(!tries))
		return wait;
	longer = weft_min(wait << weft_min(tries, 16), engine->timeout / TRIES_PER_TIMEOUT);
	longer = weft_max(longer, wait);
	/* Senders that lost their packets together must not come back together. */
	return longer - weft_hash(flow->incarnation + engine->now) % (longer / 4);
}

static bool is_waiting(struct ud_engine *engine, struct ud_flow *flow)
{
	const struct ud_rx *rx = &flow->active->rx;

	return rx->ooo_count || rx->message || engine->events->expects(flow);
}

static void resend_fin(struct ud_engine *engine, struct ud_flow *flow)
{
	struct ud_flow_active *active = flow->active;

	if (active->tries++ >= FIN_TRIES) {
		flow->state = UD_ENDED;
		return;
	}
	ud_set_pending(engine, active, UD_PENDING_FIN);
	active->retry_due = engine->now + weft_ud_rto(engine, flow, 0);
}

/* The answer to one packet shows what else is lost, so a timeout that was wrong costs little. */
static void retry(struct ud_engine *engine, struct ud_flow *flow)
{
	struct ud_flow_active *active = flow->active;
	uint64_t first_probe = active->since + engine->timeout / 4;

	if (ud_all_acknowledged(flow)) {
		if (active->fin_state == UD_FIN_WAIT) {
			resend_fin(engine, flow);
			return;
		}
		active->retry_due = is_waiting(engine, flow) ? first_probe : WEFT_NEVER;
		if (active->retry_due > engine->now)
			return;
	}
	if (engine->now - active->since >= engine->timeout && active->tries >= TRIES_MIN) {
		flow->state = UD_JOINED;
		engine->events->error(flow, UD_ERR_TIMEOUT);
		return;
	}
	active->tries++;
	ud_set_pending(engine, active,
		       active->tx.count > active->tx.unsent_count ? UD_PENDING_RETRANSMIT :
								    UD_PENDING_PROBE);
	ud_arm_rto(engine, flow);
	if (ud_all_acknowledged(flow))
		active->retry_due = weft_max(active->retry_due,
					     engine->now + engine->timeout / TRIES_PER_TIMEOUT / 4);
}

static bool is_idle(const struct ud_flow *flow)
{
	const struct ud_flow_active *active = flow->active;

	return ud_all_acknowledged(flow) && !active->rx.ooo_count && !active->rx.message &&
	       !active->probing && !active->fin_state;
}

static void run_timers(struct ud_engine *engine, struct ud_flow *flow)
{
	struct ud_flow_active *active = flow->active;
	uint64_t now = engine->now, next;

	if (active->rx.ack_due <= now) {
		active->rx.ack_due = WEFT_NEVER;
		ud_set_pending(engine, active, UD_PENDING_ACK);
	}
	if (active->rx.sender_until <= now) {
		active->rx.sender_until = WEFT_NEVER;
		engine->senders--;
	}
	if (flow->state == UD_STARTED && active->tx.loss_due <= now)
		weft_ud_find_losses(engine, flow);
	/* With no retry in sight, this asks again whether the owner waits. */
	if (flow->state == UD_STARTED &&
	    (active->retry_due <= now || active->retry_due == WEFT_NEVER))
		retry(engine, flow);

	next = weft_min(active->rx.ack_due, active->rx.sender_until);
	if (flow->state == UD_STARTED)
		next = weft_min(next, weft_min(active->retry_due, active->tx.loss_due));
	if (weft_list_linked(&active->ready))
		next = weft_min(next, now + RTO_INITIAL);
	if (next == WEFT_NEVER && is_idle(flow))
		deactivate(engine, flow);
	else
		weft_ud_timer_heap_move(&engine->heap, &active->timer, next);
}

unsigned int weft_ud_expire(struct ud_engine *engine)
{
	unsigned int count = 0;

	for (; ud_deadline(engine) <= engine->now; count++)
		run_timers(
			engine,
			weft_container(engine->heap.timers[0], struct ud_flow_active, timer)->flow);
	return count;
}

void weft_ud_flow_init(struct ud_flow *flow, uint32_t slot, uint64_t incarnation, uint32_t first)
{
	*flow = (struct ud_flow){ .incarnation = incarnation,
				  .slot = slot,
				  .next = first,
				  .serial = first,
				  .cwnd = UD_CWND_INITIAL };
}

void weft_ud_flow_prepare(struct ud_engine *engine, struct ud_flow *flow,
			  struct ud_flow_address *ours)
{
	*ours = (struct ud_flow_address){ .incarnation = flow->incarnation,
					  .slot = flow->slot,
					  .sequence = flow->next,
					  .serial = flow->serial,
					  .mtu = (uint16_t)engine->mtu,
					  .rwnd = ud_rwnd(engine) };
}

int weft_ud_flow_join(struct ud_engine *engine, struct ud_flow *flow,
		      const struct ud_flow_address *theirs)
{
	uint16_t mtu = (uint16_t)weft_min(theirs->mtu, engine->mtu);

	if (flow->state != UD_NEW || !theirs->incarnation || mtu < UD_MTU_MIN || mtu % 8 ||
	    !theirs->rwnd || theirs->rwnd > UD_WINDOW)
		return -FI_EINVAL;
	flow->remote_incarnation = theirs->incarnation;
	flow->remote_slot = theirs->slot;
	flow->expected = theirs->sequence;
	flow->echo = theirs->serial;
	flow->mtu = mtu;
	flow->rwnd = theirs->rwnd;
	flow->state = UD_JOINED;
	return 0;
}

enum weft_probe_result weft_ud_flow_probe(struct ud_engine *engine, struct ud_flow *flow)
{
	struct ud_flow_active *active =
		flow->state == UD_JOINED ? ud_get_active(engine, flow) : NULL;

	if (!active)
		return WEFT_PROBE_NO_ANSWER;
	if (!active->probing) {
		active->probing = true;
		active->probe_result = WEFT_PROBE_NO_ANSWER;
		active->retry_due = 0;
		active->tries = 0;
	}
	if (active->probe_result != WEFT_PROBE_OK && active->retry_due <= engine->now) {
		ud_set_pending(engine, active,
			       UD_PENDING_FULL_PROBE |
				       (active->probe_result ? 0 : UD_PENDING_PROBE));
		/* The handshake's wait may be short, so these back off at half the pace. */
		active->retry_due =
			engine->now + weft_ud_rto(engine, flow, active->tries++ / 2) / 2;
	}
	return active->probe_result;
}

int weft_ud_flow_start(struct ud_engine *engine, struct ud_flow *flow)
{
	struct ud_flow_active *active;

	if (flow->state != UD_JOINED)
		return -FI_ECONNRESET;
	active = ud_get_active(engine, flow);
	if (!active)
		return -FI_ENOMEM;
	flow->state = UD_STARTED;
	flow->used = true;
	active->probing = false;
	ud_reset_backoff(engine, active);
	ud_set_timer(engine, active, &active->retry_due, engine->now);
	ud_make_ready(engine, active);
	return 0;
}

void weft_ud_flow_keepalive(struct ud_engine *engine, struct ud_flow *flow)
{
	/* The peer has been silent for a while already, so the first probe is due. */
	if (flow->state == UD_STARTED && !flow->active && weft_ud_activate(engine, flow))
		flow->active->since -= weft_min(engine->timeout / 4, engine->now);
}

bool weft_ud_flow_drained(const struct ud_flow *flow)
{
	return !flow->active ||
	       (ud_all_acknowledged(flow) &&
		(flow->active->fin_state != UD_FIN_WAIT || flow->state != UD_STARTED));
}

void weft_ud_flow_send_fin(struct ud_engine *engine, struct ud_flow *flow)
{
	struct ud_flow_active *active =
		flow->state == UD_STARTED ? ud_get_active(engine, flow) : NULL;

	if (!active)
		return;
	active->fin_state = UD_FIN_WAIT;
	if (ud_all_acknowledged(flow)) {
		ud_reset_backoff(engine, active);
		ud_set_timer(engine, active, &active->retry_due, engine->now);
	}
}

void weft_ud_flow_fail(struct ud_engine *engine, struct ud_flow *flow, enum ud_error error)
{
	flow->state = UD_ENDED;
	engine->events->error(flow, error);
}

/* Nobody will answer a retransmission after this, and the last acknowledgement may be lost. */
void weft_ud_flow_stop(struct ud_engine *engine, struct ud_flow *flow)
{
	static const enum ud_kind last_packets[] = {
		[UD_FIN_NONE] = UD_ACK, [UD_FIN_WAIT] = UD_FIN, [UD_FIN_RECEIVED] = UD_FIN_ACK
	};

	bool was_live = flow->active || flow->state != UD_ENDED;

	flow->state = UD_ENDED;
	if (flow->used && was_live && ud_get_active(engine, flow)) {
		enum ud_fin_state fin_state = flow->active->fin_state;

		for (int i = 0; i < LAST_PACKET_COPIES && fin_state != UD_FIN_ACKED; i++)
			weft_ud_send_control(engine, flow, last_packets[fin_state], false);
	}
	if (flow->active)
		deactivate(engine, flow);
}
