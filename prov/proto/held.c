#include <weft/base/alloc.h>
#include <weft/base/file.h>
#include "allowance.h"
#include "held.h"
#include "receive.h"
#include "reply.h"
#include "send.h"

/* For each offer that waits: how long the peer may take none of them before more are let out. */
#define STALL_TIME WEFT_MICROSECOND
#define HAND_OVER_TIME WEFT_SECOND

uint32_t weft_held_add(struct weft_op *op)
{
	const struct weft_request *request = &op->request;
	struct weft_peer *peer = op->peer;
	uint32_t id = WEFT_HELD_ID | peer->sends;
	struct weft_held *held;

	if (request->length > WEFT_INJECT_MAX || weft_map_get(&peer->busy->held, id))
		return 0;
	/* Any other completes at once, which its level may forbid. */
	if (!weft_held_counts_late(request) &&
	    weft_reply_wanted(peer->port, request->flags, request->counter))
		return 0;
	held = weft_malloc(sizeof(*held) + request->length);
	if (!held || weft_map_put_dense(&peer->busy->held, id, held)) {
		free(held);
		return 0;
	}
	held->length = (uint16_t)request->length;
	held->handed_over = false;
	held->uncounted = weft_held_counts_late(request);
	weft_iov_gather(held->bytes, request->source.iov, request->source.count);
	peer->busy->offers++;
	peer->transport->injects_held++;
	return id;
}

void weft_held_remove(struct weft_peer *peer, uint32_t id)
{
	struct weft_busy *busy = peer->busy;
	struct weft_held *held = weft_map_remove(&busy->held, id);

	busy->handed_over -= held->handed_over;
	busy->offers--;
	peer->transport->injects_held--;
	free(held);
}

bool weft_held_finish(struct weft_peer *peer, uint32_t id)
{
	const struct weft_held *held = weft_map_get(&peer->busy->held, id);
	bool received = held && !held->handed_over;

	if (!held)
		return false;
	if (held->uncounted)
		weft_count_event(peer->port, WEFT_EVENT_SEND, 0, false);
	weft_held_remove(peer, id);
	if (received || !peer->busy->offers)
		weft_offers_moved(peer->busy);
	return true;
}

static bool has_stalled(struct weft_busy *busy, uint64_t time)
{
	uint64_t now = weft_now();

	if (!busy->stalled_since)
		busy->stalled_since = now;
	return now - busy->stalled_since >= time;
}

/* Answers move entries in the map, so the cursor goes round until none is left. */
void weft_held_hand_over(struct weft_peer *peer)
{
	struct weft_busy *busy = peer->busy;

	if (!busy->held.count || (!busy->handed_over && !has_stalled(busy, HAND_OVER_TIME)))
		return;
	for (; busy->handed_over < busy->held.count; busy->held_cursor++) {
		struct weft_map_slot *slot =
			&busy->held.slots[busy->held_cursor & (busy->held.capacity - 1)];
		struct weft_head head = { .type = WEFT_TYPE_PAYLOAD, .id = (uint32_t)slot->key };
		struct weft_held *held = slot->value;

		if (!held || held->handed_over)
			continue;
		if (!weft_peer_send(peer, &head, sizeof(head),
				    &(struct iovec){ held->bytes, held->length }, 1, held->length,
				    0))
			return;
		held->handed_over = true;
		busy->handed_over++;
		weft_count(&peer->transport->stats, sends_handed_over);
	}
}

/* An offer that has been matched meanwhile is pulled, and answered then. */
void weft_payload_arrived(struct weft_peer *peer, const void *message, size_t length)
{
	struct weft_head head;
	struct weft_kept *kept;

	weft_read_once(&head, message, sizeof(head));
	length -= sizeof(head);
	kept = weft_kept_offer(peer, head.id);
	if (!kept)
		return;
	if (kept->outside || kept->offer_length != length || length > WEFT_INJECT_MAX)
		weft_peer_reject(peer);
	else if (weft_kept_fill(peer, kept, (const char *)message + sizeof(head), length))
		weft_reply_done(peer, head.id, WEFT_OK);
	else
		weft_peer_out_of_memory(peer);
}

void weft_held_forget_peer(struct weft_peer *peer, bool told)
{
	struct weft_busy *busy = peer->busy;
	struct weft_map_slot *slot;

	if (!busy->held.count)
		return;
	weft_map_for_each(slot, &busy->held) {
		struct weft_held *held = slot->value;

		if (held->uncounted && told)
			weft_count_event(peer->port, WEFT_EVENT_SEND, 0, true);
		told |= held->uncounted;
		free(held);
	}
	peer->transport->injects_held -= busy->held.count;
	weft_map_clear(&busy->held);
}

static int refuse(const struct weft_peer *peer)
{
	static atomic_bool said;
	char name[WEFT_NAME_TEXT_MAX];

	if (!atomic_exchange(&said, true))
		weft_tell("%d messages to %s wait for a receive, so further sends are refused",
			  WEFT_OFFERS_MAX, weft_name_text(&peer->channel.name, name));
	return -FI_ENOSPC;
}

/*
 * A receiver that is slow keeps the sender at its pace. One that takes nothing may be waiting for a
 * later message, so the window doubles. It is asked for room first: the answer shows that it runs,
 * and that this side has heard all it has done.
 */
int weft_offers_admit(struct weft_peer *peer, const struct weft_request *request)
{
	struct weft_busy *busy = peer->busy;
	bool whole = weft_may_go_whole(peer, request->length);
	size_t need = whole ? weft_allowance_cost(request->length) : 0;
	size_t window = whole && peer->denied && !(request->flags & WEFT_UNLIMITED) ?
				(size_t)WEFT_OFFERS_MIN << busy->doublings :
				WEFT_OFFERS_MAX;

	if (busy->offers < window || (whole && need <= peer->allowance))
		return 0;
	if (request->flags & WEFT_UNLIMITED)
		return refuse(peer);
	if (!has_stalled(busy, window * STALL_TIME) || peer->asked)
		return -FI_EAGAIN;
	if (!busy->stall_checked) {
		busy->stall_checked = true;
		weft_allowance_ask(peer, need);
		return -FI_EAGAIN;
	}
	if (window == WEFT_OFFERS_MAX)
		return refuse(peer);
	while ((size_t)WEFT_OFFERS_MIN << busy->doublings <= busy->offers &&
	       WEFT_OFFERS_MIN << busy->doublings < WEFT_OFFERS_MAX)
		busy->doublings++;
	weft_offers_moved(busy);
	return 0;
}
