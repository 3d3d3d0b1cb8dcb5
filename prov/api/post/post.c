#include "post.h"

ssize_t weft_small_submit_any(const struct weft_context *context, enum weft_opcode opcode,
			      struct weft_small_request *small, fi_addr_t address)
{
	unsigned int bits = context->rx_ctx_bits;

	small->dest = bits ? weft_dest_key(weft_av_index(bits, address),
					   weft_av_ctx_index(bits, address)) :
			     WEFT_NO_DEST;
	return weft_post_fast(opcode)(context->state, small);
}
