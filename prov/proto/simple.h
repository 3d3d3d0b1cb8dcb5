/* Reading a simple request. Where a verb is passed beside one, it is that request's. */
#pragma once

#include <weft/proto/express.h>
#include "arbiter.h"
#include "op.h"

WEFT_INLINE size_t weft_simple_length(const struct weft_simple *simple, enum weft_verb verb)
{
	return weft_verb_is_atomic(verb) ? sizeof(uint64_t) : simple->length;
}

/* NULL for a verb that has none. */
WEFT_INLINE void *weft_simple_result(const struct weft_simple *simple, enum weft_verb verb)
{
	if (verb == WEFT_READ)
		return simple->buffer;
	return weft_verb_fetches(verb) ? simple->result : NULL;
}

WEFT_INLINE struct weft_range weft_simple_range(const struct weft_simple *simple,
						enum weft_verb verb)
{
	return (struct weft_range){ simple->address, weft_simple_length(simple, verb),
				    simple->key };
}

WEFT_INLINE struct weft_word_update weft_simple_update(const struct weft_simple *simple,
						       enum weft_verb verb)
{
	struct weft_word_update update = { .swap = verb == WEFT_COMPARE_ATOMIC };

	memcpy(&update.operand, simple->buffer, sizeof(uint64_t));
	if (update.swap)
		memcpy(&update.compare, simple->compare, sizeof(uint64_t));
	return update;
}

/* Signed and unsigned words add and swap alike. */
#define WEFT_SIMPLE_DATATYPE FI_UINT64

WEFT_INLINE uint8_t weft_simple_op(enum weft_verb verb)
{
	return verb == WEFT_COMPARE_ATOMIC ? FI_CSWAP : FI_SUM;
}

WEFT_INLINE void weft_simple_list(struct weft_buffers *list, bool used, void *buffer, size_t length,
				  struct weft_region *region)
{
	list->count = used;
	if (used) {
		list->iov[0] = (struct iovec){ buffer, length };
		list->region[0] = region;
	}
}

WEFT_INLINE struct weft_region *weft_simple_region(const struct weft_simple *simple,
						   enum weft_verb verb)
{
	return weft_verb_is_atomic(verb) ? NULL : simple->region;
}

/* Writes out as much of the request as taking an answer and reporting it need. */
WEFT_INLINE void weft_simple_outline(struct weft_request *request, const struct weft_simple *simple,
				     enum weft_verb verb)
{
	request->verb = verb;
	request->flags = simple->flags;
	request->context = simple->context;
	request->counter = 0;
	request->length = weft_simple_length(simple, verb);
	weft_simple_list(&request->result, weft_verb_has_result(verb),
			 weft_simple_result(simple, verb), request->length,
			 weft_simple_region(simple, verb));
}

/* Writes out the rest, but for the peer. */
WEFT_INLINE void weft_simple_detail(struct weft_request *request, const struct weft_simple *simple,
				    enum weft_verb verb)
{
	size_t length = weft_simple_length(simple, verb);
	bool atomic = weft_verb_is_atomic(verb), send = weft_verb_is_send(verb);

	request->datatype = atomic ? WEFT_SIMPLE_DATATYPE : 0;
	request->op = atomic ? weft_simple_op(verb) : 0;
	request->range_count = !send;
	if (send) {
		request->tag = simple->tag;
		request->data = simple->data;
	} else {
		request->range[0] = weft_simple_range(simple, verb);
	}
	weft_simple_list(&request->source, verb != WEFT_READ, simple->buffer, length,
			 weft_simple_region(simple, verb));
	weft_simple_list(&request->compare, verb == WEFT_COMPARE_ATOMIC,
			 verb == WEFT_COMPARE_ATOMIC ? simple->compare : NULL, length, NULL);
}
