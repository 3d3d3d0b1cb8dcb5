/*
 * A transport's way into a completion queue. Work that may give an entry claims room first; the
 * sink reserves for many claims at once, so a claim seldom takes the queue's lock.
 *
 * Locking: the owner lock.
 */
#pragma once

#include <weft/proto/queue.h>
#include <weft/proto/request.h>

/* No request has this flag. */
#define WEFT_SINK_BOUND (UINT64_C(1) << 62)

struct weft_sink {
	struct weft_queue *queue; /* or NULL: entries are dropped */
	uint64_t
		implied; /* WEFT_SINK_BOUND with a queue, and FI_COMPLETION unless it is selective */
	size_t claims, reserved;
};

bool weft_sink_reserve(struct weft_sink *sink, size_t claims);

static inline bool weft_sink_cover(struct weft_sink *sink, size_t claims)
{
	return likely(sink->reserved >= claims) || !sink->queue || weft_sink_reserve(sink, claims);
}

/* False when memory has run out. A claim ends in a push or a skip. */
static inline bool weft_sink_claim(struct weft_sink *sink)
{
	if (unlikely(!weft_sink_cover(sink, sink->claims + 1)))
		return false;
	sink->claims++;
	return true;
}

static inline void weft_sink_skip(struct weft_sink *sink)
{
	sink->claims--;
}

void weft_sink_push_locking(struct weft_sink *sink, const struct weft_completion *completion);

/* Whether a push needs no lock and no reservation. */
static inline bool weft_sink_is_direct(const struct weft_sink *sink)
{
	return sink->reserved && sink->queue->has_one_writer;
}

WEFT_INLINE void weft_sink_push_directly(struct weft_sink *sink,
					 const struct weft_completion *completion)
{
	struct weft_queue *queue = sink->queue;

	sink->claims--;
	sink->reserved--;
	weft_queue_put(queue, completion);
	weft_wait_wake(&queue->wait);
}

WEFT_INLINE void weft_sink_push(struct weft_sink *sink, const struct weft_completion *completion)
{
	if (likely(weft_sink_is_direct(sink))) {
		weft_sink_push_directly(sink, completion);
	} else {
		/* Field by field, so that the other way need not build the completion in memory. */
		struct weft_completion copy;

		weft_completion_copy(&copy, completion);
		weft_sink_push_locking(sink, &copy);
	}
}

/* Whether success gives an entry. */
static inline bool weft_sink_wants(const struct weft_sink *sink, uint64_t flags)
{
	return ((flags | sink->implied) & (WEFT_SINK_BOUND | FI_COMPLETION | WEFT_SILENT)) ==
	       (WEFT_SINK_BOUND | FI_COMPLETION);
}

/* The lock is the one held. */
void weft_sink_bind(struct weft_sink *sink, struct weft_queue *queue, bool selective,
		    struct weft_lock *const *owner_lock);

static inline void weft_sink_unbind(struct weft_sink *sink)
{
	weft_sink_bind(sink, NULL, false, NULL);
}
