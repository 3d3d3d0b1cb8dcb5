/*
 * A transport's way into a completion queue. Work that may give an entry claims room first; the
 * sink reserves for many claims at once, so a claim seldom takes the queue's lock.
 *
 * Locking: the owner lock.
 */
#pragma once

#include <stdlib.h>
#include <weft/proto/queue.h>
#include <weft/proto/request.h>

#define WEFT_SINK_BATCH 32

struct weft_sink {
	struct weft_queue *queue; /* or NULL: entries are dropped */
	bool selective;
	size_t claims, reserved;
};

static inline bool weft_sink_cover(struct weft_sink *sink, size_t claims)
{
	if (likely(sink->reserved >= claims) || !sink->queue)
		return true;
	if (weft_queue_reserve(sink->queue, claims - sink->reserved + WEFT_SINK_BATCH))
		return false;
	sink->reserved = claims + WEFT_SINK_BATCH;
	return true;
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

WEFT_INLINE void weft_sink_push(struct weft_sink *sink, const struct weft_completion *completion)
{
	sink->claims--;
	/* A claim from before the queue was bound has no reservation yet. */
	if (likely(sink->reserved) || (sink->queue && weft_sink_cover(sink, 1))) {
		sink->reserved--;
		weft_queue_push(sink->queue, completion);
	} else if (completion->error) {
		free(completion->detail);
	}
}

/* Whether success gives an entry. */
static inline bool weft_sink_wants(const struct weft_sink *sink, uint64_t flags)
{
	return sink->queue && !(flags & WEFT_SILENT) && (flags & FI_COMPLETION || !sink->selective);
}

/* The lock is the one held. */
static inline void weft_sink_bind(struct weft_sink *sink, struct weft_queue *queue, bool selective,
				  struct weft_lock *const *owner_lock)
{
	if (sink->queue) {
		weft_queue_unreserve(sink->queue, sink->reserved);
		weft_queue_leave(sink->queue);
	}
	if (queue)
		weft_queue_join(queue, owner_lock);
	sink->queue = queue;
	sink->selective = selective;
	sink->reserved = 0;
}
