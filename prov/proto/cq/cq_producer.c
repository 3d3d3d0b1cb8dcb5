#include <stdlib.h>
#include "cq_producer.h"

#define BATCH 32

bool weft_cq_grow_batch(struct weft_cq_producer *cq, size_t pending)
{
	if (weft_cq_ring_reserve(cq->ring, pending - cq->reserved + BATCH))
		return false;
	cq->reserved = pending + BATCH;
	return true;
}

void weft_cq_push_locking(struct weft_cq_producer *cq, const struct weft_completion *completion)
{
	cq->pending--;
	/* An entry that was reserved before the CQ was bound has no room in the ring yet. */
	if (likely(cq->ring && weft_cq_cover(cq, 1))) {
		cq->reserved--;
		weft_cq_ring_push(cq->ring, completion);
	} else if (completion->error) {
		free(completion->detail);
	}
}

void weft_cq_producer_bind(struct weft_cq_producer *cq, struct weft_cq_ring *ring, bool selective,
			   struct weft_owner_lock *const *owner_lock)
{
	if (cq->ring) {
		weft_cq_ring_unreserve(cq->ring, cq->reserved);
		weft_cq_ring_leave(cq->ring);
	}
	if (ring)
		weft_cq_ring_join(ring, owner_lock);
	cq->ring = ring;
	cq->wanted = !ring || selective ? FI_COMPLETION : 0;
	cq->mask = ring ? cq->wanted | WEFT_SILENT : 0;
	cq->reserved = 0;
}
