#include "report.h"

void weft_report_entry(struct weft_ep_state *ep, enum weft_opcode opcode, void *context,
		       size_t length, uint64_t counter)
{
	struct weft_completion completion = weft_success_of(opcode, context, length);

	weft_cq_push(&ep->cqs[WEFT_TX], &completion);
	weft_count_event(ep, weft_opcode_event(opcode), counter, false);
}

void weft_request_fail(struct weft_ep_state *ep, const struct weft_request *request, int error,
		       char *detail, bool cancellable)
{
	struct weft_completion completion = {
		.context = request->context,
		.flags = weft_opcode_flags(request->opcode),
		.source = FI_ADDR_NOTAVAIL,
		.error = error,
		.cancellable = cancellable,
	};

	completion.detail = detail;
	weft_cq_push(&ep->cqs[WEFT_TX], &completion);
	weft_count_event(ep, weft_opcode_event(request->opcode), request->counter, true);
}

const char *weft_request_text(const struct weft_request *request)
{
	bool injected = request->flags & FI_INJECT;

	if (weft_opcode_is_send(request->opcode))
		return injected ? "an injected send" : "a send";
	if (weft_opcode_is_atomic(request->opcode))
		return injected ? "an injected atomic" : "an atomic";
	if (request->opcode == WEFT_OP_READ)
		return "a read";
	return injected ? "an injected write" : "a write";
}

/* A close discards what has not completed. Of the rest, worker/gap.c tells if the peer is lost. */
static WEFT_COLD void report_failure(struct weft_peer *peer, const struct weft_request *request,
				     struct weft_error error)
{
	struct weft_ep_state *ep = peer->ep;

	if (ep->closing ? request->flags & WEFT_SILENT && !peer->channel.error :
			  !weft_error_is_carried(&ep->cqs[WEFT_TX], request->context))
		weft_error_say(weft_request_text(request), weft_peer_name(peer), error);
	weft_request_fail(ep, request, error.code, weft_error_detail(peer, error),
			  !peer->channel.opened);
}

void weft_request_report(struct weft_peer *peer, const struct weft_request *request,
			 struct weft_error error)
{
	if (likely(!error.code))
		weft_report_success(peer->ep, request->opcode, request->flags, request->context,
				    request->length, request->counter);
	else
		report_failure(peer, request, error);
}
