/*
 * A faster weft_port_post() for a simple request, with the same results.
 *
 * Locking: these take the transport's owner lock.
 */
#pragma once

#include <weft/proto/port.h>

#define WEFT_EXPRESS_MAX 2048

/* What an address that no directory holds is passed as. */
#define WEFT_NO_ROUTE UINT64_MAX
#define WEFT_ROUTE_LANE_BITS 8

/*
 * One buffer of 1 to WEFT_EXPRESS_MAX bytes, or a weft_is_word_op() on one element, with none of the
 * verb's hurdles among its flags. Only the fields that the verb has are set.
 */
struct weft_simple {
	uint64_t route;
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

typedef int weft_express(struct weft_port *port, const struct weft_simple *simple);
weft_express weft_express_write, weft_express_read, weft_express_add, weft_express_fetch_add,
	weft_express_swap, weft_express_send, weft_express_send_tagged;

WEFT_INLINE weft_express *weft_express_for(enum weft_verb verb)
{
	static weft_express *const calls[WEFT_VERBS] = {
		[WEFT_WRITE] = weft_express_write,
		[WEFT_READ] = weft_express_read,
		[WEFT_ATOMIC] = weft_express_add,
		[WEFT_FETCH_ATOMIC] = weft_express_fetch_add,
		[WEFT_COMPARE_ATOMIC] = weft_express_swap,
		[WEFT_SEND] = weft_express_send,
		[WEFT_SEND_TAGGED] = weft_express_send_tagged,
	};

	return calls[verb];
}

WEFT_INLINE uint64_t weft_express_hurdles(enum weft_verb verb)
{
	return FI_FENCE | FI_MORE | (weft_verb_is_send(verb) ? 0 : FI_REMOTE_CQ_DATA);
}

/* An index into the directory and a lane, as one number. */
static inline uint64_t weft_route(fi_addr_t index, uint64_t lane)
{
	if (unlikely(index >> 48 || lane >> WEFT_ROUTE_LANE_BITS))
		return WEFT_NO_ROUTE;
	return index << WEFT_ROUTE_LANE_BITS | lane;
}
