#include <weft/base/file.h>
#include <weft/base/log.h>
#include "proto/msg/ack.h"
#include "proto/msg/cancel.h"
#include "proto/msg/held.h"
#include "proto/msg/rndv.h"
#include "gap.h"

bool weft_op_is_inject(const struct weft_op *op)
{
	return op->request.flags & FI_INJECT && weft_op_is_pending(op) && !weft_send_is_rndv(op) &&
	       !weft_opcode_has_result(op->request.opcode) &&
	       !weft_cq_wants(&op->peer->ep->cqs[WEFT_TX], op->request.flags);
}

static bool has_inject(const struct weft_list *ops)
{
	const struct weft_op *op;

	weft_list_for_each(op, ops, node) {
		if (weft_op_is_inject(op))
			return true;
	}
	return false;
}

bool weft_peer_is_in_doubt(const struct weft_peer *peer)
{
	const struct weft_peer_active *active = peer->active;

	return weft_send_is_unconfirmed(peer, peer->sends_completed) || weft_peer_has_held(peer) ||
	       has_inject(&active->queue) || has_inject(&active->retry) ||
	       has_inject(&active->awaiting);
}

static uint64_t key_of(const struct weft_peer *peer)
{
	return weft_ctx_key(peer->channel.name_id, peer->channel.ctx_index);
}

void weft_gap_unlisted(struct weft_channel *channel)
{
	struct weft_peer *peer = weft_peer_of(channel);

	if (weft_peer_is_in_doubt(peer))
		weft_map_put(&weft_worker_of(peer)->gaps.doubted, key_of(peer), peer);
}

static void stop_doubting(struct weft_peer *peer)
{
	struct weft_map *doubted = &weft_worker_of(peer)->gaps.doubted;

	if (weft_map_get(doubted, key_of(peer)) == peer)
		weft_map_remove(doubted, key_of(peer));
	if (!doubted->count)
		weft_map_clear(doubted);
}

struct weft_peer *weft_gap_peer(struct weft_worker *worker, uint64_t key)
{
	struct weft_peer *peer = weft_map_get(&worker->gaps.doubted, key);

	if (!peer || weft_peer_is_in_doubt(peer))
		return peer;
	stop_doubting(peer);
	return NULL;
}

static void forget_known_gaps(struct weft_worker *worker)
{
	struct weft_cq_ring *ring = worker->ep.cqs[WEFT_TX].ring;

	if (!ring || atomic_load(&ring->taken) >= worker->gaps.last)
		weft_map_clear(&worker->gaps.entries);
}

int weft_gap_refuse(struct weft_ep_state *ep, const struct weft_request *request,
		    const struct weft_name *name)
{
	struct weft_worker *worker = ep->worker;
	struct weft_cq_producer *cq = &ep->cqs[WEFT_TX];
	struct weft_error error = { FI_ECONNRESET,
				    "it would have passed earlier messages that may be lost" };
	uintptr_t gap;

	if (likely(!worker->gaps.entries.count))
		return 0;
	forget_known_gaps(worker);
	gap = (uintptr_t)weft_map_get(&worker->gaps.entries,
				      weft_ctx_key(weft_name_id(name), request->ctx_index));
	if (!gap || atomic_load(&cq->ring->taken) >= gap)
		return 0;
	if (!weft_cq_reserve(cq))
		return -FI_ENOMEM;
	if (!weft_error_is_carried(cq, request->context) && !weft_error_was_said(name, NULL))
		weft_error_say(weft_request_text(request), name, error);
	weft_request_fail(ep, request, error.code,
			  weft_format_detail(name, WEFT_LINK_KINDS, error.cause), true);
	return 1;
}

bool weft_gap_exists(struct weft_peer *peer)
{
	stop_doubting(peer);
	if (peer->channel.opened && weft_channel_was_read(&peer->channel))
		weft_ack_confirm(peer, peer->sends);
	/* This side ends a connection only when they have left. */
	return peer->channel.error != FI_ECANCELED && weft_peer_is_in_doubt(peer);
}

void weft_gap_report(struct weft_peer *peer, bool told)
{
	struct weft_error error = { peer->channel.error, peer->channel.cause };
	struct weft_worker *worker = weft_worker_of(peer);
	struct weft_ep_state *ep = peer->ep;
	struct weft_cq_producer *cq = &ep->cqs[WEFT_TX];
	char name[WEFT_NAME_TEXT_MAX];

	/* Two sides that close at once both discard, and FI_SHUTDOWN says that one has. */
	if (weft_peer_is_closing(peer) && (ep->closing || ep->peer_name))
		return;
	weft_count(&worker->stats, gaps);
	if (ep->closing || !cq->ring || (!told && !weft_cq_reserve(cq))) {
		if (!weft_error_was_said(weft_peer_name(peer), error.cause))
			weft_print_stderr("peer %s: %s", weft_name_text(&peer->channel.name, name),
					  error.cause);
		if (!told)
			weft_count_event(ep, WEFT_EVENT_SEND, 0, true);
		return;
	}
	if (!told)
		weft_request_report(peer, &(struct weft_request){ .opcode = WEFT_OP_SEND }, error);
	if (ep != &worker->ep)
		return;
	forget_known_gaps(worker);
	worker->gaps.last = atomic_load(&cq->ring->pushed);
	weft_map_put(&worker->gaps.entries, key_of(peer), (void *)(uintptr_t)worker->gaps.last);
}
