/* What a context may post: what its capabilities cover, and a queue or a counter would tell of. */
#include <weft/base/log.h>
#include "api/endpoint.h"

static bool covers(const struct weft_context *context, enum weft_side side, uint64_t caps)
{
	return context->sides & WEFT_SIDE_BIT(side) && (context->caps[side] & caps) == caps;
}

/* The WEFT_MAY_ bits of one side, by its capabilities alone. */
static unsigned int capable(const struct weft_context *context, enum weft_side side)
{
	unsigned int bits = 0;

	if (side == WEFT_RX)
		return (covers(context, side, FI_MSG | FI_RECV) ? WEFT_MAY_RECEIVE(WEFT_CLASS_MSG) :
								  0) |
		       (covers(context, side, FI_TAGGED | FI_RECV) ?
				WEFT_MAY_RECEIVE(WEFT_CLASS_TAGGED) :
				0);
	for (enum weft_verb verb = 0; verb < WEFT_VERBS; verb++)
		bits |= covers(context, side, weft_verb_flags(verb)) ? WEFT_MAY_POST(verb) : 0;
	return bits;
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
		if (!capable(context, side) || context->lane->cq[side] ||
		    has_counter(context->lane))
			continue;
		weft_warn(EP_CTRL, "the endpoint can %s, and has no completion queue for that",
			  side == WEFT_TX ? "transmit" : "receive");
		return -FI_ENOCQ;
	}
	return 0;
}

void weft_context_allow(struct weft_context *context)
{
	unsigned int bits = capable(context, WEFT_TX);
	const struct weft_lane *lane = context->lane;

	for (enum weft_verb verb = 0; lane && verb < WEFT_VERBS; verb++) {
		if (!lane->cq[WEFT_TX] && !lane->cntr[weft_verb_event(verb)])
			bits &= ~WEFT_MAY_POST(verb);
	}
	/* A shared receive context reports through its endpoints. */
	if (!lane || lane->cq[WEFT_RX] || lane->cntr[WEFT_EVENT_RECV])
		bits |= capable(context, WEFT_RX);
	store_relaxed(&context->allowed, bits);
}

int weft_context_refusal(const struct weft_context *context, enum weft_side side)
{
	return context->sides & WEFT_SIDE_BIT(side) ? -FI_EOPBADSTATE : -FI_ENOSYS;
}

int weft_context_denial(const struct weft_context *context, enum weft_side side, uint64_t caps)
{
	uint64_t missing = caps & ~context->caps[side];
	char text[128];

	if (side == WEFT_TX ? !context->port : !context->inbox)
		return weft_context_refusal(context, side);
	if (!missing) {
		weft_warn(EP_DATA,
			  "neither a completion queue nor a counter is bound for this operation");
		return -FI_ENOCQ;
	}
	weft_warn(EP_DATA, "the endpoint was opened without %s",
		  fi_tostr_r(text, sizeof(text), &missing, FI_TYPE_CAPS));
	return -FI_EOPNOTSUPP;
}
