/*
 * A worker's way into a completion queue. Work that may give an entry reserves one first, so that
 * completing cannot fail. Room in the ring is taken for many at once, which seldom needs its lock.
 *
 * Locking: the owner lock.
 */
#pragma once

#include <weft/proto/cq_ring.h>
#include <weft/proto/request.h>

struct weft_cq_producer {
	struct weft_cq_ring *ring; /* or NULL: entries are dropped */
	uint64_t mask, wanted;	   /* of a request's flags; see weft_cq_wants() */
	size_t pending, reserved;
	struct weft_trim trim;
};

bool weft_cq_grow_batch(struct weft_cq_producer *cq, size_t pending);

static inline bool weft_cq_cover(struct weft_cq_producer *cq, size_t pending)
{
	return likely(cq->reserved >= pending) || !cq->ring || weft_cq_grow_batch(cq, pending);
}

/* False when memory has run out. What is reserved is later pushed or unreserved. */
static inline bool weft_cq_reserve(struct weft_cq_producer *cq)
{
	if (unlikely(!weft_cq_cover(cq, cq->pending + 1)))
		return false;
	cq->pending++;
	return true;
}

static inline void weft_cq_unreserve(struct weft_cq_producer *cq)
{
	cq->pending--;
}

void weft_cq_push_locking(struct weft_cq_producer *cq, const struct weft_completion *completion);

/* Whether a push needs no lock and no reservation. */
static inline bool weft_cq_is_direct(const struct weft_cq_producer *cq)
{
	/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): only a ring reserves. */
	return cq->reserved && cq->ring->has_one_writer;
}

WEFT_INLINE void weft_cq_push_directly(struct weft_cq_producer *cq,
				       const struct weft_completion *completion)
{
	struct weft_cq_ring *ring = cq->ring;

	cq->pending--;
	cq->reserved--;
	weft_cq_ring_put(ring, completion);
	weft_wait_wake(&ring->wait);
}

WEFT_INLINE void weft_cq_push(struct weft_cq_producer *cq, const struct weft_completion *completion)
{
	if (likely(weft_cq_is_direct(cq))) {
		weft_cq_push_directly(cq, completion);
	} else {
		/* Field by field, so that the other way need not build the completion in memory. */
		struct weft_completion copy;

		weft_completion_copy(&copy, completion);
		weft_cq_push_locking(cq, &copy);
	}
}

/* Whether success gives an entry. */
static inline bool weft_cq_wants(const struct weft_cq_producer *cq, uint64_t flags)
{
	return (flags & cq->mask) == cq->wanted;
}

/* It starts unbound. The trimmer is its worker's. */
void weft_cq_producer_init(struct weft_cq_producer *cq, struct weft_trimmer *trimmer);
/* The lock is the one held. */
void weft_cq_producer_bind(struct weft_cq_producer *cq, struct weft_cq_ring *ring, bool selective,
			   struct weft_owner_lock *const *owner_lock);

static inline void weft_cq_producer_unbind(struct weft_cq_producer *cq)
{
	weft_cq_producer_bind(cq, NULL, false, NULL);
}
