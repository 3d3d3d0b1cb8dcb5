#include "caps.h"

static uint64_t with_modifiers(uint64_t caps)
{
	if ((caps & (FI_MSG | FI_TAGGED)) && !(caps & WEFT_MSG_MODIFIERS))
		caps |= WEFT_MSG_MODIFIERS;
	if ((caps & (FI_RMA | FI_ATOMIC)) && !(caps & WEFT_RMA_MODIFIERS))
		caps |= WEFT_RMA_MODIFIERS;
	return caps;
}

static uint64_t complete(uint64_t caps)
{
	return with_modifiers(caps & WEFT_CLASS_CAPS ? caps : caps | WEFT_CLASS_CAPS);
}

uint64_t weft_caps_narrow(uint64_t caps, uint64_t asked)
{
	return caps & (complete(asked) | ~(WEFT_CLASS_CAPS | WEFT_MODIFIERS));
}

/* A class that only a context asks for implies only the modifiers of that context's side. */
static uint64_t context_adds(uint64_t caps, uint64_t asked, uint64_t side)
{
	return asked | (with_modifiers(asked & ~(caps & WEFT_CLASS_CAPS)) & side);
}

static uint64_t caps_asked(const struct fi_info *info, uint64_t fallback)
{
	uint64_t tx = WEFT_HINT(info, tx_attr, caps), rx = WEFT_HINT(info, rx_attr, caps);
	uint64_t caps = complete(info->caps ?: fallback);

	/* One that speaks through its contexts alone gives peers only the rights that it names. */
	if (!info->caps && (tx | rx) & WEFT_CLASS_CAPS)
		caps &= with_modifiers(rx) | ~(WEFT_REMOTE_MODIFIERS | FI_RMA_EVENT);
	return caps;
}

uint64_t weft_caps_of_endpoint(const struct fi_info *info)
{
	return caps_asked(info,
			  WEFT_HINT(info, rx_attr, caps) & ~(WEFT_CLASS_CAPS | WEFT_MODIFIERS));
}

uint64_t weft_caps_for_hints(const struct fi_info *hints)
{
	uint64_t caps = caps_asked(hints, WEFT_DEFAULT_CAPS);

	caps |= context_adds(caps, WEFT_HINT(hints, tx_attr, caps), WEFT_TX_CAPS) |
		context_adds(caps, WEFT_HINT(hints, rx_attr, caps), WEFT_RX_CAPS) |
		WEFT_HINT(hints, domain_attr, caps) | FI_LOCAL_COMM | FI_REMOTE_COMM;
	if (caps & FI_SOURCE_ERR)
		caps |= FI_SOURCE;
	return with_modifiers(caps);
}
