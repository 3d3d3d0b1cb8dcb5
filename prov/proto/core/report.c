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

void weft_request_report(struct weft_peer *peer, const struct weft_request *request,
			 struct weft_error error)
{
	if (likely(!error.code))
		weft_report_success(peer->ep, request->opcode, request->flags, request->context,
				    request->length, request->counter);
	else
		weft_request_fail(peer->ep, request, error.code, weft_error_detail(peer, error),
				  !peer->channel.opened);
}
