#include <stdlib.h>
#include "cq_producer.h"

#define BATCH 32

bool weft_cq_grow_batch(struct weft_cq_producer *cq, size_t pending)
{
	if (weft_cq_ring_reserve(cq->ring, pending - cq->reserved + BATCH))
		return false;
	cq->reserved = pending + BATCH;
	if (unlikely(load_relaxed(&cq->ring->is_large)))
		weft_trim_later(&cq->trim);
	return true;
}

/* Work that has ended without an entry has left its room reserved. */
static bool trim_ring(struct weft_trim *trim)
{
	struct weft_cq_producer *cq = weft_container(trim, struct weft_cq_producer, trim);

	if (cq->reserved > cq->pending + BATCH) {
		weft_cq_ring_unreserve(cq->ring, cq->reserved - cq->pending - BATCH);
		cq->reserved = cq->pending + BATCH;
	}
	return weft_cq_ring_trim(cq->ring, cq, cq->pending > BATCH);
}

void weft_cq_producer_init(struct weft_cq_producer *cq, struct weft_trimmer *trimmer)
{
	*cq = (struct weft_cq_producer){ .trim = { WEFT_LIST_INIT(cq->trim.node), trimmer,
						   trim_ring } };
	weft_cq_producer_unbind(cq);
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
		weft_cq_ring_leave(cq->ring, cq);
		weft_list_remove(&cq->trim.node);
	}
	if (ring)
		weft_cq_ring_join(ring, owner_lock);
	cq->ring = ring;
	cq->wanted = !ring || selective ? FI_COMPLETION : 0;
	cq->mask = ring ? cq->wanted | WEFT_SILENT : 0;
	cq->reserved = 0;
}
