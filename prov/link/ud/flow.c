/* A flow's life, and its timers. */
#include <string.h>
#include <rdma/fi_errno.h>
#include <weft/base/map.h>
#include "traffic.h"

#define FIRST_TIMEOUT (10 * WEFT_MILLISECOND)
#define TIMEOUT_MIN WEFT_MILLISECOND

enum {
	SPARE_TRAFFIC = 64,
	SPARE_PACKETS = 256,
	SPARE_MESSAGES = 16,
	/* Backing off leaves time for about this many tries within the patience. */
	TRIES_IN_PATIENCE = 32,
	/* Silence after fewer tries than this means that it was this process that did not run. */
	TRIES_MIN = 4,
	FAREWELL_TRIES = 8,
	LAST_WORD_COPIES = 2,
};

void weft_ud_engine_open(struct ud_engine *engine)
{
	weft_list_init(&engine->ready);
	engine->traffic.size = sizeof(struct ud_traffic);
	engine->traffic.spares_max = SPARE_TRAFFIC;
	engine->packets.size = sizeof(struct ud_packet) + engine->mtu - sizeof(struct ud_header);
	engine->packets.spares_max = SPARE_PACKETS;
	engine->messages.size = UD_MESSAGE_MAX;
	engine->messages.spares_max = SPARE_MESSAGES;
}

void weft_ud_engine_close(struct ud_engine *engine)
{
	ud_stock_clear(&engine->traffic);
	ud_stock_clear(&engine->packets);
	ud_stock_clear(&engine->messages);
	free(engine->agenda.alarms);
}

struct ud_traffic *weft_ud_borrow(struct ud_engine *engine, struct ud_flow *flow)
{
	struct ud_traffic *traffic = ud_stock_get(&engine->traffic);

	if (!traffic)
		return NULL;
	memset(traffic, 0, offsetof(struct ud_traffic, present));
	if (!weft_ud_agenda_add(&engine->agenda, &traffic->alarm, engine->now + TIMEOUT_MIN)) {
		ud_stock_put(&engine->traffic, traffic);
		return NULL;
	}
	traffic->flow = flow;
	traffic->since = engine->now;
	traffic->retry_due = WEFT_NEVER;
	weft_list_init(&traffic->ready);

	weft_list_init(&traffic->out.packets);
	weft_list_init(&traffic->out.unsent);
	weft_list_init(&traffic->out.flying);
	weft_list_init(&traffic->out.lost);
	traffic->out.acknowledged = flow->next;
	traffic->out.sent = flow->next;
	traffic->out.reported = flow->serial;
	traffic->out.loss_due = WEFT_NEVER;

	weft_list_init(&traffic->in.held);
	traffic->in.ack_due = WEFT_NEVER;
	traffic->in.sender_until = WEFT_NEVER;
	return flow->traffic = traffic;
}

static void give_back(struct ud_engine *engine, struct ud_flow *flow)
{
	struct ud_traffic *traffic = flow->traffic;
	struct ud_packet *packet, *next;

	weft_list_for_each_safe(packet, next, &traffic->out.packets, node)
		weft_ud_forget(engine, &traffic->out, packet);
	weft_ud_drop_incoming(engine, &traffic->in);
	weft_list_remove(&traffic->ready);
	weft_ud_agenda_remove(&engine->agenda, &traffic->alarm);
	ud_stock_put(&engine->traffic, traffic);
	flow->traffic = NULL;
	/* What it has learnt goes stale, and many idle flows may start again at one moment. */
	flow->congestion_window = (uint16_t)weft_min(flow->congestion_window, UD_CONGESTION_FIRST);
	flow->reordering -= flow->reordering > 1;
}

uint64_t weft_ud_timeout(const struct ud_engine *engine, const struct ud_flow *flow, uint32_t tries)
{
	uint64_t wait = FIRST_TIMEOUT, longer;

	if (flow->round_trip)
		wait = flow->round_trip + 4 * (uint64_t)flow->deviation + UD_ACK_DELAY;
	wait = weft_max(weft_min(wait, engine->patience / (2 * (uint64_t)TRIES_MIN)), TIMEOUT_MIN);
	if (likely(!tries))
		return wait;
	longer = weft_min(wait << weft_min(tries, 16), engine->patience / TRIES_IN_PATIENCE);
	longer = weft_max(longer, wait);
	/* Senders that lost their packets together must not come back together. */
	return longer - weft_hash(flow->incarnation + engine->now) % (longer / 4);
}

static bool is_waiting(struct ud_engine *engine, struct ud_flow *flow)
{
	const struct ud_incoming *in = &flow->traffic->in;

	return in->held_count || in->message || engine->events->expects(flow);
}

static void repeat_farewell(struct ud_engine *engine, struct ud_flow *flow)
{
	struct ud_traffic *traffic = flow->traffic;

	if (traffic->tries++ >= FAREWELL_TRIES) {
		flow->state = UD_ENDED;
		return;
	}
	ud_owe(engine, traffic, UD_OWES_FAREWELL);
	traffic->retry_due = engine->now + weft_ud_timeout(engine, flow, 0);
}

/* One packet asks what has become of all the others, so a timeout that was wrong costs little. */
static void retry(struct ud_engine *engine, struct ud_flow *flow)
{
	struct ud_traffic *traffic = flow->traffic;
	uint64_t first_probe = traffic->since + engine->patience / 4;

	if (ud_all_acknowledged(flow)) {
		if (traffic->parting == UD_LEAVING) {
			repeat_farewell(engine, flow);
			return;
		}
		traffic->retry_due = is_waiting(engine, flow) ? first_probe : WEFT_NEVER;
		if (traffic->retry_due > engine->now)
			return;
	}
	if (engine->now - traffic->since >= engine->patience && traffic->tries >= TRIES_MIN) {
		flow->state = UD_JOINED;
		engine->events->trouble(flow, UD_SILENT);
		return;
	}
	traffic->tries++;
	ud_owe(engine, traffic,
	       traffic->out.count > traffic->out.unsent_count ? UD_OWES_REPEAT : UD_OWES_PROBE);
	ud_retry_later(engine, flow);
	if (ud_all_acknowledged(flow))
		traffic->retry_due = weft_max(
			traffic->retry_due, engine->now + engine->patience / TRIES_IN_PATIENCE / 4);
}

static bool is_idle(const struct ud_flow *flow)
{
	const struct ud_traffic *traffic = flow->traffic;

	return ud_all_acknowledged(flow) && !traffic->in.held_count && !traffic->in.message &&
	       !traffic->checking && !traffic->parting;
}

static void run_timers(struct ud_engine *engine, struct ud_flow *flow)
{
	struct ud_traffic *traffic = flow->traffic;
	uint64_t now = engine->now, next;

	if (traffic->in.ack_due <= now) {
		traffic->in.ack_due = WEFT_NEVER;
		ud_owe(engine, traffic, UD_OWES_ACK);
	}
	if (traffic->in.sender_until <= now) {
		traffic->in.sender_until = WEFT_NEVER;
		engine->senders--;
	}
	if (flow->state == UD_STARTED && traffic->out.loss_due <= now)
		weft_ud_find_losses(engine, flow);
	/* With no retry in sight, this asks again whether the owner waits. */
	if (flow->state == UD_STARTED &&
	    (traffic->retry_due <= now || traffic->retry_due == WEFT_NEVER))
		retry(engine, flow);

	next = weft_min(traffic->in.ack_due, traffic->in.sender_until);
	if (flow->state == UD_STARTED)
		next = weft_min(next, weft_min(traffic->retry_due, traffic->out.loss_due));
	if (weft_list_linked(&traffic->ready))
		next = weft_min(next, now + FIRST_TIMEOUT);
	if (next == WEFT_NEVER && is_idle(flow))
		give_back(engine, flow);
	else
		weft_ud_agenda_move(&engine->agenda, &traffic->alarm, next);
}

unsigned int weft_ud_expire(struct ud_engine *engine)
{
	unsigned int count = 0;

	for (; ud_deadline(engine) <= engine->now; count++)
		run_timers(
			engine,
			weft_container(engine->agenda.alarms[0], struct ud_traffic, alarm)->flow);
	return count;
}

void weft_ud_flow_init(struct ud_flow *flow, uint32_t slot, uint64_t incarnation, uint32_t first)
{
	*flow = (struct ud_flow){ .incarnation = incarnation,
				  .slot = slot,
				  .next = first,
				  .serial = first,
				  .congestion_window = UD_CONGESTION_FIRST };
}

void weft_ud_flow_prepare(struct ud_engine *engine, struct ud_flow *flow, struct ud_end *ours)
{
	if (flow->state == UD_STARTED)
		flow->state = UD_JOINED;
	*ours = (struct ud_end){ .incarnation = flow->incarnation,
				 .slot = flow->slot,
				 .sequence = flow->traffic ? flow->traffic->out.acknowledged :
							     flow->next,
				 .serial = flow->serial,
				 .mtu = (uint16_t)engine->mtu,
				 .room = ud_room(engine) };
}

int weft_ud_flow_join(struct ud_engine *engine, struct ud_flow *flow, const struct ud_end *theirs)
{
	uint16_t mtu = (uint16_t)weft_min(theirs->mtu, engine->mtu);

	if (flow->state == UD_ENDED || !theirs->incarnation || mtu < UD_MTU_MIN || mtu % 8 ||
	    !theirs->room || theirs->room > UD_WINDOW)
		return -FI_EINVAL;
	if (!flow->used) {
		flow->remote_incarnation = theirs->incarnation;
		flow->remote_slot = theirs->slot;
		flow->expected = theirs->sequence;
		flow->echo = theirs->serial;
		flow->mtu = mtu;
	} else if (theirs->incarnation != flow->remote_incarnation ||
		   theirs->slot != flow->remote_slot || mtu != flow->mtu) {
		return -FI_EINVAL;
	}
	flow->room = theirs->room;
	flow->state = UD_JOINED;
	if (flow->traffic)
		flow->traffic->checking = false;
	return 0;
}

enum weft_passage weft_ud_flow_check(struct ud_engine *engine, struct ud_flow *flow)
{
	struct ud_traffic *traffic = flow->state == UD_JOINED ? ud_traffic(engine, flow) : NULL;

	if (!traffic)
		return WEFT_PASSED_NOTHING;
	if (!traffic->checking) {
		traffic->checking = true;
		traffic->passage = WEFT_PASSED_NOTHING;
		traffic->retry_due = 0;
		traffic->tries = 0;
	}
	if (traffic->passage != WEFT_PASSED_ALL && traffic->retry_due <= engine->now) {
		ud_owe(engine, traffic,
		       UD_OWES_FULL_PROBE | (traffic->passage ? 0 : UD_OWES_PROBE));
		/* The hub's wait may be short, so these back off at half the pace. */
		traffic->retry_due =
			engine->now + weft_ud_timeout(engine, flow, traffic->tries++ / 2) / 2;
	}
	return traffic->passage;
}

int weft_ud_flow_start(struct ud_engine *engine, struct ud_flow *flow)
{
	struct ud_traffic *traffic;

	if (flow->state != UD_JOINED)
		return -FI_ECONNRESET;
	traffic = ud_traffic(engine, flow);
	if (!traffic)
		return -FI_ENOMEM;
	flow->state = UD_STARTED;
	flow->used = true;
	traffic->checking = false;
	ud_end_silence(engine, traffic);
	ud_set_timer(engine, traffic, &traffic->retry_due, engine->now);
	ud_make_ready(engine, traffic);
	return 0;
}

void weft_ud_flow_watch(struct ud_engine *engine, struct ud_flow *flow)
{
	/* The peer has been silent for a while already, so the first probe is due. */
	if (flow->state == UD_STARTED && !flow->traffic && weft_ud_borrow(engine, flow))
		flow->traffic->since -= weft_min(engine->patience / 4, engine->now);
}

bool weft_ud_flow_drained(const struct ud_flow *flow)
{
	return !flow->traffic ||
	       (ud_all_acknowledged(flow) &&
		(flow->traffic->parting != UD_LEAVING || flow->state != UD_STARTED));
}

void weft_ud_flow_farewell(struct ud_engine *engine, struct ud_flow *flow)
{
	struct ud_traffic *traffic = flow->state == UD_STARTED ? ud_traffic(engine, flow) : NULL;

	if (!traffic)
		return;
	traffic->parting = UD_LEAVING;
	if (ud_all_acknowledged(flow)) {
		ud_end_silence(engine, traffic);
		ud_set_timer(engine, traffic, &traffic->retry_due, engine->now);
	}
}

void weft_ud_end(struct ud_engine *engine, struct ud_flow *flow, enum ud_trouble trouble)
{
	flow->state = UD_ENDED;
	engine->events->trouble(flow, trouble);
}

/* Nobody will answer a repeated packet after this, and the last acknowledgement may be lost. */
void weft_ud_flow_stop(struct ud_engine *engine, struct ud_flow *flow)
{
	static const enum ud_kind last_words[] = {
		[UD_STAYING] = UD_ACK, [UD_LEAVING] = UD_FAREWELL, [UD_WAS_LEFT] = UD_FAREWELL_SEEN
	};

	bool was_live = flow->traffic || flow->state != UD_ENDED;

	flow->state = UD_ENDED;
	if (flow->used && was_live && ud_traffic(engine, flow)) {
		enum ud_parting parting = flow->traffic->parting;

		for (int i = 0; i < LAST_WORD_COPIES && parting != UD_LEFT; i++)
			weft_ud_say(engine, flow, last_words[parting], false);
	}
	if (flow->traffic)
		give_back(engine, flow);
}
