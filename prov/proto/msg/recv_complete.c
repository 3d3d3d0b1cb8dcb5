#include <weft/base/alloc.h>
#include "proto/core/av_cache.h"
#include "recv_complete.h"

struct weft_ep_state *weft_rxq_reporter(struct weft_rxq *rxq)
{
	struct weft_ep_state *ep;

	weft_list_for_each(ep, &rxq->eps, rxq_node) {
		if (ep->cqs[WEFT_RX].ring)
			return ep;
	}
	return weft_list_first(&rxq->eps, struct weft_ep_state, rxq_node);
}

int weft_recv_report_error(struct weft_rxq *rxq, const struct weft_recv_request *request,
			   const struct weft_peer *peer, struct weft_error error, bool cancellable)
{
	struct weft_completion completion = {
		.context = request->context,
		.flags = FI_RECV | (request->flags & (FI_MSG | FI_TAGGED | FI_MULTI_RECV)),
		.tag = request->tag,
		.source = FI_ADDR_NOTAVAIL,
		.error = error.code,
		.cancellable = cancellable,
	};
	struct weft_ep_state *ep = weft_rxq_reporter(rxq);

	if (!ep)
		return -FI_ENOCQ;
	if (!weft_cq_reserve(&ep->cqs[WEFT_RX]))
		return -FI_ENOMEM;
	if (!ep->closing && !weft_error_is_carried(&ep->cqs[WEFT_RX], request->context))
		weft_error_say("a receive", weft_peer_name(peer), error);
	completion.detail = weft_error_detail(peer, error);
	weft_cq_push(&ep->cqs[WEFT_RX], &completion);
	if (error.code != FI_ENOMSG)
		weft_count_event(ep, WEFT_EVENT_RECV, request->counter, true);
	return 0;
}

bool weft_recv_fail(struct weft_recv *receive, const struct weft_peer *peer,
		    struct weft_error error, bool cancellable)
{
	if (weft_recv_report_error(receive->rxq, &receive->request, peer, error, cancellable) ==
	    -FI_ENOMEM)
		return false;
	weft_recv_retire(receive);
	weft_recv_free(receive);
	return true;
}

static WEFT_COLD void explain(struct weft_recv_end *end)
{
	static const struct weft_error truncated = { FI_ETRUNC,
						     "the message is longer than the buffer" };
	struct weft_completion *completion = &end->completion;
	const struct weft_sender *sender;

	if (end->error.code) {
		completion->length = 0;
		completion->lost = 0;
	} else {
		end->error = truncated;
	}
	completion->error = end->error.code;
	if (!end->ep->closing &&
	    !weft_error_is_carried(&end->ep->cqs[WEFT_RX], completion->context))
		weft_error_say("a receive", weft_peer_name(end->peer) ?: end->name, end->error);
	if (end->peer) {
		completion->detail = weft_error_detail(end->peer, end->error);
		return;
	}
	/* Only an unexpected message can be without its peer. */
	sender = weft_container(end->name, struct weft_sender, name);
	completion->detail = weft_format_detail(&sender->name, sender->link, end->error.cause);
}

static WEFT_COLD void name_unknown_sender(struct weft_recv_end *end)
{
	struct weft_worker *worker = end->ep->worker;
	struct weft_name *name;

	if (weft_sender_look_up(worker, end->name, &end->completion.source))
		return;
	end->completion.source = atomic_load(&worker->av->key_id);
	name = weft_malloc(sizeof(*name));
	if (name)
		*name = *end->name;
	end->completion.error = FI_EADDRNOTAVAIL;
	end->completion.detail = name;
}

/*
 * A buffer's release is never silent, and never rides on an error. It takes the second entry that
 * each of its messages reserves.
 */
static void push_multi(struct weft_recv_end *end, bool wanted)
{
	struct weft_cq_producer *cq = &end->ep->cqs[WEFT_RX];
	struct weft_recv *multi = end->multi;
	struct weft_ep_state *reporter = NULL;
	bool released = multi->retired && !multi->gets;
	bool rides = released && wanted && !end->completion.error && !multi->cancelled;
	struct weft_completion release = {
		.context = multi->request.context,
		.flags = FI_MULTI_RECV | (multi->cancelled ? FI_RECV | FI_MSG : 0),
		.source = FI_ADDR_NOTAVAIL,
		.error = multi->cancelled ? FI_ECANCELED : 0,
	};

	end->completion.flags |= rides ? FI_MULTI_RECV : 0;
	if (wanted)
		weft_cq_push(cq, &end->completion);
	else
		weft_cq_unreserve(cq);
	/* A shared buffer outlives an endpoint that closes while it fills a part. */
	if (released && end->ep->closing && !cq->ring)
		reporter = weft_rxq_reporter(multi->rxq);
	if (reporter && weft_cq_reserve(&reporter->cqs[WEFT_RX]))
		weft_cq_push(&reporter->cqs[WEFT_RX], &release);
	if (released && !rides)
		weft_cq_push(cq, &release);
	else
		weft_cq_unreserve(cq);
	if (!released)
		return;
	if (multi->cancelled)
		weft_count_event(end->ep, WEFT_EVENT_RECV, multi->request.counter, true);
	weft_recv_free(multi);
}

void weft_recv_report(struct weft_recv_end *end)
{
	struct weft_ep_state *ep = end->ep;
	struct weft_completion *completion = &end->completion;
	struct weft_cq_producer *cq = &ep->cqs[WEFT_RX];
	bool wanted;

	completion->source = weft_sender_address(ep, end->source, end->name);
	if (unlikely(end->error.code || completion->lost))
		explain(end);
	else if (unlikely(ep->attr.caps & FI_SOURCE_ERR) && completion->source == FI_ADDR_NOTAVAIL)
		name_unknown_sender(end);

	wanted = completion->error || weft_cq_wants(cq, end->flags);
	if (end->multi)
		push_multi(end, wanted);
	else if (wanted)
		weft_cq_push(cq, completion);
	else
		weft_cq_unreserve(cq);
	weft_count_event(ep, WEFT_EVENT_RECV, end->counter, end->error.code);
}

void weft_recv_report_peek(const struct weft_arrival *arrival, void *context)
{
	struct weft_completion completion =
		weft_recv_entry(&arrival->rts.eager, context, NULL, arrival->rts.length);

	completion.source = weft_sender_address(arrival->ep, arrival->source, arrival->name);
	weft_cq_push(&arrival->ep->cqs[WEFT_RX], &completion);
}
