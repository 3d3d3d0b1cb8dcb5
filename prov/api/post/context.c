#include <weft/base/log.h>
#include "context.h"

const struct weft_options weft_default_options = {
	.size_max = { WEFT_TRANSFER_MAX, WEFT_TRANSFER_MAX, WEFT_TRANSFER_MAX,
		      WEFT_ATOMIC_BYTES_MAX },
	.inject_max = { WEFT_INJECT_MAX, WEFT_INJECT_MAX, WEFT_INJECT_MAX, WEFT_INJECT_MAX },
	.min_multi_recv = 64,
};

struct weft_ep *weft_ep_of(struct fid *fid)
{
	static const size_t classes[] = { FI_CLASS_EP,	   FI_CLASS_SEP,     FI_CLASS_TX_CTX,
					  FI_CLASS_RX_CTX, FI_CLASS_STX_CTX, FI_CLASS_SRX_CTX };
	struct weft_ep *ep = NULL;

	for (size_t i = 0; i < ARRAY_SIZE(classes) && !ep; i++)
		ep = weft_fid_as(fid, classes[i]);
	return ep;
}

static bool asks_to_post(const struct weft_context *context, enum weft_side side)
{
	uint64_t caps = context->sides & WEFT_SIDE_BIT(side) ? context->caps[side] : 0;

	return (caps & (FI_MSG | FI_TAGGED) && caps & WEFT_MSG_MODIFIERS) ||
	       (caps & (FI_RMA | FI_ATOMIC) && caps & (FI_READ | FI_WRITE));
}

void weft_context_set_directed(struct weft_context *context, uint64_t caps)
{
	caps &= WEFT_DIRECTED_CAPS;
	if (caps == FI_EXACT_DIRECTED_RECV)
		caps |= FI_DIRECTED_RECV;
	store_relaxed(&context->directed, caps);
}

static bool has_counter(const struct weft_bindings *bindings)
{
	for (enum weft_event event = 0; event < WEFT_EVENTS; event++) {
		if (bindings->cntr[event])
			return true;
	}
	return false;
}

/* One that has a counter may do without queues. It can then post only what is counted. */
int weft_context_check_queues(const struct weft_context *context)
{
	for (enum weft_side side = 0; side < WEFT_SIDES; side++) {
		if (!asks_to_post(context, side) || context->bindings->cq[side] ||
		    has_counter(context->bindings))
			continue;
		weft_warn(EP_CTRL, "the endpoint can %s, and has no completion queue for that",
			  side == WEFT_TX ? "transmit" : "receive");
		return -FI_ENOCQ;
	}
	return 0;
}

static bool is_reported(const struct weft_bindings *bindings, enum weft_side side,
			enum weft_event event)
{
	return bindings->cq[side] || bindings->cntr[event];
}

/* It may post whatever a completion queue or a counter would report the failure of. */
void weft_context_update_allowed(struct weft_context *context)
{
	unsigned int bits = 0;

	for (enum weft_opcode opcode = 0; context->state && opcode < WEFT_OPCODES; opcode++)
		bits |= is_reported(context->bindings, WEFT_TX, weft_opcode_event(opcode)) ?
				WEFT_MAY_POST(opcode) :
				0;
	/* A shared receive context reports through its endpoints. */
	if (context->rxq &&
	    (!context->bindings || is_reported(context->bindings, WEFT_RX, WEFT_EVENT_RECV)))
		bits |= WEFT_MAY_RECEIVE;
	if (!context->domain->remaps)
		bits |= WEFT_MAY_UNCHECKED(bits);
	store_relaxed(&context->allowed, bits);
}

int weft_context_post_error(const struct weft_context *context, enum weft_side side)
{
	if (side == WEFT_TX ? !context->state : !context->rxq)
		return context->sides & WEFT_SIDE_BIT(side) ? -FI_EOPBADSTATE : -FI_ENOSYS;
	weft_warn(EP_DATA, "neither a completion queue nor a counter is bound for this operation");
	return -FI_ENOCQ;
}
