/*
 * A faster weft_ep_post() for a small request, with the same results.
 *
 * Locking: these take the worker's owner lock.
 */
#pragma once

#include <weft/proto/ep_state.h>

#define WEFT_SMALL_MAX 2048
/* A write or read up to this is small if the NIC does it, in one offload. */
#define WEFT_SMALL_RMA_MAX (16 << 10)

/* What an address that no AV table holds is passed as. */
#define WEFT_NO_DEST UINT64_MAX
#define WEFT_DEST_INDEX_BITS 48
#define WEFT_DEST_CTX_BITS 8

/*
 * One buffer of 1 to weft_small_max() bytes, or a weft_is_word_op() on one element, with none of the
 * opcode's weft_slow_flags(). Only the fields that the opcode has are set.
 */
struct weft_small_request {
	uint64_t dest;
	uint64_t flags;
	void *context;
	void *buffer; /* a read's result; else the source */
	union {
		struct {
			uint64_t address, key;
		};
		struct {
			uint64_t tag, data;
		};
	};
	union {
		struct {
			size_t length;
			struct weft_region *region;
		};
		struct {
			void *result, *compare;
		};
	};
};

typedef ssize_t weft_post_fast_fn(struct weft_ep_state *ep, const struct weft_small_request *small);
weft_post_fast_fn weft_fast_write, weft_fast_read, weft_fast_add, weft_fast_fetch_add,
	weft_fast_swap, weft_fast_send, weft_fast_send_tagged;

WEFT_INLINE weft_post_fast_fn *weft_post_fast(enum weft_opcode opcode)
{
	static weft_post_fast_fn *const calls[WEFT_OPCODES] = {
		[WEFT_OP_WRITE] = weft_fast_write,	 [WEFT_OP_READ] = weft_fast_read,
		[WEFT_OP_ATOMIC] = weft_fast_add,	 [WEFT_OP_FETCH] = weft_fast_fetch_add,
		[WEFT_OP_COMPARE] = weft_fast_swap,	 [WEFT_OP_SEND] = weft_fast_send,
		[WEFT_OP_TSEND] = weft_fast_send_tagged,
	};

	return calls[opcode];
}

WEFT_INLINE size_t weft_small_max(enum weft_opcode opcode)
{
	return opcode == WEFT_OP_WRITE || opcode == WEFT_OP_READ ? WEFT_SMALL_RMA_MAX :
								   WEFT_SMALL_MAX;
}

WEFT_INLINE uint64_t weft_slow_flags(enum weft_opcode opcode)
{
	return FI_FENCE | FI_MORE | (weft_opcode_is_send(opcode) ? 0 : FI_REMOTE_CQ_DATA);
}

/* An index into the AV table and a context index, as one number. */
static inline uint64_t weft_dest_key(fi_addr_t index, uint64_t ctx_index)
{
	if (unlikely(index >> WEFT_DEST_INDEX_BITS || ctx_index >> WEFT_DEST_CTX_BITS))
		return WEFT_NO_DEST;
	return index << WEFT_DEST_CTX_BITS | ctx_index;
}

/* Nothing in the plugin sets this. A test's build does, to send everything down the general path. */
extern bool weft_no_fast_path __attribute__((visibility("hidden")));
