#include <stdlib.h>
#include "sink.h"

#define BATCH 32

bool weft_sink_reserve(struct weft_sink *sink, size_t claims)
{
	if (weft_queue_reserve(sink->queue, claims - sink->reserved + BATCH))
		return false;
	sink->reserved = claims + BATCH;
	return true;
}

void weft_sink_push_locking(struct weft_sink *sink, const struct weft_completion *completion)
{
	sink->claims--;
	/* A claim from before the queue was bound has no reservation yet. */
	if (likely(sink->queue && weft_sink_cover(sink, 1))) {
		sink->reserved--;
		weft_queue_push(sink->queue, completion);
	} else if (completion->error) {
		free(completion->detail);
	}
}

void weft_sink_bind(struct weft_sink *sink, struct weft_queue *queue, bool selective,
		    struct weft_lock *const *owner_lock)
{
	if (sink->queue) {
		weft_queue_unreserve(sink->queue, sink->reserved);
		weft_queue_leave(sink->queue);
	}
	if (queue)
		weft_queue_join(queue, owner_lock);
	sink->queue = queue;
	sink->implied = queue ? WEFT_SINK_BOUND | (selective ? 0 : FI_COMPLETION) : 0;
	sink->reserved = 0;
}
