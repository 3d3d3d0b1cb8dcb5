/* What a context may post: whatever a queue or a counter would tell the failure of. */
#include <weft/base/log.h>
#include "api/endpoint.h"

static bool asks_to_post(const struct weft_context *context, enum weft_side side)
{
	uint64_t caps = context->sides & WEFT_SIDE_BIT(side) ? context->caps[side] : 0;

	return (caps & (FI_MSG | FI_TAGGED) && caps & WEFT_MSG_MODIFIERS) ||
	       (caps & (FI_RMA | FI_ATOMIC) && caps & (FI_READ | FI_WRITE));
}

void weft_context_direct(struct weft_context *context, uint64_t caps)
{
	caps &= WEFT_DIRECTED_CAPS;
	if (caps == FI_EXACT_DIRECTED_RECV)
		caps |= FI_DIRECTED_RECV;
	store_relaxed(&context->directed, caps);
}

static bool has_counter(const struct weft_lane *lane)
{
	for (enum weft_event event = 0; event < WEFT_EVENTS; event++) {
		if (lane->cntr[event])
			return true;
	}
	return false;
}

/* One that has a counter may do without queues. It can then post only what is counted. */
int weft_context_check_queues(const struct weft_context *context)
{
	for (enum weft_side side = 0; side < WEFT_SIDES; side++) {
		if (!asks_to_post(context, side) || context->lane->cq[side] ||
		    has_counter(context->lane))
			continue;
		weft_warn(EP_CTRL, "the endpoint can %s, and has no completion queue for that",
			  side == WEFT_TX ? "transmit" : "receive");
		return -FI_ENOCQ;
	}
	return 0;
}

static bool is_heard(const struct weft_lane *lane, enum weft_side side, enum weft_event event)
{
	return lane->cq[side] || lane->cntr[event];
}

void weft_context_allow(struct weft_context *context)
{
	unsigned int bits = 0;

	for (enum weft_verb verb = 0; context->port && verb < WEFT_VERBS; verb++)
		bits |= is_heard(context->lane, WEFT_TX, weft_verb_event(verb)) ?
				WEFT_MAY_POST(verb) :
				0;
	/* A shared receive context reports through its endpoints. */
	if (context->inbox && (!context->lane || is_heard(context->lane, WEFT_RX, WEFT_EVENT_RECV)))
		bits |= WEFT_MAY_RECEIVE;
	if (!context->domain->remaps)
		bits |= WEFT_MAY_TRUSTING(bits);
	store_relaxed(&context->allowed, bits);
}

int weft_context_refusal(const struct weft_context *context, enum weft_side side)
{
	if (side == WEFT_TX ? !context->port : !context->inbox)
		return context->sides & WEFT_SIDE_BIT(side) ? -FI_EOPBADSTATE : -FI_ENOSYS;
	weft_warn(EP_DATA, "neither a completion queue nor a counter is bound for this operation");
	return -FI_ENOCQ;
}
