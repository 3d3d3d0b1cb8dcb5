#include <weft/base/alloc.h>
#include <weft/base/file.h>
#include "proto/core/ctrl_queue.h"
#include "held.h"
#include "send.h"
#include "unexpected.h"

/* For each RTS that waits: how long the peer may take none of them before more are let out. */
#define STALL_TIME WEFT_MICROSECOND
#define HAND_OVER_TIME WEFT_SECOND
/* The sends that are looked at for each payload that the peer asks for. */
#define PUSHED_MAX 256

uint32_t weft_held_add(struct weft_op *op)
{
	const struct weft_request *request = &op->request;
	struct weft_peer *peer = op->peer;
	uint32_t id = WEFT_HELD_ID | peer->sends;
	struct weft_held *held;

	if (request->length > WEFT_INJECT_MAX || weft_map_get(&peer->active->msg.held, id))
		return 0;
	/* Any other completes at once, which its level may forbid. */
	if (!weft_held_counts_late(request) &&
	    weft_reply_wanted(peer->ep, request->flags, request->counter))
		return 0;
	held = weft_malloc(sizeof(*held) + request->length);
	if (!held || weft_map_put_dense(&peer->active->msg.held, id, held)) {
		free(held);
		return 0;
	}
	held->length = (uint16_t)request->length;
	held->pushed = held->handed_over = false;
	held->uncounted = weft_held_counts_late(request);
	weft_buffers_read(held->bytes, &request->source, 0, request->length);
	peer->active->msg.rndv_count++;
	weft_worker_of(peer)->injects_pending++;
	return id;
}

void weft_held_remove(struct weft_peer *peer, uint32_t id)
{
	struct weft_peer_active *active = peer->active;
	struct weft_held *held = weft_map_remove(&active->msg.held, id);

	active->msg.handed_over -= held->handed_over;
	active->msg.rndv_count--;
	weft_worker_of(peer)->injects_pending--;
	free(held);
}

bool weft_held_finish(struct weft_peer *peer, uint32_t id)
{
	const struct weft_held *held = weft_map_get(&peer->active->msg.held, id);
	bool received = held && !held->handed_over;

	if (!held)
		return false;
	if (held->uncounted)
		weft_count_event(peer->ep, WEFT_EVENT_SEND, 0, false);
	weft_held_remove(peer, id);
	if (received || !peer->active->msg.rndv_count)
		weft_held_note_progress(peer->active);
	return true;
}

static bool push(struct weft_peer *peer, uint32_t id, const struct iovec *pieces, size_t count,
		 size_t length)
{
	struct weft_hdr hdr = { .type = WEFT_TYPE_PAYLOAD, .flags = WEFT_PAID, .id = id };

	if (weft_credit_cost(length) > peer->msg.credit || !weft_may_go_eager(peer, length) ||
	    !weft_peer_send(peer, &hdr, sizeof(hdr), pieces, count, length, 0))
		return false;
	peer->msg.credit -= weft_credit_cost(length);
	weft_count(weft_peer_stats(peer), sends_pushed);
	return true;
}

static bool push_held(struct weft_peer *peer, uint32_t id)
{
	struct weft_held *held = weft_map_get(&peer->active->msg.held, id);

	if (!held || held->pushed || held->handed_over)
		return true;
	held->pushed =
		push(peer, id, &(struct iovec){ held->bytes, held->length }, 1, held->length);
	return held->pushed;
}

/* It completes when its payload has arrived, which its level must allow. */
static bool push_op(struct weft_op *op)
{
	const struct weft_request *request = &op->request;

	if (!op->is.msg.lacked_credit || op->is.msg.streamed || op->is.msg.cancelling ||
	    op->is.msg.abandoned || request->flags & FI_MATCH_COMPLETE)
		return true;
	op->is.msg.streamed = push(op->peer, op->id, weft_buffers_pieces(&request->source),
				   request->source.count, request->length);
	return op->is.msg.streamed;
}

void weft_held_push_after(struct weft_peer *peer, uint32_t id, struct weft_op *op)
{
	bool has_room = !op || op->is.msg.lacked_credit;

	for (uint32_t i = 1; i <= PUSHED_MAX && has_room; i++) {
		if (!op)
			has_room = push_held(peer, WEFT_HELD_ID | (id + i));
		else if ((op = weft_list_next(&peer->active->awaiting, op, node)))
			has_room = push_op(op);
		else
			break;
	}
}

static bool has_stalled(struct weft_peer_active *active, uint64_t time)
{
	uint64_t now = weft_now();

	if (!active->msg.stalled_since)
		active->msg.stalled_since = now;
	return now - active->msg.stalled_since >= time;
}

/* Answers move entries in the map, so the cursor goes round until none is left. */
void weft_held_hand_over(struct weft_peer *peer)
{
	struct weft_peer_active *active = peer->active;

	if (!active->msg.held.count ||
	    (!active->msg.handed_over && !has_stalled(active, HAND_OVER_TIME)))
		return;
	for (; active->msg.handed_over < active->msg.held.count; active->msg.held_cursor++) {
		struct weft_map_slot *slot =
			&active->msg.held
				 .slots[active->msg.held_cursor & (active->msg.held.capacity - 1)];
		struct weft_hdr hdr = { .type = WEFT_TYPE_PAYLOAD, .id = (uint32_t)slot->key };
		struct weft_held *held = slot->value;

		if (!held || held->handed_over)
			continue;
		if (!weft_peer_send(peer, &hdr, sizeof(hdr),
				    &(struct iovec){ held->bytes, held->length }, 1, held->length,
				    0))
			return;
		held->handed_over = true;
		active->msg.handed_over++;
		weft_count(weft_peer_stats(peer), sends_handed_over);
	}
}

/* An RTS that has been matched meanwhile is fetched by a get, and answered then. */
void weft_payload_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	struct weft_hdr hdr;
	struct weft_unexpected *msg;
	bool paid;

	weft_read_once(&hdr, message, sizeof(hdr));
	length -= sizeof(hdr);
	paid = hdr.flags & WEFT_PAID;
	if (paid ? weft_credit_cost(length) > peer->msg.granted : length > WEFT_INJECT_MAX) {
		weft_peer_reject(peer);
		return;
	}
	if (paid)
		weft_credit_spend(peer, weft_credit_cost(length));
	msg = weft_unexpected_find_rts(peer, hdr.id);
	if (!msg)
		return;
	if (weft_unexpected_rts_length(msg) != length)
		weft_peer_reject(peer);
	else if (weft_unexpected_fill(peer, msg, (const char *)message + sizeof(hdr), length, paid))
		weft_reply_done(peer, hdr.id, WEFT_OK);
	else
		weft_peer_out_of_memory(peer);
}

void weft_held_forget_peer(struct weft_peer *peer, bool told)
{
	struct weft_peer_active *active = peer->active;
	struct weft_map_slot *slot;

	if (!active->msg.held.count)
		return;
	weft_map_for_each(slot, &active->msg.held) {
		struct weft_held *held = slot->value;

		if (held->uncounted && told)
			weft_count_event(peer->ep, WEFT_EVENT_SEND, 0, true);
		told |= held->uncounted;
		free(held);
	}
	weft_worker_of(peer)->injects_pending -= active->msg.held.count;
	weft_map_clear(&active->msg.held);
}

static int refuse(const struct weft_peer *peer)
{
	static atomic_bool said;
	char name[WEFT_NAME_TEXT_MAX];

	if (!atomic_exchange(&said, true))
		weft_print_stderr(
			"%d messages to %s wait for a receive, so further sends are refused",
			WEFT_RNDV_SENDS_MAX, weft_name_text(&peer->channel.name, name));
	return -FI_ENOSPC;
}

/*
 * A receiver that is slow keeps the sender at its pace. One that takes nothing may be waiting for a
 * later message, so the window doubles. It is asked for room first: the answer shows that it runs,
 * and that this side has heard all it has done.
 */
int weft_held_admit(struct weft_peer *peer, const struct weft_request *request)
{
	struct weft_peer_active *active = peer->active;
	bool whole = weft_may_go_eager(peer, request->length);
	size_t need = whole ? weft_credit_cost(request->length) : 0;
	size_t window = whole && peer->msg.denied && !(request->flags & WEFT_UNLIMITED) ?
				(size_t)WEFT_RNDV_SENDS_MIN << active->msg.doublings :
				WEFT_RNDV_SENDS_MAX;

	if (active->msg.rndv_count < window || (whole && need <= peer->msg.credit))
		return 0;
	if (request->flags & WEFT_UNLIMITED)
		return refuse(peer);
	if (!has_stalled(active, window * STALL_TIME) || peer->msg.asked)
		return -FI_EAGAIN;
	if (!active->msg.stall_checked) {
		active->msg.stall_checked = true;
		weft_credit_ask(peer, need);
		return -FI_EAGAIN;
	}
	if (window == WEFT_RNDV_SENDS_MAX)
		return refuse(peer);
	while ((size_t)WEFT_RNDV_SENDS_MIN << active->msg.doublings <= active->msg.rndv_count &&
	       WEFT_RNDV_SENDS_MIN << active->msg.doublings < WEFT_RNDV_SENDS_MAX)
		active->msg.doublings++;
	weft_held_note_progress(active);
	return 0;
}
